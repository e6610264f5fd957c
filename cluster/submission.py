"""Running a command on a cluster, from upload to exit code."""

import os
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TextIO

from cluster.access import named_cluster
from cluster.client import Client, NotFound
from cluster.command import shell_line, verbatim
from cluster.connection import connected
from cluster.following import follow, ways_back
from cluster.job import Job
from cluster.messages import JobError, tell
from cluster.outputs import OUTPUTS, keep_outputs
from cluster.requirements import read_requirements
from cluster.upload import Upload
from containers.reports.table import size_text


def submit(
    command: Sequence[str],
    *,
    address: str | None = None,
    working_dir: str | os.PathLike[str] = ".",
    requirements: str | os.PathLike[str] | None = None,
    env: Mapping[str, str] | None = None,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    wait: bool = True,
    retries: int = 0,
    output: TextIO | None = None,
) -> Job:
    """Run `command`, a list of words, in a copy of `working_dir` on the head of a Ray cluster, and return the job.

    The cluster is the one at `address`, else the one that RAY_ADDRESS names, else a private one. The log goes to
    `output`, or to standard output. A job that fails is returned like any other; `JobError` is raised if it cannot be
    submitted or followed. One whose driver is lost is submitted again, up to `retries` times.
    """
    access = named_cluster(address)
    if retries < 0:
        raise JobError(f"--retries must be 0 or more, not {retries}.")
    if not wait and retries:
        raise JobError("--retries needs this process to watch the job. Leave out either it or --no-wait.")
    if not wait and not access:
        raise JobError("--no-wait needs a cluster that outlives this process. Give --address or set RAY_ADDRESS.")
    variables, packages = verbatim(env or {}), read_requirements(Path(requirements)) if requirements else []
    upload = Upload(Path(working_dir), _listed(include), _listed(exclude))
    line, archive = shell_line(command, upload, is_local=not access), upload.archive()

    with connected(access) as connection:
        tell(f"Uploading {len(upload.files)} of the files in {upload.root} ({size_text(len(archive))}).")
        for note in upload.report():
            tell(note)
        client, first_id = connection.client, f"job-{secrets.token_hex(4)}"
        try:
            for attempt in range(retries + 1):
                job_id = f"{first_id}-retry{attempt}" if attempt else first_id
                # Made anew each time, since the cluster may have started afresh.
                environment = connection.environment(variables, packages)
                environment["working_dir"] = client.upload(archive, owner=first_id)
                with connection.interruptible(job_id):
                    client.start(job_id, line, environment, {})
                    tell(f"Submitted job {job_id} to {client.access.url}.")
                    job = _watch(client, job_id, line, output) if wait else client.job(job_id)
                tell(job.outcome if wait else ways_back(client, job_id))
                if job.status != "lost" or attempt == retries:
                    break
                tell(f"Submitting it again: retry {attempt + 1} of {retries}.")
        finally:
            if connection.private_folder:
                keep_outputs(connection.private_folder, archive, upload.root / OUTPUTS / first_id)
    return job


def _watch(client: Client, job_id: str, line: str, output: TextIO | None) -> Job:
    try:
        return follow(client, job_id, output)
    except NotFound:
        return Job(job_id, "lost", client.access.conceal(line), 1, "the cluster has started afresh.")


def _listed(patterns: Sequence[str]) -> Sequence[str]:
    return [patterns] if isinstance(patterns, str) else patterns

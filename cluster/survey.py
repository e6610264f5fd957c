"""Whether a cluster can run Branchwise, and what must first be installed there.

Having Ray run pip for every job would copy an environment on each node, and fail where no index can be reached. So a
short job first asks what the nodes have. The answer stands until the nodes change or a job fails.
"""

import hashlib
import json
import secrets
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from cluster import distribution, probe
from cluster.archives import zipped
from cluster.client import Client
from cluster.following import await_end
from cluster.job import Job
from cluster.messages import JobError

SURVEY_LABEL = "branchwise-survey"


def libraries() -> list[Requirement]:
    """What Branchwise needs on each node, beside Ray."""
    return [own for own in distribution.dependencies() if own.name != "ray"]


def require_ray(client: Client) -> None:
    [needed] = [own.specifier for own in distribution.dependencies() if own.name == "ray"]
    if not needed.contains(client.ray_version, prereleases=True):
        raise JobError(
            f"version mismatch: {client.access.url} runs Ray {client.ray_version}, but Branchwise needs ray{needed}."
            f" Run pip install 'ray[default]{needed}' on every node, and start Ray again."
        )


def missing_libraries(client: Client) -> list[str]:
    """Those that some node lacks, or has in a version that will not do."""
    names = [own.name for own in libraries()]
    key = hashlib.sha256(json.dumps([client.living_nodes(), names]).encode()).hexdigest()
    for earlier, labels in reversed(client.labelled_jobs()):
        if earlier.status == "failed":
            break
        if labels.get(SURVEY_LABEL) == key and earlier.status == "succeeded":
            return shortfall(findings_of(client, earlier))
    job_id, files = f"survey-{secrets.token_hex(4)}", zipped({"probe.py": Path(probe.__file__)})
    command = shlex.join(["python", "probe.py", *names])
    client.start(job_id, command, {"working_dir": client.upload(files)}, {SURVEY_LABEL: key})
    if (job := await_end(client, job_id)).exit_code:
        raise JobError(
            f"a test job could not join the cluster: {last_words(client, job)}\nOn the head, `python` must be the"
            " interpreter that runs Ray, in the same version. Activate its environment, and start Ray again."
        )
    return shortfall(findings_of(client, job))


def shortfall(nodes: Sequence[Mapping[str, Any]]) -> list[str]:
    python = SpecifierSet(distribution.installed().metadata["Requires-Python"])
    for node in nodes:
        if not python.contains(version := node["versions"]["python"], prereleases=True):
            raise JobError(
                f"version mismatch: {node['host']} runs Python {version}, but Branchwise needs {python}. Start Ray"
                " from a newer Python on every node; `branchwise init` writes a Dockerfile that has one."
            )

    def suits(library: Requirement, version: str | None) -> bool:
        return version is not None and library.specifier.contains(version, prereleases=True)

    return [own.name for own in libraries() if not all(suits(own, node["versions"][own.name]) for node in nodes)]


def findings_of(client: Client, job: Job) -> Any:
    """What the job passed to `probe.report`."""
    _, mark, rest = client.log(job.id).rpartition(f"\n{probe.MARK}")
    if not mark:
        raise JobError(f"the log of job {job.id} has lost its report. Run `ray job delete {job.id}`, and try again.")
    return json.JSONDecoder().raw_decode(rest)[0]


def last_words(client: Client, job: Job) -> str:
    """Why a job of our own failed: its log's last exception without the traceback, or else its last line."""
    if job.reason or job.status == "stopped":
        return job.outcome
    log = client.access.conceal(client.log(job.id)).strip()
    lines = [line for line in log.splitlines() if not line.startswith("Running entrypoint")]  # Ray may write it last
    frames = [index for index, line in enumerate(lines) if line.startswith('  File "')]
    after = lines[frames[-1] :] if frames else lines[-1:]
    while len(after) > 1 and after[0].startswith(" "):
        del after[0]
    return "\n".join(after[:8])

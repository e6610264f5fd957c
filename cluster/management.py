"""Jobs that were submitted earlier."""

import time
from typing import TextIO

from cluster import following
from cluster.access import named_cluster
from cluster.client import Client
from cluster.connection import Connection
from cluster.job import Job
from cluster.messages import JobError
from cluster.survey import SURVEY_LABEL

_STOP_SECONDS = 60


def jobs(*, address: str | None = None) -> list[Job]:
    """The jobs that were submitted to a cluster, the oldest first."""
    return [job for job, labels in _client(address).labelled_jobs() if SURVEY_LABEL not in labels]


def logs(job_id: str, *, address: str | None = None, follow: bool = False, output: TextIO | None = None) -> Job:
    """Write a job's log to `output`, or to standard output. With `follow`, go on until the job ends."""
    job = (client := _client(address)).job(job_id)
    if follow:
        with Connection(client).interruptible(job.id):
            return following.follow(client, job.id, output)
    following.Transcript(client, job.id, output).finish()
    return job


def stop(job_id: str, *, address: str | None = None) -> Job:
    """Stop a job, and wait until it has ended. Its driver gets SIGTERM, and SIGKILL three seconds later."""
    client, deadline = _client(address), time.monotonic() + _STOP_SECONDS
    while not (job := client.job(job_id)).has_ended:
        if time.monotonic() > deadline:
            raise JobError(f"job {job.id} is still {job.status}. It will stop once its environment has been set up.")
        client.stop(job.id)  # each time, since Ray drops a request that comes before the job has a process
        time.sleep(0.5)
    return job


def _client(address: str | None) -> Client:
    if (access := named_cluster(address)) is None:
        raise JobError("no cluster was named, and a private one ends with its job. Give --address or set RAY_ADDRESS.")
    return Client(access)

"""Getting a job onto a cluster. This package may import `containers` and `parallel`; neither imports it."""

from cluster.health import Health, check
from cluster.job import Job
from cluster.management import jobs, logs, stop
from cluster.messages import JobError
from cluster.starter import init
from cluster.submission import submit

__all__ = ["Health", "Job", "JobError", "check", "init", "jobs", "logs", "stop", "submit"]

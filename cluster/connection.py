"""The cluster that a job goes to: the one that the user named, or a private one that lasts as long as the job."""

import contextlib
import os
import secrets
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cluster import distribution, survey
from cluster.access import Access
from cluster.client import Client
from cluster.following import ways_back
from cluster.messages import JobError, tell
from containers.formats.extras import import_extra
from parallel import WorkerError
from parallel.ray_connection import supervised_head


@dataclass(frozen=True)
class Connection:
    client: Client
    private_folder: Path | None = None  # where a private cluster keeps its files

    def environment(self, variables: Mapping[str, str], requirements: Sequence[str] = ()) -> dict[str, Any]:
        """Ray's runtime environment for a job that uses Branchwise. The values must have been made `verbatim`."""
        survey.require_ray(self.client)
        missing = [] if self.private_folder else survey.missing_libraries(self.client)
        environment: dict[str, Any] = {"py_modules": [self.client.upload(distribution.wheel()[1])]}
        if missing or requirements:
            wanted = ", ".join([*missing, *(["the requirements"] if requirements else [])])
            tell(f"Each node installs {wanted} for this job, unless it did so for an earlier one.")
            environment["pip"] = {"packages": [*requirements, *map(str, survey.libraries())], "pip_check": False}
        return environment | {"env_vars": dict(variables)}

    @contextlib.contextmanager
    def interruptible(self, job_id: str) -> Iterator[None]:
        """If this process leaves early, as on Ctrl-C or under `| head`, it says what becomes of the job."""
        try:
            yield
        except KeyboardInterrupt, SystemExit, BrokenPipeError:
            goes_on = f"goes on.\n{ways_back(self.client, job_id)}"
            tell(f"\nJob {job_id} {'ends with its private cluster.' if self.private_folder else goes_on}")
            raise


@contextlib.contextmanager
def connected(access: Access | None) -> Iterator[Connection]:
    import_extra("aiohttp", "jobs")  # before any job starts, whose log could then not be followed
    if access:
        yield Connection(Client(access))
        return
    import_extra("aiohttp_cors", "jobs")  # for the dashboard
    tell("No cluster was named, so a private one is starting on this machine.")
    token = secrets.token_hex(32)
    path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])  # `python` is this interpreter
    with contextlib.ExitStack() as stack:
        try:
            settings = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token, "PATH": path}
            address, folder = stack.enter_context(supervised_head(settings, takes_jobs=True))
        except WorkerError as error:
            raise JobError(f"the private cluster did not start: {str(error).splitlines()[-1]}") from error
        yield Connection(Client(Access(f"http://{address}", token)), folder)

"""Process 1 of the outer namespaces: it builds the hosts, runs the command, and takes everything with it."""

import json
import os
import secrets
import signal
import site
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import psutil

from parallel.ray_connection import QUIET

from . import bare, files, network
from .boot import RAY_ADDRESS
from .handle import Host, announcement, pinned


@dataclass(frozen=True)
class Plan:
    hosts: int
    rate: str | None
    cpus: int
    slots: int
    command: list[str]
    dashboard: bool = False
    bare: bool = False

    def cores_of(self, index: int) -> list[int]:
        cores = sorted(os.sched_getaffinity(0))
        return sorted({cores[number % len(cores)] for number in range(index * self.cpus, (index + 1) * self.cpus)})


def _environment() -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name not in ("RAY_ADDRESS", "RAY_TMPDIR")}
    return inherited | {
        **QUIET,
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "TMPDIR": str(files.TEMPORARY),
        # Ray's processes get a HOME of their own, so what is found through HOME is named outright.
        "BRANCHWISE_CACHE": str(files.kernel_cache()),
        "PYTHONUSERBASE": site.getuserbase(),
    }


def _boot(plan: Plan, index: int, environment: Mapping[str, str]) -> Callable[[], Host]:
    """Begin to start a host, and return what waits for it. Host 0 stays among the outer processes, to see them all."""
    name, cores = network.name_of(index), plan.cores_of(index)
    own = ["unshare", "--mount", "--uts", *(["--pid", "--fork", "--mount-proc"] if index else [])]
    hidden = {str(Path.cwd()), tempfile.gettempdir(), "/tmp", "/var/tmp"}
    (reading, writing), log = os.pipe(), Path("/run", f"{name}.log")
    numbers = index, plan.slots, writing, int(plan.dashboard), int(plan.bare)
    program = [sys.executable, "-P", "-m", f"{__package__}.boot", *map(str, numbers), *hidden]
    with log.open("w") as output:
        process = subprocess.Popen(
            [*network.entering(name), *own, *pinned(cores), *program],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            pass_fds=[writing],
            start_new_session=True,  # Ctrl-C is for the command
        )
    os.close(writing)

    def wait() -> Host:
        assert process.stdin
        process.stdin.close()
        with open(reading) as report:
            if not report.readline():
                sys.exit(f"error: {name} did not start:\n{log.read_text()[-2000:]}")
        pid = psutil.Process(process.pid).children()[0].pid if index else process.pid
        return Host(name, network.address_of(index), cores, pid)

    return wait


def main(plan: Plan) -> int:
    files.kernel_cache().mkdir(parents=True, exist_ok=True)
    files.mount_empty(Path("/run"))
    names = [f"{network.address_of(index)} {network.name_of(index)}\n" for index in range(plan.hosts)]
    mapped = [f"::ffff:{line.strip()}-v6\n" for line in names]  # as PyTorch's sockets see their peers
    files.replace_file(Path("/etc/hosts"), "".join(["127.0.0.1 localhost\n", *names, *mapped]))
    files.replace_file(Path("/etc/resolv.conf"), "")  # no name server is asked
    network.build(plan.hosts, plan.rate)
    if plan.bare:
        bare.make_python(files.BARE)

    environment = _environment()
    booting = [_boot(plan, index, environment) for index in range(plan.hosts)]
    members = [wait() for wait in booting]
    environment |= {"RAY_ADDRESS": RAY_ADDRESS, **announcement(members)}
    signal.signal(signal.SIGINT, lambda *_: None)
    command = subprocess.Popen(members[0].command(*plan.command), env=environment)
    while (ended := os.wait())[0] != command.pid:  # orphans come here too
        pass
    code = os.waitstatus_to_exitcode(ended[1])
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(main(Plan(**json.loads(sys.argv[1]))))

"""The hosts, as the bed's command sees them."""

import json
import os
import signal
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from . import network

_VARIABLE = "BRANCHWISE_TESTBED"


@dataclass(frozen=True)
class Host:
    """Its methods are for programs on host 0, which alone sees the processes of the others."""

    name: str
    address: str
    cores: list[int]
    pid: int  # of its first process

    def command(self, *arguments: object) -> list[str]:
        """What runs that program on this host, on its cores and in its working directory, for `subprocess`.

        The program inherits the environment and open files. Killing it does not reach past `nsenter`; closing a
        pipe that it reads does, and it ends with its host at the latest.
        """
        enter = ["nsenter", f"--target={self.pid}", "--net", "--mount", "--uts", "--pid", "--wd"]
        return [*enter, *pinned(self.cores), *map(str, arguments)]

    def kill(self) -> None:
        """End all of its processes at once. Their connections are reset, unless the link was cut first."""
        if self.name == network.name_of(0):
            raise ValueError(f"{self.name} runs the command itself, so it cannot be killed")
        os.kill(self.pid, signal.SIGKILL)

    def cut_link(self) -> None:
        """Drop all that it sends and is sent, without a word to either side."""
        network.plug(self.name, False)

    def mend_link(self) -> None:
        network.plug(self.name, True)


def hosts() -> list[Host]:
    """Those of the bed that this process is in; none outside one."""
    return [Host(**fields) for fields in json.loads(os.environ.get(_VARIABLE, "[]"))]


def announcement(members: Sequence[Host]) -> dict[str, str]:
    """The environment in which `hosts()` returns these."""
    return {_VARIABLE: json.dumps(list(map(asdict, members)))}


def pinned(cores: Sequence[int]) -> list[str]:
    return ["taskset", "--cpu-list", ",".join(map(str, cores))]

"""The outer namespaces, which hold the whole bed, and whether this machine allows them."""

import functools
import os
import shutil
import subprocess

_PROGRAMS = {"iproute2": ("ip", "tc"), "util-linux": ("mount", "nsenter", "setpriv", "taskset", "unshare")}
_REHEARSAL = """
mount -t tmpfs tmpfs /run
ip netns add far
ip link add name switch type bridge
ip link add name near type veth peer name eth0 netns far
tc qdisc add dev near root tbf rate 1gbit burst 256kb latency 50ms
"""


def search_path() -> str:
    """`ip` and `tc` are often where only root looks."""
    return os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"])


def enclosed(*command: str) -> list[str]:
    """The command becomes process 1, so all else ends with it; and it is killed when the caller ends."""
    user = ["--map-root-user"] if os.geteuid() else []
    unshare = ["unshare", *user, "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    return ["setpriv", "--pdeathsig", "KILL", *unshare, *command]


@functools.cache
def unavailable() -> str | None:
    """Why no bed can be made here, or None if one can."""
    for package, programs in _PROGRAMS.items():
        if missing := [program for program in programs if not shutil.which(program, path=search_path())]:
            return f"the test bed needs {' and '.join(missing)}: install {package}"
    environment = os.environ | {"PATH": search_path()}
    result = subprocess.run(enclosed("sh", "-ec", _REHEARSAL), env=environment, capture_output=True, text=True)
    if result.returncode:
        return f"the test bed needs namespaces with bridge, veth and tbf devices: {result.stderr.strip()}"
    return None

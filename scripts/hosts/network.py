"""A switch, and a cable from it to each host. The only route is to the switch's own subnet."""

import subprocess

_SWITCH = "switch"


def name_of(index: int) -> str:
    """Of a host, of its network namespace, and of its port on the switch."""
    return f"host{index}"


def address_of(index: int) -> str:
    return f"10.200.0.{index + 1}"


def entering(name: str) -> list[str]:
    return ["nsenter", f"--net=/run/netns/{name}"]


def build(count: int, rate: str | None) -> None:
    _run(f"ip link add name {_SWITCH} up type bridge")
    for index in range(count):
        name = name_of(index)
        _run(f"ip netns add {name}")
        _run(f"ip link add name {name} up master {_SWITCH} type veth peer name eth0 netns {name}")
        _run(f"ip address add {address_of(index)}/24 dev eth0", entering(name))
        for device in "lo", "eth0":
            _run(f"ip link set {device} up", entering(name))
        if rate:
            _run(f"tc qdisc add dev eth0 root tbf rate {rate} burst 256kb latency 50ms", entering(name))


def plug(name: str, is_in: bool) -> None:
    """The port leaves the switch but stays up, so that the host keeps its carrier and notices nothing."""
    _run(f"ip link set {name} {f'master {_SWITCH}' if is_in else 'nomaster'}", ["nsenter", "--target=1", "--net"])


def _run(command: str, prefix: list[str] | None = None) -> None:
    subprocess.run([*(prefix or []), *command.split()], check=True)

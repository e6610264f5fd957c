"""A program for a bed of three hosts. It prints, as JSON, what it finds there."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import ray

from scripts.hosts import hosts

SINK = """
import socket, sys
server = socket.create_server((sys.argv[1], 5000))
print(flush=True)
while peer := server.accept()[0]:
    while peer.recv(1 << 20):
        pass
    peer.close()
"""


def places():
    return {"shm": Path("/dev/shm"), "tmp": Path(tempfile.gettempdir()), "cwd": Path.cwd()}


@ray.remote(num_cpus=0)
def leave_marks():
    for place in places().values():
        (place / f"mark-{socket.gethostname()}").touch()


@ray.remote(num_cpus=0)
def look_round(callers_folder):
    import containers
    from containers.kernels import cache

    cache.write(socket.gethostname(), cache.MachineCode([], b""))
    return {
        "name": socket.gethostname(),
        "node": ray.get_runtime_context().get_node_id(),
        "address": ray.util.get_node_ip_address(),
        "cores": sorted(os.sched_getaffinity(0)),
        "marks": {name: [mark.name for mark in place.glob("mark-*")] for name, place in places().items()},
        "sees_caller": (callers_folder / "users_module.py").exists(),
        "branchwise": containers.__file__,
    }


def on_each(task, *arguments):
    return ray.get([task.options(resources={f"node:{host.address}": 0.01}).remote(*arguments) for host in hosts()])


def output_on(host, *command):
    return subprocess.check_output(host.command(*command), text=True)


def seconds_to_send(host, size):
    began = time.perf_counter()
    try:
        with socket.create_connection((host.address, 5000), timeout=2) as connection:
            connection.sendall(bytes(size))
            connection.shutdown(socket.SHUT_WR)
            connection.recv(1)
    except OSError as error:
        return type(error).__name__
    return time.perf_counter() - began


def processes_on(host):
    names = []
    for process in psutil.process_iter():
        try:
            if os.path.samefile(f"/proc/{process.pid}/ns/net", f"/run/netns/{host.name}"):
                names.append(process.name())
        except OSError:  # it has ended
            pass
    return names


def main():
    ray.init()
    on_each(leave_marks)
    found = {"tasks": on_each(look_round, Path.cwd()), "own_cores": sorted(os.sched_getaffinity(0))}
    found["addresses"] = [host.address for host in hosts()]
    found["names"] = [output_on(host, "uname", "-n").strip() for host in hosts()]
    found["routes"] = [json.loads(output_on(host, "ip", "-json", "route", "show", "table", "all")) for host in hosts()]

    last = hosts()[-1]
    subprocess.Popen(last.command(sys.executable, "-c", SINK, last.address), stdout=subprocess.PIPE).stdout.readline()
    found["bits_per_second"] = 8 * 10**7 / min(seconds_to_send(last, 10**7) for _ in range(3))
    last.cut_link()
    found["cut"] = seconds_to_send(last, 1)
    last.mend_link()
    found["mended"] = seconds_to_send(last, 1)

    found["before_kill"] = processes_on(last)
    last.kill()
    deadline = time.monotonic() + 10
    while processes_on(last) and time.monotonic() < deadline:
        time.sleep(0.1)
    found["after_kill"] = [processes_on(host) for host in hosts()]
    print(json.dumps(found))


if __name__ == "__main__":
    main()
    sys.exit(7)

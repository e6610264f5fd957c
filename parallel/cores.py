"""How many cores, and how much memory, this process may use."""

import contextlib
import math
import operator
import os
import resource
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil


def available_cores() -> int:
    """The least of its affinity, its cgroups' quotas, and the CPUs that Ray assigned to it."""
    limits = [len(os.sched_getaffinity(0)), *cgroup_quotas(Path("/")), *_ray_assignment()]
    return max(1, math.ceil(min(limits)))


def cgroup_quotas(root: Path) -> Iterator[float]:
    """In cores."""
    for quota, period in _cgroup_limits(root, "cpu", ("cpu.cfs_quota_us", "cpu.cfs_period_us"), "cpu.max"):
        yield quota / period


def host_memory() -> int:
    """The bytes that this process and its neighbours have between them."""
    limits = _cgroup_limits(Path("/"), "memory", ("memory.limit_in_bytes",), "memory.max")
    return min([psutil.virtual_memory().total, *(limit for (limit,) in limits)])


def process_memory() -> float:
    """The bytes that this process's own limits leave it."""
    used = psutil.Process().memory_info()
    limits = {resource.RLIMIT_DATA: used.data, resource.RLIMIT_AS: used.vms}
    rooms = [limit - own for kind, own in limits.items() if (limit := resource.getrlimit(kind)[0]) >= 0]
    return min(rooms, default=math.inf)


def _cgroup_limits(root: Path, controller: str, old_files: tuple[str, ...], new_file: str) -> Iterator[list[int]]:
    """Of each cgroup that this process is in, and of those above them, in either version of cgroups."""
    mount = root / "sys/fs/cgroup"
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers and controller not in controllers.split(","):
                continue
            for level in (own := Path(group.lstrip("/")), *own.parents):
                with contextlib.suppress(OSError):
                    files = [mount / controllers / level / name for name in (old_files if controllers else [new_file])]
                    if (words := " ".join(map(Path.read_text, files)).split())[0] not in ("max", "-1"):
                        yield list(map(int, words))


def _ray_assignment() -> Iterator[float]:
    ray = sys.modules.get("ray")
    if ray and ray.is_initialized():
        context = ray.get_runtime_context()
        if context.worker.mode == ray.WORKER_MODE and (cpus := context.get_assigned_resources().get("CPU")):
            yield cpus


def checked_count(name: str, count: int | None) -> int | None:
    if count is not None and (isinstance(count, bool) or not hasattr(count, "__index__") or count < 1):
        raise ValueError(f"{name} must be a whole number of at least 1, or None, not {count!r}")
    return None if count is None else operator.index(count)

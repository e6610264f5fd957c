"""How many cores this process may use."""

import contextlib
import math
import operator
import os
import sys
from collections.abc import Iterator
from pathlib import Path


def available_cores() -> int:
    """The least of its affinity, its cgroups' quotas, and the CPUs that Ray assigned to it."""
    limits = [len(os.sched_getaffinity(0)), *cgroup_quotas(Path("/")), *_ray_assignment()]
    return max(1, math.ceil(min(limits)))


def cgroup_quotas(root: Path) -> Iterator[float]:
    """The quota, in cores, of each cgroup that this process is in, and of those above them."""
    mount = root / "sys/fs/cgroup"
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            for level in (own := Path(group.lstrip("/")), *own.parents):
                with contextlib.suppress(OSError):
                    quota, period = " ".join((mount / controllers / level / name).read_text() for name in files).split()
                    if quota not in ("max", "-1"):
                        yield int(quota) / int(period)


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

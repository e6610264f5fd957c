import os

import pytest

from parallel.cores import cgroup_quotas
from tests.scripting import run_script


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000"}, [2.5]),
        ("0::/", {"cpu.max": "50000 100000\n"}, [0.5]),
        (
            "2:cpu,cpuacct:/x",
            {"cpu,cpuacct/cpu.cfs_quota_us": "300000\n", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            [3],
        ),
        ("1:cpu:/\n3:cpuset:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
    ],
)
def test_cgroup_quotas(tmp_path, membership, files, expected):
    for name, text in {"proc/self/cgroup": membership, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(cgroup_quotas(tmp_path)) == expected


def test_affinity_limits_the_default(tmp_path):
    source = f"""
        import os, parallel
        os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}])
        print(parallel.Threads())
    """
    assert run_script(tmp_path, source).stdout == "Threads(workers=1)\n"

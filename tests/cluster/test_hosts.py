"""`check`, and a job that loses a host, on three hosts that lack Branchwise."""

import json
import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from cluster import Health
from containers import load
from scripts.examples.idx import read_idx
from scripts.hosts import unavailable
from tests.scripting import ROOT, run_script
from tests.scripts.test_fashion_mnist import idx

pytestmark = pytest.mark.skipif(bool(unavailable()), reason=str(unavailable()))
DEBIANS_DATA, ROWS, EPOCHS = Path("/usr/share/datasets/fashion-mnist"), 320, 4
SCRIPT = """
    import json, os, subprocess, sys
    from scripts.hosts import files, hosts

    imports = files.BARE / "bin/python", "-I", "-c", "import containers"
    attempts = [subprocess.run(host.command(*imports), capture_output=True, text=True) for host in hosts()]
    found = {"imports": [attempt.stderr for attempt in attempts]}
    found["health"] = json.loads(subprocess.check_output([sys.executable, "-m", "cluster", "check", "--json"]))

    log = ""
    with subprocess.Popen(json.loads(os.environ["SUBMIT"]), stdout=subprocess.PIPE, text=True) as submitter:
        for line in submitter.stdout:
            if line.startswith("hosts:") and "hosts:" not in log:
                hosts()[2].kill()
            log += line
    print(json.dumps(found | {"log": log, "code": submitter.returncode}))
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Fashion-MNIST where Debian's package has put it, and otherwise noise whose brightness gives the class."""
    if DEBIANS_DATA.exists():
        return DEBIANS_DATA
    folder, labels = tmp_path_factory.mktemp("data"), np.arange(ROWS) % 10
    for seed, split in enumerate(["train", "t10k"]):
        images = np.random.default_rng(seed).integers(30, size=(ROWS, 28, 28)) + 25 * labels[:, None, None]
        (folder / f"{split}-images-idx3-ubyte").write_bytes(idx(images))
        (folder / f"{split}-labels-idx1-ubyte").write_bytes(idx(labels))
    return folder


@pytest.fixture(scope="module")
def found(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("work")
    shutil.copytree(ROOT / "scripts/examples", folder / "project")
    shutil.copy(Path(__file__).with_name("fashion_job.py"), folder / "project")
    job = "python", "fashion_job.py", data, ROWS, EPOCHS, folder / "my output"
    submit = json.dumps(list(map(str, [sys.executable, ROOT / "scripts/submit_job.py", "--working-dir=project", *job])))
    bed = "env", "-C", str(folder), sys.executable, "-m", "scripts.hosts", "--hosts=3", "--dashboard", "--bare", "--"
    result = run_script(folder, SCRIPT, bed, PYTHONPATH=str(ROOT), SUBMIT=submit)
    return json.loads(result.stdout.splitlines()[-1]) | {"notes": result.stderr, "output": job[-1]}


def test_the_hosts_lack_branchwise_but_have_its_libraries_so_nothing_is_installed(found):
    assert ["No module named 'containers'" in error for error in found["imports"]] == [True] * 3
    assert "Submitted job" in found["notes"] and "installs" not in found["notes"]


def test_a_job_loses_a_host_and_saves_its_model_where_it_was_asked(found, data):
    assert found["code"] == 0, found["log"]
    hosts = list(map(json.loads, re.findall(r"(?m)^hosts: (.*)", found["log"])))
    assert (hosts[0], hosts[-1]) == (["host0", "host1", "host2"], ["host0", "host1"])
    images, labels = (
        read_idx(data, "t10k-images-idx3-ubyte", 3)[:500],
        read_idx(data, "t10k-labels-idx1-ubyte", 1)[:500],
    )
    model = load(found["output"] / "model.safetensors")
    assert (model(images[:, None] / 255).argmax(1) == labels).mean() > 0.5


@pytest.fixture
def health(found):
    return Health(**{name: value for name, value in found["health"].items() if name != "problems"})


def test_check_finds_the_nodes_and_their_links_and_trains_on_all(found, health):
    assert found["health"]["problems"] == []
    assert [node["host"] for node in health.nodes] == ["host0", "host1", "host2"]
    assert all(node["kernel_seconds"] > 0 for node in health.nodes)
    assert all(0.05e9 < node["bits_per_second"] < 1.5e9 for node in health.nodes[1:])  # the links have 1 Gbit/s
    assert health.workers == 3
    assert health.losses[-1] < 0.8 * health.losses[0]
    assert re.search(r"host2 +10.200.0.3 +1 .* Gbit/s", str(health))


def test_check_names_what_is_wrong(health):
    first, second, third = health.nodes
    second = second | {"versions": second["versions"] | {"numpy": "2.0.0"}, "shared_memory": 64e6}
    third = {name: value for name, value in third.items() if name != "kernel_seconds"}
    versions, memory, idle, losses = replace(health, nodes=[first, second, third], losses=health.losses[::-1]).problems
    assert re.match(r"version mismatch: numpy is \S+ on host0, 2.0.0 on host1", versions)
    assert "only 64.0 MB on host1" in memory
    assert "host2 got no worker" in idle
    assert "other losses" in losses

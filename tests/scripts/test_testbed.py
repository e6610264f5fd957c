import contextlib
import ipaddress
import json
import os
import signal
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import psutil
import pytest

import containers
from scripts.hosts import hosts, unavailable
from tests.scripting import ROOT, survivors

pytestmark = pytest.mark.skipif(bool(unavailable()), reason=str(unavailable()))
NAMES = ["host0", "host1", "host2"]


class Bed:
    """Run from `folder`, with a mark in the environment by which all of its processes can be found."""

    def __init__(self, folder, *arguments):
        self.folder, self.mark, self.before = folder, uuid.uuid4().hex, self.surroundings()
        (folder / "tmp").mkdir()
        own = {"BED": self.mark, "TMPDIR": folder / "tmp", "BRANCHWISE_CACHE": folder / "cache", "PYTHONPATH": ROOT}
        command = [sys.executable, "-m", "scripts.hosts", *arguments]
        self.process = subprocess.Popen(command, cwd=folder, env=os.environ | own, stdout=subprocess.PIPE, text=True)

    @staticmethod
    def surroundings():
        leftovers = [Path(name).exists() for name in ("/run/host", "/run/netns/host0", "/dev/shm/mark-host0")]
        return socket.gethostname(), socket.if_nameindex(), Path("/etc/hosts").read_text(), leftovers

    def processes(self):
        def is_marked(process):
            with contextlib.suppress(psutil.Error):
                return process.environ().get("BED") == self.mark

        return list(filter(is_marked, psutil.process_iter()))

    def assert_nothing_is_left(self):
        assert not survivors(self.processes())
        assert self.surroundings() == self.before
        assert not list((self.folder / "tmp").iterdir())


@pytest.fixture(scope="module")
def bed(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("caller")).joinpath("users_module.py").touch()
    program = Path(__file__).with_name("on_testbed.py")
    bed = Bed(folder, "--hosts", "3", "--rate", "200mbit", "--", sys.executable, program)
    bed.output = bed.process.communicate()[0]
    return bed


@pytest.fixture(scope="module")
def found(bed):
    return json.loads(next(line for line in bed.output.splitlines() if line.startswith("{")))


def test_each_host_is_a_ray_node_of_its_own(found):
    assert [task["name"] for task in found["tasks"]] == found["names"] == NAMES
    assert [task["address"] for task in found["tasks"]] == found["addresses"]
    assert len({task["node"] for task in found["tasks"]}) == len(set(found["addresses"])) == 3


def test_hosts_take_the_cores_in_turn(found):
    cores = sorted(os.sched_getaffinity(0))
    assert [task["cores"] for task in found["tasks"]] == [[cores[index % len(cores)]] for index in range(3)]
    assert found["own_cores"] == cores[:1]


@pytest.mark.parametrize("place", ["shm", "tmp", "cwd"])
def test_each_host_sees_only_its_own_files(found, place):
    assert [task["marks"][place] for task in found["tasks"]] == [[f"mark-{name}"] for name in NAMES]


def test_only_host_0_sees_the_callers_folder(bed, found):
    assert [task["sees_caller"] for task in found["tasks"]] == [True, False, False]
    assert [mark.name for mark in bed.folder.glob("mark-*")] == ["mark-host0"]


def test_hosts_share_the_code_and_a_kernel_cache_inside_the_hidden_folder(bed, found):
    assert {task["branchwise"] for task in found["tasks"]} == {containers.__file__}
    assert sorted(entry.name for entry in bed.folder.glob("cache/kernels/*/*")) == NAMES


def test_no_route_leads_out(found):
    for routes in found["routes"]:
        assert "10.200.0.0/24" in [route["dst"] for route in routes]
        for route in routes:
            assert "gateway" not in route and route["dst"] != "default"
            target = ipaddress.ip_network(route["dst"])
            assert target.is_loopback or target.is_link_local or target.is_multicast or "10.200.0." in route["dst"]


def test_the_link_has_about_its_rate(found):
    assert 150e6 < found["bits_per_second"] < 205e6


def test_a_cut_link_is_silent_until_mended(found):
    assert found["cut"] == "TimeoutError"
    assert found["mended"] < 2


def test_killing_a_host_ends_its_processes_alone(found):
    assert "raylet" in found["before_kill"]
    assert ["raylet" in names for names in found["after_kill"][:2]] == [True, True]
    assert found["after_kill"][2] == []


def test_it_ends_with_the_commands_code_and_leaves_nothing(bed):
    assert bed.process.returncode == 7
    bed.assert_nothing_is_left()
    assert hosts() == []


def test_nothing_is_left_when_it_is_killed(tmp_path):
    bed = Bed(tmp_path, "--rate", "none", "--", "sh", "-c", "echo up; sleep 200")
    with bed.process:
        assert bed.process.stdout.readline() == "up\n"
        assert [process.name() for process in bed.processes()].count("raylet") == 2
        descendants = psutil.Process(bed.process.pid).children(recursive=True)
        bed.process.send_signal(signal.SIGKILL)
    assert not survivors(descendants)
    bed.assert_nothing_is_left()


@pytest.mark.parametrize(
    ("option", "folder", "cause"),
    [("--hosts=5", ROOT, "--hosts"), ("--rate=fast", ROOT, "--rate must be"), ("--cpus=1", "/", "cannot be hidden")],
)
def test_bad_input_is_named(option, folder, cause):
    command, environment = [sys.executable, "-m", "scripts.hosts", option, "true"], os.environ | {"PYTHONPATH": ROOT}
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 2
    assert cause in result.stderr.splitlines()[-1]

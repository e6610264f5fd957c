"""With no address, a job gets a cluster of its own."""

import ipaddress
import re
import shutil
import socket
import subprocess
import sys

import pytest

from tests.cluster.support import COMMAND, write

JOB = """
    import os, pathlib, sys, parallel
    with parallel.Ray() as engine:
        pathlib.Path("results").mkdir()
        pathlib.Path("results/found").write_text(f"{engine.workers} {sys.prefix} {os.environ['HOME']}")
    pathlib.Path("notes").write_text("changed")
    sys.exit(5)
"""


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_it_keeps_to_loopback_ends_and_keeps_the_outputs(tmp_path, monkeypatch):
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.skip("a failure would reach the network; scripts/test runs this where it cannot")
    project, home, trace = (
        write(tmp_path / "project", {"job.py": JOB, "notes": "mine"}),
        tmp_path / "home",
        tmp_path / "t",
    )
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    strace = "strace", "-f", "-qq", "--seccomp-bpf", "-e", "trace=bind,connect,sendto,sendmmsg", "-s", "0", "-o", trace
    command = [*strace, *COMMAND, "submit", "python", "job.py"]
    result = subprocess.run(command, cwd=project, capture_output=True, text=True)  # it waits for every descendant

    assert result.returncode == 5, result.stdout + result.stderr
    [outputs] = project.glob("branchwise-outputs/job-*")
    assert f"is now in {outputs}: notes, results/found" in result.stderr
    assert (outputs / "results/found").read_text() == f"1 {sys.prefix} {home}"
    assert [(folder / "notes").read_text() for folder in (project, outputs)] == ["mine", "changed"]
    assert not list(home.iterdir())

    calls = re.findall(r'(\w+)\(\d+, .*?sin6?_port=htons\((\d+)\).*?"([\d.:a-f]+)"', trace.read_text())
    assert ("connect", re.search(r"http://127.0.0.1:(\d+)", result.stderr)[1], "127.0.0.1") in calls
    for call, port, text in set(calls):
        address = ipaddress.ip_address(text)
        assert (getattr(address, "ipv4_mapped", None) or address).is_loopback, (call, text, port)

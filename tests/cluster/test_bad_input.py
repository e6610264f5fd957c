"""What is refused, and how. The servers here stand for clusters that a test cannot start."""

import contextlib
import json
import os
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

import cluster
from cluster import following, probe, survey, upload
from cluster.access import dashboard_url
from cluster.command import script_of
from cluster.job import Job
from tests.cluster.support import branchwise, refusal, write


@pytest.fixture
def closed_port():
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{holder.getsockname()[1]}"


@contextlib.contextmanager
def answering(status, body, times=None):
    """After so many `times`, it hangs up instead."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            if times is None or len(asked) <= times:
                self.send_response(status)
                self.end_headers()
                self.wfile.write(body.encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_an_unreachable_address_gets_one_line(closed_port):
    result = branchwise("submit", "--address", closed_port, "true")
    [line] = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (1, "")
    assert f"cannot reach {closed_port}: Connection refused" in line


@pytest.mark.parametrize("command", [["jobs"], ["logs", "job"], ["stop", "job"], ["check"]], ids=str)
def test_every_command_names_an_unreachable_address(command, closed_port):
    assert f"cannot reach {closed_port}" in refusal(*command, "--address", closed_port)


def test_a_silent_host_is_given_up(monkeypatch):
    monkeypatch.setattr("cluster.client._GREETING_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert "timed out" in refusal("jobs", "--address", f"127.0.0.1:{silent.getsockname()[1]}")


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [
        (200, '{"ray_version": "2.40.0"}', "runs Ray 2.40.0, but Branchwise needs ray"),
        (200, "<html>", "is not a Ray dashboard"),
        (404, "", "is not a Ray dashboard"),
        (401, "", "Set RAY_AUTH_MODE=disabled"),
        (503, "", "cannot reach"),
        (500, "Traceback (most recent call last):\n  File\nKeyError: 1", "status 500: KeyError: 1"),
    ],
)
def test_an_unfit_server_is_named(status, body, cause):
    with answering(status, body) as url:
        assert cause in refusal("submit", "--address", url, "true")


def test_a_cluster_that_stays_away_is_given_up_with_the_way_back(monkeypatch):
    monkeypatch.setattr(following, "PATIENCE_SECONDS", 0.1)
    answer = {"ray_version": "2.61.0", "submission_id": "one", "status": "RUNNING", "entrypoint": "true"}
    with answering(200, json.dumps(answer), times=2) as url:
        assert f"branchwise logs --follow --address {url} one" in refusal("logs", "-f", "--address", url, "one")


def test_a_job_that_does_not_start_is_remarked_on_once(monkeypatch, capsys):
    monkeypatch.setattr(following, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr(following, "_START_SECONDS", 0)
    answer = {"ray_version": "2.61.0", "submission_id": "one", "status": "PENDING", "entrypoint": "true"}
    with answering(200, json.dumps(answer), times=5) as url:
        refusal("logs", "-f", "--address", url, "one")
    assert capsys.readouterr().err.count("has not started yet") == 1


def test_what_a_node_lacks_is_installed_but_an_old_python_is_refused():
    fit = probe.describe_this_node([own.name for own in survey.libraries()])["versions"]
    nodes = [{"host": "a", "versions": fit}, {"host": "b", "versions": fit | {"numba": None, "numpy": "1.26.4"}}]
    assert survey.shortfall(nodes[:1]) == []
    assert survey.shortfall(nodes) == ["numba", "numpy"]
    with pytest.raises(cluster.JobError, match=r"version mismatch: c runs Python 3.10.12, but .* >=3.14"):
        survey.shortfall([{"host": "c", "versions": fit | {"python": "3.10.12"}}])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--", "python", "trian.py"], "trian.py is not in the working directory"),
        (["--", "python3", "-u", "../train.py"], "../train.py is not in the working directory"),
        (["--", "./run.sh"], "./run.sh is not in the working directory"),
        (["--", "python", "scratch/try.py"], "left out of the upload (.gitignore). Add --include scratch/try.py"),
        (["--", "train.py"], "python train.py"),
        (["--", "python train.py"], "Leave out the quotes"),
        (["--working-dir", "nowhere", "true"], "nowhere is not a folder"),
        (["--requirements", "nothing.txt", "true"], "nothing.txt: No such file"),
        (["--include", "nothing*", "true"], "matches nothing"),
        (["--include", "..", "true"], "matches nothing"),
        (["--env", "NAME", "true"], "NAME=VALUE"),
        (["--env", "=1", "true"], "NAME=VALUE"),
        (["--env", "RAY_AUTH_TOKEN=x", "true"], "would lock the job out"),
        (["--env", "NAME=\udcff", "true"], "NAME is not UTF-8"),
        (["echo", "caf\udce9"], "word 2 of the command is not UTF-8"),
        (["--retries", "-1", "true"], "0 or more"),
        (["--retries", "1", "--no-wait", "true"], "Leave out either"),
        (["--address", "", "true"], "address is empty"),
        (["--address", "ftp://localhost", "true"], "no address of a Ray dashboard"),
        (["--address", "localhost:port", "true"], "no address of a Ray dashboard"),
        (["--address", "local", "--no-wait", "true"], "needs a cluster that outlives"),
        (["--address", "local", "python", "/nowhere/train.py"], "does not exist"),
    ],
    ids=lambda value: ascii(" ".join(value)).strip("'") if isinstance(value, list) else "",
)
def test_a_bad_request_is_refused_before_the_cluster_is_asked(arguments, cause, tmp_path, closed_port, monkeypatch):
    write(tmp_path, {"train.py": "", "scratch/try.py": "", ".gitignore": "scratch"})
    monkeypatch.setenv("RAY_ADDRESS", closed_port)
    assert cause in refusal("submit", *arguments)


def test_an_upload_over_the_limit_names_its_largest_parts(tmp_path, closed_port):
    write(tmp_path, {"train.py": "", "data/labels": ""})
    (tmp_path / "data/rows").write_bytes(np.random.default_rng(0).bytes(upload.LIMIT_BYTES))
    message = refusal("submit", "--address", closed_port, "python", "train.py")
    (tmp_path / "data/rows").unlink()
    assert "limit of 100 MiB" in message and "data/ (100 MiB)" in message and "--exclude" in message


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"RAY_AUTH_TOKEN": "secret\nmore"}, "on one line"),
        ({"RAY_AUTH_TOKEN": "", "RAY_AUTH_TOKEN_PATH": "nothing"}, "cannot read the token in nothing"),
        ({"RAY_ADDRESS": "http://me:secret@localhost:1"}, "user name or password"),
        ({"RAY_ADDRESS": ""}, "no cluster was named"),
    ],
)
def test_bad_settings_are_named_without_their_secrets(variables, cause, closed_port, monkeypatch):
    monkeypatch.setattr(os, "environ", {**os.environ, "RAY_ADDRESS": closed_port, **variables})
    message = refusal("jobs")
    assert cause in message and "secret" not in message


@pytest.mark.parametrize(
    ("address", "url"),
    [
        ("https://head/ray/", "https://head/ray"),
        ("head", "http://head:8265"),
        ("head:9000", "http://head:9000"),
        ("head:6379", "http://head:8265"),
        ("ray://head:10001", "http://head:8265"),
        ("[::1]:6379", "http://[::1]:8265"),
        ("auto", "http://127.0.0.1:8265"),
    ],
)
def test_the_forms_of_an_address(address, url):
    assert dashboard_url(address) == url


@pytest.mark.parametrize(
    ("command", "script"),
    [
        ("python -u -X dev -W ignore a.py -m b", "a.py"),
        ("python -Xfaulthandler a.py", "a.py"),
        ("python -um package a.py", None),
        ("python -c pass", None),
        ("bash -eo pipefail run.sh", "run.sh"),
        ("ls a.py", None),
    ],
)
def test_which_word_is_the_script(command, script):
    assert script_of(command.split()) == script


@pytest.mark.parametrize(
    ("details", "status", "code"),
    [
        ({"driver_exit_code": -9}, "lost", 137),
        ({"driver_exit_code": -11}, "failed", 139),
        ({"error_type": "JOB_SUPERVISOR_ACTOR_DIED"}, "lost", 1),
        ({"error_type": "JOB_SUPERVISOR_ACTOR_START_TIMEOUT"}, "failed", 1),
    ],
)
def test_only_a_driver_that_was_killed_from_outside_is_lost(details, status, code):
    job = Job.described_by({"submission_id": "one", "entrypoint": "true", "status": "FAILED", **details})
    assert (job.status, job.exit_code) == (status, code)


def test_a_traceback_from_ray_gives_its_cause():
    message = 'Traceback (most recent call last):\n  File "job_supervisor.py"\nOSError: Argument list too long\n'
    job = Job.described_by({"submission_id": "one", "entrypoint": "true", "status": "FAILED", "message": message})
    assert job.outcome == "Job one failed: OSError: Argument list too long"

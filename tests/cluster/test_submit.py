"""Jobs on a real Ray head."""

import contextlib
import io
import json
import re
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

import cluster
from tests.cluster.support import COMMAND, branchwise, refusal, write
from tests.scripting import ROOT

ARGUMENTS = [
    "two words",
    "it's",
    'say "hi"',
    "$HOME",
    "`id` $(id)",
    "a;b|c&",
    "*",
    "",
    "back\\slash",
    "é\nß",
    "--",
    "-h",
]
VALUE = "pa$$word=$HOME ${HOME} ${UNSET} 'q'"
TRAIN = """
    import json, os, sys
    import greeting, numpy as np, ray, containers as nn, parallel
    from parts.model import build

    x = np.random.default_rng(0).normal(size=(256, 8))
    with parallel.Ray(workers=1, threads=1) as engine:
        with nn.Trainer(build(), nn.CrossEntropyLoss(), nn.Adam(lr=0.02), engine=engine) as trainer:
            losses = trainer.fit((x, x[:, :3].argmax(1)), epochs=3, batch_size=32)["loss"]
        on_worker = ray.get(ray.remote(num_cpus=0)(lambda: os.environ["VALUE"]).remote())
    files = [os.path.join(folder, name) for folder, _, names in os.walk(".") for name in names if ".pyc" not in name]
    print(json.dumps({
        "arguments": sys.argv[1:], "values": [os.environ["VALUE"], on_worker], "losses": losses,
        "files": sorted(files), "branchwise": nn.__file__, "greeting": greeting.TEXT,
    }))
"""
MODEL = "import containers as nn\ndef build(): return nn.Concat(nn.Linear(8, 1), nn.Linear(8, 2))"
# It prints a line for each file that appears in the folder that it is given, and ends after the one named "end".
ECHO = """
    import os, sys, time
    print("ready")
    for name in "first", "second", "end":
        while not os.path.exists(os.path.join(sys.argv[1], name)):
            time.sleep(0.05)
        print("saw", name)
"""


def read_until(stream, text):
    lines = []
    while not lines or text not in lines[-1]:
        lines.append(stream.readline())
        assert lines[-1], "".join(lines)
    return "".join(lines)


def started(*arguments):
    return subprocess.Popen([*COMMAND, *map(str, arguments)], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_a_training_job_gets_its_files_packages_and_arguments(head, tmp_path, monkeypatch):
    files = {"train.py": TRAIN, "parts/model.py": MODEL, ".env": "KEY=1", ".gitignore": "data/", "data/rows": ""}
    project = write(tmp_path / "my project", files)
    write(tmp_path, {"requirements.txt": "greeting==1.0  # ours\nbranchwise\n"})
    monkeypatch.setenv("RAY_ADDRESS", "http://127.0.0.1:1")  # --address comes first
    options = "--address", head.url, "--working-dir", project, "--requirements", "requirements.txt"
    command = [sys.executable, ROOT / "scripts/submit_job.py", *options, "--env", f"VALUE={VALUE}"]
    result = subprocess.run([*command, "--", "python", "train.py", *ARGUMENTS], capture_output=True, text=True)

    assert result.returncode == 0, result.stdout + result.stderr
    found = json.loads(result.stdout.splitlines()[-1])
    assert found["arguments"] == ARGUMENTS
    assert found["values"] == [VALUE, VALUE]
    assert found["files"] == ["./.gitignore", "./parts/model.py", "./train.py"]
    assert found["greeting"] == "hello"
    assert "py_modules_files" in found["branchwise"]
    assert found["losses"][-1] < 0.7 * found["losses"][0]
    assert re.findall(r"(?m)^epoch (\d)", result.stdout.lower()) == ["1", "2", "3"]
    assert "Left out (may hold secrets): .env\nLeft out (.gitignore): data/" in result.stderr
    assert "installs threadpoolctl, the requirements" in result.stderr
    assert re.search(r"Job job-\w+ succeeded.\n$", result.stderr)


def test_ctrl_c_leaves_the_job_running_and_a_stopped_job_is_a_failure(head, tmp_path):
    write(tmp_path, {"echo.py": ECHO})
    with started("submit", "python", "echo.py", tmp_path) as submitter:
        read_until(submitter.stdout, "ready")
        submitter.send_signal(signal.SIGINT)
        advice = submitter.stderr.read()
    assert submitter.returncode == 130
    assert "Traceback" not in advice
    reattach, stop = (re.search(f"branchwise ({verb} .*)", advice)[1].split() for verb in ("logs", "stop"))

    listed = json.loads(branchwise("jobs", "--json").stdout)
    assert (listed[-1]["id"], listed[-1]["status"], listed[-1]["exit_code"]) == (stop[-1], "running", None)
    assert all(job["id"].startswith(("job-", "check-")) for job in listed)
    with started(*reattach) as follower:
        (tmp_path / "first").touch()
        assert read_until(follower.stdout, "saw first").endswith("ready\nsaw first\n")
        assert json.loads(branchwise(*stop, "--json").stdout)["status"] == "stopped"
        assert "was stopped" in follower.stderr.read()
    assert follower.returncode == 143
    assert re.search(rf"{stop[-1]} +stopped +143 .* python echo.py", branchwise("jobs").stdout)
    later = branchwise("logs", stop[-1])
    assert (later.returncode, later.stdout.splitlines()[-2:]) == (0, ["ready", "saw first"])


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGHUP])
def test_a_submitter_that_is_told_to_end_unwinds_as_on_ctrl_c(ending, head):
    with started("submit", "sleep", 20) as submitter:
        read_until(submitter.stderr, "Submitted job")
        submitter.send_signal(ending)
        assert "To reattach" in submitter.stderr.read()
    assert submitter.returncode == 128 + ending


def test_a_submitter_whose_reader_leaves_gives_the_way_back(head):
    with started("submit", "sleep", 20) as submitter:
        submitter.stdout.close()
        assert "To reattach" in submitter.stderr.read()
    assert submitter.returncode == 1


def test_no_wait_prints_the_id_and_the_job_can_be_stopped_at_once(head):
    result = branchwise("submit", "--no-wait", "--", "sleep", 200)
    assert result.returncode == 0, result.stderr
    assert cluster.stop(result.stdout.strip()).status == "stopped"


def test_each_job_has_its_own_copy_of_the_folder_with_the_empty_ones(head, tmp_path):
    (tmp_path / "results").mkdir()
    for _ in range(2):
        job = cluster.submit(["mkdir", "results/first"], output=(log := io.StringIO()))
        assert job.exit_code == 0, log.getvalue()


class Relay:
    """A way to the head that can be cut."""

    def __init__(self, url):
        self._target, self._ends, self.is_cut = (urlsplit(url).hostname, urlsplit(url).port), [], False
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while near := self.listener.accept()[0]:
                if self.is_cut:
                    near.close()
                    continue
                self._ends += (pair := [near, socket.create_connection(self._target)])
                for ends in pair, pair[::-1]:
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    @staticmethod
    def _copy(source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def cut(self):
        self.is_cut = True
        for end in self._ends:
            with end, contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


def test_the_log_goes_on_after_a_broken_connection_with_each_line_once(head, tmp_path):
    write(tmp_path, {"echo.py": ECHO})
    relay = Relay(head.url)
    with relay.listener, started("submit", "--address", relay.url, "python", "echo.py", tmp_path) as submitter:
        log = read_until(submitter.stdout, "ready")
        relay.cut()
        (tmp_path / "first").touch()
        read_until(submitter.stderr, "Lost the connection")
        relay.is_cut = False
        log += read_until(submitter.stdout, "saw first")
        (tmp_path / "second").touch()
        log += read_until(submitter.stdout, "saw second")  # while the job still runs
        (tmp_path / "end").touch()
        log += submitter.stdout.read()
        assert "Reconnected" in submitter.stderr.read()
    relay.cut()
    assert submitter.returncode == 0
    assert log.splitlines()[2:] == ["ready", "saw first", "saw second", "saw end"]


def test_a_failure_gives_its_code_and_whole_log_but_no_token_and_is_not_retried(head, tmp_path):
    source = """
        import os, sys
        for number in range(3000):
            print("line", number)
        sys.stdout.buffer.write(b"not text: \\xff\\n")
        print(os.environ["RAY_AUTH_TOKEN"], end="")
        sys.exit(7)
    """
    write(tmp_path, {"fail.py": source})
    log = io.StringIO()
    with ThreadPoolExecutor() as pool:
        from_python = pool.submit(cluster.submit, ["python", "fail.py"], output=log)
        result = branchwise("submit", "--retries", 2, "--json", "--", "python", "fail.py", head.token)
    assert result.returncode == from_python.result().exit_code == json.loads(result.stdout)["exit_code"] == 7
    assert log.getvalue().splitlines()[2:] == [*(f"line {n}" for n in range(3000)), "not text: \ufffd", "<token>"]
    assert result.stderr.count("Submitted job") == 1
    assert "line 2999" in result.stderr and "failed with exit code 7" in result.stderr
    assert head.token not in result.stdout + result.stderr + branchwise("jobs").stdout


def test_a_job_whose_driver_is_killed_resumes_from_its_checkpoint(head, tmp_path):
    source = """
        import os, pathlib, signal, sys
        import numpy as np, containers as nn

        def train(**settings):
            nn.manual_seed(0)
            model, x = nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.Linear(8, 3)), np.eye(8)
            with nn.Trainer(model, nn.CrossEntropyLoss(), nn.Adam()) as trainer:
                trainer.fit((x, np.arange(8) % 3), epochs=5, batch_size=4, progress=False, **settings)
            return model

        class Dying:
            def on_step_end(self, trainer, logs):
                print("step", trainer.steps)
                if trainer.steps == 7 and not (mark := pathlib.Path(sys.argv[1], "died")).exists():
                    mark.touch()
                    os.kill(os.getpid(), signal.SIGKILL)

        print("as if unbroken:", train(checkpoint_dir=sys.argv[1] + "/run", callbacks=[Dying()]) == train())
    """
    write(tmp_path, {"train.py": source})
    result = branchwise("submit", "--retries", 2, "python", "train.py", tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.findall(r"Job job-\w+(\S*) (was lost|succeeded)", result.stderr) == [
        ("", "was lost"),
        ("-retry1", "succeeded"),
    ]
    before, after = (
        re.findall(r"(?m)^step (\d+)", log) for log in result.stdout.split("Runtime env is setting up")[1:]
    )
    assert (before[-1], after[-1]) == ("7", "10") and 1 < int(after[0]) <= 7
    assert result.stdout.endswith("as if unbroken: True\n")


def test_a_package_that_cannot_be_installed_is_named(head, tmp_path):
    write(tmp_path, {"requirements.txt": "greeting==2.0"})
    result = branchwise("submit", "--requirements", "requirements.txt", "true")
    assert result.returncode == 1
    assert "No matching distribution found for greeting==2.0" in result.stderr
    assert "Traceback" not in result.stdout + result.stderr


def test_a_wrong_token_is_named_and_not_printed(head, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", "not-the-right-one")
    result = branchwise("submit", "true")
    [line] = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (1, "")
    assert "refused the token" in line and "RAY_AUTH_TOKEN" in line
    assert "not-the-right-one" not in line


def test_the_token_is_found_where_ray_looks(head, tmp_path, monkeypatch):
    monkeypatch.delenv("RAY_AUTH_TOKEN")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert "needs a token" in refusal("jobs")
    write(tmp_path, {".ray/auth_token": f"{head.token}\r\n", "other": "wrong"})
    assert "has no job 'nothing/here'" in refusal("logs", "nothing/here")
    monkeypatch.setenv("RAY_AUTH_TOKEN_PATH", "other")
    assert "refused the token" in refusal("jobs")
    monkeypatch.setenv("RAY_AUTH_TOKEN", head.token)
    assert "has no job ''" in refusal("stop", "")

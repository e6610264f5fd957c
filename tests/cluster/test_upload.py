import io
import os
import shutil
import subprocess
import zipfile

import pytest

from cluster import JobError
from cluster.requirements import read_requirements
from cluster.upload import Upload
from tests.cluster.support import write

KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\nnotakey\n"


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_it_leaves_out_what_git_ignores(tmp_path):
    ignores = {".gitignore": "*.log\n!kept.log\n/top\nbuild/\n!build/a\ndocs/**/*.md\n", "in/.gitignore": "!b.log\n/x"}
    names = "a.log kept.log top in/top in/a.log in/b.log in/x in/y/x build/a in/build docs/a/b.md docs/c.txt"
    write(tmp_path, ignores | dict.fromkeys(names.split(), ""))
    subprocess.run(["git", "init", "-q"], check=True)
    listed = subprocess.check_output(["git", "ls-files", "--others", "--exclude-per-directory=.gitignore"], text=True)
    assert sorted(Upload(tmp_path).files) == sorted(listed.split())


def test_secrets_stay_unless_they_are_named_themselves(tmp_path):
    secrets = {".env": "", "conf/.env.prod": "", "conf/tls.PEM": "", "conf/deploy": KEY, "conf/id_rsa": ""}
    write(tmp_path, secrets | {"conf/account.json": f'{{"key": {KEY!r}}}', "conf/keys.py": "", ".gitignore": "conf"})
    (tmp_path / "settings").symlink_to(".env")
    assert list(Upload(tmp_path, include=["conf"]).files) == [".gitignore", "conf/keys.py"]
    assert list(Upload(tmp_path, include=[".env", "conf/deploy"]).files) == [".env", ".gitignore", "conf/deploy"]


@pytest.mark.parametrize("glob", ["*", "**", "**/*", "**/*.*"])
def test_no_wildcard_sends_a_secret(glob, tmp_path):
    write(tmp_path, {"a/.env": "", "a/key.txt": KEY, ".aws/config.ini": "", "a/b.csv": "", ".rayignore": "*.csv"})
    assert list(Upload(tmp_path, include=[glob]).files) == [".rayignore", "a/b.csv"]


def test_secrets_of_other_tools_and_links_into_their_folders_stay(tmp_path):
    names = ".pgpass kaggle.json .streamlit/secrets.toml terraform.tfstate .config/gcloud/credentials.db secrets.py"
    files = dict.fromkeys(names.split(), "") | {
        "me[1].asc": KEY.replace("OPENSSH PRIVATE KEY", "PGP PRIVATE KEY BLOCK")
    }
    project = write(tmp_path / ".ray/project", files)  # where the project itself lies does not count
    (project / "login").symlink_to(write(tmp_path / ".aws", {"credentials": ""}) / "credentials")
    assert list(Upload(project).files) == ["secrets.py"]
    assert list(Upload(project, include=["login", "me[1].asc"]).files) == ["login", "me[1].asc", "secrets.py"]


def test_all_that_is_left_out_is_reported_with_its_reason(tmp_path):
    write(tmp_path, {"a.py": "", "tools/pyvenv.cfg": "", ".rayignore": "\ufeffbig\r\n", "big/a": "", "b.csv": ""})
    (tmp_path / "broken").symlink_to("nothing")
    (tmp_path / "loop").symlink_to(".")
    os.mkfifo(tmp_path / "pipe")
    upload = Upload(tmp_path, exclude=["*.csv"])
    assert list(upload.files) == [".rayignore", "a.py"]
    assert upload.report()[:-1] == [
        "Left out (--exclude): b.csv",
        "Left out (.rayignore): big/",
        "Left out (neither file nor folder): broken, pipe",
        "Left out (a link to a folder above it): loop/",
        "Left out (generated): tools/",
    ]


def test_an_archive_keeps_content_and_the_right_to_run_and_ignores_times(tmp_path):
    project = write(tmp_path / "project", {"run.sh": "true"})
    (project / "run.sh").chmod(0o700)
    (project / "linked").symlink_to(write(tmp_path / "elsewhere", {"é.py": "x = 1"}))
    before = Upload(project).archive()
    os.utime(project / "run.sh", (0, 0))
    assert Upload(project).archive() == before
    archive = zipfile.ZipFile(io.BytesIO(before))
    assert archive.read("linked/é.py") == b"x = 1"
    assert [entry.external_attr >> 16 for entry in archive.infolist()] == [0o644, 0o755]


def test_requirements_as_people_write_them(tmp_path):
    text = "\ufeff# ours\r\n\r\n pandas >= 2.0\t# why\r\n-r more/base.txt\r\nsix==1.0 \\\r\n  --hash=sha256:00\r\n"
    more = "--extra-index-url https://example.com/simple\ngit+https://example.com/a.git#egg=a\nBranchWise[onnx]==0.1\n"
    write(tmp_path, {"requirements.txt": text, "more/base.txt": more})
    assert read_requirements(tmp_path / "requirements.txt") == [
        "pandas >= 2.0",
        *more.splitlines()[:2],
        "onnx>=1.24",
        "six==1.0 --hash=sha256:00",
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"-e .", "a file that the cluster cannot see"),
        (b"wheels/a-1.0-py3-none-any.whl", "a file that the cluster cannot see"),
        (b"a @ file:///src/a", "a file that the cluster cannot see"),
        (b"-c limits.txt", "a file that the cluster cannot see"),
        (b"pandas=2.0", "no requirement"),
        (b"-r requirements.txt", "includes itself"),
        ("pandas".encode("utf-16"), "not UTF-8"),
    ],
)
def test_bad_requirements_are_named(content, cause, tmp_path):
    (file := tmp_path / "requirements.txt").write_bytes(content)
    with pytest.raises(JobError, match=cause):
        read_requirements(file)

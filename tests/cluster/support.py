"""Using the command as a user would."""

import subprocess
import sys
import textwrap
import zipfile

import pytest

from cluster.cli import main

COMMAND = sys.executable, "-m", "cluster"


def branchwise(*arguments, **options):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=250, **options)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))
    return folder


def refusal(*arguments):
    """The message with which the command ends. Python writes such a one to stderr, and exits with 1."""
    with pytest.raises(SystemExit) as ending:
        main(list(map(str, arguments)))
    message = ending.value.code
    assert isinstance(message, str) and message.startswith("error: "), message
    assert len(message) < 500 and "Traceback" not in message
    return message


def make_wheel(folder, name, version, source):
    about = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", source)
        wheel.writestr(f"{about}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{about}/RECORD", "")

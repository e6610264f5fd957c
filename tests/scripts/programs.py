"""Run a script as a user would."""

import subprocess
import sys
from pathlib import Path

SCRIPTS = Path(__file__).parents[2] / "scripts"


def run(script: str, *arguments: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run([sys.executable, SCRIPTS / script, *map(str, arguments)], capture_output=True, text=True)


def output_of(script: str, *arguments: object) -> str:
    result = run(script, *arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def accuracy_in(output: str) -> float:
    """The percentage that an example reports."""
    return float(output.split("test accuracy: ")[1].split("%")[0])

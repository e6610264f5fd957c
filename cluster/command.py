"""What a job runs: its command and its environment variables, kept as they were typed."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from cluster.messages import JobError
from cluster.upload import Upload


def shell_line(command: Sequence[str], upload: Upload, is_local: bool) -> str:
    """Ray gives it to a shell."""
    if isinstance(command, str) or not command:
        raise JobError("the command must be a list of words, such as ['python', 'train.py'].")
    words = [_text(word, f"word {number} of the command") for number, word in enumerate(command, 1)]
    if re.search(r"\s", words[0]) and "/" not in words[0].split()[0]:
        raise JobError("the whole command is one word. Leave out the quotes around it: -- python train.py ARGS")
    if words[0].endswith(".py") and "/" not in words[0]:
        raise JobError(f"{words[0]} is not a program. Name its interpreter too: -- python {words[0]}")
    if script := script_of(words):
        _require(script, upload, is_local)
    return shlex.join(words)


def script_of(command: Sequence[str]) -> str | None:
    """The file that the command runs, where that can be told."""
    program, *rest = command
    if not re.fullmatch(r"python[\d.]*|bash|sh", Path(program).name):
        return program if "/" in program else None
    for word in (words := iter(rest)):
        if not word.startswith("-"):
            return word
        if re.match(r"-[a-zA-Z]*?[cm]", word) and word[1] not in "WX":  # code, or a module
            return None
        if re.fullmatch(r"-[a-zA-Z]*[WXo]", word):  # it takes a value
            next(words, None)
    return None


def _require(script: str, upload: Upload, is_local: bool) -> None:
    if os.path.isabs(script):  # on the cluster
        if is_local and not os.path.exists(script):
            raise JobError(f"the script {script} does not exist. Check its path.")
        return
    name = os.path.normpath(script)
    if name in upload.files or os.path.normpath(f"{name}/__main__.py") in upload.files:
        return
    for left_out, reason in upload.left_out.items():
        if Path(name).is_relative_to(left_out) and (upload.root / name).exists():
            raise JobError(f"the script {script} is left out of the upload ({reason}). Add --include {name}")
    raise JobError(
        f"the script {script} is not in the working directory, {upload.root}. Give its path from there, or choose"
        " another folder with --working-dir."
    )


def verbatim(variables: Mapping[str, str]) -> dict[str, str]:
    """Ray expands `$NAME` in each value, and then deletes any `${NAME}` that is unset. One of those after each dollar
    sign hides it from the first step, and goes in the second."""
    if any(not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) for name in variables):
        raise JobError("an environment variable's name may have only letters, digits and _. Write --env NAME=VALUE.")
    if name := next((name for name in variables if name.startswith("RAY_AUTH_")), None):
        raise JobError(f"--env {name} would lock the job out of its cluster. Set it here, in your shell, instead.")
    return {name: _text(value, name).replace("$", "$${BRANCHWISE_NEVER_SET}") for name, value in variables.items()}


def _text(value: object, what: str) -> str:
    if re.search(r"[\0\ud800-\udfff]", text := str(value)):
        raise JobError(f"{what} is not UTF-8 text, which alone Ray can pass on. Rename it, or send it in a file.")
    return text

"""The files that a new project starts from."""

import enum
import importlib.metadata
import os
import re
import string
import sys
from importlib.resources import files
from pathlib import Path

from cluster import distribution
from cluster.messages import JobError

_PLACEHOLDER_IMAGE = "registry.example.com/branchwise:latest"


class Target(enum.StrEnum):
    MACHINES = "machines"
    AWS = "aws"
    KUBERAY = "kuberay"


class _Template(string.Template):
    delimiter = "%%"  # the files have dollar signs of their own


def init(
    folder: str | os.PathLike[str] = ".",
    *,
    target: str = Target.MACHINES,
    name: str = "branchwise",
    image: str | None = None,
    force: bool = False,
) -> list[Path]:
    """Write a training script, a Dockerfile with a wheel of Branchwise for it, and the file that starts a cluster on
    your own "machines", on "aws" or under "kuberay". Nothing is written if that would change a file, unless by `force`.
    """
    if target not in list(Target):
        raise JobError(f"the target must be one of {', '.join(Target)}, not {target!r}.")
    # Ray's launcher puts both into shell commands, so no quoting would make other characters safe.
    if not re.fullmatch(r"[a-z]([a-z0-9-]{0,38}[a-z0-9])?", name):
        raise JobError(f"{name!r} cannot name a cluster. Use up to 40 lower-case letters, digits and inner hyphens.")
    if image is not None and not re.fullmatch(r"[a-z0-9][\w./:@-]*", image, re.ASCII):
        raise JobError(f"{image!r} cannot name a Docker image. Give one such as {_PLACEHOLDER_IMAGE}.")

    if Path(folder).is_file():
        raise JobError(f"{folder} is a file. Name a folder, which need not exist.")

    wheel_name, wheel = distribution.wheel()
    values = {
        "name": name,
        "image": image or _PLACEHOLDER_IMAGE,
        "image_note": "" if image else "  # CHANGE",
        "ray": importlib.metadata.version("ray"),
        "python": f"{sys.version_info.major}{sys.version_info.minor}",
        "wheel": wheel_name,
    }
    templates = {"train.py": ["train.py"], "Dockerfile": ["Dockerfile"]}
    if target == Target.KUBERAY:
        templates["rayjob.yaml"] = ["rayjob.yaml"]
    else:
        templates["cluster.yaml"] = ["launcher.yaml", f"{target}.yaml"]
    contents = {Path(folder, own): _filled(parts, values) for own, parts in templates.items()}
    contents[Path(folder, wheel_name)] = wheel

    changed = [str(path) for path, content in contents.items() if path.exists() and path.read_bytes() != content]
    if changed and not force:
        raise JobError(f"this would overwrite {', '.join(changed)}. Choose another folder, or add --force.")
    Path(folder).mkdir(parents=True, exist_ok=True)
    for path, content in contents.items():
        path.write_bytes(content)
    return list(contents)


def _filled(parts: list[str], values: dict[str, str]) -> bytes:
    texts = ((files(__package__) / "templates" / f"{part}.in").read_text() for part in parts)
    return _Template("\n".join(texts)).substitute(values).encode()

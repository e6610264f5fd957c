"""This installation of Branchwise, for machines that lack it. No package index has it."""

import base64
import hashlib
import importlib.metadata
from pathlib import Path

from packaging.requirements import Requirement

from cluster.archives import zipped
from cluster.messages import JobError

NAME = "branchwise"
_PACKAGES = ("cluster", "containers", "parallel")
_WHEEL = b"Wheel-Version: 1.0\nGenerator: branchwise\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def installed() -> importlib.metadata.Distribution:
    try:
        return importlib.metadata.distribution(NAME)
    except importlib.metadata.PackageNotFoundError:
        raise JobError("Branchwise is not installed. Run this in its clone: pip install '.[jobs]'") from None


def dependencies(*extras: str) -> list[Requirement]:
    """Ray is among them."""
    found = []
    for requirement in map(Requirement, installed().requires or ()):
        marker, requirement.marker = requirement.marker, None
        if not marker or any(marker.evaluate({"extra": extra}) for extra in extras):
            found.append(requirement)
    return found


def wheel() -> tuple[str, bytes]:
    """Its name and content. It is made from the code that runs now, so an editable install sends its edits."""
    root, own = Path(__file__).parents[1], installed()
    paths = [path for package in _PACKAGES for path in (root / package).rglob("*") if path.is_file()]
    files = {path.relative_to(root).as_posix(): path.read_bytes() for path in paths if path.suffix != ".pyc"}
    about = f"{NAME}-{own.version}.dist-info"
    files[f"{about}/WHEEL"] = _WHEEL
    files |= {f"{about}/{name}": (own.read_text(name) or "").encode() for name in ("METADATA", "entry_points.txt")}
    record = [f"{name},sha256={_digest(content)},{len(content)}\n" for name, content in sorted(files.items())]
    files[f"{about}/RECORD"] = "".join([*record, f"{about}/RECORD,,\n"]).encode()
    return f"{NAME}-{own.version}-py3-none-any.whl", zipped(files)


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")

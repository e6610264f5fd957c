"""A user's requirements file, as lines that pip can install on another machine."""

import re
from collections.abc import Iterator
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from cluster import distribution
from cluster.messages import JobError

_NESTED = re.compile(r"(?:-r|--requirement)[ =]*(.+)")
_LOCAL = re.compile(r"-c|--constraint|((-e|--editable)[ =]*)?([.~/]|[^:]*\.(whl|zip|tar\.gz)$|(.*@\s*)?file:)")
_REMOTE = re.compile(r"-|[\w+]+://")  # one of pip's options, or a URL


def read_requirements(path: Path) -> list[str]:
    """Ray sends lines and not files, so `-r` is followed here. Branchwise itself is uploaded, and an index could only
    offer a stranger's package of that name, so its line stands for those of its extras."""
    return list(_lines(path, ()))


def _lines(path: Path, above: tuple[Path, ...]) -> Iterator[str]:
    if path.resolve() in above:
        raise JobError(f"{path} includes itself. Remove that -r line.")
    try:
        text = path.read_text("utf-8-sig")
    except OSError as error:
        raise JobError(f"cannot read the requirements in {path}: {error.strerror}. Check the path.") from None
    except UnicodeError:
        raise JobError(f"{path} is not UTF-8 text. Save it in that encoding.") from None
    for written in re.sub(r"(?m)(^|\s)#.*", "", text).replace("\\\n", " ").splitlines():
        if not (line := " ".join(written.split())):
            continue
        if nested := _NESTED.fullmatch(line):
            yield from _lines(path.parent / nested[1], (*above, path.resolve()))
        elif _LOCAL.match(line) and not re.match(rf"{distribution.NAME}\b[^-]", line):
            raise JobError(
                f"{path} has {line!r}, which names a file that the cluster cannot see. Name packages and versions"
                " instead; code in the working directory is uploaded anyway."
            )
        elif _REMOTE.match(line):
            yield line
        else:
            yield from _package(line, path)


def _package(line: str, path: Path) -> list[str]:
    try:
        requirement = Requirement(line.partition(" --")[0])
    except InvalidRequirement:
        raise JobError(f"{path} has {line!r}, which is no requirement. Write one a line, like pandas>=2.0.") from None
    if canonicalize_name(requirement.name) != distribution.NAME:
        return [line]
    usual = distribution.dependencies()
    return [str(own) for own in distribution.dependencies(*requirement.extras) if own not in usual]

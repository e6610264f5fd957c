"""Machine code on disk, so that a kernel is compiled once per machine and not once per process.

numba's own cache misses edits to a helper in another file, and its index is not safe between processes that start
together. Here the folder is named by a hash of every kernel source, and each file appears whole or not at all.
"""

import contextlib
import functools
import hashlib
import importlib.metadata
import json
import os
import tempfile
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import platformdirs

from containers.kernels import machine


class MachineCode(NamedTuple):
    needs: list[str]  # the symbols of the routines that it calls
    object_file: bytes


@functools.cache
def _folder() -> Path:
    digest = hashlib.sha256(f"{importlib.metadata.version('numba')} {machine.CPU} {machine.FEATURES}".encode())
    for source in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(source.read_bytes())
    root = os.environ.get("BRANCHWISE_CACHE") or platformdirs.user_cache_dir("branchwise")
    return Path(root, "kernels", digest.hexdigest()[:20])


def _read(name: str) -> bytes | None:
    try:
        stored = (_folder() / name).read_bytes()
    except OSError:
        return None
    checksum, body = stored[:32], stored[32:]
    return body if hashlib.sha256(body).digest() == checksum else None


def _write(name: str, body: bytes) -> None:
    """If the folder cannot be written, the next process does the work again."""
    with contextlib.suppress(OSError):
        _folder().mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=_folder(), delete=False) as draft:
            draft.write(hashlib.sha256(body).digest() + body)
        os.replace(draft.name, _folder() / name)


def read(symbol: str) -> MachineCode | None:
    if (body := _read(symbol)) is None:
        return None
    needs, _, object_file = body.partition(b"\n")
    return MachineCode(needs.decode().split(), object_file)


def write(symbol: str, code: MachineCode) -> None:
    _write(symbol, " ".join(code.needs).encode() + b"\n" + code.object_file)


def recall(subject: str) -> Any:
    """A measurement that was made with these kernels on this kind of processor, or None."""
    return json.loads(_read(f"measured {quote(subject, safe='')}") or "null")


def remember(subject: str, figures: Any) -> None:
    _write(f"measured {quote(subject, safe='')}", json.dumps(figures).encode())

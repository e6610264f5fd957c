"""Zip files whose bytes depend on their content alone, so that a cluster knows one that it has seen."""

import io
import shutil
import stat
import zipfile
from collections.abc import Mapping
from pathlib import Path


class TooLarge(Exception):
    """An archive outgrew its limit."""


def zipped(files: Mapping[str, Path | bytes], limit: float = float("inf")) -> bytes:
    """A name that ends in a slash makes a folder."""

    class Bounded(io.BytesIO):
        def write(self, data: bytes, /) -> int:  # type: ignore[override]
            was_within, count = self.tell() <= limit, super().write(data)
            if was_within and self.tell() > limit:  # once, so that the archive can still be closed
                raise TooLarge
            return count

    with zipfile.ZipFile(buffer := Bounded(), "w") as archive:
        for name, source in sorted(files.items()):
            entry = zipfile.ZipInfo(name)
            status = source.stat() if isinstance(source, Path) else None
            entry.compress_type, entry.file_size = zipfile.ZIP_DEFLATED, status.st_size if status else 0
            is_executable = entry.is_dir() or (status and status.st_mode & stat.S_IXUSR)
            entry.external_attr = (0o755 if is_executable else 0o644) << 16
            with archive.open(entry, "w") as target, _opened(source) as content:
                shutil.copyfileobj(content, target)
    return buffer.getvalue()


def _opened(source: Path | bytes) -> io.BufferedIOBase:
    return source.open("rb") if isinstance(source, Path) else io.BytesIO(source)

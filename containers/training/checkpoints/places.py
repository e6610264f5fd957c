"""A folder on this machine's disks, or wherever else fsspec reaches."""

import contextlib
import os
import posixpath
from pathlib import Path
from typing import Any, NamedTuple


class Place(NamedTuple):
    """A file or a folder."""

    system: Any
    path: str

    @classmethod
    def named(cls, name: str | os.PathLike[str]) -> Place:
        import fsspec

        if not (text := os.fspath(name)):
            raise ValueError("a checkpoint needs a folder, but its name is empty")
        place = cls(*fsspec.url_to_fs(text)) if "://" in text else cls(fsspec.filesystem("file"), text)
        return place._replace(path=str(Path(place.path).expanduser().resolve())) if place.is_local else place

    @property
    def is_local(self) -> bool:
        return "local" in self.system.protocol

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    def __truediv__(self, name: str) -> Place:
        return self._replace(path=posixpath.join(self.path, name))

    def __str__(self) -> str:
        return self.path if self.is_local else str(self.system.unstrip_protocol(self.path))

    def entries(self) -> list[Place]:
        self.system.invalidate_cache(self.path)
        paths = self.system.ls(self.path, detail=False) if self.system.isdir(self.path) else []
        return [self / posixpath.basename(path.rstrip("/")) for path in paths]

    def make_folder(self) -> None:
        self.system.makedirs(self.path, exist_ok=True)

    def read(self) -> bytes:
        return bytes(self.system.cat_file(self.path))

    def write(self, content: bytes) -> None:
        """The file appears whole or not at all, as objects in a store do, and then outlasts a power cut."""
        if not self.is_local:
            return self.system.pipe_file(self.path, content)  # type: ignore[no-any-return]
        with open(draft := f"{self.path}.draft", "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, self.path)
        return None

    def flush_folder(self) -> None:
        if self.is_local:
            descriptor = os.open(self.path, os.O_RDONLY)
            with contextlib.suppress(OSError):  # some network file systems cannot, and need not
                os.fsync(descriptor)
            os.close(descriptor)

    def delete(self) -> None:
        self.system.rm_file(self.path)

    def delete_if_empty(self) -> None:
        with contextlib.suppress(OSError):  # or, in a store, it went with its last file
            self.system.rmdir(self.path)

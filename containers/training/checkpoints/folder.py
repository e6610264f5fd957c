"""A folder of numbered checkpoints."""

import contextlib
import re
from collections.abc import Container, Iterator
from typing import Any

from containers.graph.errors import FormatError
from containers.training.checkpoints import files
from containers.training.checkpoints.locks import Check, locked
from containers.training.checkpoints.places import Place
from containers.training.recovery import LOG

BY_FIT, BY_HAND = "checkpoint", "saved"  # how their names begin. Neither kind replaces the other
_NUMBERED = re.compile(rf"({BY_FIT}|{BY_HAND})-([0-9]{{6,}})")
_IN_A_JOB = "/runtime_resources/working_dir_files/"


class Folder:
    def __init__(self, place: Place, *kinds: str) -> None:
        """It sees the checkpoints of these kinds, and adds the first."""
        self.place, self._kinds = place, kinds
        self._damaged: list[Place] = []
        self._check_lock: Check | None = None

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        if self.place.is_local and _IN_A_JOB in self.place.path:
            raise ValueError(
                f"{self.place} is in a Ray job's working directory, which Ray deletes with the job;"
                " give an absolute path on a disk that lasts, or a URI"
            )
        if files.files_of(self.place):
            raise ValueError(f"{self.place} is one checkpoint; name the folder that it is in, or use load_checkpoint")
        self.place.make_folder()
        with locked(self.place) as self._check_lock:
            yield

    def for_kind(self, kind: str) -> Folder:
        """Under the same lock."""
        twin = Folder(self.place, kind)
        twin._check_lock = self._check_lock
        return twin

    def _numbered(self) -> list[tuple[int, str, Place]]:
        matches = [(_NUMBERED.fullmatch(own.name), own) for own in self.place.entries()]
        return sorted((int(match[2]), match[1], own) for match, own in matches if match)

    def checkpoints(self) -> list[Place]:
        """The newest first, whether whole or not."""
        return [own for _, kind, own in self._numbered()[::-1] if kind in self._kinds and files.files_of(own)]

    def read_newest(self) -> tuple[str, Any] | None:
        """The name and the content of the newest that is whole, or None if none was ever finished."""
        faults = []
        for place in self.checkpoints():
            try:
                content = files.read(place)
            except files.Damaged as fault:
                self._damaged.append(place)
                faults.append(str(fault))
                continue
            if faults:
                LOG.warning("a checkpoint is damaged or unfinished (%s); falling back to %s", "; ".join(faults), place)
            return place.name, content
        if any(map(files.is_finished, self._damaged)):
            raise FormatError(f"every checkpoint in {self.place} is damaged: {'; '.join(faults)}")
        return None

    def add(self, content: files.Content, keep: int, spared: Container[str] = ()) -> str:
        """Returns its name. Older ones are deleted only once it is whole."""
        assert self._check_lock
        self._check_lock()
        place = self.place / f"{self._kinds[0]}-{max((n for n, _, _ in self._numbered()), default=0) + 1:06}"
        try:
            files.write(place, content)
        except BaseException as error:
            with contextlib.suppress(OSError):
                files.delete(place)
            if isinstance(error, OSError):
                raise OSError(error.errno, f"cannot write the checkpoint {place}: {error.strerror or error}") from error
            raise
        self.place.flush_folder()
        found = self.checkpoints()
        kept = [own for own in found if own not in self._damaged and files.is_finished(own)][:keep]
        for own in found:
            if own not in kept and own.name not in spared:
                files.delete(own)
        return place.name

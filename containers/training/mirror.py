"""Keeping the state on the workers in step with the model's own arrays."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from containers.graph.pieces import Piece
from containers.graph.stored import Stored
from containers.graph.values import Array

Call = Callable[[str, Sequence[tuple[Any, ...]]], list[Any]]


class Mirror:
    """Threads work on the model's arrays themselves, so for them nothing is ever copied or stale."""

    def __init__(self, call: Call, sites: int, is_remote: bool) -> None:
        self._call, self._sites, self._is_remote = call, sites, is_remote
        self._resident: dict[Piece, Stored] = {}  # what the workers have
        self._unsent: dict[Piece, Stored] = {}  # what is newer at home
        self._pieces: dict[Stored, list[Piece]] = {}
        self._is_stale = False

    def include(self, stored: Stored, pieces: Sequence[Piece]) -> None:
        if stored not in self._pieces:
            self._pieces[stored] = list(pieces)
            self.changed_at_home(stored)

    def changed_at_home(self, stored: Stored) -> None:
        self._unsent.update(dict.fromkeys(self._pieces.get(stored, ()), stored))

    def changed_on_workers(self) -> None:
        self._is_stale = self._is_remote

    def send(self) -> None:
        if self._unsent:
            sources = {piece: self._source(piece, stored) for piece, stored in self._unsent.items()}
            self._call("load", [({piece: sources[piece] for piece in own},) for own in self._by_site(sources)])
            self._resident |= self._unsent
            self._unsent = {}

    def fetch(self) -> bool:
        """Bring the latest numbers home, and return whether there were any."""
        if not self._is_stale:
            return False
        distinct = {piece._replace(site=0): piece for piece in self._resident if piece not in self._unsent}
        groups = self._by_site(distinct.values())
        for pieces, arrays in zip(groups, self._call("fetch", [(own,) for own in groups]), strict=True):
            for piece, array in zip(pieces, arrays, strict=True):
                piece.of(self._resident[piece].storage())[...] = array
        self._is_stale = False
        return True

    def bytes_by_site(self, counts: Callable[[Stored], bool]) -> list[int]:
        sizes: Mapping[Piece, int] = {
            piece: piece.spec(stored.spec).nbytes for piece, stored in self._resident.items() if counts(stored)
        }
        return [sum(sizes[piece] for piece in own) for own in self._by_site(sizes)]

    def _source(self, piece: Piece, stored: Stored) -> Callable[[], Array]:
        return stored.source(piece) if self._is_remote else functools.partial(piece.of, stored.storage())

    def _by_site(self, pieces: Iterable[Piece]) -> list[list[Piece]]:
        groups: list[list[Piece]] = [[] for _ in range(self._sites)]
        for piece in pieces:
            groups[piece.site].append(piece)
        return groups

"""Keeping the state on the workers in step with the model's own arrays."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence

from containers.graph.pieces import Piece
from containers.graph.room import INSTALMENT, blanks, in_instalments, instalments_of
from containers.graph.stored import Stored
from containers.graph.values import Array
from containers.ops.devices import made_on
from containers.planning.hardware import Call


class Mirror:
    """Threads work on the model's arrays themselves, so for them only what is on a GPU is ever copied or stale."""

    def __init__(self, call: Call, sites: int, is_remote: bool) -> None:
        self._call, self._sites, self._is_remote = call, sites, is_remote
        self._resident: dict[Piece, Stored] = {}  # what the workers have
        self._unsent: dict[Piece, Stored] = {}  # what is newer at home
        self._pieces: dict[Stored, list[Piece]] = {}
        self._landing: dict[Stored, Array] = {}  # kept, since fresh memory costs more than all the copying
        self._devices: dict[Stored, str] = {}
        self.is_stale = False

    def include(self, stored: Stored, pieces: Sequence[Piece], device: str | None) -> None:
        if stored not in self._pieces:
            self._pieces[stored] = list(pieces)
            self._devices |= {stored: device} if device else {}
            self.changed_at_home(stored)

    def changed_at_home(self, stored: Stored) -> None:
        self._unsent.update(dict.fromkeys(self._pieces.get(stored, ()), stored))

    def changed_on_workers(self) -> None:
        self.is_stale = self._is_remote or bool(self._devices)

    def lost_on_workers(self) -> None:
        self._unsent |= self._resident

    def send(self) -> None:
        for pieces in in_instalments({piece: piece.spec(stored.spec).nbytes for piece, stored in self._unsent.items()}):
            self._call("load", [({piece: self._source(piece) for piece in own},) for own in self._by_site(pieces)])
            self._resident |= {piece: self._unsent.pop(piece) for piece in pieces}

    def fetch(self) -> None:
        """Bring the latest numbers home, all or none."""
        copies = [piece for piece, stored in self._resident.items() if self._is_remote or stored in self._devices]
        distinct = {piece._replace(site=0): piece for piece in copies if piece not in self._unsent}.values()
        wanted, arrived = {self._resident[piece] for piece in distinct}, self._landing
        new = list(wanted - arrived.keys())
        arrived |= zip(new, blanks([stored.spec for stored in new]), strict=True)
        for parts in in_instalments(dict(part for piece in distinct for part in self._parts_of(piece))):
            asked = [
                [(piece, slice(rows.start, rows.stop) if rows else ...) for piece, rows in parts if piece.site == site]
                for site in range(self._sites)
            ]
            for own, arrays in zip(asked, self._call("fetch", [(own,) for own in asked]), strict=True):
                for (piece, index), array in zip(own, arrays, strict=True):
                    piece.of(arrived[self._resident[piece]])[index] = array
        for stored in wanted:
            stored.adopt(arrived[stored] if stored.is_filled else arrived.pop(stored))
        self.is_stale = False

    def _parts_of(self, piece: Piece) -> list[tuple[tuple[Piece, range | None], int]]:
        """All of it, or runs of its rows that fit an instalment, with their bytes."""
        spec = piece.spec(self._resident[piece].spec)
        return [((piece, rows), INSTALMENT) for rows in instalments_of(spec)] or [((piece, None), spec.nbytes)]

    def bytes_by_site(self, counts: Callable[[Stored], bool]) -> list[int]:
        sizes: Mapping[Piece, int] = {
            piece: piece.spec(stored.spec).nbytes for piece, stored in self._resident.items() if counts(stored)
        }
        return [sum(sizes[piece] for piece in own) for own in self._by_site(sizes)]

    def _source(self, piece: Piece) -> Callable[[], Array]:
        if (stored := self._unsent[piece]) in self._devices:
            return functools.partial(made_on, self._devices[stored], stored.source(piece))
        return stored.source(piece) if self._is_remote else functools.partial(piece.of, stored.storage())

    def _by_site(self, pieces: Iterable[Piece]) -> list[list[Piece]]:
        groups: list[list[Piece]] = [[] for _ in range(self._sites)]
        for piece in pieces:
            groups[piece.site].append(piece)
        return groups

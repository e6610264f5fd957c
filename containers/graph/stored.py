"""The arrays that outlive a call: parameters, buffers and optimizer state."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from containers.graph.errors import ShapeError
from containers.graph.gradients import GradientBlock, SparseGradient
from containers.graph.pieces import Piece
from containers.graph.values import Array, DType, Shape, Spec
from containers.kernels.machine import CACHE_LINE

Fill = Callable[[Array, int], None]  # it fills a vector with the elements from that position on, in C order


class Clock:
    """Stamps changes of one kind, so that one comparison tells whether anything at all has changed."""

    def __init__(self) -> None:
        self.now = 0
        self._ticks = itertools.count(1)

    def tick(self) -> int:
        self.now = now = next(self._ticks)
        return now


DESIGN = Clock()  # changes that outdate programs: settings, children, dtypes, what is frozen
WEIGHTS = Clock()  # changes to the numbers


class Holder(Protocol):
    """A Trainer, as seen by what it trains: the latest numbers may be on its workers."""

    stepped_at: int

    def refresh(self) -> None:
        """Bring the model's latest numbers home."""

    def resend(self, stored: Stored) -> None:
        """Note that `stored` was changed at home."""

    def holds_exactly(self, module: object) -> bool: ...

    def predict(self, x: Any) -> Any: ...

    def yield_if_abandoned(self) -> None:
        """Let go, if nobody is left who could close the Trainer."""


def aligned_empty(shape: Shape, dtype: DType) -> Array:
    """An array that starts on a cache line."""
    nbytes = math.prod(shape) * dtype.itemsize
    memory = np.empty(nbytes + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + nbytes].view(dtype).reshape(shape)


def aligned_copy(array: ArrayLike, spec: Spec) -> Array:
    copy = aligned_empty(*spec)
    copy[...] = array
    return copy


def _filled(fill: Fill, spec: Spec, piece: Piece) -> Array:
    """Rows, or a run of elements, are made without the rest, so that a table may be larger than any one worker."""
    if piece.axis:
        return aligned_copy(piece.of(_filled(fill, spec, Piece(piece.key, piece.site))), piece.spec(spec))
    array, unit = aligned_empty(*piece.spec(spec)), 1 if piece.axis is None else math.prod(spec.shape[1:])
    fill(array.reshape(-1), unit * piece.span.start if piece.span else 0)
    return array


_keys = itertools.count()


class Stored:
    """An array with an identity. One made by `planned` takes no memory until it is first used."""

    _array: Array | None
    _fill: Fill | None
    _is_stand_in = False

    def __init__(self, array: ArrayLike) -> None:
        given = np.asarray(array)
        self._begin(Spec(given.shape, given.dtype.newbyteorder("=")))
        self._array = aligned_copy(given, self.spec)

    @classmethod
    def planned(cls, spec: Spec, fill: Fill) -> Self:
        stored = cls.__new__(cls)
        stored._begin(spec)
        stored._fill = fill
        return stored

    @classmethod
    def owning(cls, array: Array) -> Self:
        """As the constructor, but with no copy of an array that is aligned and nobody else's."""
        stored = cls(np.empty(0, array.dtype))
        stored.spec, stored._array = Spec(array.shape, array.dtype), array
        return stored

    @classmethod
    def around(cls, array: Array) -> Self:
        """A stand-in that shares `array`."""
        stored = cls.__new__(cls)
        stored._begin(Spec(array.shape, array.dtype))
        stored._array, stored._is_stand_in = array, True
        return stored

    def _begin(self, spec: Spec) -> None:
        self.spec, self.key = spec, next(_keys)
        self.holder: Holder | None = None
        self.designed_at = self._written_at = self.returned_at = 0
        self.loans: set[int] = set()
        self._array = self._fill = None

    @property
    def shape(self) -> Shape:
        return self.spec.shape

    @property
    def nbytes(self) -> int:
        return self.spec.nbytes

    @property
    def dtype(self) -> DType:
        return self.spec.dtype

    @property
    def data(self) -> Array:
        """The numbers. While a Trainer holds them, this is a read-only copy of the latest."""
        if self.holder is None:
            return self.storage() if self._is_stand_in else np.asarray(_Loan(self))
        copy = self.latest().copy()
        copy.flags.writeable = False
        return copy

    @data.setter
    def data(self, array: ArrayLike) -> None:
        self.require_free("assign to the read-only `.data` (load_state_dict works)")
        if np.shape(array) != self.shape:
            raise ShapeError(f"cannot assign an array of shape {np.shape(array)} to one of shape {self.shape}")
        self.storage()[...] = array
        mark_written([self])

    def storage(self) -> Array:
        """The memory at home, which lags behind a holder's workers."""
        if self._array is None:
            self._array = self.source(Piece(self.key, 0))()
        return self._array

    def source(self, piece: Piece) -> Callable[[], Array]:
        """A recipe for a copy of a piece of `storage`, which is small for as long as nothing was filled."""
        if self._array is not None:
            return functools.partial(aligned_copy, piece.of(self._array), piece.spec(self.spec))
        assert self._fill is not None
        return functools.partial(_filled, self._fill, self.spec, piece)

    @property
    def is_filled(self) -> bool:
        return self._array is not None

    def adopt(self, array: Array) -> None:
        """Take newer numbers, and their memory unless programs may be bound to earlier."""
        if self._array is None:
            self._array = array
        else:
            self._array[...] = array

    def latest(self) -> Array:
        if self.holder is not None:
            self.holder.refresh()
        return self.storage()

    @property
    def written_at(self) -> int:
        return max(self._written_at, self.holder.stepped_at) if self.holder else self._written_at

    def hand_to(self, holder: Holder | None) -> None:
        self._written_at, self.holder, self.designed_at = self.written_at, holder, DESIGN.tick()

    def require_free(self, action: str) -> None:
        if self.holder is not None:
            self.holder.yield_if_abandoned()
        if self.holder is not None:
            raise ValueError(f"cannot {action} while a Trainer holds the model; close that Trainer first")

    def convert(self, dtype: DType) -> None:
        """Change the dtype, keeping the numbers."""
        spec = Spec(self.shape, dtype)
        if spec != self.spec:
            if self._array is not None or self.dtype != np.float32:  # fills give float32, so they can wait
                self._array = aligned_copy(self.storage(), spec)
            self.spec = spec
            self.designed_at = DESIGN.tick()
            mark_written([self])

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_array": self.latest(), "holder": None, "loans": set()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, key=next(_keys), designed_at=0, _written_at=0, returned_at=0)
        self._array = aligned_copy(state["_array"], self.spec)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={self.shape}, dtype={self.dtype})"


def mark_written(changed: Iterable[Stored]) -> None:
    now = WEIGHTS.tick()
    for stored in changed:
        stored._written_at = now
        if stored.holder is not None:
            stored.holder.resend(stored)


class _Loan:
    """The base of each array that `.data` hands out. While one lives, the numbers may change at any moment, so that
    nothing derived from them can be kept."""

    def __init__(self, stored: Stored) -> None:
        self._stored, self._array = stored, stored.storage()
        self.__array_interface__ = self._array.__array_interface__
        stored.loans.add(id(self))
        WEIGHTS.tick()

    def __del__(self, tick: Callable[[], int] = WEIGHTS.tick) -> None:
        self._stored.returned_at = tick()
        self._stored.loans.discard(id(self))


class Buffer(Stored):
    """State that is saved with a model but has no gradient, such as a running mean."""


class Parameter(Stored):
    """A trainable array of floats. `grad` is None until a backward pass writes it."""

    held_gradient: Array | SparseGradient | GradientBlock | None = None
    _requires_grad = True

    def __init__(self, array: ArrayLike, requires_grad: bool = True) -> None:
        super().__init__(array)
        if self.dtype.kind != "f":
            raise TypeError(f"a Parameter holds floats, not {self.dtype}; use a Buffer for other data")
        self._requires_grad = requires_grad

    @property
    def grad(self) -> Array | SparseGradient | None:
        held = self.held_gradient
        return held.view_for(self) if isinstance(held, GradientBlock) else held

    @grad.setter
    def grad(self, gradient: Array | SparseGradient | None) -> None:
        self.held_gradient = gradient

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"held_gradient": self.grad}

    @property
    def requires_grad(self) -> bool:
        return self._requires_grad

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if wanted != self._requires_grad:
            self._requires_grad, self.designed_at = wanted, DESIGN.tick()

    def convert(self, dtype: DType) -> None:
        super().convert(dtype)
        self.grad = None if self.grad is None else self.grad.astype(dtype)

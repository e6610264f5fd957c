"""Records calls of modules into a `Model`, and collects what cannot be imported."""

import contextlib
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from containers.formats.wiring.folding import folded
from containers.formats.wiring.operands import Held, Operand, Source, Unsupported, has_sizes, require_sane
from containers.graph.errors import FormatError
from containers.graph.sizes import Size, symbol, unknown
from containers.graph.stored import Buffer, Parameter, Stored
from containers.graph.structures import flatten
from containers.modules.measuring import Measure, ReshapeTo, SizesAsData
from containers.modules.model import Model
from containers.modules.module import Module
from containers.modules.shaping import Permute
from containers.modules.symbols import Input, Symbol, constant
from containers.modules.weight import Weight

LARGE_CONSTANT = 1024  # elements; a saved model has its constants in its configuration, as text
_LARGEST_TENSOR = 1 << 40  # bytes
_NODES_NAMED = 20  # for one reason


class Wiring:
    """`source` is what errors call the model.

    With `folds_weights`, what is computed from weights alone becomes a new weight, as suits a frozen graph. Constants
    of `buffers_from` elements or more are kept as buffers, which save faster, but add names to the state.
    """

    def __init__(self, source: str, *, folds_weights: bool = False, buffers_from: float = math.inf) -> None:
        self.source, self.label = source, ""
        self.batch: Any = None  # an unknown size, if one stands in for a file's fixed batch of 1
        self._folds_weights, self._buffers_from = folds_weights, buffers_from
        self._problems: defaultdict[str, list[str]] = defaultdict(list)
        self._stored: dict[Source, tuple[Held, Stored]] = {}  # with the arrangement that it is stored in
        self._constants: dict[int, Held] = {}  # arrays that became state, by identity
        self._weights: dict[Source, Symbol] = {}
        self._layers: dict[tuple[Any, ...], Module] = {}
        self._state_names: dict[str, Stored] = {}
        self._carriers: dict[Any, tuple[Symbol, int]] = {}  # the latest symbol with an axis of that size

    # ---- what cannot be imported ----

    def refuse(self, label: str, reason: str) -> None:
        self._problems[reason].append(label)

    @contextlib.contextmanager
    def node(self, label: str, kind: str = "") -> Iterator[None]:
        """If the block finds its node unsupported or wrong, that is noted, and the import goes on to find more."""
        self.label = label
        try:
            yield
        except (Unsupported, ArithmeticError, LookupError, TypeError, ValueError) as error:
            self.refuse(label, f"{kind}: {error}" if kind else str(error))

    @property
    def has_problems(self) -> bool:
        return bool(self._problems)

    def raise_problems(self) -> None:
        lines = []
        for reason, labels in self._problems.items():
            more = f" and {len(labels) - _NODES_NAMED} more" if len(labels) > _NODES_NAMED else ""
            lines.append(f"\n  {reason} (at {', '.join(map(repr, labels[:_NODES_NAMED]))}{more})")
        if lines:
            raise FormatError(f"{self.source} cannot be imported:{''.join(lines)}")

    # ---- the model's ends ----

    def input(self, name: str | None, shape: Sequence[Any], dtype: DTypeLike) -> Symbol:
        """A size is a number, a plain name such as "N", or None."""
        x = Input(shape if self.batch is None else (self.batch, *shape[1:]), dtype, name=name)
        self._note(x)
        return x

    def with_free_batch(self, sizes: list[Any], x: Operand) -> list[Any]:
        """A file with a fixed batch also has that in the constant shapes that `x` is to take."""
        return [self.batch, *sizes[1:]] if sizes[:1] == [1] and x.shape[:1] == (self.batch,) else sizes

    def model(self, inputs: Any, outputs: Any) -> Model:
        """Raises one `FormatError` with all the problems. A plain tuple or dict of inputs or outputs stays one."""
        self.raise_problems()
        leaves, structure = flatten(outputs)
        return Model(inputs, structure.build([self.symbol(y) for y in leaves]))

    def model_between(self, values: Mapping[str, Operand], inputs: Sequence[str], outputs: Sequence[str]) -> Model:
        """By name. Several are a tuple."""
        self.raise_problems()
        ends = [tuple(values[name] for name in names) for names in (inputs, outputs)]
        return self.model(*(own[0] if len(own) == 1 else own for own in ends))

    # ---- calls ----

    def call(self, module: Module, *operands: Operand | float, name: str | None = None) -> Any:
        """The module on one operand, or on the tuple of several. `name` is its path, and so names its state.

        Without state, it runs now if it can. A Python number takes the dtype of the arrays beside it.
        """
        held = [x for x in operands if isinstance(x, Held)]
        is_fixed = not any(isinstance(x, Symbol) for x in operands) and (self._folds_weights or not held)
        if is_fixed and not module.named_state():
            arrays: list[Any] = [x.array if isinstance(x, Held) else x for x in operands]
            if (result := folded(module, arrays)) is not None:
                is_weight = held and isinstance(result, np.ndarray) and result.dtype.kind == "f"
                return Held.of(self.label, result) if is_weight else result
        inputs = tuple(map(self.symbol, operands))
        y = Symbol.record(module, inputs if len(inputs) > 1 else inputs[0], name)
        for output in flatten(y)[0]:
            self._note(output)
        return y

    def _note(self, x: Symbol) -> None:
        require_sane(x.shape, x.dtype, _LARGEST_TENSOR)
        self._carriers.update((size, (x, axis)) for axis, size in enumerate(x.shape) if isinstance(size, Size))

    def forget_sizes(self, x: Symbol, axes: Sequence[int]) -> None:
        """Where a layer's shape rule has only guessed them, so that no arithmetic on shapes relies on that."""
        x.value.shape = tuple(unknown() if axis in axes else size for axis, size in enumerate(x.shape))
        self._note(x)

    def measured(self, kind: type[Module], x: Operand | None, sizes: Sequence[Any]) -> Any:
        """Call a layer of `modules.measuring`, whose unknown `sizes` are then read off symbols that have them."""
        inputs: list[Operand] = [] if x is None else [x]

        def place(size: Size) -> tuple[int, int] | None:
            for index, own in enumerate(inputs):
                if size in own.shape:
                    return index, own.shape.index(size)
            if size not in self._carriers:
                return None
            inputs.append(self._carriers[size][0])
            return len(inputs) - 1, self._carriers[size][1]

        def measure(size: Any) -> Measure:
            if not isinstance(size, Size):
                return int(size)
            if whole := place(size):
                return ((1, whole),)
            terms = tuple((n, *(place(symbol(name)) for name in names)) for names, n in size.terms.items())
            if any(None in term for term in terms):
                raise Unsupported(f"the size {size} is not that of any axis, nor a sum or product of such")
            return terms

        module = kind(*map(measure, sizes))
        return self.call(module, *inputs or [np.zeros(())])

    def symbol(self, x: Operand | float) -> Symbol:
        if isinstance(x, Symbol):
            return x
        if isinstance(x, Held):
            return self._weight(x)
        if isinstance(x, np.ndarray) and has_sizes(x):
            return self.symbol(self.call(ReshapeTo(*x.shape), self.measured(SizesAsData, None, x.ravel().tolist())))
        if isinstance(x, np.ndarray) and x.size >= self._buffers_from:
            return self._weight(self._as_held(x, is_buffer=True))
        return constant(x)

    # ---- state ----

    def layer(self, module: Module, x: Operand, name: str | None = None, **state: Operand | Stored | None) -> Any:
        """Call a layer with these arrays as its state, such as `weight=`. It is named after the first by default.

        Returns None if they cannot be that: one is computed, or is stored in another arrangement for another layer.
        """
        given = {key: own for key, own in state.items() if own is not None}
        held = {key: self._as_held(own) for key, own in given.items() if isinstance(own, Held | np.ndarray)}
        if any(isinstance(own, Symbol) for own in given.values()) or not all(map(self._is_storable, held.values())):
            return None
        if wrong := [key for key, own in given.items() if own.shape != getattr(module, key).shape]:
            raise Unsupported(f"{wrong[0]} has shape {given[wrong[0]].shape}, not {getattr(module, wrong[0]).shape}")
        for key, own in given.items():
            is_buffer = isinstance(getattr(module, key), Buffer)
            setattr(module, key, self._store(held[key], is_buffer) if key in held else own)
        name = name or next((layer_name(own.source.name) for own in held.values()), None)
        identity = type(module), name, repr(module.settings()), *(getattr(module, key) for key in given)
        module = self._layers.setdefault(identity, module)
        is_free = name and all(self._claim(f"{name}.{key}", own) for key, own in module.own_state().items())
        return self.call(module, x, name=name if is_free else None)

    def _as_held(self, x: Held | np.ndarray[Any, Any], is_buffer: bool = False) -> Held:
        if isinstance(x, Held):
            return x
        return self._constants.setdefault(id(x), Held.of(self.label, x, is_buffer=is_buffer))

    def _is_storable(self, x: Held) -> bool:
        return x.dtype.kind == "f" and (x.source not in self._stored or self._stored[x.source][0] == x)

    def _store(self, x: Held, is_buffer: bool = False) -> Stored:
        if x.source not in self._stored:
            is_buffer = is_buffer or x.source.is_buffer or x.dtype.kind != "f"
            self._stored[x.source] = x, Buffer(x.array) if is_buffer else Parameter(x.array, x.source.requires_grad)
        return self._stored[x.source][1]

    def _claim(self, name: str, stored: Stored) -> bool:
        """Whether it may have that name in the state. Two under one name would lose one of them."""
        return self._state_names.setdefault(name, stored) is stored

    def _weight(self, x: Held) -> Symbol:
        if (source := x.source) not in self._weights:
            stored = self._store(Held(source, tuple(range(source.array.ndim)), source.array.shape))
            name = source.name if source.name and self._claim(source.name, stored) else None
            self._weights[source] = Weight(stored).symbol(name)
        y, first = self._weights[source], self._stored[source][0]
        if first.order != x.order:
            y = y if y.shape == first.turned_shape else self.call(ReshapeTo(*first.turned_shape), y)
            y = self.call(Permute([first.order.index(axis) for axis in x.order]), y)
        return y if y.shape == x.shape else self.symbol(self.call(ReshapeTo(*x.shape), y))


def layer_name(state_name: str) -> str:
    """ "fc" for "fc.weight" or "fc/kernel". Other names stay whole."""
    return re.sub(r"(?<=.)[./](weights?|(depthwise_)?kernel|gamma|embeddings|bias)$", "", state_name)

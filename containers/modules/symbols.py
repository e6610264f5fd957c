"""The functional API's placeholders, and the functions that combine them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from containers.graph.sizes import Size, symbol, unknown
from containers.graph.structures import Structure, as_numbers, flatten
from containers.graph.values import Axes, DType, Shape, Value
from containers.modules.axes import axis_within, named
from containers.modules.merges import (
    Add,
    Divide,
    Labelled,
    Multiply,
    Subtract,
)
from containers.modules.module import Module
from containers.modules.products import MatMul
from containers.modules.settings import whole
from containers.modules.shaping import Index, Permute, ReduceMean, ReduceSum, Reshape, unpacked
from containers.modules.tracing import Symbolic, Tracer
from containers.ops.constant import Constant as ConstantOp


class Constant(Module):
    """A module without input, for an array or a number that is part of a model but not of its state."""

    def __init__(self, value: ArrayLike) -> None:
        self.value = value if type(value) in (bool, int, float) else np.array(as_numbers(value, "a constant"))

    def lower(self, tracer: Tracer, x: Any) -> Value:
        y = tracer.graph.add(ConstantOp(np.asarray(self.value)))
        if isinstance(self.value, int | float):
            tracer.numbers[y] = self.value
        return y


@dataclass(eq=False)
class Step:
    """A recorded call."""

    module: Module
    arguments: Structure
    inputs: list[Symbol]
    results: Structure
    outputs: list[Symbol] = field(default_factory=list)
    name: str | None = None  # for the module, if it has one already


class Symbol(Symbolic):
    """An array that a model will compute. Sizes in its `shape` may be unknown, such as N+5."""

    __array_ufunc__ = None  # so that NumPy leaves `array + symbol` to the symbol

    def __init__(self, value: Value, step: Step | None = None, name: str | None = None) -> None:
        self.value, self.step, self.name = value, step, name

    @property
    def shape(self) -> Shape:
        return self.value.shape

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    @property
    def axes(self) -> Axes | None:
        return self.value.axes

    @staticmethod
    def record(module: Module, x: Any, name: str | None = None) -> Any:
        leaves, arguments = flatten(x)
        inputs = [leaf if isinstance(leaf, Symbol) else constant(leaf) for leaf in leaves]
        tracer = Tracer(training=False)
        for own in inputs:
            if own.step and isinstance(own.step.module, Constant) and isinstance(own.step.module.value, int | float):
                tracer.numbers[own.value] = own.step.module.value
        values, results = flatten(tracer.lower(module, _rebuilt(x, arguments, inputs)))
        step = Step(module, arguments, inputs, results, name=name)
        step.outputs = [Symbol(Value(y.shape, y.dtype, y.axes), step) for y in values]
        return results.build(step.outputs)

    def __add__(self, other: Any) -> Symbol:
        return _one(Add(), self, other)

    def __radd__(self, other: Any) -> Symbol:
        return _one(Add(), other, self)

    def __sub__(self, other: Any) -> Symbol:
        return _one(Subtract(), self, other)

    def __rsub__(self, other: Any) -> Symbol:
        return _one(Subtract(), other, self)

    def __mul__(self, other: Any) -> Symbol:
        return _one(Multiply(), self, other)

    def __rmul__(self, other: Any) -> Symbol:
        return _one(Multiply(), other, self)

    def __truediv__(self, other: Any) -> Symbol:
        return _one(Divide(), self, other)

    def __rtruediv__(self, other: Any) -> Symbol:
        return _one(Divide(), other, self)

    def __matmul__(self, other: Any) -> Symbol:
        return _one(MatMul(), self, other)

    def __rmatmul__(self, other: Any) -> Symbol:
        return _one(MatMul(), other, self)

    def __neg__(self) -> Symbol:
        return self * -1

    def __getitem__(self, index: Any) -> Symbol:
        return _one(Index(index), self)

    def __iter__(self) -> Any:
        raise TypeError("a symbol cannot be iterated over; index it")

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise TypeError("a symbol has no numbers yet; build a Model, and call that on arrays")

    def sum(self, axis: Any = None, keepdims: bool = False, *, dim: Any = None, keepdim: bool = False) -> Symbol:
        return _one(ReduceSum(axis, keepdims or keepdim, dim=dim), self)

    def mean(self, axis: Any = None, keepdims: bool = False, *, dim: Any = None, keepdim: bool = False) -> Symbol:
        return _one(ReduceMean(axis, keepdims or keepdim, dim=dim), self)

    def reshape(self, *shape: Any) -> Symbol:
        """As in NumPy. An unknown size must be that of the same axis of this symbol, or the only one to infer."""
        sizes = unpacked(shape)
        is_own = [self.shape[axis : axis + 1] == (size,) for axis, size in enumerate(sizes)]
        return _one(
            Reshape(
                [(0 if own else -1) if isinstance(n, Size | str) else n for n, own in zip(sizes, is_own, strict=True)]
            ),
            self,
        )

    def transpose(self, *axes: Any) -> Symbol:
        """All axes in their new order, as in NumPy; or, of more than two, the two to exchange, as in PyTorch."""
        order, rank = list(unpacked(axes)), self.value.rank
        if len(order) == 2 < rank:
            first, second = (axis_within(axis, self.value) for axis in order)
            order = [{first: second, second: first}.get(axis, axis) for axis in range(rank)]
        return _one(Permute(order or list(range(rank))[::-1]), self)

    @property
    def T(self) -> Symbol:
        return self.transpose()

    def __repr__(self) -> str:
        details = [f"{key}={value!r}" for key, value in (("axes", self.axes), ("name", self.name)) if value]
        return f"{type(self).__name__}({', '.join([str(self.shape), str(self.dtype), *details])})"


def _rebuilt(x: Any, arguments: Structure, inputs: list[Symbol]) -> Any:
    """`x` with values for its symbols. A dict keeps its class, which may say how to label its entries."""
    values = arguments.build(own.value for own in inputs)
    return type(x)(values) if isinstance(x, Labelled) else values


def _one(module: Module, *operands: Any) -> Symbol:
    result: Symbol = Symbol.record(module, operands if len(operands) > 1 else operands[0])
    return result


class Input(Symbol):
    """Where data enters a `Model`. `shape` includes the batch; a size may be a name such as "N", or None.

    `axes` names the axes, as a string of letters or a sequence of words.
    """

    def __init__(
        self,
        shape: Sequence[Any],
        dtype: DTypeLike = "float32",
        axes: Sequence[str] | None = None,
        name: str | None = None,
    ) -> None:
        if not isinstance(shape, tuple | list):
            raise TypeError(f"shape must be a tuple that includes the batch, such as ('N', 3), not {shape!r}")
        value = Value(tuple(map(_size, shape)), np.dtype(dtype))
        given = [axis for axis in axes or () if axis is not None]
        if axes is not None and (
            len(axes) != value.rank or len(set(given)) != len(given) or not all(isinstance(n, str) for n in given)
        ):
            raise ValueError(f"axes must give a different name to each axis of {value.shape}, but are {axes!r}")
        super().__init__(named(value, axes), name=name)


def _size(size: Any) -> Any:
    if size is None:
        return unknown()
    if isinstance(size, str) and not size.isidentifier():
        raise ValueError(f"a size must be a number or a plain name such as 'N', not {size!r}")
    return symbol(size) if isinstance(size, str) else size if isinstance(size, Size) else whole("a size", size, 0)


def constant(value: ArrayLike) -> Symbol:
    """A symbol for fixed numbers. Whatever is computed from such alone is computed once."""
    result: Symbol = Symbol.record(Constant(value), ())
    return result

"""An ONNX graph under construction."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from onnx import helper

from containers.graph.errors import FormatError
from containers.graph.graph import Node
from containers.graph.sizes import Size, symbol
from containers.graph.values import INT64, Array, DType, Shape, Value

Operand = Value | str | Array | None  # a string names what was written before


class Writer:
    def __init__(self, reserved: Iterable[str]) -> None:
        self.path = ""  # of the module that the next nodes are named after
        self.names: dict[Value, str] = {}
        self.producers: dict[Value, Node] = {}
        self.arrays: dict[str, Array] = {}
        self._nodes: list[Any] = []
        self._taken, self._numbers = set(reserved), itertools.count(1)
        self._carriers: dict[Size, tuple[Value, int]] = {}  # the first value with an axis of that size
        self._lines: dict[Size, Size] = {}  # for a symbol, one of those sizes that is linear in it alone

    def bind(self, value: Value, name: str) -> None:
        self.names[value] = name
        for axis, size in enumerate(value.shape):
            if isinstance(size, Size):
                self._carriers.setdefault(size, (value, axis))
                if len(varying := [names for names in size.terms if names]) == 1 == len(varying[0]):
                    self._lines.setdefault(symbol(varying[0][0]), size)

    def fresh(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            name = f"{wanted}_{next(self._numbers)}"
        self._taken.add(name)
        return name

    def constant(self, array: Array, name: str = "") -> str:
        self.arrays[name := self.fresh(name or f"{self.path}/constant")] = array
        return name

    def add(self, operator: str, *operands: Operand, output: str | None = None, **attributes: Any) -> str:
        """Add a node with one output, and return the name of that."""
        inputs, name = [self._name(x) for x in operands], self.fresh(f"{self.path}/{operator}")
        while inputs and not inputs[-1]:
            inputs.pop()
        self._nodes.append(helper.make_node(operator, inputs, [output or name], name, **attributes))
        return output or name

    def _name(self, x: Operand) -> str:
        return self.names[x] if isinstance(x, Value) else self.constant(x) if isinstance(x, np.ndarray) else x or ""

    def cast(self, x: Operand, dtype: DType) -> str:
        return self.add("Cast", x, to=helper.np_dtype_to_tensor_dtype(dtype))

    def filled(self, shape: Shape, number: float, dtype: DType) -> str:
        return self.add("Expand", np.array(number, dtype), self.sizes(shape))

    def reshape(self, x: Operand, shape: Shape) -> str:
        if sum(isinstance(size, Size) for size in shape) == 1 and 0 not in shape:
            return self.add("Reshape", x, self.sizes([-1 if isinstance(size, Size) else size for size in shape]))
        return self.add("Reshape", x, self.sizes(shape), allowzero=1)

    def sizes(self, sizes: Sequence[Any]) -> Operand:
        """A vector of integers. Free sizes are read off values that have them."""
        if not any(isinstance(size, Size) for size in sizes):
            return np.array(sizes, INT64)
        return self.add("Concat", *map(self._measured, sizes), axis=0)

    def size(self, size: Any) -> Operand:
        return self.add("Squeeze", self._measured(size)) if isinstance(size, Size) else np.array(size, INT64)

    def _measured(self, size: Any) -> Operand:
        if not isinstance(size, Size):
            return np.array([size], INT64)
        if size in self._carriers:
            value, axis = self._carriers[size]
            return self.add("Shape", value, start=axis, end=axis + 1)
        if line := self._lines.get(size):
            slope, offset = line.terms[next(iter(size.terms))], line.terms.get((), 0)
            return self.add("Div", self.add("Sub", self._measured(line), self._measured(offset)), self._measured(slope))
        if not all(symbol(name) in self._lines for names in size.terms for name in names):
            raise FormatError(f"the size {size} is not that of any axis, nor a sum or product of such")
        terms = [
            self._folded("Mul", map(self._measured, [coefficient, *map(symbol, names)]))
            for names, coefficient in size.terms.items()
        ]
        return self._folded("Add", terms)

    def _folded(self, operator: str, operands: Iterable[Operand]) -> Operand:
        return functools.reduce(functools.partial(self.add, operator), operands)

    def reaching(self, outputs: Iterable[str]) -> tuple[list[Any], dict[str, Array]]:
        """The nodes and arrays that those need."""
        needed, nodes = set(outputs), []
        for node in reversed(self._nodes):
            if node.output[0] in needed:
                needed.update(node.input)
                nodes.append(node)
        return nodes[::-1], {name: array for name, array in self.arrays.items() if name in needed}

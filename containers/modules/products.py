"""Products of computed arrays: `@` and `einsum`, both as batches of matrix products."""

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from containers.graph.errors import ShapeError
from containers.graph.graph import Graph
from containers.graph.sizes import differ, most_known
from containers.graph.values import Value
from containers.modules.axes import named, permuted
from containers.modules.merges import Merge, common_dtype, labelled
from containers.modules.tracing import Tracer
from containers.ops.aliasing import reshaped, unchanged
from containers.ops.broadcast import Sum, expanded
from containers.ops.copy import cast
from containers.ops.elementwise import Multiply
from containers.ops.finishing import UNFINISHED
from containers.ops.product import BatchedProduct, Product

Letters = Sequence[str]


class _Factor(NamedTuple):
    value: Value
    letters: Letters

    def arranged(self, graph: Graph, letters: Letters, sizes: dict[str, int]) -> Value:
        """With exactly those axes, stretched to those sizes."""
        x = permuted(graph, self.value, [self.letters.index(letter) for letter in letters if letter in self.letters])
        own = dict(zip(self.letters, self.value.shape, strict=True))
        x = reshaped(graph, x, tuple(own.get(letter, 1) for letter in letters))
        return expanded(graph, x, tuple(sizes[letter] for letter in letters))

    def summed_to(self, graph: Graph, needed: set[str]) -> _Factor:
        if needed.issuperset(self.letters):
            return self
        total = graph.add(
            Sum(tuple(axis for axis, letter in enumerate(self.letters) if letter not in needed)), self.value
        )
        kept = [axis for axis, letter in enumerate(self.letters) if letter in needed]
        return _Factor(reshaped(graph, total, tuple(total.shape[a] for a in kept)), [self.letters[a] for a in kept])


def _contract(graph: Graph, a: _Factor, b: _Factor, needed: set[str], sizes: dict[str, int]) -> _Factor:
    a, b = a.summed_to(graph, needed.union(b.letters)), b.summed_to(graph, needed.union(a.letters))
    left, right = [x for x in a.letters if x not in b.letters], [x for x in b.letters if x not in a.letters]
    batch = [letter for letter in a.letters if letter in b.letters and letter in needed]
    inner = [letter for letter in a.letters if letter in b.letters and letter not in needed]
    if not inner or not (left or right):
        letters = [*a.letters, *right]
        terms = graph.add(Multiply(), a.arranged(graph, letters, sizes), b.arranged(graph, letters, sizes))
        return _Factor(terms, letters).summed_to(graph, needed)

    def matrices(factor: _Factor, rows: Letters, columns: Letters) -> Value:
        groups = [*([[letter] for letter in batch] if len(batch) <= 2 else [batch]), rows, columns]
        shape = tuple(math.prod(sizes[letter] for letter in group) for group in groups)
        return reshaped(graph, factor.arranged(graph, [*batch, *rows, *columns], sizes), shape)

    factors, letters = (matrices(a, left, inner), matrices(b, inner, right)), [*batch, *left, *right]
    y = graph.add(BatchedProduct(), *factors) if batch else graph.add(Product(), *factors, *UNFINISHED)
    return _Factor(reshaped(graph, y, tuple(sizes[letter] for letter in letters)), letters)


def contracted(tracer: Tracer, parts: dict[str, Value], inputs: Sequence[Letters], output: Letters) -> Value:
    """The operands are taken from left to right."""
    graph, sizes, names = tracer.graph, dict[str, int](), dict[str, str | None]()
    for (label, part), letters in zip(parts.items(), inputs, strict=True):
        if len(letters) != part.rank:
            raise ShapeError(f"{label} has shape {part.shape}, but the product gives it {len(letters)} axes")
        for letter, size in zip(letters, part.shape, strict=True):
            if 1 not in (known := sizes.get(letter, 1), size) and differ(known, size):
                shapes = " and ".join(str(part.shape) for part in parts.values())
                raise ShapeError(f"cannot multiply {shapes}: {label} has size {size} where another has {known}")
            sizes[letter] = size if known == 1 else known if size == 1 else most_known(known, size)
        names = dict(zip(letters, part.axes or (), strict=False)) | names
    dtype = common_dtype(tracer, list(parts.values()), needs_floats=False)
    total, *rest = (_Factor(cast(graph, part, dtype), own) for part, own in zip(parts.values(), inputs, strict=True))
    while rest:
        total = _contract(graph, total, rest.pop(0), set(output).union(*(factor.letters for factor in rest)), sizes)
    axes = [names.get(letter) for letter in output]
    y = unchanged(graph, total.summed_to(graph, set(output)).arranged(graph, output, sizes))
    return named(y, [name if axes.count(name) == 1 else None for name in axes])


def _leading(count: int) -> list[str]:
    """Letters for the axes under an ellipsis, which line up from the right."""
    return [str(number) for number in range(count, 0, -1)]


class MatMul(Merge):
    """The matrix product of exactly two arrays, by the rules of `np.matmul`."""

    def lower(self, tracer: Tracer, x: Any) -> Value:
        a, b = (parts := labelled(x, takes_two=True)).values()
        rows, columns = ["m"][: a.rank - 1], ["n"][: b.rank - 1]
        if not a.rank or not b.rank or differ(a.shape[-1], b.shape[-1 - len(columns)]):
            raise ShapeError(f"cannot multiply {a.shape} by {b.shape}")
        inputs = [*_leading(a.rank - 2), *rows, "k"], [*_leading(b.rank - 2), "k", *columns]
        return contracted(tracer, parts, inputs, [*_leading(max(a.rank, b.rank) - 2), *rows, *columns])


class Einsum(Merge):
    """A sum of products, as in `np.einsum`, except that no letter may repeat within one operand."""

    def __init__(self, equation: str) -> None:
        self.equation = equation.replace(" ", "")
        term = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"
        if not re.fullmatch(rf"{term}(,{term})*(->{term})?", self.equation):
            raise ValueError(f"{equation!r} is not an equation such as 'ij,jk->ik'")
        inputs, output = self._terms()
        if any(len(set(own := term.replace(".", ""))) < len(own) for term in (*inputs, output)):
            raise ValueError(f"{equation!r} repeats a letter within one term; diagonals are not offered")
        if not set(output) <= {".", *"".join(inputs)}:
            raise ValueError(f"the result of {equation!r} has a letter that no operand has")

    def _terms(self) -> tuple[list[str], str]:
        inputs, arrow, output = self.equation.partition("->")
        return inputs.split(","), output if arrow else "..." + "".join(
            sorted(x for x in inputs if x.isalpha() and inputs.count(x) == 1)
        )

    def lower(self, tracer: Tracer, x: Any) -> Value:
        parts, (inputs, output) = labelled((x,) if isinstance(x, Value) else x), self._terms()
        if len(parts) != len(inputs):
            raise ShapeError(f"'{self.equation}' takes {len(inputs)} inputs, but got {len(parts)}")

        def letters(term: str, hidden: int) -> Letters:
            before, dots, after = term.partition("...")
            return [*before, *_leading(hidden if dots else 0), *after]

        hidden = [
            part.rank - len(term) + 3 if "..." in term else 0 for part, term in zip(parts.values(), inputs, strict=True)
        ]
        return contracted(tracer, parts, list(map(letters, inputs, hidden, strict=True)), letters(output, max(hidden)))

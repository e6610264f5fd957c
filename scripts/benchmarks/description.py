"""Models as plain data, so that one description serves every library."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np


@dataclass(frozen=True)
class Layer:
    """A constructor call, under the name and arguments that Branchwise and PyTorch share."""

    kind: str
    arguments: tuple[Any, ...]
    options: dict[str, Any]

    def build(self, library: Any) -> Any:
        def built(value: Any) -> Any:
            return value.build(library) if isinstance(value, Layer) else value

        options = {name: built(value) for name, value in self.options.items()}
        return getattr(library, self.kind)(*map(built, self.arguments), **options)

    def walk(self, prefix: str = "") -> Iterator[tuple[str, Layer]]:
        """This layer and all below it, each with the prefix of its state's names."""
        yield prefix, self
        for index, child in enumerate(self.arguments):
            if isinstance(child, Layer):
                yield from child.walk(f"{prefix}{index}.")


class _Describer:
    def __getattr__(self, kind: str) -> Callable[..., Layer]:
        return lambda *arguments, **options: Layer(kind, arguments, options)


nn = _Describer()


@dataclass(frozen=True)
class Input:
    """One row of an input: floats, or ids below `vocabulary`."""

    shape: tuple[int, ...]
    vocabulary: int | None = None

    def draw(self, random: np.random.Generator, rows: int) -> np.ndarray:
        if self.vocabulary:
            return random.integers(self.vocabulary, size=(rows, *self.shape))
        return random.standard_normal((rows, *self.shape), np.float32)


@dataclass(frozen=True)
class Case:
    """A classifier, and what it is trained on. Several inputs reach the model as a tuple."""

    model: Layer
    rows: int
    inputs: tuple[Input, ...]
    optimizer: Literal["Adam", "Adagrad"] = "Adam"
    lr: float = 1e-3

    @property
    def classes(self) -> int:
        return self.model.arguments[-1].arguments[1]

    def sparse_weights(self) -> set[str]:
        return {f"{prefix}weight" for prefix, layer in self.model.walk() if layer.options.get("sparse")}

    def batch(self, random: np.random.Generator) -> Any:
        arrays = tuple(spec.draw(random, self.rows) for spec in self.inputs)
        return arrays if len(arrays) > 1 else arrays[0]

    def labels(self, random: np.random.Generator) -> np.ndarray:
        return random.integers(self.classes, size=self.rows)

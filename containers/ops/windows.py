"""Which inputs each output of a pool or an upsampling reads along one axis, and with what weights."""

import functools
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from containers.graph.errors import ShapeError
from containers.graph.values import Array
from containers.kernels.grid import ceil_div


@dataclass(frozen=True)
class Windows(ABC):
    inputs: int
    outputs: int

    def __post_init__(self) -> None:
        if self.inputs == 0 or self.outputs < 1:
            raise ShapeError(f"cannot make {self.outputs} outputs from an axis of size {self.inputs}")

    @property
    @abstractmethod
    def reach(self) -> int:
        """No window is longer."""

    @abstractmethod
    def window(self, output: int) -> tuple[range, float | list[float]]:
        """Its inputs, and their weights in an average."""

    @functools.cached_property
    def ranges(self) -> list[range]:
        return [self.window(output)[0] for output in range(self.outputs)]

    @functools.cached_property
    def weights(self) -> Array:
        """A row of `reach` for each output."""
        weights = np.zeros((self.outputs, self.reach))
        for output, row in enumerate(weights):
            window, own = self.window(output)
            row[: window.stop - window.start : window.step] = own
        return weights


@dataclass(frozen=True)
class Sliding(Windows):
    extent: int
    stride: int
    padding: int
    dilation: int
    counts_padding: bool
    padding_after: int

    @classmethod
    def over(
        cls,
        inputs: int,
        extent: int,
        stride: int,
        sides: tuple[int, int],
        dilation: int,
        ceil_mode: bool,
        counts_padding: bool,
    ) -> Sliding:
        (padding, after), room = sides, sum(sides) - extent
        # With ceil_mode the last window may overhang, but must start inside.
        outputs = (inputs + (min(room + stride - 1, padding - 1) if ceil_mode else room)) // stride + 1
        if outputs < 1 or inputs < min(dilation, padding + 1) > 1:
            raise ShapeError(f"a window of {extent} with padding {padding} does not fit an axis of {inputs}")
        return cls(inputs, outputs, extent, stride, padding, dilation, counts_padding, after)

    @property
    def reach(self) -> int:
        return self.extent

    def window(self, output: int) -> tuple[range, float]:
        start = output * self.stride - self.padding
        inside = range(max(start, start % self.dilation), min(start + self.extent, self.inputs), self.dilation)
        if not inside:
            raise ShapeError(f"a window of {self.extent} with padding {self.padding} misses an axis of {self.inputs}")
        return inside, 1 / (
            min(self.extent, self.inputs + self.padding_after - start) if self.counts_padding else len(inside)
        )


class Adaptive(Windows):
    @property
    def reach(self) -> int:
        return ceil_div(self.inputs, self.outputs) + (self.outputs != 1)

    def window(self, output: int) -> tuple[range, float]:
        inside = range(output * self.inputs // self.outputs, ceil_div((output + 1) * self.inputs, self.outputs))
        return inside, 1 / len(inside)


@dataclass(frozen=True)
class Interpolating(Windows):
    factor: float | None  # as the user gave it, which may not be the ratio of the sizes
    is_linear: bool
    aligns_corners: bool

    @property
    def reach(self) -> int:
        return 1 + self.is_linear

    def window(self, output: int) -> tuple[range, list[float]]:
        step, last = 1 / self.factor if self.factor else self.inputs / self.outputs, self.inputs - 1
        if not self.is_linear:  # in single precision, as PyTorch rounds it
            nearest = min(math.floor(np.float32(output) * np.float32(step)), last)
            return range(nearest, nearest + 1), [1.0]
        place = output * last / max(self.outputs - 1, 1) if self.aligns_corners else max((output + 0.5) * step - 0.5, 0)
        if (below := math.floor(place)) >= last:
            return range(last, last + 1), [1.0]
        return range(below, below + 2), [1 - (place - below), place - below]

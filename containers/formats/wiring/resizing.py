"""Resizing by any library's idea of where the samples lie."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from containers.formats.wiring.arithmetic import add, multiply
from containers.formats.wiring.builder import Wiring
from containers.formats.wiring.operands import Operand, Unsupported, dtype_of, rank_of
from containers.formats.wiring.shapes import gather
from containers.graph.sizes import Size
from containers.graph.values import Array
from containers.modules.pooling import Upsample

_ROUNDINGS: dict[str, Callable[[Array], Any]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
}


class Stretch(NamedTuple):
    """Of one axis. `scale` is None if it is the ratio of the sizes."""

    inputs: Any
    outputs: Any
    scale: float | None

    @property
    def multiple(self) -> int | None:
        """The factor, if that is a whole number."""
        ratio = self.outputs // self.inputs
        is_whole = not isinstance(ratio, Size) and ratio * self.inputs == self.outputs
        return ratio if is_whole and self.scale in (None, ratio) else None

    def places(self, coordinates: str) -> Array:
        """Where each output lies among the inputs."""
        index = np.arange(self.outputs, dtype=np.float32 if self.scale else None)  # a scale has no more digits
        above, below = (1, self.scale) if self.scale else (self.inputs, self.outputs)
        if coordinates == "align_corners":
            return np.asarray(index * (self.inputs - 1) / max(self.outputs - 1, 1))
        if coordinates == "asymmetric" or (coordinates == "pytorch_half_pixel" and self.outputs == 1):
            return np.asarray(index * above / below)
        shift = (self.inputs - self.outputs * above / below) / 2 if coordinates == "half_pixel_symmetric" else 0
        return np.asarray((index + 0.5) * above / below - 0.5 + shift)


def resize(w: Wiring, x: Operand, stretches: dict[int, Stretch], coordinates: str, rounding: str | None) -> Any:
    """`coordinates` and `rounding` have ONNX's names. Without a rounding, it interpolates linearly."""
    stretches = {axis: own for axis, own in stretches.items() if own.multiple != 1}
    if stretches and (layer := _as_upsample(x, stretches, coordinates, rounding)):
        return w.call(layer, x)
    for axis, own in stretches.items():
        if isinstance(own.inputs, Size) or isinstance(own.outputs, Size):
            raise Unsupported(f"this way of resizing needs fixed sizes, but goes from {own.inputs} to {own.outputs}")
        if rounding is None and dtype_of(x).kind != "f":
            raise Unsupported("interpolating integers is not supported")
        places = own.places(coordinates).clip(0, own.inputs - 1)
        below = _ROUNDINGS[rounding or "floor"](places).astype(np.int64)
        y = gather(w, x, below, axis)
        if rounding is None:
            part = (places - below).astype(x.dtype).reshape(-1, *[1] * (rank_of(x) - 1 - axis))
            above = gather(w, x, np.minimum(below + 1, own.inputs - 1), axis)
            y = add(w, multiply(w, y, 1 - part), multiply(w, above, part))
        x = y
    return x


def _as_upsample(x: Operand, stretches: dict[int, Stretch], coordinates: str, rounding: str | None) -> Upsample | None:
    """Our layer, which has a kernel, where it does the same."""
    if rank_of(x) not in (3, 4) or min(stretches) < 2 or dtype_of(x).kind != "f":
        return None
    axes = [stretches.get(axis, Stretch(size, size, None)) for axis, size in enumerate(x.shape)][2:]
    factors: Any = tuple(own.multiple for own in axes)
    if rounding:
        is_centred = "half_pixel" in coordinates and rounding.startswith("round")
        repeats = all(factors) and (is_centred or (coordinates, rounding) == ("asymmetric", "floor"))
        return Upsample(scale_factor=factors) if repeats else None
    mode, corners = ("linear", "bilinear")[len(axes) - 1], coordinates == "align_corners"
    if coordinates == "asymmetric":
        return None
    if all(factors):
        return Upsample(scale_factor=factors, mode=mode, align_corners=corners)
    is_by_size = all(own.scale is None and own.outputs > 1 for own in axes)
    return Upsample(tuple(own.outputs for own in axes), mode=mode, align_corners=corners) if is_by_size else None

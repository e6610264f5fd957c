"""Holding a module's backward pass against differences of its forward pass."""

from collections.abc import Callable
from typing import Any

import numpy as np

from containers.graph.stored import Buffer
from containers.graph.structures import arrays_of, flatten
from containers.graph.values import Array
from containers.modules.module import Module
from containers.modules.plans import Plans

_DIRECTIONS = 3
_STEPS = (1e-6, 1e-8, 1e-4)  # if one straddles a kink or drowns in rounding, another does not


def check_gradients(module: Module, x: Any, *, rtol: float = 1e-5, training: bool = True) -> None:
    """Raise `AssertionError`, naming the input or parameter, if a gradient is wrong by more than `rtol`.

    It works on a float64 copy, with the same random draws in every pass, and probes each array in random directions.
    """
    twin, (given, structure), random = (
        module.clone().astype("float64"),
        arrays_of(x, "the input"),
        np.random.default_rng(0),
    )
    inputs = [array.astype(np.float64) if array.dtype.kind == "f" else array for array in given]
    initial = {name: stored.data.copy() for name, stored in twin.named_state().items() if isinstance(stored, Buffer)}

    def forward() -> tuple[Any, Callable[[Any], Any]]:
        twin.load_state_dict(initial, strict=False)
        Plans.of(twin).restart_keys()
        return twin.forward(structure.build(inputs), training=training)

    twin.zero_grad()
    y, backward = forward()
    outputs, output_structure = flatten(y)
    weights = [random.normal(size=output.shape) * (output.dtype.kind == "f") for output in outputs]
    input_gradients = structure.leaves_of(backward(output_structure.build(weights)), "the gradient")
    probes = [
        (f"input {i}" if len(inputs) > 1 else "the input", a, g)
        for i, (a, g) in enumerate(zip(inputs, input_gradients, strict=True))
        if a.dtype.kind == "f"
    ]
    probes += [(f"'{name}'", p.data, p.grad) for name, p in twin.named_parameters() if p.requires_grad]
    noise = (
        4
        * np.finfo(np.float64).eps
        * sum(np.abs(weight * output).sum() for weight, output in zip(weights, outputs, strict=True))
    )

    def slope(array: Array, direction: Array, step: float) -> float:
        original, ends = array.copy(), []
        for sign in (1, -1):
            array[...] = original + sign * step * direction
            ends.append(flatten(forward()[0])[0])
        array[...] = original
        return sum(float(np.sum(w * (a - b.astype(np.float64)))) for w, a, b in zip(weights, *ends, strict=True)) / (
            2 * step
        )

    for name, array, claimed in probes:
        gradient = np.zeros_like(array) if claimed is None else np.asarray(claimed)
        for direction in random.normal(size=(_DIRECTIONS, *array.shape)):
            expected, allowed = float(np.sum(gradient * direction)), rtol * float(np.linalg.norm(gradient))
            if not any(
                abs(slope(array, direction, step) - expected) <= allowed + noise / max(step, _STEPS[0])
                for step in _STEPS
            ):
                raise AssertionError(
                    f"the gradient of {name} is wrong: in a random direction backward gives a slope of {expected:.9g},"
                    f" but differences of forward give {slope(array, direction, _STEPS[0]):.9g}"
                    " (at a kink, such as ReLU's at 0, they differ even if backward is right)"
                )

"""Running users' own Python, and what it may ask."""

import copy
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from containers.graph.cuts import Shard
from containers.graph.errors import ShapeError
from containers.graph.stored import Buffer, Parameter
from containers.graph.structures import Structure
from containers.graph.values import HOST, Array, Shape, Spec
from containers.ops.dropout import Numbering, salt_of, uniform

Locator = Callable[[int, Shape], Numbering | None]  # of a draw's number and shape


class Context:
    """What a user's `compute` may ask about the pass that it is part of."""

    def __init__(self, training: bool, key: Array, salt: int, parameters: Sequence[Parameter], locate: Locator) -> None:
        self.training = training
        self._key, self._salt, self._locate = key.copy(), salt, locate
        self.draws: list[Shape] = []
        self.gradients: dict[Parameter, Array | None] = dict.fromkeys(parameters)

    def random(self, shape: int | Shape) -> Array:
        """Uniform numbers in [0, 1), the same on every engine. Each call draws new ones."""
        self.draws.append(shape := np.broadcast_shapes(shape))
        salt = salt_of(f"{self._salt}.{len(self.draws)}")
        return uniform(self._key, salt, shape, self._locate(len(self.draws) - 1, shape))

    def add_grad(self, parameter: Parameter, gradient: ArrayLike) -> None:
        """Add to the gradient of one of the layer's parameters."""
        if not isinstance(parameter, Parameter) or parameter not in self.gradients:
            raise ValueError("add_grad takes a Parameter that is an attribute of this layer")
        if np.shape(gradient) != parameter.shape:
            raise ShapeError(f"add_grad got shape {np.shape(gradient)} for a parameter of shape {parameter.shape}")
        total = self.gradients[parameter]
        self.gradients[parameter] = np.array(gradient) if total is None else total + gradient


@dataclass(frozen=True, eq=False)
class UserCode:
    """A user's layer without its arrays, so that it is small to send and runs on whatever weights it is given."""

    layer: Any
    parameters: tuple[str, ...]
    frozen: frozenset[str]  # those of the parameters that need no gradient
    buffers: tuple[str, ...]
    arguments: Structure  # of the tuple that `compute` takes before the context
    training: bool
    salt: int
    device: str = HOST
    shard: Shard | None = None  # if it gets only some of the batch's rows
    whole_draws: list[Shape] = field(default_factory=list)  # the shapes that it draws for a whole batch

    def run(self, key: Array, *arrays: Array) -> tuple[Any, Residual, list[Array]]:
        """Call `compute` on a copy of the layer. Returns its result, the way back, and the buffers as it left them."""
        layer, rest = copy.copy(self.layer), iter(arrays)
        parameters = {name: Parameter.around(next(rest)) for name in self.parameters}
        for name in self.frozen:
            parameters[name]._requires_grad = False  # the setter would outdate programs
        buffers = {name: Buffer.around(copy.deepcopy(next(rest))) for name in self.buffers}
        vars(layer).update(parameters, **buffers)
        context = Context(
            self.training, key, self.salt, list(parameters.values()), functools.partial(self._locate, key, arrays)
        )
        returned = layer.compute(*self.arguments.build(rest), context)
        if not (isinstance(returned, tuple) and len(returned) == 2 and callable(returned[1])):
            raise TypeError("compute must return a pair: its result, and a function for the backward pass")
        for name, buffer in buffers.items():
            if getattr(layer, name) is not buffer:
                raise TypeError(f"compute replaced the buffer '{name}'; assign to self.{name}.data instead")
        return returned[0], Residual(returned[1], context), [buffer.data for buffer in buffers.values()]

    def _locate(self, key: Array, arrays: Sequence[Array], draw: int, shape: Shape) -> Numbering | None:
        """Where a shard's draw lies in the whole batch's. A size may equal the shard's rows by chance, so the layer is
        run once on as many rows as the batch has, to see which axis grows."""
        if (shard := self.shard) is None:
            return None
        start, own = len(self.parameters) + len(self.buffers), shard.stop - shard.start
        if not self.whole_draws:
            data = [np.resize(x, (len(x) // own * shard.rows, *x.shape[1:])) for x in arrays[start:]]
            with np.errstate(all="ignore"):
                self.whole_draws[:] = replace(self, shard=None).run(key, *arrays[:start], *data)[1].context.draws
        by_first_axis = (shard.rows, *shape[1:]) if shape[:1] == (own,) else shape
        whole = self.whole_draws[draw] if draw < len(self.whole_draws) else by_first_axis
        grown = [axis for axis, sizes in enumerate(zip(whole, shape, strict=True)) if sizes[0] != sizes[1]]
        return Numbering.within(whole, grown[0], shard) if grown else None


@dataclass
class Residual:
    backward: Callable[..., Any]
    context: Context


def checked(data: Any, structure: Structure, specs: Sequence[Spec | None], name: str) -> list[Any]:
    """The leaves of what user code returned, held to the specs that the program was planned with."""
    arrays = []
    for leaf, spec in zip(structure.leaves_of(data, name), specs, strict=True):
        array = None if spec is None else np.asarray(leaf)
        if spec is not None and array is not None:
            if leaf is None or array.shape != spec.shape:
                found = "is None" if leaf is None else f"has shape {array.shape}"
                raise ShapeError(f"{name} {found}, where shape {spec.shape} is needed")
            if not np.can_cast(array.dtype, spec.dtype, "same_kind"):
                raise TypeError(f"{name} has dtype {array.dtype}, where {spec.dtype} is needed")
        arrays.append(array)
    return arrays

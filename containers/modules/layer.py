"""Layers that users write in NumPy."""

import copy
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from containers.graph.sizes import Size, unknown
from containers.graph.stored import Parameter, Stored
from containers.graph.structures import LEAF, Structure, as_numbers, flatten
from containers.graph.values import HOST, Array, Spec, Value
from containers.modules.component import Component
from containers.modules.module import Module
from containers.modules.plans import INFERENCE_KEY
from containers.modules.tracing import Tracer
from containers.ops.copy import Assign
from containers.ops.custom import Custom
from containers.ops.user_code import Context, UserCode

_PROBED_SIZE = 16

Results = tuple[Structure, tuple[Spec, ...]]


class Layer(Module):
    """Subclass this, with `Parameter` and `Buffer` attributes, and define `compute`.

    `compute` runs on a copy of the layer, perhaps in another process, and perhaps again for the backward pass. So it
    must depend only on its arguments and attributes, and keep what lasts in buffers.
    """

    samplewise = False  # whether rows are independent, so that a batch may be split

    _arguments: tuple[tuple[Any, ...], dict[str, Any]]  # of its constructor, so that a saved model can call it again

    def __new__(cls, *positional: Any, **keywords: Any) -> Self:
        layer = super().__new__(cls)
        vars(layer)["_arguments"] = positional, keywords
        return layer

    @classmethod
    def _constructor(cls) -> Any:
        return cls.__init__

    def settings(self) -> dict[str, Any]:
        """All its attributes but its state."""
        attributes = self.__getstate__().items()
        return {name: value for name, value in attributes if name != "_arguments" and not isinstance(value, Stored)}

    def compute(self, x: Any, context: Context) -> tuple[Any, Callable[[Any], Any]]:
        """The output, and a function from its gradient to that of `x`. Arguments are read-only, and only lent."""
        raise NotImplementedError(f"{type(self).__name__} must define compute(self, x, context)")

    def lower(self, tracer: Tracer, x: Any) -> Any:
        data, arguments = flatten((x,))
        code, state = user_code(self, tracer, arguments, self._changes_buffers(), self._runs_on())
        structure, specs = (
            self._declared(x, data, state) if self._declares_shape() else self._inferred(code, state, data)
        )
        inputs = [tracer.latest.get(stored) or tracer.read(stored) for stored in state]
        _, *outputs = tracer.graph.apply(Custom(code, structure, specs), tracer.random_key, *inputs, *data)
        for buffer in state[len(code.parameters) :]:
            tracer.latest[buffer] = outputs.pop(0)
            tracer.graph.apply(Assign(), tracer.read(buffer), tracer.latest[buffer], None)
        return structure.build(outputs)

    def _changes_buffers(self) -> bool:
        return True

    def _runs_on(self) -> str:
        return HOST

    def _inferred(self, code: UserCode, state: list[Stored], data: list[Value]) -> Results:
        return _infer(code, state, data)

    def _declares_shape(self) -> bool:
        return type(self).output_shape is not Module.output_shape

    def _declared(self, x: Any, data: list[Value], state: list[Stored]) -> Results:
        """One array, whose dtype is that of the floats that go in, if any do."""
        shape = self.output_shape(flatten(x)[1].build(value.shape for value in data))
        dtypes = [value.dtype for value in data] + [stored.dtype for stored in state if isinstance(stored, Parameter)]
        dtype = np.result_type(*([dtype for dtype in dtypes if dtype.kind == "f"] or dtypes))
        return LEAF, (Spec(tuple(size.item() if isinstance(size, np.integer) else size for size in shape), dtype),)


def user_code(
    component: Component, tracer: Tracer, arguments: Structure, changes_buffers: bool = True, device: str = HOST
) -> tuple[UserCode, list[Stored]]:
    """`component` without its state, and that state: parameters first. Constant buffers count as frozen parameters."""
    state, bare = Component.own_state(component), copy.copy(component)
    vars(bare).pop("_arguments", None)
    for name, value in vars(bare).items():
        members = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
        if isinstance(value, Component) or any(isinstance(member, Component | Stored) for member in members):
            raise TypeError(
                f"'{name}' would never be trained or saved: a layer's state must be Parameter and Buffer attributes"
                " of its own, and modules are composed with containers"
            )
    vars(bare).update(dict.fromkeys(state))
    parameters = tuple(name for name, stored in state.items() if isinstance(stored, Parameter) or not changes_buffers)
    frozen = frozenset(name for name in parameters if not getattr(state[name], "requires_grad", False))
    buffers = tuple(name for name in state if name not in parameters)
    code = UserCode(bare, parameters, frozen, buffers, arguments, tracer.training, tracer.new_salt(), device)
    return code, [state[name] for name in parameters + buffers]


def _infer(code: UserCode, state: list[Stored], data: list[Value]) -> Results:
    """With unknown sizes, probe at a few values of each. A size that does not follow one of them evenly is unknown."""
    symbols = list({size: None for x in data for size in x.shape if isinstance(size, Size)})

    def probe(changed: Any = None, by: int = 0) -> Results:
        values: dict[Any, int] = {size: _PROBED_SIZE + by * (changed in (size, ...)) for size in symbols}
        return _probe(code, state, [Value(tuple(values.get(size, size) for size in x.shape), x.dtype) for x in data])

    structure, specs = probe()
    if not symbols:
        return structure, specs
    try:
        slopes = {symbol: probe(symbol, 1)[1] for symbol in symbols}
    except Exception:  # the layer needs its sizes to be equal, or even
        slopes = {}
    far, results = probe(..., _PROBED_SIZE)[1], []
    for index, (shape, dtype) in enumerate(specs):
        sizes = []
        for axis, size in enumerate(shape):
            steps = {symbol: own[index].shape[axis] - size for symbol, own in slopes.items()}
            is_even = far[index].shape[axis] == size + _PROBED_SIZE * sum(steps.values())
            sizes.append(
                size + sum((symbol - _PROBED_SIZE) * n for symbol, n in steps.items()) if is_even else unknown()
            )
        results.append(Spec(tuple(sizes), dtype))
    return structure, tuple(results)


def _probe(code: UserCode, state: list[Stored], data: list[Value]) -> Results:
    """Run the layer once to see what it gives. Floats between 0 and 1, and ids of 0, are in almost any domain."""
    generator = np.random.default_rng(0)
    arrays = [stored.storage().view() for stored in state]
    arrays += [(generator.uniform(0.1, 0.9, x.shape) * x.is_float).astype(x.dtype) for x in data]
    with np.errstate(all="ignore"):
        leaves, structure = flatten(code.run(INFERENCE_KEY, *map(_read_only, arrays))[0])
    results = [as_numbers(leaf, "the result of compute") for leaf in leaves]
    return structure, tuple(Spec(result.shape, result.dtype) for result in results)


def _read_only(array: Array) -> Array:
    array = np.asarray(array)
    array.flags.writeable = False
    return array

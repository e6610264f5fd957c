"""The base of everything that maps inputs to outputs."""

import inspect
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from containers.graph.errors import ShapeError
from containers.graph.stored import Parameter
from containers.graph.structures import LEAF, as_numbers, flatten
from containers.graph.values import Array, Shape
from containers.modules import calls
from containers.modules.component import Component
from containers.modules.plans import Plans
from containers.modules.tracing import Signature, Tracer
from containers.reports.tree import draw_tree
from parallel import Engine


class KeyMismatch(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


class Module(Component):
    """A layer or a container. To write a layer of your own, subclass `Layer`."""

    def lower(self, tracer: Tracer, x: Any) -> Any:
        """Add this module's nodes to the tracer's graph, and return its output."""
        raise NotImplementedError(f"{type(self).__name__} must subclass Layer and define compute")

    def __call__(self, x: Any, *, engine: Engine | None = None, out: Any = None) -> Any:
        """Inference: no dropout, and batch norm by its running statistics. `out` is a buffer to write the result to."""
        return calls.infer(self, x, engine, out)

    def forward(
        self, x: Any, *, training: bool = True, engine: Engine | None = None, input_grad: bool = True
    ) -> tuple[Any, calls.Backward]:
        """The output, and a function for the backward pass. With `input_grad=False` that returns None, sooner."""
        return calls.forward(self, x, training, engine, input_grad)

    def output_shape(self, shape: Shape) -> Any:
        """The shape of the output for a float input of that shape."""
        tracer = Tracer(training=False)
        x = tracer.inputs(Signature(LEAF, ((tuple(shape), np.dtype(np.float32)),)))
        outputs, structure = flatten(tracer.lower(self, x))
        return structure.build(y.shape for y in outputs)

    def named_parameters(self) -> Iterator[tuple[str, Parameter]]:
        """Each parameter once, under its first name."""
        names: dict[Parameter, str] = {}
        for name, stored in self.named_state().items():
            if isinstance(stored, Parameter):
                names.setdefault(stored, name)
        return ((name, parameter) for parameter, name in names.items())

    def parameters(self) -> Iterator[Parameter]:
        return iter(Plans.of(self).parameters)

    def zero_grad(self) -> None:
        for parameter in self.parameters():
            parameter.held_gradient = None

    def state_dict(self) -> dict[str, Array]:
        """Copies of the parameters and buffers, under PyTorch's names."""
        return {name: stored.latest().copy() for name, stored in self.named_state().items()}

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> KeyMismatch:
        """Copy arrays or tensors in, keeping the model's dtypes. If anything does not fit, nothing changes."""
        own = self.named_state()
        mismatch = KeyMismatch([name for name in own if name not in state], [name for name in state if name not in own])
        if strict and any(mismatch):
            raise ValueError(
                f"the state does not match the model: missing {mismatch.missing_keys}, unexpected"
                f" {mismatch.unexpected_keys}; strict=False loads the rest"
            )
        arrays = {
            name: np.array(as_numbers(state[name], f"'{name}'"), own[name].dtype) for name in own if name in state
        }
        for name, array in arrays.items():
            if array.shape != own[name].shape:
                raise ShapeError(f"'{name}' has shape {array.shape} in the state, but {own[name].shape} in the model")
        for name, array in arrays.items():
            own[name].write(array)
        return mismatch

    def freeze(self, statistics: bool = True) -> Self:
        """Stop training the parameters. With `statistics`, batch norms also keep, and use, their running ones."""
        return self._set_frozen(True, statistics)

    def unfreeze(self) -> Self:
        return self._set_frozen(False, False)

    def _set_frozen(self, parameters: bool, statistics: bool) -> Self:
        for parameter in self.parameters():
            parameter.requires_grad = not parameters
            parameter.grad = None if parameters else parameter.grad
        for _, module in self.named_modules():
            module._freeze_statistics(statistics)
        return self

    def _freeze_statistics(self, frozen: bool) -> None:
        pass

    def astype(self, dtype: DTypeLike) -> Self:
        """Convert all floating-point state, in place."""
        if (dtype := np.dtype(dtype)).kind != "f":
            raise TypeError(f"a model holds floats, so it cannot be converted to {dtype}")
        floats = [
            stored for stored in self.named_state().values() if stored.dtype.kind == "f" and stored.dtype != dtype
        ]
        for stored in floats:
            stored.require_free("change the dtype")
        for stored in floats:
            stored.convert(dtype)
        return self

    def get_submodule(self, path: str) -> "Module":
        module = self
        for name in path.split(".") if path else ():
            if name not in module.children:
                raise KeyError(f"no module at '{path}': {type(module).__name__} has {list(module.children)}")
            module = module.children[name]
        return module

    def label(self) -> str:
        """This module like its constructor, without children or defaults, and with its parameter count."""
        settings = []
        for name, argument in inspect.signature(type(self)).parameters.items():
            value = getattr(self, name, argument.default)
            value = value is not None if name == "bias" and argument.default is True else value
            if isinstance(value, tuple) and all(isinstance(n, int) for n in value) and len(set(value)) == 1:
                value = value[0]
            if isinstance(value, int | float | str | tuple | None) and value != argument.default:
                settings.append(repr(value) if argument.default is argument.empty else f"{name}={value!r}")
        count = sum(np.prod(s.shape, dtype=int) for s in self.own_state().values() if isinstance(s, Parameter))
        return f"{type(self).__name__}({', '.join(settings)})" + (f"  # {count:,} parameters" if count else "")

    def __repr__(self) -> str:
        return draw_tree(self)

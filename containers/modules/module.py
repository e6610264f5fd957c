"""The base of everything that maps inputs to outputs."""

import inspect
import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from containers.graph.errors import ShapeError
from containers.graph.room import write_all
from containers.graph.stored import Parameter, Stored
from containers.graph.structures import as_numbers, flatten
from containers.graph.values import Array
from containers.modules import calls, description
from containers.modules.component import Component
from containers.modules.plans import Plans
from containers.modules.tracing import Symbolic, Tracer
from containers.reports.memory import MemoryReport
from containers.reports.picture import Picture
from containers.reports.summary import Summary
from containers.reports.timings import Timings
from containers.reports.tree import draw_tree
from parallel import Engine

if TYPE_CHECKING:
    from containers.modules.model import Model
    from containers.modules.optimizer import Optimizer


class KeyMismatch(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


class Module(Component):
    """A layer or a container. To write a layer of your own, subclass `Layer`."""

    keeps_axes: ClassVar[bool] = True  # whether an output of its input's rank has that input's axis names
    takes_channels_first: ClassVar[bool] = False  # whether axes named N and C must be moved to the front for it
    is_plumbing: ClassVar[bool] = False  # whether reports leave it out

    def lower(self, tracer: Tracer, x: Any) -> Any:
        """Add this module's nodes to the tracer's graph, and return its output."""
        raise NotImplementedError(f"{type(self).__name__} must subclass Layer and define compute")

    def __call__(self, x: Any, *, engine: Engine | None = None, out: Any = None) -> Any:
        """Inference: no dropout, and batch norm by its running statistics. `out` is a buffer to write the result to."""
        leaves, structure = flatten(x)
        for leaf in leaves:
            if type(leaf) is not np.ndarray and isinstance(leaf, Symbolic):
                return leaf.record(self, x)
        return calls.infer(self, leaves, structure, engine, out)

    def forward(
        self, x: Any, *, training: bool = True, engine: Engine | None = None, input_grad: bool = True
    ) -> tuple[Any, calls.Backward]:
        """The output, and a function for the backward pass. With `input_grad=False` that returns None, sooner."""
        return calls.forward(self, x, training, engine, input_grad)

    # ---- state ----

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
            name: np.asarray(as_numbers(state[name], f"'{name}'"), own[name].dtype) for name in own if name in state
        }
        first_names: dict[Stored, str] = {}
        for name, array in arrays.items():
            first = first_names.setdefault(own[name], name)
            if first != name and not np.array_equal(arrays[first], array, equal_nan=True):
                raise ValueError(f"'{first}' and '{name}' are one array in the model, but differ in the state")
            if array.shape != own[name].shape:
                raise ShapeError(f"'{name}' has shape {array.shape} in the state, but {own[name].shape} in the model")
        write_all({own[name]: array for name, array in arrays.items()})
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

    # ---- structure ----

    def get_submodule(self, path: str) -> Module:
        parent, name = self._parent_of(path) if path else (self, "")
        child: Module = parent.children[name] if path else self
        return child

    def set_submodule(self, path: str, module: Module) -> None:
        """Put `module` in the place of the one at `path`."""
        parent, name = self._parent_of(path)
        if not isinstance(module, Module):
            raise TypeError(f"the new module at '{path}' must be a module, not a {type(module).__name__}")
        if any(below is parent for below in description.describe(module).modules):
            raise ValueError(f"a {type(parent).__name__} cannot contain itself")
        parent._set_child(name, module)

    def _parent_of(self, path: str) -> tuple[Module, str]:
        parent, rest = self, path
        while rest not in parent.children:  # the names in a converted model have dots of their own
            name = next((name for name in parent.children if rest.startswith(f"{name}.")), None)
            if name is None:
                raise KeyError(f"no module at '{path}': {type(parent).__name__} has {list(parent.children)}")
            parent, rest = parent.children[name], rest[len(name) + 1 :]
        return parent, rest

    def _set_child(self, name: str, child: Module) -> None:
        raise NotImplementedError

    def clone(self) -> Self:
        """A copy with weights of its own, which shares within itself as this does."""
        twin: Self = description.clone(self)
        return twin

    def __eq__(self, other: object) -> bool:
        """Whether structure, settings and weights are the same."""
        return isinstance(other, Module) and (self is other or description.are_equal(self, other))

    def __hash__(self) -> int:
        return description.structure_hash(self)

    @classmethod
    def is_built_in(cls) -> bool:
        return cls.__module__.startswith(f"{__package__}.")

    @classmethod
    def _constructor(cls) -> Any:
        """That of the nearest class of ours: a user's subclass may take other arguments, but has the same settings."""
        return next(kind for kind in cls.__mro__ if issubclass(kind, Module) and kind.is_built_in()).__init__

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments that would make this module as it is now, but for its children."""
        arguments = list(inspect.signature(self._constructor()).parameters)[1:]
        settings = {name: vars(self)[name] for name in arguments if name in vars(self)}
        return settings | ({"bias": settings["bias"] not in (None, False)} if "bias" in settings else {})

    def _restore(self, settings: Mapping[str, Any], children: Mapping[str, Module]) -> None:
        """Construct this module from its `settings`. The first argument may be one that takes several values."""
        rest, first = dict(settings), list(inspect.signature(self._constructor()).parameters.values())[1:2]
        several = rest.pop("children", None) or (
            rest.pop(first[0].name, ()) if first and first[0].kind is first[0].VAR_POSITIONAL else ()
        )
        self._constructor()(self, *several, **rest)
        for name, child in children.items():
            self._set_child(name, child)

    # ---- reports ----
    # What follows is built on the subclasses of Module, and so is imported when it is called. A `spec` is a shape, in
    # which sizes may be names, or an `Input`, or a tuple or dict of those. A `Model` needs none.

    def declared_inputs(self) -> Any:
        return None

    def to_config(self) -> dict[str, Any]:
        """The structure and settings as JSON data, for `from_config`. It has no weights."""
        from containers.modules.config import to_config

        return to_config(self)

    def to_model(self, spec: Any = None) -> Model:
        """The equivalent functional `Model`, which shares this one's layers."""
        from containers.modules.inspection import symbols_for
        from containers.modules.model import as_model

        return as_model(self, symbols_for(self, spec))

    def output_shape(self, spec: Any = None) -> Any:
        from containers.modules.inspection import output_shape

        return output_shape(self, spec)

    def summary(self, spec: Any = None) -> Summary:
        """Each layer's output shape, parameter count and inputs."""
        from containers.modules.inspection import trace

        return Summary(trace(self, spec))

    def picture(self, spec: Any = None) -> Picture:
        """The graph of layers as SVG. A notebook shows it, and `.save(path)` writes it."""
        from containers.modules.inspection import trace

        return Picture(trace(self, spec))

    def memory(self, spec: Any = None, optimizer: Optimizer | None = None) -> MemoryReport:
        """What inference, and a Trainer on threads, will need. Nothing is run. The optimizer defaults to Adam."""
        from containers.modules.inspection import memory

        return memory(self, spec, optimizer)

    def timings(self, reset: bool = False) -> Timings:
        """Where this module's own calls have spent their time. Those of a Trainer are in its `timings`."""
        return Timings([Plans.of(self).stopwatch.read(reset)])

    def parameter_count(self) -> int:
        return sum(math.prod(s.shape) for s in set(self.named_state().values()) if isinstance(s, Parameter))

    def label(self) -> str:
        """This module like its constructor, without children or defaults, and with its own parameter count."""
        arguments, shown = inspect.signature(self._constructor()).parameters, list[str]()
        for name, value in self.settings().items():
            if name not in arguments:
                continue
            if arguments[name].kind is arguments[name].VAR_POSITIONAL:
                shown += map(repr, value)
                continue
            if isinstance(value, tuple) and all(isinstance(n, int) for n in value) and len(set(value)) == 1:
                value = value[0]
            if isinstance(value, int | float | str | tuple | Module | None) and value != arguments[name].default:
                shown.append(repr(value) if arguments[name].default is arguments[name].empty else f"{name}={value!r}")
        count = sum(math.prod(s.shape) for s in self.own_state().values() if isinstance(s, Parameter))
        return f"{type(self).__name__}({', '.join(shown)})" + (f"  # {count:,} parameters" if count else "")

    def __repr__(self) -> str:
        return draw_tree(self)

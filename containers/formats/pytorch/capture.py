"""A PyTorch module's graph of ATen operations, from `torch.export`."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.export.graph_signature import InputKind

from containers.formats.pytorch.calling import (
    BATCH_NORM,
    arguments_for,
    as_tensor,
    forward_parameters,
    in_training_mode,
)
from containers.formats.pytorch.template import PickledModule, state_of
from containers.graph.errors import FormatError
from containers.graph.structures import as_numbers, flatten

_AMPLE_BATCH = 1 << 15  # some of PyTorch's kernels limit the batch to more than this
ADVICE = "Torch(module) runs any module as it is"


class Flat(torch.nn.Module):  # type: ignore[misc]
    """A module with tensors alone for arguments and results."""

    def __init__(self, inner: Any, structure: Any) -> None:
        super().__init__()
        self.inner, self.structure = inner, structure
        self.note_keys: Callable[[list[Any]], None] = lambda keys: None  # is told those of a result that is a dict

    def forward(self, *leaves: Any) -> tuple[Any, ...]:
        positional, keywords = arguments_for(self.inner, self.structure.build(leaves))
        result = self.inner(*positional, **keywords)
        is_plain = type(result) is dict and all(isinstance(part, torch.Tensor) for part in result.values())
        self.note_keys(list(result) if is_plain else [])
        tensors = tuple(leaf for leaf in flatten(result)[0] if leaf is not None)
        if wrong := [leaf for leaf in tensors if not isinstance(leaf, torch.Tensor)]:
            raise TypeError(f"the module must return only tensors, but its result has a {type(wrong[0]).__name__}")
        return tensors


class Capture:
    """It works on copies, so the module's modes and statistics stay as they are."""

    def __init__(self, module: Any, example: Any) -> None:
        self.state, self.source = state_of(module), type(module).__name__
        self._tensors = list(dict.fromkeys(self.state.values()))
        self._pickled = PickledModule(module, self._tensors)
        if isinstance(example, tuple) and len(example) == 1 and isinstance(example[0], torch.Tensor | np.ndarray):
            (example,) = example  # torch.export's way to give one argument
        leaves, self.structure = flatten(example)
        self.example = [_tensor(leaf, next(module.parameters(), None)) for leaf in leaves]
        is_doubled = bool(self.example) and self.example[0].shape[:1] == (1,)
        if is_doubled:  # torch.export takes a size of 1 for a constant
            self.example = [torch.cat([x, x]) if x.shape[:1] == (1,) else x for x in self.example]
        self.input_names = _input_names(module, example, len(leaves))

        flat, self.keys = self.copy(), list[Any]()
        flat.note_keys = self.keys.extend
        norms = {
            path: own for path, own in flat.inner.named_modules(remove_duplicate=False) if isinstance(own, BATCH_NORM)
        }
        self.momenta = {path: norm.momentum for path, norm in norms.items()}
        for norm in norms.values():
            norm.momentum = norm.momentum or 0.0  # with None it would read its counter, which cannot be captured
        self.program = self._exported(flat)
        _respell_coin_tosses(self.program.graph)
        self._report_fixed_batch(is_doubled)

    def _report_fixed_batch(self, is_doubled: bool) -> None:
        """A model of a whole graph has one by nature. But with a doubled example, it would not take the user's."""
        sizes = [size for node, own in self.placeholders() if own is None for size in node.meta["val"].shape[:1]]
        if not sizes or any(isinstance(size, torch.SymInt) and not size.node.expr.is_Integer for size in sizes):
            return
        cause = f"{self.source} fixes its batch size, as len(x) and int(x.shape[0]) do, while x.shape[0] does not"
        if is_doubled:
            raise FormatError(f"{cause}; {ADVICE}")
        warnings.warn(f"{cause}. The model takes only {sizes[0]} rows", stacklevel=4)

    def copy(self) -> Any:
        """In training mode."""
        state = []
        for x in self._tensors:
            own = x.detach().to("cpu", copy=True)
            state.append(torch.nn.Parameter(own, x.requires_grad) if isinstance(x, torch.nn.Parameter) else own)
        return Flat(in_training_mode(self._pickled.copy(state)), self.structure)

    def _exported(self, flat: Any) -> Any:
        free = tuple({0: torch.export.Dim.AUTO} if x.ndim and len(x) > 1 else None for x in self.example)
        try:
            with torch.enable_grad():
                program = torch.export.export(flat, tuple(self.example), dynamic_shapes=(free,), strict=False)
        except Exception as error:
            cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
            raise FormatError(f"{self.source} cannot be captured by torch.export ({cause}); {ADVICE}") from error
        for size, bounds in program.range_constraints.items():
            is_batch = size.is_Symbol and not str(size).startswith("u")  # the others depend on the data
            if is_batch and (bounds.lower > 2 or bounds.upper < _AMPLE_BATCH):
                limit = f"at least {bounds.lower}" if bounds.lower > 2 else f"at most {bounds.upper}"
                raise FormatError(f"{self.source} takes the example's path only for {limit} rows; {ADVICE}")
        return program

    def placeholders(self) -> list[tuple[Any, Any]]:
        """Each of the graph's inputs, with its name in the state, or its constant tensor, or None for data."""
        nodes, found = self.program.graph.find_nodes(op="placeholder"), []
        for node, spec in zip(nodes, self.program.graph_signature.input_specs, strict=True):
            is_state = spec.kind is InputKind.PARAMETER or spec.persistent
            found.append(
                (node, spec.target.removeprefix("inner.") if is_state else self.program.constants.get(spec.target))
            )
        return found


def _respell_coin_tosses(graph: Any) -> None:
    """`floor(rand + p)`, as stochastic depth is often written, becomes `bernoulli(p)`."""
    aten = torch.ops.aten
    for floor in [node for node in graph.nodes if node.target in (aten.floor.default, aten.floor_.default)]:
        total = floor.args[0]
        if total.target not in (aten.add.Tensor, aten.add_.Tensor) or total.kwargs or len(total.users) > 1:
            continue
        draw, p = total.args
        if draw.target is aten.rand.default and len(draw.users) == 1 and isinstance(p, float) and 0 < p <= 1:
            draw.target, floor.target, floor.args = aten.empty.memory_format, aten.bernoulli_.float, (draw, p)
            graph.erase_node(total)


def _tensor(leaf: Any, parameter: Any) -> Any:
    """An array's floats take the parameter's dtype, as they do in a model."""
    tensor = as_tensor(leaf if isinstance(leaf, torch.Tensor) else as_numbers(leaf, "the example"))
    if not isinstance(leaf, torch.Tensor) and tensor.is_floating_point() and parameter is not None:
        tensor = tensor.to(parameter.dtype)
    return tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)


def _input_names(module: Any, example: Any, count: int) -> list[str | None]:
    positional, keywords = arguments_for(module, example)
    taken = forward_parameters(module)
    names = [*[own.name for own in taken if own.kind is own.POSITIONAL_OR_KEYWORD][: len(positional)], *keywords]
    return list(names) if len(names) == count and not (positional and isinstance(example, dict)) else [None] * count

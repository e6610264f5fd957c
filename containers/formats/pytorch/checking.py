"""Holding an imported model to the module that it came from."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from containers.formats.pytorch.capture import ADVICE, Capture
from containers.formats.pytorch.translation import named_arguments, operation_name
from containers.formats.pytorch.uncaptured import uncaptured
from containers.graph.errors import FormatError
from containers.graph.sizes import Size
from containers.graph.structures import flatten
from containers.graph.values import Array
from containers.modules.model import Model


def check(model: Model, capture: Capture) -> None:
    """The model's inference must give what the module does in eval mode, and what it gives only in training."""
    if differing := model.named_state().keys() ^ capture.state.keys():
        raise FormatError(f"{capture.source} cannot be imported with its state names: {sorted(differing)}")
    if hidden := list(uncaptured(capture)):
        raise FormatError("\n  ".join([f"{capture.source} cannot be imported; {ADVICE}:", *dict.fromkeys(hidden)]))
    for example in [capture.example, *_with_rows(model, capture.example, lambda x: torch.cat([x, x[:1]]))]:
        ours, expected = _inferred(model, capture, example), _in_eval_mode(capture, example)
        with torch.no_grad():
            trained = _Inferring(capture).on(example) if len(expected) < len(ours) else None
        for index, theirs in enumerate(trained or expected):
            own = ours[index : index + 1]
            _require_one_of(
                own, theirs, f"{capture.source}: for {len(example[0]) if example[0].ndim else 1} rows, output {index}"
            )
        for index, theirs in enumerate(expected if trained else ()):
            _require_one_of(ours, theirs, f"{capture.source}: output {index} in eval mode")
    for example in _with_rows(model, capture.example, lambda x: x[:1]):
        _check_one_row(model, capture, example)


def _check_one_row(model: Model, capture: Capture, example: list[Any]) -> None:
    """torch.export takes every batch to have two rows or more, so it misses a branch for one."""
    try:
        with warnings.catch_warnings(action="ignore"):  # about data that the user has not given
            expected = _in_eval_mode(capture, example)
    except Exception:  # the module has no answer to differ from
        return
    ours = [y.squeeze() for y in _inferred(model, capture, example)]  # `squeeze()` spares the batch only here
    for index, theirs in enumerate(expected):
        _require_one_of(ours, theirs.squeeze(), f"{capture.source}: for 1 row, output {index}")


def _inferred(model: Model, capture: Capture, example: list[Any]) -> list[Array]:
    return flatten(model(capture.structure.build(x.numpy() for x in example)))[0]


def _in_eval_mode(capture: Capture, example: list[Any]) -> Any:
    with torch.no_grad():
        return capture.copy().eval()(*(x.clone() for x in example))


def _with_rows(model: Model, example: list[Any], change: Callable[[Any], Any]) -> list[list[Any]]:
    """The example with another batch size, if that is plain to make."""
    rows = [x.shape[0] if x.shape else 0 for x in flatten(model.declared_inputs())[0]]
    if len({size for size in rows if isinstance(size, Size)}) != 1:
        return []
    return [[change(x) if isinstance(n, Size) else x for x, n in zip(example, rows, strict=True)]]


def _require_one_of(candidates: Sequence[Array], theirs: Any, what: str) -> None:
    expected = theirs.numpy()
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0) if theirs.is_floating_point() else 0
    slack = scale * 3 * torch.finfo(theirs.dtype).eps ** 0.5 if scale else 0  # about 1e-3 of it in float32
    alike = [y for y in candidates if y.shape == expected.shape]
    if not any(np.allclose(y, expected, 0, slack, equal_nan=True) for y in alike):
        found = f"by up to {np.abs(alike[0] - expected.astype(float)).max():.3g}" if alike else "in shape"
        raise FormatError(
            f"{what} of the imported model differs from the module's {found}. Beyond dropout and batch norm, the module"
            f" may compute something else in eval mode than in training, or for other batch sizes; {ADVICE}"
        )


class _Inferring(torch.fx.Interpreter):  # type: ignore[misc]
    """It runs the training graph in PyTorch as our inference would: without dropout, and by running statistics."""

    def __init__(self, capture: Capture) -> None:
        super().__init__(capture.program.graph_module)
        self._capture = capture

    def on(self, example: list[Any]) -> Any:
        data, state = iter(example), self._capture.state
        given = [
            next(data) if own is None else state[own] if isinstance(own, str) else own
            for _, own in self._capture.placeholders()
        ]
        return self.run(*(x.detach().to("cpu", copy=True) for x in given), enable_io_processing=False)

    def call_function(self, target: Any, positional: Any, keywords: Any) -> Any:
        name = operation_name(target)
        if name == "bernoulli":
            return positional[0].fill_(named_arguments(target, positional, keywords)["p"])
        if name not in _INFERENCE:
            return target(*positional, **keywords)
        arguments = named_arguments(target, positional, keywords)
        has_nothing_to_run_by = name == "batch_norm" and arguments["running_mean"] is None
        arguments |= {} if has_nothing_to_run_by else _INFERENCE[name]
        return target(*list(arguments.values())[: len(positional)], **dict(list(arguments.items())[len(positional) :]))


_INFERENCE: dict[str, dict[str, Any]] = {
    "batch_norm": {"training": False},
    "dropout": {"train": False},
    "feature_dropout": {"train": False},
    "scaled_dot_product_attention": {"dropout_p": 0.0},
}

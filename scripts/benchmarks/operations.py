"""Single operations beside PyTorch's: from and to arrays in C order."""

import functools
import itertools
import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from statistics import median
from typing import Any

import numpy as np

from .race import Pace, check_output

BATCHES = (2, 64)
MODES = ("call", "pass")  # inference, and a forward pass with its backward
_VECTORS, _SEQUENCES, _IMAGES = (4096,), (64, 256), (32, 28, 28)
_TABLE = 50_000


@dataclass(frozen=True)
class Operation:
    """`ours` makes a function of symbols from `containers`, and `theirs` one of tensors from `torch`."""

    shapes: tuple[tuple[int, ...], ...]  # without the batch
    ours: Callable[[Any], Callable[..., Any]]
    theirs: Callable[[Any], Callable[..., Any]]
    takes_ids: bool = False


def _layer(shape: tuple[int, ...], name: str, *arguments: Any, **options: Any) -> Operation:
    def make(library: Any) -> Any:
        return getattr(getattr(library, "nn", library), name)(*arguments, **options)

    return Operation((shape,), make, make, name == "EmbeddingBag")


def _expression(function: Callable[..., Any], *shapes: tuple[int, ...]) -> Operation:
    return Operation(shapes, lambda _: function, lambda _: function)


def _merge(name: str, theirs: Callable[..., Any], *shapes: tuple[int, ...]) -> Operation:
    return Operation(shapes, lambda nn: lambda *x: getattr(nn, name)(x), lambda torch: functools.partial(theirs, torch))


def _attention(torch: Any) -> Any:
    layer = torch.nn.MultiheadAttention(256, 4, batch_first=True)
    layer.forward = lambda x: type(layer).forward(layer, x, x, x, need_weights=False)[0]
    return layer


def _depth_concat(torch: Any) -> Any:
    return lambda x: torch.cat([x, torch.nn.functional.pad(x[:, :, 1:-1, 1:-1], (1, 1, 1, 1))], 1)


OPERATIONS = {
    "concatenate": _merge("concatenate", lambda torch, *x: torch.cat(x, 1), _IMAGES, _IMAGES),
    "stack": _merge("stack", lambda torch, *x: torch.stack(x, 1), _SEQUENCES, _SEQUENCES),
    "add, of three": _merge("add", lambda _, a, b, c: a + b + c, _IMAGES, _IMAGES, _IMAGES),
    "subtract": _merge("subtract", lambda _, a, b: a - b, _IMAGES, _IMAGES),
    "multiply, broadcast": _merge("multiply", lambda _, a, b: a * b, _IMAGES, (32, 1, 1)),
    "average": _merge("average", lambda _, a, b: (a + b) / 2, _IMAGES, _IMAGES),
    "maximum": _merge("maximum", lambda torch, a, b: torch.maximum(a, b), _IMAGES, _IMAGES),
    "minimum": _merge("minimum", lambda torch, a, b: torch.minimum(a, b), _IMAGES, _IMAGES),
    "dot": _merge("dot", lambda _, a, b: (a * b).sum(-1, keepdim=True), _VECTORS, _VECTORS),
    "DepthConcat": Operation(
        (_IMAGES,), lambda nn: nn.DepthConcat(nn.Identity(), nn.Index(np.s_[:, :, 1:-1, 1:-1])), _depth_concat
    ),
    "a / b": _expression(lambda a, b: a / b, _IMAGES, _IMAGES),
    "a @ b": _expression(lambda a, b: a @ b, (64, 96), (96, 80)),
    "einsum": Operation(
        ((64, 4, 32),) * 2,
        *[lambda library: functools.partial(library.einsum, "nqhd,nkhd->nhqk")] * 2,
    ),
    "slice": _expression(lambda x: x[:, 8:24, 2:], _IMAGES),
    "transpose": _expression(lambda x: x.transpose(1, 2), _SEQUENCES),
    "reshape": _expression(lambda x: x.reshape(-1, 128), _SEQUENCES),
    "sum": _expression(lambda x: x.sum(1), _SEQUENCES),
    "mean": _expression(lambda x: x.mean((2, 3)), _IMAGES),
    "EmbeddingBag": _layer((200,), "EmbeddingBag", _TABLE, 64, sparse=True),
    "LayerNorm": _layer(_SEQUENCES, "LayerNorm", 256),
    "GroupNorm": _layer(_IMAGES, "GroupNorm", 8, 32),
    **{name: _layer(_SEQUENCES, name) for name in ("GELU", "SiLU", "LeakyReLU", "Sigmoid")},
    **{name: _layer(_SEQUENCES, name, dim=-1) for name in ("Softmax", "LogSoftmax")},
    **{name: _layer(_SEQUENCES, name, 3, 2) for name in ("MaxPool1d", "AvgPool1d")},
    "AdaptiveAvgPool1d": _layer(_SEQUENCES, "AdaptiveAvgPool1d", 10),
    "Upsample, nearest": _layer((32, 14, 14), "Upsample", scale_factor=2),
    "Upsample, bilinear": _layer((32, 14, 14), "Upsample", scale_factor=2, mode="bilinear"),
    "Normalize": Operation((_VECTORS,), lambda nn: nn.Normalize(), lambda torch: torch.nn.functional.normalize),
    "MultiheadAttention": Operation(
        (_SEQUENCES,), lambda nn: nn.MultiheadAttention(256, 4, batch_first=True), _attention
    ),
}


def _inputs(operation: Operation, rows: int) -> list[np.ndarray]:
    random, shapes = np.random.default_rng(0), [(rows, *shape) for shape in operation.shapes]
    if operation.takes_ids:
        return [random.integers(0, _TABLE, shape) for shape in shapes]
    return [
        random.uniform(0.5, 2, shape).astype(np.float32) * random.choice(np.float32([-1, 1]), shape) for shape in shapes
    ]


_steps: dict[str, Callable[..., Any]] = {}  # by mode, of the contender in this process


def _prepare_theirs(name: str, rows: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
    import torch

    torch.set_grad_enabled(True)
    function, inputs = OPERATIONS[name].theirs(torch), list(map(torch.from_numpy, _inputs(OPERATIONS[name], rows)))
    is_layer = isinstance(function, torch.nn.Module)
    wanted = [x.requires_grad_() for x in inputs if x.is_floating_point()] + [
        *(function.parameters() if is_layer else ())
    ]
    y = function(*inputs).detach()
    dy = torch.randn(y.shape)

    def own(*results: Any) -> None:
        """PyTorch may answer with views, and leave the copying to whatever comes next."""
        for result in results:
            if result._base is not None or result is dy:
                result.detach().clone(memory_format=torch.contiguous_format)

    _steps["call"] = lambda: own(function(*inputs))
    _steps["enter"] = lambda mode: torch.set_grad_enabled(mode == "pass")
    _steps["pass"] = lambda: own(output := function(*inputs), *torch.autograd.grad(output, wanted, dy))
    return {key: value.numpy() for key, value in function.state_dict().items()} if is_layer else {}, y.numpy()


def _prepare_ours(name: str, rows: int, state: dict[str, np.ndarray]) -> np.ndarray:
    import containers

    function, inputs = OPERATIONS[name].ours(containers), tuple(_inputs(OPERATIONS[name], rows))
    if isinstance(function, containers.Module):
        model, x = function, inputs[0]
        model.load_state_dict(state)
    else:
        symbols = tuple(containers.Input(array.shape, array.dtype) for array in inputs)
        model, x = containers.Model(symbols, function(*symbols)), inputs
    y = model(x)
    dy = np.random.default_rng(1).standard_normal(y.shape, np.float32)

    _steps["call"] = lambda: model(x)
    _steps["pass"] = lambda: (model.forward(x)[1](dy), model.zero_grad())
    return y


def _turn(mode: str, seconds: float) -> float:
    if "enter" in _steps:
        _steps["enter"](mode)
    (step := _steps[mode])()
    moments = [time.perf_counter()]
    while len(moments) < 4 or moments[-1] - moments[0] < seconds:
        step()
        moments.append(time.perf_counter())
    time.sleep(0.02)  # until the threads have stopped spinning
    return float(np.median(np.diff(moments)))


def measure(pace: Pace) -> dict[str, dict[str, float]]:
    """PyTorch's time over ours, by operation, then by mode and batch size. A turn is a tenth of a model's."""
    context, ratios = multiprocessing.get_context("spawn"), {name: {} for name in OPERATIONS}
    with ProcessPoolExecutor(1, context) as ours, ProcessPoolExecutor(1, context) as theirs:
        for name, rows in itertools.product(OPERATIONS, BATCHES):
            state, expected = theirs.submit(_prepare_theirs, name, rows).result()
            check_output(name, ours.submit(_prepare_ours, name, rows, state).result(), expected)
            for mode in MODES:
                turns = [own.submit(_turn, mode, pace.seconds / 10).result() for own in (ours, theirs) * pace.rounds]
                ratios[name][f"{mode}, batch {rows}"] = median(turns[1::2]) / median(turns[::2])
    return ratios

"""What real passes through a module show, and torch.export leaves out without a word."""

import pickle
import random
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from containers.formats.pytorch.capture import Capture

# The steps of a backward pass whose operations may leave the example as it is, and change other data.
_PIECEWISE = re.compile(r"Abs|Clamp|Hardtanh|LeakyRelu|MaskedFill|Maximum|Minimum|NanToNum|Relu|Threshold|Where")


class _HookWatch(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    has_seen_one = False

    def __torch_function__(self, function: Any, types: Any, positional: Any = (), keywords: Any = None) -> Any:
        self.has_seen_one |= function is torch.Tensor.register_hook
        return function(*positional, **keywords or {})


def uncaptured(capture: Capture) -> Iterator[str]:
    flat, generators = capture.copy(), _generators()
    with _HookWatch() as watch:
        outputs = _pass(flat, capture.example)
    if watch.has_seen_one or any(_has_hooks(tensor) for tensor in capture.state.values()):
        yield "it has a hook on a tensor's gradient"
    if _generators() != generators:
        yield "it draws from Python's or NumPy's random numbers, of which only one draw would be kept"
    for name, tensor in flat.inner.state_dict().items():
        is_same = np.array_equal(tensor, capture.state[name].detach().cpu(), equal_nan=True)
        if not is_same and name.rpartition(".")[0] not in capture.momenta:
            yield f"it changes '{name}', and only batch norms may change their state"
    for step in _steps(outputs):
        if isinstance(step, torch.autograd.function.BackwardCFunction):
            yield f"{step.name().removesuffix('Backward')} has a backward pass of its own"

    numbers = _numbers(flat.inner)  # after one pass, which may have filled caches
    _pass(flat, capture.example)
    for name in sorted({name for name, _ in _numbers(flat.inner) - numbers}):
        yield f"it changes '{name}' with every pass, and only batch norms may change their state"

    in_training = [_piecewise(y) for y in outputs]
    for y in _pass(flat.eval(), capture.example):
        if (own := _piecewise(y)) not in in_training:
            names = min(((own - other) + (other - own) for other in in_training), key=Counter.total)
            yield f"its training and eval mode differ by {', '.join(sorted(names))}"


def _has_hooks(tensor: Any) -> bool:
    return bool(tensor._backward_hooks or tensor._post_accumulate_grad_hooks)


def _pass(flat: Any, example: Sequence[Any]) -> Any:
    with torch.enable_grad(), torch.random.fork_rng(devices=[]):
        return flat(*(x.clone().requires_grad_(x.is_floating_point()).clone() for x in example))


def _generators() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))


def _numbers(module: Any) -> set[tuple[str, str]]:
    """The plain attributes, such as a count of steps."""
    return {
        (f"{path}.{name}".lstrip("."), repr(value))
        for path, part in module.named_modules()
        for name, value in vars(part).items()
        if isinstance(value, int | float | np.number)
    }


def _steps(outputs: Sequence[Any]) -> Iterator[Any]:
    waiting, seen = [y.grad_fn for y in outputs], {None}
    while waiting:
        if (step := waiting.pop()) not in seen:
            seen.add(step)
            waiting += [earlier for earlier, _ in step.next_functions]
            yield step


def _piecewise(y: Any) -> Counter[str]:
    return Counter(found[0] for step in _steps([y]) if (found := _PIECEWISE.match(step.name())))

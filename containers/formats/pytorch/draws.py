"""PyTorch's random operations, keyed by the pass instead of by the global generator."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode, _pop_mode, _push_mode

from containers.ops.user_code import Context

aten = torch.ops.aten
_DEVICE_GENERATORS = threading.Lock()


class _ThreadMode(TorchDispatchMode):  # type: ignore[misc]
    """It sees the random operations of one thread. The base class also sets flags of the whole process, which
    overlapping threads would leave set."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # which saves importing the compiler

    def __enter__(self) -> None:
        _push_mode(self)

    def __exit__(self, *_: object) -> None:
        _pop_mode()

    def __torch_dispatch__(self, operation: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        if _may_draw(operation):
            return self.draw(operation, arguments, options or {})
        return operation(*arguments, **options or {})

    def draw(self, operation: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
        raise NotImplementedError


class KeyedDraws(_ThreadMode):
    """With `by_row`, the usual distributions give a row the same numbers however its batch is split."""

    def __init__(self, context: Context, device: str, by_row: bool) -> None:
        super().__init__()
        self._context, self._device, self._by_row = context, torch.device(device), by_row
        self.has_drawn = False

    def draw(self, operation: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
        options = {name: value for name, value in options.items() if name != "generator"}
        if operation is aten.native_dropout.default and arguments[2] is not False:
            x, kept = arguments[0], 1 - arguments[1]
            mask = self.draw(aten.bernoulli_.float, (torch.empty_like(x), kept), {})
            return x * mask * (kept and 1 / kept), mask.bool()
        if not _takes_generator(operation.overloadpacket):
            return self._fused(operation, arguments, options)
        self.has_drawn = True
        if self._by_row and (rule := _BY_ROW.get(operation.overloadpacket)):
            return rule(self._uniform, *arguments, **options)
        device = options.get("device") or getattr(arguments[0], "device", "cpu")
        generator = torch.Generator(device).manual_seed(self._seed())
        return operation.overloadpacket(*arguments, **options, generator=generator)

    def _seed(self) -> int:
        return int(self._context.random(()) * 2**53)

    def _uniform(self, like: Any) -> Any:
        return torch.from_numpy(np.asarray(self._context.random(tuple(like.shape)))).to(like.device)

    def _fused(self, operation: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
        """On a GPU, attention and recurrent kernels draw their own dropout from the device's generator, so that is
        borrowed. Those for the CPU never draw."""
        if self._device.type != "cuda":
            return operation(*arguments, **options)
        with _DEVICE_GENERATORS, torch.cuda.device(self._device):
            before = torch.cuda.get_rng_state()
            torch.cuda.manual_seed(self._seed())
            try:
                return operation(*arguments, **options)
            finally:
                torch.cuda.set_rng_state(before)


class NoDraws(_ThreadMode):
    """For the backward pass. Checkpointing repeats draws by rewinding the global generator, which was not used."""

    def draw(self, operation: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
        if _takes_generator(operation.overloadpacket) or operation is aten.native_dropout.default:
            raise RuntimeError(
                "the module draws random numbers in its backward pass, which would differ from those of its forward"
                " pass; turn its activation checkpointing off"
            )
        return operation(*arguments, **options)


@functools.cache
def _may_draw(operation: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in operation.tags


@functools.cache
def _takes_generator(packet: Any) -> bool:
    schemas = (getattr(packet, name)._schema for name in packet.overloads())
    return any(argument.name == "generator" for schema in schemas for argument in schema.arguments)


Uniform = Callable[[Any], Any]  # float64 numbers in [0, 1), in the shape of a tensor


def _bernoulli(uniform: Uniform, x: Any, p: Any = 0.5) -> Any:
    return x.copy_(uniform(x) < p)


def _between(uniform: Uniform, x: Any, low: float = 0, high: float = 1) -> Any:
    steps = 1 / torch.finfo(x.dtype).eps  # so that none is rounded up to 1
    return x.copy_(low + (high - low) * (uniform(x) * steps).floor() / steps)


def _normal(uniform: Uniform, x: Any, mean: float = 0, std: float = 1) -> Any:
    return x.copy_(mean + std * torch.special.ndtri(uniform(x).clamp(min=2.0**-53)))


def _filling(empty: Any, fill: Callable[..., Any]) -> Callable[..., Any]:
    return lambda uniform, *arguments, **options: fill(uniform, empty(*arguments, **options))


_BY_ROW: dict[Any, Callable[..., Any]] = {
    aten.bernoulli_: _bernoulli,
    aten.bernoulli: lambda uniform, x, p=None: _bernoulli(uniform, torch.empty_like(x), x if p is None else p),
    aten.uniform_: _between,
    aten.normal_: _normal,
    aten.rand: _filling(torch.empty, _between),
    aten.randn: _filling(torch.empty, _normal),
    aten.rand_like: _filling(torch.empty_like, _between),
    aten.randn_like: _filling(torch.empty_like, _normal),
}

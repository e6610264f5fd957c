"""Learning about a module from the shapes of its inputs alone."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from containers.graph.sizes import Size
from containers.graph.structures import flatten
from containers.graph.values import Value
from containers.modules.module import Module
from containers.modules.optimizer import Optimizer
from containers.modules.optimizers import Adam
from containers.modules.symbols import Input, Symbol
from containers.modules.tracing import Tracer
from containers.passes.commit import commit_last
from containers.passes.differentiate import differentiate
from containers.passes.optimize import optimize_forward
from containers.reports.memory import MemoryReport, Usage
from containers.reports.visits import Trace, Visit
from containers.runtime.program import Program
from parallel import default_engine

_USUAL_BATCH = 32


def symbols_for(module: Module, spec: Any) -> Any:
    """`spec` with an `Input` for each shape. A bare shape stands for floats, or for ids if the module needs those."""
    if spec is None and (spec := module.declared_inputs()) is None:
        raise TypeError(f"a {type(module).__name__} needs the shape of its input, such as ('N', 3, 32, 32)")
    try:
        _lowered(module, floats := _inputs(spec, "float32"), Tracer(training=False))
    except TypeError:
        return _inputs(spec, "int64")
    return floats


def _inputs(spec: Any, dtype: str) -> Any:
    if isinstance(spec, Symbol):
        return spec
    if isinstance(spec, np.ndarray):
        return Input(spec.shape, spec.dtype)
    if isinstance(spec, dict):
        return {key: _inputs(own, dtype) for key, own in spec.items()}
    is_shape = not isinstance(spec, tuple | list) or all(
        isinstance(n, int | np.integer | str | Size | None) for n in spec
    )
    return Input(spec, dtype) if is_shape else tuple(_inputs(own, dtype) for own in spec)


def _lowered(
    module: Module, symbols: Any, tracer: Tracer, shape_of: Callable[[Symbol], Any] = lambda x: x.shape
) -> Any:
    leaves, structure = flatten(symbols)
    tracer.graph.inputs += (inputs := [Value(shape_of(x), x.dtype, x.axes) for x in leaves])
    return tracer.lower(module, structure.build(inputs))


def output_shape(module: Module, spec: Any) -> Any:
    outputs, structure = flatten(_lowered(module, symbols_for(module, spec), Tracer(training=False)))
    return structure.build(y.shape for y in outputs)


def trace(module: Module, spec: Any) -> Trace:
    symbols, visits = symbols_for(module, spec), list[Visit]()
    tracer, (leaves, structure) = Tracer(False, visits), flatten(symbols)
    outputs = flatten(_lowered(module, symbols, tracer))[0]
    keys = structure.keys if structure.kind is dict and len(structure.keys) == len(leaves) else [None] * len(leaves)
    names = [
        str(key or x.name or f"input {i}" if len(leaves) > 1 or x.name else "input")
        for i, (x, key) in enumerate(zip(leaves, keys, strict=True))
    ]
    counts = [
        sum(math.prod(p.shape) for p in module.parameters() if p.requires_grad is trains) for trains in (True, False)
    ]
    return Trace.of(dict(zip(names, tracer.graph.inputs[1:], strict=True)), visits, outputs, *counts)


def memory(module: Module, spec: Any, optimizer: Optimizer | None) -> MemoryReport:
    """Plan the real programs for two batch sizes, and read the line through them. No weight is filled."""
    symbols = symbols_for(module, spec)
    first = flatten(symbols)[0][0]
    batch = first.shape[0] if first.shape and not isinstance(first.shape[0], Size) else _USUAL_BATCH
    for x in flatten(symbols)[0]:
        if any(isinstance(size, Size) for size in x.shape[1:]):
            raise ValueError(f"memory needs numbers for all sizes but the batch, and got {x.shape}")

    def usage(training: bool) -> dict[str, Usage]:
        rows = max(batch, 2)
        near, far = (_bytes(module, symbols, n, (optimizer or Adam()) if training else None) for n in (rows, 2 * rows))
        slopes = {part: min(max(far[part] - near[part], 0), near[part]) / rows for part in near}
        return {part: Usage(round(near[part] - slope * rows), slope) for part, slope in slopes.items()}

    return MemoryReport(batch, usage(False), usage(True))


def _bytes(module: Module, symbols: Any, rows: int, optimizer: Optimizer | None) -> dict[str, int]:
    tracer, batch = Tracer(training=optimizer is not None), flatten(symbols)[0][0].shape[:1]
    y = _lowered(
        module,
        symbols,
        tracer,
        lambda x: (
            (rows, *x.shape[1:]) if x.shape and (x.shape[:1] == batch or isinstance(x.shape[0], Size)) else x.shape
        ),
    )
    tracer.graph.outputs, tracer.graph.has_fixed_weights = flatten(y)[0], optimizer is None
    graph, model_state = (
        optimize_forward(tracer.graph),
        sum(stored.nbytes for stored in set(module.named_state().values())),
    )
    slots = 0
    if optimizer is not None:
        seeds, parameters = [(y, graph.input(y.spec)) for y in graph.outputs if y.is_float], tracer.trainable()
        gradients = differentiate(graph, seeds, [graph.state[parameter.key] for parameter in parameters])
        trained = {parameter: gradient for parameter, gradient in zip(parameters, gradients, strict=True) if gradient}
        stand_in = optimizer.without_state()
        stand_in.add_updates(graph, tracer, trained)
        slots = sum(slot.nbytes for parameter in trained for slot in stand_in.slots(parameter) if slot)
    program = Program(commit_last(graph), defaultdict(lambda: np.empty(0)), default_engine().pool.threads)
    activations, gradients_alive = program.peak_bytes()
    return {
        "parameters": model_state,
        "gradients": gradients_alive,
        "optimizer": slots,
        "activations": activations + sum(region.nbytes for region in program.external),
        "workspace": program.arena_bytes + program.nbytes - activations - gradients_alive,
    }

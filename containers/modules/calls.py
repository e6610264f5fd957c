"""One-off calls of a module: inference, and a forward pass with its backward."""

import contextlib
import itertools
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from containers.graph.errors import ShapeError
from containers.graph.graph import Graph
from containers.graph.stored import WEIGHTS, Buffer, Parameter
from containers.graph.structures import Structure, arrays_of, as_numbers, flatten
from containers.graph.values import Array, Spec, Value
from containers.kernels.grid import round_up
from containers.kernels.machine import CACHE_LINE
from containers.modules.component import Component
from containers.modules.plans import INFERENCE_KEY, Plan, Plans, compiled
from containers.modules.tracing import Signature, Tracer
from containers.ops.control import Pause
from containers.passes.commit import commit_last
from containers.passes.delegate import delegate_branches
from containers.passes.differentiate import differentiate
from containers.passes.optimize import optimize_forward
from containers.passes.place import one_site_per_branch
from containers.passes.protect import keep_copies
from containers.passes.simplify import prune
from containers.runtime.frame import Frame, run
from containers.runtime.memory import BYTE
from parallel import Engine, default_engine

_ACCUMULATING = threading.Lock()


@dataclass
class _Forward(Plan):
    structure: Structure
    results: list[Spec]
    buffers: list[Buffer]  # those that the program may change


@dataclass
class _Pass(_Forward):
    inputs: Structure
    input_gradients: list[Spec | None]
    parameters: list[Parameter]  # all that it reads
    trained: list[tuple[Parameter, int]]  # those that get a gradient, and where that lies in one block
    gradient_bytes: int


def _traced(engine: Engine, module: Component, signature: Signature, training: bool) -> tuple[Tracer, Graph, Structure]:
    tracer = Tracer(training)
    tracer.graph.outputs, structure = flatten(tracer.lower(module, tracer.inputs(signature)))
    graph = one_site_per_branch(tracer.graph) if engine.is_remote else tracer.graph
    return tracer, commit_last(optimize_forward(graph)), structure


def _changed_buffers(graph: Graph, tracer: Tracer) -> list[Buffer]:
    changed = {node.inputs[position] for node in graph.nodes for position in node.op.mutates}
    return [s for s in tracer.stored.values() if isinstance(s, Buffer) and graph.state[s.key] in changed]


def _plan_inference(engine: Engine, module: Component, signature: Signature) -> _Forward:
    tracer, graph, structure = _traced(engine, module, signature, training=False)
    program = compiled(delegate_branches(prune(graph)), tracer, engine)
    return _Forward(program, structure, program.output_specs, _changed_buffers(graph, tracer))


def _plan_pass(engine: Engine, module: Component, signature: Signature, training: bool, input_grad: bool) -> _Pass:
    tracer, graph, structure = _traced(engine, module, signature, training)
    inputs, results, trainable = graph.inputs[1:], list(graph.outputs), tracer.trainable()
    graph.apply(Pause(len(results)))
    seeds = [(y, graph.input(y.spec)) for y in results if y.is_float]
    wanted: list[Value] = [x for x in inputs if x.is_float and input_grad] + [graph.state[p.key] for p in trainable]
    gradients = dict(zip(wanted, differentiate(graph, seeds, wanted), strict=True))
    graph.outputs += filter(None, gradients.values())

    buffers = [graph.state[key] for key, stored in tracer.stored.items() if isinstance(stored, Buffer)]
    program = compiled(keep_copies(delegate_branches(prune(graph)), [*inputs, *buffers]), tracer, engine)
    trained = [parameter for parameter in trainable if gradients[graph.state[parameter.key]]]
    *offsets, total = itertools.accumulate((round_up(p.storage().nbytes, CACHE_LINE) for p in trained), initial=0)
    return _Pass(
        program,
        structure,
        [y.spec for y in results],
        _changed_buffers(graph, tracer),
        signature.structure,
        [x.spec if gradients.get(x) else None for x in inputs],
        [stored for stored in tracer.stored.values() if isinstance(stored, Parameter)],
        list(zip(trained, offsets, strict=True)),
        total,
    )


def _changing(plan: _Forward, plans: Plans) -> contextlib.AbstractContextManager[Any]:
    """Passes that change buffers take turns, so that no change is lost."""
    return _changing_buffers(plan, plans) if plan.buffers else contextlib.nullcontext()


@contextlib.contextmanager
def _changing_buffers(plan: _Forward, plans: Plans) -> Any:
    with plans.lock:
        yield
    for buffer in plan.buffers if plans.holders else ():
        buffer.mark_written()


def infer(module: Component, x: Any, engine: Engine | None, out: Any) -> Any:
    plans = Plans.of(module)
    for holder in plans.holders:
        if engine is None and out is None and holder.holds_exactly(module):
            return holder.predict(x)
    engine, (arrays, structure) = engine or default_engine(), arrays_of(x, "the input")
    signature = Signature.of(arrays, structure)
    plan = plans.get(engine, _plan_inference, module, signature, key=signature)
    wanted = None if out is None else _checked_out(module, plan, out)
    direct = wanted if wanted and _can_write_directly(wanted, arrays) else None
    with _changing(plan, plans):
        results = run(plan.program, plans.host(engine), [INFERENCE_KEY, *arrays], direct)
    if wanted is None:
        return plan.structure.build(results)
    for buffer, result in zip(wanted, results, strict=True):
        if buffer is not result:
            buffer[...] = result
    return out


def _checked_out(module: Component, plan: _Forward, out: Any) -> list[Array]:
    buffers = plan.structure.leaves_of(out, "out")
    for buffer, (shape, dtype) in zip(buffers, plan.results, strict=True):
        if not isinstance(buffer, np.ndarray) or not buffer.flags.writeable:
            raise ValueError(f"{type(module).__name__}: out must be a writable NumPy array")
        if (buffer.shape, buffer.dtype) != (shape, dtype):
            raise ShapeError(
                f"{type(module).__name__}: out is {buffer.dtype} {buffer.shape}, but the result is {dtype} {shape}"
            )
    return buffers


def _can_write_directly(buffers: Sequence[Array], inputs: Sequence[Array]) -> bool:
    overlaps = any(np.may_share_memory(buffer, x) for buffer in buffers for x in inputs)
    return not overlaps and all(buffer.flags.carray for buffer in buffers)


def forward(
    module: Component, x: Any, training: bool, engine: Engine | None, input_grad: bool
) -> tuple[Any, "Backward"]:
    plans, engine, (arrays, structure) = Plans.of(module), engine or default_engine(), arrays_of(x, "the input")
    settings = Signature.of(arrays, structure), training, input_grad
    plan, host = plans.get(engine, _plan_pass, module, *settings, key=settings), plans.host(engine)
    results, frame = [host.empty(*spec) for spec in plan.results], Frame(plan.program, host)
    backward = Backward(type(module).__name__, plan, frame)
    with _changing(plan, plans):
        frame.advance([plans.next_key() if training else INFERENCE_KEY, *arrays], results)
    return plan.structure.build(results), backward


class Backward:
    """Call it once, with the output's gradient. It adds to each parameter's `.grad`, and returns the input's."""

    def __init__(self, name: str, plan: _Pass, frame: Frame) -> None:
        self._name, self._plan, self._frames, self._began_at = name, plan, [frame], WEIGHTS.now

    def __call__(self, dy: Any) -> Any:
        plan, upstream = self._plan, self._checked(dy)
        if WEIGHTS.now != self._began_at and any(p.written_at > self._began_at for p in plan.parameters):
            raise RuntimeError(f"{self._name}: the weights have changed since this forward pass; run forward again")
        try:
            frame = self._frames.pop()
        except IndexError:
            raise RuntimeError(f"{self._name}: this backward has been called already; run forward again") from None
        with contextlib.closing(frame):
            block = frame.host.empty((plan.gradient_bytes,), BYTE)
            inputs = [spec and frame.host.empty(*spec) for spec in plan.input_gradients]
            gradients = [np.ndarray(*parameter.spec, block, offset) for parameter, offset in plan.trained]
            frame.advance(upstream, [*(dx for dx in inputs if dx is not None), *gradients])
        with _ACCUMULATING:
            for (parameter, _), gradient in zip(plan.trained, gradients, strict=True):
                if parameter.grad is not None:
                    gradient += parameter.grad  # not the other way round: the caller may hold that array
                parameter.grad = gradient
        return plan.inputs.build(inputs)

    def _checked(self, dy: Any) -> list[Array]:
        upstream = []
        for leaf, (shape, dtype) in zip(
            self._plan.structure.leaves_of(dy, "the gradient"), self._plan.results, strict=True
        ):
            if dtype.kind == "f":
                upstream.append(as_numbers(leaf, "the gradient").astype(dtype, copy=False))
                if upstream[-1].shape != shape:
                    raise ShapeError(
                        f"{self._name}: the gradient has shape {upstream[-1].shape}, but the output has {shape}"
                    )
        return upstream

    def __del__(self) -> None:
        while self._frames:
            self._frames.pop().close()

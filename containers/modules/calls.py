"""One-off calls of a module: inference, and a forward pass with its backward."""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from containers.graph.errors import ShapeError
from containers.graph.gradients import BlockLayout, GradientBlock, SparseGradient, common_block
from containers.graph.graph import Graph, Origin, Rows
from containers.graph.stored import WEIGHTS, Buffer, Parameter, Stored, mark_written
from containers.graph.structures import Structure, as_numbers, flatten
from containers.graph.values import Array, Spec, Value
from containers.modules.component import Component
from containers.modules.plans import INFERENCE_KEY, Plan, Plans, compiled
from containers.modules.tracing import Signature, Tracer
from containers.ops.aliasing import Join, reshaped
from containers.ops.control import Pause
from containers.passes.commit import commit_last
from containers.passes.delegate import delegate_branches
from containers.passes.differentiate import as_dense, differentiate
from containers.passes.optimize import optimize_forward
from containers.passes.place import one_site_per_branch
from containers.passes.protect import keep_copies
from containers.passes.simplify import prune
from containers.runtime.frame import Frame, run
from parallel import Engine, engine_or_default

_AT_ONCE = contextlib.nullcontext()
_ACCUMULATING = threading.Lock()


@dataclass
class _Forward(Plan):
    structure: Structure
    results: list[Spec]
    buffers: list[Buffer]  # those that the program may change


@dataclass
class _Inference(_Forward):
    stored: list[Stored]
    checked_at: int = -1

    def notice_new_weights(self) -> None:
        """Have the program's prelude run again, if any weight may have changed."""
        if (now := WEIGHTS.now) != self.checked_at:
            if any(stored.loans for stored in self.stored):
                self.program.weights_stamp = WEIGHTS.tick()
            else:
                stamps = [max(stored.written_at, stored.returned_at) for stored in self.stored]
                self.program.weights_stamp, self.checked_at = max(stamps, default=0), now


@dataclass
class _Pass(_Forward):
    inputs: Structure
    input_gradients: list[Spec | None]
    parameters: list[Parameter]  # all that it reads
    layout: BlockLayout  # those whose gradients come as one block, after the inputs'
    is_random: bool
    others: list[tuple[Parameter, bool]]  # the rest that get one, and whether that is sparse


def _traced(
    engine: Engine, module: Component, signature: Signature, training: bool, has_fixed_weights: bool
) -> tuple[Tracer, Graph, Structure]:
    tracer = Tracer(training)
    tracer.graph.outputs, structure = flatten(tracer.lower(module, tracer.inputs(signature)))
    tracer.graph.has_fixed_weights = has_fixed_weights
    graph = one_site_per_branch(tracer.graph) if engine.is_remote else tracer.graph
    return tracer, commit_last(optimize_forward(graph)), structure


def _changed_buffers(graph: Graph, tracer: Tracer) -> list[Buffer]:
    changed = {node.inputs[position] for node in graph.nodes for position in node.op.mutates}
    return [s for s in tracer.stored.values() if isinstance(s, Buffer) and graph.state[s.key] in changed]


def _plan_inference(engine: Engine, module: Component, signature: Signature) -> _Inference:
    tracer, graph, structure = _traced(engine, module, signature, False, has_fixed_weights=not engine.is_remote)
    program = compiled(delegate_branches(prune(graph)), tracer, engine)
    return _Inference(
        program, structure, program.output_specs, _changed_buffers(graph, tracer), [*tracer.stored.values()]
    )


def _plan_pass(engine: Engine, module: Component, signature: Signature, training: bool, input_grad: bool) -> _Pass:
    tracer, graph, structure = _traced(engine, module, signature, training, has_fixed_weights=False)
    inputs, results, trainable = graph.inputs[1:], list(graph.outputs), tracer.trainable()
    graph.apply(Pause(len(results)))
    seeds = [(y, graph.input(y.spec)) for y in results if y.is_float]
    wanted: list[Value] = [x for x in inputs if x.is_float and input_grad] + [graph.state[p.key] for p in trainable]
    gradients = dict(zip(wanted, differentiate(graph, seeds, wanted), strict=True))
    graph.origin, graph.site = Origin(), 0
    graph.outputs += [as_dense(graph, dx, x) for x in inputs if (dx := gradients.get(x))]

    trained = {p: gradient for p in trainable if (gradient := gradients[graph.state[p.key]])}
    dense = {p: g for p, g in trained.items() if isinstance(g, Value) and g.dtype == trainable[0].dtype}
    others = {parameter: gradient for parameter, gradient in trained.items() if parameter not in dense}
    if dense:
        graph.outputs.append(graph.add(Join(0), *[reshaped(graph, g, (g.size,)) for g in dense.values()]))
    graph.outputs += [value for gradient in others.values() for value in flatten(gradient)[0]]

    buffers = [graph.state[key] for key, stored in tracer.stored.items() if isinstance(stored, Buffer)]
    return _Pass(
        compiled(keep_copies(delegate_branches(prune(graph)), [*inputs, *buffers]), tracer, engine),
        structure,
        [y.spec for y in results],
        _changed_buffers(graph, tracer),
        signature.structure,
        [x.spec if gradients.get(x) else None for x in inputs],
        [stored for stored in tracer.stored.values() if isinstance(stored, Parameter)],
        BlockLayout(list(dense)),
        tracer.random_key in graph.readers(),
        [(parameter, isinstance(gradient, Rows)) for parameter, gradient in others.items()],
    )


@contextlib.contextmanager
def _taking_turns(plan: _Forward, plans: Plans) -> Iterator[None]:
    """For passes that change buffers, so that no change is lost."""
    with plans.lock:
        yield
    mark_written(plan.buffers)


def infer(module: Component, leaves: list[Any], structure: Structure, engine: Engine | None, out: Any) -> Any:
    plans = Plans.of(module)
    for holder in plans.holders:
        if engine is None and out is None and holder.holds_exactly(module):
            return holder.predict(structure.build(leaves))
    engine, arrays = engine_or_default(engine), module.as_arrays(leaves)
    signature = Signature.of(arrays, structure)
    plan = plans.get(engine, _plan_inference, module, signature, key=signature)
    plan.notice_new_weights()
    wanted = None if out is None else _checked_out(module, plan, out)
    direct = wanted if wanted and _can_write_directly(wanted, arrays) else None
    with _taking_turns(plan, plans) if plan.buffers else _AT_ONCE:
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


def forward(module: Component, x: Any, training: bool, engine: Engine | None, input_grad: bool) -> tuple[Any, Backward]:
    plans, engine, (leaves, structure) = Plans.of(module), engine_or_default(engine), flatten(x)
    arrays = module.as_arrays(leaves)
    settings = Signature.of(arrays, structure), training, input_grad
    plan, host = plans.get(engine, _plan_pass, module, *settings, key=settings), plans.host(engine)
    results, frame = [host.empty(*spec) for spec in plan.results], Frame(plan.program, host)
    backward = Backward(type(module).__name__, plan, frame)
    with _taking_turns(plan, plans) if plan.buffers else _AT_ONCE:
        frame.advance([plans.next_key(training and plan.is_random), *arrays], results)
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
        try:
            arrays = [frame.host.empty(*spec) for spec in plan.program.output_specs[len(plan.results) :]]
            frame.advance(upstream, arrays)
        finally:
            frame.close()
        gradients = iter(arrays)
        inputs = [spec and next(gradients) for spec in plan.input_gradients]
        with _ACCUMULATING:
            if plan.layout.parameters:
                _accumulate_block(GradientBlock(next(gradients), plan.layout))
            for parameter, is_sparse in plan.others:
                gradient = next(gradients)
                _accumulate(
                    parameter, SparseGradient(gradient, next(gradients), parameter.shape) if is_sparse else gradient
                )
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


def _accumulate_block(block: GradientBlock) -> None:
    """Sums go into the new arrays, since the caller may hold the old."""
    parameters = block.layout.parameters
    reached = [parameter for parameter in parameters if parameter.held_gradient is not None]
    if (earlier := common_block(reached)) and earlier.layout.parameters == parameters:
        np.add(block.array, earlier.array, out=block.array)
    else:
        for parameter in reached:
            block.view_for(parameter)[...] += np.asarray(parameter.grad)
    for parameter in parameters:
        parameter.held_gradient = block


def _accumulate(parameter: Parameter, gradient: Array | SparseGradient) -> None:
    parameter.grad = gradient if parameter.grad is None else gradient + parameter.grad

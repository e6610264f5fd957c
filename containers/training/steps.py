"""The graph of one step, or of one batch of inference, over all workers."""

import enum
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from containers.graph.graph import Graph, Origin, Rows
from containers.graph.pieces import Piece
from containers.graph.stored import Buffer, Parameter, Stored
from containers.graph.structures import Structure, arrays_of, flatten
from containers.graph.values import FLOAT64, Array, Spec, Value
from containers.modules.loss import Term, row_total
from containers.modules.module import Module
from containers.modules.optimizer import Optimizer
from containers.modules.randomness import constant_fill
from containers.modules.tracing import Signature, Tracer
from containers.ops.aliasing import Join, reshaped
from containers.ops.broadcast import Sum
from containers.ops.convolution import Convolve
from containers.ops.elementwise import scaled
from containers.ops.losses import RequireFinite
from containers.ops.product import Product
from containers.passes.commit import commit_last
from containers.passes.differentiate import differentiate
from containers.passes.fragment import distribute
from containers.passes.optimize import optimize_forward
from containers.passes.place import Placement
from containers.passes.shard import Feed, Sharding, synchronize_gradients
from containers.passes.simplify import prune
from containers.planning.profile import Sketch
from containers.training.data import Batch
from containers.training.objective import Objective
from containers.training.updating import Pending, Updater


class Purpose(enum.Enum):
    STEP = enum.auto()
    ACCUMULATE = enum.auto()  # a step that keeps its gradients for a later one
    EVALUATE = enum.auto()
    PREDICT = enum.auto()


class Request(NamedTuple):
    """All that tells one program of a Trainer from another."""

    purpose: Purpose
    gives_output: bool
    x: Signature
    y: Signature | None = None
    weights: int | None = None  # how many
    pending: Pending | None = None  # if there are gradients from earlier steps

    @property
    def is_training(self) -> bool:
        return self.purpose in (Purpose.STEP, Purpose.ACCUMULATE)

    @property
    def rows(self) -> int:
        """Those of the last array, since ids in bags have a length of their own."""
        shapes = [shape for signature in (self.x, self.y) if signature for shape, _ in signature.specs if shape]
        return int(shapes[-1][0]) if shapes else 0

    def with_rows(self, rows: int) -> Request:
        def resized(signature: Signature) -> Signature:
            specs = [
                (shape and (shape[0] * rows // (self.rows or 1), *shape[1:]), kind) for shape, kind in signature.specs
            ]
            return signature._replace(specs=tuple(specs))

        return self._replace(x=resized(self.x), y=self.y and resized(self.y), weights=self.weights and rows)


@dataclass
class Recipe:
    """What a Trainer was told."""

    model: Module
    objective: Objective
    optimizers: Sequence[Optimizer]
    clip_grad_norm: float | None
    sync_batch_norm: bool
    halves: bool = False  # float32 activations and gradients, between hosts
    accumulators: dict[Parameter, Buffer] = field(default_factory=dict)

    def accumulator(self, parameter: Parameter) -> Buffer:
        return self.accumulators.setdefault(parameter, Buffer.planned(parameter.spec, constant_fill(0)))

    def request(
        self, purpose: Purpose, gives_output: bool, batch: Batch, pending: Pending | None = None
    ) -> tuple[Request, list[Array]]:
        """With the batch's arrays, in the order of the graph's inputs."""
        arrays, structure = arrays_of(batch.x, "the input")
        x, y, weights = Signature.of(arrays, structure), None, None
        if purpose is not Purpose.PREDICT:
            targets, structure = arrays_of(self.objective.targets(batch.y), "the target")
            y, arrays = Signature.of(targets, structure), arrays + targets
        if batch.weights is not None:
            arrays.append(np.array(batch.weights, np.float64))
            weights = len(arrays[-1])
        return Request(purpose, gives_output, x, y, weights, pending), arrays

    def groups(self) -> list[set[Parameter]]:
        """Each optimizer's parameters."""
        groups = [optimizer.chosen(self.model) for optimizer in self.optimizers]
        for name, parameter in self.model.named_parameters():
            if len(takers := [o for o, own in zip(self.optimizers, groups, strict=True) if parameter in own]) > 1:
                raise ValueError(f"'{name}' is in the params of both {takers[0]!r} and {takers[1]!r}")
            if parameter.requires_grad and not takers:
                raise ValueError(f"'{name}' is in no optimizer's params; add it to one, or freeze it")
        return groups


@dataclass
class Blueprint:
    """Inputs: the random key, x, y, the weights, what is pending, each optimizer's clock, and the `feeds`.

    Outputs: a vector of figures, any output of the model, then the sparse gradients to keep. The figures are how much
    the batch counts among accumulated ones, the losses, and their totals.
    """

    graph: Graph
    feeds: dict[Value, Feed]
    stored: dict[int, Stored]
    structure: Structure  # of the model's output
    trained: list[tuple[Parameter, ...]] = field(default_factory=list)  # by each optimizer
    sparse: list[Piece] = field(default_factory=list)


class Traced(NamedTuple):
    """The graph's outputs are the figures, each trained output with its gradient, then all outputs."""

    tracer: Tracer
    sketch: Sketch
    structure: Structure
    figures: int
    seeds: list[Value]


def trace_step(recipe: Recipe, request: Request) -> Traced:
    tracer = Tracer(training=request.is_training)
    output, graph = tracer.lower(recipe.model, tracer.inputs(request.x)), tracer.graph
    outputs, structure = flatten(output)
    figures, seeds = _trace_losses(recipe.objective, request, tracer, output) if request.y else ([], [])
    graph.outputs, graph.has_fixed_weights = [*figures, *itertools.chain(*seeds), *outputs], not tracer.training
    groups = zip(recipe.optimizers, recipe.groups(), strict=True)
    takers = {parameter: optimizer for optimizer, group in groups for parameter in group}
    sketch = Sketch(graph, outputs, request.rows, {parameter: takers[parameter] for parameter in tracer.trainable()})
    return Traced(tracer, sketch, structure, len(figures), [y for y, _ in seeds])


def draw_up(recipe: Recipe, request: Request, place: Callable[[Sketch], Placement]) -> Blueprint:
    tracer, sketch, structure, figure_count, trained_outputs = trace_step(recipe, request)
    placement, reached = place(sketch), _reaching(tracer.graph, trained_outputs)
    optimized, lead = optimize_forward(distribute(tracer.graph, placement)), placement.lead
    kept = iter(optimized.outputs)
    figures, seeds = [next(kept) for _ in range(figure_count)], [(next(kept), next(kept)) for _ in trained_outputs]

    sharding = Sharding(optimized, placement, sketch.rows, recipe.sync_batch_norm)
    graph, blueprint = sharding.graph, Blueprint(sharding.graph, sharding.feeds, tracer.stored, structure)
    graph.origin = Origin()
    if figures:
        numbers = [reshaped(graph.at(lead), sharding.whole(figure, lead), (1,)) for figure in figures]
        graph.outputs.append(graph.at(lead).add(Join(0), *numbers))
    graph.outputs += [sharding.whole(y, lead) for y in kept if request.gives_output]
    if tracer.training:
        for head, loss in zip(recipe.objective.heads, figures[1:], strict=False):
            graph.origin = Origin(type(head.loss).__name__, head.name)
            for site, term in sharding.terms(loss):
                graph.at(site).apply(RequireFinite("the loss"), term)
        _require_finite_data(graph)
        trainable = [parameter for parameter in tracer.trainable() if tracer.read(parameter) in reached]
        pairs = [pair for y, slope in seeds for pair in sharding.seeds(y, slope)]
        updater = Updater(sharding, placement, tracer.stored, _gradients(graph, placement, pairs, trainable))
        _add_updates(recipe, request, updater, figures[0], blueprint)
    blueprint.graph = prune(commit_last(graph, placement.workers))
    return blueprint


def _trace_losses(
    objective: Objective, request: Request, tracer: Tracer, output: object
) -> tuple[list[Value], list[tuple[Value, Value]]]:
    """The figures, and each output that is trained with its gradient."""
    assert request.y
    graph, targets = tracer.graph, tracer.inputs(request.y)
    weights = None if request.weights is None else graph.input(Spec((request.weights,), FLOAT64))
    traced, seeds = objective.trace(tracer, output, targets, weights), []
    terms: list[Term] = [term for _, term in traced]
    for head, (own, term) in zip(objective.heads, traced, strict=True):
        if head.weight and tracer.training:
            pairs = zip(flatten(own)[0], term.slopes, strict=True)
            seeds += [(y, scaled(graph, slope, head.weight)) for y, slope in pairs]
    count = terms[0].total if len(terms) == 1 else row_total(graph, Value((request.rows,), FLOAT64), weights)
    return [count, *(term.value for term in terms), *(term.total for term in terms)], seeds


def _require_finite_data(graph: Graph) -> None:
    """An infinite input may leave the loss finite, as behind a Tanh, but never the gradient of the weights it meets."""
    weighted, checked = set(graph.state.values()), set[tuple[Value, int]]()
    for node in list(graph.nodes):
        if weighted.isdisjoint(node.operands):
            continue
        weighted.update(node.outputs)
        x = node.operands[0]
        if isinstance(node.op, Product | Convolve) and x not in weighted and (x, node.site) not in checked:
            checked.add((x, node.site))
            graph.beside(node).apply(RequireFinite("the sum of an input"), graph.add(Sum(tuple(range(x.rank))), x))


def _reaching(graph: Graph, ends: Sequence[Value]) -> set[Value]:
    """This is asked before siblings merge, after which one that reaches no loss would get a gradient of zeros."""
    reaching = set(ends)
    for node in reversed(graph.nodes):
        if not reaching.isdisjoint(node.outputs):
            reaching.update(node.operands)
    return reaching


def _gradients(
    graph: Graph, placement: Placement, seeds: list[tuple[Value, Value]], parameters: list[Parameter]
) -> dict[Parameter, dict[Piece, Value | Rows]]:
    """What each piece of each parameter gets where it lies."""
    pieces = [(parameter, piece) for parameter in parameters for piece in placement.homes[parameter.key]]
    found = differentiate(graph, seeds, [graph.state[piece] for _, piece in pieces], [p.site for _, p in pieces])
    synchronize_gradients(graph)
    gradients: dict[Parameter, dict[Piece, Value | Rows]] = {}
    for (parameter, piece), gradient in zip(pieces, found, strict=True):
        if gradient:
            gradients.setdefault(parameter, {})[piece] = gradient
    return gradients


def _add_updates(recipe: Recipe, request: Request, updater: Updater, count: Value, blueprint: Blueprint) -> None:
    groups = recipe.groups()
    if request.purpose is Purpose.ACCUMULATE:
        if recipe.clip_grad_norm is not None:
            updater.clip_factors(recipe.clip_grad_norm)  # for its check, since a NaN that was kept would stay for good
        blueprint.sparse = updater.set_aside(recipe.accumulator, count)
        return
    if request.pending is not None:
        updater.take_up(recipe.accumulator, count, request.pending)
    scales = {} if recipe.clip_grad_norm is None else updater.clip_factors(recipe.clip_grad_norm)
    for optimizer, group in zip(recipe.optimizers, groups, strict=True):
        blueprint.trained.append(tuple(parameter for parameter in updater.parameters if parameter in group))
        updater.update(optimizer, blueprint.trained[-1], scales)

"""From a Trainer's `strategy` and `placement` to a `Placement`, and the reasons for it."""

import functools
from collections.abc import Mapping

import numpy as np

from containers.graph.values import HOST
from containers.modules.inspection import trace
from containers.modules.settings import whole
from containers.modules.symbols import Input
from containers.passes.place import EVERYWHERE, Placement
from containers.planning.draft import SPLIT, Plan
from containers.planning.explanation import Explanation
from containers.planning.hardware import Call, Cluster, Machine, measure
from containers.planning.profile import Profile, Sketch, profile_of
from containers.planning.search import STRATEGIES, Planner
from containers.reports.table import size_text
from containers.training.steps import Recipe, Request, trace_step
from parallel import CapacityError, Engine, host_memory, process_memory


class Strategy:
    def __init__(self, name: str, pins: Mapping[str, int], engine: Engine, recipe: Recipe) -> None:
        if name not in (names := ["auto", *STRATEGIES]):
            raise ValueError(f"strategy must be one of {names}, not {name!r}")
        if not isinstance(pins, Mapping):
            raise TypeError(f"placement is a dict from module paths to workers, not {pins!r}")
        for path, worker in pins.items():
            recipe.model.get_submodule(path)
            if whole(f"the worker of '{path}'", worker, 0) >= engine.workers:
                raise ValueError(f"placement puts '{path}' on worker {worker}, but there are {engine.workers} workers")
        self._name, self._engine, self._recipe = name, engine, recipe
        self._given_pins = dict(pins)
        self._request: Request | None = None  # that the placement is for

    def start_over(self, sites: int) -> None:
        """Pins to workers that there no longer are wrap around. Threads share one site."""
        self._sites, self._pins = sites, {path: worker % sites for path, worker in self._given_pins.items()}
        self.placement: Placement | None = None
        self._machines: list[Machine] = []

    def place(self, call: Call, request: Request, sketch: Sketch) -> Placement:
        if self.placement is None:
            if (first := self._request) and first.is_training and request.is_training and first.rows != request.rows:
                request = request.with_rows(first.rows)  # the workers may have changed just before a short batch
                sketch = trace_step(self._recipe, request).sketch
            self._pin_beside_devices(call, sketch)
            self._request, self._profile = request, functools.cache(functools.partial(profile_of, sketch, self._pins))
            if self._engine.is_remote:
                self.placement = self._planner(call, self._profile()).best(self._name).placement
            else:
                self._require_room(sketch)
                shards = self._engine.workers if SPLIT in STRATEGIES.get(self._name, ()) else 1
                self.placement = Placement([0] * shards, [1] * shards, EVERYWHERE if shards > 1 else 0, self._pins)
        return self.placement

    def _pin_beside_devices(self, call: Call, sketch: Sketch) -> None:
        """Children that need a GPU are dealt out among the workers that have one."""
        children = {node.origin.path: node.op.device for node in sketch.graph.nodes if node.op.device != HOST}
        answers = {device: call("has_device", [(device,)] * self._sites) for device in set(children.values())}
        pinned = Placement(pins=dict(self._pins))
        for turn, (path, device) in enumerate(children.items()):
            able, pin = [worker for worker, has_it in enumerate(answers[device]) if has_it], pinned.pin_of(path)
            if not able or (pin is not None and pin not in able):
                lack = f"worker {pin}, where placement puts it, has none" if able else f"{self._engine!r} has none"
                raise CapacityError(f"'{path}' needs the device '{device}', but {lack}; on Ray, reserve it with gpus=")
            self._pins[path] = able[turn % len(able)] if pin is None else pin

    def _require_room(self, sketch: Sketch) -> None:
        """Threads need no plan, but a model that cannot fit must be refused before it is filled."""
        needed = sum(p.nbytes * (own.slot_count + (not p.is_filled)) for p, own in sketch.optimizers.items())
        if needed > (room := min(process_memory(), host_memory())):
            name, largest = max(self._recipe.model.named_parameters(), key=lambda entry: entry[1].nbytes)
            raise CapacityError(
                f"the model's weights and optimizer state take {size_text(needed)}, but this process has"
                f" {size_text(room)}; the largest is '{name}' with {size_text(largest.nbytes)}. Spread it over workers"
            )

    def _planner(self, call: Call, profile: Profile) -> Planner:
        self._machines = self._machines or measure(call, self._sites, self._engine.is_remote)
        return Planner(profile, self._machines, self._pins, *self._exchanges(), self._engine.is_remote)

    def _exchanges(self) -> tuple[bool, bool]:
        """Whether batch norms share their statistics, and whether values are halved."""
        recipe = self._recipe
        return recipe.sync_batch_norm, recipe.halves and all(p.dtype == np.float32 for p in recipe.model.parameters())

    def explain(self, call: Call) -> Explanation:
        """Of the placement that is in use."""
        request = self._first_request()
        placement = self.placement or self.place(call, request, trace_step(self._recipe, request).sketch)
        plan = (planner := self._planner(call, self._profile())).best(self._name)
        plan.placement = placement
        return self._explanation(repr(self._engine), planner, plan, request)

    def what_if(self, call: Call, cluster: Cluster | None, request: Request | None, rows: int | None) -> Explanation:
        """Of the best placement for another cluster, another batch, or another number of rows."""
        if not isinstance(cluster, Cluster | None):
            raise TypeError(f"expected a Cluster, such as Cluster(nodes=8, gbits=10), but got {cluster!r}")
        request = request or self._first_request()
        request = request if rows is None else request.with_rows(rows)
        if not request.rows:
            raise ValueError("there is nothing to predict for a batch of no rows")
        profile = profile_of(trace_step(self._recipe, request).sketch, {} if cluster else self._pins)
        if cluster is None:
            planner = self._planner(call, profile)
            return self._explanation(repr(self._engine), planner, planner.best(self._name), request)
        planner = Planner(profile, cluster.machines(), {}, *self._exchanges())
        return self._explanation(f"The best plan for {cluster}", planner, planner.best("auto"), request)

    def _first_request(self) -> Request:
        if self._request is None:
            raise RuntimeError("the placement is known from the first batch on; take a step, or pass batch=(x, y)")
        return self._request

    def _explanation(self, title: str, planner: Planner, plan: Plan, request: Request) -> Explanation:
        spec = request.x.structure.build(Input(*own) for own in request.x.specs)
        names = {parameter.key: name for name, parameter in self._recipe.model.named_parameters()}
        return Explanation.of(title, planner, plan, names, lambda: trace(self._recipe.model, spec))

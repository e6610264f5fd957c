"""The part of a Ray cluster that an engine's workers have."""

import contextlib
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from parallel.errors import CapacityError
from parallel.ray_seats import Seat, Seating, nodes_of

_PRIVATE_SHARE = 0.001  # of a CPU per worker: on the local machine the user's counts rule, as with processes


@dataclass
class Reservation:
    seating: Seating
    threads: int
    task_cpus: float  # what a task takes of its bundle; 0 where the caller holds all of that


@dataclass
class Wish:
    workers: int | None
    threads: int | None
    least: int
    gpus: float
    extras: Mapping[str, float]  # per worker, beside CPUs and GPUs

    def reserve(self, is_private: bool, timeout: float, undo: contextlib.ExitStack) -> Reservation:
        import ray

        if (group := ray.util.get_current_placement_group()) is not None:
            return self._within(group)
        nodes = self._able_nodes()
        workers, threads = self._counts([resources["CPU"] for resources in nodes.values()])
        cpus = _PRIVATE_SHARE if is_private else threads
        with_gpus = self.workers or max(sum(map(self._has_gpus, nodes.values())), 1)
        bundles = [self._bundle(cpus, index < with_gpus) for index in range(workers)]
        if not (group := _placement_group(undo, bundles, strategy="SPREAD")).wait(timeout):
            total, free = ray.cluster_resources(), ray.available_resources()
            asked = ", ".join(f"{sum(own.get(name, 0) for own in bundles):g} {name}" for name in bundles[0])
            offered = ", ".join(f"{total.get(name, 0):g} {name} ({free.get(name, 0):g} free)" for name in bundles[0])
            raise CapacityError(
                f"{workers} workers of {threads} threads need {asked}, each worker on one node, but after"
                f" {timeout:g} s the cluster has {offered}; ask for less, or raise timeout= if it can grow"
            )
        reseat = list if self.workers else functools.partial(self._one_per_node, group, cpus, undo)
        return Reservation(Seating(group, list(range(workers)), self.least, reseat), threads, cpus)

    def _bundle(self, cpus: float, with_gpus: bool) -> dict[str, float]:
        return {"CPU": cpus, **({"GPU": self.gpus} if with_gpus and self.gpus else {}), **self.extras}

    def _has_gpus(self, resources: Mapping[str, float]) -> bool:
        return resources.get("GPU", 0) >= self.gpus

    def _able_nodes(self) -> dict[str, dict[str, float]]:
        import ray

        return {
            own["NodeID"]: own["Resources"] for own in ray.nodes() if own["Alive"] and self._cpus_of(own["Resources"])
        }

    def _one_per_node(self, first: Any, cpus: float, undo: contextlib.ExitStack, seats: list[Seat]) -> list[Seat]:
        """Ray gives new nodes to the first group's homeless seats. Each further node gets a group of its own."""
        nodes = {node: resources for node, resources in self._able_nodes().items() if resources["CPU"] >= cpus}
        seats, taken = [seat for seat in seats if seat.group is first or seat.node in nodes], nodes_of(first).values()
        for node, resources in nodes.items():
            if len(seats) < len(nodes) and node not in taken and all(seat.node != node for seat in seats):
                bundle = self._bundle(cpus, self._has_gpus(resources))
                group = _placement_group(undo, [bundle], bundle_label_selector=[{"ray.io/node-id": node}])
                seats.append(Seat(group, 0, node))
        return seats

    def _within(self, group: Any) -> Reservation:
        """A Tune trial runs in the first bundle of its group. Workers get the others, or else share that one."""
        own, *others = map(self._cpus_of, group.bundle_specs)
        capacities = [0, *others] if any(others) else [own]
        workers, threads = self._counts(capacities)
        turns = range(1, int(max(capacities) // threads) + 1)
        bundles = [index for turn in turns for index, cpus in enumerate(capacities) if cpus >= turn * threads]
        if len(bundles) < workers:
            raise CapacityError(
                f"{workers} workers of {threads} threads need {workers * threads} CPU, but this trial's placement"
                f" group has {sum(capacities):g} for them in {group.bundle_specs}; see tune.with_resources"
            )
        return Reservation(Seating(group, bundles[:workers], self.least), threads, threads if any(others) else 0)

    def _cpus_of(self, resources: Mapping[str, float]) -> float:
        """Those of a node or bundle, if that could hold a worker."""
        fits = all(resources.get(name, 0) >= amount for name, amount in {"CPU": 1, **self.extras}.items())
        return resources["CPU"] if fits and (self._has_gpus(resources) or not self.workers) else 0

    def _counts(self, capacities: list[float]) -> tuple[int, int]:
        """By default, a worker for each capacity, and the most threads that each of them can have."""
        workers = self.workers or max(sum(map(bool, capacities)), self.least)
        options = range(int(max(capacities, default=1)), 0, -1)
        fitting = (threads for threads in options if sum(cpus // threads for cpus in capacities) >= workers)
        return workers, self.threads or next(fitting, 1)


def _placement_group(undo: contextlib.ExitStack, bundles: list[dict[str, float]], **options: Any) -> Any:
    import ray

    group = ray.util.placement_group(bundles, **options)
    undo.callback(lambda: ray.is_initialized() and ray.util.remove_placement_group(group))
    return group

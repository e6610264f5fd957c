"""The part of a Ray cluster that an engine's workers have."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from parallel.errors import CapacityError

_PRIVATE_SHARE = 0.001  # of a CPU per worker: on the local machine the user's counts rule, as with processes


@dataclass
class Reservation:
    group: Any  # a placement group
    bundles: list[int]  # each worker's
    threads: int
    task_cpus: float  # what a task takes of its bundle; 0 where the caller holds all of that

    def strategy(self, worker: int | None) -> Any:
        """For a task or actor on that worker, or on any."""
        from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

        return PlacementGroupSchedulingStrategy(self.group, -1 if worker is None else self.bundles[worker])


@dataclass
class Wish:
    workers: int | None
    threads: int | None
    extras: Mapping[str, float]  # per worker, beside CPUs

    def reserve(self, is_private: bool, timeout: float, undo: contextlib.ExitStack) -> Reservation:
        import ray

        if (group := ray.util.get_current_placement_group()) is not None:
            return self._within(group)
        capacities = [self._cpus_of(node["Resources"]) for node in ray.nodes() if node["Alive"]]
        workers, threads = self._counts(capacities)
        bundle = {"CPU": _PRIVATE_SHARE if is_private else threads, **self.extras}
        group = ray.util.placement_group([bundle] * workers, "SPREAD")
        undo.callback(lambda: ray.is_initialized() and ray.util.remove_placement_group(group))
        if not group.wait(timeout):
            total, free = ray.cluster_resources(), ray.available_resources()
            asked = ", ".join(f"{amount * workers:g} {name}" for name, amount in bundle.items())
            offered = ", ".join(f"{total.get(name, 0):g} {name} ({free.get(name, 0):g} free)" for name in bundle)
            raise CapacityError(
                f"{workers} workers of {threads} threads need {asked}, each worker on one node, but after"
                f" {timeout:g} s the cluster has {offered}; ask for less, or raise timeout= if it can grow"
            )
        nodes, here = (
            ray.util.placement_group_table(group)["bundles_to_node_id"],
            ray.get_runtime_context().get_node_id(),
        )
        nearest_first = sorted(range(workers), key=lambda index: nodes[index] != here)
        return Reservation(group, nearest_first, threads, bundle["CPU"])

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
        return Reservation(group, bundles[:workers], threads, threads if any(others) else 0)

    def _cpus_of(self, resources: Mapping[str, float]) -> float:
        """Those of a node or bundle, if that could hold a worker."""
        fits = all(resources.get(name, 0) >= amount for name, amount in {"CPU": 1, **self.extras}.items())
        return resources["CPU"] if fits else 0

    def _counts(self, capacities: list[float]) -> tuple[int, int]:
        """By default, a worker for each capacity, and the most threads that each of them can have."""
        workers = self.workers or max(sum(map(bool, capacities)), 1)
        options = range(int(max(capacities, default=1)), 0, -1)
        fitting = (threads for threads in options if sum(cpus // threads for cpus in capacities) >= workers)
        return workers, self.threads or next(fitting, 1)

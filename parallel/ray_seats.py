"""The places that an engine has reserved for workers, as nodes are lost and others join."""

import time
from collections.abc import Callable, Collection
from typing import Any

from parallel.errors import CapacityError
from parallel.ray_calls import finished, remote
from parallel.ray_worker import visible_gpus

_LOOK_SECONDS = 1  # between looks for new nodes, however short the epochs are


def _node_here() -> str:
    import ray

    return str(ray.get_runtime_context().get_node_id())


def nodes_of(group: Any) -> dict[int, str]:
    import ray

    return dict(ray.util.placement_group_table(group)["bundles_to_node_id"])


class Seat:
    """A bundle of a placement group. Ray moves that to another node, if it can, when it has given up its own."""

    def __init__(self, group: Any, bundle: int, node: str) -> None:
        import ray

        self.group, self.bundle, self.node = group, bundle, node
        # A Tune trial holds all of its own bundle, so a worker there can only be shown the same GPUs.
        is_callers = bundle == 0 and group == ray.util.get_current_placement_group()
        self.gpus: float = 0 if is_callers else group.bundle_specs[bundle].get("GPU", 0)
        self.lent_gpus = visible_gpus() if is_callers else ""
        self.question: Any = None

    def strategy(self, anywhere_in_group: bool = False) -> Any:
        from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

        return PlacementGroupSchedulingStrategy(self.group, -1 if anywhere_in_group else self.bundle)

    def run(self, function: Callable[..., Any], *arguments: Any, gpus: float = 0) -> Any:
        return (
            remote(function).options(num_cpus=0, num_gpus=gpus, scheduling_strategy=self.strategy()).remote(*arguments)
        )

    def ask(self) -> None:
        import ray

        if self.question:
            ray.cancel(self.question)
        self.question = self.run(_node_here)

    def has_answered(self) -> bool:
        import ray

        if self.question and finished([self.question]):
            try:
                self.node, self.question = ray.get(self.question), None
            except ray.exceptions.RayError:
                self.ask()
        return self.question is None


Reseating = Callable[[list[Seat]], list[Seat]]  # given all seats, the seats that there should be now


class Seating:
    """A seat is in use if it has answered a task. Ray takes much longer to give up a silent node."""

    def __init__(self, group: Any, bundles: list[int], least: int, reseat: Reseating = list) -> None:
        placed, self._here = nodes_of(group), _node_here()
        self._seats = [Seat(group, bundle, placed[bundle]) for bundle in bundles]
        self._least, self._reseat = least, reseat
        self._nodes, self._looked_at = _living_nodes(), time.monotonic()
        self._take_answers()

    def _take_answers(self) -> None:
        self.in_use = sorted(filter(Seat.has_answered, self._seats), key=lambda seat: seat.node != self._here)

    def is_intact(self) -> bool:
        placed = {group: nodes_of(group) for group in {seat.group for seat in self.in_use}}
        return all(placed[seat.group][seat.bundle] == seat.node for seat in self.in_use)

    def muster(self, patience: float, timeout: float) -> None:
        """After a loss, find out who is left. It waits up to `timeout` seconds for enough of them."""
        deadline, self._nodes = time.monotonic() + timeout, _living_nodes()
        self._ask(self._seats, patience, [seat for seat in self.in_use if seat.node in self._nodes])
        while len(self.in_use) < self._least and time.monotonic() < deadline:
            time.sleep(_LOOK_SECONDS)
            self.welcome(patience)
        if len(self.in_use) < self._least:
            raise CapacityError(
                f"after {timeout:g} s, {len(self.in_use)} workers are left, and min_workers is {self._least}"
            )

    def welcome(self, patience: float) -> None:
        """Take up the nodes that have joined, and those that answer again."""
        if time.monotonic() - self._looked_at < _LOOK_SECONDS:
            return
        known, self._nodes, self._looked_at = self._nodes, _living_nodes(), time.monotonic()
        if self._nodes - known:
            self._seats = self._reseat(self._seats)
            self._ask(absent := [seat for seat in self._seats if seat not in self.in_use], patience, absent)
        self._take_answers()

    def _ask(self, seats: list[Seat], patience: float, awaited: Collection[Seat]) -> None:
        for seat in seats:
            seat.ask()
        finished([seat.question for seat in seats if seat in awaited], patience)
        self._take_answers()


def _living_nodes() -> set[str]:
    import ray

    return {node["NodeID"] for node in ray.nodes() if node["Alive"]}

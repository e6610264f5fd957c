"""Running a Ray Dataset's plan: in order, quietly, in bounded memory, and on the CPUs that the engine has reserved.

Ray Data has no public way to do these for one Dataset, or to stop it from another thread, so this uses its insides.
"""

import contextlib
import copy
import logging
import threading
from collections.abc import Iterator
from typing import Any

from parallel import CapacityError

_UNPLACEABLE = ("Aggregate", "Join", "Repartition", "Sort", "Zip")  # their tasks ignore any scheduling strategy
_READ_AHEAD_BYTES = 256 * 2**20  # left alone, Ray Data may fill half of the cluster's object stores


def require_ray(name: str) -> None:
    import ray

    if not ray.is_initialized():  # Ray Data would start one, with Ray's own defaults
        raise RuntimeError(f"{name} is a Ray Dataset, but Ray is not running: create and use it inside `with Ray():`")


def require_room(dataset: Any, name: str, strategy: Any) -> None:
    """Refuse a plan that would wait for ever for a CPU outside the engine's reservation."""
    import ray

    steps = [type(step).__name__ for step in dataset._logical_plan.dag.post_order_iter()]
    if strategy is not None and (stuck := [step for step in steps if step in _UNPLACEABLE]):
        reserved = sum(bundle["CPU"] for bundle in strategy.placement_group.bundle_specs)
        if ray.cluster_resources()["CPU"] - reserved < 1:
            raise CapacityError(
                f"the {stuck[0]} step of {name} needs a CPU of its own, but the engine has reserved all {reserved:g};"
                " leave one free with Ray(workers=..., threads=...), or write the result to files beforehand"
            )


class Execution:
    """One run of a copy of the plan. Any thread may close it."""

    def __init__(self, dataset: Any, strategy: Any) -> None:
        self._dataset = dataset.copy(dataset, _deep_copy=True)
        context, plan = self._dataset.context, self._dataset._logical_plan
        context.enable_progress_bars = False
        options = context.execution_options
        options.preserve_order = True
        if options.resource_limits.object_store_memory == float("inf"):
            options.resource_limits = options.resource_limits.copy(object_store_memory=_READ_AHEAD_BYTES)
        if strategy is not None:
            vars(context).update(scheduling_strategy=strategy, scheduling_strategy_large_args=strategy)
            plan._dag = plan.dag._apply_transform(lambda step: _placed(step, strategy))
        self._lock, self._undo, self._is_closed = threading.Lock(), contextlib.ExitStack(), False

    def blocks(self) -> Iterator[Any]:
        import ray

        with self._lock:
            if self._is_closed:
                return
            self._undo.enter_context(_quiet())
            executor = self._dataset._create_executor()
            self._undo.callback(_stop, executor)
            bundles = self._dataset._build_bundle_iterator(executor)
        for bundle in bundles:
            yield from map(ray.get, bundle.block_refs)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._undo.close()


def _stop(executor: Any) -> None:
    from ray._private import auto_init_hook

    executor.shutdown(force=False)
    if executor.is_alive():  # blocked in a long step; should it outlive Ray, its next call would start a default one
        auto_init_hook.enable_auto_connect = False


def _placed(step: Any, strategy: Any) -> Any:
    """A read has kept the strategy of the moment when it was declared, and a shuffle ignores the context's."""
    if not hasattr(step, "ray_remote_args"):
        return step
    placed = copy.copy(step)
    vars(placed)["ray_remote_args"] = step.ray_remote_args | {"scheduling_strategy": strategy}
    return placed


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Only errors reach the console. Ray Data's log files still get everything."""

    def is_error(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.ERROR

    with contextlib.ExitStack() as undo:
        for handler in logging.getLogger("ray.data").handlers:
            if isinstance(handler, logging.StreamHandler):
                handler.addFilter(is_error)
                undo.callback(handler.removeFilter, is_error)
        yield

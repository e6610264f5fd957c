"""Running a Ray Dataset's plan. All that depends on the insides of Ray Data 2.61 is here."""

from collections.abc import Iterator
from typing import Any


def require_ray(name: str) -> None:
    import ray

    if not ray.is_initialized():  # Ray Data would start one, with Ray's own defaults
        raise RuntimeError(f"{name} is a Ray Dataset, but Ray is not running: create and use it inside `with Ray():`")


class Execution:
    def __init__(self, dataset: Any, strategy: Any) -> None:
        self._dataset = dataset.copy(dataset, _deep_copy=True)
        context = self._dataset.context
        context.execution_options.preserve_order = True
        context.enable_progress_bars = context.print_on_execution_start = False
        self._executor = self._dataset._create_executor()

    def blocks(self) -> Iterator[Any]:
        import ray

        for bundle in self._dataset._build_bundle_iterator(self._executor):
            yield from map(ray.get, bundle.block_refs)

    def close(self) -> None:
        self._executor.shutdown(force=False)

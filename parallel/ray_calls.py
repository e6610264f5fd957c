"""Calling into Ray."""

import functools
from typing import Any

from parallel.errors import WorkerError


@functools.cache
def remote(definition: Any) -> Any:
    import ray

    return ray.remote(definition)


def fetch(reference: Any, worker: int) -> Any:
    import ray

    try:
        return ray.get(reference)
    except ray.exceptions.RayError as error:
        raise WorkerError(f"worker {worker} was lost: {str(error).splitlines()[0]}") from error


def finished(references: list[Any], timeout: float = 0) -> list[Any]:
    """Those that are, once all are or that many seconds have passed."""
    import ray

    return list(ray.wait(references, num_returns=len(references), timeout=timeout)[0]) if references else []

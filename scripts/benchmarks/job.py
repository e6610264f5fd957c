"""What every contender is given."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from .description import Case

# Does one unit of work on the batch of that number, and returns its loss or output.
Step = Callable[[int], Any]

# The counts share no factor, so inputs keep meeting new labels, and no model learns its way to zero gradients.
_INPUTS, _LABELS = 16, 61


@dataclass(frozen=True)
class Job:
    case: Case
    folder: Path  # holds the weights
    cores: int
    rank: int = 0
    ranks: int = 1
    carried: dict[str, np.ndarray] | None = None  # the weights, for a host that cannot see the folder

    def portable(self) -> Job:
        return replace(self, carried=self.weights())

    def save_weights(self, state: dict[str, np.ndarray]) -> None:
        np.savez(self.folder / "weights.npz", **state)

    def weights(self) -> dict[str, np.ndarray]:
        if self.carried is not None:
            return {name: array.copy() for name, array in self.carried.items()}  # Ray's copies are read-only
        with np.load(self.folder / "weights.npz") as saved:
            return dict(saved)

    def sample(self) -> Any:
        """One input, for work that has no labels."""
        return self.case.batch(np.random.default_rng(0))

    def batches(self, convert: Callable[[np.ndarray], Any] = np.asarray) -> Callable[[int], tuple[Any, Any]]:
        """This rank's rows of each batch, by number. They are converted now, so that no step pays for that."""

        def own(data: Any) -> Any:
            if isinstance(data, tuple):
                return tuple(map(own, data))
            return convert(np.split(data, self.ranks)[self.rank])

        random = np.random.default_rng(0)
        inputs = [own(self.case.batch(random)) for _ in range(_INPUTS)]
        labels = [own(self.case.labels(random)) for _ in range(_LABELS)]
        return lambda number: (inputs[number % _INPUTS], labels[number % _LABELS])

"""What every contender is given."""

from collections.abc import Callable
from dataclasses import dataclass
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

    def save_weights(self, state: dict[str, np.ndarray]) -> None:
        np.savez(self.folder / "weights.npz", **state)

    def weights(self) -> dict[str, np.ndarray]:
        with np.load(self.folder / "weights.npz") as saved:
            return dict(saved)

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

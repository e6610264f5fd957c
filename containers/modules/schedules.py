"""Learning rates that change over a run."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from containers.modules.settings import real, whole


class Progress(NamedTuple):
    """How far an optimizer has come since it was given its rate."""

    steps: int = 0
    epochs: int = 0
    steps_per_epoch: int | None = None  # None until `fit` counts epochs, and 0 if the data's length is unknown

    def after(self, steps: int) -> Progress:
        epochs = steps // self.steps_per_epoch if self.steps_per_epoch else 0
        return self._replace(steps=self.steps - steps, epochs=max(self.epochs - epochs, 0))


class Schedule(ABC):
    """A learning rate as a function of progress. Its length is in `steps`, which are updates, or in `epochs`."""

    is_smooth = False  # whether it changes with every step, also if its length is in epochs

    def __init__(self, steps: int | None, epochs: int | None) -> None:
        if (steps is None) == (epochs is None):
            raise TypeError(f"{type(self).__name__} needs its length as either steps= or epochs=")
        self.unit = "steps" if epochs is None else "epochs"
        self.length = whole(self.unit, steps if epochs is None else epochs)

    @abstractmethod
    def rate(self, progress: Progress) -> float: ...

    def momentum(self, progress: Progress) -> float | None:
        """What takes the place of the optimizer's own, if anything does."""
        return None

    def check(self, progress: Progress) -> None:
        """Refuse a run in which it could not advance."""
        name = f"{type(self).__name__}(epochs={self.length})"
        if self.unit == "epochs" and progress.steps_per_epoch is None:
            raise ValueError(f"{name} needs `fit`, since nothing else counts epochs; give its length as steps=")
        if self.unit == "epochs" and self.is_smooth and not progress.steps_per_epoch:
            raise ValueError(f"{name} needs data of a known length; give its length as steps=")

    def _position(self, progress: Progress) -> tuple[int, int]:
        """How much has passed, and its length."""
        if self.unit == "steps":
            return progress.steps, self.length
        if self.is_smooth:
            return progress.steps, self.length * (progress.steps_per_epoch or 1)
        return progress.epochs, self.length

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.unit}={self.length})"


Rate = float | Schedule | Callable[[int], float]


class _Function(Schedule):
    def __init__(self, function: Callable[[int], float]) -> None:
        super().__init__(1, None)
        self.function = function

    def rate(self, progress: Progress) -> float:
        return real(f"the learning rate for step {progress.steps}", self.function(progress.steps))


class _Constant(Schedule):
    def __init__(self, lr: float) -> None:
        super().__init__(1, None)
        self.lr = real("lr", lr)

    def rate(self, progress: Progress) -> float:
        return self.lr


def as_schedule(rate: Rate) -> Schedule:
    if isinstance(rate, type):
        raise TypeError(f"a schedule must be an instance: write {rate.__name__}(lr, steps=...)")
    return rate if isinstance(rate, Schedule) else _Function(rate) if callable(rate) else _Constant(rate)


def _cosine(start: float, end: float, part: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * min(part, 1))) / 2


class WarmUp(Schedule):
    """Rise in a line from `start_factor` times `lr`, which is a number, or a schedule that begins afterwards.

    By default the line would be at zero one step before the first.
    """

    is_smooth = True

    def __init__(
        self, lr: Rate, *, steps: int | None = None, epochs: int | None = None, start_factor: float | None = None
    ) -> None:
        super().__init__(steps, epochs)
        self.then = as_schedule(lr)
        self.start_factor = None if start_factor is None else real("start_factor", start_factor, 1)

    def _afterwards(self, progress: Progress) -> Progress:
        passed, length = self._position(progress)
        return progress.after(length) if passed >= length else progress._replace(steps=0, epochs=0)

    def rate(self, progress: Progress) -> float:
        passed, length = self._position(progress)
        start = 1 / (length + 1) if self.start_factor is None else self.start_factor
        return self.then.rate(self._afterwards(progress)) * min(start + (1 - start) * passed / length, 1)

    def momentum(self, progress: Progress) -> float | None:
        return self.then.momentum(self._afterwards(progress))

    def check(self, progress: Progress) -> None:
        super().check(progress)
        self.then.check(progress)


class CosineAnnealingLR(Schedule):
    """Fall from `lr` to `eta_min` along half a cosine, and stay there."""

    def __init__(self, lr: float, *, steps: int | None = None, epochs: int | None = None, eta_min: float = 0) -> None:
        super().__init__(steps, epochs)
        self.lr, self.eta_min = real("lr", lr), real("eta_min", eta_min)

    def rate(self, progress: Progress) -> float:
        passed, length = self._position(progress)
        return _cosine(self.lr, self.eta_min, passed / length)


class StepLR(Schedule):
    """Multiply `lr` by `gamma` each time that many steps or epochs have passed."""

    def __init__(self, lr: float, *, steps: int | None = None, epochs: int | None = None, gamma: float = 0.1) -> None:
        super().__init__(steps, epochs)
        self.lr, self.gamma = real("lr", lr), real("gamma", gamma)

    def rate(self, progress: Progress) -> float:
        passed, length = self._position(progress)
        return self.lr * self.gamma ** (passed // length)


class OneCycleLR(Schedule):
    """Rise to `max_lr` and fall far below the start, along cosines, while the momentum does the opposite."""

    is_smooth = True

    def __init__(
        self,
        max_lr: float,
        *,
        steps: int | None = None,
        epochs: int | None = None,
        pct_start: float = 0.3,
        cycle_momentum: bool = True,
        base_momentum: float = 0.85,
        max_momentum: float = 0.95,
        div_factor: float = 25,
        final_div_factor: float = 1e4,
    ) -> None:
        super().__init__(steps, epochs)
        if not (real("div_factor", div_factor) and real("final_div_factor", final_div_factor)):
            raise ValueError("div_factor and final_div_factor must be above 0")
        self.pct_start, start = real("pct_start", pct_start, 1), real("max_lr", max_lr) / div_factor
        self.rates = start, float(max_lr), start / final_div_factor
        low, high = real("base_momentum", base_momentum), real("max_momentum", max_momentum)
        if max(low, high) >= 1:
            raise ValueError(f"base_momentum and max_momentum must be below 1, not {low} and {high}")
        self.momenta = (high, low, high) if cycle_momentum else None

    def _cycled(self, progress: Progress, start: float, turn: float, end: float) -> float:
        passed, length = self._position(progress)
        peak = self.pct_start * length - 1
        if passed <= peak:
            return _cosine(start, turn, passed / peak if peak else 1)
        return _cosine(turn, end, (passed - peak) / (length - 1 - peak or 1e-9))

    def rate(self, progress: Progress) -> float:
        return self._cycled(progress, *self.rates)

    def momentum(self, progress: Progress) -> float | None:
        return self._cycled(progress, *self.momenta) if self.momenta else None

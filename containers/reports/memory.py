"""How much memory a model needs."""

from dataclasses import dataclass
from typing import NamedTuple

from containers.reports.table import size_text, table


class Usage(NamedTuple):
    """In bytes."""

    fixed: int
    per_example: float

    def at(self, batch_size: int) -> int:
        return round(self.fixed + self.per_example * batch_size)


@dataclass(frozen=True, repr=False)
class MemoryReport:
    """By part, at the peak. It is exact for `batch_size`, and a straight line from there for others.

    A gradient is applied as soon as it is made, so the gradients that are alive at once take less than the parameters.
    """

    batch_size: int
    inference: dict[str, Usage]
    training: dict[str, Usage]

    def total(self, training: bool = True, batch_size: int | None = None) -> int:
        parts = self.training if training else self.inference
        return sum(usage.at(self.batch_size if batch_size is None else batch_size) for usage in parts.values())

    def __repr__(self) -> str:
        modes = self.inference, self.training
        rows: list[tuple[str, ...]] = [("", "Inference: fixed", "per example", "Training: fixed", "per example")]
        for part in self.training:
            rows.append((part, *(size_text(amount) if amount else "-" for mode in modes for amount in mode[part])))
        rows.append(
            ("total", *(size_text(sum(amounts)) for mode in modes for amounts in zip(*mode.values(), strict=True)))
        )
        totals = f"{size_text(self.total(False))} for inference, {size_text(self.total())} for training"
        return f"{table(rows, '<>>>>')}\n\nAt batch size {self.batch_size}: {totals}"

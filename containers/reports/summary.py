"""A model's layers, one to a line."""

from containers.reports.table import table
from containers.reports.visits import Trace

_MOST_SOURCES = 6


class Summary:
    """`rows` has the inputs, then each use of a layer. The totals count a shared parameter once."""

    def __init__(self, trace: Trace) -> None:
        self.rows, self.trainable, self.frozen = trace.rows, trace.trainable, trace.frozen
        self.parameters = self.trainable + self.frozen

    def __repr__(self) -> str:
        lines = [("Layer", "Type", "Output shape", "Parameters", "Connected to")]
        for row in self.rows:
            sources = [self.rows[number].name for number in row.sources]
            if len(sources) > _MOST_SOURCES:
                sources[2:-1] = [f"... {len(sources) - 3} more ..."]
            count = f"{row.parameters:,}" if row.parameters else ""
            lines.append(
                (
                    row.name,
                    row.kind,
                    ", ".join(map(str, row.shapes)),
                    f"shared {count}" if row.is_repeat else count,
                    ", ".join(sources),
                )
            )
        totals = f"{self.parameters:,} parameters: {self.trainable:,} trainable, {self.frozen:,} frozen"
        return f"{table(lines, '<<<><')}\n\n{totals}"

"""Results, and their Markdown."""

from dataclasses import dataclass, field
from typing import Any

Row = dict[str, Any]  # figures and names, by column


@dataclass
class Table:
    title: str
    columns: list[str]
    rows: dict[str, Row] = field(default_factory=dict)
    note: str = ""

    def markdown(self) -> str:
        lines = [["", *self.columns], ["---", *["---:"] * len(self.columns)]]
        lines += [
            [name, *(cell(column, row.get(column)) for column in self.columns)] for name, row in self.rows.items()
        ]
        grid = "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
        return f"### {self.title}\n\n{grid}\n\n{self.note}".rstrip()


def cell(column: str, value: float | str | None) -> str:
    if value is None or isinstance(value, str):
        return value or "-"
    if column == "ratio":
        return f"{value:.2f}x"
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"

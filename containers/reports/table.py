"""Plain tables."""

from collections.abc import Sequence


def table(rows: Sequence[Sequence[str]], alignment: str) -> str:
    """The first row is the head. `alignment` has "<" or ">" for each column."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    ruled = [rows[0], ["─" * width for width in widths], *rows[1:]]
    return "\n".join("  ".join(map("{:{}{}}".format, row, alignment, widths, strict=True)).rstrip() for row in ruled)


def size_text(nbytes: float) -> str:
    power = min(3, (len(str(int(abs(nbytes)))) - 1) // 3)
    return f"{nbytes / 1000**power:.{min(power, 1)}f} {('B', 'kB', 'MB', 'GB')[power]}"

"""A bar chart of a table of times."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from .contenders import OURS
from .table import Table, cell

_LABELS = {
    OURS: "Branchwise",
    "eager": "PyTorch",
    "tuned": "PyTorch, tuned",
    "compile": "torch.compile",
    "ddp": "PyTorch DDP",
    "jax": "jax.jit",
    "onnxruntime": "onnxruntime",
}


def draw(table: Table, subtitle: str, path: Path) -> None:
    """One panel for each model, on a scale of its own that starts at zero."""
    models = {model: row for model, row in table.rows.items() if row.keys() & _LABELS}
    names = [name for name in _LABELS if name in table.columns]
    columns = min(3, len(models))
    rows = -(-len(models) // columns)
    figure = Figure(figsize=(max(7, 1.5 + 2.8 * columns), 0.7 + rows * (0.5 + 0.25 * len(names))), layout="constrained")
    figure.suptitle(f"{table.title}; shorter is better\n{subtitle}", fontsize=10)
    for index, (model, row) in enumerate(models.items()):
        panel, figures = figure.add_subplot(rows, columns, index + 1), [row.get(name, 0) for name in names]
        bars = panel.barh(range(len(names)), figures, color=["#0b6bcb" if n == OURS else "#b6bec8" for n in names])
        panel.bar_label(bars, [cell(name, row.get(name)) for name in names], padding=3, fontsize=9)
        panel.set_title(
            f"{model}: {row['ratio']:.2f}x" if "ratio" in row else model, loc="left", size=10, weight="bold"
        )
        panel.set_yticks(range(len(names)), [_LABELS[name] for name in names], fontsize=9)
        panel.tick_params(length=0, labelleft=index % columns == 0)
        panel.set(xticks=[], xlim=(0, 1.2 * max(figures)), frame_on=False)
        panel.invert_yaxis()
    with matplotlib.rc_context({"svg.hashsalt": OURS}):  # the same figures give the same file
        figure.savefig(path, format="svg", metadata={"Date": None})

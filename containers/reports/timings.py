"""Where the time went."""

import json
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from containers.reports.table import table
from containers.runtime.stopwatch import Reading

STAGES = ("forward", "backward", "update", "exchange")
_MOST_ROWS = 30


class Timings:
    """Seconds by stage, summed over all threads and workers since the last reset.

    `modules` has them by path, and `kinds` by type of layer. Work that was fused into a neighbour counts there, and
    siblings that were merged share their time by their widths.
    """

    def __init__(self, workers: Sequence[Reading]) -> None:
        self._workers, self._kind_of = workers, dict[str, str]()
        modules: defaultdict[str, dict[str, float]] = defaultdict(lambda: dict.fromkeys(STAGES, 0.0))
        kinds: defaultdict[str, dict[str, float]] = defaultdict(lambda: dict.fromkeys(STAGES, 0.0))
        for reading in workers:
            for origin, nanoseconds in reading.totals.items():
                for kind, path, share in origin.shared or [(origin.kind, origin.path, 1)]:
                    self._kind_of[name := path or f"({kind})"] = kind
                    for row in (modules[name], kinds[kind]):
                        row[origin.stage] += nanoseconds * share / 1e9
        self.modules, self.kinds = dict(modules), dict(kinds)

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the latest pass for chrome://tracing or Perfetto, with a row for each thread of each worker."""
        events: list[dict[str, object]] = []
        for worker, reading in enumerate(self._workers):
            began = min((event.start for event in reading.events), default=0)  # hosts' clocks differ
            events.append({"ph": "M", "name": "process_name", "pid": worker, "args": {"name": f"worker {worker}"}})
            for origin, thread, start, stop in reading.events:
                times = {"ts": (start - began) / 1e3, "dur": (stop - start) / 1e3}
                events.append(
                    {"ph": "X", "name": str(origin), "cat": origin.stage, "pid": worker, "tid": thread, **times}
                )
        Path(path).write_text(json.dumps({"traceEvents": events}))

    def __repr__(self) -> str:
        if not self.modules:
            return "Nothing has been timed yet."
        named = {f"{name} {self._kind_of[name]}" if name[0] != "(" else name: row for name, row in self.modules.items()}
        return f"{self._table('Type', self.kinds)}\n\n{self._table('Module', named)}"

    def _table(self, head: str, rows: dict[str, dict[str, float]]) -> str:
        stages = [stage for stage in STAGES if any(row[stage] for row in rows.values())]
        total, ranked = (
            sum(sum(row.values()) for row in rows.values()) or 1,
            sorted(rows, key=lambda name: -sum(rows[name].values())),
        )
        lines = [[head, *(f"{stage}, ms" for stage in stages), "share"]]
        for name in ranked[:_MOST_ROWS]:
            times = [f"{rows[name][stage] * 1e3:,.2f}" if rows[name][stage] else "-" for stage in stages]
            lines.append([name, *times, f"{sum(rows[name].values()) / total:.1%}"])
        rest = f"\n... and {len(ranked) - _MOST_ROWS} more" if len(ranked) > _MOST_ROWS else ""
        return table(lines, "<" + ">" * (len(stages) + 1)) + rest

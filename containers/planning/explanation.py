"""A plan, told to its user."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from containers.passes.place import EVERYWHERE, Placement
from containers.planning.draft import Plan
from containers.planning.forecast import Forecast
from containers.planning.search import STRATEGIES, Planner
from containers.reports.picture import Picture
from containers.reports.table import size_text, table
from containers.reports.visits import Row, Trace

_SHOWN = 12  # rows of a table, and names in a row


@dataclass
class WorkerReport:
    modules: list[str]  # the paths that are pinned here
    rows: int  # its share of what is split by rows
    memory_bytes: int  # predicted
    host: str = ""
    pid: int = 0
    state_bytes: int = 0  # what it holds now: weights, buffers and the optimizers' state
    optimizer_bytes: int = 0  # the last of those, with any accumulated gradients


@dataclass(repr=False)
class Explanation:
    """Times are predictions, in seconds. It prints as a report."""

    hardware: str
    batch_size: int
    step_time: float
    breakdown: dict[str, float]
    limit: str  # the part that keeps it from being faster
    bytes_per_step: int  # between workers
    trunk: str  # how all that is in no branch runs
    fan_outs: dict[str, dict[str, float]]  # by path: the time of each way that was weighed, the chosen one first
    alternatives: dict[str, float | None]  # None for one that does not fit
    workers: list[WorkerReport]
    cut_weights: dict[str, list[int]]  # by name, the workers that have a part of each
    _placement: Placement
    _trace: Callable[[], Trace]

    @classmethod
    def of(
        cls, hardware: str, planner: Planner, plan: Plan, names: Mapping[int, str], trace: Callable[[], Trace]
    ) -> Explanation:
        forecast, placement, rows = plan.forecast, plan.placement, planner.profile.rows
        others = {"one worker": planner.alone()} | {name: planner.candidates(name)[0] for name in STRATEGIES}
        splits = EVERYWHERE in (placement.rest, *placement.branches.values())
        shards = (
            dict(placement.shards(rows)) if splits and planner.is_remote else {placement.lead: range(rows * splits)}
        )
        # If some workers are left out, the limit is what a plan for all would lose most of its time to.
        fitting = [own.forecast for own in list(others.values())[1:] if not own.excess]
        is_short = len(placement.workers) < len(planner.machines) and fitting
        limits = list(_parts(min(fitting, key=lambda own: own.time) if is_short else forecast).items())[
            bool(is_short) :
        ]
        return cls(
            hardware,
            rows,
            forecast.time / 1e9,
            _parts(forecast),
            max(limits, key=lambda part: part[1])[0],
            round(forecast.nbytes),
            plan.trunk,
            {name: {way: time / 1e9 for way, time in ways.items()} for name, ways in plan.fan_outs.items()},
            {name: None if own.excess else own.forecast.time / 1e9 for name, own in others.items()},
            [
                WorkerReport(placement.names_on(site), len(shards.get(site, ())), forecast.memory[site])
                for site in range(len(planner.machines))
            ],
            {
                names[key]: sorted({piece.site for piece in pieces})
                for key, pieces in placement.homes.items()
                if key in names and pieces[0].axis is not None
            },
            placement,
            trace,
        )

    @property
    def workers_used(self) -> int:
        return sum(worker.memory_bytes > 0 for worker in self.workers)

    def picture(self) -> Picture:
        """The graph of layers, coloured by worker."""

        def tint(row: Row) -> tuple[str, int] | None:
            if row.origin and (sites := self.cut_weights.get(f"{row.origin.path}.weight".lstrip("."))):
                return f"cut in {len(sites)}", -1
            site = self._placement.site_of(row.origin) if row.origin else None
            return None if site is None else ("split", -1) if site == EVERYWHERE else (f"worker {site}", site)

        return Picture(self._trace(), tint)

    def __repr__(self) -> str:
        shares = ", ".join(f"{name} {_ms(time)}" for name, time in self.breakdown.items() if time)
        others = ", ".join(
            f"{name} {_ms(time) if time else 'does not fit'}" for name, time in self.alternatives.items()
        )
        lines = [
            f"{self.hardware}, batch {self.batch_size}",
            f"Predicted step: {_ms(self.step_time)} ({shares})",
            f"{self.workers_used} of {len(self.workers)} workers run, and exchange {size_text(self.bytes_per_step)}.",
            f"Alternatives{', with the pins' * bool(self._placement.pins)}: {others}.",
            "Within 3%, fewer workers win, and then fewer bytes.",
            f"The limit is {self.limit}.",
            f"The trunk runs {self.trunk}.",
        ][: None if self.workers[1:] else 2]
        for name, ways in list(self.fan_outs.items())[: _SHOWN if self.workers[1:] else 0]:
            (chosen, time), *rest = ways.items()
            reason = "".join(f"; {way} would take {_ms(own)}" for way, own in rest)
            lines.append(f"The fan-out at '{name}' runs {chosen}, in {_ms(time)}{reason}.")
        lines += [
            f"'{name}' is cut over workers {', '.join(map(str, own))}." for name, own in self.cut_weights.items()
        ][:_SHOWN]
        rows = [["worker", "where", "rows", "predicted memory", "state held", "runs"]]
        for index, worker in enumerate(self.workers[:_SHOWN]):
            names = ", ".join(worker.modules[:_SHOWN]) + ", ..." * (len(worker.modules) > _SHOWN)
            names = names or "everything" * (self.workers_used == 1 and worker.memory_bytes > 0)
            place, held = (
                (f"{worker.host}, pid {worker.pid}", size_text(worker.state_bytes)) if worker.pid else ("-", "-")
            )
            rows.append([str(index), place, str(worker.rows or "-"), size_text(worker.memory_bytes), held, names])
        is_cut = max(len(self.fan_outs), len(self.workers)) > _SHOWN
        return "\n".join([*lines, "", table(rows, "><>>><"), *["(`fan_outs` and `workers` have the rest)"] * is_cut])


def _parts(forecast: Forecast) -> dict[str, float]:
    names = "computing", "waiting for messages", "bytes on links", "feeding the batch"
    times = forecast.computing, forecast.messages, forecast.bytes_on_links, forecast.feeding
    return {name: time / 1e9 for name, time in zip(names, times, strict=True)}


def _ms(seconds: float) -> str:
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.999 else f"{seconds:.3g} s"

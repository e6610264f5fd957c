"""One plan, made part by part."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from containers.graph.cuts import apportion
from containers.graph.pieces import Piece
from containers.graph.values import Value
from containers.passes.place import EVERYWHERE, Placement
from containers.planning.forecast import Forecast, Forecaster, total
from containers.planning.profile import PINNED, Load, Part, Place, Profile, Table

LEAD, SPLIT, SPREAD = "on one worker", "split by rows", "spread by branches"
MARGIN = 1.03  # a more complicated plan must be this much faster


@dataclass
class Plan:
    placement: Placement
    forecast: Forecast
    trunk: str
    fan_outs: dict[str, dict[str, float]] = field(default_factory=dict)  # the time of each way, the chosen one first
    excess: float = 0  # bytes beyond what the workers have


class Draft:
    """A plan, as its parts are placed."""

    def __init__(self, profile: Profile, model: Forecaster, plan: Plan) -> None:
        self._profile, self._model, self._plan, self._placement = profile, model, plan, plan.placement
        self._split, self._loose_tables = list[Part](), list[Table]()
        self._feeds: defaultdict[int, set[Value]] = defaultdict(set, {model.lead: set()})

    def split_tables(self, tables: Iterable[Table]) -> None:
        workers = self._model.workers
        rooms = [max(self._model.machines[n].room, 1) for n in workers]
        for table in tables:
            spans = [(n, range(*span)) for n, span in zip(workers, apportion(table.rows, rooms), strict=True)]
            self._placement.homes[table.key] = [Piece(table.key, n, span, 0) for n, span in spans if span]
            self._plan.forecast.memory.update({n: table.nbytes * len(span) // table.rows for n, span in spans})
            self._feeds.update({n: self._feeds[n] for n in workers})
        self._plan.forecast += self._model.regrouping(total(self._profile.parts.values()).table_rows * len(workers))

    def _whole_tables(self, parts: Iterable[Part]) -> list[Table]:
        return [table for part in parts for table in part.tables if table.key not in self._placement.homes]

    def _forecast(self, way: str, parts: Sequence[Part]) -> Forecast:
        if way == SPLIT:
            norms, tables = max((part.norms for part in parts), default=0), sum(len(part.tables) for part in parts)
            return self._model.split(total(parts), norms, tables)
        return self._model.on_lead(total(parts))

    def add(self, way: str, parts: Sequence[Part]) -> None:
        self._plan.forecast += self._forecast(way, parts)
        if way == SPLIT:
            self._split += parts
            self._loose_tables += self._whole_tables(parts)
        else:
            self._settle(self._model.lead, parts)

    def _settle(self, worker: int, parts: Sequence[Part]) -> None:
        self._plan.forecast.memory[worker] += sum(table.nbytes for table in self._whole_tables(parts))
        self._feeds[worker].update(*(part.feeds for part in parts))

    def add_fan_out(self, name: str, parts: dict[Place, Part], ways: Sequence[str]) -> None:
        branches = {place: part for place, part in parts.items() if place.branch}
        tail, model, trunk = [part for place, part in parts.items() if not place.branch], self._model, self._plan.trunk
        free = [part for place, part in branches.items() if place.pin is None]
        options: dict[str, tuple[dict[Place, int], Forecast, float]] = {}
        for way in ways:
            sites = self._balance({p: part for p, part in branches.items() if way == SPREAD or p.pin is not None})
            loads: defaultdict[int, Load] = defaultdict(Load)
            for place, site in sites.items():
                loads[site] += branches[place].load
            inputs, apart = self._profile.shared_inputs[name], Forecast()
            if loads:
                apart = model.spread(loads, total(tail if way == SPREAD else ()), inputs, trunk == LEAD)
                apart += model.lending(self._borrowed(branches, sites))
            if way == SPLIT != trunk:
                apart += model.regrouping(inputs)
                apart += model.regrouping(total(free).outputs)
            time = apart.time
            if way != SPREAD:
                time += (own := self._forecast(way, free).time) + self._forecast(trunk, tail).time
                time += model.gradients(total(free), own, any(part.norms for part in free)).time if way == SPLIT else 0
                time -= model.gradients(Load(), 0).time if way == SPLIT == trunk else 0
            options[way] = sites, apart, time
        fastest = min(time for _, _, time in options.values())
        way = next(way for way, (_, _, time) in options.items() if time <= fastest * MARGIN)
        if not name.startswith(PINNED):
            self._plan.fan_outs[name] = {own: options[own][2] for own in (way, *options)}
        sites, apart, _ = options[way]
        self._plan.forecast += apart
        for place, part in branches.items():
            assert place.branch
            if place in sites:
                self._settle(sites[place], [part])
            if place.pin is None and way != trunk:
                self._placement.branches[place.branch] = sites.get(place, EVERYWHERE)
        if way != SPREAD:
            self.add(way, free)
            self.add(trunk, tail)

    def _borrowed(self, branches: dict[Place, Part], sites: dict[Place, int]) -> int:
        """The bytes that go to workers whose branches share a layer that lives on another."""
        loans = {
            (state, site): nbytes
            for place, site in sites.items()
            for state, (lender, nbytes) in branches[place].borrowed.items()
            if sites.get(lender, self._model.lead) != site
        }
        return sum(loans.values())

    def _balance(self, branches: dict[Place, Part]) -> dict[Place, int]:
        """The dearest first, each to the worker that would finish it soonest and has room."""
        model, sites, held = self._model, dict[Place, int](), self._plan.forecast.memory.copy()
        sizes = {
            p: part.load.memory + sum(t.nbytes for t in self._whole_tables([part])) for p, part in branches.items()
        }
        rooms = {n: model.machines[n].room for n in model.workers}
        is_tight = sum(sizes.values()) + held.total() > min(rooms.values())
        times = dict.fromkeys(model.workers, 0.0)
        for place in sorted(branches, key=lambda p: (p.pin is None, -sizes[p] * is_tight, -branches[p].load.time)):
            time = branches[place].load.time
            ranking = [
                (max(held[n] + sizes[place] - rooms[n], 0), (times[n] + time) / model.speeds[n] * bool(time), rank, n)
                for rank, n in enumerate(model.workers)
            ]
            sites[place] = site = min(ranking)[-1] if place.pin is None else place.pin
            times[site] += time
            held[site] += round(sizes[place])
        # Like branches are interchangeable. As neighbours, a worker's share of them is one slice of their join.
        alike = defaultdict(list)
        for place, part in branches.items():
            alike[place.pin, round(part.load.time), sizes[place]].append(place)
        for places in alike.values():
            sites.update(zip(places, sorted((sites[p] for p in places), key=model.workers.index), strict=True))
        return sites

    def finish(self, is_remote: bool) -> None:
        model, forecast = self._model, self._plan.forecast
        for table in sorted(self._loose_tables, key=lambda table: -table.nbytes):
            site = max(model.workers, key=lambda n: model.machines[n].room - forecast.memory[n])
            self._placement.homes[table.key] = [Piece(table.key, site)]
            forecast.memory[site] += table.nbytes
        shared = set[Value]().union(*(part.feeds for part in self._split))
        if self._split:
            computing, has_norms = self._forecast(SPLIT, self._split).computing, any(part.norms for part in self._split)
            forecast += model.gradients(total(self._split), computing, has_norms)
        feeds = {}
        for worker in model.workers if self._split else self._feeds:
            nbytes = sum(x.nbytes for x in self._feeds[worker]) + sum(x.nbytes for x in shared) * model.shares[worker]
            feeds[worker] = len(self._feeds[worker] | shared) + 2, nbytes
        forecast += model.start(feeds, is_remote)

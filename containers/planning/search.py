"""Finding the fastest placement that fits."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from containers.passes.place import EVERYWHERE, Placement
from containers.planning.draft import LEAD, MARGIN, SPLIT, SPREAD, Draft, Plan
from containers.planning.forecast import Forecast, Forecaster
from containers.planning.hardware import Machine
from containers.planning.profile import Part, Place, Profile
from containers.reports.table import size_text
from parallel import CapacityError

STRATEGIES = {"branch": (LEAD, SPREAD), "data": (SPLIT, SPLIT), "mixed": (SPLIT, SPREAD)}  # for the trunk and fan-outs


@dataclass
class Planner:
    profile: Profile
    machines: Sequence[Machine]
    pins: dict[str, int]
    sync_batch_norm: bool
    halves: bool = False
    is_remote: bool = True

    def __post_init__(self) -> None:
        self._fan_outs: defaultdict[str, dict[Place, Part]] = defaultdict(dict)
        for place, part in self.profile.parts.items():
            if place.fan_out is not None:
                self._fan_outs[place.fan_out][place] = part
        self._tables = [table for part in self.profile.parts.values() for table in part.tables]
        # Pinned workers take part anyway. Then come those beside the driver, or the fastest if that repays the way.
        ranks = {n: (own.host > 0, own.pace / own.threads) for n, own in enumerate(self.machines)}
        self._orders = sorted(ranks, key=lambda n: ranks[n]), sorted(ranks, key=lambda n: ranks[n][::-1])

    def candidates(self, strategy: str, splits_tables: bool = False) -> list[Plan]:
        everyone = len(self.machines)
        if strategy != "auto":
            trunk, way = STRATEGIES[strategy]
            return [self._plan(everyone, trunk, [way], splits_tables)]
        counts = sorted(
            {*range(2, min(everyone, 8) + 1), *(2**n for n in range(1, everyone.bit_length())), everyone} - {1}
        )
        plans = [self.alone()] if not splits_tables else []
        for count in counts:
            plans.append(self._plan(count, LEAD, [LEAD, SPREAD, SPLIT], splits_tables))
            plans.append(self._plan(count, SPLIT, [SPLIT, SPREAD], splits_tables))
            plans += [self._plan(count, trunk, [way], splits_tables) for trunk, way in STRATEGIES.values()]
        return plans

    def alone(self) -> Plan:
        return self._plan(1, LEAD, [LEAD], False)

    def best(self, strategy: str) -> Plan:
        plans = self.candidates(strategy)
        if all(plan.excess for plan in plans) and self._tables:
            plans += self.candidates(strategy, splits_tables=True)
        if not (fitting := [plan for plan in plans if not plan.excess]):
            raise CapacityError(self._complaint(min(plans, key=lambda plan: plan.excess), strategy))
        fastest = min(plan.forecast.time for plan in fitting)
        close = [plan for plan in fitting if plan.forecast.time <= fastest * MARGIN]
        return min(close, key=lambda plan: (len(plan.placement.workers), plan.forecast.nbytes))

    def _complaint(self, plan: Plan, strategy: str) -> str:
        place, part = max(self.profile.parts.items(), key=lambda entry: entry[1].memory)
        name = f"branch '{place.branch.name}'" if place.branch and place.branch.name else "the trunk"
        name += "".join(f" with the table '{own.path}'" for own in part.tables if 2 * own.nbytes > part.memory)
        worker, nbytes = max(plan.forecast.memory.items(), key=lambda entry: entry[1] - self.machines[entry[0]].room)
        need, room = f"worker {worker} needs", self.machines[worker].room
        if nbytes <= room:
            neighbours = [n for n in plan.forecast.memory if self.machines[n].host == self.machines[worker].host]
            need, nbytes = f"the host of workers {neighbours} needs", sum(plan.forecast.memory[n] for n in neighbours)
            room = self.machines[worker].host_memory
        return (
            f"the model does not fit with strategy={strategy!r}: with gradients, optimizer state and activations it"
            f" takes {size_text(sum(own.memory for own in self.profile.parts.values()))}, of which {name} takes"
            f" {size_text(part.memory)}. At best, {need} {size_text(nbytes)} and has {size_text(room)}"
        )

    def _plan(self, count: int, trunk: str, ways: Sequence[str], splits_tables: bool) -> Plan:
        pinned_lead = [self.pins[""]] if "" in self.pins else []
        teams = [(*pinned_lead, *order[:count], *sorted(self.pins.values())) for order in self._orders]
        plans = [self._plan_for([*dict.fromkeys(team)], trunk, ways, splits_tables) for team in dict.fromkeys(teams)]
        return min(plans, key=lambda plan: (plan.excess, plan.forecast.time))

    def _plan_for(self, workers: list[int], trunk: str, ways: Sequence[str], splits_tables: bool) -> Plan:
        if len(workers) == 1:
            trunk, ways = LEAD, [LEAD]
        model = Forecaster(self.machines, workers, self.profile.rows, self.sync_batch_norm, self.halves)
        rest = EVERYWHERE if trunk == SPLIT else model.lead
        plan = Plan(Placement(workers, list(model.speeds.values()), rest, self.pins), Forecast(), trunk)
        draft = Draft(self.profile, model, plan)
        if splits_tables:
            largest = sum(table.nbytes for table in self._tables) / (4 * len(workers))
            draft.split_tables([table for table in self._tables if table.nbytes > largest])
        draft.add(trunk, [self.profile.parts[Place()]])
        for name, parts in self._fan_outs.items():
            draft.add_fan_out(name, parts, ways)
        draft.finish(self.is_remote)
        hosts = Counter[int]()
        for worker, nbytes in plan.forecast.memory.items():
            machine = self.machines[worker]
            plan.excess += max(nbytes - machine.memory, hosts[machine.host] + nbytes - machine.host_memory, 0)
            hosts[machine.host] += nbytes
        return plan

"""From a Trainer's `strategy` and `placement` to a `Placement`."""

from collections.abc import Mapping
from dataclasses import dataclass

from containers.graph.graph import Graph
from containers.modules.module import Module
from containers.modules.settings import whole
from containers.passes.place import EVERYWHERE, Link, Placement, spread_branches
from parallel import Engine

_NAMES = "auto", "branch", "data", "mixed"


@dataclass
class Strategy:
    name: str
    pins: Mapping[str, int]
    engine: Engine

    def check(self, model: Module) -> None:
        if self.name not in _NAMES:
            raise ValueError(f"strategy must be one of {list(_NAMES)}, not {self.name!r}")
        for path, worker in self.pins.items():
            model.get_submodule(path)
            if whole(f"the worker of '{path}'", worker, 0) >= (workers := self.engine.workers):
                raise ValueError(f"placement puts '{path}' on worker {worker}, but there are {workers} workers")

    def place(self, graph: Graph) -> Placement:
        engine, rest = self.engine, EVERYWHERE if self.name in ("data", "mixed") and self.engine.workers > 1 else 0
        if not engine.is_remote:  # threads share one site
            return Placement([0] * engine.workers, rest, dict.fromkeys(self.pins, 0)) if rest else Placement()
        link = Link(engine.message_nanoseconds, engine.bytes_per_nanosecond) if self.name == "auto" else None
        branches = {} if self.name == "data" else spread_branches(graph, engine.workers, link)
        return Placement(range(engine.workers), rest, self.pins, branches)

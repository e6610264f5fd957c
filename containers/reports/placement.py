"""Where each part of a model runs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class WorkerReport:
    host: str
    pid: int
    modules: list[str]  # the paths that are pinned here
    state_bytes: int


@dataclass(frozen=True, repr=False)
class PlacementReport:
    engine: str
    workers: list[WorkerReport]

    def __repr__(self) -> str:
        lines = [self.engine]
        for index, worker in enumerate(self.workers):
            parts = worker.modules if index else [*worker.modules, "the rest of the model"]
            lines.append(
                f"worker {index} ({worker.host}, pid {worker.pid}) holds {worker.state_bytes / 1e6:.2f} MB"
                f" and runs {', '.join(parts) or 'nothing'}"
            )
        return "\n".join(lines)

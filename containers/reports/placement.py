"""Where each part of a model runs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class WorkerReport:
    host: str
    pid: int
    modules: list[str]  # the paths that are pinned here
    state_bytes: int
    optimizer_bytes: int  # the part of that which is the optimizers' and the accumulated gradients


@dataclass(frozen=True, repr=False)
class PlacementReport:
    engine: str
    workers: list[WorkerReport]
    splits_batch: bool

    def __repr__(self) -> str:
        lines = [self.engine]
        for index, worker in enumerate(self.workers):
            rest = (
                ["its rows of the rest of the model"]
                if self.splits_batch
                else []
                if index
                else ["the rest of the model"]
            )
            parts = [*worker.modules, *rest]
            lines.append(
                f"worker {index} ({worker.host}, pid {worker.pid}) holds {worker.state_bytes / 1e6:.2f} MB,"
                f" of which {worker.optimizer_bytes / 1e6:.2f} for the optimizer,"
                f" and runs {', '.join(parts) or 'nothing'}"
            )
        return "\n".join(lines)

"""The job that `check` submits. It measures the links, compiles the usual kernels on every node, and trains."""

import sys
import time
from typing import Any

import numpy as np

import containers as nn
from cluster import probe
from containers.runtime.gauges import ping
from parallel import Engine, Ray, Serial, Site, Threads

_STEPS, _ROWS, _CLASSES = 20, 64, 4


def warm_kernels() -> float:
    """The seconds that it takes this node to train and run the common layers once."""
    began, labels = time.perf_counter(), np.arange(_ROWS) % _CLASSES

    def unit(inputs: int, size: int) -> nn.Module:
        return nn.Sequential(nn.Conv2d(inputs, 16, size, padding=size // 2), nn.BatchNorm2d(16), nn.ReLU())

    pooling = nn.AdaptiveAvgPool2d(1), nn.Flatten()
    images = nn.Sequential(unit(3, 3), nn.MaxPool2d(2), nn.Concat(unit(16, 1), unit(16, 3)), *pooling)
    ids = nn.Sequential(nn.Embedding(_CLASSES, 32), nn.Linear(32, 32), nn.ReLU(), nn.Dropout())
    model = nn.Sequential(nn.Towers(images, ids, merge=nn.Concatenate()), nn.Linear(64, _CLASSES))
    x = np.ones((_ROWS, 3, 16, 16), np.float32), labels
    with Threads(1) as engine, nn.Trainer(model, nn.CrossEntropyLoss(), nn.Adam(), engine=engine) as trainer:
        trainer.step(x, labels)
        trainer.predict(x)
    return time.perf_counter() - began


class Examiner:
    """One on each worker."""

    def __init__(self, site: Site) -> None:
        self._site = site

    def warm(self) -> tuple[str, float]:
        import ray

        return ray.get_runtime_context().get_node_id(), warm_kernels()

    def ping(self, peer: int) -> tuple[float, float]:
        return ping(self._site, peer)


def losses_on(engine: Engine, branches: int) -> list[float]:
    nn.manual_seed(0)
    towers = (nn.Sequential(nn.Linear(16, 32), nn.ReLU()) for _ in range(branches))
    model = nn.Sequential(nn.Concat(*towers), nn.Linear(32 * branches, _CLASSES))
    x = np.random.default_rng(0).normal(size=(_ROWS, 16)).astype(np.float32)
    placement = {f"0.{index}": index % engine.workers for index in range(branches)}
    with nn.Trainer(model, nn.CrossEntropyLoss(), nn.SGD(lr=0.1), engine=engine, placement=placement) as trainer:
        return [trainer.step(x, x[:, :_CLASSES].argmax(1)) for _ in range(_STEPS)]


def main(packages: list[str]) -> dict[str, Any]:
    with Ray(threads=1) as engine:
        nodes, workers = {node["id"]: node for node in probe.describe_nodes(packages)}, range(engine.workers)
        examiners = engine.host(Examiner)
        for worker, (node, seconds) in enumerate(examiners.call("warm", [()] * engine.workers)):
            nodes[node]["kernel_seconds"] = seconds
            if worker:
                latency, speed = examiners.call("ping", [{0: (worker,), worker: (0,)}.get(own) for own in workers])[0]
                nodes[node] |= {"latency": latency / 1e9, "bits_per_second": speed * 8e9}
        examiners.close()
        losses = losses_on(engine, branches := max(2, engine.workers))
    serial = losses_on(Serial(), branches)
    return {"nodes": list(nodes.values()), "workers": len(workers), "losses": losses, "serial_losses": serial}


if __name__ == "__main__":
    probe.report(main(sys.argv[1:]))

"""Two workers with one core each: who races whom, on which model, and where.

Each race is a program of its own, `heat`. Where it needs Ray it runs in a test bed, whose one cluster all the
contenders share, so that no idle cluster runs beside the one being timed.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from scripts.hosts import unavailable
from scripts.hosts.handle import pinned

from .contenders import FAN_OUT, ON_PROCESSES, ON_RAY, OURS, WORKERS, Contender
from .models import MODELS, UNTUNED
from .race import Pace
from .runner import BenchmarkError

SETTINGS = {
    "processes": "local processes",
    "ray": "Ray on one host",
    "link": "Ray on two hosts, 1 Gbit/s",
    "fan-out": "512 KB to two copying layers and back",
    "start": "program start to the first step, private Ray",
}
VARIANTS = {
    OURS: "",
    "data": ", data parallel",
    "data-local-norm": ", data parallel, batch norm per replica",
}
PEERS = ["ddp", "ray-train", "ray-actors", "ray-tasks"]
NOTE = (
    "Branchwise has its default options unless the row says otherwise. DDP is left out where a batch does not split"
    " evenly. The fan-out is inference, on `Processes`."
)


@dataclass(frozen=True)
class Heat:
    setting: str
    model: str | None
    contenders: Mapping[str, Contender]

    @property
    def label(self) -> str:
        return ", ".join(filter(None, [self.model, SETTINGS[self.setting]]))

    def launcher(self) -> list[str]:
        """Contenders keep their reservations between turns, so the nodes declare CPUs enough for all of them."""
        bed, count = [sys.executable, "-m", "scripts.hosts"], len(self.contenders)
        if self.setting == "link":
            return [*bed, f"--hosts={WORKERS}", "--rate=1gbit", f"--slots={count}", "--"]
        if self.setting in ("ray", "fan-out"):
            return [*bed, "--hosts=1", f"--cpus={WORKERS}", f"--slots={WORKERS * count}", "--"]
        return pinned(sorted(os.sched_getaffinity(0))[:WORKERS])


def _heat(setting: str, model: str | None, *names: str) -> Heat:
    pool = {"processes": ON_PROCESSES, "fan-out": FAN_OUT}.get(setting, ON_RAY)
    return Heat(setting, model, {name: pool[name] for name in (OURS, *names)})


def _is_convolutional(model: str) -> bool:
    return any(layer.kind == "Conv2d" for _, layer in UNTUNED[model].model.walk())


HEATS = [
    _heat("processes", "towers", "ddp"),
    _heat("ray", "towers", "ray-train", "ray-actors"),
    _heat("link", "towers", "ddp", "ray-train", "ray-actors"),
    _heat("link", "inception", "data", "data-local-norm", "ddp"),
    _heat("link", "recommender", "ddp"),
    *(_heat("processes", model, "ddp") for model in UNTUNED if _is_convolutional(model)),
    _heat("fan-out", None, "ray-tasks"),
    _heat("start", "towers", "ray-train"),
]


def chosen(settings: Collection[str], models: Collection[str], contenders: Collection[str]) -> Iterator[Heat]:
    """Naming none asks for all. A setting and a model that are both named are run even if no row lists them."""
    heats = [h for h in HEATS if (not settings or h.setting in settings) and (not models or h.model in models)]
    listed = {(heat.setting, heat.model) for heat in heats}
    for setting, peer in ("processes", "ddp"), ("ray", "ray-train"), ("link", "ddp"):
        unlisted = [model for model in models if setting in settings and (setting, model) not in listed]
        heats += [_heat(setting, model, *(name for name in VARIANTS if name in contenders), peer) for model in unlisted]
    for heat in heats:
        rows = (MODELS | UNTUNED)[heat.model].rows if heat.model else WORKERS
        able = {name: own for name, own in heat.contenders.items() if rows % own.replicas == 0}
        if wanted := {name: own for name, own in able.items() if not contenders or name in contenders}:
            yield replace(heat, contenders=wanted)


def run(heat: Heat, pace: Pace) -> dict[str, float]:
    """Each contender's milliseconds."""
    if heat.setting != "processes" and (reason := unavailable()):
        raise BenchmarkError(f"{heat.label}: {reason}")
    with tempfile.TemporaryDirectory(prefix="branchwise-heat-") as folder:
        (letter := Path(folder, "letter")).write_bytes(pickle.dumps((heat, pace)))
        command = [*heat.launcher(), sys.executable, "-m", f"{__package__}.heat", letter]
        if subprocess.call(command, stdout=sys.stderr):
            raise BenchmarkError(f"{heat.label} failed; its own error is above")
        return pickle.loads(letter.read_bytes())


def rows_of(heat: Heat, figures: Mapping[str, float]) -> dict[str, dict[str, float]]:
    """One for each way in which Branchwise ran, all with the same peers."""
    peers = {name: figure for name, figure in figures.items() if name in PEERS}
    ours = {heat.label + suffix: {OURS: figures[name]} for name, suffix in VARIANTS.items() if name in figures}
    return {label: own | peers for label, own in (ours or {heat.label: {}}).items()}

"""Faults that go off inside a worker, at a chosen point of a step. The driver arms them by leaving a file."""

import contextlib
import json
import os
import time
from pathlib import Path
from signal import raise_signal
from typing import Any

import containers as nn
from containers.ops.updates import SgdUpdate
from containers.runtime.resident import Resident

FOLDER = "BRANCHWISE_FAULTS"  # the variable that names where they are left
_UNTIL_PEERS_WAIT = 0.05  # seconds


def arm(number: int, phase: str, signal: int, pids: list[int]) -> None:
    """They go off in the order of their numbers."""
    (draft := Path(os.environ[FOLDER], "draft")).write_text(json.dumps([phase, signal, pids]))
    draft.rename(draft.with_name(f"{number:04}.armed"))


def gone_off() -> list[float]:
    return [float(path.read_text()) for path in sorted(Path(os.environ[FOLDER]).glob("*.done"))]


def go_off(path: Path, victim: int, signal: int) -> None:
    path.with_suffix(".done").write_text(str(time.monotonic()))
    # Sent to the process, a stop might let this thread finish its step first.
    raise_signal(signal) if victim == os.getpid() else os.kill(victim, signal)


def trip(*phases: str) -> None:
    with contextlib.suppress(FileNotFoundError):  # another worker came first
        for path in sorted(Path(os.environ[FOLDER]).glob("*.armed"))[:1]:
            phase, signal, pids = json.loads(path.read_text())
            if phase in phases:
                path.unlink()
                if phase != "exchange":
                    return go_off(path, os.getpid(), signal)
                time.sleep(_UNTIL_PEERS_WAIT)
                go_off(path, next(pid for pid in pids if pid != os.getpid()), signal)
    return None


class Tripwire(nn.Layer):
    """For an exchange it holds its own worker up, and hits a peer that is by then waiting for it."""

    samplewise = True

    def output_shape(self, shape: Any) -> Any:
        return shape

    def compute(self, x: Any, context: nn.Context) -> tuple[Any, Any]:
        def backward(dy: Any) -> Any:
            trip("backward")
            return dy

        Resident.fetch = _tripping_fetch  # type: ignore[method-assign]
        trip("forward", "exchange")
        return x, backward


_fetch = Resident.fetch


def _tripping_fetch(self: Resident, parts: Any) -> Any:
    trip("snapshot")
    return _fetch(self, parts)


class _TrippingUpdate(SgdUpdate):
    """It goes off when weights have changed, but the driver has not heard so."""

    def has_kernel(self, node: Any) -> bool:
        return False

    def compute(self, *inputs: Any) -> Any:
        token = super().compute(*inputs)
        trip("update")
        return token


class TrippingSGD(nn.SGD):
    def update(self, index: int) -> SgdUpdate:
        return _TrippingUpdate(**vars(super().update(index)))

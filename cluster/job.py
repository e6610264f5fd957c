"""A job, as its cluster last described it."""

import signal
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Self

_SUPERVISOR_LOST = ("JOB_SUPERVISOR_ACTOR_DIED", "JOB_SUPERVISOR_ACTOR_UNKNOWN_FAILURE")
_KILLED = {128 + signal.SIGKILL: "SIGKILL, as when memory runs out", 128 + signal.SIGTERM: "SIGTERM"}


@dataclass(frozen=True)
class Job:
    """`status` is "pending", "running", "succeeded", "failed", "stopped", or "lost" if the driver was killed from
    outside. `exit_code` is None until the job ends, and then 0 only for success. `reason` says what went wrong where
    the log does not. Times are in ISO 8601."""

    id: str
    status: str
    command: str
    exit_code: int | None = None
    reason: str = ""
    started: str | None = None
    ended: str | None = None

    @property
    def has_ended(self) -> bool:
        return self.exit_code is not None

    @property
    def outcome(self) -> str:
        """A sentence for people."""
        verb = {"pending": "is", "running": "is", "stopped": "was", "lost": "was"}.get(self.status)
        words = f"{verb} {self.status}" if verb else self.status
        if self.reason:
            return f"Job {self.id} {words}: {self.reason}"
        return f"Job {self.id} {words}{f' with exit code {self.exit_code}' if self.status == 'failed' else ''}."

    @classmethod
    def described_by(cls, details: Mapping[str, Any]) -> Self:
        """From what Ray's Jobs API answers."""
        times = (_time(details.get(name)) for name in ("start_time", "end_time"))
        status, code, reason = _ending(details)
        return cls(details["submission_id"], status, details["entrypoint"], code, reason, *times)


def _ending(details: Mapping[str, Any]) -> tuple[str, int | None, str]:
    status, code = details["status"].lower(), details.get("driver_exit_code")
    if status != "failed":
        return status, {"succeeded": 0, "stopped": 128 + signal.SIGTERM}.get(status), ""
    if code:
        code = code if code > 0 else 128 - code  # a signal, as shells report it
        return ("lost", code, f"its driver was killed by {_KILLED[code]}.") if code in _KILLED else (status, code, "")
    if details.get("error_type") in _SUPERVISOR_LOST:
        return "lost", 1, "the Ray process that ran its driver died."
    lines = [line.strip() for line in (details.get("message") or "").splitlines() if line.strip()]
    if details.get("error_type") == "RUNTIME_ENV_SETUP_FAILURE":  # a long traceback, around pip's few lines
        cause = [line for line in lines if line.startswith("ERROR: ")][-2:] or lines[-1:]
        remedy = "Correct the requirements, let the nodes reach a package index, or install the packages on them."
        return status, 1, "\n".join(["its environment could not be set up.", *cause, remedy])
    is_traceback = any(line.startswith("Traceback") for line in lines[:1])
    return status, 1, "".join(lines[-1:] if is_traceback else lines[:1])


def _time(milliseconds: int | None) -> str | None:
    return datetime.fromtimestamp(milliseconds // 1000, UTC).isoformat() if milliseconds else None

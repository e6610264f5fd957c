"""The engines' errors, and how any exception crosses from a worker to the caller."""

import contextlib
import pickle
import traceback
from collections.abc import Iterator, Sequence
from typing import Any

from parallel.pickling import QuickPickler


class WorkerError(RuntimeError):
    """A worker was lost."""


class CapacityError(RuntimeError):
    """The cluster cannot give what was asked for."""


class Aborted(Exception):
    """A worker stopped waiting for a peer, because that peer failed."""


class WorkerTraceback(Exception):
    """Stands as the cause of an exception that was raised in another process."""


class Failure:
    """An exception in transit. It arrives as its own type, even if that does not survive pickling."""

    def __init__(self, error: BaseException) -> None:
        self.is_consequence = isinstance(error, Aborted)
        self._traceback = "".join(traceback.format_exception(error))
        self._pickled = b""
        for form in _forms(error):
            with contextlib.suppress(Exception):
                self._pickled = QuickPickler().dumps(form)
                if str(pickle.loads(self._pickled)) == str(error):
                    break

    def exception(self) -> BaseException:
        try:
            error: BaseException = pickle.loads(self._pickled)
        except Exception:
            error = RuntimeError(self._traceback.splitlines()[-1])
        error.__cause__ = WorkerTraceback(f"\n{self._traceback}")
        return error


class _Rebuilt:
    """Unpickles as an exception that was made without calling its constructor."""

    def __init__(self, error: BaseException, args: tuple[Any, ...], attributes: dict[str, Any]) -> None:
        self._recipe = type(error), args, attributes

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, self._recipe


def _rebuild(kind: type[BaseException], args: tuple[Any, ...], attributes: dict[str, Any]) -> BaseException:
    error = kind.__new__(kind)
    error.args = args
    vars(error).update(attributes)
    return error


def _forms(error: BaseException) -> Iterator[object]:
    yield error
    yield _Rebuilt(error, error.args, vars(error))
    yield _Rebuilt(error, (str(error),), {"__notes__": getattr(error, "__notes__", [])})


def raise_first_failure(replies: Sequence[Any]) -> None:
    """Raise the failure that started it, not those of the workers that then gave up."""
    if failures := [reply for reply in replies if isinstance(reply, Failure)]:
        raise min(failures, key=lambda failure: failure.is_consequence).exception()

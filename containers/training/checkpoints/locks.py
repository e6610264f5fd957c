"""Keeping a second run out of a folder. Neither kind of lock outlasts a run that is killed."""

import contextlib
import fcntl
import os
import threading
import time
import uuid
import weakref
from collections.abc import Callable, Iterator
from typing import IO

from containers.training.checkpoints.places import Place

RENEW_SECONDS, EXPIRY_SECONDS = 2.0, 15.0
_NAME = "branchwise.lock"

Check = Callable[[], None]  # it raises if the folder has been lost to another run


def locked(folder: Place) -> contextlib.AbstractContextManager[Check]:
    return _file_lock(folder) if folder.is_local else _lease(folder)


def _refusal(folder: Place) -> RuntimeError:
    return RuntimeError(f"another run is using {folder}; end that one, or give this one a folder of its own")


@contextlib.contextmanager
def _file_lock(folder: Place) -> Iterator[Check]:
    with open((folder / _NAME).path, "a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise _refusal(folder) from None
        _LOCKED.add(file)
        try:
            yield lambda: None
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)


def _close_in_fork() -> None:
    """A DataLoader's workers would keep the lock for some seconds after their parent was killed."""
    for file in _LOCKED:
        file.close()


_LOCKED = weakref.WeakSet[IO[str]]()
os.register_at_fork(after_in_child=_close_in_fork)


@contextlib.contextmanager
def _lease(folder: Place) -> Iterator[Check]:
    """Object stores have no locks, so the holder keeps rewriting a file, and a newcomer watches whether it does."""
    file, name, is_over = folder / _NAME, uuid.uuid4().hex.encode(), threading.Event()

    def read() -> bytes:
        try:
            return file.read()
        except FileNotFoundError:
            return b""

    def check() -> None:
        if not read().startswith(name):
            raise _refusal(folder)

    def renew() -> None:
        while not is_over.wait(RENEW_SECONDS):
            with contextlib.suppress(Exception):  # the run learns of any trouble when it next writes
                check()
                file.write(name + uuid.uuid4().bytes)

    found, deadline = read(), time.monotonic() + EXPIRY_SECONDS
    while found and time.monotonic() < deadline:
        time.sleep(RENEW_SECONDS / 4)
        if (now := read()) not in (found, b""):
            raise _refusal(folder)
        found = now
    file.write(name)
    (thread := threading.Thread(target=renew, name="branchwise-lease", daemon=True)).start()
    try:
        yield check
    finally:
        is_over.set()
        thread.join()
        if read().startswith(name):
            file.delete()

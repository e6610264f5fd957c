"""Child processes that cannot outlive their parent."""

import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from parallel.pulse import BEAT_SECONDS

# A new interpreter, never a fork, and one that does not run the user's script again.
_BOOTSTRAP = """
import importlib, json, sys
sys.path[:], module, arguments = json.loads(sys.argv[1])
importlib.import_module(module).main(*arguments)
"""


def spawn(module: str, *arguments: object, **options: Any) -> subprocess.Popen[bytes]:
    """Call `main(parent, *arguments)` of a module in a session of its own, which the terminal's Ctrl-C cannot reach."""
    request = json.dumps([list(map(os.fspath, sys.path)), module, [os.getpid(), *arguments]])
    command = [sys.executable, "-u", "-P", "-c", _BOOTSTRAP, request]
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True, **options)


def when_orphaned(parent: int, action: Callable[[], object]) -> None:
    """The thread that watches is also the process's heartbeat."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(BEAT_SECONDS)
        action()

    threading.Thread(target=watch, daemon=True).start()

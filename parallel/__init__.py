"""Where work runs: threads, local processes or a Ray cluster. This package knows arrays and callables, not models."""

from parallel.arrays import is_unused
from parallel.cores import host_memory, process_memory
from parallel.engine import Arguments, Engine, Residents, Site, Task
from parallel.errors import Aborted, CapacityError, WorkerError
from parallel.fingerprint import Fingerprint
from parallel.interrupts import DeferredInterrupt, OrderlyInterrupt
from parallel.pickling import QuickPickler
from parallel.pool import Pool
from parallel.processes import Processes
from parallel.ray_engine import Ray
from parallel.ray_wire import INLINE_BYTES
from parallel.shipping import Shipped
from parallel.threads import Serial, Threads, default_engine, engine_or_default

__all__ = [
    "INLINE_BYTES",
    "Aborted",
    "Arguments",
    "CapacityError",
    "DeferredInterrupt",
    "Engine",
    "Fingerprint",
    "OrderlyInterrupt",
    "Pool",
    "Processes",
    "QuickPickler",
    "Ray",
    "Residents",
    "Serial",
    "Shipped",
    "Site",
    "Task",
    "Threads",
    "WorkerError",
    "default_engine",
    "engine_or_default",
    "host_memory",
    "is_unused",
    "process_memory",
]

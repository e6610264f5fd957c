"""Telling a process on the same host that a message lies in their mailbox, without the interpreter.

A mailbox begins with a count, which only rises: the call's number, then in the low bits how many messages of that call
have been posted. The word after it is the last call in which the sender failed.
"""

from containers.kernels.atomics import nap, read, relax, write
from containers.kernels.compiler import Work, kernel
from containers.kernels.pointers import Pointer
from containers.kernels.staging import helper

POSTED, FAILED = range(2)
_MESSAGE_BITS = 20
_SPINS = 1 << 17  # some milliseconds, after which the wait is long enough not to mind a nap


@helper
def _count(call: Pointer, message: int) -> int:
    count: int = (call[0] << _MESSAGE_BITS) + message + 1
    return count


@kernel
def announce(work: Work, mailbox: Pointer, call: Pointer, message: int) -> None:
    write(mailbox + POSTED, _count(call, message))


@kernel
def wait_for(work: Work, mailbox: Pointer, call: Pointer, message: int) -> None:
    spins = 0
    while read(mailbox + POSTED) < _count(call, message):
        if read(mailbox + FAILED) == call[0]:
            work.failed[0] = 1
            return
        spins += 1
        relax(spins)
        if spins > _SPINS:
            nap()

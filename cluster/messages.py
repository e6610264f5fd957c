"""What the user is told. Standard output is kept for results and for the job's own log."""

import sys
from collections.abc import Sequence

_NAMED = 8


class JobError(Exception):
    """A request could not be carried out. The message gives the cause and the remedy."""


def tell(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def some_of(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED} more" if len(names) > _NAMED else "")

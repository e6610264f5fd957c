"""What every kind of data is turned into."""

from abc import ABC, abstractmethod
from collections.abc import Generator
from typing import Any, NamedTuple


class Batch(NamedTuple):
    x: Any
    y: Any = None
    weights: Any = None
    rows: int = 0


Pass = Generator[Batch]
ShuffleKey = tuple[int, ...] | None


class Source(ABC):
    """`rows` and `batches` are per pass, and None unless they are cheap to know."""

    rows: int | None = None
    batches: int | None = None
    is_one_shot = False
    is_in_memory = False

    @abstractmethod
    def read(self, key: ShuffleKey, private: bool) -> Pass:
        """One pass, shuffled if there is a key. Private batches share no memory with the data."""

    def samples(self) -> list[Batch]:
        """Batches that between them have every shape, if that is cheap."""
        return []

    def interrupt(self) -> None:  # noqa: B027 (most sources cannot be)
        """Make a pass that another thread is waiting on end soon."""

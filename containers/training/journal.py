"""The steps since the last snapshot, kept so that new workers can repeat them."""

import math
import mmap
from collections.abc import Iterator, Sequence

import numpy as np

from containers.graph.values import Array
from containers.kernels.grid import round_up
from containers.training.programs import Programs
from parallel import host_memory, process_memory

MOST_BYTES = 2 << 30
_SHARE_OF_MEMORY = 8


class Journal:
    """Each step's program and a copy of its inputs. It keeps twice the pages that it last used: new ones are slow."""

    def __init__(self) -> None:
        self.limit = int(min(MOST_BYTES, min(host_memory(), process_memory()) / _SHARE_OF_MEMORY))
        self._memory = mmap.mmap(-1, 1, mmap.MAP_PRIVATE)
        self.clear()

    def clear(self) -> None:
        self._steps: list[Programs] = []
        self._programs: set[Programs] = set()
        self._bytes = 0
        if (kept := round_up(2 * self._memory.tell(), mmap.PAGESIZE)) < len(self._memory):
            self._memory.madvise(mmap.MADV_DONTNEED, kept)
        self._memory.seek(0)

    def __len__(self) -> int:
        return len(self._steps)

    def _cost(self, plan: Programs) -> int:
        return plan.input_bytes + (0 if plan in self._programs else plan.nbytes)

    def has_room(self, plan: Programs) -> bool:
        """An empty one takes any step."""
        return not self._steps or self._bytes + self._cost(plan) <= self.limit

    def add(self, plan: Programs, inputs: Sequence[Array]) -> None:
        if not self._steps and len(self._memory) < (size := max(self.limit, plan.input_bytes)):
            self._memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        for array in inputs:
            self._memory.write(array)
        self._bytes += self._cost(plan)
        self._steps.append(plan)
        self._programs.add(plan)

    def __iter__(self) -> Iterator[tuple[Programs, list[Array]]]:
        start = 0
        for plan in self._steps:
            inputs = []
            for shape, dtype in plan.input_specs:
                inputs.append(np.frombuffer(self._memory, dtype, math.prod(shape), start).reshape(shape).copy())
                start += inputs[-1].nbytes
            yield plan, inputs

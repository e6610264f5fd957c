"""The operations that can be imported."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from containers.formats.wiring.arithmetic import cast
from containers.formats.wiring.builder import Wiring
from containers.formats.wiring.operands import Operand
from containers.formats.wiring.translation import Translations

OLDEST_OPSET, NEWEST_OPSET = 9, 29
OPERATIONS = Translations()


class OnnxWiring(Wiring):
    opset = NEWEST_OPSET
    batch: Any = None  # the unknown size that stands in for a file's fixed batch of 1

    def with_free_batch(self, sizes: list[Any], x: Operand) -> list[Any]:
        """Such a file also has its batch in the constant shapes that `x` is to take."""
        return [self.batch, *sizes[1:]] if sizes[:1] == [1] and x.shape[:1] == (self.batch,) else sizes


def widened(translate: Callable[..., Any]) -> Any:
    """Have half-precision operands go through it in single precision, since their sums and squares would overflow."""

    @functools.wraps(translate)
    def in_single_precision(w: Wiring, *operands: Any, **attributes: Any) -> Any:
        if operands[0].dtype != np.float16:
            return translate(w, *operands, **attributes)
        wide = [cast(w, x, np.float32) if x is not None and x.dtype == np.float16 else x for x in operands]
        y, *statistics = result if isinstance(result := translate(w, *wide, **attributes), list) else [result]
        return [cast(w, y, np.float16), *statistics]

    return in_single_precision

"""The operations that can be imported."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from containers.formats.wiring.arithmetic import cast
from containers.formats.wiring.builder import Wiring
from containers.formats.wiring.translation import Translations

OLDEST_OPSET, NEWEST_OPSET = 9, 29
OPERATIONS = Translations()


class OnnxWiring(Wiring):
    opset = NEWEST_OPSET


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

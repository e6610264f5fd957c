"""The modules that only compiling needs. Importing numba takes as long as all else, and a warm cache does without."""

import importlib
from typing import TYPE_CHECKING, Any

__all__ = ["cgutils", "codegen", "kinds", "translation", "types"]


class _OnFirstUse:
    """What `lazy import` does from Python 3.15 on."""

    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module(self._module), name)


if TYPE_CHECKING:
    from numba.core import cgutils, types

    from containers.kernels import codegen, kinds, translation
else:
    cgutils, types = _OnFirstUse("numba.core.cgutils"), _OnFirstUse("numba.core.types")
    codegen, kinds, translation = (_OnFirstUse(f"{__package__}.{name}") for name in ("codegen", "kinds", "translation"))

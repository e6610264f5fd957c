"""Libraries that only some features need."""

import importlib
from typing import Any


def import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f"this needs {module}; install it with: pip install 'branchwise[{extra}]'") from error

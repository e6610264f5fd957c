"""The random generators that users' loaders and transforms draw from, so that a resumed epoch gets the same batches."""

import random
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from containers.training.data.numbers import is_a


def _of_pytorch(data: Any) -> dict[str, Any]:
    """Its own, and any that a DataLoader or its sampler was given."""
    if (torch := sys.modules.get("torch")) is None:
        return {}
    owners = {"loader": data, "sampler": data.sampler} if is_a(data, "torch.utils.data", "DataLoader") else {}
    given = {name: generator for name, own in owners.items() if (generator := getattr(own, "generator", None))}
    return {"torch": torch.default_generator, **given}


def _keeps_workers(data: Any) -> bool:
    return is_a(data, "torch.utils.data", "DataLoader") and bool(data.persistent_workers)


def capture_generators(data: Any) -> dict[str, Any]:
    version, words, gauss = random.getstate()
    states = {name: generator.get_state().numpy() for name, generator in _of_pytorch(data).items()}
    states["has_workers"] = _keeps_workers(data) and data._iterator is not None
    return {"python": (version, np.array(words), gauss), "numpy": np.random.get_state(legacy=False), **states}


def restore_generators(saved: Mapping[str, Any], data: Any) -> None:
    if _keeps_workers(data):  # it draws a seed for them as it starts them, and so not in every epoch
        data._iterator = iter(data) if saved["has_workers"] else None
    version, words, gauss = saved["python"]
    random.setstate((version, tuple(words.tolist()), gauss))
    np.random.set_state(saved["numpy"])
    for name, generator in _of_pytorch(data).items():
        if name in saved:
            generator.set_state(sys.modules["torch"].tensor(saved[name]))

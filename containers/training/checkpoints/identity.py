"""Telling whether a checkpoint is of this model."""

import zlib
from collections.abc import Iterator, Mapping
from typing import Any

from containers.training.steps import Recipe

Identity = dict[str, dict[str, str]]  # for each part, as errors name it, what it is


def identity_of(recipe: Recipe) -> Identity:
    """Rates and switches are left out, since a run may change those and stay the same run."""
    parts = {f"optimizer {n}": {"kind": type(own).__name__} for n, own in enumerate(recipe.optimizers)}
    for name, stored in recipe.model.named_state().items():
        parts[f"'{name}'"] = {"shape": str(stored.shape), "dtype": stored.dtype.name}
    for path, module in recipe.model.named_modules():
        settings = module.settings() if module.is_built_in() else {}
        sizes = {name: repr(value) for name, value in settings.items() if _is_structural(value)}
        parts[f"module '{path}'" if path else "the model"] = {"kind": type(module).__name__, **sizes}
    return parts


def _is_structural(value: Any) -> bool:
    return type(value) in (int, str, tuple)


def differences(saved: Mapping[str, Any], own: Identity) -> Iterator[str]:
    """A setting that only one side has is none: a later release may have added it."""
    for part in {**own, **saved}:
        if part not in saved or part not in own:
            yield f"{part} is only in {'this model' if part in own else 'the checkpoint'}"
            continue
        for name in own[part].keys() & saved[part].keys():
            if own[part][name] != saved[part][name]:
                yield f"the {name} of {part} is {saved[part][name]:.60} there, but {own[part][name]:.60} here"


def digest(identity: Identity) -> int:
    """Of the arrays' shapes alone, for an earlier call of `fit`, whose model may have been another."""
    return zlib.crc32(repr(sorted((part, own["shape"]) for part, own in identity.items() if "dtype" in own)).encode())

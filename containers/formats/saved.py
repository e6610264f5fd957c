"""Saved models: one safetensors file, with the configuration and a format version in its metadata.

Each array is stored once, under its first state name, so other tools can read the file as plain weights. The metadata
has "format" ("branchwise"), "version", "names" (for each entry of the configuration's state, all its names) and
"config", or instead "no_config", the reason why only code can build this model.
"""

import json
import os
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import safetensors
import safetensors.numpy

from containers.graph.errors import FormatError
from containers.graph.stored import Stored
from containers.graph.values import Array
from containers.modules.config import VERSION, Builder
from containers.modules.description import describe
from containers.modules.module import Module


def save(model: Module, path: str | os.PathLike[str]) -> None:
    """Write one file at exactly `path`. Whatever happens, that holds either the old file or the whole new one."""
    if not isinstance(model, Module):
        raise TypeError(f"save takes the model first and the path second, but got a {type(model).__name__} first")
    names: dict[Stored, list[str]] = {stored: [] for stored in describe(model).state}
    for name, stored in model.named_state().items():
        names[stored].append(name)
    metadata = {"format": "branchwise", "version": str(VERSION), "names": json.dumps(list(names.values()))}
    try:
        metadata["config"] = json.dumps(model.to_config(), allow_nan=False)
    except TypeError as error:
        metadata["no_config"] = str(error)

    target = Path(path).resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        draft.touch(exist_ok=False)
        mode = (target if target.exists() else draft).stat().st_mode
        safetensors.numpy.save_file({own[0]: stored.latest() for stored, own in names.items()}, draft, metadata)
        draft.chmod(mode)
        with draft.open("rb") as written:
            os.fsync(written.fileno())
        draft.replace(target)
    except (OSError, safetensors.SafetensorError) as error:
        kind = type(error) if isinstance(error, OSError) else OSError
        raise kind(f"cannot save to {path}: {getattr(error, 'strerror', None) or error}") from error
    finally:
        draft.unlink(missing_ok=True)


def load(path: str | os.PathLike[str], custom: Iterable[type] = (), into: Module | None = None) -> Module:
    """Read a saved model. `custom` lists your own classes that it uses. Nothing in the file is run as code.

    With `into`, only the weights are read, into that model.
    """
    metadata, tensors = _read(path)
    try:
        names: list[list[str]] = json.loads(metadata["names"])
        arrays = [tensors[own[0]] for own in names]
        state = {name: array for own, array in zip(names, arrays, strict=True) for name in own}
        config: Any = json.loads(metadata.get("config", "null"))
    except (LookupError, RecursionError, TypeError, ValueError) as error:
        raise FormatError(f"{path} is damaged: {error!r}") from error
    if into is not None:
        into.load_state_dict(state)
        return into
    if config is None:
        raise FormatError(
            f"{path} holds only weights: {metadata.get('no_config')}. Build the model, and pass it as into="
        )
    try:
        return Builder(custom, arrays).build(config)
    except FormatError as error:
        raise FormatError(f"{path}: {error}") from error


def _read(path: str | os.PathLike[str]) -> tuple[dict[str, str], dict[str, Array]]:
    Path(path).open("rb").close()  # for the usual errors about a path
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != "branchwise":
                raise FormatError(f"{path} has weights but no model; read it with safetensors, and use load_state_dict")
            if metadata.get("version") != str(VERSION):
                raise FormatError(
                    f"{path} has format version {metadata.get('version')}, but this release reads version {VERSION}"
                )
            return metadata, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, TypeError) as error:
        raise FormatError(f"{path} is not a saved model, or is cut short or damaged: {error}") from error

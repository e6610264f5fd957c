"""Saved models: one safetensors file, with the configuration and a format version in its metadata.

Each array is stored once, under its first state name, so other tools can read the file as plain weights. The metadata
has "format" ("branchwise"), "version", "names" (for each entry of the configuration's state, all its names),
"config", or instead "no_config", the reason why only code can build this model, and "crc32", over names,
configuration and arrays.
"""

import json
import os
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import safetensors
import safetensors.numpy

from containers.formats.drafts import draft_of
from containers.graph.errors import FormatError
from containers.graph.room import blanks, instalments_of
from containers.graph.stored import Stored
from containers.graph.values import Array, Spec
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

    tensors = {own[0]: stored.latest() for stored, own in names.items()}
    metadata["crc32"] = _checksum(metadata, tensors.values())

    with draft_of(path) as draft:
        try:
            safetensors.numpy.save_file(tensors, draft, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(str(error)) from error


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
    if into is None and config is None:
        reason = metadata.get("no_config")
        raise FormatError(f"{path} holds only weights: {reason}. Build the model, and pass it as into=")
    try:
        model = Builder(custom, arrays).build(config) if into is None else into
    except FormatError as error:
        raise FormatError(f"{path}: {error}") from error
    if metadata.get("crc32") != _checksum(metadata, arrays):
        raise FormatError(f"{path} is damaged: its content does not match its checksum")
    if into is not None:
        into.load_state_dict(state)
    return model


def _checksum(metadata: dict[str, str], arrays: Iterable[Array]) -> str:
    total = zlib.crc32(f"{metadata['names']}{metadata.get('config')}".encode())
    for array in arrays:
        total = zlib.crc32(
            array.reshape(-1).view("uint8").data, zlib.crc32(f"{array.dtype.name}{array.shape}".encode(), total)
        )
    return f"{total:08x}"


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
            return metadata, _tensors(file)
    except (safetensors.SafetensorError, TypeError) as error:
        raise FormatError(f"{path} is not a saved model, or is cut short or damaged: {error}") from error


def _tensors(file: Any) -> dict[str, Array]:
    """A large one is read a part at a time, since the model may be larger than this process."""
    specs = {}
    for name in file.keys():  # noqa: SIM118
        shape = tuple((rows := file.get_slice(name)).get_shape())
        specs[name] = Spec(shape, (rows[:1] if shape and all(shape) else file.get_tensor(name)).dtype)
    tensors = dict(zip(specs, blanks(list(specs.values())), strict=True))
    for name, tensor in tensors.items():
        for own in (parts := instalments_of(specs[name])):
            tensor[own.start : own.stop] = file.get_slice(name)[own.start : own.stop]
        if not parts:
            tensor[...] = file.get_tensor(name)
    return tensors

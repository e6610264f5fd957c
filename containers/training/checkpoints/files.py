"""One checkpoint: a folder of safetensors shards, and a manifest that is written last.

The manifest, branchwise.json, has "format" ("branchwise checkpoint"), "version", "content" and its "crc32". The
content has "data", as `take_apart` gives it, "arrays", with each one's shape and dtype, and "shards", with each file's
"crc32" and its tensors: by name, the array's number and the first row, or null for a whole array.
"""

import json
import re
import zlib
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from containers.graph.errors import FormatError
from containers.graph.room import INSTALMENT, blanks, in_instalments, instalments_of
from containers.graph.values import Array, Spec
from containers.training.checkpoints.places import Place
from containers.training.checkpoints.plain import put_together, take_apart

FORMAT, VERSION, MANIFEST = "branchwise checkpoint", 1, "branchwise.json"
SHARD_BYTES = 2 * INSTALMENT
_OURS = re.compile(r"branchwise(-\d{5,}\.safetensors|\.json)(\.draft)?")


class Damaged(FormatError):
    """It was not as it had been written, so an earlier one may serve instead."""


class Content(NamedTuple):
    data: Any
    arrays: list[tuple[str, Array]]

    @classmethod
    def of(cls, value: Any) -> Content:
        arrays: list[tuple[str, Array]] = []
        return cls(take_apart(value, arrays), arrays)

    def copy(self) -> Content:
        copies = blanks([Spec(array.shape, array.dtype) for _, array in self.arrays])
        for copy, (_, array) in zip(copies, self.arrays, strict=True):
            copy[...] = array
        return self._replace(arrays=[(name, copy) for (name, _), copy in zip(self.arrays, copies, strict=True)])


def write(place: Place, content: Content) -> None:
    parts, tensors, shards = dict[str, tuple[int, int | None]](), {}, []
    for number, (name, array) in enumerate(content.arrays):
        for rows in instalments_of(Spec(array.shape, array.dtype)):
            parts[part := f"{name}[{rows.start}:{rows.stop}]"] = number, rows.start
            tensors[part] = array[rows.start : rows.stop]
        if array.nbytes <= INSTALMENT:
            parts[name], tensors[name] = (number, None), array
    place.make_folder()
    for number, names in enumerate(in_instalments({name: own.nbytes for name, own in tensors.items()}, SHARD_BYTES)):
        stream = safetensors.numpy.save({name: np.require(tensors[name], requirements="C") for name in names})
        _shard(place, number).write(stream)
        shards.append({"crc32": zlib.crc32(stream), "tensors": {name: parts[name] for name in names}})
    specs = [(array.shape, array.dtype.name) for _, array in content.arrays]
    body = {"data": content.data, "arrays": specs, "shards": shards}
    manifest = {"format": FORMAT, "version": VERSION, "crc32": _checksum(body), "content": body}
    (place / MANIFEST).write(json.dumps(manifest).encode())
    place.flush_folder()


def read(place: Place) -> Any:
    body = _manifest(place)
    arrays = blanks([Spec(tuple(shape), np.dtype(dtype)) for shape, dtype in body["arrays"]])
    for number, entry in enumerate(body["shards"]):
        if zlib.crc32(stream := _read(shard := _shard(place, number))) != entry["crc32"]:
            raise Damaged(f"{shard} does not match its checksum")
        for name, tensor in safetensors.numpy.load(stream).items():
            index, start = entry["tensors"][name]
            arrays[index][... if start is None else slice(start, start + len(tensor))] = tensor
    return put_together(body["data"], arrays)


def read_without_arrays(place: Place) -> Any:
    body = _manifest(place)
    return put_together(body["data"], [np.zeros(())] * len(body["arrays"]))


def _manifest(place: Place) -> Any:
    stream = _read(file := place / MANIFEST)
    try:
        manifest = json.loads(stream)
        version = manifest["version"] if manifest["format"] == FORMAT else None
        is_whole = version is not None and (version != VERSION or manifest["crc32"] == _checksum(manifest["content"]))
    except (LookupError, RecursionError, TypeError, ValueError) as error:
        raise Damaged(f"{file} cannot be read: {error}") from error
    if not is_whole:
        raise Damaged(f"{file} does not match its checksum")
    if version != VERSION:
        raise FormatError(f"{place} has format version {version}, but this release reads version {VERSION}")
    return manifest["content"]


def _read(file: Place) -> bytes:
    try:
        return file.read()
    except FileNotFoundError:
        raise Damaged(f"{file} is missing") from None


def _shard(place: Place, number: int) -> Place:
    return place / f"branchwise-{number:05}.safetensors"


def _checksum(body: Any) -> int:
    return zlib.crc32(json.dumps(body).encode())


def files_of(place: Place) -> list[Place]:
    """Those that a checkpoint is made of, the manifest first."""
    return sorted((own for own in place.entries() if _OURS.fullmatch(own.name)), key=lambda own: own.name != MANIFEST)


def is_finished(place: Place) -> bool:
    return any(own.name == MANIFEST for own in place.entries())


def delete(place: Place) -> None:
    for file in files_of(place):
        file.delete()
    place.delete_if_empty()

"""Read IDX files of bytes, the format of MNIST and Fashion-MNIST."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray


def read_idx(folder: Path, name: str, rank: int) -> NDArray[np.uint8]:
    """The array in `name` or `name.gz`. A missing or damaged file raises a ValueError that names it."""
    path = next((path for path in (folder / name, folder / f"{name}.gz") if path.is_file()), None)
    if path is None:
        raise ValueError(f"{folder} holds neither {name} nor {name}.gz")
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"cannot read {path}: {error}") from error

    header = struct.Struct(f">4x{rank}I")
    if len(content) < header.size or not content.startswith(bytes([0, 0, 8, rank])):
        raise ValueError(f"{path} does not begin like an IDX file of bytes with rank {rank}")
    shape, data = header.unpack_from(content), np.frombuffer(content, np.uint8, offset=header.size)
    if data.size != math.prod(shape):
        raise ValueError(f"{path} is damaged: it should hold {math.prod(shape):,} values, but has {data.size:,}")
    return data.reshape(shape)

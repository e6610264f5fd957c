import gzip
import struct
from pathlib import Path

import numpy as np
import pytest

from tests.scripts.programs import accuracy_in, output_of, run

EXAMPLE, LABELS = "scripts/examples/fashion_mnist.py", "t10k-labels-idx1-ubyte"


def idx(array: np.ndarray) -> bytes:
    return struct.pack(f">2x2B{array.ndim}I", 8, array.ndim, *array.shape) + array.astype(np.uint8).tobytes()


@pytest.fixture
def folder(tmp_path: Path) -> Path:
    """Plain files of dark and bright images, labelled 0 and 1."""
    random = np.random.default_rng(0)
    for split, rows in ("train", 128), ("t10k", 16):
        labels = np.arange(rows) % 2
        images = random.integers(100, size=(rows, 8, 8)) + 150 * labels[:, None, None]
        (tmp_path / f"{split}-images-idx3-ubyte").write_bytes(idx(images))
        (tmp_path / f"{split}-labels-idx1-ubyte").write_bytes(idx(labels))
    return tmp_path


def losses(folder: Path, *options: object) -> list[float]:
    return [float(line) for line in output_of(EXAMPLE, folder, "--steps", 3, "--batch-size", 16, *options).split()]


def test_it_learns(folder: Path) -> None:
    assert accuracy_in(output_of(EXAMPLE, folder, "--epochs", 6, "--batch-size", 16)) == 100


def test_gzipped_files_give_the_same_steps_and_another_seed_does_not(folder: Path) -> None:
    plain = losses(folder)
    for path in list(folder.iterdir()):
        path.with_suffix(".gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    assert len(plain) == 3
    assert losses(folder) == plain
    assert losses(folder, "--seed", 1) != plain


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("another-file", b"", f"neither {LABELS} nor {LABELS}.gz"),
        (LABELS, b"<html>Not found</html>", "does not begin like an IDX file"),
        (LABELS, idx(np.zeros(16))[:-1], "should hold 16 values, but has 15"),
        (LABELS, idx(np.zeros(15)), "16 images and 15 labels"),
        (LABELS, idx(np.full(16, 10)), "must be below 10"),
        (f"{LABELS}.gz", gzip.compress(idx(np.zeros(16)))[:-9], "cannot read"),
    ],
    ids=["missing", "not idx", "short", "unequal", "unknown class", "short gzip"],
)
def test_a_bad_file_gets_one_line(folder: Path, name: str, content: bytes, message: str) -> None:
    (folder / LABELS).unlink()
    (folder / name).write_bytes(content)
    result = run(EXAMPLE, folder)
    [line] = result.stderr.splitlines()
    assert result.returncode == 1
    assert message in line
    assert str(folder) in line

from itertools import permutations

import numpy as np
import pytest

from parallel.arrays import pack, unpack

BLOCK = np.arange(24.0).reshape(2, 3, 4)
VIEWS = {
    "whole": BLOCK,
    "gaps": BLOCK[:, 1:, ::2],
    "reversed": BLOCK[:, ::-1],
    "broadcast first": np.broadcast_to(BLOCK[:1], BLOCK.shape),
    "broadcast middle": np.broadcast_to(BLOCK[:, :1], BLOCK.shape),
    "broadcast twice": np.broadcast_to(BLOCK[:1, :, :1], BLOCK.shape),
    "empty": BLOCK[:0],
    "scalar": np.array(1.5),
}


@pytest.mark.parametrize("name", VIEWS)
def test_any_view_survives_the_wire(name):
    for axes in permutations(range(VIEWS[name].ndim)):
        view = VIEWS[name].transpose(axes)
        np.testing.assert_array_equal(unpack(pack(view)), view, strict=True)


def test_a_dense_array_is_packed_without_a_copy():
    _, memory = pack(BLOCK.transpose(2, 0, 1))
    assert np.shares_memory(memory, BLOCK)

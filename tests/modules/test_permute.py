import itertools

import numpy as np
import pytest

from containers import Permute, ShapeError
from tests.against_torch import check, every_dtype
from tests.modules.support import assert_same, labels, normal, raises


@every_dtype
@pytest.mark.parametrize(
    "dims", [(0,), (1, 0), *itertools.permutations(range(3)), (-1, 0, -2, 1), (4, 2, 0, 3, 1)], ids=str
)
def test_alone(dims, dtype):
    check(lambda nn: nn.Permute(*dims), normal(*(3, 19, 4, 2, 5)[: len(dims)]), dtype, training=False)


@pytest.mark.parametrize("dims", list(itertools.permutations(range(4))), ids=str)
def test_between_layers_and_into_a_slice(dims):
    def build(nn):
        branches = nn.Concat(nn.Sequential(nn.Conv2d(3, 3, 1), nn.Permute(*dims)), nn.Permute(*dims))
        return nn.Sequential(branches, nn.Conv2d(6, 2, 2), nn.Permute(*dims), nn.Flatten())

    check(build, normal(3, 3, 3, 3))


def test_integers_with_the_axes_as_one_tuple():
    x = labels(2**40, 2, 3, 4)
    assert_same(Permute((2, 0, 1))(x), x.transpose(2, 0, 1))


@pytest.mark.parametrize("dims", [(0, 1), (0, 1, 1), (0, 1, 3), (0, 2, -1)], ids=str)
def test_wrong_axes_are_named(dims):
    with raises(ShapeError, "Permute", "(2, 3, 4)"):
        Permute(*dims)(np.ones((2, 3, 4)))

import numpy as np

from containers import Dropout, Linear, manual_seed
from tests.modules.support import assert_same


def test_the_seed_sets_the_weights_whenever_they_are_first_read():
    manual_seed(5)
    first, second = Linear(4, 4), Linear(4, 4)
    manual_seed(6)
    other = Linear(4, 4)
    manual_seed(5)
    assert_same([Linear(4, 4).weight.data, Linear(4, 4).weight.data][::-1], [second.weight.data, first.weight.data])
    assert len({layer.weight.data.tobytes() for layer in (first, second, other)}) == 3


def test_the_seed_restarts_a_models_masks():
    layer = Dropout()

    def masks(seed):
        manual_seed(seed)
        return [layer.forward(np.ones(200))[0].tobytes() for _ in range(2)]

    assert masks(1) == masks(1)
    assert len({*masks(1), *masks(2)}) == 4

import numpy as np
import pytest

from containers import BatchNorm1d, BatchNorm2d, ShapeError
from tests.against_torch import check, every_dtype, every_mode
from tests.modules.support import assert_close, assert_same, normal, raises, unchanged


def batch_norm(nn, shape, **settings):
    return (nn.BatchNorm2d if len(shape) == 4 else nn.BatchNorm1d)(shape[1], **settings)


@every_mode
@pytest.mark.parametrize("shape", [(9, 5), (4, 3, 7), (3, 19, 5, 4)], ids=str)
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"eps": 0.3, "momentum": 0.7},
        {"momentum": None},
        {"momentum": 0},
        {"affine": False},
        {"track_running_stats": False},
        {"affine": False, "track_running_stats": False},
    ],
    ids=str,
)
def test_settings(settings, shape, dtype, training):
    check(lambda nn: batch_norm(nn, shape, **settings), normal(*shape) + 1, dtype, training, passes=3)


@every_mode
@pytest.mark.parametrize("shape", [(3, 1), (1, 3, 2, 2), (700, 130), (16, 67, 14, 14)], ids=str)
def test_sizes_before_a_relu(shape, dtype, training, threads):
    check(lambda nn: nn.Sequential(batch_norm(nn, shape), nn.ReLU()), normal(*shape), dtype, training, threads)


@every_dtype
@pytest.mark.parametrize("statistics", [True, False])
def test_frozen(statistics, dtype):
    def freeze(ours, theirs):
        ours.freeze(statistics=statistics)
        theirs.requires_grad_(False).train(not statistics)

    check(lambda nn: nn.BatchNorm2d(3), normal(4, 3, 5, 5), dtype, prepare=freeze, passes=2)


def test_unfrozen():
    check(lambda nn: nn.BatchNorm1d(3), normal(4, 3), prepare=lambda ours, _: ours.freeze().unfreeze())


def test_one_norm_in_two_branches_counts_both(engine):
    def build(nn):
        norm = nn.BatchNorm1d(3)
        return nn.Concat(norm, nn.Sequential(nn.Tanh(), norm))

    check(build, normal(6, 3), engine=engine, passes=2)


@pytest.mark.parametrize("shape", [(4096, 3), (16, 3, 32, 32)], ids=str)
def test_the_variance_of_values_near_10000(shape, engine):
    layer = (BatchNorm2d if len(shape) == 4 else BatchNorm1d)(3, momentum=1)
    x = normal(*shape, dtype="float32") + 10000
    y, _ = layer.forward(x, engine=engine)
    axes = (0, *range(2, x.ndim))
    assert_close(layer.running_var.data, x.astype("float64").var(axes, ddof=1), 1e-4)
    assert_close(y.astype("float64").var(axes), np.ones(3), 1e-4)


def test_a_constant_channel_gives_its_bias():
    layer = BatchNorm1d(2)
    layer.bias.data = [3, 4]
    assert_close(layer.forward(np.full((5, 2), 0.5))[0], [[3, 4]] * 5, 1e-4)


def test_an_empty_batch_leaves_the_statistics():
    layer = BatchNorm2d(3)
    with unchanged(layer):
        y, backward = layer.forward(np.empty((0, 3, 2, 2)))
        assert backward(y).shape == (0, 3, 2, 2)
    assert_same(layer.weight.grad, [0, 0, 0])


def test_one_row_is_refused_only_in_training():
    layer = BatchNorm1d(3, eps=0)
    with unchanged(layer), raises(ShapeError, "BatchNorm1d", "more than one value", "(1, 3)"):
        layer.forward(np.ones((1, 3)))
    assert_same(layer(np.ones((1, 3))), [[1, 1, 1]])


@pytest.mark.parametrize(
    ("kind", "shape"), [(BatchNorm1d, (2, 4)), (BatchNorm1d, (2, 3, 2, 2)), (BatchNorm2d, (2, 3, 2))]
)
def test_a_wrong_input_is_named(kind, shape):
    with raises(ShapeError, kind.__name__, "C = 3", str(shape)):
        kind(3)(np.ones(shape))

import numpy as np
import pytest

from containers import Conv1d, Conv2d, ShapeError
from tests.against_torch import check, every_dtype, every_mode
from tests.modules.support import assert_same, normal, raises, winograd_choices

# The input's shape, the output channels, the kernel, and the other settings.
SMALL = [
    ((2, 3, 9, 11), 5, 3, {}),
    ((2, 3, 9, 11), 5, 3, {"bias": False, "padding": 1}),
    ((1, 1, 1, 1), 1, 1, {}),
    ((3, 7, 5, 6), 19, 1, {}),
    ((3, 7, 5, 6), 4, 1, {"stride": 2}),
    ((2, 3, 5, 6), 4, 1, {"padding": 2}),
    ((2, 3, 10, 11), 4, 3, {"stride": 2, "padding": 1}),
    ((2, 3, 10, 11), 4, 2, {"stride": (3, 1)}),
    ((2, 3, 11, 11), 4, 2, {"stride": 4}),
    ((2, 3, 5, 4), 4, 3, {"padding": (4, 5)}),
    ((2, 3, 5, 4), 4, 3, {"padding": 4, "stride": 3}),
    ((2, 3, 7, 8), 4, 3, {"padding": "valid"}),
    ((2, 3, 7, 8), 4, 5, {"padding": "same"}),
    ((2, 3, 7, 8), 4, (2, 4), {"padding": "same"}),
    ((2, 3, 7, 8), 4, (4, 3), {"padding": "same", "dilation": (3, 2)}),
    ((2, 5, 12, 13), 4, 3, {"dilation": 2}),
    ((2, 5, 12, 13), 4, 3, {"dilation": (3, 2), "stride": (2, 3), "padding": (1, 2)}),
    ((2, 6, 7, 7), 9, 3, {"groups": 3}),
    ((2, 6, 7, 7), 4, 1, {"groups": 2}),
    ((2, 17, 7, 7), 17, 3, {"groups": 17, "padding": 1}),
    ((2, 5, 9, 8), 15, 3, {"groups": 5, "stride": 2, "dilation": 2, "padding": 2}),
    ((2, 5, 9, 9), 6, (1, 7), {"padding": (0, 3)}),
    ((2, 5, 9, 9), 6, (7, 1), {"padding": (3, 0)}),
    ((2, 3, 17, 15), 9, 7, {"stride": 2, "padding": 3}),
    ((2, 3, 5, 5), 4, 5, {}),
    ((2, 3, 1, 2), 4, 7, {"padding": 3}),
    ((0, 3, 5, 5), 4, 3, {}),
]
LARGE = [
    ((16, 32, 14, 14), 80, 3, {"padding": 1}),
    ((16, 64, 14, 14), 48, 3, {"bias": False}),
    ((9, 67, 13, 15), 45, 3, {"padding": 1}),
    ((8, 48, 9, 9), 48, 3, {"padding": (3, 0)}),
    ((4, 32, 28, 28), 32, 3, {"padding": 1}),
    ((16, 32, 14, 14), 48, 5, {"padding": 2}),
    ((8, 32, 14, 14), 32, 7, {"padding": "same"}),
    ((16, 48, 14, 14), 40, (1, 7), {"padding": (0, 3)}),
    ((16, 48, 14, 14), 40, (3, 1), {"padding": (1, 0)}),
    ((16, 80, 14, 14), 33, 1, {}),
    ((2, 600, 5, 5), 40, 1, {}),
    ((1, 70, 9, 9), 790, 1, {}),
    ((1, 20, 26, 26), 790, 3, {"padding": 1}),
    ((16, 32, 14, 14), 64, 3, {"stride": 2, "padding": 1}),
    ((16, 32, 14, 14), 32, 3, {"dilation": 2, "padding": 2}),
    ((16, 64, 14, 14), 64, 3, {"groups": 2, "padding": 1}),
    ((16, 40, 14, 14), 80, 3, {"groups": 40, "padding": 1}),
    ((8, 3, 45, 45), 32, 7, {"stride": 2, "padding": 3}),
]
ONE_AXIS = [
    ((2, 3, 11), 5, 3, {}),
    ((1, 1, 1), 1, 1, {"bias": False}),
    ((2, 3, 11), 5, 11, {}),
    ((2, 3, 12), 4, 3, {"stride": 2, "padding": 1}),
    ((2, 3, 13), 4, 2, {"stride": 4}),
    ((2, 3, 2), 4, 3, {"padding": 5}),
    ((2, 3, 9), 4, 4, {"padding": "same"}),
    ((2, 5, 19), 4, 3, {"dilation": 3, "stride": 2, "padding": 2}),
    ((2, 6, 9), 9, 3, {"groups": 3}),
    ((2, 5, 9), 10, 3, {"groups": 5}),
    ((2, 17, 30), 17, 5, {"groups": 17, "padding": 2}),
    ((2, 17, 30), 17, 4, {"groups": 17, "stride": 3, "dilation": 2}),
    ((0, 3, 5), 4, 3, {}),
]


def cases(table):
    return pytest.mark.parametrize(("shape", "outputs", "kernel", "settings"), table, ids=str)


@every_mode
@cases(SMALL)
@pytest.mark.filterwarnings("ignore:Using padding='same' with even kernel")
def test_settings(shape, outputs, kernel, settings, dtype, training):
    check(lambda nn: nn.Conv2d(shape[1], outputs, kernel, **settings), normal(*shape), dtype, training)


@every_dtype
@cases(LARGE)
def test_shapes_that_are_tiled_and_split(shape, outputs, kernel, settings, dtype, threads):
    check(lambda nn: nn.Conv2d(shape[1], outputs, kernel, **settings), normal(*shape), dtype, False, threads)


@every_dtype
@cases(ONE_AXIS)
@pytest.mark.filterwarnings("ignore:Using padding='same' with even kernel")
def test_settings_over_one_axis(shape, outputs, kernel, settings, dtype):
    check(lambda nn: nn.Conv1d(shape[1], outputs, kernel, **settings), normal(*shape), dtype, False)


@every_dtype
@pytest.mark.parametrize("kernel", range(2, 8))
def test_long_sequences(kernel, dtype, threads):
    with winograd_choices() as tiled:
        check(lambda nn: nn.Conv1d(67, 80, kernel, padding=kernel // 3), normal(16, 67, 101), dtype, True, threads)
    assert tiled == [True] * 3


@every_dtype
@pytest.mark.parametrize(("rows", "channels"), [(1, 33), (2, 67)])
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("kernel", [3, 5])
def test_depthwise_over_several_bands(kernel, stride, rows, channels, dtype, threads):
    def build(nn):
        return nn.Conv2d(channels, channels, kernel, stride, kernel // 2, groups=channels)

    check(build, normal(rows, channels, 56, 56), dtype, engine=threads)


@every_mode
@cases([SMALL[1], SMALL[9], SMALL[19], LARGE[0], LARGE[2], LARGE[9], LARGE[11]])
def test_between_batch_norms(shape, outputs, kernel, settings, dtype, training, threads):
    """The padding must stay zero, although the shift before it is not."""

    def build(nn):
        convolution = nn.Conv2d(shape[1], outputs, kernel, **settings | {"bias": not training})
        return nn.Sequential(nn.BatchNorm2d(shape[1]), nn.ReLU(), convolution, nn.BatchNorm2d(outputs), nn.Tanh())

    check(build, normal(*shape), dtype, training, threads)


@every_dtype
@cases([SMALL[0], LARGE[0]])
def test_on_one_thread_before_a_relu(shape, outputs, kernel, settings, dtype, serial):
    def build(nn):
        return nn.Sequential(nn.Conv2d(shape[1], outputs, kernel, **settings), nn.ReLU())

    check(build, normal(*shape), dtype, engine=serial)


@pytest.mark.parametrize("dtype", ["float64", "uint8"])
def test_data_is_cast_to_the_weights(dtype):
    layer, x = Conv2d(3, 4, 3), np.abs(normal(2, 3, 5, 5) * 60).astype(dtype)
    assert_same(layer(x), layer(x.astype("float32")))
    assert layer(x).dtype == layer.weight.dtype == np.float32


def test_new_weights_reach_a_tiled_convolution():
    layer, x = Conv2d(32, 80, 3, padding=1, bias=False), normal(16, 32, 14, 14)
    before = layer(x)
    layer.weight.data[...] *= 2
    assert_same(layer(x), 2 * before)


def test_initial_weights_are_bounded_by_the_inputs_of_a_group():
    assert 0.099 < np.abs(Conv2d(8, 64, 5, groups=2).weight.data).max() <= np.float32(0.1)


@pytest.mark.parametrize(
    ("shape", "reason"), [((2, 4, 8, 8), "(N, 3, H, W)"), ((2, 3), "(N, 3, H, W)"), ((2, 3, 4, 8), "(5, 5)")]
)
def test_a_wrong_input_is_named(shape, reason):
    with raises(ShapeError, "Conv2d", str(shape), reason):
        Conv2d(3, 4, 5)(np.ones(shape))


@pytest.mark.parametrize(("shape", "reason"), [((2, 4, 8), "(N, 3, L)"), ((3, 8), "(N, 3, L)"), ((2, 3, 4), "(5,)")])
def test_a_wrong_sequence_is_named(shape, reason):
    with raises(ShapeError, "Conv1d", str(shape), reason):
        Conv1d(3, 4, 5)(np.ones(shape))

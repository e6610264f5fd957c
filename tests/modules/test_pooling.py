import numpy as np
import pytest

from containers import AdaptiveAvgPool2d, AvgPool2d, MaxPool2d, ShapeError
from tests.against_torch import check, every_dtype, every_mode
from tests.modules.support import assert_same, labels, normal, raises

every_window = pytest.mark.parametrize(
    "window",  # kernel, stride, padding
    [(1,), (2,), (3, 2), (3, 1, 1), (3, 2, 1), (2, 2, 1), (2, 3), ((2, 5), (1, 3), (0, 2)), ((9, 10),)],
    ids=str,
)
every_rounding = pytest.mark.parametrize("ceil_mode", [False, True], ids=["floor", "ceil"])


@every_dtype
@every_window
@every_rounding
@pytest.mark.parametrize("x", [normal(2, 5, 9, 10) - 3, labels(2, 2, 5, 9, 10) * 1.0], ids=["negative", "ties"])
def test_max(x, window, ceil_mode, dtype):
    check(lambda nn: nn.MaxPool2d(*window, ceil_mode=ceil_mode), x, dtype, training=False)


@every_dtype
@every_rounding
@pytest.mark.parametrize("window", [(2, 1, 0, 2), (3, 2, 1, 2), (3, 3, 1, (3, 1)), (2, 2, 1, 3)], ids=str)
def test_dilated_max(window, ceil_mode, dtype):
    check(lambda nn: nn.MaxPool2d(*window, ceil_mode=ceil_mode), normal(2, 3, 9, 10), dtype)


@every_dtype
@every_window
@every_rounding
@pytest.mark.parametrize("count_include_pad", [True, False])
def test_average(window, ceil_mode, count_include_pad, dtype):
    settings = {"ceil_mode": ceil_mode, "count_include_pad": count_include_pad}
    check(lambda nn: nn.AvgPool2d(*window, **settings), normal(2, 5, 9, 10), dtype, training=False)


@every_mode
@pytest.mark.parametrize("size", [1, 3, (4, 7), (None, 2), (9, 10), (13, 25)], ids=str)
def test_adaptive(size, dtype, training):
    check(lambda nn: nn.AdaptiveAvgPool2d(size), normal(2, 5, 9, 10), dtype, training)


@every_dtype
@pytest.mark.parametrize(
    ("axes", "size"), [(1, 1), (1, 4), (1, 9), (1, 13), (2, 1), (2, (4, 7)), (2, (None, 2)), (2, (13, 25))], ids=str
)
@pytest.mark.parametrize("ties", [False, True], ids=["negative", "ties"])
def test_adaptive_max(ties, axes, size, dtype):
    shape = (2, 19, 9, 10)[: 2 + axes]
    x = labels(2, *shape) * 1.0 if ties else normal(*shape) - 3
    check(lambda nn: getattr(nn, f"AdaptiveMaxPool{axes}d")(size), x, dtype, training=False)


@every_dtype
@pytest.mark.parametrize("shape", [(5, 19, 300), (5, 19, 9, 10)], ids=str)
@pytest.mark.parametrize("settings", [{}, {"padding": 2, "stride": 2, "dilation": 2}, {"groups": 19}], ids=str)
def test_a_global_max_over_a_convolution(settings, shape, dtype, threads):
    def build(nn):
        convolution, pool = (getattr(nn, f"{kind}{len(shape) - 2}d") for kind in ("Conv", "AdaptiveMaxPool"))
        return nn.Sequential(convolution(19, 38, 3, **settings), nn.ReLU(), pool(1))

    check(build, normal(*shape), dtype, engine=threads)


@every_mode
@pytest.mark.parametrize("shape", [(16, 67, 14, 14), (1, 1, 40, 40), (0, 3, 4, 4)], ids=str)
@pytest.mark.parametrize(
    ("kind", "arguments"), [("MaxPool2d", (3, 2, 1)), ("AvgPool2d", (3, 1, 1)), ("AdaptiveAvgPool2d", (1,))]
)
def test_sizes_after_a_relu(kind, arguments, shape, dtype, training, threads):
    check(lambda nn: nn.Sequential(nn.ReLU(), getattr(nn, kind)(*arguments)), normal(*shape), dtype, training, threads)


@every_dtype
def test_a_window_of_more_than_256_elements(dtype):
    check(lambda nn: nn.MaxPool2d(20), normal(2, 9, 20, 40), dtype)


@every_dtype
def test_a_window_of_minus_infinity(dtype):
    check(lambda nn: nn.MaxPool2d(3, 2, 1), np.full((1, 2, 4, 4), -np.inf), dtype)


@every_dtype
def test_nan_comes_out_of_any_place_in_a_window(dtype, engine):
    x = np.tile(np.arange(5.0), (4, 1))
    x[range(4), range(4)] = np.nan
    x = np.concatenate([x[:, :4], x[:1, 1:]]).reshape(5, 1, 2, 2).astype(dtype)
    assert_same(MaxPool2d(2)(x, engine=engine).ravel(), [np.nan] * 4 + [4])
    check(lambda nn: nn.MaxPool2d(2), x, dtype, engine=engine)


def test_integers():
    x = np.array([[[[2**40 + 1, 2**40], [1, 3]]]])
    assert MaxPool2d(2)(x).item() == 2**40 + 1
    assert AvgPool2d(2)(np.array([[[[255, 255], [255, 254]]]], "uint8")).item() == 254.75


@pytest.mark.parametrize(
    ("layer", "shape", "parts"),
    [
        (MaxPool2d(2), (4, 4), ["MaxPool2d", "(4, 4)"]),
        (AvgPool2d(5), (1, 1, 3, 8), ["AvgPool2d", "window of 5", "axis of 3"]),
        (AdaptiveAvgPool2d(1), (1, 1, 0, 8), ["AdaptiveAvgPool2d", "size 0"]),
    ],
)
def test_a_wrong_input_is_named(layer, shape, parts):
    with raises(ShapeError, *parts):
        layer(np.ones(shape))


def test_a_pool_does_not_depend_on_those_before_it():
    x = np.array([[[[1, 2], [3, 4]]]], "float32")
    assert MaxPool2d(2, 2, 0, 2, ceil_mode=True)(x).item() == MaxPool2d(2, 3, 1)(x).item() == 1

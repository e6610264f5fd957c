"""Activations, per-sample norms, resizing, bags and attention, against PyTorch."""

import numpy as np
import pytest

import containers
import containers as nn
from tests.against_torch import check, every_dtype
from tests.modules.support import labels, normal, normals, raises

ACTIVATIONS = [
    ("GELU", {}),
    ("GELU", {"approximate": "tanh"}),
    ("SiLU", {}),
    ("LeakyReLU", {"negative_slope": 0.2}),
    ("Sigmoid", {}),
    *((kind, {"dim": axis}) for kind in ("Softmax", "LogSoftmax", "Normalize") for axis in (0, 1, -1)),
]
IMAGE_LAYERS = [
    ("Softmax", {"dim": 2}),
    ("LayerNorm", {"normalized_shape": 20}),
    ("LayerNorm", {"normalized_shape": (6, 30, 20), "bias": False}),
    ("LayerNorm", {"normalized_shape": (30, 20), "elementwise_affine": False, "eps": 0.1}),
    *(("GroupNorm", {"num_groups": n, "num_channels": 6, "affine": n != 1}) for n in (1, 2, 6)),
    ("Upsample", {"scale_factor": 2}),
    ("Upsample", {"size": (7, 33)}),
    ("Upsample", {"scale_factor": (1.7, 0.5), "mode": "bilinear"}),
    ("Upsample", {"size": (41, 1), "mode": "bilinear", "align_corners": True}),
]
SEQUENCE_LAYERS = [
    ("MaxPool1d", {"kernel_size": 2}),
    ("MaxPool1d", {"kernel_size": 3, "stride": 2, "padding": 1, "dilation": 2, "ceil_mode": True}),
    ("AvgPool1d", {"kernel_size": 3, "padding": 1}),
    ("AvgPool1d", {"kernel_size": 4, "stride": 3, "padding": 2, "ceil_mode": True, "count_include_pad": False}),
    ("AdaptiveAvgPool1d", {"output_size": 4}),
    ("Upsample", {"scale_factor": 1.5}),
    ("Upsample", {"size": 25, "mode": "linear"}),
    ("GroupNorm", {"num_groups": 2, "num_channels": 4}),
]


@every_dtype
@pytest.mark.parametrize(("kind", "settings"), ACTIVATIONS + SEQUENCE_LAYERS, ids=str)
def test_alone(kind, settings, dtype):
    check(lambda nn: getattr(nn, kind)(**settings), 3 * normal(3, 4, 11), dtype)


@every_dtype
@pytest.mark.parametrize(("kind", "settings"), ACTIVATIONS + IMAGE_LAYERS, ids=str)
def test_after_a_convolution_on_threads(kind, settings, dtype, threads):
    def build(nn):
        return nn.Sequential(nn.Conv2d(2, 6, 1, bias=False), getattr(nn, kind)(**settings))

    check(build, normal(24, 2, 30, 20), dtype, engine=threads)


@every_dtype
@pytest.mark.parametrize(("kind", "settings"), ACTIVATIONS, ids=str)
def test_extreme_values(kind, settings, dtype):
    x = np.array([[-1e4, -800, -90, 0, 90, 800, 1e4], [1e4, 1e4, 1e-30, 0.5, -1e4, 799, 1e4], [0.0] * 7])
    check(lambda nn: getattr(nn, kind)(**settings), x, dtype)


def test_a_softmax_of_an_image_needs_its_axis():
    with raises(nn.ShapeError, "needs an axis"):
        nn.Softmax()(normal(2, 3, 4, 5))


@every_dtype
@pytest.mark.parametrize("shape", [(-1,), (0, -1), (0, 0, 20), (6, -1, 2)])
def test_reshape_keeps_the_order_of_an_image(shape, dtype):
    check(lambda nn: nn.Sequential(nn.Conv2d(2, 3, 1), nn.Reshape(*shape)), normal(2, 2, 4, 5), dtype)


@every_dtype
@pytest.mark.parametrize(
    ("mode", "sparse"), [("sum", False), ("sum", True), ("mean", False), ("mean", True), ("max", False)]
)
@pytest.mark.parametrize("padding", [None, 2])
@pytest.mark.parametrize(
    "x",
    [labels(9, 600, 12), (np.array([1, 2, 2, 5, 1, 1, 8, 2]), np.array([0, 0, 1, 3, 3, 8]))],
    ids=["even", "offsets"],
)
def test_bags(x, padding, mode, sparse, dtype, threads):
    def build(nn):
        return nn.EmbeddingBag(9, 19, mode=mode, sparse=sparse, padding_idx=padding)

    model = check(build, x, dtype, engine=threads, passes=2)
    assert isinstance(model.weight.grad, nn.SparseGradient) == sparse


@pytest.mark.parametrize(
    ("ids", "offsets", "kind", "reason"),
    [
        *(([1, 2, 3], offsets, nn.ShapeError, "offsets") for offsets in ([1, 2], [0, 2, 1], [0, 4], [0, -1])),
        ([1, 77], [0], nn.LabelError, "77"),
        ([1, -3], [0], nn.LabelError, "-3"),
        ([1.0], [0], TypeError, "ids must be integers"),
        ([1], [0.0], TypeError, "offsets must be integers"),
    ],
)
def test_wrong_bags_are_named(ids, offsets, kind, reason):
    with raises(kind, reason):
        nn.EmbeddingBag(9, 3)((np.array(ids), np.array(offsets)))


@every_dtype
@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize(
    ("case", "causal"), [("self", False), ("self", True), ("cross", False), ("mask", True), ("floats", False)]
)
def test_attention(case, causal, batch_first, dtype):
    x = normals(*[(3, length, 8) if batch_first else (length, 3, 8) for length in (4, 6, 6)])
    inputs = {"self": x[0], "cross": x, "mask": (*x, np.arange(6) >= [[6], [1], [3]]), "floats": (*x, normal(3, 6))}

    def build(nn):
        return nn.MultiheadAttention(8, 2, bias=case != "floats", batch_first=batch_first, is_causal=causal)

    check(build, inputs[case], dtype)


@every_dtype
def test_attention_on_threads(dtype, threads):
    check(lambda nn: nn.MultiheadAttention(48, 4, batch_first=True), normal(8, 70, 48), dtype, engine=threads)


@pytest.mark.parametrize("is_causal", [False, True])
def test_a_query_whose_keys_are_all_masked_attends_to_nothing(is_causal):
    layer = containers.MultiheadAttention(8, 2, batch_first=True, is_causal=is_causal).astype("float64")
    x, mask = np.random.default_rng(0).normal(size=(2, 3, 8)), np.array([[1, 1, 0], [1, 1, 1]], bool)
    y = layer((x, x, x, mask))
    assert not y[1].any()
    assert y[0, :2].any() != is_causal
    containers.check_gradients(layer, (x, x, x, mask))


def test_an_upsampling_that_keeps_the_size_keeps_the_numbers():
    x = np.arange(7.0)[None, None]
    np.testing.assert_array_equal(containers.Upsample(scale_factor=1.1, mode="linear")(x), x)

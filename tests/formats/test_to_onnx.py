"""Exported models, run in onnxruntime on other sizes than the example's."""

import inspect

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from numpy.testing import assert_allclose

import containers as nn
from containers import FormatError, Input, to_onnx
from containers.formats.onnx_export import file
from containers.graph.structures import flatten
from containers.modules import (
    convolution,
    elementary,
    measuring,
    normalization,
    rectifiers,
    selecting,
    transposed,
)
from containers.modules.config import Builder
from containers.modules.weight import Weight
from containers.ops.interpreted import COMPARISONS, CONNECTIVES


def floats(*shape):
    return lambda random, rows: random.normal(scale=3, size=(rows, *shape)).astype("float32")


def integers(low, high, *shape):
    return lambda random, rows: random.integers(low, high, (rows, *shape))


def fixed(array):
    return lambda random, rows: np.array(array)


def positive(random, rows):
    return np.abs(floats(6)(random, rows)) + 0.1


def padding_mask(random, rows):
    return np.arange(5) >= np.arange(rows)[:, None] % 5  # the first row has no key left


def wired(function, *shapes):
    inputs = tuple(Input(("N", *shape)) for shape in shapes)
    return nn.Model(inputs if shapes[1:] else inputs[0], function(*inputs))


def linears(*widths):
    return [nn.Linear(6, width) for width in widths]


ROWS, SERIES, IMAGES, TOKENS = floats(6), floats(4, 11), floats(4, 9, 8), floats(5, 8)
PAIR, WHOLE_PAIR, BATCH = (ROWS, ROWS), (integers(-9, 9, 6), integers(-4, -1, 6)), ((1, (0, 0)),)
OF_ROWS = [
    *(kind() for kind in (nn.ReLU, nn.Tanh, nn.Sigmoid, nn.SiLU, nn.GELU, nn.Identity, nn.Dropout, nn.Normalize)),
    *(kind() for kind in (elementary.Exp, elementary.Erf, elementary.Sin, elementary.Cos, elementary.Abs)),
    *(kind() for kind in (elementary.Sign, rectifiers.ReLU6, rectifiers.Hardsigmoid, rectifiers.Hardswish)),
    *(elementary.Round(mode) for mode in ("nearest", "down", "up")),
    *(nn.LeakyReLU(0.2), nn.GELU("tanh"), rectifiers.ELU(0.5), rectifiers.Softplus(2), rectifiers.Clip(-1, None)),
    *(elementary.Cast("int32"), nn.Detach(), nn.Softmax(), nn.LogSoftmax(0), nn.MaskedSoftmax()),
    *(nn.Linear(6, 3), nn.BatchNorm1d(6), nn.ReduceSum(), nn.ReduceMean(0), selecting.ReduceMin(0)),
    *(nn.Concat(*linears(2, 3)), nn.Concat(*linears(2, 2), axis=0), nn.Branches(*linears(2, 3))),
    *(nn.Index(index) for index in (np.s_[-1], np.s_[::-2, 1:], np.s_[1:, None, ::-1], np.s_[..., 2], np.s_[:2])),
    *(measuring.Expand(2, BATCH, -1), measuring.ReshapeTo(2, ((3, (0, 0)),)), measuring.Arange(((2, (0, 0)), (1,)))),
    *(measuring.SizesAsData(BATCH, 4), measuring.Narrow(0, 1, (*BATCH, (-1,))), selecting.Pad([(1, 2), (0, 0)])),
    wired(lambda x: Weight(np.ones((1, 6), "float32")).symbol("token") * x / 2 - np.float32(1), (6,)),
    wired(lambda x: (x @ x.T).reshape(-1), (6,)),
]
OF_SERIES = [
    *(nn.Conv1d(4, 6, 4, padding="same"), nn.MaxPool1d(3, 2, 1), nn.AvgPool1d(2), nn.AdaptiveAvgPool1d(3)),
    *(nn.AdaptiveMaxPool1d(1), nn.Upsample(17, mode="linear"), nn.Linear(11, 2, bias=False), nn.LayerNorm((4, 11))),
    *(nn.LayerNorm(11, elementwise_affine=False), nn.Softmax(2), selecting.Split([3, 8], 2), selecting.ArgMax(2)),
    *(selecting.ArgMin(1, True), selecting.ReduceMax((1, 2)), nn.BatchNorm1d(4, affine=False)),
]
OF_IMAGES = [
    *(nn.Conv2d(4, 6, (3, 2), 2, 1, 2, groups=2), nn.Conv2d(4, 2, 3, 2, "same_lower"), nn.BatchNorm2d(4)),
    *(nn.BatchNorm2d(4, track_running_stats=False), nn.GroupNorm(2, 4), normalization.LocalResponseNorm(3, 0.1)),
    *(
        nn.MaxPool2d(3, 2, ceil_mode=True),
        nn.MaxPool2d(2, 2, 1, ceil_mode=True),
        nn.MaxPool2d(2, 3, 1, 3, ceil_mode=True),
    ),
    *(nn.AvgPool2d(3, 2, 1, ceil, counts) for ceil in (False, True) for counts in (False, True)),
    *(nn.AdaptiveAvgPool2d(1), nn.AdaptiveAvgPool2d((4, None)), nn.AdaptiveMaxPool2d((2, 3))),
    *(nn.Upsample(None, factor, mode) for factor in (2, 3, 1.7, 0.5) for mode in ("nearest", "bilinear")),
    *(nn.Upsample(size, None, "bilinear", True) for size in ((18, 16), 5)),
    *(nn.Flatten(), nn.Flatten(0, 1), nn.Reshape(0, -1, 4), nn.Permute(2, 0, 3, 1), rectifiers.PReLU(4)),
    *(selecting.Pad([(2, 1), (-1, 2)], mode, 3) for mode in ("constant", "reflect", "symmetric", "edge", "wrap")),
    nn.DepthConcat(nn.Conv2d(4, 2, 4), nn.Identity()),
    *(
        transposed.ConvTranspose2d(4, 6, (3, 2), (2, 3), 1, (0, 2), 2, dilation=2),
        nn.Sequential(nn.Flatten(2), transposed.ConvTranspose1d(4, 2, 3)),
    ),
    wired(lambda x: transposed.TransposedConvolution(2)((x, Weight(np.ones((4, 2, 3, 3), "f")).symbol())), (4, 9, 8)),
]
OF_PAIRS = [
    *(kind() for kind in (nn.Add, nn.Subtract, nn.Multiply, nn.Divide, nn.Average, nn.Maximum, nn.Minimum, nn.Stack)),
    *(nn.Concatenate(), nn.Dot(normalize=True), nn.Einsum("ni,mi->nm"), nn.Einsum("ni,nj->nij")),
    *(nn.Towers(*linears(2, 2), merge=nn.Add()), nn.Map(nn.Linear(6, 2))),
]
DIVISIONS = [elementary.DivideWhole(name) for name in ("quotient", "fmod", "floor_divide", "mod")]
CASES = [
    *((module, ROWS) for module in OF_ROWS),
    *((module, SERIES) for module in OF_SERIES),
    *((module, IMAGES) for module in OF_IMAGES),
    *((module, PAIR) for module in OF_PAIRS + DIVISIONS),
    *((module, WHOLE_PAIR) for module in DIVISIONS),
    *((elementary.Compare(name), (integers(0, 2, 6), integers(0, 2, 1))) for name in COMPARISONS + CONNECTIVES),
    *((module, positive) for module in (elementary.Log(), elementary.Sqrt(), elementary.Pow(1.3), elementary.Pow(-2))),
    (elementary.Pow(), (positive, floats(1))),
    (elementary.Where(), (integers(0, 2, 1), ROWS, floats(1))),
    (nn.ReLU(), integers(-3, 3, 2)),
    (nn.MatMul(), (floats(2, 3, 4), floats(2, 4, 5))),
    (selecting.Gather(1), (ROWS, integers(-6, 6))),
    (
        wired(
            lambda x: convolution.Convolution(padding=1)((x, 2 * Weight(np.ones((2, 4, 3, 3), "f")).symbol())),
            (4, 9, 8),
        ),
        IMAGES,
    ),
    (nn.Embedding(9, 3, padding_idx=0), integers(0, 9, 4)),
    *((nn.EmbeddingBag(4, 3, mode=mode, padding_idx=1), integers(0, 3, 2)) for mode in ("sum", "mean", "max")),
    (nn.EmbeddingBag(9, 3), (lambda random, rows: random.integers(9, size=3 * rows), fixed([0, 0, 2, 6]))),
    (nn.MultiheadAttention(8, 2, batch_first=True), (TOKENS, TOKENS, TOKENS, padding_mask)),
    *((nn.MultiheadAttention(8, 2, batch_first=first, is_causal=True), TOKENS) for first in (False, True)),
]


def data(maker, rows):
    random = np.random.default_rng(rows)
    return tuple(own(random, rows) for own in maker) if isinstance(maker, tuple) else maker(random, rows)


def session_of(path):
    onnx.checker.check_model(path, full_check=True)
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])


def assert_matches(model, path, x):
    session = session_of(path)
    theirs = session.run(None, {port.name: own for port, own in zip(session.get_inputs(), flatten(x)[0], strict=True)})
    for ours, own in zip(flatten(model(x))[0], theirs, strict=True):
        assert_allclose(own, ours, rtol=1e-4, atol=2e-5, strict=True)


@pytest.mark.parametrize(("model", "maker"), CASES, ids=[type(model).__name__ for model, _ in CASES])
def test_a_module_matches_in_onnxruntime(model, maker, tmp_path):
    random = np.random.default_rng(0)
    model.load_state_dict({name: random.uniform(0.1, 1, own.shape) for name, own in model.state_dict().items()})
    to_onnx(model, tmp_path / "model.onnx", data(maker, 3))
    assert_matches(model, tmp_path / "model.onnx", data(maker, 7))


def test_every_built_in_module_is_among_the_cases():
    tested = {type(module) for model, _ in CASES for _, module in model.named_modules()}
    tested |= {nn.DepthConcat.merge_kind, elementary._Power}  # these run within others
    kinds = Builder(())._built_in.values()
    is_base = {base for kind in kinds for base in inspect.getmro(kind)[1:]} - {getattr(nn, name) for name in nn.__all__}
    assert [kind.__name__ for kind in kinds if kind not in tested | is_base and not kind.is_plumbing] == []


def ports(path):
    session = session_of(path)
    return [{port.name: port.shape for port in own} for own in (session.get_inputs(), session.get_outputs())]


def test_names_come_from_keys_ports_or_options(tmp_path):
    path, x = tmp_path / "model.onnx", np.ones((1, 6), "float32")
    user, item = Input(("B", 6), name="user"), Input(("B", 6), name="item")
    model = nn.Model((user, item), {"score": nn.Linear(6, 1)(user * item), "user": user})
    to_onnx(model, path, (x, torch.tensor(x)))
    assert ports(path) == [{"user": ["N", 6], "item": ["N", 6]}, {"score": ["N", 1], "user_output": ["N", 6]}]
    assert {own.name for own in onnx.load(path).graph.initializer} == {"linear.weight", "linear.bias"}
    to_onnx(model, path, {"item": x, "user": x}, output_names=["linear.bias", "b"])
    assert [list(own) for own in ports(path)] == [["item", "user"], ["linear.bias", "b"]]
    to_onnx(nn.Branches(nn.ReLU(), nn.Tanh()), path, x)
    assert [list(own) for own in ports(path)] == [["input"], ["output_0", "output_1"]]
    with pytest.raises(ValueError, match="a name of its own"):
        to_onnx(model, path, output_names=["user", "b"])
    with pytest.raises(ValueError, match="a list of 2 names"):
        to_onnx(model, path, input_names="ab")


def test_named_sizes_stay_free(tmp_path):
    layers = [nn.Conv2d(4, 4, 3, 2), nn.MaxPool2d(3, 2, ceil_mode=True), nn.Upsample(None, 2), nn.GroupNorm(2, 4)]
    model = nn.Sequential(*layers, nn.Flatten(2), nn.Permute(0, 2, 1), nn.MultiheadAttention(4, 2, batch_first=True))
    to_onnx(model, tmp_path / "model.onnx", Input(("N", 4, "H", "W")))
    for size in (9, 14), (17, 11):
        assert_matches(model, tmp_path / "model.onnx", data(floats(4, *size), 2))


def test_the_batch_may_be_another_axis_than_the_first(tmp_path):
    x = Input((5, "N", 8))
    to_onnx(model := nn.Model(x, nn.MultiheadAttention(8, 2)(x)), tmp_path / "model.onnx", data(floats(2, 8), 5))
    assert_matches(model, tmp_path / "model.onnx", data(floats(3, 8), 5))


class Double(nn.Layer):
    def compute(self, x, context):
        return 2 * x, lambda dy: 2 * dy


def test_what_cannot_be_exported_is_named_and_the_old_file_stays(tmp_path):
    (path := tmp_path / "model.onnx").write_text("old")
    with pytest.raises(FormatError, match=r"Double at '0': it runs Python.*\n.*Torch at '1.0'"):
        to_onnx(nn.Sequential(Double(), nn.Concat(nn.Torch(torch.nn.ReLU()))), path, data(ROWS, 2))
    for layer in nn.AdaptiveAvgPool1d(2), nn.Conv1d(4, 4, 3, 2, "same_upper"):
        with pytest.raises(FormatError, match=f"{type(layer).__name__} at '0'.*must be fixed"):
            to_onnx(nn.Sequential(layer), path, Input(("N", 4, "L")))
    with pytest.raises(FileNotFoundError, match="cannot save to"):
        to_onnx(nn.ReLU(), tmp_path / "missing" / "model.onnx", data(ROWS, 2))
    assert ([own.name for own in tmp_path.iterdir()], path.read_text()) == (["model.onnx"], "old")


def test_weights_beyond_protobufs_limit_go_beside_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(file, "LARGEST_INLINE", 1000)
    to_onnx(model := nn.Sequential(nn.Linear(6, 500), nn.Linear(500, 2)), tmp_path / "model.onnx", data(ROWS, 2))
    assert (tmp_path / "model.onnx").stat().st_size < 1000 < (tmp_path / "model.onnx.data").stat().st_size
    assert_matches(model, tmp_path / "model.onnx", data(ROWS, 3))

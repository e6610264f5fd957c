"""The layers that imported models need, against PyTorch, on several workers, and through a file."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import containers as nn
from containers.graph.values import Spec
from containers.modules.basic import Detach
from containers.modules.convolution import Convolution
from containers.modules.elementary import (
    Abs,
    Cast,
    Compare,
    Cos,
    DivideWhole,
    Erf,
    Exp,
    Log,
    Pow,
    Round,
    Sign,
    Sin,
    Sqrt,
    Where,
)
from containers.modules.measuring import Arange, Expand, Narrow, ReshapeTo, SizesAsData
from containers.modules.normalization import LocalResponseNorm
from containers.modules.rectifiers import ELU, Clip, Hardsigmoid, Hardswish, PReLU, ReLU6, Softplus
from containers.modules.selecting import ArgMax, ArgMin, Gather, Pad, ReduceMax, ReduceMin, Split
from containers.modules.tracing import Tracer
from containers.modules.transposed import ConvTranspose1d, ConvTranspose2d
from containers.modules.weight import Weight
from tests.against_torch import TorchFunction, check, check_formula, every_dtype, torch_nn
from tests.modules.support import assert_close, assert_same, normal, normals, raises
from tests.training.comparing import assert_as_serial, momentum

ROWS, CHANNELS = ((1, (0, 0)),), ((1, (0, 1)),)
PICKS = np.array([[3, -1], [0, 3]])


def positive(module):
    return lambda x: module(x * x + 0.5)


def same(x, kernel, stride, value=0.0, first=False):
    totals = [max(kernel - 1 - (size - 1) % stride, 0) for size in x.shape[:1:-1]]
    return F.pad(x, [n for total in totals for n in ((total + first) // 2, (total + 1 - first) // 2)], value=value)


# Ours, and PyTorch's, as functions of (N, 4, 6, 7).
CASES = {
    "relu6": (ReLU6(), F.relu6),
    "clip": (Clip(-1, 2.5), lambda x: x.clamp(-1, 2.5)),
    "clip below": (Clip(min=1), lambda x: x.clamp(min=1)),
    "hardsigmoid": (Hardsigmoid(), lambda x: F.relu6(x + 3) / 6),
    "hardswish": (Hardswish(), F.hardswish),
    "elu": (ELU(0.5), lambda x: F.elu(x, 0.5)),
    "softplus": (Softplus(2), lambda x: F.softplus(x, 2, 1000)),
    "exp": (Exp(), torch.exp),
    "log": (positive(Log()), positive(torch.log)),
    "sqrt": (positive(Sqrt()), positive(torch.sqrt)),
    "detach": (lambda x: x * Detach()(x), lambda x: x * x.detach()),
    "abs": (Abs(), torch.abs),
    "erf": (Erf(), torch.erf),
    "sin and cos": (lambda x: Sin()(x) + Cos()(2 * x), lambda x: x.sin() + (2 * x).cos()),
    "sign": (lambda x: x * Sign()(x), lambda x: x * x.sign()),
    "round": (
        lambda x: Round()(x) * Round("up")(x) - Round("down")(x) * x,
        lambda x: x.round() * x.ceil() - x.floor() * x,
    ),
    **{f"power {p}": (positive(Pow(p)), positive(lambda x, p=p: x**p)) for p in (3, -0.5, 0.75, 1.7)},
    "power of two": (lambda x: Pow()((x * x + 1, x[:, :1] / 4)), lambda x: (x * x + 1) ** (x[:, :1] / 4)),
    "remainder": (lambda x: DivideWhole("mod")((x, x[:, :1] * 0.37)), lambda x: x % (x[:, :1] * 0.37)),
    "where": (
        lambda x: Where()((Compare("less")((x, 1)), x[:, :1], 2 * x)),
        lambda x: torch.where(x < 1, x[:, :1], 2 * x),
    ),
    "cast": (lambda x: Cast("float32")(Cast("int16")(x)) * x, lambda x: x.short() * x),
    "gather": (lambda x: Gather(2)((x, PICKS)), lambda x: x[:, :, torch.tensor(PICKS)]),
    "expand": (lambda x: Expand(-1, 3, -1, -1)(x[:, :1]), lambda x: x[:, :1].expand(-1, 3, -1, -1)),
    "measured reshape": (ReshapeTo(ROWS, ((6, (0, 1)),), 7), lambda x: x.flatten(1, 2)),
    "narrow": (Narrow(3, 1, CHANNELS), lambda x: x[..., 1:5]),
    "sizes": (
        lambda x: (
            x[:, :, 0, 0] * Cast("float32")(Arange(CHANNELS)(x))[None] / Cast("float32")(SizesAsData(CHANNELS)(x))[0]
        ),
        lambda x: x[:, :, 0, 0] * torch.arange(4) / 4,
    ),
    "split": (
        lambda x: nn.multiply(Split((1, 3))(x)) + nn.concatenate(Split(2)(x)[::-1])[:, :3],
        lambda x: x[:, :1] * x[:, 1:] + x.roll(2, 1)[:, :3],
    ),
    "max with ties": (
        lambda x: ReduceMax((1, 3))(ReLU6()(x - 7) + x[:, :1]),
        lambda x: (F.relu6(x - 7) + x[:, :1]).amax((1, 3)),
    ),
    "min": (ReduceMin(-1, True), lambda x: x.amin(-1, True)),
    "places": (
        lambda x: x * Cast("float32")(ArgMax(1, True)(x) - ArgMin(2, True)(x)),
        lambda x: x * (x.argmax(1, True) - x.argmin(2, True)),
    ),
    "zeros": (Pad(((1, -2), (0, 3))), lambda x: F.pad(x, (0, 3, 1, -2))),
    "constant": (Pad(((1, 0), (0, 0), (2, 3)), value=1.5), lambda x: F.pad(x, (2, 3, 0, 0, 1, 0), value=1.5)),
    **{
        ours: (Pad(((1, 2), (3, 1)), ours), lambda x, theirs=theirs: F.pad(x, (3, 1, 1, 2), theirs))
        for ours, theirs in (("reflect", "reflect"), ("edge", "replicate"), ("wrap", "circular"))
    },
    **{f"lrn {n}": (LocalResponseNorm(n, 0.5, k=2), torch.nn.LocalResponseNorm(n, 0.5, k=2)) for n in (2, 5)},
    "uneven max pool": (
        nn.MaxPool2d(3, 2, ((0, 1), (2, 0))),
        lambda x: F.max_pool2d(F.pad(x, (2, 0, 0, 1), value=-1e9), 3, 2),
    ),
    "same average pool": (nn.AvgPool2d(3, 2, "same_lower"), lambda x: F.avg_pool2d(same(x, 3, 2, first=True), 3, 2)),
}


@every_dtype
@pytest.mark.parametrize("name", CASES)
def test_against_torch(name, dtype):
    check_formula(CASES[name][0], [3 * normal(3, 4, 6, 7)], dtype, CASES[name][1])


@pytest.mark.parametrize("name", CASES)
def test_it_is_saved_and_its_rows_can_be_split(name, tmp_path):
    model, data = nn.Model(x := nn.Input(("N", 4, 6, 7)), CASES[name][0](x)), normal(5, 4, 6, 7, dtype="float32")
    nn.save(model, tmp_path / "model")
    loaded = nn.load(tmp_path / "model")
    assert loaded == model
    assert_same(loaded(data), model(data))

    tracer = Tracer(training=True)
    rows = {(value := tracer.graph.input(Spec(data.shape, data.dtype))): 0}
    y = tracer.lower(model, value)
    for node in tracer.graph.nodes:
        if not rows.keys().isdisjoint(node.operands):
            rows.update(zip(node.outputs, node.op.cut(node, [*map(rows.get, node.inputs)]).outputs, strict=True))
    assert rows[y] == 0


@every_dtype
@pytest.mark.parametrize("name", ["relu6", "clip", "hardswish", "elu", "softplus", "abs", "erf"])
def test_at_corners_and_extremes(name, dtype):
    x = np.array([[-1e4, -90, -3, -1, 0, 1e-20, 0.05, 3, 6, 90, 1e4]] * 2)
    check_formula(CASES[name][0], [x], dtype, CASES[name][1])


@every_dtype
def test_exp_and_erf_are_accurate_in_every_element(dtype):
    x = np.r_[np.linspace(-86, 88.5, 999), np.geomspace(1e-9, 1, 99), -np.inf, np.inf, np.nan].astype(dtype)
    for ours, theirs in ((Exp(), torch.exp), (Erf(), torch.erf)):
        np.testing.assert_allclose(ours(x), theirs(torch.tensor(x).double()), rtol=100 * np.finfo(dtype).eps)


@pytest.mark.parametrize("count", [1, 4])
def test_prelu(count):
    check(lambda space: (space.PReLU if space is torch_nn else PReLU)(count), normal(3, 4, 5, 2))


@every_dtype
@pytest.mark.parametrize("groups", [1, 4])
@pytest.mark.parametrize(("padding", "stride"), [("same_upper", 2), ("same_lower", 2), (((0, 3), (1, 0)), 1)], ids=str)
def test_uneven_convolutions(padding, stride, groups, dtype):
    def theirs(x, weight, bias):
        padded = F.pad(x, (1, 0, 0, 3)) if stride == 1 else same(x, 3, 2, first=padding == "same_lower")
        return F.conv2d(padded, weight, bias, stride, groups=groups)

    def build(space):
        return TorchFunction(lambda x: theirs(*x)) if space is torch_nn else Convolution(stride, padding, 1, groups)

    x, weight, bias = arrays = normals((2, 4, 8, 7), (4, 4 // groups, 3, 3), (4,))
    check(build, arrays, dtype)
    layer = nn.Conv2d(4, 4, 3, stride, padding, groups=groups).astype(dtype)
    layer.load_state_dict({"weight": weight, "bias": bias})
    assert_close(layer(x), theirs(*map(torch.tensor, arrays)), 1e-5)
    assert layer.output_shape(("N", 4, "H", 7))[::3] == ("N", layer(x).shape[3])


@every_dtype
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (ConvTranspose2d, {"kernel_size": 2, "stride": 2}),
        (ConvTranspose2d, {"kernel_size": 3, "stride": (2, 3), "padding": 1, "output_padding": (1, 2), "groups": 2}),
        (ConvTranspose2d, {"kernel_size": (3, 2), "padding": (1, 2), "dilation": 2, "bias": False}),
        (ConvTranspose2d, {"kernel_size": 4, "stride": 2, "padding": 1, "groups": 4}),
        (ConvTranspose1d, {"kernel_size": 2, "stride": 3, "output_padding": 1}),
    ],
)
def test_transposed_convolutions(kind, settings, dtype, threads):
    def build(space):
        layer = (getattr(space, kind.__name__) if space is torch_nn else kind)(4, 4, **settings)
        return space.Sequential(layer, space.ReLU())

    check(build, normal(*(3, 4, 6, 7)[: kind.axes + 2]), dtype, engine=threads)


def with_weights():
    x, ids = nn.Input(("N", 4, 6), "float64"), nn.Input(("N", 2), "int64")
    token, table = Weight(normal(1, 1, 6)).symbol("embeddings.token"), Weight(normal(6, 5)).symbol("table")
    h = nn.concatenate(
        (
            Expand(((1, (1, 0)),), -1, -1)((token, x)),
            nn.Sequential(ConvTranspose1d(4, 4, 3, 1, 1), PReLU(4)).astype("float64")(x),
        )
    )
    h = Pad(((1, 1),), "reflect")(Hardswish()(h)) * Weight(nn.Buffer(normal(1, 1, 8))).symbol("fixed")
    return nn.Model((x, ids), ReduceMax(2)(h) + Gather(0)((table, ids)).sum(1))


def test_a_free_standing_weight_has_the_name_that_it_is_given(tmp_path):
    model = with_weights()
    assert [name for name, _ in model.named_parameters()] == [
        "embeddings.token",
        *(f"sequential.{n}" for n in ("0.weight", "0.bias", "1.weight")),
        "table",
    ]
    assert "fixed" in model.state_dict()
    nn.save(model, tmp_path / "model")
    assert nn.load(tmp_path / "model") == model == model.clone()
    nn.check_gradients(model, (normal(3, 4, 6), np.array([[0, 1], [5, 5], [-1, 2]])))


def test_a_checkpoint_holds_free_standing_weights(tmp_path):
    model, other = with_weights(), with_weights()
    with nn.Trainer(model, nn.MSELoss(), momentum()) as trainer:
        trainer.step((normal(2, 4, 6), np.ones((2, 2), int)), normal(2, 5))
        trainer.save_checkpoint(tmp_path / "checkpoint")
    with nn.Trainer(other, nn.MSELoss(), momentum()) as trainer:
        trainer.load_checkpoint(tmp_path / "checkpoint")
    assert other == model != with_weights()


@pytest.mark.parametrize("strategy", ["data", "branch"])
def test_workers_train_them_as_one_does(strategy, processes):
    batches = [((normal(n, 4, 6), np.arange(2 * n).reshape(n, 2) % 6), normal(n, 5)) for n in (7, 4)]
    assert_as_serial(with_weights(), nn.MSELoss(), momentum, batches, processes, strategy)


@pytest.mark.parametrize(
    ("call", "kind", "text"),
    [
        (lambda x: Pad(((3, 0),), "reflect")(x), nn.ShapeError, "too short"),
        (lambda x: Pad(((-2, -2),))(x), nn.ShapeError, "cannot cut"),
        (lambda x: Pad((1, 1)), ValueError, "pairs"),
        (lambda x: Split((1, 1))(x), nn.ShapeError, "cannot split"),
        (lambda x: Expand(2, 4)(x), nn.ShapeError, "cannot expand"),
        (lambda x: Gather(1)((x, np.array([3]))), nn.LabelError, "index 3"),
        (lambda x: Gather(1)((x, x)), TypeError, "integers"),
        (lambda x: Compare("<"), ValueError, "'less'"),
        (lambda x: PReLU(2)(x), nn.ShapeError, "(N, 2"),
        (lambda x: ArgMax()(x), nn.ShapeError, "one axis"),
        (lambda x: nn.MaxPool1d(2, 1, ((2, 0),)), ValueError, "less than"),
    ],
)
def test_mistakes_are_named(call, kind, text):
    with raises(kind, text):
        call(normal(2, 3))

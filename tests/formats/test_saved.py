"""Configurations and saved models."""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import containers as nn
from tests.modules.support import Function, Scale, assert_close, assert_same, assert_states_close, normal, raises

VERSION_1 = Path(__file__).with_name("version1.safetensors")


def sample():
    """The file of version 1 holds this model with random state. That file is never to be written again."""
    image, shared = nn.Input(("N", 4, 4, 2), axes="NHWC", name="image"), nn.Linear(3, 3)
    trunk = nn.Sequential(nn.Conv2d(2, 3, 1), nn.BatchNorm2d(3)).freeze()
    features = trunk(image)[:, ::-2].mean(("H", "W"))
    joined = nn.Concat(shared, nn.Sequential(nn.Tanh(), shared), axis="C")(features)
    return nn.Model(image, Scale(6)(joined) + np.arange(6, dtype="float32")[None])


def one_of_each():
    x, pair = nn.Input(("N", None, 3), axes="NLC", name="x"), (nn.ReLU(), nn.Linear(2, 3, bias=False))
    plain = "Add Average Divide Identity MatMul Maximum Minimum Multiply ReLU SiLU Sigmoid Subtract Tanh"
    plain += " Abs Cos Detach Erf Exp Hardswish Log ReLU6 Sign Sin Sqrt Where"
    pools = "AdaptiveAvgPool AdaptiveMaxPool AvgPool MaxPool BatchNorm"
    return [
        *(getattr(nn, kind)() for kind in plain.split()),
        *(getattr(nn, kind + axes)(3) for kind in pools.split() for axes in ("1d", "2d")),
        *(
            kind(axis=-2)
            for kind in (nn.Concatenate, nn.Stack, nn.Softmax, nn.LogSoftmax, nn.MaskedSoftmax, nn.Normalize)
        ),
        *(kind(*pair, axis="C") for kind in (nn.Concat, nn.DepthConcat)),
        *(kind(*pair, merge=nn.Dot(1, True)) for kind in (nn.Branches, nn.Towers)),
        *(kind(2, 4, 3, padding="same", dilation=2, groups=2) for kind in (nn.Conv1d, nn.Conv2d)),
        *(kind(5, 2, padding_idx=-1, sparse=True) for kind in (nn.Embedding, nn.EmbeddingBag)),
        *(kind((0, 2), True) for kind in (nn.ReduceSum, nn.ReduceMean, nn.ReduceMax, nn.ReduceMin)),
        *(kind(2) for kind in (nn.ArgMax, nn.ArgMin, nn.Clip, nn.ELU, nn.Gather, nn.Pow, nn.PReLU, nn.Softplus)),
        *(kind(2, 4, 3, 2, 1, 1, 2) for kind in (nn.ConvTranspose1d, nn.ConvTranspose2d)),
        nn.Cast("int8"),
        nn.Compare("less"),
        nn.DivideWhole("mod"),
        nn.Expand(2, -1),
        nn.Hardsigmoid(slope=0.2),
        nn.LocalResponseNorm(2, ahead=True),
        nn.Pad(((1, 2),), "edge"),
        nn.Round("up"),
        nn.Split((1, 2), 0),
        nn.Weight(np.zeros((2, 3), "float32")),
        nn.AvgPool2d((3, 2), 1, 1, True, False),
        nn.BatchNorm1d(3, 0.1, None, False, False),
        nn.Dot(0, True),
        nn.Dropout(0.2),
        nn.Einsum("ij,jk"),
        nn.Flatten(0, 1),
        nn.GELU("tanh"),
        nn.GroupNorm(2, 4, 0.1, False),
        nn.Index(np.s_[..., None, 1, ::-2]),
        nn.LayerNorm((2, 3), bias=False),
        nn.LeakyReLU(0.3),
        nn.Linear(2, 3).astype("float64"),
        nn.Map(pair[1], nn.Stack(0)),
        nn.Model({"x": x}, {"y": (x * 2 + np.full((1, 1, 3), -np.inf), x)}),
        nn.MultiheadAttention(4, 2, 0.1, batch_first=True, is_causal=True),
        nn.MultiheadAttention(4, 2, bias=False),
        nn.Permute(1, 0),
        nn.Reshape(0, -1),
        nn.Sequential({"b": pair[0], "a": pair[1]}),
        nn.Upsample(scale_factor=(1.5, 2), mode="bilinear", align_corners=True),
    ]


def attributes(module):
    return {name: repr(value) for name, value in vars(module).items() if not name.startswith("_")}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


def test_every_built_in_module_is_listed():
    kinds = {kind for kind in vars(nn).values() if isinstance(kind, type) and issubclass(kind, nn.Module)}
    assert kinds - set(map(type, one_of_each())) == {nn.Module, nn.Layer, nn.Torch}


@pytest.mark.parametrize("module", one_of_each(), ids=lambda module: type(module).__name__)
def test_through_json_and_through_a_file(module, path):
    twin = nn.from_config(json.loads(json.dumps(module.to_config(), allow_nan=False)))
    twin.load_state_dict(module.state_dict())
    assert twin == module
    assert attributes(twin) == attributes(module)  # == would miss a setting that the configuration leaves out
    nn.save(module, path)
    assert nn.load(path) == module
    assert list(path.parent.iterdir()) == [path]


def test_a_file_of_version_1():
    model, x = nn.load(VERSION_1, custom=[Scale]), normal(5, 4, 4, 2)
    state = safetensors.numpy.load_file(VERSION_1)
    weight, bias, mean, variance = (
        state[f"sequential.1.{name}"] for name in ("weight", "bias", "running_mean", "running_var")
    )
    y = x @ state["sequential.0.weight"][:, :, 0, 0].T + state["sequential.0.bias"]
    y = ((y - mean) / np.sqrt(variance + 1e-5) * weight + bias)[:, ::-2].mean((1, 2))
    y = np.hstack([part @ state["concat.0.weight"].T + state["concat.0.bias"] for part in (y, np.tanh(y))])
    expected = y * state["scale.weight"] + np.arange(6)
    assert_close(model({"image": x}), expected, 1e-5)
    assert_close(model.forward(x)[0], expected, 1e-5)  # in training too, since the statistics are frozen
    assert model["concat"][0] is model["concat"][1][1]
    trained = [name for name, parameter in model.named_parameters() if parameter.requires_grad]
    assert trained == ["concat.0.weight", "concat.0.bias", "scale.weight"]


@pytest.mark.parametrize("statistics", [True, False])
def test_ties_flags_and_dtypes(statistics, path):
    first, second, x = nn.Linear(3, 3), nn.Linear(3, 3), normal(4, 3)
    second.weight, second.bias.requires_grad = first.weight, False
    model = nn.Sequential(first, second, first, nn.BatchNorm1d(3).freeze(statistics).astype("float64"))
    nn.save(model, str(path))
    twin = nn.load(path)
    assert twin[0] is twin[2]
    assert twin[0].weight is twin[1].weight
    assert [p.requires_grad for p in twin.parameters()] == [True, True, False, False, False]
    assert [p.dtype.name for p in twin.parameters()] == ["float32"] * 3 + ["float64"] * 2
    assert_same(twin.forward(x)[0], model.forward(x)[0])
    assert twin[3].running_mean.data.any() != statistics


def test_safetensors_alone_reads_each_array_once(path):
    nn.save(model := sample(), path)
    tensors = safetensors.numpy.load_file(path)
    expected = {name: array for name, array in model.state_dict().items() if not name.startswith("concat.1")}
    assert_states_close(dict(sorted(tensors.items())), dict(sorted(expected.items())), 0)


def test_a_users_layer_must_be_listed_or_built(path):
    nn.save(model := sample(), path)
    with raises(nn.FormatError, "custom=[Scale]"):
        nn.load(path)
    assert (other := sample()) != model
    assert nn.load(path, into=other) is other
    assert other == model == nn.load(path, custom=[Scale])


def test_a_layer_that_only_code_can_build(path):
    model, other = (nn.Sequential(nn.Linear(2, 3), Function(lambda x, _: 2 * x)) for _ in range(2))
    with raises(TypeError, "Function", "only code"):
        model.to_config()
    nn.save(model, path)
    with raises(nn.FormatError, "into="):
        nn.load(path, custom=[Function])
    assert_same(nn.load(path, into=other)(normal(4, 2)), model(normal(4, 2)))


def test_saving_while_a_trainer_holds_the_model(engine, path):
    model = nn.Concat(nn.Linear(3, 2), nn.Linear(3, 2))
    before = model.clone()
    with nn.Trainer(model, nn.MSELoss(), nn.SGD(lr=0.1), engine=engine, strategy="branch") as trainer:
        trainer.step(normal(6, 3), normal(6, 4))
        nn.save(model, path)
    assert nn.load(path) == model != before


def test_a_failed_save_leaves_the_old_file_and_nothing_else(path, monkeypatch):
    def fill_the_disk(tensors, draft, metadata):
        Path(draft).write_bytes(b"half")
        raise OSError(28, "No space left on device")

    nn.save(old := nn.Linear(2, 3), path)
    monkeypatch.setattr(safetensors.numpy, "save_file", fill_the_disk)
    with raises(OSError, str(path), "No space"):
        nn.save(nn.Linear(4, 5), path)
    assert list(path.parent.iterdir()) == [path]
    assert nn.load(path) == old


@pytest.mark.parametrize("length", [0, 5, 300, -1])
def test_a_cut_file(length, path):
    path.write_bytes(VERSION_1.read_bytes()[:length])
    with raises(nn.FormatError, str(path)):
        nn.load(path, custom=[Scale])


@pytest.mark.parametrize(
    ("key", "old", "new", "reason"),
    [
        ("format", "branchwise", "pt", "no model"),
        ("version", "1", "2", "version 2"),
        ("names", "scale.weight", "absent", "damaged"),
        ("config", '"version": 1', '"version": 3', "version 3"),
        ("config", '"modules"', "modules", "damaged"),
        ("config", '"Tanh"', '"eval"', "no module named 'eval'"),
        ("config", '"in_features": 3', '"in_features": 4', "shape"),
        ("config", '"in_features"', '"width"', "cannot be built"),
        ("config", '"dtype": "float32"', '"dtype": "object"', "real numbers"),
        ("config", '["scale", ', '["absent", ', "cannot be built"),
    ],
)
def test_a_foreign_or_altered_file(key, old, new, reason, path):
    with safetensors.safe_open(VERSION_1, "numpy") as file:
        metadata = file.metadata()
    metadata[key] = metadata[key].replace(old, new)
    safetensors.numpy.save_file(safetensors.numpy.load_file(VERSION_1), path, metadata)
    with raises(nn.FormatError, str(path), reason):
        nn.load(path, custom=[Scale])

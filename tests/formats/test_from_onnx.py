"""What an imported ONNX model is like: trainable, with free sizes, and read by its opset's rules."""

import numpy as np
import pytest
import torch
from onnx import helper

import containers as nn
from containers.formats.onnx_import import from_onnx
from containers.passes.optimize import optimize_forward, optimize_site
from tests.formats.onnx_support import assert_as_onnxruntime, branches_in, graph_of, imported, kinds_in, model_of, node
from tests.modules.support import assert_close, assert_states_close, labels, normal, raises
from tests.training.comparing import assert_as_serial, momentum, trained


def floats(*shape, seed=0):
    return normal(*shape, seed=seed, dtype="float32")


def native():
    towers = nn.Sequential(nn.Conv2d(4, 2, 1), nn.ReLU()), nn.Sequential(nn.MaxPool2d(3, 1, 1), nn.Conv2d(4, 3, 1))
    stem = nn.Conv2d(3, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4), nn.ReLU()
    return nn.Sequential(*stem, nn.Concat(*towers), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(5, 3))


def as_onnx(state, batch="batch size"):
    nodes = [
        node("Conv", "x 0.weight", "a", pads=[1] * 4),
        node("BatchNormalization", "a 1.weight 1.bias 1.running_mean 1.running_var", "b"),
        node("Relu", "b", "c"),
        node("Conv", "c 3.0.0.weight 3.0.0.bias", "d"),
        node("Relu", "d", "e"),
        node("MaxPool", "c", "f", kernel_shape=[3, 3], auto_pad="SAME_UPPER"),
        node("Conv", "f 3.1.1.weight 3.1.1.bias", "g"),
        node("Concat", "e g", "h", axis=-3),
        node("ReduceMean", "h", "i", axes=[2, 3], keepdims=0),
        node("MatMul", "i matrix", "j"),
        node("Add", "6.bias j", "y"),
    ]
    return model_of(nodes, {"x": (batch, 3, 6, 5)}, state | {"matrix": state["6.weight"].T})


def test_it_is_the_native_model_in_state_program_and_training(tmp_path, serial, processes):
    original, x = native(), floats(5, 3, 6, 5)
    model = assert_as_onnxruntime(as_onnx(original.state_dict()), tmp_path, {"x": x}, {"x": x[:1]})
    assert_states_close(model.state_dict(), original.state_dict(), 0)
    ours, theirs = (
        [repr(own.op) for own in optimize_site(optimize_forward(graph_of(m, x))).nodes if own.op.cost(own)]
        for m in (model, original)
    )
    assert ours == theirs
    assert len(branches_in(model, x)) == 2
    nn.save(model, tmp_path / "saved")
    assert nn.load(tmp_path / "saved") == model

    batches, loss = [(normal(n, 3, 6, 5), labels(3, n)) for n in (6, 5)], nn.CrossEntropyLoss()
    expected = trained(original.astype("float64"), loss, momentum(), batches, serial)
    for strategy in ("data", "branch"):
        found = assert_as_serial(model.astype("float64"), loss, momentum, batches, processes, strategy)
        assert_close(found["losses"], expected["losses"], 1e-7)


def test_a_batch_of_one_is_freed_and_other_fixed_ones_stay(tmp_path):
    state = native().state_dict()
    assert imported(as_onnx(state, 1), tmp_path).output_shape() == ("N", 3)
    with raises(nn.ShapeError, "declared as (4, 3, 6, 5)"):
        imported(as_onnx(state, 4), tmp_path)(floats(2, 3, 6, 5))


@pytest.mark.parametrize(
    "last",
    [
        node("Softmax", "x", "y", axis=0),
        node("Squeeze", "x", "y"),
        node("Concat", "x x", "y", axis=0),
        node("Reshape", "x shape", "y"),
    ],
    ids=lambda last: last.op_type,
)
def test_a_batch_of_one_stays_where_rows_would_mix(last, tmp_path):
    model = assert_as_onnxruntime(model_of([last], {"x": (1, 6)}, {"shape": [2, -1]}), tmp_path, {"x": floats(1, 6)})
    assert model.declared_inputs().shape == (1, 6)


def test_tied_weights_stay_one_also_when_turned(tmp_path):
    nodes = [
        node("Gather", "table ids", "a"),
        *(node("MatMul", f"{x} square", y) for x, y in ("ab", "bc")),
        node("Gemm", "c square", "d", transB=1),
        node("Transpose", "table", "turned"),
        node("MatMul", "d turned", "e"),
        node("Mul", "e gain", "f"),
        node("Mul", "f half", "y"),
    ]
    weights, ids = {"table": normal(7, 3), "square": normal(3, 3), "gain": normal(7), "half": 0.5}, labels(7, 4)
    model = assert_as_onnxruntime(model_of(nodes, {"ids": ("N",)}, weights), tmp_path, {"ids": ids})
    assert [name for name, _ in model.named_parameters()] == ["table.weight", "square.weight", "gain"]
    table, square, gain = (torch.tensor(weights[name], requires_grad=True) for name in ("table", "square", "gain"))
    (table[ids] @ square @ square @ square.T @ table.T * gain / 2).sum().backward()
    model.forward(ids)[1](np.ones((4, 7), "float32"))
    for parameter, expected in zip(model.parameters(), (table.grad, square.grad.T, gain.grad), strict=True):
        assert_close(parameter.grad, expected, 1e-5)


def test_several_inputs_and_outputs(tmp_path):
    proto = model_of([node("Sub", "b a", "y")], {"b": ("N", 1), "a": (3,)}, {"c": [1.0, 2.0]}, "y a c y")
    model = assert_as_onnxruntime(proto, tmp_path, feed := {"a": floats(3), "b": floats(2, 1)})
    assert_close(model((feed["b"], feed["a"]))[0], feed["b"] - feed["a"])


class Encoder(torch.nn.Module):
    """Its export is full of arithmetic on the batch and the length."""

    def __init__(self):
        super().__init__()
        self.words, self.qkv, self.norm = torch.nn.Embedding(11, 8), torch.nn.Linear(8, 24), torch.nn.LayerNorm(8)
        self.token, self.places = torch.nn.Parameter(torch.randn(1, 1, 8)), torch.nn.Parameter(torch.randn(1, 20, 8))

    def forward(self, ids):
        h = torch.cat([self.token.expand(ids.shape[0], -1, -1), self.words(ids)], 1)
        rows, length, width = h.shape
        h = h + self.places[:, :length] + torch.arange(length)[:, None] / length
        q, k, v = (own.reshape(rows, length, 2, width // 2).transpose(1, 2) for own in self.qkv(h).chunk(3, -1))
        scores = (q @ k.transpose(2, 3)).masked_fill(torch.ones(length, length).triu(1) > 0, -1e9)
        flat = (scores.softmax(-1) @ v).transpose(1, 2).reshape(rows * length, width)
        return self.norm(torch.nn.functional.gelu(flat)).reshape(rows, length, width)[:, -1]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("opset", [14, 20])
def test_an_export_with_two_unknown_sizes_matches_and_trains_as_pytorch(opset, tmp_path):
    torch.manual_seed(0)
    twin, path, sizes = Encoder(), tmp_path / "encoder.onnx", {"ids": {0: "batch", 1: "length"}}
    example = torch.tensor(labels(11, 2, 5))
    torch.onnx.export(
        twin,
        example,
        path,
        input_names=["ids"],
        dynamic_axes=sizes,
        opset_version=opset,
        dynamo=False,
        do_constant_folding=False,
    )
    nn.save(from_onnx(path), tmp_path / "saved")
    model = nn.load(tmp_path / "saved")
    assert model.output_shape() == ("batch", 8)
    for ids in (labels(11, 3, 7), labels(11, 1, 1)):
        (y, backward), expected, dy = model.forward(ids), twin(torch.tensor(ids)), floats(len(ids), 8)
        assert_close(y, expected.detach(), 1e-4)
        backward(dy), expected.backward(torch.tensor(dy))
    for name, parameter in twin.named_parameters():
        assert_close(dict(model.named_parameters())[name].grad, parameter.grad, 1e-4, name)


IMAGE = {"x": ("N", 4, 5, 6)}
BY_OPSET = [
    *(
        (opset, node(kind, "x", "y", **axis), {})
        for opset in (9, 12, 13)
        for kind, axis in (("Softmax", {}), ("LogSoftmax", {"axis": 2}))
    ),
    (9, node("Clip", "x", "y", min=-0.5), {}),
    (11, node("Clip", "x - high", "y"), {"high": 0.5}),
    (9, node("Pad", "x", "y", pads=[0, 1, 0, 2, 0, 0, -1, 1], value=2.0), {}),
    (9, node("Slice", "x", "y", starts=[1, -3], ends=[1000, -1], axes=[1, 3]), {}),
    (10, node("Slice", "x a b c d", "y"), {"a": [-99, 2**62], "b": [-(2**62)] * 2, "c": [1, 2], "d": [-1, -2]}),
    (9, node("Split", "x", "z y", split=[1, 3], axis=1), {}),
    (13, node("Split", "x", "z y", axis=-1), {}),
    (18, node("Split", "x", "z y", num_outputs=2), {}),
    (9, node("Unsqueeze", "x", "y", axes=[5, 1]), {}),
    (12, node("ReduceSum", "x", "y", axes=[1], keepdims=0), {}),
    (17, node("ReduceMax", "x", "y", axes=[2, 3]), {}),
    (9, node("Dropout", "x", "y mask", ratio=0.3), {}),
    (9, node("Upsample", "x s", "y"), {"s": [1, 1, 2, 1.5]}),
    (10, node("Resize", "x s", "y", mode="linear"), {"s": [1, 1, 2, 1.5]}),
    (11, node("Resize", "x r s", "y", mode="linear"), {"r": np.zeros(0), "s": [1.0, 1, 2, 3]}),
    (13, node("Resize", "x - s", "y"), {"s": [1.0, 1, 2, 3]}),
    (13, node("Resize", "x - s", "y", nearest_mode="floor"), {"s": [1.0, 1, 2, 3]}),
    (18, node("GroupNormalization", "x a b", "y", num_groups=2), {"a": normal(2), "b": normal(2)}),
    (21, node("GroupNormalization", "x a b", "y", num_groups=2), {"a": normal(4), "b": normal(4)}),
    (9, node("AveragePool", "x", "y", kernel_shape=[3, 4], pads=[0, 3, 2, 0], count_include_pad=1), {}),
    (11, node("Conv", "x w", "y", auto_pad="SAME_LOWER", strides=[2, 3], group=2), {"w": normal(6, 2, 2, 4)}),
    (
        11,
        node("ConvTranspose", "x w b", "y", strides=[2, 3], pads=[1, 0, 0, 2]),
        {"w": normal(4, 2, 3, 4), "b": normal(2)},
    ),
]


@pytest.mark.parametrize(("opset", "only", "weights"), BY_OPSET, ids=[f"{own.op_type}-{n}" for n, own, _ in BY_OPSET])
def test_each_opset_by_its_rules(opset, only, weights, tmp_path):
    assert_as_onnxruntime(model_of([only], IMAGE, weights, opset=opset), tmp_path, {"x": floats(3, 4, 5, 6)})


def test_a_slice_backwards_to_the_size_is_empty(tmp_path):
    weights = {"start": [-1], "end": [4], "axis": [1], "step": [-1]}
    assert_as_onnxruntime(
        model_of([node("Slice", "x start end axis step", "y")], IMAGE, weights), tmp_path, {"x": floats(3, 4, 5, 6)}
    )


def test_an_unknown_axis_may_be_shorter_than_a_slice_of_it(tmp_path):
    nodes = [
        node("Slice", "x start end axis", "a"),
        node("Size", "a", "n"),
        node("Cast", "n", "m", to=1),
        node("Div", "a m", "y"),
    ]
    proto = model_of(nodes, {"x": ("N", "L")}, {"start": [0], "end": [4], "axis": [1]})
    assert_as_onnxruntime(proto, tmp_path, {"x": floats(2, 3)}, {"x": floats(2, 9)})


def test_unknown_heights_and_widths(tmp_path):
    nodes = [
        node("Conv", "x w", "a", auto_pad="SAME_UPPER", strides=[2, 2]),
        node("Resize", "a - s", "b"),
        node("Shape", "x", "shape", start=2),
        node("Slice", "b starts shape axes", "c"),
        node("Concat", "c x", "y", axis=1),
    ]
    weights = {"w": normal(2, 3, 3, 3), "s": [1.0, 1, 2, 2], "starts": [0, 0], "axes": [2, 3]}
    proto = model_of(nodes, {"x": (None, 3, "H", "2 * w")}, weights)
    assert_as_onnxruntime(proto, tmp_path, {"x": floats(2, 3, 7, 8)}, {"x": floats(1, 3, 4, 5)})


def test_dropout_drops_in_training_and_functions_are_inlined(tmp_path):
    proto = model_of([node("Block", "x", "y", domain="own")], {"x": ("N", 500)})
    body = [node("Constant", "", "p", value_float=0.25), node("Dropout", "a p", "b")]
    proto.functions.append(helper.make_function("own", "Block", ["a"], ["b"], body, proto.opset_import))
    proto.opset_import.append(helper.make_opsetid("own", 1))
    model, x = imported(proto, tmp_path), np.ones((8, 500), "float32")
    assert kinds_in(model) == ["Dropout"]
    assert (model(x) == 1).all() and 0.2 < (model.forward(x)[0] == 0).mean() < 0.3

"""GraphDefs that TensorFlow wrote, against what it computed from them, and ones that people type."""

from pathlib import Path

import numpy as np
import pytest

import containers as nn
from containers.formats.tensorflow_import import from_tensorflow
from containers.formats.tensorflow_import.reading import read_graph
from containers.formats.tensorflow_import.table import OPERATIONS
from containers.graph.structures import flatten
from tests.formats.onnx_support import branches_in, kinds_in
from tests.modules.support import assert_close, assert_same, labels, normal, raises

FOLDER = Path(__file__).with_name("graphdefs")
FILES = sorted(FOLDER.glob("*.pb*"))


def recorded(name):
    with np.load(FOLDER / f"{name}.npz") as arrays:
        inputs, outputs = ([arrays[key] for key in arrays if key.startswith(kind)] for kind in ("input", "output"))
    return tuple(inputs) if inputs[1:] else inputs[0], outputs


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_outputs_match_tensorflows_also_once_saved(path, tmp_path):
    (x, expected), model = recorded(path.stem), from_tensorflow(path)
    nn.save(model, tmp_path / "saved")
    assert nn.load(tmp_path / "saved") == model
    for index, (found, wanted) in enumerate(zip(flatten(model(x))[0], expected, strict=True)):
        assert found.dtype == wanted.dtype, index
        assert_close(found.astype(float), wanted.astype(float), 2e-5, f"output {index}")


def test_those_files_have_every_operation_that_is_listed():
    assert set(OPERATIONS) - {node.op for path in FILES for node in read_graph(path).node} == set()


def test_channels_last_becomes_our_layers_with_a_turn_at_each_end():
    model = from_tensorflow(FOLDER / "inception.pb")
    towers = "Conv2d ReLU " * 3 + "MaxPool2d Conv2d ReLU Concatenate"
    assert " ".join(kinds_in(model)) == f"Permute Conv2d ReLU {towers} AvgPool2d Permute Reshape Linear Softmax"
    assert len(branches_in(model, recorded("inception")[0])) == 3


def test_what_keras_spells_out_becomes_one_layer():
    mobile, towers = (from_tensorflow(FOLDER / f"{name}.pb") for name in ("mobile", "towers"))
    assert "Permute Conv2d BatchNorm2d ReLU6 Conv2d SiLU" in " ".join(kinds_in(mobile))
    assert "Pad" not in kinds_in(mobile)
    (norm,) = (layer for layer in towers if isinstance(layer, nn.BatchNorm1d))  # and not the layer norm
    assert norm.bias.requires_grad and not norm.weight.requires_grad


def test_a_batch_norm_without_a_shift_is_one_too():
    norms = [layer for layer in from_tensorflow(FOLDER / "attending.pb") if isinstance(layer, nn.BatchNorm1d)]
    assert [(own.weight.requires_grad, own.bias.requires_grad) for own in norms] == [(True, False), (False, False)]


def test_variables_are_trained_and_constants_are_not():
    model, x = from_tensorflow(FOLDER / "classic.pb"), normal(6, 8, 7, 3, dtype="float32")
    trained = ["conv.weight", "conv.bias", "norm.weight", "norm.bias", "side.weight", "fc.weight", "fc.bias"]
    assert [name for name, _ in model.named_parameters()] == trained
    assert_close(model(x)[4:5], model(x[4:5]), 1e-5)  # the file's batch is 1
    nn.check_gradients(model, x[:2])
    with nn.Trainer(model, nn.CrossEntropyLoss(), nn.Adam(lr=0.02)) as trainer:
        losses = [trainer.step(x, labels(4, 6)) for _ in range(20)]
    assert losses[-1] < losses[0] / 3


def test_inputs_and_outputs_by_name():
    path, (x, (logits,)) = FOLDER / "classic.pb", recorded("classic")
    middle, again = from_tensorflow(path, outputs=["Relu:0", "logits"])(x)
    assert_close(again, logits, 1e-5)
    for inputs in ("Relu", ["Relu:0"], {"Relu": (None, 4, 4, 6)}, {"Relu": nn.Input(("N", 4, 4, 6))}):
        head = from_tensorflow(path, inputs, "y0")
        assert_close(head({"Relu": middle}), logits, 1e-5)
        assert "conv.weight" not in head.state_dict()
    (a, b), expected = recorded("concats")
    assert_same(from_tensorflow(FOLDER / "concats.pbtxt", ["x1", "x0"], "y0")((b, a)), expected[0])
    with raises(nn.FormatError, "no tensor named 'Rleu'"):
        from_tensorflow(path, outputs="Rleu")
    with raises(nn.FormatError, "also depend on ['x1']"):
        from_tensorflow(FOLDER / "concats.pbtxt", "x0")
    with raises(nn.FormatError, "FusedBatchNormV3: only its first 1 outputs"):
        from_tensorflow(path, outputs="FusedBatchNormV3:1")
    with raises(TypeError, "outputs must be"):
        from_tensorflow(path, outputs=[0])


def placeholder(shape="dim { size: -1 } dim { size: 3 }"):
    return f"""node {{ name: "x" op: "Placeholder" attr {{ key: "dtype" value {{ type: DT_FLOAT }} }}
               attr {{ key: "shape" value {{ shape {{ {shape} }} }} }} }}\n"""


def node(name, operation, inputs="", **attributes):
    fields = [f'input: "{own}"' for own in inputs.split()]
    fields += [f'attr {{ key: "{key}" value {{ {value} }} }}' for key, value in attributes.items()]
    return f'node {{ name: "{name}" op: "{operation}" {" ".join(fields)} }}\n'


def const(name, size, numbers):
    return node(
        name, "Const", value=f"tensor {{ dtype: DT_FLOAT tensor_shape {{ dim {{ size: {size} }} }} {numbers} }}"
    )


CALL = node("y", "PartitionedCall", f='func { name: "f" }')


def typed(folder, text, **options):
    (folder / "graph").write_bytes(text if isinstance(text, bytes) else text.encode())
    return from_tensorflow(folder / "graph", **options)


def test_a_typed_graph_in_any_order_with_comments_and_short_lists(tmp_path):
    text = "\ufeff# größer\n" + node("y", "Mul", "x:0 c ^check") + const("c", 3, "float_val: [2, 5]") + placeholder()
    model = typed(tmp_path, (text + node("check", "Assert", "x")).replace("\n", "\r\n"))
    assert_same(model(np.ones((1, 3), "float32")), [[2, 5, 5]])


def test_an_undeclared_shape_is_asked_for(tmp_path):
    text = placeholder("unknown_rank: true") + node("y", "Relu", "x")
    with raises(nn.FormatError, "pass inputs={'x': (None, ...)}"):
        typed(tmp_path, text)
    assert typed(tmp_path, text, inputs={"x": ("N", 2)}).output_shape() == ("N", 2)


def test_one_error_lists_all_that_is_unsupported(tmp_path):
    text = placeholder() + node("a", "Cumsum", "x x") + node("v", "VariableV2") + node("b", "Cumsum", "a v")
    text += node("c", "BiasAdd", "b v", data_format='s: "NCDHW"') + node("d", "Relu", "c", slope="f: 1")
    expected = ["Cumsum: the operation is not supported (at 'a', 'b')", "VariableV2", "freeze", "'NCDHW'", "slope"]
    with raises(nn.FormatError, *expected, "DT_STRING", "(at 'e')"):
        typed(tmp_path, text + node("e", "Cast", "d", DstT="type: DT_STRING"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no nodes"),
        (placeholder(), "computes nothing"),
        (placeholder()[:-9], "cut short"),
        (placeholder().replace("op:", "opp:"), 'no field named "opp"'),
        (placeholder().encode("utf-16"), "UTF-8"),
        (node("y", "Relu", "x"), "has no 'x', which node 'y' needs"),
        (node("a", "Relu", "b") + node("b", "Relu", "a"), "cycle"),
        (placeholder() * 2 + node("y", "Relu", "x"), "two nodes give 'x'"),
        (placeholder() + const("c", 2**50, "float_val: 1") + node("y", "Mul", "x c"), "absurd size"),
        (placeholder() + const("c", 3, "float_val: [1, 2, 3, 4]") + node("y", "Mul", "x c"), "does not fit"),
        (placeholder() + const("c", 3, "int_val: 1") + node("y", "Mul", "x c"), "in int_val, not in float_val"),
        (placeholder() + const("c", 2, "float_val: 1") + node("y", "Mul", "x c"), "sizes must be equal or 1 (at 'y')"),
        (placeholder() + node("y", "MaxPool", "x"), "ksize"),
        (placeholder() + node("y", "MatMul", "x x", transpose_a='s: "false"'), "must be of type bool"),
        (placeholder() + node("c", "Const", value="f: 1") + node("y", "Mul", "x c"), "must be a tensor"),
        (CALL + f'library {{ function {{ signature {{ name: "f" }} {CALL.replace("node", "node_def")} }} }}', "itself"),
    ],
    ids=lambda own: own[:20],
)
def test_a_bad_graph_is_refused_with_the_cause(text, cause, tmp_path):
    with raises(nn.FormatError, cause):
        typed(tmp_path, text)


def test_a_cut_binary_file_and_a_saved_model_are_refused(tmp_path):
    with raises(nn.FormatError, "cut short"):
        typed(tmp_path, (FOLDER / "classic.pb").read_bytes()[:2000])
    (tmp_path / "saved_model.pb").touch()
    with raises(nn.FormatError, "SavedModel", "freeze"):
        from_tensorflow(tmp_path)

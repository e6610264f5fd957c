"""ONNX files that are unsupported, or damaged."""

import numpy as np
import onnx
import pytest
from onnx import helper

from containers import FormatError
from containers.formats.onnx_import import from_onnx
from tests.formats.onnx_support import imported, model_of, node
from tests.modules.support import assert_close, normal, raises

X = {"x": ("N", 3)}


def dense():
    return model_of([node("Gemm", "x w b", "h"), node("Relu", "h", "y")], X, {"w": normal(3, 4), "b": normal(4)})


def test_one_error_lists_all_that_is_unsupported_also_behind_a_failure(tmp_path):
    nodes = [
        node("CumSum", "x axis", "a", name="first"),
        node("Resize", "a - scales", "b", name="resize", mode="cubic", antialias=1),
        node("CumSum", "b axis", "c", name="second"),
        node("Relu", "c", "d", name="odd", slope=2),
        node("Fused", "d", "e", name="vendor", domain="com.example"),
        node("Reshape", "x ids", "f", name="reshape"),
        node("Cast", "x", "g", to=onnx.TensorProto.BFLOAT16),
        node("Sum", "e f g", "y"),
        node("Det", "x", "unused"),
    ]
    expected = [
        "CumSum: the operation is not supported (at 'first', 'second')",
        "Resize: mode='cubic' is not supported, only 'nearest' or 'linear' (at 'resize')",
        "Resize: antialias=1",
        "attribute slope is not supported (at 'odd')",
        "com.example.Fused",
        "Reshape: the shape must be constant, but depends on the model's input (at 'reshape')",
        "BFLOAT16 is not supported (at 'g')",
    ]
    with raises(FormatError, *expected) as caught:
        imported(model_of(nodes, X | {"ids": (2,)}, {"axis": 0, "scales": [1.0, 2.0]}, opset=19), tmp_path)
    assert "Det" not in str(caught.value)


def test_a_backward_slice_that_may_start_before_its_axis(tmp_path):
    bounds = {"starts": [-3], "ends": [-9], "axes": [0], "steps": [-1]}
    with raises(FormatError, "backwards from -3"):
        imported(model_of([node("Slice", "x starts ends axes steps", "y")], X, bounds), tmp_path)


def with_huge_weight():
    proto = dense()
    proto.graph.initializer[0].dims[:] = 2**31, 2**31
    return proto


def with_short_weight():
    proto = dense()
    proto.graph.initializer[0].raw_data = bytes(8)
    return proto


def with_endless_function():
    proto = model_of([node("Again", "x", "y", domain="own")], X)
    proto.opset_import.append(helper.make_opsetid("own", 1))
    proto.functions.append(helper.make_function("own", "Again", ["x"], ["y"], proto.graph.node, proto.opset_import))
    return proto


HUGE = {"shape": [2**20] * 3, "zero": 0, "far": 2**50, "one": 1, "scales": [1.0, 1e15]}
BAD = {
    "has a cycle, and loops are not supported: 'y' (Add)": model_of(
        [node("Add", "x h", "y"), node("Relu", "y", "h")], X
    ),
    "has no 'h', which node 'y' needs": model_of([node("Add", "x h", "y")], X),
    "two nodes give 'y'": model_of([node("Relu", "x", "y"), node("Tanh", "x", "y")], X),
    "has opset 99": model_of([node("Relu", "x", "y")], X, opset=99),
    "its form in opset 6": model_of([node("Add", "x x", "y")], X, opset=6),
    "opset 17 has no such operation": model_of([node("Gelu", "x", "y")], X),
    "opset 17 has no attribute axes": model_of([node("Squeeze", "x", "y", axes=[1])], X),
    "axis has the wrong type": model_of([node("Softmax", "x", "y", axis=1.0)], X),
    "cannot have 1 inputs": model_of([node("Sum", "x -", "y")], X),
    "number of axes is declared": model_of([node("Relu", "x", "y")], {"x": None}),
    "expects 5 features": model_of([node("MatMul", "x w", "y")], X, {"w": normal(5, 2)}),
    "runtimes differ": model_of(
        [node("AveragePool", "x", "y", kernel_shape=[1], strides=[3], auto_pad="SAME_UPPER")], {"x": (2, 2, 6)}
    ),
    "cannot be inlined": with_endless_function(),
    "does not fill a tensor of shape (3, 4) (at 'w')": with_short_weight(),
    "absurd size (at 'w')": with_huge_weight(),
    "absurd size (at 'x')": model_of([node("Relu", "x", "y")], {"x": (2**40, 2**40)}),
    "absurd size (at 'filled')": model_of([node("ConstantOfShape", "shape", "y", name="filled")], X, HUGE),
    "absurd size (at 'range')": model_of([node("Range", "zero far one", "y", name="range")], X, HUGE),
    "absurd size (at 'resize')": model_of([node("Resize", "x - scales", "y", name="resize")], X, HUGE),
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_model_is_refused_with_the_cause(cause, tmp_path):
    with raises(FormatError, "model.onnx", cause):
        imported(BAD[cause], tmp_path)


def test_a_file_that_is_cut_anywhere_is_refused(tmp_path):
    whole = dense().SerializeToString()
    for length in range(len(whole)):
        (tmp_path / "cut").write_bytes(whole[:length])
        with raises(FormatError, "cut short"):
            from_onnx(tmp_path / "cut")
    with raises(FileNotFoundError, "absent"):
        from_onnx(tmp_path / "absent")


def test_external_data_is_read_only_from_the_models_folder(tmp_path):
    (folder := tmp_path / "model").mkdir()
    path, x = folder / "model.onnx", normal(2, 3, dtype="float32")
    onnx.save(dense(), path, save_as_external_data=True, location="data", size_threshold=0)
    assert_close(from_onnx(path)(x), np.maximum(x @ normal(3, 4) + normal(4), 0), 1e-5)

    (tmp_path / "outside").write_bytes(data := (folder / "data").read_bytes())
    (folder / "link").symlink_to(tmp_path / "outside")
    (folder / "short").write_bytes(data[:-1])
    causes = dict.fromkeys(["../outside", str(tmp_path / "outside"), "link"], "outside the model's folder")
    for location, cause in (causes | {"short": "cut short", "absent": "missing", "": "missing"}).items():
        proto = onnx.load(path, load_external_data=False)
        proto.graph.initializer[1].external_data[0].value = location
        (folder / "changed.onnx").write_bytes(proto.SerializeToString())
        with raises(FormatError, cause, "(at 'b')"):
            from_onnx(folder / "changed.onnx")

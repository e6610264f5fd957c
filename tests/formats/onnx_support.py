"""Small ONNX files, and what onnxruntime makes of them."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from containers.formats.onnx_import import from_onnx
from containers.graph.structures import flatten
from containers.modules.tracing import Signature, Tracer
from tests.modules.support import assert_close


def node(operation, inputs, outputs, **attributes):
    """Names are separated by spaces, and "-" leaves an input out."""
    names = ["" if name == "-" else name for name in inputs.split()]
    return helper.make_node(operation, names, outputs.split(), **attributes)


def model_of(nodes, inputs, weights=None, outputs="y", opset=17):
    """`inputs` has a shape for each name. One whose name starts with "ids" holds integers."""
    ports = [
        helper.make_tensor_value_info(name, 7 if name.startswith("ids") else 1, shape) for name, shape in inputs.items()
    ]
    arrays = {name: np.asarray(array) for name, array in (weights or {}).items()}
    tensors = [
        numpy_helper.from_array(a.astype("float32") if a.dtype == float else a, name) for name, a in arrays.items()
    ]
    graph = helper.make_graph(
        nodes, "test", ports, list(map(helper.make_empty_tensor_value_info, outputs.split())), tensors
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def imported(proto, folder):
    onnx.save(proto, folder / "model.onnx")
    return from_onnx(folder / "model.onnx")


def session_of(source):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def assert_as_onnxruntime(proto, folder, *feeds):
    """Each feed is a dict of arrays. Returns the imported model."""
    model, session = imported(proto, folder), session_of(proto.SerializeToString())
    for feed in feeds:
        for found, expected in zip(flatten(model(feed))[0], session.run(None, feed), strict=True):
            assert found.dtype == expected.dtype
            assert_close(found, expected, 2e-5)
    return model


def kinds_in(model):
    return [type(model[name]).__name__ for name, _ in model.calls]


def graph_of(model, x):
    """That of a training pass."""
    tracer = Tracer(training=True)
    tracer.graph.outputs = flatten(tracer.lower(model, tracer.inputs(Signature.of(*flatten(x)))))[0]
    return tracer.graph


def branches_in(model, x):
    return {own.origin.branch for own in graph_of(model, x).nodes} - {None}

"""The nine reference networks that the onnx package ships, against onnxruntime's logits."""

import math
from pathlib import Path

import numpy as np
import onnx
import pytest

from containers.formats.onnx_import import from_onnx
from tests.formats.onnx_support import kinds_in, session_of
from tests.modules.support import assert_close, normal

SHIPPED = Path(onnx.__file__).parent / "backend/test/data/light"
NETWORKS = "bvlc_alexnet densenet121 inception_v1 inception_v2 resnet50 shufflenet squeezenet vgg19 zfnet512"
NOISE = normal(1_000_003, dtype="float32")  # a prime, so that no two rows of a weight are alike


def random_weight(shape, reader, position, random):
    """Of a size that keeps the activations near 1."""
    if reader.op_type == "Mul" or (reader.op_type == "BatchNormalization" and position in (1, 4)):
        return random.uniform(0.6, 1.2, shape).astype("float32")
    is_matrix = reader.op_type in ("Conv", "Gemm") and position == 1
    count, inputs = math.prod(shape), shape[-1] if reader.op_type == "Gemm" else math.prod(shape[1:])
    start = random.integers(len(NOISE))
    noise = NOISE[start : start + count] if start + count < len(NOISE) else np.roll(NOISE, start)
    return np.resize(noise * np.float32(math.sqrt(2 / inputs) if is_matrix else 0.1), shape)


def write_with_random_weights(name, folder):
    """The shipped weights are each one number throughout. A final softmax would hide errors too, and is cut off."""
    proto, random = onnx.load(SHIPPED / f"light_{name}.onnx"), np.random.default_rng(0)
    graph, proto.ir_version = proto.graph, 10
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    readers = {x: (node, position) for node in graph.node for position, x in enumerate(node.input)}
    shapes = {tensor.name: list(tensor.dims) for tensor in graph.initializer if tensor.data_type == tensor.FLOAT}
    nodes = [node for node in graph.node if node.op_type != "ConstantOfShape"]
    for node in graph.node:
        if node.op_type == "ConstantOfShape":
            shapes[node.output[0]] = onnx.numpy_helper.to_array(tensors[node.input[0]]).tolist()
    if nodes[-1].op_type == "Softmax":
        graph.output[0].name = nodes.pop().input[0]
    with (folder / "weights").open("wb") as data:
        for weight in filter(readers.__contains__, shapes):
            reader, position = readers[weight]
            if reader.op_type in ("Unsqueeze", "Reshape"):
                reader, position = readers[reader.output[0]]
            tensor = tensors[weight] = onnx.TensorProto(name=weight, dims=shapes[weight], data_type=1, data_location=1)
            tensor.external_data.add(key="location", value="weights")
            tensor.external_data.add(key="offset", value=str(data.tell()))
            random_weight(shapes[weight], reader, position, random).tofile(data)
    inputs = [x for x in graph.input if x.name not in tensors]
    graph.CopyFrom(onnx.helper.make_graph(nodes, name, inputs, graph.output, list(tensors.values())))
    onnx.save(proto, folder / "model.onnx")
    return inputs[0].name


@pytest.mark.parametrize("name", NETWORKS.split())
def test_logits_match_with_random_weights_and_a_larger_batch(name, tmp_path, serial):
    entry, x = write_with_random_weights(name, tmp_path), normal(2, 3, 224, 224, dtype="float32")
    x[1] = 2 * x[1] + 1
    session, model = session_of(tmp_path / "model.onnx"), from_onnx(tmp_path / "model.onnx")
    (tmp_path / "weights").unlink()
    expected = np.concatenate([session.run(None, {entry: row[None]})[0] for row in x])
    assert np.abs(expected[0] - expected[1]).max() > 0.01 * np.abs(expected).max(), "the input must matter"
    assert_close(model(x, engine=serial), expected, 1e-4)
    assert not {"Convolution", "MatMul", "Constant"} & set(kinds_in(model))


def test_a_network_as_it_is_shipped():
    model = from_onnx(SHIPPED / "light_squeezenet.onnx")
    expected = onnx.numpy_helper.to_array(onnx.load_tensor(SHIPPED / "light_squeezenet_output_0.pb"))
    assert_close(model(normal(1, 3, 224, 224, dtype="float32")), expected, 1e-4)
    assert model.parameter_count() == 1_235_496

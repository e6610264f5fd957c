import numpy as np
import pytest

from containers import Linear, ShapeError
from tests.against_torch import check, every_dtype, every_mode
from tests.modules.support import assert_close, assert_same, normal, raises


@every_mode
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("shape", [(7,), (5, 7), (2, 3, 7), (2, 3, 4, 7)], ids=str)
def test_any_rank(shape, bias, dtype, training):
    check(lambda nn: nn.Linear(7, 3, bias=bias), normal(*shape), dtype, training)


@every_dtype
@pytest.mark.parametrize(
    ("rows", "inputs", "outputs"),
    [
        (1, 1, 1),
        (1, 300, 129),
        (13, 17, 33),
        (64, 64, 64),
        (37, 513, 65),
        (9, 1300, 1),
        (6, 20, 2051),
        (1100, 31, 10),
        (130, 600, 530),
        (95, 1027, 803),
        (515, 531, 50),
        (0, 4, 3),
    ],
)
def test_any_size(rows, inputs, outputs, dtype, threads):
    check(lambda nn: nn.Linear(inputs, outputs), normal(rows, inputs), dtype, engine=threads, passes=2)


@every_mode
@pytest.mark.parametrize("activation", ["ReLU", "Tanh"])
def test_between_activations(activation, dtype, training, threads):
    def build(nn):
        act = getattr(nn, activation)
        return nn.Sequential(act(), nn.Linear(520, 70), act(), nn.Linear(70, 9), act())

    check(build, normal(45, 520), dtype, training, threads)


def test_without_inputs_it_gives_its_bias():
    layer = Linear(0, 2)
    layer.bias.data = [1, 2]
    y, backward = layer.forward(np.empty((3, 0), "float32"))
    assert_same(y, [[1, 2]] * 3)
    assert backward(np.ones((3, 2))).shape == (3, 0)
    assert_same(layer.bias.grad, [3, 3])


@pytest.mark.parametrize("dtype", ["float64", "float16", "uint8", "int64", "bool", ">f4"])
def test_data_is_cast_to_the_weights(dtype):
    layer, x = Linear(4, 3), np.abs(normal(5, 4) * 60).astype(dtype)
    y, backward = layer.forward(x)
    dx = backward(np.ones((5, 3)))
    assert_close(y, x.astype("float64") @ layer.weight.data.T + layer.bias.data, 1e-5)
    assert y.dtype == layer.weight.dtype == layer.weight.grad.dtype == np.float32
    assert dx.dtype == x.dtype.newbyteorder("=") if x.dtype.kind == "f" else dx is None


def test_initial_weights_are_uniform_within_the_bound():
    for values in Linear(400, 2000).state_dict().values():
        assert 0.049 < np.abs(values).max() <= np.float32(0.05)
        assert values.std() == pytest.approx(0.05 / 3**0.5, rel=0.05)
        assert abs(values.mean()) < 0.003


@pytest.mark.parametrize("shape", [(5, 3), (4, 5), ()], ids=str)
def test_a_wrong_width_is_named(shape):
    with raises(ShapeError, "Linear", "4 features", str(shape)):
        Linear(4, 2)(np.ones(shape))


@pytest.mark.parametrize("x", [np.ones((1, 2), complex), np.array([["a", "b"]]), None], ids=["complex", "text", "None"])
def test_only_real_numbers_are_taken(x):
    with raises(TypeError, "the input", "real numbers"):
        Linear(2, 2)(x)

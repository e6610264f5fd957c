"""Numbers beside arrays, and data whose order or sharing differs from the model's."""

import numpy as np
import pytest

import containers as nn


@pytest.mark.parametrize(
    ("dtype", "number", "result"),
    [("float32", 1.5, "float32"), ("float32", 2, "float32"), ("int8", 1, "int8"), ("int8", 300, "int32")],
)
def test_a_python_number_takes_the_arrays_dtype_if_that_holds_it(dtype, number, result):
    x, symbol = np.ones(2, dtype), nn.Input((2,), dtype)
    for y in (nn.add((x, number)), nn.Model(symbol, symbol + number)(x)):
        assert (y.dtype, y.tolist()) == (result, [1 + number] * 2)


def test_two_arrays_do_not_load_into_one_shared_parameter():
    shared, state = nn.Linear(3, 3), nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3)).state_dict()
    before = shared.state_dict()
    with pytest.raises(ValueError, match=r"'0\.weight' and '1\.weight' are one array"):
        nn.Sequential(shared, shared).load_state_dict(state)
    np.testing.assert_equal(shared.state_dict(), before)


def test_converted_towers_take_a_tuple_in_the_order_of_their_children():
    towers = nn.Towers({"a": nn.Identity(), "b": nn.Identity()}, merge=nn.Subtract())
    assert towers.to_model({"b": ("N", 1), "a": ("N", 1)})((np.ones((1, 1)), np.zeros((1, 1)))) == 1


def test_a_nested_model_gets_its_axes_in_its_own_order():
    inner, outer = nn.Input(("N", 3, 3), axes="NLC"), nn.Input(("N", 3, 3), axes="NCL")
    x = np.arange(9.0).reshape(1, 3, 3)
    np.testing.assert_array_equal(nn.Model(outer, nn.Model(inner, inner[:, :, 0])(outer))(x), x[:, 0])


def test_no_changed_byte_loads_as_another_model(tmp_path):
    model, path = nn.Sequential(nn.Linear(2, 2).freeze(), nn.ReLU()), tmp_path / "model"
    nn.save(model, path)
    whole, refused = path.read_bytes(), 0
    for position in range(len(whole)):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :])
        try:
            assert nn.load(path) == model
        except nn.FormatError:
            refused += 1
    assert refused > 0.9 * len(whole)

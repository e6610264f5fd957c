import copy
import pickle

import numpy as np
import pytest
import torch

import containers
from containers import BatchNorm1d, Concat, Conv2d, Linear, MaxPool2d, ReLU, Sequential, ShapeError
from tests.against_torch import state_of, torch_nn
from tests.modules.support import Scale, assert_close, assert_same, assert_states_close, normal, raises, unchanged

X = normal(4, 3)


def network(nn):
    shared = nn.Linear(3, 3)
    return nn.Sequential(nn.Concat(shared, nn.Sequential(nn.BatchNorm1d(3), shared)), nn.Linear(6, 2, bias=False))


@pytest.fixture
def model():
    return network(containers)


def run_pass(model):
    y, backward = model.forward(X)
    return backward(np.ones_like(y))


def with_gradients(model):
    return [name for name, parameter in model.named_parameters() if parameter.grad is not None]


def test_names_shapes_and_dtypes_are_pytorchs(model):
    twin = network(torch_nn)
    assert [name for name, _ in model.named_parameters()] == [name for name, _ in twin.named_parameters()]
    assert list(model.parameters()) == [parameter for _, parameter in model.named_parameters()]
    ours, theirs = ([(k, v.shape, v.dtype) for k, v in state.items()] for state in (model.state_dict(), state_of(twin)))
    assert ours == theirs


def test_weights_move_to_pytorch(model):
    run_pass(model)
    twin = network(torch_nn).eval()
    twin.load_state_dict({name: torch.tensor(array) for name, array in model.state_dict().items()})
    assert_close(model(X), twin(torch.tensor(X).float()).detach().numpy(), 1e-5)


def test_a_state_may_be_made_of_views_of_the_models_own_arrays():
    model = Sequential(Linear(3, 3), Linear(3, 3))
    before, first, second = model.state_dict(), model[0], model[1]
    views = {"0.weight": second.weight.data.T, "1.weight": first.weight.data[::-1], "1.bias": first.weight.data[2]}
    model.load_state_dict(views, strict=False)
    np.testing.assert_array_equal(first.weight.data, before["1.weight"].T)
    np.testing.assert_array_equal(second.weight.data, before["0.weight"][::-1])
    np.testing.assert_array_equal(second.bias.data, before["0.weight"][2])


def test_state_is_copied_both_ways(model):
    state = {name: array.astype("float64") for name, array in network(containers).state_dict().items()}
    assert model.load_state_dict(state) == ([], [])
    assert_same(model[1].weight.data, state["1.weight"])
    assert model[1].weight.dtype == np.float32
    with unchanged(model):
        for array in [*state.values(), *model.state_dict().values()]:
            array[...] = 7


@pytest.mark.parametrize(
    ("change", "kind", "parts"),
    [
        (lambda state: state.pop("1.weight"), ValueError, ["missing", "1.weight"]),
        (lambda state: state.update(extra=1), ValueError, ["unexpected", "extra"]),
        (lambda state: state.update({"1.weight": np.ones((1, 6))}), ShapeError, ["1.weight", "(1, 6)", "(2, 6)"]),
        (lambda state: state.update({"1.weight": "text"}), TypeError, ["1.weight"]),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(model, change, kind, parts):
    state = network(containers).state_dict()
    change(state)
    with unchanged(model), raises(kind, *parts):
        model.load_state_dict(state)


def test_a_lenient_load_reports_what_it_skipped():
    layer = Linear(1, 1)
    mismatch = layer.load_state_dict({"bias": [3], "extra": 0}, strict=False)
    assert (mismatch.missing_keys, mismatch.unexpected_keys) == (["weight"], ["extra"])
    assert_same(layer.bias.data, [3])


def test_gradients_are_none_until_written_and_after_zero_grad(model):
    assert with_gradients(model) == []
    run_pass(model)
    assert len(with_gradients(model)) == 5
    model.zero_grad()
    assert with_gradients(model) == []


def test_freeze_and_unfreeze(model):
    run_pass(model)
    assert model[0].freeze() is model[0]
    with unchanged(model):
        assert np.abs(run_pass(model)).min() > 0
    assert with_gradients(model) == [name for name, p in model.named_parameters() if p.requires_grad] == ["1.weight"]
    assert model.unfreeze() is model
    run_pass(model)
    assert len(with_gradients(model)) == 5
    assert model.state_dict()["0.1.0.num_batches_tracked"] == 2


def test_one_parameter_can_be_frozen():
    layer = Linear(3, 2)
    run_pass(layer)
    layer.zero_grad()
    layer.weight.requires_grad = False
    run_pass(layer)
    assert with_gradients(layer) == ["bias"]


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-6), ("float16", 1e-2)])
def test_astype(model, dtype, tolerance):
    run_pass(model)
    before = model(X)
    assert model.astype(dtype) is model
    assert {array.dtype.name for array in model.state_dict().values()} == {dtype, "int64"}
    assert model(X).dtype == model[1].weight.grad.dtype == dtype
    assert_close(model(X), before, tolerance)


def test_astype_refuses_integers(model):
    with unchanged(model), raises(TypeError, "int32"):
        model.astype("int32")


def test_get_submodule(model):
    assert model.get_submodule("") is model
    assert model.get_submodule("0.1.1") is model[0][0]
    with raises(KeyError, "0.7", "Concat"):
        model.get_submodule("0.7")


def test_output_shape(model):
    with unchanged(model):
        assert model.output_shape((9, 3)) == (9, 2)
    with raises(ShapeError, "Linear at '0.0'", "(9, 4)"):
        model.output_shape((9, 4))


def test_printing():
    branches = Concat(
        {"wide": Conv2d(3, 64, (1, 7), stride=2, bias=False), "pool": MaxPool2d(3, ceil_mode=True)}, dim=2
    )
    assert repr(Sequential(branches, ReLU(), Linear(4, 2), BatchNorm1d(2, momentum=None))).splitlines() == [
        "Sequential()",
        "├─ 0: Concat(axis=2)",
        "│  ├─ wide: Conv2d(3, 64, (1, 7), stride=2, bias=False)  # 1,344 parameters",
        "│  └─ pool: MaxPool2d(3, stride=3, ceil_mode=True)",
        "├─ 1: ReLU()",
        "├─ 2: Linear(4, 2)  # 10 parameters",
        "└─ 3: BatchNorm1d(2, momentum=None)  # 4 parameters",
    ]
    assert repr(Scale(3)) == "Scale()  # 3 parameters"


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))], ids=["copy", "pickle"])
@pytest.mark.parametrize("called", [False, True])
def test_a_duplicate_is_equal_and_independent(model, duplicate, called):
    model.add(Scale(2).freeze())
    if called:
        run_pass(model)
    other = duplicate(model)
    assert_states_close(other.state_dict(), model.state_dict(), 0)
    assert other[0][0] is other[0][1][1]
    assert not other[2].weight.requires_grad
    with unchanged(model):
        other[1].weight.data[...] *= 2
        assert_same(Concat(model, other)(X), np.hstack([model(X), 2 * model(X)]))
        run_pass(other)

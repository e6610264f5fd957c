"""The functional API, and what any module can do with its structure."""

import numpy as np
import pytest

import containers as nn
from tests.against_torch import check, torch_nn
from tests.modules.support import Function, Scale, assert_close, assert_same, normal, normals, raises
from tests.passes.test_optimize import kernels, latest_program


def forked():
    x = nn.Input(("N", 4))
    trunk = nn.Linear(4, 4)(x)
    return nn.Model(x, nn.concatenate([nn.Linear(5, 2)(nn.Tanh()(nn.Linear(4, 5)(trunk))) for _ in range(2)]))


def test_inputs_and_outputs_go_by_name():
    a, b = nn.Input(("N", 3), name="a"), nn.Input(("N", 3), name="b")
    x, y = normals((2, 3), (2, 3))
    for inputs in ((a, b), {"a": a, "b": b}):
        model = nn.Model(inputs, {"less": a - b, "twice": 2 * b})
        assert_same(model((x, y))["less"], x - y)
        outputs, backward = model.forward({"b": y, "a": x})
        assert_same(outputs["less"], x - y)
        gradients = backward({"twice": y, "less": x})
        assert_same(gradients["a"], x)
        assert_close(gradients["b"], 2 * y - x)
        with raises(ValueError, "'b'"):
            model({"a": x})


def test_a_shared_nested_model(engine):
    def build(space):
        layer = space.Linear(4, 4)
        if space is torch_nn:
            twin = space.ModuleDict({"model": space.ModuleDict({"linear": layer})})
            twin.forward = lambda x: layer(layer(x[0]).tanh()) * layer(layer(x[1]).tanh())
            return twin
        x, a, b = (nn.Input(("N", 4)) for _ in range(3))
        inner = nn.Model(x, layer(nn.Tanh()(layer(x))))
        return nn.Model((a, b), inner(a) * inner(b))

    check(build, normals((5, 4), (5, 4)), engine=engine)


@pytest.mark.parametrize(
    ("mistake", "kind", "reason"),
    [
        (lambda a, b: nn.Model(a, a + b), ValueError, "not among the model's inputs"),
        (lambda a, b: nn.Model((a, a), a), ValueError, "listed once"),
        (lambda a, b: nn.Model(a, normal(3)), TypeError, "symbols"),
        (lambda a, b: nn.Model(a, -a).add(nn.ReLU()), TypeError, "cannot be added to"),
        (lambda a, b: nn.Linear(4, 2)(a), nn.ShapeError, "(N, 3)"),
        (lambda a, b: nn.Model(a, -a)(normal(2, 4)), nn.ShapeError, "declared as (N, 3)"),
        (lambda a, b: nn.Model((a, b), a + b)(normals((2, 3), (1, 3))), nn.ShapeError, "N is 2"),
        (lambda a, b: nn.concatenate((a, b), axis="H"), nn.ShapeError, "no axis 'H'"),
        (lambda a, b: nn.Input((2, 3), axes="NN"), ValueError, "different name"),
    ],
)
def test_a_mistake_is_named(mistake, kind, reason):
    with raises(kind, reason):
        mistake(nn.Input(("N", 3)), nn.Input(("N", 3)))


def test_forks_are_separate_tasks(processes, monkeypatch):
    model, x, counts, run = forked().astype("float64"), normal(6, 4), [], type(processes).run
    monkeypatch.setattr(type(processes), "run", lambda self, tasks: (counts.append(len(tasks)), run(self, tasks))[1])
    y, backward = model.forward(x, engine=processes)
    assert counts == [2]
    dx = backward(y)
    assert counts == [2, 2]
    assert_close(dx, model.forward(x)[1](model(x)))


def test_forks_go_to_separate_workers(remote):
    with nn.Trainer(forked(), nn.MSELoss(), nn.SGD(lr=0.1), engine=remote, strategy="branch") as trainer:
        trainer.step(*normals((6, 4), (6, 4)))
        held = [{"linear_2", "linear_4"} & set(worker.modules) for worker in trainer.explain().workers]
    assert sorted(map(sorted, held)) == [["linear_2"], ["linear_4"]]


def test_named_axes_are_matched_in_the_first_inputs_order():
    a, b = nn.Input(("N", 2, 4, 4), axes="NCHW"), nn.Input(("N", 4, 4, 2), axes="NHWC")
    outputs = nn.concatenate((a, b), axis="C"), nn.concatenate((b, a), axis="C"), a + b
    assert ["".join(y.axes) for y in outputs] == ["NCHW", "NHWC", "NCHW"]
    x, y = normals((3, 2, 4, 4), (3, 4, 4, 2))
    first, second, total = nn.Model((a, b), outputs)((x, y))
    assert_same(first, np.concatenate((x, y.transpose(0, 3, 1, 2)), 1))
    assert_same(second, np.concatenate((y, x.transpose(0, 2, 3, 1)), 3))
    assert_same(total, x + y.transpose(0, 3, 1, 2))


def test_a_convolution_finds_the_channels_by_name():
    image, layer, x = nn.Input(("N", 5, 6, 3), axes="NHWC"), nn.Conv2d(3, 2, 3).astype("float64"), normal(2, 5, 6, 3)
    y, backward = nn.Model(image, layer(image)).forward(x)
    expected, back = layer.forward(x.transpose(0, 3, 1, 2))
    assert_close(y, expected.transpose(0, 2, 3, 1))
    assert_close(backward(y), back(expected).transpose(0, 2, 3, 1))


def test_a_fixed_block_joins_an_unknown_batch():
    x = nn.Input(("N", 2))
    y = nn.concatenate((np.ones((5, 2)), x), axis=0)
    assert y.shape == ("N+5", 2)
    assert_same(nn.Model(x, y)(np.zeros((3, 2))), [[1, 1]] * 5 + [[0, 0]] * 3)


def test_unknown_sizes_pass_through_layers():
    x = nn.Input(("N", 3, "H", 8))
    y = nn.Conv2d(3, 2, 3)(x)
    assert y.shape == ("N", 2, "H-2", 6)
    assert nn.Flatten()(y).shape == ("N", "12*H-24")
    assert nn.MaxPool2d(2)(x).shape == ("N", 3, "H//2", 4)
    assert Function(lambda x, _: x.repeat(2, 2)[1:])(x).shape == ("N-1", 3, "2*H", 8)


def test_a_check_of_an_unknown_size_waits_for_the_call():
    x = nn.Input(("N", 2, "L"))
    model = nn.Model(x, nn.Linear(6, 1)(nn.Flatten()(x)))
    assert model(normal(4, 2, 3)).shape == (4, 1)
    with raises(nn.ShapeError, "linear", "(4, 10)"):
        model(normal(4, 2, 5))


def test_constants_are_folded():
    def program_of(offset):
        x = nn.Input(("N", 3), "float64")
        model = nn.Model(x, x + offset)
        assert_close(model(data), data + np.tanh(2 * table).sum(0))
        return kernels(latest_program(model)) + kernels(latest_program(model), prelude=True)

    data, table = normals((2, 3), (4, 3))
    computed = program_of(nn.Tanh()(2 * nn.constant(table)).sum(0, keepdims=True))
    assert computed == program_of(np.tanh(2 * table).sum(0, keepdims=True))
    assert computed["Add"] == 1


@pytest.mark.parametrize("depth", [1, 500])
def test_structure_at_any_depth(depth):
    shared, x, path = nn.Linear(3, 3), normal(2, 3), "0." * depth
    model = nn.Concat(shared, shared, Scale(3))
    for _ in range(depth):
        model = nn.Sequential(model)
    twin = model.clone()
    assert twin == model
    assert hash(twin) == hash(model)
    assert twin.get_submodule(path + "0") is twin.get_submodule(path + "1") is not shared
    twin.get_submodule(path + "2").weight.data += 1
    assert twin != model
    assert hash(twin) == hash(model)

    functional = model.to_model(("N", 3))
    assert functional.get_submodule(path + "0") is shared
    assert list(functional.state_dict()) == list(model.state_dict())
    assert_same(functional(x), model(x))
    assert nn.from_config(model.to_config(), [Scale]).to_config() == model.to_config()

    model.set_submodule(path + "2", nn.ReLU())
    assert_same(model(x)[:, 6:], np.maximum(x, 0))
    assert hash(twin) != hash(model)


def test_equality_sees_settings_sharing_and_flags():
    layer = nn.Linear(3, 3)
    model = nn.Concat(layer, layer)
    assert model != nn.Concat(layer, layer, axis=0)
    assert model != nn.Concat(layer, layer.clone())
    assert model != model.clone().freeze()
    assert model != model.clone().astype("float64")


def test_a_wrong_replacement_is_refused():
    model = nn.Sequential(nn.Sequential(nn.ReLU()))
    with raises(KeyError, "0.7"):
        model.set_submodule("0.7", nn.Tanh())
    with raises(ValueError, "itself"):
        model.set_submodule("0.0", model)

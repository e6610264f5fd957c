"""Nothing of the caller's is touched."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from containers import (
    SGD,
    BatchNorm1d,
    BatchNorm2d,
    Concat,
    Conv2d,
    Dropout,
    Flatten,
    Identity,
    Linear,
    MaxPool2d,
    ReLU,
    Sequential,
    ShapeError,
    Tanh,
)
from tests.modules.support import Counter, Scale, assert_close, assert_same, local_engines, normal, raises, unchanged


@pytest.fixture
def model():
    towers = Concat(Sequential(Linear(3, 4), Tanh()), Sequential(Scale(3), ReLU()), Identity())
    return Sequential(towers, Linear(10, 2), Tanh()).astype("float64")


def results(model, x, dy, engine=None):
    y, backward = model.forward(x, engine=engine)
    return y, backward(dy)


def gradients(model):
    return np.concatenate([parameter.grad.ravel() for parameter in model.parameters()])


@pytest.mark.parametrize(
    "build",
    [
        Identity,
        Flatten,
        Dropout,
        lambda: ReLU(inplace=True),
        lambda: Sequential(Identity(), Tanh(), ReLU()),
        lambda: Sequential(BatchNorm2d(1), ReLU()),
        lambda: Sequential(Conv2d(1, 1, 1), ReLU()),
        lambda: MaxPool2d(1),
        lambda: Concat(Identity()),
        lambda: Concat(ReLU(), Identity(), Identity(), axis=0),
        Counter,
    ],
    ids=lambda build: "-".join(type(module).__name__ for _, module in build().named_modules()),
)
@local_engines
def test_arguments_are_not_written_and_results_are_their_own(build, engine):
    model, x = build().astype("float64"), normal(2, 1, 3, 4)
    called = model(x, engine=engine)
    y, backward = model.forward(x, engine=engine)
    dy = normal(*y.shape, seed=1)
    arrays = [x, dy, called, y, backward(dy)]
    assert_same(x, normal(2, 1, 3, 4))
    assert_same(dy, normal(*y.shape, seed=1))
    assert not any(np.shares_memory(a, b) for index, a in enumerate(arrays) for b in arrays[:index])


def test_results_are_never_overwritten(model, engine):
    x, dy = normal(5, 3), normal(5, 2)
    kept = [model(x, engine=engine), *results(model, x, dy, engine), *(p.grad for p in model.parameters())]
    copies = [array.copy() for array in kept]
    for factor in (2, 3):
        model(factor * x, engine=engine)
        results(model, factor * x, factor * dy, engine)
        SGD(lr=1).step(model)
        model.zero_grad()
    for array, expected in zip(kept, copies, strict=True):
        assert_same(array, expected)


def test_the_caller_may_reuse_its_arrays_before_backward(model, engine):
    x, dy = normal(5, 3), normal(5, 2)
    expected = results(model, x, dy)[1], gradients(model)
    model.zero_grad()
    y, backward = model.forward(x, engine=engine)
    x[...] = y[...] = np.nan
    assert_close(backward(dy), expected[0])
    assert_close(gradients(model), expected[1])


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_two_open_passes(model, order, engine):
    xs, dy = normal(2, 5, 3), normal(5, 2)
    expected, total = [results(model, x, dy)[1] for x in xs], gradients(model)
    model.zero_grad()
    backwards = [model.forward(x, engine=engine)[1] for x in xs]
    for index in order:
        assert_close(backwards[index](dy), expected[index])
    assert_close(gradients(model), total)


def test_an_open_pass_keeps_the_statistics_that_it_used(engine):
    model = Concat(BatchNorm1d(2, eps=0), Identity())
    _, backward = model.forward(normal(4, 2), training=False, engine=engine)
    model.forward(normal(4, 2) * 50, engine=engine)
    assert_same(backward(np.ones((4, 4))), np.full((4, 2), 2))


def test_passes_from_several_threads(model, engine):
    xs, dy = normal(12, 5, 3), normal(5, 2)
    expected, total = [results(model, x, dy) for x in xs], gradients(model)
    model.zero_grad()
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda x: (*results(model, x, dy, engine), model(x, engine=engine)), xs))
    for (y, dx, called), (expected_y, expected_dx) in zip(found, expected, strict=True):
        assert_close([y, called], [expected_y] * 2)
        assert_close(dx, expected_dx)
    assert_close(gradients(model), total)


def test_threads_lose_no_change_to_a_buffer(engine):
    model = Concat(Counter(), BatchNorm1d(2))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda x: model.forward(x, engine=engine), normal(12, 3, 2)))
    assert (model[0].rows.data, model[1].num_batches_tracked.data) == (36, 12)


def test_backward_runs_once(model, engine):
    y, backward = model.forward(normal(5, 3), engine=engine)
    backward(y)
    once = gradients(model)
    with raises(RuntimeError, "already"):
        backward(y)
    assert_same(gradients(model), once)


@pytest.mark.parametrize(
    "change",
    [lambda m: SGD().step(m), lambda m: SGD().step(m[1]), lambda m: m.load_state_dict(m.state_dict())],
    ids=["step", "step of a part", "load"],
)
@local_engines
def test_backward_refuses_changed_weights(model, change, engine):
    results(model, normal(5, 3), normal(5, 2))
    y, backward = model.forward(normal(5, 3), engine=engine)
    change(model)
    with raises(RuntimeError, "weights have changed"):
        backward(y)


def test_another_models_step_leaves_a_pass_open():
    layer, other = Scale(2), Scale(2)
    _, backward = layer.forward(np.ones((1, 2)))
    results(other, np.ones((1, 2)), np.ones((1, 2)))
    SGD().step(other)
    assert_same(backward([[1, 2]]), [[1, 2]])


@pytest.mark.parametrize("shape", [(5, 3), (1, 2), (10,), ()], ids=str)
def test_a_gradient_of_the_wrong_shape_is_named_and_can_be_put_right(model, shape, engine):
    x, dy = normal(5, 3), normal(5, 2)
    _, backward = model.forward(x, engine=engine)
    with unchanged(model), raises(ShapeError, "Sequential", f"shape {shape}", "(5, 2)"):
        backward(np.ones(shape))
    assert all(parameter.grad is None for parameter in model.parameters())
    assert_close(backward(dy), results(model, x, dy)[1])


def test_without_the_inputs_gradient(model):
    x, dy = normal(5, 3), normal(5, 2)
    assert model.forward(x, input_grad=False)[1](dy) is None
    once = gradients(model)
    results(model, x, dy)
    assert_close(gradients(model), 2 * once)


def mapped(array, folder):
    np.save(path := folder / f"{array.size}.npy", array)
    return np.load(path, mmap_mode="r")


LAYOUTS = {
    "fortran": lambda a, _: np.asfortranarray(a),
    "strided": lambda a, _: np.repeat(a, 2, 1)[:, ::2],
    "reversed": lambda a, _: a[::-1].copy()[::-1],
    "read-only": lambda a, _: np.frombuffer(a.tobytes()).reshape(a.shape),
    "unaligned": lambda a, _: np.frombuffer(b"." + a.tobytes(), offset=1).reshape(a.shape),
    "big-endian": lambda a, _: a.astype(">f8"),
    "mapped": mapped,
    "list": lambda a, _: a.tolist(),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_result_of_a_plain_copy(model, layout, engine, tmp_path):
    plain = normal(5, 3), normal(5, 2)
    found = results(model, *(LAYOUTS[layout](array, tmp_path) for array in plain), engine)
    for actual, expected in zip(found, results(model, *plain, engine), strict=True):
        assert_same(actual, expected)


@pytest.mark.parametrize("order", ["C", "F"])
def test_out(model, order, engine):
    x, out = normal(5, 3), np.full((5, 10), np.nan, order=order)
    assert model[0](x, out=out, engine=engine) is out
    model[0](2 * x, engine=engine)
    assert_close(out, model[0](x))


def test_out_may_be_the_input():
    layer, x = Linear(70, 70).astype("float64"), normal(50, 70)
    expected = layer(x)
    assert_same(layer(x, out=x), expected)


@pytest.mark.parametrize(
    ("out", "kind", "parts"),
    [
        (np.zeros((5, 3)), ShapeError, ["(5, 3)", "(5, 2)"]),
        (np.zeros((5, 2), "float32"), ShapeError, ["float32", "float64"]),
        (np.broadcast_to(0.0, (5, 2)), ValueError, ["writable"]),
        ([[0.0] * 2] * 5, ValueError, ["NumPy array"]),
    ],
)
def test_a_wrong_out_is_named(model, out, kind, parts):
    with raises(kind, "out", *parts):
        model(normal(5, 3), out=out)
    assert not np.any(out)

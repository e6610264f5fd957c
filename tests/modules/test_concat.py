import numpy as np
import pytest

from containers import (
    BatchNorm1d,
    Concat,
    Conv2d,
    Flatten,
    Identity,
    Linear,
    ReLU,
    Sequential,
    ShapeError,
    Tanh,
)
from tests.against_torch import check, every_dtype, every_mode
from tests.modules.support import Function, assert_same, normal, raises, unchanged


def inception(nn):
    def unit(inputs, outputs, kernel):
        convolution = nn.Conv2d(inputs, outputs, kernel, padding="same", bias=False)
        return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())

    block = nn.Concat(
        unit(6, 5, 1),
        nn.Sequential(unit(6, 4, 1), nn.Concat(unit(4, 3, (1, 3)), unit(4, 7, (3, 1)))),
        nn.Sequential(nn.MaxPool2d(3, 1, 1), unit(6, 2, 1)),
        nn.Identity(),
    )
    return nn.Sequential(unit(3, 6, 3), block, nn.AvgPool2d(2), nn.Flatten(), nn.Linear(23 * 9, 4))


@every_mode
def test_an_inception_block(dtype, training, engine):
    check(inception, normal(4, 3, 6, 6), dtype, training, engine)


@every_dtype
@pytest.mark.parametrize(("rank", "axis"), [(rank, axis) for rank in range(1, 6) for axis in range(-rank, rank)])
def test_any_axis_of_any_rank(rank, axis, dtype):
    x = normal(*(2, 3, 4, 2, 5)[-rank:])
    check(lambda nn: nn.Concat(nn.Linear(5, 5), nn.Identity(), nn.Tanh(), axis=axis), x, dtype, training=False)


@pytest.mark.parametrize("inner", range(4))
@pytest.mark.parametrize("outer", range(4))
def test_images_nested_on_any_two_axes(outer, inner):
    def build(nn):
        first = nn.Concat(nn.Conv2d(3, 3, 3, padding=1), nn.ReLU(), axis=inner)
        second = nn.Concat(nn.BatchNorm2d(3), nn.MaxPool2d(3, 1, 1), axis=inner)
        return nn.Sequential(nn.Concat(first, second, axis=outer), nn.AvgPool2d(2), nn.Tanh())

    check(build, normal(2, 3, 4, 5))


@every_mode
def test_a_dense_block(dtype, training, threads):
    def build(nn):
        def grow(width):
            new = nn.Sequential(nn.BatchNorm2d(width), nn.ReLU(), nn.Conv2d(width, 32, 3, padding=1))
            return nn.Concat(nn.Identity(), new)

        return nn.Sequential(grow(32), grow(64))

    check(build, normal(8, 32, 14, 14), dtype, training, threads)


@every_mode
@pytest.mark.parametrize(("shape", "widths"), [((2, 5, 7, 6), (3, 7, 9)), ((4, 32, 14, 14), (16, 40, 64))], ids=str)
def test_fire_modules(shape, widths, dtype, training, threads):
    squeezed, narrow, wide = widths

    def build(nn):
        def unit(inputs, outputs, kernel):
            return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2), nn.ReLU())

        def fire(inputs):
            expand = nn.Concat(unit(squeezed, narrow, 1), unit(squeezed, wide, 3))
            return nn.Sequential(unit(inputs, squeezed, 1), expand)

        return nn.Sequential(fire(shape[1]), fire(narrow + wide), nn.MaxPool2d(3, 2, ceil_mode=True))

    check(build, normal(*shape), dtype, training, threads)


def test_vectors(engine):
    assert Concat(Identity(), Identity(), axis=0)([1, 2, 3], engine=engine).tolist() == [1, 2, 3, 1, 2, 3]


def test_the_last_axis_gives_each_child_its_gradient(engine):
    model = Concat(
        Function(lambda x, _: x[0], lambda dy: (dy, 0 * dy)),
        Function(lambda x, _: x[1], lambda dy: (0 * dy, dy)),
        axis=-1,
    )
    a, b, dy = normal(5, 2), normal(5, 2, seed=1), normal(5, 4, seed=2)
    y, backward = model.forward((a, b), engine=engine)
    assert_same(y, np.hstack([a, b]))
    assert_same(backward(dy), [dy[:, :2], dy[:, 2:]])


def test_dim_is_another_name_for_axis():
    assert_same(Concat(Identity(), ReLU(), dim=0)([[-1.0]]), [[-1], [0]])


@pytest.mark.filterwarnings("ignore:Initializing zero-element tensors")
@pytest.mark.parametrize(("rows", "widths"), [(4, (2, 0, 3)), (4, (0, 0)), (0, (2, 3)), (4, (2,))], ids=str)
def test_empty_parts_and_an_only_child(rows, widths, engine):
    check(lambda nn: nn.Concat(*[nn.Linear(3, width) for width in widths]), normal(rows, 3), engine=engine)


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_integers_are_promoted(order, engine):
    x = {"a": np.array([1], "int8"), "b": np.array([300], "int32")}
    y = Concat(*[Function(lambda x, _, key=key: x[key]) for key in order], axis=0)(x, engine=engine)
    assert (y.dtype, y.tolist()) == (np.int32, [x[key].item() for key in order])


def test_large_ids_beside_floats_stay_exact(engine):
    ids = np.array([[2**24 + 1], [2**31 - 1]], "int32")
    model = Concat(Identity(), Linear(1, 2))
    y, backward = model.forward(ids, engine=engine)
    assert y[:, :1].tolist() == ids.tolist()
    assert backward(np.ones((2, 3))) is None
    assert_same(model[1].bias.grad, [2, 2])


def test_a_relu_leaves_its_siblings_input(engine):
    x = np.array([[-1.0, 2.0]])
    assert_same(Concat(ReLU(inplace=True), Identity())(x, engine=engine), [[0, 2, -1, 2]])
    assert_same(x, [[-1, 2]])


def test_one_module_in_two_branches(engine):
    def build(nn):
        shared = nn.Linear(3, 3)
        return nn.Concat(shared, nn.Sequential(shared, nn.Tanh(), shared))

    check(build, normal(4, 3), engine=engine)


@pytest.mark.parametrize("rows", [0, 3, 5])
def test_a_fixed_block_joins_any_batch(rows, engine):
    block, x = np.arange(10.0).reshape(5, 2), normal(rows, 2)
    y = Concat(Function(lambda x, _: block), Identity(), axis=0)(x, engine=engine)
    assert_same(y, np.vstack([block, x]))


@pytest.mark.parametrize(
    ("broken", "parts"),
    [
        (
            lambda: Concat(Conv2d(1, 2, 1), Conv2d(1, 4, 3)),
            ["Concat at 'body.1'", "child 1 (Conv2d)", "4, 3, 3)", "2, 5, 5)", "only axis 1"],
        ),
        (lambda: Concat(Identity(), Flatten()), ["Concat at 'body.1'", "child 1 (Flatten)", "25)", "1, 5, 5)"]),
        (lambda: Concat(Identity(), axis=4), ["Concat at 'body.1'", "axis 4", "1, 5, 5)"]),
        (lambda: Concat(Identity(), axis=-5), ["Concat at 'body.1'", "axis -5", "1, 5, 5)"]),
        (lambda: Concat(Identity(), Linear(7, 2)), ["Linear at 'body.1.1'", "7 features", "1, 5, 5)"]),
        (lambda: Concat(Function(lambda x, _: (x, x))), ["Concat at 'body.1'", "child 0 (Function)", "tuple"]),
        (Concat, ["Concat at 'body.1'", "empty"]),
        (Sequential, ["Sequential at 'body.1'", "empty"]),
    ],
)
def test_a_misfit_is_named_before_any_work(broken, parts, engine):
    model = Concat({"head": Sequential(Flatten(), BatchNorm1d(25)), "body": Sequential(ReLU(), broken())})
    for call in (model, model.forward):
        with unchanged(model), raises(ShapeError, *parts):
            call(normal(2, 1, 5, 5), engine=engine)


def test_the_axis_must_be_whole():
    with raises(TypeError, "axis", "1.5"):
        Concat(Tanh(), axis=1.5)

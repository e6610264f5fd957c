"""Merges, and the containers that end in one."""

import numpy as np
import pytest

import containers as nn
from tests.against_torch import check, check_formula, every_dtype, torch_nn
from tests.modules.support import assert_close, assert_same, local_engines, normal, normals, raises

ANY_NUMBER = ["Add", "Multiply", "Average", "Maximum", "Minimum"]


@every_dtype
@pytest.mark.parametrize("kind", ANY_NUMBER)
@pytest.mark.parametrize("shapes", [[(3, 4)], [(3, 4)] * 5, [(3, 1, 5), (1, 4, 1), (3, 4, 5)], [(300, 700), (1, 700)]])
def test_any_number_of_inputs(kind, shapes, dtype, threads):
    check(lambda nn: getattr(nn, kind)(), normals(*shapes), dtype, engine=threads)


@every_dtype
@pytest.mark.parametrize("other", [(3, 4, 5), (1, 4, 1)])
@pytest.mark.parametrize(("kind", "settings"), [("Subtract", ()), ("Divide", ()), ("Dot", ()), ("Dot", (1, True))])
def test_two_inputs(kind, settings, other, dtype):
    check(lambda nn: getattr(nn, kind)(*settings), normals((3, 4, 5), other), dtype)


@every_dtype
@pytest.mark.parametrize(("axis", "count"), [(0, 1), (1, 3), (2, 2), (-1, 3), (-3, 2)])
def test_stack(axis, count, dtype):
    check(lambda nn: nn.Stack(axis), normals(*[(3, 4)] * count), dtype)


@pytest.mark.parametrize("kind", [*ANY_NUMBER, "Subtract", "Dot", "Stack", "Concatenate"])
def test_functions_of_symbols_and_arrays_with_one_value_twice(kind):
    function, twin, (x, y) = getattr(nn, kind.lower()), getattr(torch_nn, kind)(), normals((3, 4), (3, 4))
    model = check_formula(
        lambda a, b: (function((a, b)), function((a, a))), (x, y), theirs=lambda a, b: (twin((a, b)), twin((a, a)))
    )
    assert_close(function((x, y)), model((x, y))[0])


@pytest.mark.parametrize("kind", ["add", "subtract", "multiply", "maximum", "minimum"])
def test_integers_are_promoted_and_exact(kind):
    x = np.array([[3, -100]], "int8"), np.array([[2**55 + 1, 300]])
    y, backward = getattr(nn, kind.title())().forward(x)
    assert (y.dtype, y.tolist()) == (np.int64, getattr(np, kind)(*x).tolist())
    assert backward(np.ones((1, 2))) == (None, None)


def test_an_average_of_integers_is_neither_rounded_nor_wrapped():
    assert_same(nn.average((np.array([127, 1], "int8"), np.array([127, 2], "int8"))), [127, 1.5])


@pytest.mark.parametrize(
    ("kind", "values", "gradients"),
    [
        (nn.Multiply, [0, 2, 3], [6, 0, 0]),
        (nn.Maximum, [1, 1, 1], [1 / 3] * 3),
        (nn.Minimum, [1, 2, 1], [0.5, 0, 0.5]),
    ],
)
def test_zeros_and_ties(kind, values, gradients):
    _, backward = kind().forward(tuple(np.full((1, 1), float(value)) for value in values))
    assert_close(np.ravel(backward(np.ones((1, 1)))), gradients)


def test_a_broadcast_gradient_is_summed():
    assert_same(nn.Add().forward(normals((3, 4), (1, 4)))[1](np.ones((3, 4)))[1], [[3, 3, 3, 3]])


def test_a_square():
    _, backward = nn.Branches(nn.Identity(), nn.Identity(), merge=nn.Multiply()).forward(np.array([[3.0]]))
    assert_same(backward(np.ones((1, 1))), [[6]])


@every_dtype
@pytest.mark.parametrize("function", [nn.maximum, nn.minimum])
def test_nan_comes_out_of_any_input(function, dtype):
    x = np.where(np.eye(3, 40), np.nan, normal(3, 40)).astype(dtype)
    assert np.isnan(function(tuple(x))).nonzero()[0].tolist() == [0, 1, 2]


@local_engines
def test_a_residual_leaves_its_input(engine):
    x = np.array([[-1.0, 2.0]])
    assert_same(nn.Branches(nn.Identity(), nn.ReLU(), merge=nn.Add())(x, engine=engine), [[-1, 4]])
    assert_same(x, [[-1, 2]])


@pytest.mark.parametrize(
    ("kind", "shapes", "reason"),
    [
        (nn.Add, [(10, 5), (10, 10, 5)], "ranks must match"),
        (nn.Multiply, [(3, 4), (3, 2)], "equal or 1"),
        (nn.Subtract, [(3, 4)] * 3, "exactly two"),
        (nn.Stack, [(3, 4), (1, 4)], "must be equal"),
    ],
)
def test_a_misfit_is_named(kind, shapes, reason):
    with raises(nn.ShapeError, kind.__name__, reason):
        kind()(normals(*shapes))


@every_dtype
@local_engines
@pytest.mark.parametrize("merge", [None, "Maximum", "Stack"])
def test_branches_and_map(merge, dtype, engine):
    def build(nn):
        branches = nn.Branches(nn.Identity(), nn.Linear(4, 4), nn.Tanh())
        return nn.Sequential(branches, nn.Map(nn.Linear(4, 3), merge=merge and getattr(nn, merge)()))

    check(build, normal(5, 4), dtype, engine=engine)


def test_map_keeps_the_keys_of_a_dict(remote):
    x = dict(zip("ba", normals((5, 4), (2, 4)), strict=True))
    assert list(check(lambda nn: nn.Map(nn.Linear(4, 3)), x, engine=remote)(x)) == ["b", "a"]


@every_dtype
@pytest.mark.parametrize("axis", [1, -1])
def test_depth_concat_centres_with_the_odd_one_last(axis, dtype):
    def build(nn):
        return nn.DepthConcat(nn.Conv2d(3, 2, (2, 4)), nn.Identity(), nn.MaxPool2d(2), axis=axis)

    check(build, normal(2, 3, 7, 8), dtype)

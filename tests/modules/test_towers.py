"""Towers, and the merge that joins their outputs."""

import numpy as np
import pytest

import containers
from containers import Concatenate, Identity, ShapeError, Towers
from tests.against_torch import check, every_dtype
from tests.modules.support import normal, raises, unchanged

A, B = normal(4, 3), normal(4, 5, seed=1)


def towers(nn, merged=True):
    children = {"a": nn.Sequential(nn.Linear(3, 6, bias=False), nn.BatchNorm1d(6)), "b": nn.Linear(5, 2)}
    return nn.Towers(children, merge=nn.Concatenate() if merged else None)


@pytest.mark.parametrize("merged", [True, False], ids=["merged", "apart"])
@pytest.mark.parametrize("x", [(A, B), [A, B], {"b": B, "a": A}], ids=["tuple", "list", "dict"])
def test_each_child_gets_its_input(x, merged, engine):
    model = check(lambda nn: towers(nn, merged), x, engine=engine)
    assert type(model(x, engine=engine)) is (np.ndarray if merged else tuple)


@every_dtype
def test_nested_with_a_shared_child_and_a_later_merge(dtype, engine):
    def build(nn):
        shared = nn.Linear(3, 3)
        return nn.Sequential(nn.Towers(shared, towers(nn), shared), nn.Concatenate(), nn.Tanh())

    check(build, (A, {"a": -A, "b": B}, 2 * A), dtype, False, engine)


@pytest.mark.parametrize(
    ("x", "parts"),
    [
        ({"a": A, "c": B}, ["Towers", "no input for ['b']", "'c'"]),
        ((A,), ["Towers", "2 inputs", "got 1"]),
        ((A, B, B), ["Towers", "2 inputs", "got 3"]),
        (A[:2], ["Towers", "2 inputs", "one array"]),
        ((A, A), ["Linear at 'b'", "5 features"]),
        ((A, B[:3]), ["Towers", "child b (Linear)", "(3, 2)", "(4, 6)"]),
    ],
    ids=["missing key", "too few", "too many", "one array", "wrong width", "unequal rows"],
)
def test_a_misfit_is_named_before_any_work(x, parts, engine):
    model = towers(containers)
    for call in (model, model.forward):
        with unchanged(model), raises(ShapeError, *parts):
            call(x, engine=engine)


def test_only_a_merge_merges():
    with raises(TypeError, "merge", "Identity"):
        Towers(Identity(), merge=Identity())


@every_dtype
@pytest.mark.parametrize("axis", range(-3, 3))
def test_concatenate_on_any_axis(axis, dtype):
    parts = [normal(2, 3, 4, seed=size).take(range(size), axis, mode="wrap") for size in (1, 0, 19)]
    for x in (tuple(parts), dict(zip("zyx", parts, strict=True))):
        check(lambda nn: nn.Concatenate(axis), x, dtype, training=False)


@pytest.mark.parametrize(
    ("x", "parts"),
    [(A, ["tuple", "(4, 3)"]), ((A, B[:3]), ["input 1", "(3, 5)", "(4, 3)"]), ((A, (A, B)), ["input 1", "tuple"])],
    ids=["one array", "unequal rows", "nested"],
)
def test_what_concatenate_cannot_join_is_named(x, parts):
    with raises(ShapeError, "Concatenate", *parts):
        Concatenate()(x)

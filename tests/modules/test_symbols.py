"""Operators and methods of symbols."""

import operator

import numpy as np
import pytest
import torch

import containers as nn
from tests.against_torch import check_formula, every_dtype
from tests.modules.support import normal, normals, raises


@every_dtype
@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "matmul"])
def test_operators_with_symbols_numbers_and_arrays(name, dtype):
    apply, array = getattr(operator, name), normal(4, 4, dtype=dtype)

    def formula(*constants):
        return lambda a, b: (apply(-a, b), *(y for c in constants for y in (apply(a, c), apply(c, b))))

    numbers = () if name == "matmul" else (3, 0.3)
    theirs = formula(torch.tensor(array).double(), *numbers)
    check_formula(formula(array, *numbers), normals((4, 4), (4, 4)), dtype, theirs)


@every_dtype
@pytest.mark.parametrize(
    "shapes",
    [((4,), (4,)), ((4,), (2, 4, 3)), ((2, 3, 4), (4,)), ((2, 1, 3, 4), (5, 4, 2)), ((6, 70, 90), (6, 90, 50))],
    ids=str,
)
def test_matmul(shapes, dtype, threads):
    check_formula(operator.matmul, normals(*shapes), dtype, engine=threads)


@every_dtype
@pytest.mark.parametrize(
    "index",
    np.s_[1, -1, (1, 2, -3), 1:99, ::-1, 4:2, ..., None]
    + (np.s_[:, 1::2], np.s_[..., ::-2], np.s_[-2:, None, 4:0:-3, 2], np.s_[None, ..., -1, None], np.s_[:-1, -9:3]),
    ids=str,
)
def test_slicing(index, dtype):
    positions = torch.tensor(np.arange(120).reshape(4, 5, 6)[index].copy())  # PyTorch has no negative steps
    check_formula(lambda x: x[index], normals((4, 5, 6)), dtype, lambda x: x.flatten()[positions])


@every_dtype
@pytest.mark.parametrize("name", ["sum", "mean"])
@pytest.mark.parametrize("arguments", [(), (0,), (-1, True), ((0, 2),), ((2, 1), True)], ids=str)
def test_reductions(name, arguments, dtype, threads):
    check_formula(operator.methodcaller(name, *arguments), normals((40, 50, 60)), dtype, engine=threads)


@every_dtype
@pytest.mark.parametrize(
    "formula",
    [
        lambda x: x.reshape(-1, 4),
        lambda x: x.reshape((x.shape[0], 2, -1)),
        lambda x: x.transpose(0, -1).reshape(-1),
        lambda x: x[0].T,
        lambda x: x[:, 1:] * x[:, :-1] + x.mean(dim=1, keepdim=True),
    ],
)
def test_views(formula, dtype):
    check_formula(formula, normals((2, 3, 4)), dtype)


@every_dtype
@pytest.mark.parametrize(
    "equation",
    [
        "ij,jk->ik",
        "ij,kj",
        "ji",
        "ij->",
        "ijk->ki",
        "i,i",
        "i,j->ji",
        "ij,ij->i",
        "bij,bjk->kbi",
        "bhid,bhjd->bhij",
        "bi,oij,bj->bo",
        "ij,kl->li",
        "...ij,...jk->...ik",
        "i...,i->...",
        "bhdij,bhdjk->bhdik",
        "ijk,kjl->il",
        "ij,uj,ju->i",
    ],
)
def test_einsum(equation, dtype):
    sizes = dict(zip("ijklbhdouXY", (2, 3, 4, 5, 3, 2, 4, 2, 1, 2, 3), strict=True))
    terms = equation.partition("->")[0].replace("...", "XY").split(",")
    arrays = normals(*[[sizes[letter] for letter in term] for term in terms])
    check_formula(lambda *x: nn.einsum(equation, *x), arrays, dtype, lambda *x: torch.einsum(equation, *x))


@pytest.mark.parametrize(
    ("mistake", "kind", "reason"),
    [
        (lambda x: x[:, 4], nn.ShapeError, "out of range"),
        (lambda x: x[0, 0, 0], nn.ShapeError, "too many axes"),
        (lambda x: x[[0, 1]], TypeError, "whole numbers"),
        (lambda x: x @ x, nn.ShapeError, "cannot multiply"),
        (lambda x: x.reshape(5, -1), nn.ShapeError, "cannot reshape"),
        (lambda x: x.sum((1, -1)), nn.ShapeError, "twice"),
        (lambda x: nn.einsum("ii", x), ValueError, "repeats"),
        (lambda x: nn.einsum("ij,jk", x), nn.ShapeError, "takes 2 inputs"),
        (np.asarray, TypeError, "no numbers"),
    ],
)
def test_a_mistake_is_named_at_once(mistake, kind, reason):
    with raises(kind, reason):
        mistake(nn.Input((3, 4)))

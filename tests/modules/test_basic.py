import numpy as np
import pytest

from containers import Concat, Dropout, Flatten, Identity, ReLU, Sequential, ShapeError, Tanh, manual_seed
from tests.against_torch import check, every_dtype, every_mode
from tests.modules.support import assert_close, assert_same, normal, raises


@every_mode
@pytest.mark.parametrize("kind", ["Identity", "ReLU", "Tanh"])
@pytest.mark.parametrize("shape", [(), (1,), (0, 3), (5, 37), (2, 3, 4, 5), (2, 1, 3, 2, 2), (300, 701)], ids=str)
def test_elementwise(kind, shape, dtype, training, threads):
    check(lambda nn: getattr(nn, kind)(), normal(*shape), dtype, training, threads)


@every_dtype
@pytest.mark.parametrize("kind", ["ReLU", "Tanh"])
def test_special_values(kind, dtype, engine):
    x = np.array([[0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan]] * 5)
    check(lambda nn: nn.Concat(getattr(nn, kind)(), nn.Identity()), x, dtype, False, engine)


@every_dtype
def test_nan_comes_out_of_a_relu_that_follows_a_product(dtype):
    x = normal(3, 4)
    x[1, 2] = np.nan
    check(lambda nn: nn.Sequential(nn.Linear(4, 5), nn.ReLU()), x, dtype, training=False)


@every_dtype
def test_tanh_is_accurate_from_tiny_to_huge(dtype):
    limits = np.finfo(dtype)
    x = np.concatenate([np.geomspace(float(limits.tiny), float(limits.max) / 2, 2000), np.linspace(0, 25, 5000)])
    x = np.concatenate([x, -x]).astype(dtype)
    y = Tanh()(x)
    np.testing.assert_allclose(y, np.tanh(x.astype("float64")), rtol=8 * limits.eps)
    assert np.abs(y).max() == 1


def test_integers():
    assert ReLU()(np.array([-3, 2**60 + 1])).tolist() == [0, 2**60 + 1]
    assert_close(Tanh()(np.array([-1, 2])), np.tanh([-1, 2]))


@every_mode
@pytest.mark.parametrize("axes", [(), (0,), (2,), (1, 2), (0, -2), (-2, -1), (2, 2)], ids=str)
def test_flatten_keeps_the_order_of_an_image(axes, dtype, training):
    check(lambda nn: nn.Sequential(nn.Conv2d(3, 5, 1), nn.Flatten(*axes)), normal(2, 3, 4, 6), dtype, training)


def test_flatten_without_rows():
    check(lambda nn: nn.Flatten(), normal(0, 3, 4))


@pytest.mark.parametrize(("axes", "reason"), [((3,), "axis 3"), ((0, -4), "axis -4"), ((2, 1), "start_dim 2")])
def test_flatten_names_wrong_axes(axes, reason):
    with raises(ShapeError, "Flatten", reason, "(2, 3, 4)"):
        Flatten(*axes)(np.ones((2, 3, 4)))


@every_dtype
@pytest.mark.parametrize("p", [0.1, 0.5, 0.9])
@pytest.mark.parametrize("shape", [(200, 501), (20, 11, 21, 22)], ids=str)
def test_dropout_scales_what_it_keeps_both_ways(p, shape, dtype, threads):
    x, dy = normal(*shape, dtype=dtype), normal(*shape, seed=1, dtype=dtype)
    y, backward = Dropout(p).forward(x, engine=threads)
    kept, tolerance = y != 0, 4 * np.finfo(dtype).eps
    assert kept.mean() == pytest.approx(1 - p, abs=0.007)
    assert_close(y, x * kept / (1 - p), tolerance)
    assert_close(backward(dy), dy * kept / (1 - p), tolerance)
    for axis in range(x.ndim):
        assert (kept == np.roll(kept, 1, axis)).mean() == pytest.approx(p**2 + (1 - p) ** 2, abs=0.01)


@pytest.mark.parametrize(("p", "training"), [(0, True), (1, True), (0.5, False), (1, False)])
def test_dropout_without_chance(p, training):
    check(lambda nn: nn.Dropout(p), normal(4, 5), training=training)


def test_dropout_differs_by_branch_and_pass_but_not_by_engine(engine, serial):
    def masks(engine):
        manual_seed(3)
        shared, found = Dropout(), []
        model = Concat(Dropout(), Dropout(), shared, shared)
        for _ in range(2):
            y, backward = model.forward(np.ones((16, 20)), engine=engine)
            found += np.split(y, 4, 1)
            assert_same(backward(np.ones_like(y)), sum(found[-4:]))
        return found

    found = masks(engine)
    assert len({mask.tobytes() for mask in found}) == 8
    assert_same(found, masks(serial))


def test_dropout_keeps_a_rows_mask_in_a_longer_batch():
    short, long = (Sequential(Identity(), Dropout()).forward(np.ones((rows, 3, 4, 5)))[0] for rows in (2, 7))
    assert_same(long[:2], short)

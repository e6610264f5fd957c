import numpy as np
import pytest

from containers import Sequential, ShapeError
from tests.modules.support import Function, assert_states_close, raises, unchanged
from tests.training.support import X, Y, fresh, trainer_of


def fitted(data, before=()):
    with trainer_of(Sequential(*before, model := fresh())) as trainer:
        return trainer.fit(data, epochs=2, batch_size=10) | model.state_dict()


def test_lists():
    assert_states_close(fitted([X.tolist(), Y.tolist()]), fitted((X, Y)), 0)


def test_memory_mapped_arrays(tmp_path):
    np.save(tmp_path / "x.npy", np.asfortranarray(X))
    assert_states_close(fitted((np.load(tmp_path / "x.npy", mmap_mode="r"), Y)), fitted((X, Y)), 0)


def test_structured_inputs_are_shuffled_together():
    join = Function(lambda x, _: np.hstack([x["left"], *x["right"]]))
    parts = {"left": X[:, :1], "right": (X[:, 1:3], X[:, 3:])}
    assert_states_close(fitted((parts, Y), [join]), fitted((X, Y)))


@pytest.mark.parametrize(
    ("settings", "kind", "parts"),
    [
        ({"data": X}, TypeError, ["data", "pair", "ndarray"]),
        ({"data": (X, Y[:20])}, ShapeError, ["(23, 6)", "(20,)"]),
        ({"data": (X, None)}, ShapeError, ["(23, 6)", "()"]),
        ({"data": (X[:0], Y[:0])}, ValueError, ["data", "no rows"]),
        ({"data": (X.astype(str), Y)}, TypeError, ["the input", "real numbers"]),
        ({"validation": X}, TypeError, ["validation", "pair"]),
        ({"validation": (X, Y[:20])}, ShapeError, ["(23, 6)", "(20,)"]),
        ({"batch_size": 0}, ValueError, ["batch_size", "0"]),
        ({"batch_size": 2.5}, ValueError, ["batch_size", "2.5"]),
        ({"epochs": -1}, ValueError, ["epochs", "-1"]),
    ],
)
def test_bad_data_is_refused_before_any_step(settings, kind, parts):
    with unchanged(model := fresh()), trainer_of(model) as trainer, raises(kind, *parts):
        trainer.fit(**{"data": (X, Y), "epochs": 1} | settings)


@pytest.mark.parametrize(
    ("settings", "parts"),
    [
        ({"validation": (X[:, :5], Y)}, ["Linear at '0.0.0'", "6 features"]),
        ({"batch_size": 11}, ["BatchNorm1d at '0.0.1'", "(1, 5)"]),
    ],
    ids=["narrow validation", "last batch of one row"],
)
def test_a_shape_that_cannot_work_is_refused_before_any_step(settings, parts):
    with trainer_of(fresh()) as trainer:
        with raises(ShapeError, *parts):
            trainer.fit((X, Y), epochs=1, **settings)
        assert trainer.steps == 0

import numpy as np
import pytest

import containers as nn
from tests.modules.support import assert_close, labels, normal, raises
from tests.training.support import X, trainer_of


@pytest.mark.parametrize("rows", [8, 11])
def test_batches_are_joined_along_the_axis_that_has_the_rows(rows):
    model = nn.Branches(*(nn.Linear(6, 4) for _ in range(4)), merge=nn.Stack(axis=0))
    with nn.Trainer(model, nn.PerMember(nn.CrossEntropyLoss(), axis=0), nn.SGD()) as trainer:
        trainer.step(normal(rows, 6), labels(4, rows), np.arange(rows))
        assert_close(trainer.predict(X[:rows], batch_size=4), model(X[:rows]), 1e-6)


def test_an_output_without_rows_is_named():
    with trainer_of(nn.Branches(nn.Identity(), nn.ReduceSum())) as trainer:
        assert trainer.predict(X)[1] == pytest.approx(X.sum())
        with raises(nn.ShapeError, "predict", "shape ()"):
            trainer.predict(X, batch_size=10)

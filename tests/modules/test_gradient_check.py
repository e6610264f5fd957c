import numpy as np
import pytest

import containers as nn
from tests.modules.support import Function, Scale, labels, normal, raises, unchanged

OFF = 1.0005


class WrongScale(Scale):
    def compute(self, x, context):
        def backward(dy):
            context.add_grad(self.weight, OFF * (dy * x).sum(0))
            return dy * self.weight.data

        return x * self.weight.data, backward


@pytest.mark.parametrize("training", [True, False])
def test_right_layers_pass_and_are_left_alone(training):
    towers = nn.Towers(nn.Embedding(5, 2, sparse=True), Scale(3), merge=nn.Concatenate())
    model = nn.Sequential(towers, nn.Linear(5, 4), nn.BatchNorm1d(4), nn.ReLU(), nn.Dropout(0.3))
    with unchanged(model):
        nn.check_gradients(model, (labels(5, 6), normal(6, 3)), training=training)
    assert all(p.grad is None and p.dtype == np.float32 for p in model.parameters())


@pytest.mark.parametrize(
    ("wrong", "culprit"), [(Function(lambda x, _: x, lambda dy: OFF * dy), "input 1"), (WrongScale(30), "'1.weight'")]
)
def test_a_twentieth_of_a_percent_is_named(wrong, culprit):
    with raises(AssertionError, f"gradient of {culprit} is wrong"):
        nn.check_gradients(nn.Towers(Scale(3), wrong), (normal(6, 3), normal(50, 30, dtype="float32")))

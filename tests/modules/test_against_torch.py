"""The helper itself: it must notice small errors, and take any structure."""

import numpy as np
import pytest
import torch

import containers
from containers import Layer, Parameter
from tests.against_torch import check, every_dtype
from tests.modules.support import normal, raises


class Slope(Layer):
    def __init__(self, wrong):
        self.weight, self.wrong = Parameter(np.ones(1, "float32")), wrong

    def compute(self, x, context):
        def off(name):
            return 1.0005 if name == self.wrong else 1

        def backward(dy):
            context.add_grad(self.weight, [(dy * x).sum() * off("the gradient of weight")])
            return dy * self.weight.data * off("the input's gradient")

        return x * self.weight.data * off("the output"), backward


@every_dtype
@pytest.mark.parametrize("wrong", ["the output", "the input's gradient", "the gradient of weight"])
def test_an_error_of_a_twentieth_of_a_percent_is_noticed(wrong, dtype):
    x = -np.abs(normal(4, 3))  # where a PReLU is a plain product
    check(lambda nn: Slope(None) if nn is containers else torch.nn.PReLU(), x, dtype)
    with raises(AssertionError, wrong):
        check(lambda nn: Slope(wrong) if nn is containers else torch.nn.PReLU(), x, dtype)


def test_a_wrong_buffer_is_noticed():
    with raises(AssertionError, "running_mean"):
        check(lambda nn: nn.BatchNorm1d(3, momentum=0.1 if nn is containers else 0.1001), normal(4, 3))


def test_structures_and_integers():
    check(lambda nn: nn.Identity(), (normal(2, 3), {"ids": np.arange(4), "x": normal(5)}))

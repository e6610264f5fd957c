"""The float32 error of each fast path against PyTorch in float64, as a share of the largest expected value.

Each bound is about three times the worst error of its path. One thread runs them, because its sums are the longest.
`pytest -s` prints the errors.
"""

import numpy as np
import pytest
import torch

from containers import CrossEntropyLoss
from tests.against_torch import tensor_of, twins
from tests.modules.support import labels, normal, winograd_choices

IMAGES, SEQUENCES = (64, 64, 14, 14), (64, 96, 50)
DIRECT, WINOGRAD = [False] * 3, [True] * 3  # for the output and the two gradients

# The module, the input's shape, which of its convolutions run on tiles, and the bound. A strided input
# gradient, depthwise filters and the gradients under a global max have kernels of their own, and make no such choice.
PATHS = {
    "linear": (lambda nn: nn.Linear(4096, 96), (256, 4096), [], 2e-6),
    "linear after a ReLU": (lambda nn: nn.Sequential(nn.ReLU(), nn.Linear(4096, 96)), (256, 4096), [], 2e-6),
    "direct 1x1": (lambda nn: nn.Conv2d(64, 96, 1), IMAGES, DIRECT, 4e-6),
    "direct dilated 3x3": (lambda nn: nn.Conv2d(64, 96, 3, padding=2, dilation=2), IMAGES, DIRECT, 4e-6),
    "strided 3x3": (lambda nn: nn.Conv2d(64, 96, 3, 2, 1), IMAGES, [False] * 2, 3e-6),
    "grouped 3x3": (lambda nn: nn.Conv2d(64, 96, 3, padding=1, groups=2), IMAGES, WINOGRAD, 6e-6),
    "grouped strided 3x3": (lambda nn: nn.Conv2d(64, 64, 3, 2, 1, groups=16), IMAGES, [False] * 2, 1.5e-6),
    "depthwise 3x3": (lambda nn: nn.Conv2d(64, 64, 3, padding=1, groups=64), IMAGES, [], 3e-6),
    "winograd 3x3": (lambda nn: nn.Conv2d(64, 96, 3, padding=1), IMAGES, WINOGRAD, 6e-6),
    "winograd 5x5": (lambda nn: nn.Conv2d(64, 64, 5, padding=2), IMAGES, WINOGRAD, 2e-5),
    "winograd 1x7": (lambda nn: nn.Conv2d(64, 96, (1, 7), padding=(0, 3)), IMAGES, WINOGRAD, 9e-6),
    "winograd 3": (lambda nn: nn.Conv1d(96, 96, 3), SEQUENCES, WINOGRAD, 6e-6),
    "winograd 4": (lambda nn: nn.Conv1d(96, 96, 4), SEQUENCES, WINOGRAD, 6e-6),
    "winograd 5": (lambda nn: nn.Conv1d(96, 96, 5), SEQUENCES, WINOGRAD, 5e-6),
    "global max": (lambda nn: nn.Sequential(nn.Conv1d(96, 96, 5), nn.AdaptiveMaxPool1d(1)), SEQUENCES, [True], 3e-6),
    "batch norm": (lambda nn: nn.BatchNorm2d(64), IMAGES, [], 2.5e-6),
    "tanh": (lambda nn: nn.Tanh(), IMAGES, [], 6e-7),
}

# Without negative inputs, as after a ReLU, rounding errors have less chance to cancel.
every_sign = pytest.mark.parametrize("sign", [np.positive, np.abs], ids=["signed", "non-negative"])


def assert_within(bound, pairs):
    errors = {}
    for name, (actual, tensor) in pairs.items():
        expected = tensor.detach().numpy()
        assert np.shape(actual) == expected.shape, name
        errors[name] = np.abs(actual - expected).max() / np.abs(expected).max()
    print(*(f"{name} {error:.1e}" for name, error in errors.items()), sep=", ")
    assert all(error <= bound for error in errors.values()), errors


@every_sign
@pytest.mark.parametrize("path", PATHS)
def test_a_path(path, sign, serial):
    build, shape, expected_tiling, bound = PATHS[path]
    (ours, theirs), x = twins(build, "float32"), sign(normal(*shape, dtype="float32"))
    expected = theirs(tensor := tensor_of(x))
    dy = normal(*expected.shape, seed=1, dtype="float32")
    expected.backward(torch.tensor(dy).double())
    with winograd_choices() as tiling:
        y, backward = ours.forward(x, engine=serial)
        dx = backward(dy)
    assert tiling == expected_tiling
    assert y.dtype == dx.dtype == np.float32
    gradients = {name: (p.grad, theirs.get_parameter(name).grad) for name, p in ours.named_parameters()}
    assert_within(bound, {"output": (y, expected), "input": (dx, tensor.grad)} | gradients)


@pytest.mark.parametrize("spread", [1, 10])
def test_cross_entropy(spread):
    scores, target = spread * normal(256, 1000, dtype="float32"), labels(1000, 256)
    expected = torch.nn.functional.cross_entropy(tensor := tensor_of(scores), tensor_of(target))
    expected.backward()
    value, backward = CrossEntropyLoss().forward(scores, target)
    assert_within(8e-7, {"output": (value, expected), "input": (backward(), tensor.grad)})

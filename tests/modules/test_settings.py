import pytest

from containers import SGD, Adam, AdaptiveAvgPool2d, AvgPool2d, BatchNorm1d, Conv2d, Dropout, Linear, MaxPool2d
from tests.modules.support import raises

REQUIRED = {
    Linear: {"in_features": 2, "out_features": 2},
    Conv2d: {"in_channels": 4, "out_channels": 6, "kernel_size": 3},
    BatchNorm1d: {"num_features": 2},
    MaxPool2d: {"kernel_size": 2},
    AvgPool2d: {"kernel_size": 2},
}


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (Linear, "in_features", -1),
        (Linear, "out_features", 2.5),
        (Linear, "out_features", True),
        (Conv2d, "kernel_size", 0),
        (Conv2d, "kernel_size", (3, 3, 3)),
        (Conv2d, "stride", 0),
        (Conv2d, "padding", -1),
        (Conv2d, "padding", "full"),
        (Conv2d, "dilation", 0),
        (Conv2d, "groups", 4),
        (BatchNorm1d, "eps", -1),
        (BatchNorm1d, "momentum", 1.5),
        (MaxPool2d, "padding", 2),
        (AvgPool2d, "stride", 0),
        (AdaptiveAvgPool2d, "output_size", (1, 2, 3)),
        (AdaptiveAvgPool2d, "output_size", -2),
        (Dropout, "p", 1.5),
        (Dropout, "p", float("nan")),
        (SGD, "lr", -0.1),
        (SGD, "lr", float("inf")),
        (SGD, "momentum", "0.9"),
        (SGD, "nesterov", True),
        (Adam, "betas", (0.9, 1.0)),
        (Adam, "weight_decay", -1),
    ],
)
def test_a_wrong_setting_is_named_by_the_constructor(kind, name, value):
    with raises(ValueError, name, str(value)):
        kind(**REQUIRED.get(kind, {}) | {name: value})


def test_same_padding_needs_a_stride_of_one():
    with raises(ValueError, "same", "stride", "2"):
        Conv2d(1, 1, 3, stride=2, padding="same")

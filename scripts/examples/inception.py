"""The parts of an Inception network."""

from containers import BatchNorm2d, Concat, Conv2d, MaxPool2d, ReLU, Sequential


def conv(inputs: int, outputs: int, size: int) -> Sequential:
    return Sequential(Conv2d(inputs, outputs, size, padding=size // 2, bias=False), BatchNorm2d(outputs), ReLU())


def block(inputs: int, ones: int, threes: tuple[int, int], fives: tuple[int, int], pooled: int) -> Concat:
    """Four views of one image. The 3x3 and 5x5 branches first narrow it, so they have two widths."""
    return Concat(
        conv(inputs, ones, 1),
        Sequential(conv(inputs, threes[0], 1), conv(*threes, 3)),
        Sequential(conv(inputs, fives[0], 1), conv(*fives, 5)),
        Sequential(MaxPool2d(3, 1, 1), conv(inputs, pooled, 1)),
    )

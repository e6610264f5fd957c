"""Seeded random functional models."""

import random

import numpy as np

import containers as nn
from tests.random_models import Gain


class _Weaver:
    """Grows a pool of symbols whose first axis is the batch. Each method makes a new one from some of them."""

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        shapes = [self.random.choice([(6,), (17,), (4, 8), (3, 20), (4, 5, 6), (18, 3, 4)]) for _ in range(2)]
        self.inputs = tuple(nn.Input(("N", *shape), "float64") for shape in shapes)
        self.pool = list(self.inputs)

    def any(self, fits=lambda x: True):
        return self.random.choice([x for x in self.pool[-8:] if fits(x)])

    def axis(self, x):
        return self.random.randrange(1, len(x.shape))

    def partner(self, x):
        """Something that broadcasts against `x`: perhaps `x` itself."""
        if self.random.random() < 0.2:
            return self.numbers.normal(size=[1, *(self.random.choice([1, size]) for size in x.shape[1:])])
        return self.any(
            lambda y: (
                y is x
                or (len(y.shape) == len(x.shape) and all(b in (1, a) for a, b in zip(x.shape, y.shape, strict=True)))
            )
        )

    def activation(self, x):
        smooth = [nn.GELU(), nn.GELU("tanh"), nn.SiLU(), nn.Sigmoid(), nn.Tanh(), nn.LeakyReLU(0.1), nn.ReLU()]
        lines = [kind(axis=self.axis(x)) for kind in (nn.Softmax, nn.LogSoftmax, nn.Normalize)]
        return self.random.choice([*smooth, *lines, nn.Dropout(0.2), Gain()])(x)

    def weighted(self, x):
        channels, rank = x.shape[1], len(x.shape)
        groups = self.random.choice([n for n in (1, 2, 3, channels) if channels % n == 0])
        layers = [nn.Linear(x.shape[-1], self.random.choice([2, 8, 19]))]
        layers += [nn.LayerNorm(x.shape[self.axis(x) :], eps=0.01), nn.GroupNorm(groups, channels, eps=0.01)]
        if rank in (3, 4):
            layers.append((nn.Conv1d if rank == 3 else nn.Conv2d)(channels, 4 * groups, 3, padding=1, groups=groups))
        if rank == 3:
            heads = 2 - x.shape[2] % 2
            layers.append(nn.MultiheadAttention(x.shape[2], heads, 0.1, batch_first=True, is_causal=heads == 2))
        return self.random.choice(layers)(x)

    def resampled(self, x):
        layers = [nn.Identity()]
        if len(x.shape) == 3:
            layers += [
                nn.MaxPool1d(2, 2, 1),
                nn.AvgPool1d(3, 1, 1),
                nn.Upsample(7, mode="linear"),
                nn.AdaptiveAvgPool1d(3),
            ]
        if len(x.shape) == 4:
            layers += [nn.Upsample(scale_factor=1.5), nn.Upsample((4, 7), mode="bilinear", align_corners=True)]
        return self.random.choice(layers)(x)

    def arithmetic(self, x):
        roll, other = self.random.random(), self.partner(x)
        if roll < 0.4:
            return self.random.choice([x - other, other * x + 1, 2 - x / 3, x / (nn.Sigmoid()(x * other) + 1)])
        if roll < 0.5:
            return nn.dot((x, other), axis=self.axis(x), normalize=roll < 0.45)
        merge = self.random.choice([nn.add, nn.multiply, nn.average, nn.maximum, nn.minimum])
        return merge((x, other, self.partner(x))[: self.random.randint(1, 3)])

    def joined(self, x):
        other = self.any(lambda y: y.shape == x.shape)
        if len(x.shape) < 4 and self.random.random() < 0.4:
            return nn.stack((x, other), self.random.randint(1, len(x.shape)))
        if len(x.shape) > 2 and self.random.random() < 0.4:
            return nn.DepthConcat(nn.Identity(), nn.Linear(x.shape[-1], 3))(x)
        return nn.concatenate((x, other, x)[: self.random.randint(2, 3)], self.axis(x))

    def reshaped(self, x):
        axis, rank = self.axis(x), len(x.shape)
        cut = self.random.choice([slice(None, None, 2), slice(None, None, -1), slice(x.shape[axis] // 2, None), -1])
        options = [x.transpose(0, *self.random.sample(range(1, rank), rank - 1)), x.reshape(x.shape[0], -1)]
        options += [x.sum(axis, keepdims=rank == 2), x.mean((1, axis) if axis > 1 else 1, keepdims=True)]
        options += [x[(slice(None),) * axis + (cut,) + (None,) * (rank == 2)]]
        return self.random.choice(options)

    def product(self, x):
        other = self.any(lambda y: y.shape[:-2] == x.shape[:-2] and y.shape[-1] == x.shape[-1])
        if len(x.shape) == 2:
            return self.random.choice(
                [x @ self.numbers.normal(size=(x.shape[1], 5)), nn.einsum("ni,nj->nji", x, other)]
            )
        return self.random.choice([x @ other.transpose(-1, -2), nn.einsum("...ik,...jk->...j", x, other)]) / x.shape[-1]


def random_graph(seed):
    """A float64 model of two inputs and one output, and data for it."""
    weaver = _Weaver(seed)
    makers = [weaver.activation, weaver.weighted, weaver.resampled, weaver.arithmetic] * 2
    for _ in range(weaver.random.randint(3, 14)):
        made = weaver.random.choice([*makers, weaver.joined, weaver.reshaped, weaver.reshaped, weaver.product])(
            weaver.any()
        )
        weaver.pool += [made] * int(np.prod(made.shape[1:]) < 2000)
    ends = [*weaver.inputs, *weaver.pool[-3:]]
    model = nn.Model(weaver.inputs, nn.concatenate([nn.Flatten()(x) for x in ends])).astype("float64")
    for parameter in model.parameters():
        parameter.data += weaver.numbers.normal(size=parameter.shape) / 10
    rows = weaver.random.choice([1, 3, 8])
    return model, tuple(weaver.numbers.normal(size=(rows, *x.shape[1:])) for x in weaver.inputs)

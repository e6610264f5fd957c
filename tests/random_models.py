"""Seeded random trees of Concats."""

import random

import numpy as np

import containers as nn


class Gain(nn.Layer):
    """A user's layer with a parameter, a buffer and random numbers."""

    def __init__(self):
        self.gain, self.calls = nn.Parameter(np.float32(0.9)), nn.Buffer(np.float32(0))

    def compute(self, x, context):
        factor = 1 + self.calls.data / 100
        if context.training:
            factor = (factor * (0.5 + context.random(x.shape))).astype(x.dtype)
            self.calls.data += 1

        def backward(dy):
            context.add_grad(self.gain, (dy * x * factor).sum())
            return dy * factor * self.gain.data

        return x * factor * self.gain.data, backward


class _Grower:
    """Each method takes a shape, and returns a module with the shape that it gives."""

    def __init__(self, seed):
        self.random, self.reusable = random.Random(seed), {}

    def width(self):
        return self.random.choice([1, 2, 3, 5, 8, 16, 17, 24, 40])

    def keeping(self, shape):
        """A layer that keeps the shape. Now and then it is one that the model has already."""
        if shape in self.reusable and self.random.random() < 0.15:
            return self.reusable[shape]
        makers = [nn.Identity, nn.ReLU, nn.ReLU, nn.Tanh, lambda: nn.Dropout(0.3), Gain]
        makers += [lambda: self.resizing(shape, 1, shape[1])]
        norm = nn.BatchNorm2d if len(shape) == 4 else nn.BatchNorm1d
        makers += [lambda: norm(shape[1]), lambda: nn.Sequential(norm(shape[1]), nn.ReLU())] * 2
        if len(shape) == 4:
            makers += [lambda: nn.MaxPool2d(3, 1, 1), lambda: nn.AvgPool2d(3, 1, 1)]
        self.reusable[shape] = layer = self.random.choice(makers)()
        return layer.freeze() if self.random.random() < 0.05 else layer

    def resizing(self, shape, axis, size):
        """A layer that gives that axis that size, if there is one."""
        bias = self.random.random() < 0.5
        if axis == len(shape) - 1:
            return nn.Linear(shape[axis], size, bias)
        if len(shape) == 4 and axis == 1:
            kernel = self.random.choice([1, 1, 1, 3, 3, 5, (1, 3)])
            groups = self.random.choice([1, 1, *(g for g in (2, 8, shape[1]) if shape[1] % g == size % g == 0)])
            return nn.Conv2d(shape[1], size, kernel, padding="same", groups=groups, bias=bias)
        if len(shape) == 4 and axis == 2:
            return nn.AdaptiveAvgPool2d((size, None))
        return nn.Identity()

    def chain(self, shape, axis, depth):
        """A module that changes at most that axis."""
        layers = []
        for _ in range(self.random.randint(1, 3)):
            roll = self.random.random()
            if roll < 0.25 and depth:
                layer, shape = self.concat(shape, axis, depth - 1)
            elif roll < 0.65 and axis:
                layer = self.resizing(shape, axis, self.width() if axis == 1 else self.random.randint(1, 6))
                shape = layer.output_shape(shape)
            else:
                layer = self.keeping(shape)
            layers.append(layer)
        return (nn.Sequential(*layers) if len(layers) > 1 else layers[0]), shape

    def concat(self, shape, axis, depth):
        children, shapes = zip(*(self.chain(shape, axis, depth) for _ in range(self.random.randint(1, 4))), strict=True)
        joined = (*shape[:axis], sum(child[axis] for child in shapes), *shape[axis + 1 :])
        return nn.Concat(*children, axis=axis - len(shape) * self.random.randint(0, 1)), joined


def random_model(seed, classes=None):
    """A float64 model and an input. With `classes`, it ends in that many scores for each row."""
    grower = _Grower(seed)
    choose = grower.random
    spatial = choose.choice([(), (), (4,), (5, 6), (7, 7), (9, 4)])
    shape = start = (choose.randint(2, 9), grower.width(), *spatial)
    layers = []
    for _ in range(choose.randint(1, 3)):
        axis = choose.choice([1, 1, 1, *range(classes is not None, len(shape))])
        layer, shape = grower.concat(shape, axis, depth=choose.randint(0, 2))
        layers.append(layer)
        if np.prod(shape) > 20_000:
            break
        if len(shape) == 4 and choose.random() < 0.3:
            layers.append(choose.choice([nn.Conv2d(shape[1], 6, 3, 2, 1), nn.MaxPool2d(3, 2, 1), nn.Flatten()]))
            shape = layers[-1].output_shape(shape)
    if classes:
        layers += [nn.Flatten(), nn.Linear(int(np.prod(shape[1:])), classes)]
    model = nn.Sequential(*layers).astype("float64")
    generator = np.random.default_rng(seed)
    for name, stored in model.named_state().items():
        if name.rpartition(".")[2] in (
            "bias",
            "running_mean",
        ):  # at zero, they would hide errors and sit on ReLU's kink
            stored.data = generator.normal(size=stored.shape) / 4
    return model, generator.normal(size=start)

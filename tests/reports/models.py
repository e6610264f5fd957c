"""Models that the reports' tests share."""

import containers as c


def inception(channels=16):
    def unit(inputs, outputs, size):
        return c.Conv2d(inputs, outputs, size, padding="same"), c.ReLU()

    branches = {
        "1x1": c.Sequential(*unit(channels, 16, 1)),
        "3x3": c.Sequential(*unit(channels, 24, 1), *unit(24, 32, 3)),
        "5x5": c.Sequential(*unit(channels, 4, 1), *unit(4, 8, 5)),
        "pool": c.Sequential(c.MaxPool2d(3, 1, 1), *unit(channels, 8, 1)),
    }
    return c.Sequential({"mixed": c.Concat(branches), "mean": c.AdaptiveAvgPool2d(1), "flat": c.Flatten()})


def densenet(layers=4):
    features = [x := c.Input(("N", 8, 16, 16), name="image")]
    for _ in range(layers):
        features.append(c.Conv2d(x.shape[1], 4, 3, padding=1)(c.ReLU()(x)))
        x = c.concatenate(tuple(features))
    return c.Model(features[0], x)


def siamese():
    left, right = c.Input(("N", 12), name="left"), c.Input(("N", 12), name="right")
    encode = c.Linear(12, 8)
    gap = encode(left) - encode(right)
    return c.Model((left, right), c.Linear(8, 1)(gap + c.Linear(8, 8)(c.ReLU()(gap))))

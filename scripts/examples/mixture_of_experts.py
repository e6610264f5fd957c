"""Train a multi-gate mixture of experts on two tasks at once: whether a visitor buys, and how long they stay.

The tasks share the experts, and each has a gate of its own to mix them. The visits are synthetic.
"""

import argparse
from typing import Any

import numpy as np

import containers as nn

FEATURES, EXPERTS, WIDTH = 12, 6, 16


def visits(rows: int, seed: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Both targets depend on the same hidden interest, which no linear model can see."""
    random = np.random.default_rng(seed)
    x = random.standard_normal((rows, FEATURES), "float32")
    interest, noise = x[:, 0] * x[:, 1] + np.abs(x[:, 2]) - 0.8, random.normal(scale=0.3, size=(2, rows))
    buys = interest + 0.5 * x[:, 3] + noise[0] > 0
    minutes = 10 + 2 * (np.tanh(interest) + np.abs(x[:, 4]) + noise[1])
    return x, {"buys": buys.astype(int), "minutes": minutes[:, None].astype("float32")}


def mixture() -> nn.Model:
    x = nn.Input(("N", FEATURES))
    experts = nn.stack([nn.Sequential(nn.Linear(FEATURES, WIDTH), nn.ReLU())(x) for _ in range(EXPERTS)])

    def task(outputs: int) -> Any:
        gate = nn.Sequential(nn.Linear(FEATURES, EXPERTS), nn.Softmax())
        tower = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, outputs))
        return tower(nn.einsum("ne,new->nw", gate(x), experts))

    return nn.Model(x, {"buys": task(2), "minutes": task(1)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=50_000, help="rows to train on (default: 50000)")
    (x, y), (x_test, y_test) = visits(parser.parse_args().size, seed=0), visits(2000, seed=1)

    nn.manual_seed(0)
    with nn.Trainer(
        mixture(),
        {"buys": nn.CrossEntropyLoss(), "minutes": nn.HuberLoss()},
        nn.Adam(lr=nn.OneCycleLR(2e-2, epochs=8)),
        loss_weights={"buys": 1.0, "minutes": 0.5},
        metrics={"buys": nn.Accuracy(), "minutes": nn.MAE()},
    ) as trainer:
        trainer.fit((x, y), epochs=8, batch_size=128)
        found = trainer.evaluate((x_test, y_test))

    majority = np.mean(y_test["buys"] == np.bincount(y["buys"]).argmax())
    spread = np.abs(y_test["minutes"] - np.median(y["minutes"])).mean()
    print(f"accuracy on held-out synthetic purchases: {found['buys_accuracy']:.3f} (the majority: {majority:.3f})")
    print(f"mean error on held-out synthetic minutes: {found['minutes_mae']:.3f} (the median: {spread:.3f})")


if __name__ == "__main__":
    main()

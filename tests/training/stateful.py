"""A run with every kind of state: a sparse table, batch norm, dropout, two optimizers, a schedule, accumulation."""

import os
import signal

import numpy as np

import containers as nn

_random = np.random.default_rng(0)
X = {"ids": _random.integers(40, size=50), "floats": _random.normal(size=(50, 6))}
Y = _random.integers(2, size=50)
DATA = X, Y


def new_model(seed=0):
    nn.manual_seed(seed)
    dense = nn.Sequential(nn.Linear(6, 8, bias=False), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.3))
    towers = nn.Towers({"ids": nn.Embedding(40, 4, sparse=True), "floats": dense}, merge=nn.Concatenate())
    return nn.Sequential(towers, nn.Linear(12, 2)).astype("float64")


def new_trainer(engine=None, model=None, **settings):
    rate = nn.WarmUp(nn.CosineAnnealingLR(0.05, steps=30), steps=3)
    optimizers = [nn.Adagrad(lr=0.1, params="0.ids.*"), nn.Adam(lr=rate, params=["0.floats.*", "1.*"])]
    settings = {"strategy": "branch", "accumulate": 3, "metrics": [nn.Accuracy(), nn.AUC()], "seed": 5} | settings
    return nn.Trainer(model or new_model(), nn.CrossEntropyLoss(), optimizers, engine=engine, **settings)


def fit(trainer, data=DATA, **options):
    """Seven steps to the epoch."""
    sizes = {"batch_size": 8} if data is DATA else {}
    return trainer.fit(data, **{"epochs": 3, "validation": DATA, "progress": False, **sizes} | options)


def step(trainer):
    rows = slice(start := trainer.steps * 7 % 40, start + 6 + trainer.steps % 2)
    return trainer.step({name: x[rows] for name, x in X.items()}, Y[rows])


def outcome(program, engine=None, **settings):
    """What `program(trainer)` returns, and the weights that it leaves."""
    with new_trainer(engine, **settings) as trainer:
        returned = program(trainer)
    return {"returned": returned, "steps": trainer.steps, "epochs": trainer.epochs, **trainer.model.state_dict()}


def assert_close(found, expected):
    if not isinstance(expected, dict):
        return np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-8)
    assert found.keys() == expected.keys()
    return [assert_close(found[name], expected[name]) for name in expected]


class At:
    """A callback that does something after certain steps."""

    def __init__(self, action, *steps):
        self.action, self.steps = action, steps

    def on_step_end(self, trainer, logs):
        if trainer.steps in self.steps:
            self.action(trainer)


def press_ctrl_c(_):
    os.kill(os.getpid(), signal.SIGINT)


def crash(_):
    raise ZeroDivisionError

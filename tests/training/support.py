"""A small classifier, its data, and a Trainer for it."""

import containers
from containers import Adam, CrossEntropyLoss, Trainer
from tests.modules.support import labels, normal

X, Y = normal(23, 6), labels(3, 23)


def classifier(nn, dropout=0):
    def tower(width):
        return nn.Sequential(nn.Linear(6, width, bias=False), nn.BatchNorm1d(width), nn.ReLU(), nn.Dropout(dropout))

    return nn.Sequential(nn.Concat(tower(5), tower(4)), nn.Linear(9, 3))


def fresh(dropout=0):
    """The same weights each time."""
    containers.manual_seed(0)
    return classifier(containers, dropout).astype("float64")


def trainer_of(model, engine=None, optimizer=None, **settings):
    optimizer = optimizer or Adam(lr=0.01)
    return Trainer(model, CrossEntropyLoss(), optimizer, engine=engine, **{"strategy": "branch"} | settings)


def after_steps(steps):
    """A fresh model after so many steps on all the data, in this process."""
    with trainer_of(model := fresh()) as trainer:
        for _ in range(steps):
            trainer.step(X, Y)
    return model

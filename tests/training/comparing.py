"""Runs on several workers, beside the same on `Serial`."""

import numpy as np

import containers as nn
from parallel import Serial


def trained(model, loss, optimizer, batches, engine, **settings):
    """All that a run gives, from a copy of `model`."""
    with nn.Trainer(model := model.clone(), loss, optimizer, engine=engine, **settings) as trainer:
        found = {"losses": [trainer.step(*batch) for batch in batches]}
        found |= {"output": trainer.predict(batches[0][0]), **trainer.evaluate(batches[0])}
    return found | model.state_dict()


def assert_as_serial(model, loss, make_optimizer, batches, engine, strategy="data", placement=None, **settings):
    expected = trained(model, loss, make_optimizer(), batches, Serial(), **settings)
    found = trained(model, loss, make_optimizer(), batches, engine, strategy=strategy, placement=placement, **settings)
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, rtol=1e-7, atol=1e-8, err_msg=name)
    return found


def momentum():
    return nn.SGD(lr=0.01, momentum=0.9, weight_decay=0.01)

"""Very wide and very deep models work on every engine."""

import numpy as np

from containers import SGD, Concat, Identity, Linear, MSELoss, Sequential, Tanh, Trainer


def test_2000_branches(engine):
    model = Concat(*[Linear(3, 1) for _ in range(2000)]).astype("float64")
    weights = np.concatenate([child.weight.data for child in model])
    biases = np.concatenate([child.bias.data for child in model])
    x = np.random.default_rng(0).normal(size=(4, 3))

    y, backward = model.forward(x, engine=engine)
    np.testing.assert_allclose(y, x @ weights.T + biases)
    np.testing.assert_allclose(backward(y), y @ weights)

    with Trainer(model, MSELoss(), SGD(lr=1), engine=engine, strategy="branch") as trainer:
        trainer.step(x, np.zeros_like(y))
    np.testing.assert_allclose(model[-1].weight.data, (weights - 2 * y.T @ x / y.size)[-1:])


def test_containers_nested_500_deep(engine):
    model = core = Linear(2, 2)
    for _ in range(250):
        model = Concat(Sequential(model), Identity())
    model = Sequential(model, Tanh()).astype("float64")
    x = np.array([[0.1, -0.2]])
    expected = np.tanh(np.hstack([x @ core.weight.data.T + core.bias.data, *[x] * 250]))

    y, backward = model.forward(x, engine=engine)
    np.testing.assert_allclose(y, expected)
    slopes = 1 - expected**2
    np.testing.assert_allclose(backward(np.ones_like(y)), slopes[:, :2] @ core.weight.data + 250 * slopes[:, 2:4])

    with Trainer(model, MSELoss(), SGD(lr=1), engine=engine, strategy="branch") as trainer:
        assert trainer.step(x, 0 * y) > trainer.step(x, 0 * y)
    assert repr(model).count("Concat") == 250
    assert len(model.state_dict()) == 2

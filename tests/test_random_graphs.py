"""Properties of random functional models."""

import json

import numpy as np
import pytest

from containers import SGD, MSELoss, Trainer, check_gradients, from_config, load, save
from tests.oracle import assert_matches_oracle
from tests.random_graphs import random_graph
from tests.random_models import Gain, random_model


@pytest.mark.parametrize("seed", range(200))
def test_a_pass_agrees_with_the_oracle(seed, threads):
    model, x = random_graph(seed)
    assert_matches_oracle(model, x, threads, training=seed % 4 > 0, tolerance=1e-9)
    assert model.output_shape() == ("N", model(x).shape[1])


@pytest.mark.parametrize("seed", range(200, 240))
def test_the_gradients_are_those_of_the_forward_pass(seed):
    model, x = random_graph(seed)
    assert check_gradients(model, x) is None


@pytest.mark.parametrize("seed", range(300, 306))
def test_every_engine_agrees(seed, engine, serial):
    model, x = random_graph(seed)
    assert_matches_oracle(model, x, engine, tolerance=1e-9)
    twins, target = [model.clone(), model.clone()], np.zeros_like(model(x))
    for twin, own_engine in zip(twins, (engine, serial), strict=True):
        with Trainer(twin, MSELoss(), SGD(lr=0.01), engine=own_engine, strategy="branch") as trainer:
            for _ in range(3):
                trainer.step(x, target)
    np.testing.assert_allclose(*(twin(x) for twin in twins), rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize("make", [random_graph, random_model])
@pytest.mark.parametrize("seed", range(400, 440))
def test_a_round_trip_through_a_file(make, seed, tmp_path):
    model, x = make(seed)
    save(model, tmp_path / "model")
    loaded = load(tmp_path / "model", custom=[Gain])
    assert loaded == model
    assert hash(loaded) == hash(model)
    np.testing.assert_array_equal(loaded(x), model(x))

    rebuilt = from_config(json.loads(json.dumps(model.to_config())), custom=[Gain])
    rebuilt.load_state_dict(model.state_dict())
    assert rebuilt == model


@pytest.mark.parametrize("seed", range(500, 530))
def test_a_container_and_its_functional_model_are_equivalent(seed):
    container, x = random_model(seed)
    twin = container.clone()
    model = twin.to_model(("N", *x.shape[1:]))
    assert list(model.state_dict()) == list(container.state_dict())
    np.testing.assert_allclose(model.forward(x)[0], container.forward(x)[0], rtol=1e-12, atol=1e-12)
    assert set(model.parameters()) == set(twin.parameters())

"""Properties of random nested Concat models."""

import numpy as np
import pytest

from containers import SGD, Adam, CrossEntropyLoss, Trainer, manual_seed
from containers.planning.draft import LEAD, SPLIT
from containers.planning.search import STRATEGIES
from parallel import Processes
from tests.oracle import assert_matches_oracle
from tests.random_models import random_model


@pytest.mark.parametrize("seed", range(150))
def test_a_pass_agrees_with_the_oracle(seed, threads):
    assert_matches_oracle(*random_model(seed), threads, training=seed % 4 > 0, tolerance=1e-9)


@pytest.mark.parametrize("seed", range(200, 230))
def test_a_pass_on_processes_agrees_with_the_oracle(seed, processes):
    assert_matches_oracle(*random_model(seed), processes, training=seed % 4 > 0, tolerance=1e-9)


@pytest.mark.parametrize("seed", range(300, 310))
def test_a_pass_on_ray_agrees_with_the_oracle(seed, ray):
    assert_matches_oracle(*random_model(seed), ray, training=seed % 4 > 0, tolerance=1e-9)


def trained(seed, engine):
    manual_seed(seed)
    model, x = random_model(seed, classes=3)
    labels = np.arange(len(x)) % 3
    optimizer = Adam(lr=1e-2, eps=1e-4) if seed % 2 else SGD(lr=1e-3, momentum=0.9, weight_decay=0.01)
    with Trainer(model, CrossEntropyLoss(), optimizer, engine=engine, strategy="branch", seed=seed) as trainer:
        batches = [slice(None), slice(max(2, len(x) - 1))] * 5
        losses = [trainer.step(x[rows], labels[rows]) for rows in batches]
        return {"losses": np.array(losses), "output": trainer.predict(x), **model.state_dict()}


def assert_trains_to(expected, seed, engine):
    for name, array in trained(seed, engine).items():
        np.testing.assert_allclose(array, expected[name], rtol=1e-7, atol=1e-8, err_msg=f"{name} on {engine}")


@pytest.mark.parametrize("seed", range(400, 408))
def test_all_engines_agree_after_training(seed, serial, threads, processes, ray):
    expected = trained(seed, serial)
    assert len(set(expected["losses"])) == 10
    for engine in (threads, processes, ray):
        assert_trains_to(expected, seed, engine)


@pytest.mark.parametrize("seed", range(500, 540))
def test_three_processes_agree_with_serial_after_training(seed, serial, three_processes):
    assert_trains_to(trained(seed, serial), seed, three_processes)


@pytest.mark.parametrize("seed", range(540, 548))
def test_split_fan_outs_on_a_whole_trunk_agree_with_serial(seed, serial, three_processes, monkeypatch):
    """Only "auto" makes such plans, and only for larger models."""
    expected = trained(seed, serial)
    monkeypatch.setitem(STRATEGIES, "branch", (LEAD, SPLIT))
    assert_trains_to(expected, seed, three_processes)


@pytest.fixture(scope="module")
def three_processes():
    with Processes(workers=3) as engine:
        yield engine


def test_a_rerun_repeats_bit_for_bit(engine):
    first, second = trained(405, engine), trained(405, engine)
    assert all(np.array_equal(first[name], second[name]) for name in first)

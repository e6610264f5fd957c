"""Products that skip zeros. They are switched on here for every processor."""

import numpy as np
import pytest
import torch

import containers as nn
from containers.kernels.machine import VECTOR_BYTES
from containers.passes import zeros
from tests.against_torch import check, every_dtype, tensor_of, twins
from tests.passes.test_optimize import checked, latest_program, normal

VECTOR = VECTOR_BYTES // 4


@pytest.fixture(autouse=True)
def _on_every_processor(monkeypatch):
    monkeypatch.setattr(zeros, "PAYS", True)


def skipping(program):
    return sum(getattr(node.op, "skips_zeros", False) for node in set(program.nodes_by_arguments.values()))


def mlp(nn, inputs, hidden, outputs):
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs), nn.ReLU())


@every_dtype
@pytest.mark.parametrize("seed", range(8))
def test_ragged_blocks_agree_with_torch(seed, dtype, serial, threads):
    random = np.random.default_rng(seed)
    rows, widths = int(random.integers(32, 600)), random.integers(20 * VECTOR, 75 * VECTOR, 3).tolist()
    engine = threads if seed % 2 else serial
    model = check(lambda nn: mlp(nn, *widths), normal(rows, widths[0]), dtype, engine=engine)
    assert skipping(latest_program(model)) == 5


def test_branches_add_their_input_gradients_and_read_slices(threads):
    width = 8 * VECTOR

    def build(nn):
        return nn.Sequential(nn.Concat(*[mlp(nn, width, 512, width) for _ in range(3)]), nn.Linear(3 * width, width))

    model = check(build, normal(40, width), engine=threads, passes=2)
    assert skipping(latest_program(model)) == 3 * 5 + 1


@pytest.mark.parametrize(
    ("between", "expected"),
    [
        (lambda: [nn.ReLU(), nn.Dropout(0.2)], 1),
        (lambda: [nn.BatchNorm1d(128), nn.ReLU()], 1),
        (lambda: [nn.ReLU(), nn.BatchNorm1d(128)], 0),
        (lambda: [nn.Tanh()], 0),
    ],
)
def test_only_what_keeps_zeros_is_followed(between, expected):
    assert skipping(checked(nn.Sequential(*between(), nn.Linear(128, 128)), normal(32, 128))) == expected


@pytest.mark.parametrize("offset", [-9, 9], ids=["all zeros", "no zeros"])
def test_any_share_of_zeros(offset):
    model = check(lambda nn: nn.Sequential(nn.ReLU(), nn.Linear(130, 128)), normal(32, 130) + offset)
    assert skipping(latest_program(model)) == 1


@pytest.mark.parametrize("poison", [np.inf, np.nan])
def test_what_is_not_finite_spreads_as_in_torch(poison):
    ours, theirs = twins(lambda nn: nn.Sequential(nn.ReLU(), nn.Linear(130, 128)))
    with torch.no_grad():
        theirs[1].weight[5, 129] = poison
    ours.load_state_dict(theirs.state_dict())
    (x := normal(32, 130))[3, 7] = poison
    y, _ = ours.forward(x)
    assert skipping(latest_program(ours)) == 1
    np.testing.assert_allclose(y, theirs(tensor_of(x)).detach(), atol=1e-12)

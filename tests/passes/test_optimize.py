"""Each pass: that it happens, and that the result is still the oracle's."""

import collections

import numpy as np
import pytest

import containers as nn
from containers.modules.plans import Plans
from tests.oracle import assert_matches_oracle


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


def checked(model, x, training=True):
    """The program of a training pass or of inference, once it has been held against the oracle."""
    for name, stored in model.astype("float64").named_state().items():
        if name.endswith(("running_mean", "running_var")):
            stored.data = np.random.default_rng(1).uniform(0.5, 1.5, stored.shape)
    assert_matches_oracle(model, x, training=training)
    return latest_program(model)


def latest_program(model):
    return next(reversed(Plans.of(model)._cache._plans.values())).program


def kernels(program, prelude=False):
    """How many nodes of each kind make calls."""
    acts = program.acts[: program.prelude] if prelude else program.acts[program.prelude :]
    nodes = {program.nodes_by_arguments[task[1]] for tasks, _ in acts if tasks for task in tasks.table.tolist()}
    return collections.Counter(type(node.op).__name__ for node in nodes.union(*(python for _, python in acts)))


def phases(program):
    return sum(tasks.phases for tasks, _ in program.acts if tasks)


def cbr(inputs, outputs, size=1, **options):
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, **options), nn.BatchNorm2d(outputs), nn.ReLU())


def test_sibling_convolutions_become_one():
    model = nn.Concat(cbr(8, 5), cbr(8, 16), nn.Sequential(cbr(8, 3), cbr(3, 4)), cbr(8, 6, 3, padding=1))
    counts = kernels(checked(model, normal(4, 8, 6, 6)))
    assert counts["Convolve"] == counts["FilterGradient"] == counts["ImageGradient"] == 3
    assert not counts["Add"]


@pytest.mark.parametrize(("rows", "products"), [(100, 3 + 4 * 3), (4, 8 * 3)])
def test_sibling_products_become_one_if_their_weights_are_small_beside_the_input(rows, products):
    model = nn.Concat(*[nn.Sequential(nn.Linear(6, width), nn.ReLU(), nn.Linear(width, 2)) for width in (3, 4, 9, 17)])
    assert kernels(checked(model, normal(rows, 6)))["Product"] == products


def test_like_branches_of_unequal_widths_share_their_phases():
    def ensemble(members):
        return nn.Concat(*[nn.Sequential(nn.Linear(9, 3 + i), nn.Tanh(), nn.Linear(3 + i, 2)) for i in range(members)])

    assert phases(checked(ensemble(4), normal(4, 9), False)) == phases(checked(ensemble(60), normal(4, 9), False))


def test_many_lookups_share_one_phase():
    model = nn.Towers(*[nn.Embedding(10 + i, 4 + i % 3, sparse=True) for i in range(30)], merge=nn.Concatenate())
    ids = tuple(np.random.default_rng(0).integers(0, 10, (30, 7)))
    program = checked(model, ids, training=False)
    assert (kernels(program), phases(program)) == ({"Lookup": 30}, 1)


def test_biases_sums_and_relus_need_no_pass_of_their_own():
    branches = nn.Concat(nn.Linear(7, 30), nn.Sequential(nn.Linear(7, 20), nn.ReLU(), nn.Linear(20, 3)))
    model = nn.Sequential(nn.Linear(5, 7), nn.ReLU(), branches)
    assert set(kernels(checked(model, normal(6, 5)))) == {"Product", "ChannelSum", "Copy", "Pause"}


def test_a_convolution_normalises_its_own_input():
    model = nn.Sequential(cbr(3, 20, 3), cbr(20, 20, 3, padding=1), nn.Conv2d(20, 20, 3, groups=20, padding=2))
    assert not {"Normalize", "Relu", "ReluGradient"} & set(kernels(checked(model, normal(8, 3, 12, 12))))


def test_a_chain_of_concats_takes_the_moments_of_each_channel_once():
    def layer(channels):
        return nn.Concat(nn.Identity(), nn.Sequential(nn.BatchNorm2d(channels), nn.ReLU(), nn.Conv2d(channels, 4, 1)))

    program = checked(nn.Sequential(*map(layer, (6, 10, 14, 18))), normal(3, 6, 4, 4))
    moments = {node for node in program.nodes_by_arguments.values() if type(node.op).__name__ == "Moments"}
    assert sum(node.outputs[0].size for node in moments) == 18


def test_gradients_that_nobody_needs_are_dropped():
    model = nn.Sequential(nn.Conv2d(2, 3, 1).freeze(), nn.Tanh(), nn.Conv2d(3, 3, 1, bias=False))
    model.forward(normal(2, 2, 3, 3), input_grad=False)
    counts = kernels(latest_program(model))
    assert counts["FilterGradient"] == 1
    assert not {"ImageGradient", "TanhGradient", "ChannelSum"} & set(counts)


@pytest.mark.parametrize(
    ("convolution", "pool", "shape"),
    [
        (lambda size: nn.Conv1d(20, 9, size), nn.AdaptiveMaxPool1d(1), (5, 20, 30)),
        (lambda size: nn.Conv1d(20, 9, size, stride=2, padding=3, dilation=2), nn.AdaptiveMaxPool1d(1), (5, 20, 30)),
        (lambda size: nn.Conv2d(3, 17, size, padding=1), nn.AdaptiveMaxPool2d(1), (2, 3, 20, 17)),
    ],
)
def test_the_gradient_behind_a_global_maximum_stays_sparse(convolution, pool, shape):
    model = nn.Concat(*[nn.Sequential(convolution(size), nn.ReLU(), pool) for size in (3, 4)])
    counts = kernels(checked(model, normal(*shape)))
    assert counts["PeakFilterGradient"] == counts["PeakImageGradient"] == 2
    assert not {"PoolGradient", "FilterGradient", "ImageGradient"} & set(counts)


def test_inference_folds_batch_norms_into_weights_once():
    head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(7, 5), nn.BatchNorm1d(5))
    program = checked(nn.Sequential(cbr(3, 4, bias=False), cbr(4, 7, 3), head), normal(2, 3, 6, 6), training=False)
    assert set(kernels(program)) == {"Copy", "Convolve", "AveragePool", "Product"}
    assert kernels(program, prelude=True)["Fold"] == 3


@pytest.mark.parametrize("how", ["assigned", "in place", "through an old view", "loaded", "by a pass", "by a step"])
def test_inference_sees_every_change_of_the_weights(how):
    model, x = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4)).astype("float64"), normal(5, 3)
    view = model[0].weight.data[1:].T if how == "through an old view" else None
    before = [model(x) for _ in range(2)][-1]
    if how == "assigned":
        model[0].weight.data = normal(4, 3)
    elif how == "in place":
        model[1].running_mean.data[0] += 1
    elif how == "through an old view":
        view += 1
    elif how == "loaded":
        model.load_state_dict({"1.bias": np.ones(4)}, strict=False)
    elif how == "by a pass":
        model.forward(x)
    else:
        y, backward = model.forward(x, training=False)
        backward(y)
        nn.SGD(lr=1).step(model)
    expected, _ = model.forward(x, training=False)
    assert not np.allclose(before, expected)
    np.testing.assert_allclose(model(x), expected)

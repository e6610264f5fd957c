"""The table of layers."""

import re

import pytest
import torch

import containers as c
from tests.reports.models import inception, siamese


def cells(summary):
    return [re.split(r"\s{2,}", line) for line in str(summary).splitlines()]


def test_shapes_and_counts_are_those_of_pytorch():
    def build(nn):
        layers = nn.Conv2d(4, 6, 3, 2, groups=2), nn.BatchNorm2d(6), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(54, 5)
        return nn.Sequential(*layers, nn.LayerNorm(5))

    summary, theirs, x = build(c).summary((2, 4, 14, 14)), build(torch.nn), torch.zeros(2, 4, 14, 14)
    for row, layer in zip(summary.rows[1:], theirs, strict=True):
        x, count = layer(x), sum(p.numel() for p in layer.parameters())
        assert (row.kind, row.shapes, row.parameters) == (type(layer).__name__, [tuple(x.shape)], count)
    assert summary.parameters == sum(p.numel() for p in theirs.parameters())


def test_sizes_may_be_names():
    model = c.Concat(c.Conv1d(3, 4, 3), c.Conv1d(3, 4, 1), axis=2)
    shapes = [str(row.shapes[0]) for row in model.summary(("N", 3, "L")).rows]
    assert shapes == ["(N, 3, L)", "(N, 4, L-2)", "(N, 4, L)", "(N, 4, 2*L-2)"]


def test_a_merge_is_connected_to_the_end_of_each_branch():
    lines = cells(inception().summary(("N", 16, 8, 8)))
    assert ["mixed", "Concat", "(N, 64, 8, 8)", "mixed.1x1.1, mixed.3x3.3, mixed.5x5.3, mixed.pool.2"] in lines


def test_many_connections_are_cut_short():
    assert cells(c.Concat(*(c.ReLU() for _ in range(10))).summary((1, 2)))[-3][-1] == "0, 1, ... 7 more ..., 9"


def test_a_shared_layer_has_a_row_per_use_and_counts_once():
    summary = siamese().summary()
    assert ["linear", "Linear", "(N, 8)", "104", "left"] in cells(summary)
    assert ["linear (use 2)", "Linear", "(N, 8)", "shared 104", "right"] in cells(summary)
    assert summary.parameters == 104 + 72 + 9


def test_frozen_parameters_are_counted_apart():
    summary = c.Sequential(c.Embedding(1000, 4).freeze(), c.Linear(4, 2)).summary(("N",))
    assert str(summary).endswith("4,010 parameters: 10 trainable, 4,000 frozen")


def test_a_container_needs_a_shape_that_fits():
    model = c.Sequential(c.Linear(3, 2))
    with pytest.raises(TypeError, match="needs the shape"):
        model.summary()
    with pytest.raises(c.ShapeError, match="Linear at '0'"):
        model.summary(("N", 4))

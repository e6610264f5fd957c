"""What workers send each other, and when. The answers are tested in training/test_data_parallel.py."""

from collections import deque

import numpy as np
import pytest

import containers as nn
from containers.graph.structures import arrays_of
from containers.modules.tracing import Signature
from containers.ops.copy import Assign
from containers.ops.exchange import Receive, Send
from containers.ops.product import Product
from containers.ops.updates import Update
from containers.passes.partition import partition
from containers.passes.place import EVERYWHERE, Placement
from containers.planning.profile import profile_of
from containers.planning.search import Planner
from containers.training.objective import Objective
from containers.training.steps import Purpose, Recipe, Request, draw_up
from tests.modules.test_concat import inception


def parts_of(model, x, y, workers=2, loss=None, sync_batch_norm=True, strategy="data"):
    def place(sketch):
        if strategy == "data":
            return Placement(range(workers), [1] * workers, EVERYWHERE)
        return Planner(profile_of(sketch, {}), nn.Cluster(workers).machines(), {}, True).best(strategy).placement

    recipe = Recipe(model, Objective(loss or nn.CrossEntropyLoss(), None), [nn.Adam()], None, sync_batch_norm)
    request = Request(Purpose.STEP, False, *(Signature.of(*arrays_of(data, "data")) for data in (x, y)))
    return partition(draw_up(recipe, request, place).graph, workers)


def sends(part):
    return [node for node in part.nodes if isinstance(node.op, Send)]


def sent_bytes(parts):
    sent = [pair for part in parts for node in sends(part) for pair in zip(node.operands, node.op.halved, strict=True)]
    return sum(value.nbytes // (1 + is_halved) for value, is_halved in sent)


def mixture():
    x = nn.Input(("N", 5, 8))
    h = nn.LayerNorm(8)(x + nn.MultiheadAttention(8, 2, 0.1, batch_first=True, is_causal=True)(x))
    experts = nn.stack([nn.GELU()(nn.Linear(8, 4)(h.mean(1))) for _ in range(3)])
    return nn.Model(x, nn.einsum("ne,nec->nc", nn.Softmax()(nn.Linear(8, 3)(h[:, 0])), experts))


@pytest.mark.parametrize(("build", "shape"), [(lambda: inception(nn), (3, 6, 6)), (mixture, (5, 8))])
@pytest.mark.parametrize("workers", [2, 3])
def test_no_activation_travels(build, shape, workers):
    small, large = (parts_of(build(), np.zeros((rows, *shape)), np.zeros(rows, int), workers) for rows in (7, 700))
    assert sent_bytes(small) == sent_bytes(large)
    assert all(x.shape[0] <= -(-700 // workers) for part in large for x in part.inputs if x.rank > 1)


def test_each_weight_goes_to_its_owner_and_back_once():
    model = nn.Sequential(nn.Linear(100, 300), nn.Linear(300, 10))
    weights = 4 * model.parameter_count()
    assert 2 * 3 * weights < sent_bytes(parts_of(model, np.zeros((8, 100)), np.zeros(8, int), 4)) < 2.01 * 3 * weights


def test_sibling_batch_norms_share_their_exchanges():
    def messages(siblings, **settings):
        model = nn.Concat(*(nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)) for _ in range(siblings)))
        return len(sends(parts_of(model, np.zeros((8, 4)), np.zeros(8, int), **settings)[0]))

    assert messages(6) == messages(2) > messages(2, sync_batch_norm=False)


def test_unsynchronised_statistics_do_not_hold_up_the_losss_total():
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
    part = parts_of(model, np.zeros((8000, 4)), np.zeros(8000, int), sync_batch_norm=False)[0]
    assert not any(isinstance(node.op, Product) for node in part.nodes[: part.nodes.index(sends(part)[0])])


def test_a_small_batch_needs_only_its_gradients_and_the_new_weights_sent():
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
    parts = parts_of(model, np.zeros((8, 4)), np.zeros(8, int), sync_batch_norm=False)
    assert [len(sends(part)) for part in parts] == [2, 2]


def test_gradients_leave_and_weights_return_during_the_backward_pass():
    model = nn.Sequential(*(nn.Linear(1024, 1024) for _ in range(8)))
    for part in parts_of(model, np.zeros((8, 1024), "float32"), np.zeros(8, int)):
        last_product = max(index for index, node in enumerate(part.nodes) if isinstance(node.op, Product))
        earlier = [node.op for node in part.nodes[:last_product]]
        for kind in Send, Receive, Update, Assign:  # the last puts another worker's new weights in place
            assert any(isinstance(op, kind) for op in earlier), kind


@pytest.mark.parametrize("workers", [2, 3])
def test_spread_towers_take_one_message_each_way(workers):
    model = nn.Sequential(nn.Concat(*(nn.Linear(8, 32) for _ in range(workers))), nn.Linear(32 * workers, 2))
    lead, *others = parts_of(model, np.zeros((4, 8), "float32"), np.zeros(4, int), workers, strategy="branch")
    assert sorted(node.op.peer for node in sends(lead)) == list(range(1, workers))
    assert all([node.op.peer for node in sends(part)].count(0) == 1 for part in others)


def duration(parts):
    """When the last worker would end, if nodes took their cost and messages no time."""
    queues, clocks, sent = [deque(part.nodes) for part in parts], [0.0] * len(parts), {}
    while any(queues):
        left = sum(map(len, queues))
        for site, nodes in enumerate(queues):
            while nodes and not (isinstance(op := nodes[0].op, Receive) and (op.peer, site, op.round) not in sent):
                node = nodes.popleft()
                if isinstance(op, Send):
                    sent[site, op.peer, op.round] = clocks[site]
                elif isinstance(op, Receive):
                    clocks[site] = max(clocks[site], sent[op.peer, site, op.round])
                else:
                    clocks[site] += op.cost(node)
        assert sum(map(len, queues)) < left, "the workers wait for each other"
    return max(clocks)


def busiest(parts):
    return max(sum(node.op.cost(node) for node in part.nodes if not node.op.is_barrier) for part in parts)


@pytest.mark.parametrize(("loss", "y"), [(nn.CrossEntropyLoss(), np.zeros(64, int)), (nn.MSELoss(), np.zeros((64, 4)))])
def test_a_tables_owner_hands_out_the_rows_before_it_computes(loss, y):
    model = nn.Sequential(nn.Embedding(5000, 16), nn.Flatten(), nn.Linear(512, 64), nn.GELU(), nn.Linear(64, 4))
    owner = parts_of(model, np.zeros((64, 32), int), y, loss=loss)[0]
    assert not any(isinstance(node.op, Product) for node in owner.nodes[: owner.nodes.index(sends(owner)[0])])

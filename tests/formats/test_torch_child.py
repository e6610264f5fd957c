"""`Torch` children, against the same modules in PyTorch."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn
from torch.utils.checkpoint import checkpoint

import containers as bw
from containers import Torch, Trainer
from containers.graph.structures import LEAF
from containers.modules.tracing import Signature, Tracer
from parallel import Serial, Shipped, Threads

X = np.random.default_rng(0).normal(size=(9, 6))
LABELS = np.arange(9) % 4


@pytest.fixture(autouse=True)
def _torch_seeded():
    torch.manual_seed(0)


def calling(function):
    """A child without state."""
    return Torch(nn.Identity(), call=lambda _, x: function(x))


def tower(*middle):
    return nn.Sequential(nn.Linear(6, 5), *middle, nn.ReLU(inplace=True), nn.Linear(5, 2)).double()


def assert_same_state(ours, theirs, **tolerances):
    assert list(ours) == list(theirs)
    for name, array in ours.items():
        assert_allclose(array, theirs[name], err_msg=name, **tolerances or {"rtol": 1e-7, "atol": 1e-8})


def test_training_matches_pytorch_and_reaches_the_module(engine):
    towers = [tower(nn.BatchNorm1d(5)), tower()]
    towers[1][0].weight.requires_grad_(False)
    twins = nn.ModuleList(copy.deepcopy(towers))
    optimizer, model = torch.optim.SGD(twins.parameters(), 0.1, 0.9), bw.Concat(*map(Torch, towers))
    with Trainer(model, bw.CrossEntropyLoss(), bw.SGD(lr=0.1, momentum=0.9), engine=engine, strategy="branch") as ours:
        for _ in range(4):
            loss = nn.functional.cross_entropy(
                torch.cat([own(torch.tensor(X)) for own in twins], 1), torch.tensor(LABELS)
            )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            assert ours.step(X, LABELS) == pytest.approx(loss.item(), rel=1e-9)
            if ours.steps == 2:
                assert_same_state(model[0].module.state_dict(), twins[0].state_dict())
    assert_same_state(nn.ModuleList(towers).state_dict(), twins.state_dict())
    assert_same_state(model.state_dict(), twins.state_dict())
    assert_allclose(model(X, engine=engine)[:, :2], twins[0].eval()(torch.tensor(X)).detach())


def noisy(module, x):
    y = module(x + torch.randn_like(x) * torch.rand(len(x), 1, dtype=x.dtype))
    return torch.native_dropout(y, 0.3, module.training)[0]


def losses_with_draws(engine, strategy, samplewise, seed=0):
    torch.manual_seed(1)
    model = bw.Concat(*(Torch(tower(nn.Dropout(0.4)), call=noisy, samplewise=samplewise) for _ in range(2)))
    before = torch.get_rng_state()
    with Trainer(model, bw.CrossEntropyLoss(), bw.SGD(lr=0.1), engine=engine, strategy=strategy, seed=seed) as trainer:
        losses = [trainer.step(X, LABELS) for _ in range(3)]
    assert torch.equal(before, torch.get_rng_state())
    return losses


@pytest.mark.parametrize(("strategy", "samplewise"), [("branch", False), ("data", False), ("data", True)])
def test_random_draws_are_the_same_everywhere(processes, threads, strategy, samplewise):
    expected = losses_with_draws(Serial(), "auto", samplewise)
    for engine in processes, threads:
        assert_allclose(losses_with_draws(engine, strategy, samplewise), expected, rtol=1e-9)
    assert losses_with_draws(Serial(), "auto", samplewise, seed=1) != expected


@pytest.mark.parametrize("samplewise", [False, True])
def test_draws_have_their_distributions_and_differ_by_pass_and_child(samplewise):
    def draw(module, x):
        return torch.stack([module(x), torch.rand_like(x), torch.randn(x.shape), torch.bernoulli(x / 10)])

    model = bw.Branches(*(Torch(nn.Dropout(0.25), call=draw, samplewise=samplewise) for _ in range(2)))
    x = np.ones((200, 100), "float32")
    (first, sibling), (later, _) = model.forward(x)[0], model.forward(x)[0]
    assert_allclose(first.mean((1, 2)), [1, 0.5, 0, 0.1], atol=0.02)
    assert_allclose(first.std((1, 2)), [3**-0.5, 12**-0.5, 1, 0.3], atol=0.02)
    assert all((a != b).any() and (a != c).any() for a, b, c in zip(first, sibling, later, strict=True))
    assert_array_equal(model(x)[0][0], x)


def test_other_draws_are_keyed_too_and_an_output_needs_no_gradient():
    def draw(x):
        orders = torch.randperm(6), torch.randint(99, (6,)), torch.multinomial(x[0].abs(), 6)
        return (torch.normal(x, 1) + nn.functional.rrelu(x, training=True) + sum(orders)).detach()

    child, before = calling(draw), torch.get_rng_state()
    y, backward = child.forward(X)
    assert not backward(y).any()
    assert (child.forward(X)[0] != y).any()
    assert_array_equal(child(X), child(X))
    assert torch.equal(before, torch.get_rng_state())


def test_a_backward_task_replays_the_mask(remote):
    y, backward = bw.Concat(Torch(nn.Dropout(0.5)), Torch(nn.Dropout(0.5))).forward(np.ones((4, 8)), engine=remote)
    assert_array_equal(backward(np.ones_like(y)), y[:, :8] + y[:, 8:])


def test_a_samplewise_child_with_constant_buffers_is_split(processes):
    module = nn.Linear(6, 4)
    module.register_buffer("scale", torch.ones(()))
    rows = Torch(module, call=lambda module, x: module(x) * 0 + module.scale * len(x), samplewise=True)
    with Trainer(rows, bw.MSELoss(), bw.SGD(lr=0.1), engine=processes, strategy="data") as trainer:
        assert trainer.step(X[:8], np.zeros((8, 4))) == 4**2


def test_work_in_place_reaches_no_sibling():
    y = bw.Concat(Torch(nn.ReLU(inplace=True)), bw.Identity())(x := X.copy())
    assert_array_equal(y, np.hstack([np.maximum(X, 0), X]))
    assert_array_equal(x, X)


class Keywords(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(7, 3, sparse=True), nn.Linear(3, 7, bias=False)
        self.head.weight, self.unused = self.table.weight, nn.Parameter(torch.ones(2))
        self.register_buffer("memory", torch.tensor(2))
        self.register_buffer("offset", torch.arange(3.0), persistent=False)
        self.project = lambda x: self.head(x + self.offset)

    def forward(self, ids, scale):
        scores = self.project(self.table(ids) * scale * self.memory)
        self.memory = self.memory + 1
        return {"scores": scores, "ids": ids + 1}


@pytest.mark.parametrize("training", [True, False])
def test_keywords_ties_closures_and_replaced_buffers(training):
    module, ids, scale = Keywords(), np.array([1, 5, 1]), np.full((3, 1), 2.0)
    child = Torch(module)
    y, backward = child.forward({"scale": scale, "ids": ids}, training=training)
    dx = backward({"scores": np.ones((3, 7)), "ids": None})
    assert (module.memory, module.table.weight.grad) == (3, None)

    module.memory -= 1
    (expected := module(torch.tensor(ids), own := torch.tensor(scale).float().requires_grad_()))[
        "scores"
    ].sum().backward()
    assert_allclose(y["scores"], expected["scores"].detach(), rtol=1e-6)
    assert_array_equal(y["ids"], ids + 1)
    assert dx["ids"] is None
    assert_allclose(dx["scale"], own.grad, rtol=1e-6)
    parameters = dict(child.named_parameters())
    assert list(parameters) == ["unused", "table.weight"]
    assert list(child.state_dict()) == list(module.state_dict())
    assert_allclose(parameters["table.weight"].grad, module.table.weight.grad.to_dense(), rtol=1e-6)
    assert child((ids, scale))["scores"].shape == (3, 7)


def test_recurrent_and_parametrized_modules_have_the_right_gradients():
    module = nn.ModuleList([nn.LSTM(6, 3), nn.utils.parametrizations.weight_norm(nn.Linear(3, 2))]).double()
    child = Torch(module, call=lambda module, x: module[1](module[0](x)[0]))
    child.forward(X)[1](np.ones((9, 2)))
    module[1](module[0](torch.tensor(X))[0]).sum().backward()
    assert_same_state(
        {n: p.grad for n, p in child.named_parameters()}, {n: p.grad for n, p in module.named_parameters()}
    )


def test_open_passes_and_threads_do_not_disturb_each_other():
    child, inputs = Torch(module := tower()), [X * n for n in range(1, 9)]
    with ThreadPoolExecutor(4) as pool:
        passes = list(pool.map(child.forward, inputs))
        gradients = list(pool.map(lambda own: own[1](np.ones((9, 2))), passes[::-1]))[::-1]
    for x, dx in zip(inputs, gradients, strict=True):
        module(own := torch.tensor(x, requires_grad=True)).sum().backward()
        assert_allclose(dx, own.grad)
    assert_allclose(child.own_state()["0.weight"].grad, module[0].weight.grad)


def test_children_that_share_a_module_share_its_parameters():
    module = tower()
    assert len(list(bw.Concat(Torch(module), Torch(module)).parameters())) == 4


def test_freezing_converting_cloning_and_saving(tmp_path):
    child = Torch(module := tower(nn.BatchNorm1d(5)).float())
    twin, before = child.clone(), child.state_dict()
    assert twin == child
    child.freeze().forward(X)[1](np.ones((9, 2)))
    assert_same_state(child.state_dict(), before)
    assert all(parameter.grad is None for parameter in child.parameters())

    with Trainer(child.unfreeze().astype("float64"), bw.MSELoss(), bw.SGD(lr=0.1)) as trainer:
        trainer.step(X, X[:, :2])
    assert_array_equal(module[0].weight.detach(), child.state_dict()["0.weight"], strict=True)
    assert_same_state(twin.module.state_dict(), before)

    bw.save(child, tmp_path / "model")
    with pytest.raises(bw.FormatError, match="into="):
        bw.load(tmp_path / "model")
    assert_allclose(bw.load(tmp_path / "model", into=twin)(X), child(X), rtol=1e-5)
    assert (repr(twin), child.output_shape(("N", 6))) == ("Torch(Sequential)  # 57 parameters", ("N", 2))


def test_a_checkpoint_resumes_with_the_same_draws(tmp_path):
    modules = [tower(nn.BatchNorm1d(5), nn.Dropout(0.4)) for _ in range(2)]
    with Trainer(Torch(modules[0]), bw.MSELoss(), bw.Adam(lr=0.1)) as trainer:
        trainer.step(X, X[:, :2])
        trainer.save_checkpoint(tmp_path / "checkpoint")
        trainer.step(X, X[:, :2])
    with Trainer(Torch(modules[1]), bw.MSELoss(), bw.Adam(lr=0.1)) as trainer:
        trainer.load_checkpoint(tmp_path / "checkpoint")
        trainer.step(X, X[:, :2])
    assert_same_state(modules[1].state_dict(), modules[0].state_dict(), rtol=0)


def traced(child, x):
    tracer = Tracer(training=True)
    tracer.lower(child, tracer.inputs(Signature.of([x], LEAF)))
    return tracer.graph


def test_a_program_carries_no_weights():
    graph = traced(Torch(nn.Linear(1000, 1000)), np.ones((2, 1000)))
    assert len(Shipped(graph, "the model")._pickled) < 10_000


def test_it_keeps_to_the_threads_of_its_worker(processes):
    def counts(children, engine):
        model = bw.Concat(*(calling(lambda x: x * 0 + torch.get_num_threads()) for _ in range(children)))
        return model(np.zeros((1, 1)), engine=engine)[0].tolist()

    before, later = torch.get_num_threads(), []
    with Threads(4) as four:
        assert (counts(1, four), counts(2, four), counts(5, four)) == ([4], [2, 2], [1] * 5)
    assert (counts(1, Serial()), counts(2, processes)) == ([1], [processes.threads] * 2)
    (thread := threading.Thread(target=lambda: later.append(torch.get_num_threads()))).start()
    thread.join()
    assert [torch.get_num_threads()] == later == [before]


def test_a_hook_on_a_weight_changes_its_gradient():
    module, mask = nn.Linear(6, 4).double(), torch.rand(4, 6) < 0.5
    module.weight.register_hook(lambda gradient: gradient * mask)
    y, backward = (child := Torch(module)).forward(X)
    backward(np.ones_like(y))
    assert_allclose(dict(child.named_parameters())["weight"].grad, mask.numpy() * X.sum(0))


def constrained(module, x):
    module.weight.data = module.weight.data.renorm(2, 0, 0.1)
    return module(x)


def checkpointed(module, x):
    return checkpoint(module, x, use_reentrant=False)


@pytest.mark.parametrize(
    ("make", "kind", "message"),
    [
        (lambda: Torch(bw.ReLU()), TypeError, "torch.nn.Module"),
        (lambda: Torch(tower(), device="gpu"), ValueError, "device must be"),
        (lambda: Torch(tower().bfloat16()), TypeError, "'0.weight' is torch.bfloat16"),
        (lambda: Torch(nn.LazyLinear(2)), TypeError, "called once first"),
        (lambda: calling(lambda x: (x, None)), TypeError, "has a NoneType"),
        (lambda: Torch(nn.Linear(5, 2)), RuntimeError, "raised in Torch at '0'"),
        (lambda: Torch(tower(nn.BatchNorm1d(5)), samplewise=True), RuntimeError, "changed '1."),
        (lambda: Torch(nn.Linear(6, 2), call=constrained), RuntimeError, "changed 'weight'"),
        (lambda: Torch(tower(nn.Dropout()), call=checkpointed), RuntimeError, "checkpointing"),
    ],
)
def test_errors_name_their_cause(make, kind, message):
    with pytest.raises(kind, match=message):
        y, backward = bw.Sequential(make()).forward(X)
        backward(y)

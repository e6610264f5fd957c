"""Imported modules, against PyTorch."""

import copy
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn

import containers as bw
from containers import FormatError, from_torch
from containers.graph.structures import flatten
from containers.modules.tracing import Signature, Tracer
from tests.formats.test_to_onnx import assert_matches
from tests.formats.test_torch_child import assert_same_state
from tests.formats.torch_cases import CASES, Net, ids, normal


@pytest.fixture(autouse=True)
def _torch_seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("name", CASES)
def test_outputs_gradients_and_statistics_match_at_another_batch_size(name, tmp_path):
    make, draw = CASES[name]
    module, x = make().double(), draw(5)
    bw.save(from_torch(module, draw(3)), tmp_path / "model")
    model = bw.load(tmp_path / "model")
    y, backward = model.forward(x.numpy())
    expected = flatten(module(x.requires_grad_(x.is_floating_point())))[0]
    (ours, structure), slopes = flatten(y), [torch.randn(own.shape, dtype=torch.float64) for own in expected]
    for index, (own, theirs) in enumerate(zip(ours, expected, strict=True)):
        assert_allclose(own, theirs.detach().numpy(), 1e-6, 1e-9, err_msg=f"output {index}", strict=True)

    dx = backward(structure.build(own.numpy() for own in slopes))
    sum((own * slope).sum() for own, slope in zip(expected, slopes, strict=True)).backward()
    if x.requires_grad:
        assert_allclose(dx, x.grad, 1e-6, 1e-6)
    gradients = {name: own.grad for name, own in model.named_parameters() if own.grad is not None}
    assert_same_state(
        sorted_by_name(gradients),
        sorted_by_name({n: p.grad for n, p in module.named_parameters() if p.grad is not None}),
    )
    assert_same_state(sorted_by_name(model.state_dict()), sorted_by_name(module.state_dict()))


def sorted_by_name(state):
    return dict(sorted(state.items()))


def as_tensors(state):
    return {name: torch.from_numpy(array) for name, array in state.items()}


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.norm, self.head = nn.Embedding(6, 4), nn.BatchNorm1d(4), nn.Linear(4, 6)
        self.fixed, self.mix = nn.BatchNorm1d(4).eval(), nn.Linear(4, 4)
        self.head.weight = self.table.weight
        self.mix.bias.requires_grad_(False)

    def forward(self, words, extra):
        x = self.mix(self.fixed(self.mix(self.norm(self.table(words).mean(1)))))
        x += extra
        return self.head(x)


def test_it_trains_as_the_original_and_its_state_loads_back(processes):
    original, words, extra, labels = Tied().double(), ids(8), normal(4)(8), torch.arange(8) % 6
    twin, before = copy.deepcopy(original), copy.deepcopy(original.state_dict())
    model, optimizer = from_torch(original, (words[:1], extra[:1].numpy())), torch.optim.Adam(twin.parameters(), 0.01)
    assert (type(model["head"]), model["head"].weight) == (bw.Linear, model["table"].weight)
    with bw.Trainer(model, bw.CrossEntropyLoss(), bw.Adam(lr=0.01), engine=processes, strategy="data") as trainer:
        for _ in range(3):
            optimizer.zero_grad()
            (loss := F.cross_entropy(twin(words, extra), labels)).backward()
            optimizer.step()
            assert trainer.step({"extra": extra, "words": words}, labels) == pytest.approx(loss.item(), rel=1e-9)
    assert_same_state(original.state_dict(), before)
    assert (original.training, original.fixed.training) == (True, False)
    original.load_state_dict(as_tensors(model.state_dict()))
    assert_same_state(original.state_dict(), twin.state_dict())


def with_auxiliary_head(net, x):
    x = net.norm(x)
    main = net.drop(net.main(x))
    return (main, net.auxiliary(F.dropout(x, 0.5, net.training))) if net.training else main


def test_a_module_in_eval_mode_comes_in_its_training_form():
    heads = {"main": nn.Linear(6, 500), "auxiliary": nn.Linear(6, 2)}
    module, x = (
        Net(with_auxiliary_head, norm=nn.BatchNorm1d(6), drop=nn.Dropout(0.25), **heads).eval(),
        torch.randn(8, 6),
    )
    model = from_torch(module, x.double().numpy())
    assert not module.training
    assert_allclose(model(x)[0], module(x).detach(), atol=1e-5)
    (main, auxiliary), _ = model.forward(x)
    assert ((main == 0).mean(), auxiliary.shape) == (pytest.approx(0.25, abs=0.03), (8, 2))
    assert model.state_dict()["norm.num_batches_tracked"] == 1


def stochastic_depth(net, x):
    return x * x.new_empty(x.shape[0], 1, 1, 1).bernoulli_(0.8).div_(0.8) if net.training else x


def depth_by_rounding(net, x):
    return x.div(0.8) * (0.8 + torch.rand(x.shape[0], 1, 1, 1)).floor_() if net.training else x


@pytest.mark.parametrize(
    ("module", "alike"),
    [(nn.Dropout2d(0.2), (2, 3)), (Net(stochastic_depth), (1, 2, 3)), (Net(depth_by_rounding), (1, 2, 3))],
)
def test_whole_channels_or_samples_are_dropped(module, alike):
    model, x = from_torch(module, torch.ones(2, 3, 2, 2)), np.ones((1000, 3, 2, 2), "float32")
    y = model.forward(x)[0]
    assert not np.ptp(y, alike).any()
    assert (y.max(), y.mean()) == pytest.approx((1.25, 1), abs=0.05)
    assert_allclose(model(x), x, rtol=1e-6)


def visits_of(model, x):
    tracer = Tracer(False, [])
    tracer.lower(model, tracer.inputs(Signature.of(*flatten(x))))
    return tracer.visits


def test_dicts_stay_dicts_and_forks_are_branches(tmp_path):
    class Two(nn.Module):
        def __init__(self):
            super().__init__()
            self.left, self.right = nn.Linear(3, 2), nn.Linear(4, 2)

        def forward(self, a, *, b):
            return {"sum": self.left(a) + self.right(b)}

    x = {"b": np.ones((2, 4), "float32"), "a": np.ones((2, 3), "float32")}
    model = from_torch(Two(), x)
    assert list(model(x)) == ["sum"]
    assert_array_equal(model(x)["sum"], model((x["b"], x["a"]))["sum"])
    assert {visit.origin.branch.name for visit in visits_of(model, x) if visit.origin.branch} == {"left", "right"}
    bw.to_onnx(model, tmp_path / "model.onnx", x)
    assert_matches(model, tmp_path / "model.onnx", x)


def test_one_error_lists_all_that_is_unsupported():
    module = nn.Sequential(
        nn.Conv3d(3, 3, 1),
        nn.Flatten(1, 2),
        nn.AvgPool2d(2, divisor_override=3),
        Net(lambda _, x: x.sort(1)[0].cumprod(2)),
    )
    with pytest.raises(FormatError) as caught:
        from_torch(module, torch.ones(2, 3, 2, 4, 4))
    assert str(caught.value).splitlines() == [
        "Sequential cannot be imported:",
        "  aten.conv3d: not supported (at '0: conv3d')",
        "  aten.avg_pool2d: divisor_override is not supported (at '2: avg_pool2d')",
        "  aten.sort: not supported (at '3: sort')",
        "  aten.cumprod: not supported (at '3: cumprod')",
    ]


class Reversal(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.clone())
    backward = staticmethod(lambda _, dy: -dy)


def warming_up(net, x):
    net.steps = getattr(net, "steps", 0) + 1
    return x * (1 if net.steps < 100 else 2)


def through_a_view(_, x):
    y = x * 2
    y[:, 0] += 1
    return y


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (through_a_view, "also read through another view"),
        (lambda net, x: (net.count.add_(1), x + 1)[1], "changes 'count'"),
        (lambda net, x: (setattr(net, "count", net.count + 1), x + 1)[1], "changes 'count'"),
        (lambda _, x: Reversal.apply(x), "Reversal has a backward pass of its own"),
        (lambda _, x: (x.requires_grad and x.register_hook(torch.neg), x + 1)[1], "hook on a tensor's gradient"),
        (lambda _, x: x * torch.no_grad(torch.exp)(x), "set_grad_enabled: not supported"),
        (lambda _, x: x if x.sum() > 0 else -x, r"cannot be captured.*Torch\(module\)"),
        (lambda _, x: x * 2 if x.shape[0] < 10 else x, "at most 9 rows"),
        (lambda _, x: x * 2 if x.shape[0] % 2 else x, "for 4 rows, output 0 .* differs"),
        (lambda net, x: x + 1 if net.training else x.softmax(1), "output 0 .* differs"),
        (lambda net, x: (x + 1, x * 2) if net.training else x.softmax(1), "in eval mode .* differs"),
        (lambda _, x: x * 2 if x.shape[0] > 1 else x, "for 1 row, output 0 .* differs"),
        (lambda net, x: x + 1 if net.training else (x + 1).clamp(-99, 99), "eval mode differ by Clamp"),
        (lambda net, x: x + 0 if net.training else x.nan_to_num(), "eval mode differ by NanToNum"),
        (lambda net, x: x * 2 if net.training and random.random() < 1e-9 else x + 0, "random numbers"),
        (lambda net, x: x * 2 if net.training and np.random.rand() < 1e-9 else x + 0, "random numbers"),
        (warming_up, "changes 'steps' with every pass"),
        (lambda _, x: x.bfloat16().float(), "cannot hold torch.bfloat16"),
    ],
)
def test_it_never_gives_a_different_model(function, message):
    with pytest.raises(FormatError, match=message):
        from_torch(Net(function, count=nn.Buffer(torch.zeros(()))), torch.randn(3, 4))


def test_a_fixed_batch_is_reported():
    module = Net(lambda _, x: x.view(len(x), -1))
    with pytest.raises(FormatError, match=r"fixes its batch size, as len\(x\)"):
        from_torch(module, torch.ones(1, 2, 2))
    with pytest.warns(UserWarning, match="takes only 3 rows"):
        from_torch(module, torch.ones(3, 2, 2))


def test_a_tuple_of_one_is_one_argument_and_squeezing_spares_the_batch():
    module, x = Net(lambda net, x: net.head(x).squeeze(), head=nn.Linear(4, 1)), torch.randn(1, 4)
    assert_allclose(from_torch(module, (x,))(x), module(x).detach()[None], 1e-5, strict=True)


class KeepsItsNorm(nn.Sequential):
    def train(self, mode=True):
        super().train(mode)
        self[0].eval()
        return self


@pytest.mark.parametrize("bring", [from_torch, lambda module, _: bw.Torch(module)], ids=["imported", "child"])
def test_parts_stay_in_eval_mode(bring):
    module, x = KeepsItsNorm(nn.BatchNorm1d(4), nn.BatchNorm1d(4).eval(), nn.BatchNorm1d(4)), torch.randn(5, 4)
    (model := bring(module, x)).forward(x)
    assert [model.state_dict()[f"{n}.num_batches_tracked"] for n in range(3)] == [0, 0, 1]


def test_an_index_beyond_its_own_axis_is_refused():
    model = from_torch(Net(lambda _, x, at: x.gather(1, at)), (torch.ones(2, 4), torch.zeros(2, 1).long()))
    with pytest.raises(ValueError, match="index 5 is out of range"):
        model((np.ones((2, 4)), np.array([[5], [1]])))


def test_log1p_keeps_small_numbers():
    x = torch.tensor([[1e-9, -3e-7, 1e-4, -0.7, -1, 50, torch.inf]]).repeat(2, 1)
    assert_allclose(from_torch(Net(lambda _, x: x.log1p()), torch.rand(2, 7))(x), x.log1p(), 1e-6)

"""Holds a module against its PyTorch twin.

Both are made from one description, a function of a namespace:

    check(lambda nn: nn.Sequential(nn.Linear(3, 4), nn.ReLU()), normal(5, 3))

A layer that PyTorch has under the same name needs nothing here. Any other gets a twin in `torch_nn`.
"""

import functools
from collections import OrderedDict
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map

import containers
from tests.modules.support import TOLERANCE, assert_close, assert_states_close

torch.set_num_threads(1)

every_dtype = pytest.mark.parametrize("dtype", ["float32", "float64"])


def every_mode(test):
    return every_dtype(pytest.mark.parametrize("training", [True, False], ids=["training", "inference"])(test))


class TorchConcat(torch.nn.Sequential):
    def __init__(self, *children, axis=1):
        super().__init__(*children)
        self.axis = axis

    def forward(self, x):
        return torch.cat([child(x) for child in self], self.axis)


class TorchTowers(torch.nn.Sequential):
    def __init__(self, *children, merge=None):
        super().__init__(*[OrderedDict(child) if isinstance(child, dict) else child for child in children])
        vars(self)["merge"] = merge  # not as a child

    def forward(self, x):
        inputs = [x[name] for name in self._modules] if isinstance(x, dict) else x
        outputs = tuple(child(part) for child, part in zip(self, inputs, strict=True))
        return outputs if self.merge is None else self.merge(outputs)


class TorchConcatenate(torch.nn.Module):
    def __init__(self, axis=1):
        super().__init__()
        self.axis = axis

    def forward(self, x):
        return torch.cat(list(x.values() if isinstance(x, dict) else x), self.axis)


class TorchPermute(torch.nn.Module):
    def __init__(self, *dims):
        super().__init__()
        self.dims = dims

    def forward(self, x):
        return x.permute(*self.dims)


class TorchEmbedding(torch.nn.Embedding):
    def forward(self, ids):
        return super().forward(ids.long())


class TorchEmbeddingBag(torch.nn.EmbeddingBag):
    def forward(self, x):
        return super().forward(*[part.long() for part in tree_leaves(x)])


class TorchBranches(TorchTowers):
    def forward(self, x):
        return super().forward([x] * len(self))


class TorchMap(TorchTowers):
    def forward(self, x):
        outputs = tree_map(self[0], x)
        return outputs if self.merge is None else self.merge(tree_leaves(outputs))


class TorchDepthConcat(TorchConcat):
    def forward(self, x):
        parts = [child(x) for child in self]
        shapes = np.array([part.shape for part in parts])
        gaps = shapes.max(0) - shapes
        gaps[:, self.axis] = 0
        margins = [[side for gap in own[::-1] for side in (gap // 2, gap - gap // 2)] for own in gaps.tolist()]
        return torch.cat(list(map(torch.nn.functional.pad, parts, margins, strict=True)), self.axis)


class TorchAttention(torch.nn.MultiheadAttention):
    def __init__(self, *arguments, is_causal=False, **options):
        super().__init__(*arguments, **options)
        self.is_causal = is_causal

    def forward(self, x):
        parts = x if isinstance(x, tuple) else (x, x, x)
        lengths = [part.shape[int(self.batch_first)] for part in parts[:2]]
        future = torch.ones(lengths, dtype=torch.bool).triu(1) if self.is_causal else None
        return super().forward(*parts, attn_mask=future)[0]


class TorchFunction(torch.nn.Module):
    def __init__(self, function, *arguments, **options):
        super().__init__()
        self.forward = lambda x: function(x, *arguments, **options)


def _merge(function):
    return lambda: TorchFunction(lambda x: function(torch.stack(torch.broadcast_tensors(*x)), 0))


def _dot(x, axis=-1, normalize=False):
    a, b = [torch.nn.functional.normalize(part, dim=axis) if normalize else part for part in x]
    return (a * b).sum(axis, keepdim=True)


def _reshape(x, *shape):
    return x.reshape([size or x.shape[axis] for axis, size in enumerate(shape)])


torch_nn = SimpleNamespace(
    **vars(torch.nn)
    | {"Embedding": TorchEmbedding, "EmbeddingBag": TorchEmbeddingBag, "MultiheadAttention": TorchAttention},
    Add=_merge(torch.sum),
    Average=_merge(torch.mean),
    Maximum=_merge(torch.amax),
    Minimum=_merge(torch.amin),
    Multiply=_merge(torch.prod),
    Subtract=lambda: TorchFunction(lambda x: torch.sub(*x)),
    Divide=lambda: TorchFunction(lambda x: torch.div(*x)),
    Dot=functools.partial(TorchFunction, _dot),
    Stack=lambda axis=1: TorchFunction(torch.stack, axis),
    Normalize=functools.partial(TorchFunction, torch.nn.functional.normalize),
    Reshape=functools.partial(TorchFunction, _reshape),
    Branches=TorchBranches,
    DepthConcat=TorchDepthConcat,
    Map=TorchMap,
    Concat=TorchConcat,
    Concatenate=TorchConcatenate,
    Permute=TorchPermute,
    Towers=TorchTowers,
    SGD=torch.optim.SGD,
    Adam=torch.optim.Adam,
    Adagrad=torch.optim.Adagrad,
)


def twins(build, dtype="float64"):
    """Our module in `dtype`, and PyTorch's with the same numbers in float64, so that all rounding is ours."""
    torch.manual_seed(0)
    ours, theirs = build(containers).astype(dtype), build(torch_nn)
    for tensor in theirs.state_dict().values():
        if tensor.is_floating_point() and tensor.unique().numel() == 1:  # ones and zeros would hide mistakes
            tensor += torch.rand_like(tensor) / 2
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs.double()


def tensor_of(array):
    tensor = torch.tensor(array)
    return tensor.double().requires_grad_() if tensor.is_floating_point() else tensor


def state_of(twin):
    return {name: tensor.numpy().copy() for name, tensor in twin.state_dict().items()}


def check(build, x, dtype="float64", training=True, engine=None, *, prepare=None, passes=1):
    """Compare the output, all gradients and the state after each pass, and return our module.

    `x` is an array, or a tuple, list or dict of them; its floats are cast to `dtype`. `prepare(ours, theirs)` may
    change the twins first. Gradients add up over the `passes`, each of which scales the floats differently.
    """
    ours, theirs = twins(build, dtype)
    theirs.train(training)
    if prepare:
        prepare(ours, theirs)
    for number in range(1, passes + 1):
        _check_pass(ours, theirs, _scaled(x, number, dtype), np.dtype(dtype), training, engine)
    return ours


def check_formula(ours, arrays, dtype="float64", theirs=None, engine=None):
    """`check` for a function of symbols with an unknown batch. It serves for tensors too, unless `theirs` is given."""

    def build(nn):
        if nn is torch_nn:
            return TorchFunction(lambda x: (theirs or ours)(*x))
        inputs = tuple(nn.Input((None, *x.shape[1:]) if x.ndim > 1 and len(x) > 1 else x.shape, dtype) for x in arrays)
        return nn.Model(inputs, ours(*inputs))

    return check(build, tuple(arrays), dtype, engine=engine)


def _scaled(x, factor, dtype):
    return tree_map(lambda leaf: (leaf * factor).astype(dtype) if leaf.dtype.kind == "f" else leaf, x)


def _check_pass(ours, theirs, x, dtype, training, engine):
    def compare(name, actual, expected):
        for array, tensor in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
            if tensor is None:
                assert array is None, f"{name} should be None"
                continue
            wanted = tensor.detach().to_dense().numpy()
            assert array is not None, f"{name} is None"
            assert array.dtype == (dtype if tensor.is_floating_point() else wanted.dtype), f"{name} is {array.dtype}"
            assert_close(array, wanted, TOLERANCE[dtype.name], name)

    random, tensors = np.random.default_rng(1), tree_map(tensor_of, x)
    expected = theirs(tensors)
    dy = tree_map(lambda tensor: random.standard_normal(tuple(tensor.shape)).astype(dtype), expected)
    pairs = zip(tree_leaves(expected), tree_leaves(dy), strict=True)
    sum((tensor * torch.tensor(slope)).sum() for tensor, slope in pairs).backward()

    if not training:
        compare("the output of a call", ours(x, engine=engine), expected)
    y, backward = ours.forward(x, training=training, engine=engine)
    compare("the output", y, expected)
    compare("the input's gradient", backward(dy), tree_map(lambda tensor: tensor.grad, tensors))
    parameters, twin_parameters = dict(ours.named_parameters()), dict(theirs.named_parameters())
    assert list(parameters) == list(twin_parameters), f"{list(parameters)} against {list(twin_parameters)}"
    for name, parameter in parameters.items():
        compare(f"the gradient of {name}", parameter.grad, twin_parameters[name].grad)
    assert_states_close(ours.state_dict(), state_of(theirs), TOLERANCE[dtype.name])


def train_twin(twin, loss, optimizer, batches):
    """One step for each batch. Returns the losses."""
    losses = []
    for x, y in batches:
        optimizer.zero_grad()
        value = loss(twin(tree_map(tensor_of, x)), tensor_of(y))
        value.backward()
        optimizer.step()
        losses.append(value.item())
    return losses

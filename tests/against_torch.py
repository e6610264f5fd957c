"""Holds a module against its PyTorch twin.

Both are made from one description, a function of a namespace:

    check(lambda nn: nn.Sequential(nn.Linear(3, 4), nn.ReLU()), normal(5, 3))

A layer that PyTorch has under the same name needs nothing here. Any other gets a twin in `torch_nn`.
"""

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


torch_nn = SimpleNamespace(
    **vars(torch.nn) | {"Embedding": TorchEmbedding},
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

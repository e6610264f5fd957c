"""Files from PyTorch's own exporters train as their modules do."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

import containers as bw
from tests.formats.onnx_support import imported, model_of, node
from tests.formats.torch_cases import Net

pytestmark = pytest.mark.filterwarnings("ignore")  # the exporters' own


def twice(module):
    return Net(lambda net, x: net.shared(x) * net.shared(x * x), shared=module)


def assert_trains_alike(module, x, path, **options):
    torch.onnx.export(module.eval(), (x,), path, opset_version=20, **options)
    model, optimizer, target = bw.from_onnx(path), torch.optim.SGD(module.parameters(), 0.2), torch.randn(x.shape)
    module.train()
    with bw.Trainer(model, bw.MSELoss(), bw.SGD(lr=0.2)) as trainer:
        for _ in range(3):
            optimizer.zero_grad()
            (loss := nn.functional.mse_loss(module(x), target)).backward()
            optimizer.step()
            assert trainer.step(x, target) == pytest.approx(loss.item(), rel=1e-4)
    assert_allclose(model(x), module.eval()(x).detach(), atol=1e-4)


@pytest.mark.parametrize("dynamo", [False, True])
def test_weights_that_start_equal_are_not_tied(dynamo, tmp_path):
    torch.manual_seed(0)
    module = nn.Sequential(nn.BatchNorm1d(4), nn.LayerNorm(4), nn.Tanh(), twice(nn.LayerNorm(4)), nn.BatchNorm1d(4))
    assert_trains_alike(module, torch.randn(6, 4), tmp_path / "model.onnx", dynamo=dynamo)


def test_ties_stay_and_norms_without_weights_get_none(tmp_path):
    torch.manual_seed(0)
    first, last = nn.Conv1d(4, 4, 1), nn.Conv1d(4, 4, 1)
    last.weight = first.weight
    module = nn.Sequential(first, nn.GroupNorm(2, 4), last, nn.LayerNorm(5, elementwise_affine=False))
    assert_trains_alike(
        module.append(nn.InstanceNorm1d(4)), torch.randn(6, 4, 5), tmp_path / "model.onnx", dynamo=False
    )


def test_the_length_of_zeros_has_no_gradient(tmp_path):
    model = imported(model_of([node("ReduceL2", "x", "y", axes=[1])], {"x": ["N", 2]}), tmp_path)
    y, backward = model.forward(np.array([[0, 0], [3, 4]], "float32"))
    assert_allclose(backward(np.ones_like(y)), [[0, 0], [0.6, 0.8]], 1e-6)

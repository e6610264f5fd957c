"""`Torch` children on other devices than the CPU."""

import numpy as np
import pytest
import torch
from torch import nn

import containers as bw
from containers import Torch, Trainer
from parallel import CapacityError
from tests.formats.test_torch_child import X, assert_same_state, tower, traced


def test_state_may_be_given_as_tensors():
    child = Torch(module := tower(nn.BatchNorm1d(5)))
    code = traced(child, X).nodes[0].op.code
    state = [torch.tensor(vars(child)[name].data) for name in (*code.parameters, *code.buffers)]
    y, residual, buffers = code.run(np.array(0), *state, X)
    residual.backward(np.ones_like(y))
    module(torch.tensor(X)).sum().backward()
    torch.testing.assert_close(list(residual.context.gradients.values()), [p.grad for p in module.parameters()])
    torch.testing.assert_close(buffers, list(module.buffers()))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_on_a_gpu_it_trains_as_on_the_cpu():
    def trained(device):
        torch.manual_seed(0)
        module, before = tower(nn.Dropout(0.3)), torch.cuda.get_rng_state()
        child = Torch(module, device, lambda module, x: module(x) * (x.device.type == device), samplewise=True)
        with Trainer(child, bw.MSELoss(), bw.Adam(lr=0.01)) as trainer:
            for _ in range(3):
                trainer.step(X, X[:, :2])
        assert torch.equal(before, torch.cuda.get_rng_state())
        return module.state_dict()

    assert_same_state(trained("cuda"), trained("cpu"))


def test_a_missing_gpu_is_named_but_shapes_need_none():
    child = Torch(tower(), device="cuda:99")
    assert child.output_shape(("N", 6)) == ("N", 2)
    assert traced(child, X).nodes[0].op.code.layer.device == "cuda:99"
    with pytest.raises(CapacityError, match="cuda:99"):
        child(X)

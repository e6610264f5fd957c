"""What only a real GPU can show: PyTorch's fused kernels, its memory, and workers that have to find it."""

import copy
import os
import signal
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

import containers as bw
from containers import Torch, Trainer
from parallel import Processes
from tests.formats.test_torch_child import LABELS, X, assert_same_state, tower
from tests.scripting import run_script

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
    pytest.mark.filterwarnings("error:RNN module weights"),
]


class SelfPacking(nn.LSTM):
    def forward(self, x):
        self.flatten_parameters()
        return super().forward(x)


SERIES = np.random.default_rng(0).normal(size=(9, 5, 16))
FUSED = {
    "self-packing": lambda dropout: SelfPacking(16, 16, 2, batch_first=True, dropout=dropout),
    "lstm": lambda dropout: nn.LSTM(16, 16, 2, batch_first=True, dropout=dropout),
    "gru": lambda dropout: nn.GRU(16, 8, 2, batch_first=True, dropout=dropout, bidirectional=True),
    "attention": lambda dropout: nn.TransformerEncoderLayer(16, 2, 32, dropout, batch_first=True),
    "convolution": lambda dropout: nn.Sequential(nn.Conv1d(5, 5, 3, padding=1), nn.BatchNorm1d(5), nn.Dropout(dropout)),
}


def last_output(module, x):
    y = module(x)
    return (y[0] if isinstance(y, tuple) else y)[:, -1]


def test_it_trains_as_on_the_cpu():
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


@pytest.mark.parametrize("make", FUSED.values(), ids=FUSED)
def test_fused_kernels_train_and_infer_as_on_the_cpu(make):
    def results(device):
        torch.manual_seed(0)
        child = Torch(make(0).double(), device, last_output)
        with Trainer(child, bw.CrossEntropyLoss(), bw.SGD(lr=0.1, momentum=0.9)) as trainer:
            found = {"losses": [trainer.step(SERIES, LABELS) for _ in range(3)], "held": child(SERIES)}
        y, backward = child.forward(SERIES)
        return found | {"y": y, "dx": backward(y), "home": child(SERIES)} | child.state_dict()

    assert_same_state(results("cuda"), results("cpu"))


@pytest.mark.parametrize("make", FUSED.values(), ids=FUSED)
def test_dropout_in_fused_kernels_is_keyed(make):
    def losses(seed):
        torch.manual_seed(0)
        child = Torch(make(0.5), "cuda", last_output)
        torch.cuda.seed()
        before = torch.cuda.get_rng_state()
        with Trainer(child, bw.CrossEntropyLoss(), bw.SGD(lr=0), seed=seed) as trainer:
            found = [trainer.step(SERIES, LABELS) for _ in range(3)]
        assert torch.equal(before, torch.cuda.get_rng_state())
        return found

    assert losses(0) == losses(0)
    assert len({*losses(0), *losses(1)}) == 6


def test_an_encoder_with_ids_a_mask_and_constant_buffers_trains_as_on_the_cpu():
    from transformers import BertConfig, BertModel

    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = BertConfig(vocab_size=45, hidden_dropout_prob=0, attention_probs_dropout_prob=0, **sizes)
    tokens = {"input_ids": np.arange(45).reshape(9, 5), "attention_mask": np.tri(9, 5, dtype=int)}

    def trained(device):
        torch.manual_seed(0)
        child = Torch(BertModel(config).double(), device, lambda encoder, x: encoder(**x).pooler_output)
        with Trainer(child, bw.CrossEntropyLoss(), bw.SGD(lr=0.1)) as trainer:
            return {"losses": [trainer.step(tokens, LABELS) for _ in range(3)], **child.state_dict()}

    assert_same_state(trained("cuda"), trained("cpu"))


def test_state_takes_the_gpus_memory_only_while_a_trainer_holds_it():
    def allocated():
        torch._C._cuda_clearCublasWorkspaces()
        return torch.cuda.memory_allocated() / 2**24

    before, x = allocated(), np.ones((2, 2048), "float32")
    with Trainer(Torch(nn.Linear(2048, 2048), "cuda"), bw.MSELoss(), bw.Adam()) as trainer:
        for _ in range(5):
            trainer.step(x, x)
        assert 3 <= allocated() - before < 4.1  # the weights and two moments, and at most one gradient
    assert allocated() - before < 0.1


def test_a_module_that_is_on_the_gpu_already_is_taken():
    module = tower(nn.BatchNorm1d(5)).eval()
    expected, x = module(torch.tensor(X)).detach(), torch.tensor(X).cuda()
    assert_allclose(Torch(copy.deepcopy(module).cuda(), "cuda")(X), expected)
    assert_allclose(bw.from_torch(module.cuda(), x)(X), expected)
    assert module[0].weight.is_cuda


def two_towers(device, engine=None, after_three=bool):
    """A table beside an encoder on `device`."""
    torch.manual_seed(0), bw.manual_seed(0)
    encoder = Torch(tower(nn.BatchNorm1d(5)), device, lambda module, x: module(x) * (x.device.type == device))
    model = bw.Towers(bw.Embedding(9, 2), encoder, merge=bw.Concatenate()).astype("float64")
    x = np.arange(9), X
    first = model(x, engine=engine)
    with Trainer(model, bw.CrossEntropyLoss(), bw.Adam(lr=0.01, eps=1e-4), engine=engine, strategy="branch") as trainer:
        for step in range(6):
            trainer.step(x, LABELS)
            if step == 2:
                after_three(trainer)
    return {"first": first, **model.state_dict()}


def test_a_killed_worker_takes_nothing_with_it(caplog):
    def kill(trainer):
        os.kill(next(own.pid for own in trainer.explain().workers if "1" in own.modules), signal.SIGKILL)

    with Processes(workers=2) as engine:
        assert_same_state(two_towers("cuda", engine, kill), two_towers("cpu"))
    assert len(caplog.records) == 1


def test_on_ray_a_worker_has_the_gpu_that_was_reserved_and_no_other(tmp_path):
    source = """
        import parallel, pytest
        from tests.formats.test_torch_cuda import assert_same_state, two_towers

        with parallel.Ray("local", workers=1, gpus=1) as engine:
            assert_same_state(two_towers("cuda", engine), two_towers("cpu"))
        with parallel.Ray("local", workers=1) as engine, pytest.raises(parallel.CapacityError, match="gpus="):
            two_towers("cuda", engine)
    """
    run_script(tmp_path, source, PYTHONPATH=os.pathsep.join(sys.path))

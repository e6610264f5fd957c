"""`Torch` children on other devices than the CPU."""

import numpy as np
import pytest
import torch
from torch import nn

import containers as bw
from containers import Torch, Trainer
from containers.ops import devices
from parallel import CapacityError
from tests.formats.test_torch_child import LABELS, X, assert_same_state, tower
from tests.modules.support import raises
from tests.scripting import run_script


def trained_on(device, optimizer, engine=None, folder=None, **settings):
    """A child with buffers, one that is used twice, and one that is frozen in part, beside layers of ours."""
    torch.manual_seed(0), bw.manual_seed(0)
    children = [Torch(tower(nn.BatchNorm1d(5))), Torch(tower(nn.Dropout(0.3)), samplewise=True), Torch(tower())]
    children[2].own_state()["0.bias"].requires_grad = False
    for child in children:
        child.device = device
    twice = bw.Sequential(bw.Linear(6, 6), children[1])
    model = bw.Sequential(bw.Concat(*children, twice, bw.Linear(6, 2)), bw.Linear(10, 4)).astype("float64")
    with Trainer(model, bw.CrossEntropyLoss(), optimizer, engine=engine, **settings) as trainer:
        for step in range(7):
            trainer.step(X, LABELS)
            if step == 2:
                model.load_state_dict({"0.0.0.bias": np.arange(5)}, strict=False)
                folder and trainer.save_checkpoint(folder)
        folder and trainer.load_checkpoint(folder)
        trainer.step(X, LABELS)
        output = model(X)
    return {"output": output, **model.state_dict(), **children[0].module.state_dict()}


OPTIMIZERS = {
    "sgd": lambda: bw.SGD(lr=0.05, momentum=0.9, nesterov=True, weight_decay=0.01),
    "adamw": lambda: bw.AdamW(lr=0.01, eps=1e-4),
    "adagrad": lambda: bw.Adagrad(lr=0.01, eps=1e-4),
    "rmsprop": lambda: bw.RMSprop(lr=0.01, centered=True, momentum=0.5, eps=1e-4),
}
STAND_IN = "cpu:0"  # a device to Branchwise, and the CPU to PyTorch
DEVICES = [
    STAND_IN,
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")),
]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("optimizer", OPTIMIZERS.values(), ids=OPTIMIZERS)
@pytest.mark.parametrize("settings", [{}, {"accumulate": 2, "clip_grad_norm": 0.1}], ids=["plain", "accumulating"])
def test_state_on_a_device_trains_as_on_the_host(device, optimizer, settings, tmp_path, monkeypatch):
    expected = trained_on("cpu", optimizer(), folder=tmp_path, **settings)
    with monkeypatch.context() as patched:
        patched.delattr(torch.Tensor, "__array__")  # which only works on the CPU
        found = trained_on(device, optimizer(), folder=tmp_path, **settings)
    assert_same_state(found, expected)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("strategy", ["auto", "branch", "data"])
def test_state_on_a_device_among_several_workers(device, strategy, processes):
    found = trained_on(device, OPTIMIZERS["sgd"](), processes, strategy=strategy, clip_grad_norm=0.1)
    assert_same_state(found, trained_on("cpu", OPTIMIZERS["sgd"](), clip_grad_norm=0.1))


def test_no_weight_or_gradient_crosses_in_a_step(monkeypatch):
    crossed, (child := Torch(tower())).device = [], STAND_IN
    for name in "upload", "download":
        plain = getattr(devices, name)
        monkeypatch.setattr(devices, name, lambda *own, plain=plain: crossed.append(own) or plain(*own))
    with Trainer(child, bw.MSELoss(), bw.Adam(), clip_grad_norm=1) as trainer:
        before = child.state_dict()["0.weight"]
        trainer.step(X, X[:, :2])
        assert len(crossed) == 4 * 3  # each parameter, and two slots
        trainer.step(X, X[:, :2])
        assert len(crossed) == 4 * 3
        assert np.array_equal(child.own_state()["0.weight"].storage(), before)
    assert not np.array_equal(child.state_dict()["0.weight"], before)


def test_a_trainer_without_the_gpu_refuses_the_child(engine):
    model = bw.Concat(bw.Linear(6, 2), Torch(tower(), device="cuda:99"))
    with Trainer(model, bw.MSELoss(), bw.SGD(), engine=engine) as trainer, raises(CapacityError, "'1'", "cuda:99"):
        trainer.step(X, X[:, :4])


def test_on_ray_the_child_goes_to_the_node_with_the_gpu(tmp_path):
    source = """
        import os, pathlib, tempfile
        from parallel.ray_connection import quiet_home
        with tempfile.TemporaryDirectory(prefix="bw") as folder:
            os.environ.update(quiet_home(pathlib.Path(folder)), RAY_TMPDIR=folder)
            import numpy as np, torch, containers as nn, parallel
            from ray.cluster_utils import Cluster
            cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False})
            cluster.add_node(num_cpus=1, num_gpus=1)

            def pretend(site):
                from containers.runtime import resident
                resident.has_device = lambda _: os.environ["CUDA_VISIBLE_DEVICES"] == "0"

            def seeing(_, x):
                return x * (os.environ.get("CUDA_VISIBLE_DEVICES") == "0")

            (child := nn.Torch(torch.nn.Identity(), call=seeing)).device = "cpu:0"
            model, x = nn.Concat(child, nn.Linear(1, 1)), np.ones((1, 1))
            with parallel.Ray(cluster.address, gpus=1) as engine:
                engine.host(pretend)
                found = [engine.workers, model(x, engine=engine)[0, 0]]
                with nn.Trainer(model, nn.MSELoss(), nn.SGD(), engine=engine) as trainer:
                    found += [trainer.predict(x)[0, 0], "0" in trainer.explain().workers[1].modules]
            cluster.shutdown()
        print("found", *found)
    """
    assert "found 2 1.0 1.0 True" in run_script(tmp_path, source).stdout


def test_a_missing_gpu_is_named_but_shapes_need_none():
    child = Torch(tower(), device="cuda:99")
    assert child.output_shape(("N", 6)) == ("N", 2)
    with pytest.raises(CapacityError, match="cuda:99"):
        child(X)

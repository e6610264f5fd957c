"""The benchmark's models, written in PyTorch and imported, become the programs of those written natively."""

import json
from collections import Counter

import numpy as np
import pytest
import torch

import containers as nn
from containers.runtime import resident
from containers.runtime.program import Program
from scripts.benchmarks import description
from scripts.benchmarks.contenders.torch_layers import PLAIN
from scripts.benchmarks.models import MODELS, cbr, on_images, recommender
from tests.formats.test_to_onnx import assert_matches
from tests.scripts.programs import output_of

CASES = MODELS | {"recommender": recommender(rows=512, tables=[1000] * 26, width=32, floats=13, hidden=256)}


def step_of(model, case, monkeypatch):
    """The first loss, and what the program for it runs: each operation with its shapes, and its memory."""
    programs, random = [], np.random.default_rng(0)
    monkeypatch.setattr(resident, "Program", lambda *given: programs.append(Program(*given)) or programs[-1])
    with nn.Trainer(model, nn.CrossEntropyLoss(), getattr(nn, case.optimizer)(lr=case.lr)) as trainer:
        loss = trainer.step(case.batch(random), case.labels(random))
    [program] = programs
    work = Counter((type(node.op).__name__, *(y.shape for y in node.outputs)) for node in program.row_of)
    return loss, work, (len(program.acts), program.arena_bytes)


def assert_alike(imported, native, case, monkeypatch):
    (loss, *program), (native_loss, *native_program) = (step_of(own, case, monkeypatch) for own in (imported, native))
    assert loss == pytest.approx(native_loss, rel=1e-6)
    assert program == native_program


@pytest.mark.parametrize("name", CASES)
def test_the_program_is_the_native_one_and_the_export_matches(name, monkeypatch, tmp_path):
    case, random = CASES[name], np.random.default_rng(0)
    torch.manual_seed(0)
    module, native = case.model.build(PLAIN), case.model.build(nn)
    native.load_state_dict(module.state_dict())
    two_rows = description.Case(case.model, 2, case.inputs).batch(random)
    assert_alike(imported := nn.from_torch(module, two_rows), native, case, monkeypatch)
    nn.to_onnx(imported, tmp_path / "model.onnx", two_rows)
    assert_matches(imported, tmp_path / "model.onnx", case.batch(random))


def test_a_list_of_features_that_is_joined_again_and_again_is_a_chain_of_concats(monkeypatch):
    d, shape = description.nn, (8, 3, 8, 8)
    layers = [d.Sequential(d.BatchNorm2d(16 * n), d.ReLU(), d.Conv2d(16 * n, 16, 3, padding=1)) for n in range(1, 5)]
    case = on_images(shape, [cbr(3, 16, 3), d.DenseBlock(*layers)], 80)
    chain = on_images(shape, [cbr(3, 16, 3), *(d.Concat(d.Identity(), layer) for layer in layers)], 80)
    module, native = case.model.build(PLAIN), chain.model.build(nn)
    native.load_state_dict(dict(zip(native.state_dict(), module.state_dict().values(), strict=True)))
    assert_alike(nn.from_torch(module, torch.ones(shape)), native, case, monkeypatch)


def test_the_imports_suite_compares_with_the_native_model(tmp_path):
    options = "--suites imports --models text --rounds 1 --seconds 0.001"
    output_of("-m", "scripts.benchmarks", *options.split(), "--json", tmp_path / "results.json")
    [row] = json.loads((tmp_path / "results.json").read_text())["suites"]["imports"]["rows"].values()
    assert row["ratio"] == row["native"] / row["branchwise"]

"""Published models, if `python scripts/fetch_models.py` has put them in the cache."""

from pathlib import Path

import pytest
import torch
from huggingface_hub import try_to_load_from_cache
from numpy.testing import assert_allclose

import containers as nn
from scripts.fetch_models import MINILM, RESNET
from tests.formats.test_to_onnx import assert_matches
from tests.scripts.programs import output_of
from tests.scripts.test_examples import held_out


def folder_of(name):
    if not isinstance(weights := try_to_load_from_cache(name, "model.safetensors"), str):
        pytest.skip(f"{name} is not cached; run python scripts/fetch_models.py")
    return Path(weights).parent


def test_resnet_50_matches_and_fine_tunes_as_in_pytorch():
    folder = folder_of(RESNET)
    from transformers import ResNetForImageClassification

    torch.manual_seed(0)
    module, images = ResNetForImageClassification.from_pretrained(folder), torch.randn(6, 4, 3, 64, 64)
    assert_allclose(nn.from_torch(module, images[5, :1])(images[0]), module(images[0]).logits.detach(), atol=2e-4)

    # In float32, PyTorch's own losses are a percent off these within five steps.
    model, images = nn.from_torch(module.double(), images[5].double()), images[:5].double()
    optimizer = torch.optim.SGD(module.train().parameters(), lr=0.001, momentum=0.9)
    with nn.Trainer(model, nn.CrossEntropyLoss(), nn.SGD(lr=0.001, momentum=0.9)) as trainer:
        for x, labels in zip(images, torch.randint(1000, (5, 4)), strict=True):
            optimizer.zero_grad()
            (loss := module(x, labels=labels).loss).backward()
            optimizer.step()
            assert trainer.step(x, labels) == pytest.approx(loss.item(), rel=1e-6)
    for name, array in model.state_dict().items():
        assert_allclose(array, module.state_dict()[name], 1e-5, 1e-7, err_msg=name)


def test_minilm_is_imported_and_exported(tmp_path):
    folder = folder_of(MINILM)
    from transformers import AutoModel, AutoTokenizer

    module, texts = AutoModel.from_pretrained(folder), ["a red sofa", "bikes", "where is my parcel?", "a", "tea cup"]
    tokens = dict(AutoTokenizer.from_pretrained(folder)(texts, padding=True, return_tensors="pt"))
    model = nn.from_torch(module, {name: own[:2] for name, own in tokens.items()})
    for ours, theirs in zip(model(tokens), module(**tokens).values(), strict=True):
        assert_allclose(ours, theirs.detach(), atol=2e-5)
    nn.to_onnx(model, tmp_path / "model.onnx")
    assert_matches(model, tmp_path / "model.onnx", {name: own.numpy() for name, own in tokens.items()})


def test_the_text_tower_matches_words_that_training_never_saw():
    output = output_of("scripts/examples/text_towers.py", "--encoder", folder_of(MINILM), "--epochs", 3)
    [[accuracy, chance]] = held_out(output)
    assert accuracy > 10 * chance
    assert 0 < float(output.split()[-1]) < 0.01

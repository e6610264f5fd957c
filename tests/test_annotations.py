"""A script's annotations may name what only a type checker imports, and what only the script defines."""

import numpy as np
import pytest
import torch

import containers as nn
from parallel import Fingerprint
from parallel.errors import Failure

SCRIPT = """
import abc
import dataclasses
from typing import TYPE_CHECKING

import torch

import containers as nn

if TYPE_CHECKING:
    from elsewhere import Context, Rows

type Gain = float

@dataclasses.dataclass
class Options:
    gain: Gain
    example: Rows | None = None

class Scale(nn.Layer, abc.ABC):
    options: Options

    def __init__(self, gain: Gain):
        self.options = Options(gain)

    def compute(self, x: Rows, context: Context) -> Rows:
        return self.options.gain * x, None.__eq__

class Triple(torch.nn.Module):
    def __init__(self):
        super().__init__()
        factor = 3

        def scaled(x: Rows) -> Rows:
            return factor * x

        self.scaled = scaled

    def forward(self, x: Rows) -> Rows:
        return self.scaled(x)

class Refusal(LookupError):
    def __init__(self, reason: Context):
        super().__init__(reason)

def halved(x: Rows, y: Rows) -> tuple[Rows, Rows]:
    return x / 2, y
"""
ONES = np.ones((2, 1), "float32")


@pytest.fixture
def script():
    exec(SCRIPT, names := {"__name__": "__main__"})
    return names


def test_layers_reach_the_workers(script, remote):
    model = nn.Concat(script["Scale"](2), nn.Torch(script["Triple"]()))
    assert model(ONES, engine=remote).tolist() == [[2, 3]] * 2


def test_an_exception_arrives_as_its_own_type(script):
    assert type(Failure(script["Refusal"]("not today")).exception()) is script["Refusal"]


def test_a_layer_that_has_not_changed_keeps_its_fingerprint(script):
    layer = script["Scale"](2)
    fingerprint = Fingerprint([layer])
    assert list(type(layer).__annotations__) == ["options"]
    assert not fingerprint.is_outdated()


def test_a_transform_is_called(script):
    with nn.Trainer(nn.Linear(1, 1, bias=False), nn.MSELoss(), nn.SGD(lr=0)) as trainer:
        trainer.model.load_state_dict({"weight": torch.ones(1, 1)})
        assert trainer.fit((ONES, ONES), epochs=1, batch_size=2, transform=script["halved"])["loss"] == [0.25]

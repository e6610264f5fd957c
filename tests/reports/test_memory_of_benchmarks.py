"""The memory report against what the benchmark models really allocate."""

import tracemalloc

import numpy as np
import pytest

import containers as nn
from scripts.benchmarks.models import MODELS


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_the_report_is_within_a_tenth_of_the_peak(name, training):
    case = MODELS[name]

    def run():
        model, random, optimizer = case.model.build(nn), np.random.default_rng(0), getattr(nn, case.optimizer)()
        x, labels = case.batch(random), case.labels(random)
        if training:
            with nn.Trainer(model, nn.CrossEntropyLoss(), optimizer) as trainer:
                trainer.step(x, labels)
        else:
            model(x)
        return model, x, optimizer

    model, x, optimizer = run()  # so that no kernel is compiled while measuring
    predicted = model.memory(x, optimizer).total(training)
    tracemalloc.start()
    run()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    print(f"{name}: predicted {predicted / 1e6:.1f} MB, measured {peak / 1e6:.1f} MB")
    assert predicted == pytest.approx(peak, rel=0.1)

"""The memory report, against what is really allocated."""

import gc
import tracemalloc

import numpy as np
import pytest

import containers as c


def towers():
    def tower():
        return c.Sequential(c.Linear(512, 1024), c.ReLU(), c.Linear(1024, 256), c.ReLU())

    return c.Sequential(c.Concat(tower(), tower()), c.Linear(512, 10))


def convolutions():
    def block(channels):
        return c.Concat(c.Conv2d(channels, 32, 1), c.Conv2d(channels, 32, 3, padding=1)), c.BatchNorm2d(64), c.ReLU()

    return c.Sequential(*block(16), *block(64), c.AdaptiveAvgPool2d(1), c.Flatten(), c.Linear(64, 10))


def peak_of(work):
    gc.collect()
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("training", [False, True], ids=["inference", "training"])
@pytest.mark.parametrize(
    ("build", "shape"), [(towers, (512, 512)), (convolutions, (32, 16, 32, 32))], ids=["mlp", "cnn"]
)
def test_the_total_is_within_a_tenth_of_the_measured_peak(build, shape, training):
    def work():
        model, x = build(), np.random.default_rng(0).random(shape, "float32")
        if not training:
            return model(x), model(x)
        with c.Trainer(model, c.CrossEntropyLoss(), c.Adam()) as trainer:
            return [trainer.step(x, np.arange(len(x)) % 10) for _ in range(2)]

    work()  # compiles the kernels
    assert build().memory(shape).total(training) == pytest.approx(peak_of(work), rel=0.1)


def test_nothing_is_filled_or_run():
    model, reports = c.Sequential(c.Linear(8192, 8192, bias=False), c.ReLU()), []
    model.clone().memory((64, 8192))  # loads the kernels
    assert peak_of(lambda: reports.append(model.memory((64, 8192)))) < 8192**2 * 4 / 20
    assert reports[0].inference["parameters"] == (8192**2 * 4, 0)
    assert not model.timings().modules


@pytest.mark.parametrize(("optimizer", "copies"), [(None, 2), (c.SGD(), 0), (c.SGD(momentum=0.9), 1)])
def test_the_optimizer_keeps_state_for_what_trains(optimizer, copies):
    model = c.Sequential(c.Linear(8, 16).freeze(), c.Linear(16, 4))
    assert model.memory((4, 8), optimizer).training["optimizer"] == (copies * 68 * 4, 0)


def test_only_the_batch_may_be_unknown():
    report = towers().memory(("N", 512))
    assert "At batch size 32:" in str(report)
    assert report.total(batch_size=64) > report.total() > report.total(training=False)
    with pytest.raises(ValueError, match="numbers for all sizes but the batch"):
        c.Linear(512, 4).memory(("N", "L", 512))

import numpy as np
import pytest
import torch
from torch.optim import lr_scheduler as theirs

import containers
from containers import SGD, Adam, CosineAnnealingLR, MSELoss, OneCycleLR, StepLR, Trainer, WarmUp
from tests.against_torch import state_of, torch_nn, train_twin, twins
from tests.modules.support import assert_close, assert_states_close, normal, raises, unchanged

BATCHES = [(normal(8, 5, seed=step), normal(8, 3, seed=100 + step)) for step in range(5)]
CYCLE = {"pct_start": 0.45, "base_momentum": 0.5, "max_momentum": 0.8, "div_factor": 5, "final_div_factor": 10}


def warm_cosine(optimizer):
    phases = [theirs.LinearLR(optimizer, 1 / 6, total_iters=5), theirs.CosineAnnealingLR(optimizer, 15)]
    return theirs.SequentialLR(optimizer, phases, [5])


def linear(nn):
    return nn.Linear(5, 3)


class Rates(list):
    def on_step_end(self, trainer, logs):
        self.append(trainer.optimizer.rate)


def fit(optimizer, data=BATCHES, epochs=4, model=None, callbacks=(), **settings):
    with Trainer(model or linear(containers), MSELoss(), optimizer, **settings) as trainer:
        trainer.fit(data, epochs=epochs, callbacks=callbacks, progress=False)


def check(rate, scheduler, kind="SGD", every=1, **settings):
    """Over four epochs of five steps. PyTorch's scheduler advances after `every` so many."""
    model, twin = twins(linear)
    optimizer = getattr(torch.optim, kind)(twin.parameters(), lr=0.1, **settings)
    scheduler = scheduler(optimizer)
    for step, batch in enumerate(BATCHES * 4):
        if step and not step % every:
            scheduler.step()
        train_twin(twin, torch_nn.MSELoss(), optimizer, [batch])
    fit(getattr(containers, kind)(lr=rate, **settings), model=model)
    assert_states_close(model.state_dict(), state_of(twin))


@pytest.mark.parametrize("kind", ["SGD", "Adam"])
@pytest.mark.parametrize(
    ("rate", "scheduler"),
    [
        (WarmUp(0.1, steps=7, start_factor=0.25), lambda o: theirs.LinearLR(o, 0.25, total_iters=7)),
        (WarmUp(0.1, epochs=2), lambda o: theirs.LinearLR(o, 1 / 11, total_iters=10)),
        (WarmUp(CosineAnnealingLR(0.1, steps=15), steps=5), warm_cosine),
        (WarmUp(CosineAnnealingLR(0.1, steps=15), epochs=1), warm_cosine),
        (CosineAnnealingLR(0.1, steps=20, eta_min=0.01), lambda o: theirs.CosineAnnealingLR(o, 20, 0.01)),
        (StepLR(0.1, steps=6, gamma=0.5), lambda o: theirs.StepLR(o, 6, 0.5)),
        (OneCycleLR(0.1, steps=20), lambda o: theirs.OneCycleLR(o, 0.1, 20)),
        (OneCycleLR(0.1, epochs=4, **CYCLE), lambda o: theirs.OneCycleLR(o, 0.1, 20, **CYCLE)),
        (OneCycleLR(0.1, steps=20, pct_start=0), lambda o: theirs.OneCycleLR(o, 0.1, 20, pct_start=0.0)),
        (
            OneCycleLR(0.1, steps=20, cycle_momentum=False),
            lambda o: theirs.OneCycleLR(o, 0.1, 20, cycle_momentum=False),
        ),
        (lambda step: 0.1 / (1 + step), lambda o: theirs.LambdaLR(o, lambda step: 1 / (1 + step))),
    ],
)
def test_rates_that_change_with_each_step(rate, scheduler, kind):
    check(rate, scheduler, kind)


@pytest.mark.parametrize(("kind", "cycles"), [("SGD", True), ("SGD", False), ("RMSprop", True)])
def test_one_cycle_and_an_optimizers_own_momentum(kind, cycles):
    rate = OneCycleLR(0.05, steps=20, cycle_momentum=cycles)
    check(rate, lambda o: theirs.OneCycleLR(o, 0.05, 20, cycle_momentum=cycles), kind, momentum=0.5)


@pytest.mark.parametrize(
    ("rate", "scheduler"),
    [
        (CosineAnnealingLR(0.1, epochs=4), lambda o: theirs.CosineAnnealingLR(o, 4)),
        (StepLR(0.1, epochs=2), lambda o: theirs.StepLR(o, 2)),
    ],
)
def test_rates_that_change_with_each_epoch(rate, scheduler):
    check(rate, scheduler, every=5)


def rates_after_each_step(rate, **settings):
    fit(SGD(lr=rate), callbacks=[rates := Rates()], **settings)
    return rates


def test_epochs_count_from_the_end_of_a_warm_up():
    rates = rates_after_each_step(WarmUp(StepLR(0.1, epochs=1), epochs=2))
    assert_close(rates[10::5], [0.1, 0.01])


@pytest.mark.parametrize(
    ("rate", "end"), [(CosineAnnealingLR(0.1, steps=6, eta_min=0.01), 0.01), (OneCycleLR(0.1, steps=7, **CYCLE), 0.002)]
)
def test_a_finished_schedule_stays_at_its_end(rate, end):
    assert_close(rates_after_each_step(rate)[5:], [end] * 15)


def test_a_step_of_a_schedule_is_an_update():
    rates = rates_after_each_step(WarmUp(0.6, epochs=2, start_factor=0), epochs=2, accumulate=2)
    assert_close(rates, [0, 0.1, 0.1, 0.2, 0.3, 0.3, 0.4, 0.4, 0.5, 0.6])


def test_a_schedule_goes_on_in_the_next_trainer_and_a_new_one_starts_afresh():
    optimizer, model = Adam(lr=StepLR(0.1, epochs=1, gamma=0.5)), linear(containers)
    for _ in range(2):
        fit(optimizer, epochs=1, model=model)
    assert optimizer.rate == 0.025
    optimizer.lr = StepLR(0.2, steps=5, gamma=0.5)
    assert optimizer.rate == 0.2
    fit(optimizer, epochs=1, model=model)
    assert optimizer.rate == 0.1


def test_a_cycle_assigned_to_an_open_trainer_brings_its_momentum():
    model, twin = twins(linear)
    optimizer = torch.optim.SGD(twin.parameters(), lr=0.1)
    with Trainer(model, MSELoss(), SGD(lr=0.1)) as trainer:
        for step, batch in enumerate(BATCHES * 4):
            if step == 5:
                trainer.optimizer.lr, scheduler = OneCycleLR(0.1, steps=15), theirs.OneCycleLR(optimizer, 0.1, 15)
            assert_close([trainer.step(*batch)], train_twin(twin, torch_nn.MSELoss(), optimizer, [batch]))
            if step >= 5:
                scheduler.step()


@pytest.mark.parametrize(
    ("mistake", "kind", "parts"),
    [
        (lambda: StepLR(0.1), TypeError, ["StepLR", "steps=", "epochs="]),
        (lambda: WarmUp(0.1, steps=1, epochs=1), TypeError, ["WarmUp", "either"]),
        (lambda: CosineAnnealingLR(0.1, steps=0), ValueError, ["steps", "at least 1"]),
        (lambda: CosineAnnealingLR(-1, epochs=1), ValueError, ["lr"]),
        (lambda: WarmUp(0.1, steps=1, start_factor=2), ValueError, ["start_factor"]),
        (lambda: OneCycleLR(0.1, steps=9, pct_start=30), ValueError, ["pct_start"]),
        (lambda: OneCycleLR(0.1, steps=9, div_factor=0), ValueError, ["div_factor"]),
        (lambda: OneCycleLR(0.1, steps=9, max_momentum=1), ValueError, ["max_momentum", "below 1"]),
        (lambda: SGD(lr=StepLR), TypeError, ["StepLR(", "instance"]),
    ],
)
def test_a_wrong_setting_is_named(mistake, kind, parts):
    with raises(kind, *parts):
        mistake()


@pytest.mark.parametrize(
    ("rate", "parts"),
    [
        (StepLR(0.1, epochs=1), ["StepLR(epochs=1)", "fit", "steps="]),
        (WarmUp(StepLR(0.1, epochs=1), steps=3), ["StepLR(epochs=1)", "fit"]),
        (lambda step: np.nan, ["learning rate for step 0", "nan"]),
    ],
)
def test_a_step_without_a_rate_changes_nothing(rate, parts):
    model = linear(containers)
    with Trainer(model, MSELoss(), SGD(lr=rate)) as trainer, unchanged(model), raises(ValueError, *parts):
        trainer.step(*BATCHES[0])


def test_only_smooth_schedules_need_the_length_of_an_epoch():
    with raises(ValueError, "OneCycleLR(epochs=1)", "known length"):
        fit(SGD(lr=OneCycleLR(0.1, epochs=1)), iter(BATCHES), 1)
    fit(optimizer := SGD(lr=StepLR(0.1, epochs=1, gamma=0.5)), iter(BATCHES), 1)
    assert optimizer.rate == 0.05

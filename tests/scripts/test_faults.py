"""A short fault campaign and a short soak. `scripts/reliability` runs the whole ones."""

import dataclasses
import functools

import pytest

from parallel import Processes
from scripts.faults import campaign, scenarios, soak


@pytest.mark.parametrize("scenario", list(scenarios.short(0)), ids=lambda own: f"{own.setting}-{own.strategy}")
def test_a_run_ends_as_the_undisturbed_one(scenario):
    assert len(campaign.play(scenario)) >= len(scenario.faults)


def test_a_fault_that_never_goes_off_fails_the_campaign():
    scenario = dataclasses.replace(next(scenarios.short(0)), faults=[(2, "SIGKILL", "no such phase")])
    with pytest.raises(AssertionError, match="only these went off"):
        campaign.play(scenario)


def test_the_full_campaign_is_seeded_and_has_200_faults():
    assert list(scenarios.full(1)) == list(scenarios.full(1)) != list(scenarios.full(2))
    assert sum(len(own.faults) for own in scenarios.full(0)) >= 200


def test_nothing_grows_with_steps_or_engines(processes):
    for usages in soak.many_steps(processes, 2500, 20), soak.many_engines(functools.partial(Processes, 2), 5):
        assert usages[-1].descriptors <= usages[1].descriptors + 2
        assert usages[-1].threads <= usages[1].threads
        assert usages[-1].megabytes < usages[1].megabytes + 30

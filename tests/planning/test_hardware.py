"""What the workers' reports are turned into."""

import pytest

from containers.planning.hardware import measure
from containers.runtime.resident import Facts

LINK = 5e5, 0.125


def measured(*workers):
    """Each is its host's name, its neighbours, its processor and its pace."""
    facts = [Facts(*worker, 1, 2, 1e9, 1e10) for worker in workers]
    return measure(lambda method, _: {"describe": facts, "ping": [LINK]}[method], len(facts), is_remote=False)


def test_workers_on_one_host_are_alike_though_one_was_timed_at_a_bad_moment():
    first, second = measured(("here", [-1, 0, 1], "znver3", 0.8), ("here", [-1, 0, 1], "znver3", 1.2))
    assert first == second
    assert first.pace == pytest.approx(1)


@pytest.mark.parametrize(
    ("processor", "pace", "taken"),
    [
        ("znver3", 1.3, (1.15, 1.15)),
        ("znver3", 1.6, (1.3, 1.3)),
        ("znver3", 2.1, (1, 1.1**8)),
        ("haswell", 1.03, (1, 1)),
        ("haswell", 1.3, (1, 1.1**3)),
    ],
)
def test_only_a_host_that_is_clearly_slower_counts_as_slower(processor, pace, taken):
    near, far = measured(("near", [-1, 0], "znver3", 1), ("far", [1], processor, pace))
    assert (near.pace, far.pace) == pytest.approx(taken)
    assert (near.host, far.link) == (0, LINK)

import itertools
import random
import tracemalloc

import numpy as np
import pytest

from containers import Adam, Concat, CrossEntropyLoss, Linear, ReLU, Sequential, Trainer
from containers.graph.views import Region
from containers.runtime.memory import plan_offsets


@pytest.mark.parametrize("seed", range(10))
def test_regions_that_are_alive_together_never_overlap(seed):
    draw = random.Random(seed)
    lifetimes = {Region(draw.randint(0, 5000)): (t := draw.randrange(40), t + draw.randrange(8)) for _ in range(120)}
    offsets, size = plan_offsets(lifetimes)
    for (a, (a_first, a_last)), (b, (b_first, b_last)) in itertools.combinations(lifetimes.items(), 2):
        if a_first <= b_last and b_first <= a_last and a.nbytes and b.nbytes:
            assert offsets[a] + a.nbytes <= offsets[b] or offsets[b] + b.nbytes <= offsets[a]
    peak = max(sum(r.nbytes for r, (first, last) in lifetimes.items() if first <= t <= last) for t in range(48))
    assert max(offsets[region] + region.nbytes for region in lifetimes) <= size <= 1.5 * peak


def test_a_steady_step_allocates_no_activations():
    model = Sequential(Concat(*[Sequential(Linear(64, 256), ReLU()) for _ in range(4)]), Linear(1024, 10))
    x, labels = np.ones((512, 64), "float32"), np.zeros(512, int)
    with Trainer(model, CrossEntropyLoss(), Adam()) as trainer:
        trainer.step(x, labels)
        tracemalloc.start()
        trainer.step(x, labels)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak < 512 * 10 * 4  # less than even the scores


def test_a_results_memory_is_reused_only_when_no_view_of_it_is_left():
    model, x = ReLU(), np.ones((100, 1000), "float32")
    corner = model(x)[:1, :1].T
    address = model(2 * x).ctypes.data
    assert model(3 * x).ctypes.data == address
    assert corner == 1

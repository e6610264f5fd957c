"""Children write straight into their slices of the result."""

import functools

import numpy as np
import pytest

import containers as nn
from containers.graph.graph import Free
from containers.graph.structures import LEAF
from containers.modules.tracing import Signature, Tracer
from containers.ops.aliasing import Join
from containers.ops.copy import Copy
from containers.passes.optimize import optimize_forward, optimize_site
from containers.runtime.layout import Layouts
from parallel import Processes


def laid_out(model, shape):
    tracer = Tracer(training=False)
    tracer.graph.outputs = [tracer.lower(model, tracer.inputs(Signature(LEAF, ((shape, np.dtype("float32")),))))]
    return Layouts(optimize_site(optimize_forward(tracer.graph)), {})


def copies(layouts):
    return [node for node in layouts.nodes if isinstance(node.op, Copy)]


def tower(inputs=6, outputs=4):
    return nn.Sequential(nn.Linear(inputs, outputs), nn.ReLU())


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (nn.Concat(tower(), nn.Tanh(), nn.Linear(6, 3)), (5, 6)),
        (nn.Concat(tower(), nn.Linear(6, 4), axis=0), (5, 6)),
        (nn.Concat(tower(), nn.Concat(nn.ReLU(), nn.Concat(tower(), nn.Tanh()))), (5, 6)),
        (nn.Concat(tower(), nn.ReLU(), axis=-1), (2, 5, 6)),
        (nn.Concat(nn.Tanh(), nn.ReLU(), axis=2), (2, 3, 5, 6)),
        (nn.Concat(nn.Sequential(nn.Tanh(), nn.Flatten()), nn.Sequential(nn.ReLU(), nn.Flatten())), (2, 5, 6)),
    ],
)
def test_each_childs_last_node_writes_into_the_callers_result(model, shape):
    layouts = laid_out(model, shape)
    result = layouts.external[-1]
    writers = [node for node in layouts.nodes if not isinstance(node.op, Free)]
    written = [view for node in writers if (view := layouts.views[node.outputs[0]]).region is result.region]
    assert not copies(layouts)
    assert sum(view.size for view in written) == result.size


def test_a_chain_of_image_concats_shares_one_buffer():
    blocks = [nn.Concat(nn.Identity(), nn.Conv2d(channels, 4, 3, padding=1)) for channels in (8, 12, 16)]
    layouts = laid_out(nn.Sequential(nn.Conv2d(1, 8, 1), *blocks, nn.AdaptiveAvgPool2d(1)), (2, 1, 5, 5))
    joins = [node for node in layouts.nodes if isinstance(node.op, Join)]
    assert not copies(layouts)
    assert len(joins) == 3
    assert len({layouts.views[value].region for node in joins for value in (*node.inputs, *node.outputs)}) == 1


def test_an_input_that_is_passed_on_is_copied_once():
    assert len(copies(laid_out(nn.Concat(nn.Identity(), tower()), (5, 6)))) == 1


def test_workers_write_into_the_very_memory_that_is_returned():
    """Each worker reports which file, and where in it, its kernels were pointed at."""

    def spy(branch, pool, inputs, outputs):
        branch(pool, inputs, outputs)
        ((program, _),) = branch.open()._programs.values()
        (tables,) = program.idle_tables
        assert [len(nodes) for _, nodes in program.acts] == [0]
        assert not any(isinstance(node.op, Copy) for node in program.nodes_by_arguments.values())
        assert outputs[0].ctypes.data in tables.words
        outputs[0][0, :2] = place_in_shared_memory(outputs[0].ctypes.data)

    class Spied(Processes):
        def run(self, tasks):
            super().run([task._replace(function=functools.partial(spy, task.function)) for task in tasks])

    def place_in_shared_memory(address):
        with open("/proc/self/maps") as maps:
            for span, _, _, _, inode, *name in map(str.split, maps):
                start, stop = (int(end, 16) for end in span.split("-"))
                if start <= address < stop:
                    assert "memfd:branchwise" in name[0]
                    return int(inode), address - start
        raise AssertionError("not mapped")

    model, x = nn.Concat(tower(), tower(), tower()).astype("float64"), np.ones((5, 6))
    with Spied(workers=2) as engine:
        y = model(x, engine=engine)
    inode, offset = place_in_shared_memory(y.ctypes.data)
    assert y[0].reshape(3, 4)[:, :2].tolist() == [[inode, offset + child * 4 * y.itemsize] for child in range(3)]
    np.testing.assert_allclose(y[1:], model(x)[1:])

"""Data, assertions and user-written layers. Workers import this file, so it leaves PyTorch alone."""

import contextlib

import numpy as np
import pytest

from containers import Buffer, Layer, Loss, Parameter
from containers.ops import convolution_plans

TOLERANCE = {"float32": 1e-4, "float64": 1e-10}

# For tables of cases, where another test covers Ray.
local_engines = pytest.mark.parametrize("engine", ["serial", "threads", "processes"], indirect=True)


def normal(*shape, seed=0, dtype="float64"):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def normals(*shapes):
    return tuple(normal(*shape, seed=seed) for seed, shape in enumerate(shapes, 2))


def labels(classes, *shape, seed=0):
    return np.random.default_rng(seed).integers(classes, size=shape)


def assert_close(actual, expected, tolerance=TOLERANCE["float64"], name=""):
    """The same shape, NaN and infinities, and errors within `tolerance` of the largest expected value."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape, f"{name} has shape {actual.shape}, not {expected.shape}"
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * largest, err_msg=name)


def assert_same(actual, expected):
    assert_close(actual, expected, 0)


def assert_states_close(actual, expected, tolerance=TOLERANCE["float64"]):
    assert list(actual) == list(expected), f"{list(actual)} against {list(expected)}"
    for name in expected:
        assert_close(actual[name], expected[name], tolerance, name)


@contextlib.contextmanager
def unchanged(model):
    before = model.state_dict()
    yield
    assert_states_close(model.state_dict(), before, 0)


@contextlib.contextmanager
def raises(kind, *parts):
    """An error of that kind whose message and notes hold all the `parts`."""
    with pytest.raises(kind) as caught:
        yield caught
    text = "\n".join([str(caught.value), *getattr(caught.value, "__notes__", [])])
    assert all(part in text for part in parts), f"expected all of {parts} in: {text}"


@contextlib.contextmanager
def winograd_choices():
    """A list that gains, for each convolution or gradient of one that is planned, whether it runs on tiles."""
    choices, tiled, emit = [], [], convolution_plans.Problem._emit

    def remembered(bind):
        def bind_and_remember(*arguments):
            tiled.append(bind(*arguments))
            return tiled[-1]

        return bind_and_remember

    def note_and_emit(problem, calls):
        choices.append(any(call.binding is binding for call in calls for binding in tiled))
        emit(problem, calls)

    with pytest.MonkeyPatch.context() as patch:
        for name in ("convolve_tiles", "filter_gradient_of_tiles"):
            patch.setattr(convolution_plans, name, remembered(getattr(convolution_plans, name)))
        patch.setattr(convolution_plans.Problem, "_emit", note_and_emit)
        yield choices


class Scale(Layer):
    samplewise = True

    def __init__(self, width):
        self.weight = Parameter(np.ones(width, "float32"))

    def compute(self, x, context):
        def backward(dy):
            context.add_grad(self.weight, (dy * x).sum(0))
            return dy * self.weight.data

        return x * self.weight.data, backward


class Counter(Layer):
    """Counts the rows that it has seen in training."""

    def __init__(self):
        self.rows = Buffer(np.int64(0))

    def compute(self, x, context):
        if context.training:
            self.rows.data = self.rows.data + len(x)
        return x, lambda dy: dy


class Function(Layer):
    """`forward(x, context)`, with `gradient(dy)` as its way back."""

    def __init__(self, forward, gradient=lambda dy: dy):
        self.function, self.gradient = forward, gradient

    def compute(self, x, context):
        return self.function(x, context), self.gradient


class Tripped(Exception):
    pass


class Tripwire(Layer):
    """The identity, which raises in the given direction once its input has a value above 100."""

    def __init__(self, direction):
        self.direction = direction

    def compute(self, x, context):
        def trip(direction, result):
            if direction == self.direction and x.max() > 100:
                raise Tripped(f"tripped in {direction}")
            return result

        return trip("forward", x), lambda dy: trip("backward", dy)


class CentredError(Loss):
    """The mean squared error less its mean over the batch, so that each row depends on all others."""

    def compute(self, output, target, context):
        error = output - target
        error = error - error.mean(0)
        return (error**2).mean(), lambda: 2 * error / error.size

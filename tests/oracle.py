"""A model's pass with no optimisation and no kernel, and how to hold a real pass against it."""

import copy

import numpy as np

from containers import manual_seed
from containers.graph.structures import arrays_of, flatten
from containers.modules.randomness import pass_key
from containers.modules.tracing import Signature, Tracer
from containers.passes.differentiate import as_dense, differentiate
from containers.runtime.oracle import evaluate


def oracle_pass(model, x, dy, training=True):
    """The output, the input gradients, the parameter gradients by name, and the state afterwards."""
    model, (arrays, structure) = copy.deepcopy(model), arrays_of(x, "x")
    tracer = Tracer(training)
    graph = tracer.graph
    (y,), _ = flatten(tracer.lower(model, tracer.inputs(Signature.of(arrays, structure))))
    inputs = [value for value in graph.inputs[1:] if value.is_float]
    parameters = {name: p for name, p in model.named_parameters() if p.requires_grad}
    wanted = inputs + [tracer.read(parameter) for parameter in parameters.values()]
    gradients = differentiate(graph, [(y, graph.input(y.spec))], wanted)
    graph.outputs = [y, *(as_dense(graph, g, value) for g, value in zip(gradients, wanted, strict=True))]
    state = {key: stored.storage() for key, stored in tracer.stored.items()}
    output, *results = evaluate(graph, [pass_key(0, 0), *arrays, dy.astype(y.dtype)], state)
    return (
        output,
        results[: len(inputs)],
        dict(zip(parameters, results[len(inputs) :], strict=True)),
        model.state_dict(),
    )


def assert_close(actual, expected, tolerance, name="", scale=None):
    """Within `tolerance` of the largest value."""
    actual = np.asarray(actual)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), name
    scale = np.abs(expected).max(initial=0) if scale is None else scale
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, err_msg=name)


def assert_matches_oracle(model, x, engine=None, training=True, tolerance=1e-10):
    untouched = copy.deepcopy(model)
    manual_seed(0)
    y, backward = model.forward(x, engine=engine, training=training)
    dy = np.random.default_rng(1).normal(size=y.shape)
    dx = [gradient for gradient in flatten(backward(dy))[0] if gradient is not None]
    output, inputs, parameters, state = oracle_pass(untouched, x, dy, training)

    assert_close(y, output, tolerance, "output")
    if not training:
        assert_close(model(x, engine=engine), output, tolerance, "inference")
    # A bias before a batch norm has no true gradient, only rounding, so all share one scale.
    scale = max((np.abs(gradient).max(initial=0) for gradient in (*inputs, *parameters.values())), default=0)
    for actual, expected in zip(dx, inputs, strict=True):
        assert_close(actual, expected, tolerance, "input gradient", scale)
    for name, parameter in model.named_parameters():
        if name in parameters:
            assert_close(parameter.grad, parameters[name], tolerance, name, scale)
        else:
            assert parameter.grad is None
    for name, array in model.state_dict().items():
        assert_close(array, state[name], tolerance, name, scale=max(1, np.abs(array).max(initial=0)))

"""JAX: the whole step is one jitted function, which updates its donated state in place."""

import functools
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..description import Case
from ..job import Job, Step
from .jax_layers import Scope, apply

Arrays = dict[str, Array]
Slots = tuple[Array, ...]


def _adam(gradient: Array, slots: Slots, count: Array) -> tuple[Array, Slots]:
    mean, square = 0.9 * slots[0] + 0.1 * gradient, 0.999 * slots[1] + 0.001 * gradient**2
    return mean / (1 - 0.9**count) / (jnp.sqrt(square / (1 - 0.999**count)) + 1e-8), (mean, square)


def _adagrad(gradient: Array, slots: Slots, count: Array) -> tuple[Array, Slots]:
    total = slots[0] + gradient**2
    return gradient / (jnp.sqrt(total) + 1e-10), (total,)


_RULES = {"Adam": (_adam, 2), "Adagrad": (_adagrad, 1)}  # each with the number of its slots


def _step(
    case: Case, state: Arrays, slots: dict[str, Slots], count: Array, x: Any, labels: Array
) -> tuple[Array, Arrays, dict[str, Slots]]:
    def loss_of(variables: Arrays) -> tuple[Array, Arrays]:
        scope = Scope(state | variables, {})
        scores = jax.nn.log_softmax(apply(case.model, scope, x))
        return -jnp.take_along_axis(scores, labels[:, None], 1).mean(), scope.written

    rule, sparse = _RULES[case.optimizer][0], case.sparse_weights()
    dense = {name: state[name] for name in slots if name not in sparse}
    zeros = {f"{name}.zeros": jnp.zeros((case.rows, state[name].shape[1])) for name in sparse}
    (loss, written), gradients = jax.value_and_grad(loss_of, has_aux=True)(dense | zeros)
    for name in dense:
        change, slots[name] = rule(gradients[name], slots[name], count)
        written[name] = state[name] - case.lr * change
    for name in sparse:  # the list of distinct ids is padded with one beyond the table, which a scatter drops
        ids, places = jnp.unique(
            written.pop(f"{name}.ids"), return_inverse=True, size=case.rows, fill_value=len(state[name])
        )
        gradient = jax.ops.segment_sum(gradients[f"{name}.zeros"], places, case.rows)
        change, rows = rule(gradient, tuple(slot[ids] for slot in slots[name]), count)
        slots[name] = tuple(slot.at[ids].set(new) for slot, new in zip(slots[name], rows, strict=True))
        written[name] = state[name].at[ids].add(-case.lr * change)
    return loss, state | written, slots


def _initial_state(job: Job) -> Arrays:
    state = {name: array for name, array in job.weights().items() if array.dtype == np.float32}
    for prefix, layer in job.case.model.walk():
        if layer.kind in ("Linear", "Conv1d", "Conv2d"):
            state[f"{prefix}weight"] = np.moveaxis(state[f"{prefix}weight"], (0, 1), (-1, -2))
    return jax.tree.map(jnp.array, state)


def train(job: Job) -> Step:
    batch = job.batches(lambda array: jnp.array(np.moveaxis(array, 1, -1) if array.ndim > 2 else array))
    state, counts = _initial_state(job), itertools.count(1.0)
    slots = {
        name: tuple(jnp.zeros_like(array) for _ in range(_RULES[job.case.optimizer][1]))
        for name, array in state.items()
        if name.endswith(("weight", "bias"))
    }
    jitted = jax.jit(functools.partial(_step, job.case), donate_argnums=(0, 1))

    def step(number: int) -> float:
        nonlocal state, slots
        loss, state, slots = jitted(state, slots, next(counts), *batch(number))
        return float(loss)

    return step

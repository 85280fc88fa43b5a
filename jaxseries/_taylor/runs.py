"""Runs an expansion twice side by side, so that `noise` can compare the two.

The runs are the rows of one `vmap`. So they are compiled once, and a step can look at both. They
always take the same branches, which the first run decides.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxseries._numbers.arrays import select
from jaxseries._taylor.values import (
    EXPANSION,
    Disturbance,
    Expansion,
    Marks,
    Terms,
    Value,
    changed,
    expanding,
    series,
    varies,
)


def are_two() -> bool:
    """Says whether this expansion runs twice."""
    return EXPANSION.get().disturbance is not None


def keep_track_of(marks: Marks) -> bool:
    """Says whether there is a second run that keeps these marks."""
    state = EXPANSION.get().disturbance
    return state is not None and marks in state.marks


def twice(compute: Callable[..., Any], *xs: Any, marks: Marks) -> Any:
    """Returns `compute(*xs)` for both runs. The runs are the first axis of results and of xs."""

    def run(second: Array, *xs: Any) -> Any:
        with changed(disturbance=Disturbance(second, np.random.default_rng(0), marks)):
            return compute(*xs)

    return jax.vmap(run)(jnp.array([False, True]), *xs)


def jitted(f: Callable[..., Any]) -> Callable[..., Any]:
    """Is `jax.jit` for a helper that looks at both runs, whose many steps are then traced once.

    The helper must know which run it is in. That is a traced value, so it becomes an argument.
    """

    @functools.partial(jax.jit, static_argnums=0)
    def call(state: Expansion, second: Array, *xs: Value) -> Any:
        disturbance = Disturbance(second, np.random.default_rng(0), Marks.NONE)
        with expanding(dataclasses.replace(state, disturbance=disturbance)):
            return f(*xs)

    @functools.wraps(f)
    def helper(*xs: Value) -> Any:
        state = EXPANSION.get()
        if state.tape or state.disturbance is None:
            return f(*xs)
        static = Expansion(state.method, state.unrolled, spare=state.spare)
        return call(static, state.disturbance.second, *xs)

    return helper


@jax.custom_batching.custom_vmap
def _gathered(x: Array, second: Array) -> Array:
    """Is `all_gather` over the `vmap` that batches `second`. JAX's own fails in a `shard_map`."""
    return jnp.stack([x, x])


@_gathered.def_vmap
def _(size: int, batched: Sequence[bool], x: Array, second: Array) -> tuple[Array, bool]:
    if batched[1]:
        return x if batched[0] else jnp.stack([x, x]), False
    return jnp.moveaxis(_gathered(x, second), 1, 0), True  # Some rule has a `vmap` of its own.


def of_both_runs(x: Array) -> Array:
    """Returns the x of both runs, on a new first axis."""
    return _gathered(jnp.asarray(x), is_second())


def is_second() -> Array:
    """Returns False to the first run, and True to the second."""
    state = EXPANSION.get().disturbance
    assert state is not None
    return state.second


def _of_run(second: bool, x: Array) -> Array:
    return of_both_runs(x)[int(second)] if are_two() else x


def of_first_run(x: Array) -> Array:
    """Returns the first run's x, to both runs."""
    return _of_run(False, x)


def of_second_run(x: Array) -> Array:
    """Returns the second run's x, to both runs."""
    return _of_run(True, x)


def in_second_run(where: Array, number: float, x: Value) -> Value:
    """Returns x. In the second run, it has this number for each coefficient of some entries."""
    state = EXPANSION.get().disturbance
    if state is None:
        return x
    where = where & state.second
    if not varies(x):
        return select(where, number, x)
    if isinstance(x, Terms):
        return Terms(tuple(select(where, number, v) for v in x.terms), x.known)
    return series(select(where[..., None], number, x.stored), x.known)


def in_doubt(unsure: Array, answer: Array) -> Array:
    """Returns an answer that the second run contradicts where it is `unsure`.

    A boolean has no NaN. This way, whatever depends on it will count as noise.
    """
    state = EXPANSION.get().disturbance
    return answer if state is None else answer ^ (unsure & state.second)

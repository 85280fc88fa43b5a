"""Loop helpers for the kernels, which are written for one batch row."""

import math
from collections.abc import Callable

import jax
import numpy as np
from jax import Array, lax

from jaxseries._kernels.plan import Plan


def take(x: Array, start: Array | int, length: int, axis: int = 0) -> Array:
    """Returns `length` entries of x from a traced start, which must be in range."""
    return lax.dynamic_slice_in_dim(x, start, length, axis, allow_negative_indices=False)


def entry(x: Array, index: Array | int) -> Array:
    """Returns `x[index]` for a traced index, which must be in range."""
    return take(x, index, 1)[0]


def put(x: Array, values: Array, start: Array | int) -> Array:
    """Returns x with `values` written along the first axis from a traced start."""
    return lax.dynamic_update_slice_in_dim(x, values, start, 0, allow_negative_indices=False)


Reducer = Callable[[Array, Array], Array]


def larger(a: Array, b: Array) -> Array:
    """A maximum that is quicker than `lax.max`, since it does not promise to keep a NaN."""
    return lax.select(a > b, a, b)


def reduce_pair(a: Array, b: Array, f: Reducer, g: Reducer) -> tuple[Array, Array]:
    """Reduces the last axis of a with f and of b with g, from zero.

    XLA's CPU backend compiles this as one kernel, where it would split a lone reduction in three.
    """
    zeros = np.zeros((), a.dtype), np.zeros((), b.dtype)
    return lax.reduce((a, b), zeros, lambda p, q: (f(p[0], q[0]), g(p[1], q[1])), (a.ndim - 1,))


def reduce_last(a: Array, f: Reducer) -> Array:
    """Reduces the last axis with f, from zero."""
    return reduce_pair(a, a, f, f)[0]


def over_rows(f: Callable[..., Array], plan: Plan, *xs: Array) -> Array:
    """Applies f to each batch row of the operands. The first has one axis besides the batch."""
    batch = xs[0].shape[:-1]
    if not plan.map_rows:
        for _ in batch:
            f = jax.vmap(f)
        return f(*xs)
    count = math.prod(batch)
    rows = [x.reshape(count, *x.shape[len(batch) :]) for x in xs]
    out = f(*(x[0] for x in rows)) if count == 1 else lax.map(lambda row: f(*row), rows)
    return out.reshape(*batch, out.shape[-1])

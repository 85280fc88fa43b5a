"""Reductions that XLA's CPU backend compiles as one kernel each, where `jnp`'s become several."""

import functools
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._kernels.plan.settings import Plan
from jaxseries._numbers.arrays import indices

Reducer = Callable[[Array, Array], Array]


def larger(a: Array, b: Array) -> Array:
    """A maximum that is quicker than `lax.max`, since it does not promise to keep a NaN."""
    return lax.select(lax.gt(a, b), a, b)


def reduce_each(*pairs: tuple[Array, Reducer]) -> tuple[Array, ...]:
    """Reduces the last axis of each array with its own function, from zero, in one pass."""
    # XLA splits a reduction of one array in three kernels, but not one of two arrays.
    arrays, reducers = zip(*pairs * (2 if len(pairs) == 1 else 1), strict=True)

    def combine(p: Sequence[Array], q: Sequence[Array]) -> tuple[Array, ...]:
        return tuple(f(a, b) for f, a, b in zip(reducers, p, q, strict=True))

    zeros = tuple(np.zeros((), a.dtype) for a in arrays)
    results = lax.reduce(arrays, zeros, combine, (arrays[0].ndim - 1,))
    return lax.optimization_barrier(results)[: len(pairs)]  # The barrier keeps the unused ones.


def reduce_last(a: Array, f: Reducer) -> Array:
    """Reduces the last axis with f, from zero."""
    return reduce_each((a, f))[0]


def any_marked(marks: Array) -> Array:
    """Is `marks.any()`, in one kernel."""
    return reduce_last(marks.ravel(), lax.bitwise_or)


def best_of(scores: Array, places: Array, least: float) -> tuple[Array, Array]:
    """Returns the greatest score on the last axis, and its place. No score is below `least`."""

    def better(p: Sequence[Array], q: Sequence[Array]) -> tuple[Array, ...]:
        return tuple(lax.select(p[0] > q[0], a, b) for a, b in zip(p, q, strict=True))

    start = np.asarray(least, scores.dtype), np.zeros((), places.dtype)
    return lax.reduce((scores, places), start, better, (scores.ndim - 1,))


def counts(*masks: Array) -> tuple[Array, ...]:
    """Returns how many entries of each mask are set.

    Several rows may have more than an int32 counts, so their total is a float.
    """
    rows = reduce_each(*((mask.astype(np.int32), lax.add) for mask in masks))
    return tuple(count.astype(np.float32).sum() if count.ndim else count for count in rows)


def largest(*arrays: Array, plan: Plan) -> tuple[Array, ...]:
    """Returns the maximum over the last axis of each array, none of which is negative or NaN."""
    if arrays[0].shape[-1] <= plan.short.max_unrolled:
        return tuple(functools.reduce(larger, jnp.unstack(a, axis=-1)) for a in arrays)
    return reduce_each(*((a, larger) for a in arrays))


def first_marked(marks: Array, default: int) -> Array:
    """Returns the index of each row's first mark, or the default, which is past every index."""
    to_the_end = lax.select(marks, default - indices(marks), lax.full_like(marks, 0, np.int32))
    return default - reduce_last(to_the_end, lax.max)[..., None]

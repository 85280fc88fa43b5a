"""Solves short recurrences one coefficient at a time, with batch rows side by side."""

import functools
import math
import operator

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxseries._arrays import ceil_div, window
from jaxseries._kernels.loops import entry, put, take
from jaxseries._kernels.plan import Plan
from jaxseries._kernels.recurrence import Recurrence, weigh

# Terms per step of the inner loop, and the most taps for which there is no inner loop.
_GROUP, _WINDOW = 4, 12


def unrolled(r: Recurrence, first: Array) -> Array:
    """Returns the solution with `first` as its constant term, as straight-line code."""
    taps, y = jnp.moveaxis(r.taps, -2, 0), [first]
    for k in range(1, r.rhs.shape[-1]):
        terms = (weigh(taps[..., j], k) * y[k - j] for j in range(1, min(k, taps.shape[-1])))
        y.append(functools.reduce(operator.sub, terms, r.rhs[..., k]) / r.diagonal(k))
    return jnp.stack(y, -1)


def suits(r: Recurrence, plan: Plan) -> bool:
    """Says whether `solve` beats the blocked solve."""
    taps, n = r.taps.shape[-1], r.rhs.shape[-1]
    if r.lead.size >= plan.lanes // 16:
        return taps <= plan.stepwise[1]
    return n <= plan.stepwise[0] or taps <= min(_WINDOW, plan.stepwise[0])


def solve(r: Recurrence, plan: Plan) -> Array:
    """Solves the recurrence, a cacheful of rows at a time."""
    if not plan.map_rows:
        return _lanes(r)
    batch, rows = r.lead.shape, r.lead.size
    groups = ceil_div(rows, plan.lanes) if rows >= plan.lanes // 16 else rows
    lanes = () if groups == rows else (ceil_div(rows, groups),)

    def group(x: Array) -> Array:
        x = x.reshape(rows, *x.shape[len(batch) :])
        x = jnp.pad(x, [(0, groups * math.prod(lanes) - rows)] + [(0, 0)] * (x.ndim - 1))
        return x.reshape(groups, *lanes, *x.shape[1:])

    r = jax.tree.map(group, r)
    y = _lanes(jax.tree.map(lambda x: x[0], r)) if groups == 1 else lax.map(_lanes, r)
    return y.reshape(-1, y.shape[-1])[:rows].reshape(*batch, -1)


def _lanes(r: Recurrence) -> Array:
    """Solves all rows at once, with the batch on the minor axes. y overwrites rhs in place."""
    n, lags = r.rhs.shape[-1], r.taps.shape[-1] - 1
    span = lags if lags < _WINDOW else _GROUP
    taps = jnp.moveaxis(window(r.taps, 1, ceil_div(lags, span) * span), (-1, -2), (0, 1))
    inverse = 1 / r.lead

    def history(y: Array, k: Array, lag: Array | int, total: Array) -> Array:
        recent, factors = take(y, k - lag, span), take(taps, lag, span)
        for j in reversed(range(span)):  # The newest term last, to shorten the dependency chain.
            total = total - weigh(factors[j], k) * recent[span - 1 - j]
        return total

    def step(k: Array, y: Array) -> Array:
        total = entry(y, k + span)
        if lags == span:
            total = history(y, k, 0, total)
        else:
            steps = lax.div(jnp.minimum(k - 1, lags) + span - 1, span)
            total = lax.fori_loop(0, steps, lambda i, t: history(y, k, i * span, t), total)
        factor = inverse / k.astype(inverse.dtype) if r.graded else inverse
        return put(y, (total * factor)[None], k + span)

    y = lax.fori_loop(1, n, step, jnp.moveaxis(window(r.rhs, -span, n + span), -1, 0))
    return jnp.moveaxis(y[span:], 0, -1)

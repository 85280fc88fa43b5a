"""Solves short recurrences a few coefficients at a time, with batch rows side by side."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._jax.types import PyTree
from jaxseries._kernels.division import divided
from jaxseries._kernels.loops import loop
from jaxseries._kernels.plan.settings import Plan
from jaxseries._kernels.rows import fills_lanes, in_lanes
from jaxseries._kernels.slices import put, take
from jaxseries._kernels.solve.equation import Equation, weigh
from jaxseries._numbers.lengths import ceil_div

_GROUP = 4  # How many coefficients one step solves.
_FEW_TAPS = 12  # With so few, this suits even one long row.


def unrolls(e: Equation, n: int, plan: Plan) -> bool:
    """Says whether `unrolled` is the best way. A power has twice as many terms to compile."""
    most = plan.short.max_unrolled_in_huge_batch
    most = most * 3 // 4 if e.kind == "power" else most
    return n <= plan.short.max_unrolled or (n <= most and plan.is_huge(e.first.shape[:-1]))


def unrolled(e: Equation, n: int, plan: Plan) -> Array:
    """Returns the series, as straight-line code."""
    huge, first, lead = plan.is_huge(e.first.shape[:-1]), e.first[..., 0], e.lead()[..., 0]
    # On many rows, a division for each coefficient would take longer than all the rest.
    by_inverse = huge or n > plan.short.max_unrolled
    inverse = 1 if e.kind == "exponential" else lax.optimization_barrier(1 / lead)
    e = e.squeezed()
    lags = [e.taps(j, x) for j, x in enumerate(jnp.unstack(e.x, axis=-1))]
    given = [] if e.varying else [e.rhs(k, r) for k, r in enumerate(jnp.unstack(e.r, axis=-1))]
    y, block = [first], plan.parallel.block
    for k in range(1, n):
        oldest = min(k - (e.kind == "integral"), len(lags) - 1)
        terms = [weigh(lags[j], k - j) * y[k - j] for j in range(oldest, 0, -1)]
        rhs = given[k] if k < len(given) else jnp.zeros_like(lead)
        total = functools.reduce(lax.sub, terms, rhs)
        degree = k if e.varying else 1
        if by_inverse:
            y.append(total * (inverse * (1 / degree)))
        elif e.kind == "quotient":
            y.append(divided(total, lead, plan))
        else:
            y.append(total / (lead * degree))
        if not plan.device.cheap_loops and (len(y) % block == 0 or len(y) == n):
            start = k // block * block
            y[start:] = lax.optimization_barrier(y[start:])  # One launch computes all of these.
    if e.kind == "integral":
        y[1:] = [v * (1 / k) if by_inverse else v / k for k, v in enumerate(y[1:], 1)]
    return _joined(y) if huge else jnp.stack(y, -1)


def _joined(y: list[Array]) -> Array:
    """Is `stack` on a last axis, but computes what the arrays share only once."""
    shape, rank = (*y[0].shape, len(y)), y[0].ndim
    degrees = lax.broadcasted_iota(np.int32, shape, rank)
    return lax.select_n(degrees, *(lax.broadcast_in_dim(v, shape, range(rank)) for v in y))


def suits(e: Equation, n: int, plan: Plan) -> bool:
    """Says whether `solve` beats forward substitution."""
    taps = e.x.shape[-1]
    if not plan.device.cheap_loops:
        return n <= plan.short.max_stepwise
    if fills_lanes(e.x.shape[:-1], plan):
        return taps <= plan.short.max_stepwise_in_lanes
    return n <= plan.short.max_stepwise or taps <= min(_FEW_TAPS, plan.short.max_stepwise)


def solve(e: Equation, n: int, plan: Plan) -> Array:
    """Returns the series."""
    return in_lanes(functools.partial(_side_by_side, n=n), e, n, plan)


def _side_by_side(e: Equation, n: int) -> Array:
    """Solves all rows at once, with the batch on the minor axes. y overwrites rhs in place."""
    tiles, reach = ceil_div(n, _GROUP), ceil_div(e.x.shape[-1] - 1, _GROUP)
    first, inverse, each = e.first[..., 0], 1 / e.lead()[..., 0], e.squeezed()

    def degrees(count: int) -> Array:
        shape = count, *[1] * first.ndim
        return lax.broadcasted_iota(inverse.real.dtype, shape, 0).astype(first.dtype)

    def across(f: Callable[[Array, Array], PyTree], x: Array, count: int) -> PyTree:
        """Applies f to x's degrees and terms, with the batch last, and pads to `count` terms."""

        def padded(v: Array) -> Array:
            return jnp.pad(v, [(0, count - len(v))] + [(0, 0)] * first.ndim)

        return jax.tree.map(padded, f(degrees(x.shape[-1]), jnp.moveaxis(x, -1, 0)))

    taps = across(each.taps, e.x, (reach + 1) * _GROUP)

    def step(tile: Array, y: Array) -> Array:
        k = tile * _GROUP

        def history(i: Array, total: Array) -> Array:
            start = k - (i + 1) * _GROUP
            recent = take(y, start, _GROUP, 0)
            rows = [take(v, i * _GROUP + 1, 2 * _GROUP - 1, 0) for v in taps]
            for j in range(_GROUP):
                total -= weigh([v[_GROUP - 1 - j :][:_GROUP] for v in rows], start + j) * recent[j]
            return total

        total = loop(0, jnp.minimum(tile, reach), history, take(y, k, _GROUP, 0))
        factors = 1 / (k.astype(first.dtype) + degrees(_GROUP)) if e.varying else [1] * _GROUP
        new: list[Array] = []
        for i in range(_GROUP):
            terms = (weigh([v[i - j] for v in taps], k + j) * term for j, term in enumerate(new))
            new.append(functools.reduce(lax.sub, terms, total[i]) * (inverse * factors[i]))
            if i == 0:
                new[0] = jnp.where(k > 0, new[0], 0 if e.kind == "integral" else first)
        return put(y, lax.optimization_barrier(jnp.stack(new)), k, 0)

    shape = tiles * _GROUP, *first.shape
    y = jnp.zeros(shape, first.dtype) if e.varying else across(each.rhs, e.r, shape[0])
    y = loop(0, tiles, step, y)[:n]
    if e.kind == "integral":
        y = put(y * (1 / degrees(n)), first[None], 0, 0)
    return jnp.moveaxis(y, 0, -1)

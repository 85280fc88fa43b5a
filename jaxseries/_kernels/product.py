"""A range of coefficients of the product of two polynomials, by the best algorithm for it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._kernels import short, stepwise
from jaxseries._kernels.certified import attempt, mended
from jaxseries._kernels.chunks import laid_out
from jaxseries._kernels.loops import loop, over_rows, put, reduce_each
from jaxseries._kernels.plan import Plan
from jaxseries._kernels.spectral import BlockProduct
from jaxseries._numbers import arrays
from jaxseries._numbers.arrays import fit, window


def convolve(
    x: Array,
    y: Array,
    *,
    n: int,
    method: str,
    plan: Plan,
    start: int = 0,
    cotangents: tuple[bool, bool] = (False, False),
) -> Array:
    """Returns n coefficients of x y from `start` on, for operands of one batch shape.

    In an operand that `cotangents` marks, a zero cancels an inf or NaN in the other, so that a
    coefficient that nothing depends on cannot spoil a derivative.
    """
    first, last = max(start, 0), min(start + n, x.shape[-1] + y.shape[-1] - 1)
    if last <= first:
        return jnp.zeros((*x.shape[:-1], n), x.dtype)
    x, y, count = x[..., :last], y[..., :last], last - first
    if x.shape[-1] > y.shape[-1]:
        x, y, cotangents = y, x, cotangents[::-1]

    def times(a: Array, b: Array) -> Array:
        # There is a call for each term of a short operand, and `lax` traces faster than `jnp`.
        a, b = (lax.broadcast_to_rank(v, max(a.ndim, b.ndim)) for v in (a, b))
        y, zero = lax.mul(a, b), np.zeros((), a.dtype)
        for v, cancels in zip((a, b), cotangents, strict=True):
            if cancels:
                vanishes = lax.broadcast_in_dim(lax.eq(v, zero), y.shape, range(y.ndim))
                y = lax.select(vanishes, lax.broadcast(zero, y.shape), y)
        return y

    many = plan.crowded(x.shape[:-1]) and first == 0 and y.shape[-1] == count > plan.unrolled
    if many and count <= plan.slices:
        out = short.across_rows(x, y, times, plan)
    elif many and x.shape[-1] == count <= plan.stepwise[1]:
        out = stepwise.in_groups(lambda v: short.lanes(v[0], v[1], times), (x, y), count, plan)
    elif x.shape[-1] <= plan.slices:
        out = short.shifted_sum(x, y, first, count, times, plan)
    elif count <= (plan.head if plan.cheap_loops else plan.slices):
        out = short.dots(x, y, first, count, times, plan)
    else:
        plan = plan.fitted(x.shape[:-1], max(y.shape[-1], count))
        options = {"start": first, "length": count, "method": method, "plan": plan}
        out = over_rows(_row, x.shape[:-1], (x, y), np.array(cotangents), **options)
    return window(out, start - first, n)


def _row(
    operands: Sequence[Array], cotangents: Array, start: int, length: int, method: str, plan: Plan
) -> Array:
    """Multiplies one row, whose shorter operand comes first."""
    x, y = operands
    if method == "fft" and min(len(x), length) > plan.direct[0]:
        return spoil(BlockProduct(x, y, start, length, plan).values, x, y, start, cotangents)
    long = min(len(x), length) > plan.direct[1] and max(len(y), length) > plan.direct_total
    if long and method == "auto":
        out = mended(attempt(x, y, start, length, plan), x[None], y[None], start, plan)
    else:
        out = summed(x[None], y[None], start, length, plan)
    return spoil(out, x, y, start, cotangents)


def summed(x: Array, y: Array, start: int, length: int, plan: Plan) -> Array:
    """Sums over rows of finite parts directly."""
    skips = plan.skips(x.shape[-1], y.shape[-1], length)
    tile = plan.tile_for(length, skips)
    sums, taps, others, peaks, first = laid_out(x, y, start, tile, skips, plan)
    count = arrays.ceil_div(length, tile)

    def fill(t: Any, out: Array) -> Array:
        return put(out, sums(taps, others, peaks, first + t * tile, len(x)), t * tile)

    return fit(loop(0, count, fill, lax.full([count * tile], 0, x.dtype)), length)


@functools.partial(jax.jit, inline=True)
def _extents(v: Array, cotangent: Array) -> tuple[Array, ...]:
    """Returns the first and last index of v's non-finite entries, and of those that count."""
    size, up = v.shape[-1], arrays.indices(v) + 1
    masks = ~jnp.isfinite(v), (v != 0) | ~cotangent
    ramps = (size + 1 - up, up)
    ends = reduce_each(*((jnp.where(m, r, 0), lax.max) for m in masks for r in ramps))
    return size - ends[0], ends[1] - 1, size - ends[2], ends[3] - 1


def spoil(
    out: Array, x: Array, y: Array, start: int, cotangents: Array, axes: tuple[int, ...] = ()
) -> Array:
    """Puts NaN in the outputs that non-finite entries reach, in a product summed over `axes`.

    Below a cotangent's first term it puts exact zeros, which cancel a NaN in the next pullback.
    """
    # Degrees count from the end of out, so that a sum of two fits in 32 bits.
    k, end = arrays.indices(out) - out.shape[-1], start + out.shape[-1]
    a, b = _extents(x, cotangents[0]), _extents(y, cotangents[1])

    def least(v: Array) -> Array:
        return v.min(axes)[..., None] if axes else v

    def reached(v: Sequence[Array], w: Sequence[Array]) -> Array:
        meet = (v[1] >= 0) & (w[3] >= 0)
        first = jnp.where(meet, v[0] - end + w[2], 0)
        last = jnp.where(meet, v[1] - end + w[3], -end - 1)
        return (k >= least(first)) & (-k >= least(-last))

    out = jnp.where(k < least(a[2] - end + b[2]), 0, out)
    return jnp.where(reached(a, b) | reached(b, a), jnp.nan, out)


def whole_power(
    x: Any, exponent: Array | int, times: Callable[[Any, Any], Any], steps: int | None = None
) -> Any:
    """Returns x^exponent by squaring, from the top bit down, with one product a step.

    An int gives straight-line code, for any kind of x. An array gives a loop, and each row its own
    power. The loop takes as many steps as it needs, or `steps`. An exponent of 0 acts like 1.
    """

    def choose(condition: Any, a: Any, b: Any) -> Any:
        if isinstance(exponent, int):
            return a if condition else b
        return jax.tree.map(functools.partial(jnp.where, condition[..., None]), a, b)

    def step(state: tuple[Any, Any]) -> tuple[Any, Any]:
        y, left = state  # Twice the bits that are left, plus 1 if a factor x is owed.
        owed = left & 1
        product = times(y, choose(owed == 1, x, y))
        following = left - 2 + (owed | (exponent >> abs((left >> 1) - 1)) & 1)
        return choose(left > 0, product, y) if np.ndim(left) or steps else product, following

    if isinstance(exponent, int):
        state = x, 2 * exponent.bit_length() - 2
        while state[1] > 0:
            state = step(state)
        return state[0]
    start = x, 62 - 2 * lax.clz(exponent)
    if steps is None:
        return lax.while_loop(lambda s: (s[1] > 0).any(), step, start)[0]
    return loop(0, steps, lambda _, state: step(state), start)[0]


def correction(first: Array, lead: Array, k: Array | float) -> Array:
    """Returns the factor that takes the rounding out of `first`, a product that should be lead^k.

    Each squaring would double the error in a constant term. Any other reaches term j at most j
    times.
    """
    ratio = jnp.abs(lead.real) ** k / jnp.abs(first.real)
    drift, eps = jnp.abs(ratio - 1), jnp.finfo(lead.dtype).eps
    return arrays.select((lead.imag == 0) & (drift > 4 * eps) & (drift < 0.5), ratio, 1)

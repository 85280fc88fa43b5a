"""Products with a short operand or few outputs, for a whole batch at once."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from jaxseries._kernels.loops import loop
from jaxseries._kernels.plan.settings import Plan
from jaxseries._kernels.rows import has_rows
from jaxseries._kernels.slices import Index, put, take
from jaxseries._numbers import arrays, lengths
from jaxseries._numbers.arrays import fit, window

Times = Callable[[Array, Array], Array]
_TILE = 8  # With rows side by side, a step adds so many terms to so many sums.


def shifted_sum(x: Array, y: Array, start: int, length: int, times: Times, plan: Plan) -> Array:
    """Sums the shifted multiples of y, in one fused loop."""

    def term(i: int, first: int, count: int) -> Array:
        # Padding the product, not the operand, keeps a NaN from meeting the padding.
        low, high = max(first - i, 0), min(first + count - i, y.shape[-1])
        return window(times(window(x, i, 1), window(y, low, high - low)), first - i - low, count)

    def segment(first: int, count: int) -> Array:
        shifts = range(max(first - y.shape[-1] + 1, 0), min(first + count, x.shape[-1]))
        return functools.reduce(lax.add, (term(i, first, count) for i in shifts))

    # On many short rows, segments one vector wide skip the zero half and most of the padding.
    many = plan.device.cheap_loops and has_rows(x.shape[:-1], plan.short.many_rows)
    width = plan.short.max_unrolled if many and length <= 2 * plan.short.max_shifts else length
    end = start + length
    return jnp.concatenate([segment(k, min(width, end - k)) for k in range(start, end, width)], -1)


def shifted_sum_across_rows(x: Array, y: Array, times: Times, plan: Plan) -> Array:
    """Is `shifted_sum` for as many terms as y has, on many rows.

    A shift reads into the row before, and masks that. With no padding, whole vectors are loaded.
    """
    shape, n = y.shape, y.shape[-1]
    x, y = x.reshape(-1, x.shape[-1]), y.reshape(-1, n)

    def term(i: int) -> Array:
        product = times(x[1:, i : i + 1], y.ravel()[n - i : y.size - i].reshape(-1, n))
        return jnp.where(arrays.indices(product) >= i, product, 0)

    rest = jnp.pad(functools.reduce(lax.add, map(term, range(x.shape[-1]))), [(1, 0), (0, 0)])
    # Behind the barrier, the first row is written in place.
    return put(
        lax.optimization_barrier(rest), shifted_sum(x[:1], y[:1], 0, n, times, plan), 0, 0
    ).reshape(shape)


def tiles_in_lanes(x: Array, y: Array, times: Times) -> Array:
    """Returns as many terms of x y as both have, with the rows side by side."""
    n, count = y.shape[-1], lengths.ceil_div(y.shape[-1], _TILE)
    x, y = lax.optimization_barrier([fit(v, count * _TILE).T for v in (x, y)])

    def tile(k: Index, out: Array) -> Array:
        def add(i: Index, total: Array) -> Array:
            a, b = take(x, i * _TILE, _TILE, 0), take(y, (k - i - 1) * _TILE + 1, 2 * _TILE - 1, 0)
            terms = (times(a[j], b[_TILE - 1 - j :][:_TILE]) for j in range(_TILE))
            return functools.reduce(lax.add, terms, total)

        own = take(x, k * _TILE, _TILE, 0)
        terms = (jnp.pad(times(own[: _TILE - j], y[j]), [(j, 0), (0, 0)]) for j in range(_TILE))
        return put(out, loop(0, k, add, functools.reduce(lax.add, terms)), k * _TILE, 0)

    return loop(0, count, tile, x)[:n].T


def inner_products(x: Array, y: Array, start: int, length: int, times: Times, plan: Plan) -> Array:
    """Gives each of a few outputs its own inner product."""

    def terms(k: int) -> Array:
        low, high = max(k - y.shape[-1] + 1, 0), min(k + 1, x.shape[-1])
        a, b = window(x, low, high - low), window(y, k - high + 1, high - low)
        return fit(times(a, arrays.reverse(b)), x.shape[-1])

    rows = [terms(start + k) for k in range(length)]
    if plan.device.cheap_loops:  # One reduction is quicker to compile, but may store its operand.
        return jnp.stack(rows, -2).sum(-1)
    return jnp.stack([row.sum(-1) for row in rows], -1)

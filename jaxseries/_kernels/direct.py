"""Sums of products without an FFT: each is as accurate as the textbook loop."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxseries._kernels.loops import Index, loop, take, take_row
from jaxseries._kernels.plan import Plan, phases
from jaxseries._numbers.arrays import (
    blocks_of,
    fit,
    reverse,
)


def hankel(y: Array, rows: int, width: int, step: int, looped: bool = False) -> Array:
    """Returns the matrix `y[step * r + u]`, with zeros past the end of y."""
    row = functools.partial(take, fit(y, step * (rows - 1) + width), length=width)
    return (functools.partial(lax.map, row) if looped else jax.vmap(row))(step * jnp.arange(rows))


@functools.partial(jax.jit, static_argnums=2, inline=True)
def _slide(x: Array, y: Array, plan: Plan) -> Array:
    """Returns the coefficients of x y in which every term of x takes part."""
    m, length = len(x), len(y) - len(x) + 1
    if m <= plan.span:
        factors = (lax.reshape(lax.slice(x, [i], [i + 1]), ()) for i in range(m))
        shifted = (lax.slice(y, [i], [i + length]) for i in reversed(range(m)))
        return functools.reduce(lax.add, map(lax.mul, factors, shifted))
    # Row s of the matrix product sums every count-th term from s on, for outputs shifted by s.
    count = phases(m, length)
    rows = blocks_of(reverse(x), count).T
    windows = hankel(y, rows.shape[1], length + count, count, plan.cheap_loops)
    partial = jnp.matmul(rows, windows, precision="highest")
    return blocks_of(partial.ravel(), length + count + 1)[:, :length].sum(0)


def add_span(
    total: Array, row: Index, x: Array, y: Array, at: Index, i: Index, span: int, plan: Plan
) -> Array:
    """Is `add_sums` for the one span that starts at i."""
    recent = take_row(y, row, at - (span - 1) - i, span - 1 + len(total))
    return lax.add(total, _slide(take_row(x, row, i, span), recent, plan))


def add_sums(
    total: Array, row: Index, x: Array, y: Array, at: Index, spans: tuple[Any, ...], plan: Plan
) -> Array:
    """Adds `sum_i x[row, i] y[row, at + t - i]` to each `total[t]`, for a range of spans of i."""
    first, last, span = spans

    def add(step: Index, total: Array) -> Array:
        return add_span(total, row, x, y, at, step * span, span, plan)

    return loop(first, last, add, total)

"""A range of coefficients of the product of two polynomials, by the best algorithm for it."""

import functools

import jax.numpy as jnp
from jax import Array

from jaxseries._kernels.plan.settings import Plan
from jaxseries._kernels.product import certified, nonfinite, schoolbook, short
from jaxseries._kernels.product.block_fft import BlockProduct
from jaxseries._kernels.rows import each_row, in_lanes
from jaxseries._numbers.arrays import window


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

    batch, terms, cutoffs = x.shape[:-1], x.shape[-1], plan.short
    times = functools.partial(nonfinite.times, cancel=cotangents)
    huge = plan.is_huge(batch) and first == 0 and y.shape[-1] == count > cutoffs.max_unrolled
    if huge and count <= cutoffs.max_shifts:
        out = short.shifted_sum_across_rows(x, y, times, plan)
    elif huge and terms == count <= cutoffs.max_stepwise_in_lanes:
        out = in_lanes(
            lambda pair: short.tiles_in_lanes(pair[0], pair[1], times), (x, y), count, plan
        )
    elif terms <= cutoffs.max_shifts:
        out = short.shifted_sum(x, y, first, count, times, plan)
    elif count <= (plan.fft.head if plan.device.cheap_loops else cutoffs.max_shifts):
        out = short.inner_products(x, y, first, count, times, plan)
    else:
        plan = plan.for_one_row(batch, max(y.shape[-1], count))
        # As an operand, `cotangents` lets a product and its transpose share one compiled kernel.
        flags = jnp.array(cotangents)
        out = each_row(
            _long, batch, (x, y), flags, start=first, length=count, method=method, plan=plan
        )
    return window(out, start - first, n)


def _long(
    operands: tuple[Array, Array],
    cotangents: Array,
    start: int,
    length: int,
    method: str,
    plan: Plan,
) -> Array:
    """Multiplies one row, whose shorter operand comes first."""
    (x, y), cutoffs = operands, plan.fft
    terms = min(len(x), length)
    is_long = (
        terms > cutoffs.max_direct_terms_for_auto
        and max(len(y), length) > cutoffs.max_direct_length
    )
    if method == "fft" and terms > cutoffs.max_direct_terms_for_fft:
        out = BlockProduct(x, y, start, length, plan).values
    elif method == "auto" and is_long:
        out = certified.product(x, y, start, length, plan)
    else:
        out = schoolbook.product(x, y, start, length, plan)
    return nonfinite.restored(out, x, y, start, cotangents)

"""Counts leading zeros and cancels them, by another number in each batch row.

Each function takes the kernel that it wraps as `by`, which is another for wide numbers.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._kernels.functions import quotient, reruns
from jaxseries._kernels.loops import once_if, shared
from jaxseries._kernels.plan.settings import Plan
from jaxseries._kernels.reductions import any_marked, first_marked
from jaxseries._kernels.rows import has_rows
from jaxseries._kernels.slices import shifted_rows
from jaxseries._numbers.arrays import fit, indices, select, window

Kernel = Callable[..., Array]
# The count in a row of zeros. No series is longer.
ENDLESS = 2**30
# The known length of a polynomial: even without its zeros, it is as long as any series.
POLYNOMIAL = 2**31 - 1
# A multiple of the denominator of every usual exponent, such as 1/2, 2/3 or 0.3.
_DENOMINATOR = 5040


def count(*xs: Array, **_: object) -> Array:
    """Returns how many zeros all the operands start with. None is longer than the first."""
    live = functools.reduce(lax.bitwise_or, (fit(x, xs[0].shape[-1]) != 0 for x in xs))
    return first_marked(live, ENDLESS)


def _looks_first(x: Array, plan: Plan) -> bool:
    """Says whether it pays to look for a row that needs a shift, before shifting them all."""
    return plan.device.rows_in_turn and has_rows(x.shape[:-1], plan.short.many_rows)


def shift(
    x: Array, start: Array, end: Array | None = None, *, n: int, plan: Plan, fill: float = 0
) -> Array:
    """Returns n coefficients of each row from `start` on, and `fill` in those from `end` on."""

    def slide(x: Array) -> Array:
        y = shifted_rows(x, start, n)
        return y if end is None else lax.select(indices(y) < end, y, lax.full_like(y, fill))

    if not _looks_first(x, plan):
        return lax.optimization_barrier(slide(x))  # Or XLA compiles it into each of its readers.
    needed = any_marked(start != 0 if end is None else (start != 0) | (end < n))
    if x.shape[-1] != n:
        return lax.cond(needed, slide, functools.partial(fit, length=n), x)
    return once_if(needed, slide, x)


def _where_needed(
    cancelled: Callable[[Kernel, Plan], Array], kernel: Kernel, *xs: Array, lead: Array, plan: Plan
) -> Array:
    """Returns `cancelled(kernel, plan)`, which is `kernel(*xs)` unless some `lead` is 0."""
    if not (plan.device.shares_calls and _looks_first(lead, plan)):
        return cancelled(kernel, plan)
    # The two branches share one compiled kernel, and the usual one copies no operand.
    kernel, without_looking = shared(kernel, plan), plan.with_rows_side_by_side()
    return lax.cond(
        any_marked(lead == 0), lambda: cancelled(kernel, without_looking), lambda: kernel(*xs)
    )


def divide(
    a: Array,
    b: Array,
    known: Array,
    *,
    n: int,
    plan: Plan,
    method: str,
    by: Kernel = quotient.divide,
    **_: object,
) -> Array:
    """Returns a / b with their common zeros cancelled, and NaN where it is undetermined.

    `known` holds a's known length and, if b's is shorter, by how much.
    """
    taps = min(b.shape[-1], n)

    def cancelled(by: Kernel, plan: Plan) -> Array:
        zeros = count(b, a)
        end = jnp.maximum(fit(known, 1) - zeros, 0)
        if known.shape[-1] > 1:  # Each further zero of a spares one coefficient of b.
            spared = jnp.maximum(count(a) - zeros, 0)
            end -= jnp.maximum(known[..., 1:] - spared, 0)
        rest = shift(a, zeros, end, n=n, plan=plan, fill=np.nan)
        return by(rest, shift(b, zeros, n=taps, plan=plan))

    kernel = functools.partial(by, n=n, method=method, plan=plan)
    return _where_needed(cancelled, kernel, fit(a, n), fit(b, taps), lead=fit(b, 1), plan=plan)


def divide_linearly(
    r: Array, b: Array, *, n: int, method: str, plan: Plan, late: bool, by: Kernel = quotient.divide
) -> Array:
    """Returns r / b for a cotangent r, whose terms below b's first are dropped.

    Its transpose, between reversals, is `late`: it divides first, and shifts the result.
    """
    zeros, size = count(b), r.shape[-1] if late else n
    b = shift(b, zeros, n=min(b.shape[-1], size), plan=plan)
    r = r if late else shift(r, zeros, n=n, plan=plan)
    y = by(r, b, n=size, method=method, plan=plan, cotangent=True)
    return shift(window(y, size - n, n), zeros, n=n, plan=plan) if late else y


def first_degree(p: Array, zeros: Array, n: int) -> tuple[Array, Array]:
    """Says whether p times a count is whole, and returns that product, rounded up and at most n.

    p may be a rounded fraction such as 1/3. A product too large to tell is not whole.
    """
    real, eps = p.real, float(jnp.finfo(p.dtype).eps)

    def is_whole(x: Array) -> Array:
        return abs(x - lax.round(x)) <= 2 * eps * abs(x)

    def times(count: Array) -> tuple[Array, Array]:
        degree = real * count.astype(real.dtype)
        whole = is_whole(degree) & (p.imag == 0) if jnp.iscomplexobj(p) else is_whole(degree)
        rounded = lax.select(whole, lax.round(degree), lax.ceil(degree))
        return whole, jnp.minimum(rounded, 1.5 * n).astype(np.int32)

    whole, degree = times(zeros)
    sure = int(1 / (8 * eps))  # From this degree on, rounding may make a fraction look whole.
    if n > sure:
        # Each block of so many zeros adds a whole number, so only the rest needs floats.
        fraction, step = is_whole(real * _DENOMINATOR), times(jnp.full_like(zeros, _DENOMINATOR))[1]
        blocks = select(fraction, zeros // _DENOMINATOR, 0)
        rest_whole, rest = times(select(fraction, zeros % _DENOMINATOR, zeros))
        beyond = degree > n + n // 4
        whole = rest_whole & ((rest < sure) | beyond)
        degree = select(beyond, n, blocks * step + rest)
    return whole, jnp.minimum(degree, n)


def factored(zeros: Array, p: Array, known: Array, n: int) -> tuple[Array, Array, Array]:
    """Writes (z^v u)^p as z^(vp) u^p, where that is a power series. In other rows, v is 0.

    Returns v, vp, and how many of the n coefficients are determined. A whole p is left alone: it
    needs none of this, and has a derivative in the zeros too.
    """
    v, real = lax.min(zeros, known), p.real
    whole, start = first_degree(p, v, n)
    cancels = (v > 0) & (whole | (zeros == ENDLESS)) & (real > 0) & (real != lax.round(real))
    end = start + lax.min(known - v, n - start)
    return select(cancels, v, 0), select(cancels, start, 0), select(cancels, end, n)


def raise_to(
    x: Array,
    p: Array,
    bits: Array,
    *known: Array,
    n: int,
    plan: Plan,
    by: Kernel = reruns.raise_to,
    **options: Any,
) -> Array:
    """Returns x^p. Given x's known length, it cancels zeros, and puts NaN where undetermined."""
    taps = min(x.shape[-1], n)
    kernel: Kernel = functools.partial(by, n=n, plan=plan, **options)
    if not known:
        return kernel(x, p, bits)

    def cancelled(power: Kernel, plan: Plan) -> Array:
        zeros, start, end = factored(count(x), p, known[0], n)
        y = power(shift(x, zeros, n=taps, plan=plan), p, bits)
        return shift(y, -start, end, n=n, plan=plan, fill=np.nan)

    return _where_needed(cancelled, kernel, fit(x, taps), p, bits, lead=fit(x, 1), plan=plan)

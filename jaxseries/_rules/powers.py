"""Rules for roots and powers. Each slope p x^(p-1) is a power too, so a short base stays cheap."""

import jax.numpy as jnp
from jax import Array

from jaxseries import _kernels as kernels
from jaxseries._arrays import constant_term, fit
from jaxseries._kernels import Method, product, product_transposed, quotient
from jaxseries._rules.arithmetic import one
from jaxseries._rules.define import Rule

# Whole powers up to this one are unrolled, so that their first products are short.
_UNROLLED_POWER = 4


def fixed_power(x: Array, p: complex, n: int, method: Method) -> Array:
    """Returns x^p for an exponent that is known at trace time."""
    if p == -1:
        return quotient(one(x), x, n, method)
    whole = is_whole(p)
    if whole and p.real <= _UNROLLED_POWER:
        if p.real < 2:
            return fit(x if p else one(x), n)
        count = int(p.real)
        half = fixed_power(x, count // 2, min(n, (x.shape[-1] - 1) * (count // 2) + 1), method)
        if count % 2 == 0:
            return product(half, half, n, method)
        return product(product(half, half, min(n, 2 * half.shape[-1] - 1), method), x, n, method)
    kind = "whole" if whole else "root" if p in (0.5, -0.5) else "any"
    return kernels.power(x, jnp.full_like(constant_term(x), p), n, method, kind)


def is_whole(p: complex) -> bool:
    """Says whether x^p is a product of copies of x, and few enough to count in 32 bits."""
    return p.imag == 0 and 0 <= p.real < 2**24 and p.real == int(p.real)


@Rule
def fixed(x: Array, *, n: int, method: Method, p: complex) -> Array:
    return fixed_power(x, p, n, method)


@fixed.pullback
def _(ct: Array, out: Array, x: Array, *, n: int, method: Method, p: complex) -> tuple[Array]:
    slope = jnp.zeros_like(one(x)) if p == 0 else p * fixed_power(x, p - 1, n, method)
    return (product_transposed(ct, slope, x.shape[-1], method),)


@Rule
def traced(x: Array, p: Array, *, n: int, method: Method) -> Array:
    return kernels.power(x, p, n, method)


@traced.pullback
def _(ct: Array, out: Array, x: Array, p: Array, *, n: int, method: Method) -> tuple[Array, Array]:
    x_ct = product_transposed(ct, kernels.power_slope(x, p, n, method), x.shape[-1], method)
    slope = product(out, kernels.logarithm(x, n, method), n, method)
    return x_ct, constant_term(product_transposed(ct, slope, 1, method))


@Rule
def series(x: Array, p: Array, *, n: int, method: Method) -> Array:
    return kernels.exponential(product(p, kernels.logarithm(x, n, method), n, method), n, method)


@series.pullback
def _(ct: Array, out: Array, x: Array, p: Array, *, n: int, method: Method) -> tuple[Array, Array]:
    ct = product_transposed(ct, out, n, method)
    x_ct = kernels.quotient_transposed(product_transposed(ct, p, n, method), x, method)
    p_ct = product_transposed(ct, kernels.logarithm(x, n, method), p.shape[-1], method)
    return fit(x_ct, x.shape[-1]), p_ct

"""Rules for products, quotients, exp and log.

The pullback of f(x) is the transposed product with f'(x), so the residuals are x or the result.
"""

import jax.numpy as jnp
from jax import Array

from jaxseries import _kernels as kernels
from jaxseries._arrays import constant_term, fit, select, window, with_constant
from jaxseries._kernels import Method, product, product_transposed, quotient, quotient_transposed
from jaxseries._rules.define import Rule
from jaxseries._rules.linear import over_degrees, times_degrees


def one(like: Array) -> Array:
    """Returns the polynomial 1, with the batch shape of `like`."""
    return jnp.ones_like(like[..., :1])


def _one_plus(x: Array, shift: int, n: int) -> Array:
    """Returns the polynomial 1 + z^shift x, cut to n coefficients."""
    if shift >= n:
        return one(x)
    x = window(x, -shift, min(x.shape[-1] + shift, n))
    return with_constant(x, constant_term(x) + 1)


def spread_nan(y: Array) -> Array:
    """Makes a whole row NaN if its constant term is, since the rest would be finite garbage."""
    return select(jnp.isnan(y[..., :1]), jnp.nan, y)


@Rule
def mul(x: Array, y: Array, *, n: int, method: Method) -> Array:
    return product(x, y, n, method)


@mul.pullback
def _(ct: Array, out: Array, x: Array, y: Array, *, n: int, method: Method) -> tuple[Array, Array]:
    return product_transposed(ct, y, x.shape[-1], method), product_transposed(
        ct, x, y.shape[-1], method
    )


@Rule
def sqr(x: Array, *, n: int, method: Method) -> Array:
    return product(x, x, n, method)


@sqr.pullback
def _(ct: Array, out: Array, x: Array, *, n: int, method: Method) -> tuple[Array]:
    return (2 * product_transposed(ct, x, x.shape[-1], method),)


@Rule
def mul1p(x: Array, y: Array, *, n: int, method: Method, shift: int) -> Array:
    return fit(x, n) + product(x, y, n, method, -shift)


@mul1p.pullback
def _(
    ct: Array, out: Array, x: Array, y: Array, *, n: int, method: Method, shift: int
) -> tuple[Array, Array]:
    x_ct = fit(ct, x.shape[-1]) + product_transposed(ct, y, x.shape[-1], method, -shift)
    return x_ct, product_transposed(ct, x, y.shape[-1], method, -shift)


@Rule
def div(a: Array, b: Array, *, n: int, method: Method) -> Array:
    return quotient(a, b, n, method)


@div.pullback
def _(ct: Array, out: Array, a: Array, b: Array, *, n: int, method: Method) -> tuple[Array, Array]:
    ct = quotient_transposed(ct, b, method)
    return fit(ct, a.shape[-1]), -product_transposed(ct, out, b.shape[-1], method)


@Rule
def inv(x: Array, *, n: int, method: Method) -> Array:
    return quotient(one(x), x, n, method)


@inv.pullback
def _(ct: Array, out: Array, x: Array, *, n: int, method: Method) -> tuple[Array]:
    return (-product_transposed(quotient_transposed(ct, x, method), out, x.shape[-1], method),)


@Rule
def div1p(a: Array, b: Array, *, n: int, method: Method, shift: int) -> Array:
    return quotient(a, _one_plus(b, shift, n), n, method)


@div1p.pullback
def _(
    ct: Array, out: Array, a: Array, b: Array, *, n: int, method: Method, shift: int
) -> tuple[Array, Array]:
    ct = quotient_transposed(ct, _one_plus(b, shift, n), method)
    return fit(ct, a.shape[-1]), -product_transposed(ct, out, b.shape[-1], method, -shift)


@Rule
def inv1p(x: Array, *, n: int, method: Method, shift: int) -> Array:
    if shift >= n:
        return -fit(x, n)
    # Past the constant term, subtracting 1 changes nothing.
    denominator = _one_plus(x, shift, n + shift)
    y = window(quotient(one(x), denominator, n + shift, method), shift, n)
    return y if shift else with_constant(y, -constant_term(x) / constant_term(denominator))


@inv1p.pullback
def _(ct: Array, out: Array, x: Array, *, n: int, method: Method, shift: int) -> tuple[Array]:
    denominator = _one_plus(x, shift, n)
    inverse = with_constant(window(out, -shift, n), 1 / constant_term(denominator))
    ct = quotient_transposed(ct, denominator, method)
    return (-product_transposed(ct, inverse, x.shape[-1], method),)


@Rule
def log(x: Array, *, n: int, method: Method) -> Array:
    return kernels.logarithm(x, n, method)


@log.pullback
def _(ct: Array, out: Array, x: Array, *, n: int, method: Method) -> tuple[Array]:
    return (fit(quotient_transposed(ct, _in_domain(x, out), method), x.shape[-1]),)


def _in_domain(x: Array, out: Array) -> Array:
    """Returns x, or NaN in the rows where `out` is, so that their derivatives are NaN too."""
    return select(jnp.isnan(out[..., :1]), jnp.nan, x)


def _log1p(x: Array, n: int, method: Method, shift: int) -> Array:
    if shift >= n:
        return fit(x, n)
    y = over_degrees(quotient(times_degrees(x, shift), _one_plus(x, shift, n), n, method), shift)
    return y if shift else spread_nan(with_constant(y, jnp.log1p(constant_term(x))))


@Rule
def log1p(x: Array, *, n: int, method: Method, shift: int) -> Array:
    return _log1p(x, n, method, shift)


@log1p.pullback
def _(ct: Array, out: Array, x: Array, *, n: int, method: Method, shift: int) -> tuple[Array]:
    denominator = _in_domain(_one_plus(x, shift, n), out)
    return (fit(quotient_transposed(ct, denominator, method), x.shape[-1]),)


@Rule
def exp(x: Array, *, n: int, method: Method) -> Array:
    return kernels.exponential(x, n, method)


@exp.pullback
def _(ct: Array, out: Array, x: Array, *, n: int, method: Method) -> tuple[Array]:
    return (product_transposed(ct, out, x.shape[-1], method),)


@Rule
def expm1(x: Array, *, n: int, method: Method, shift: int, sign: int) -> Array:
    x = sign * x
    if shift >= n:
        return fit(x, n)
    if shift == 0:
        return with_constant(kernels.exponential(x, n, method), jnp.expm1(constant_term(x)))
    shifted = window(x, -shift, x.shape[-1] + shift)
    return window(kernels.exponential(shifted, n + shift, method, bounded=True), shift, n)


@expm1.pullback
def _(
    ct: Array, out: Array, x: Array, *, n: int, method: Method, shift: int, sign: int
) -> tuple[Array]:
    slope = with_constant(window(out, -shift, n), 1 if shift else jnp.exp(sign * constant_term(x)))
    return (sign * product_transposed(ct, slope, x.shape[-1], method),)


def _small_exp(x: Array, n: int, method: Method, shift: int) -> tuple[Array, Array]:
    """Returns exp(x), or exp(-x) in the rows where that is safer, and a mask of those rows."""
    flipped = (x[..., :1].real > 0) & (shift == 0)
    return kernels.exponential(select(flipped, -x, x), n, method), flipped


@Rule
def log1p_exp(x: Array, *, n: int, method: Method, shift: int) -> Array:
    e, flipped = _small_exp(x, n, method, shift)
    y = _log1p(e, n, method, shift)
    if shift:
        return y
    first = constant_term(x)
    return with_constant(
        y + select(flipped, fit(x, n), 0), jnp.logaddexp(first, jnp.zeros_like(first))
    )


@log1p_exp.pullback
def _(ct: Array, out: Array, x: Array, *, n: int, method: Method, shift: int) -> tuple[Array]:
    e, flipped = _small_exp(x, n, method, shift)
    slope = quotient(select(flipped, fit(one(x), n), e), _one_plus(e, shift, n), n, method)
    return (product_transposed(ct, slope, x.shape[-1], method),)

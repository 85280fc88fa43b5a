"""The gamma and zeta functions, and the incomplete ones."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy import special
from jax.typing import ArrayLike

from jaxseries._numbers.arrays import select
from jaxseries._ops import products
from jaxseries._taylor.algebra import Algebra
from jaxseries._taylor.reading.recognition import Public, means
from jaxseries._taylor.rules.special import tables
from jaxseries._taylor.rules.special.common import inverse, only_the_last, primitive, tabled, valued
from jaxseries._taylor.rules.special.tables import ramp
from jaxseries._taylor.values import Value, first, known, varies

_ZEROS = 16  # Of 1 / gamma(x), for `poch`.


def _zeta_like(algebra: Algebra, head: Array, factor: ArrayLike, s: ArrayLike, x: Value) -> Value:
    table, unit = tables.zeta(jnp.full_like(head.real, s), first(x), known(x))
    return tabled(
        algebra,
        head,
        jnp.concatenate([head[..., None], table * jnp.asarray(factor)[..., None]], -1),
        x,
        unit,
    )


@primitive("lgamma")
@means(special, "loggamma", exact=True)
def _log_gamma(algebra: Algebra, f: Public, x: Value) -> Value:
    return _zeta_like(algebra, f(first(x)), 1, 0, x)


@means(special, "gamma")
def _(algebra: Algebra, f: Public, x: Value) -> Value:
    head = f(first(x))
    return algebra.mul(
        algebra.expand(jnp.exp, _zeta_like(algebra, jnp.zeros_like(head), 1, 0, x)), head
    )


@primitive("digamma")
def _(algebra: Algebra, f: Public, x: Value) -> Value:
    return _zeta_like(algebra, f(first(x)), -1, 1, x)


@primitive("polygamma")
def _(algebra: Algebra, f: Public, m: Value, x: Value) -> Value:
    only_the_last("polygamma", m)
    m = lax.stop_gradient(m)
    return _zeta_like(
        algebra, f(m, first(x)), (2 * (m % 2) - 1) * jnp.exp(lax.lgamma(m + 2)), m + 1, x
    )


@means(special, "zeta", arity=2, exact=True)
@primitive("zeta")
def _(algebra: Algebra, f: Public, s: Value, q: Value) -> Value:
    if not varies(s):
        return _zeta_like(algebra, special.zeta(s, first(q)), s, s, q)

    def summed(s: Array, q: Array) -> Array:
        return tables.euler_maclaurin(
            s, q, lambda a: jnp.exp(-s * jnp.log(a)), lambda a: a / (s - 1)
        )

    return valued(algebra, special.zeta, algebra.expand(summed, s, q), s, q)


def _log_ratio(x: Array, step: Array, n: int) -> Array:
    """Returns log(gamma(x + step) / gamma(x)). For a large x the two logs would cancel."""
    far = lax.stop_gradient(jnp.minimum(x, x + step)) > 100 + 4 * n

    def rest(x: Array) -> Array:
        return jnp.polyval(np.array([-1 / 1680, 1 / 1260, -1 / 360, 1 / 12], x.dtype), x**-2) / x

    y, d = select(far, x, 1), select(far, step, 0)
    stirling = (y + d - 0.5) * jnp.log1p(d / y) - d + d * jnp.log(y) + (rest(y + d) - rest(y))
    return select(far, stirling, lax.lgamma(x + step) - lax.lgamma(x))


@means(special, "betaln", arity=2)
def _(algebra: Algebra, f: Public, a: Value, b: Value) -> Value:
    def log_beta(a: Array, b: Array) -> Array:
        swap = lax.stop_gradient(a) > lax.stop_gradient(b)
        a, b = select(swap, b, a), select(swap, a, b)
        return lax.lgamma(a) - _log_ratio(b, a, n)

    n = known(a, b)
    return valued(algebra, f, algebra.expand(log_beta, a, b), a, b)


@means(special, "poch", arity=2)
def _(algebra: Algebra, f: Public, x: Value, m: Value) -> Value:
    """The nearest zeros of 1 / gamma(x) are factors of their own, and not poles of a log."""
    shift, n = select(abs(first(x)) < _ZEROS / 2, _ZEROS, 0).astype(first(x).dtype), known(x, m)

    def poch(x: Array, m: Array) -> Array:
        j = ramp(x, _ZEROS)
        zeros = select(j < shift[..., None], x[..., None] + j, 1).prod(-1)
        return sign * jnp.exp(_log_ratio(x + shift, m - shift, n)) * zeros

    sign = special.gammasgn(first(x) + first(m)) * special.gammasgn(first(x) + shift)
    return algebra.expand(poch, x, m)


def _density(algebra: Algebra, a: Array, b: Array | None, x: Array, n: int) -> Array:
    times = functools.partial(products.mul, method=algebra.method)
    return tables.density(a, b, -lax.lgamma(a) if b is None else -special.betaln(a, b), x, n, times)


def _incomplete(algebra: Algebra, f: Public, a: Value, b: Value, x: Value, sign: int) -> Value:
    parameters = [a] if b is None else [a, b]
    only_the_last("an incomplete gamma or beta function", *parameters)
    head = f(*parameters, first(x))
    return tabled(
        algebra,
        head,
        tables.integrated(head, sign * _density(algebra, a, b, first(x), known(x) - 1)),
        x,
    )


primitive("igamma")(lambda algebra, f, a, x: _incomplete(algebra, f, a, None, x, 1))
primitive("igammac")(lambda algebra, f, a, x: _incomplete(algebra, f, a, None, x, -1))
primitive("regularized_incomplete_beta")(
    lambda algebra, f, a, b, x: _incomplete(algebra, f, a, b, x, 1)
)


def _inverse_incomplete(sign: int) -> Callable[..., Value]:
    def meaning(algebra: Algebra, f: Public, *xs: Value) -> Value:
        *parameters, x = xs
        only_the_last("the inverse of an incomplete gamma or beta function", *parameters)
        a, b = parameters[0], parameters[1] if len(parameters) > 1 else None

        def rate(y: Array) -> Array:
            scale = (
                lax.lgamma(a) + y
                if b is None
                else special.betaln(a, b) - special.xlog1py(b - 1, -y)
            )
            return sign * jnp.exp(scale - special.xlogy(a - 1, y))

        return inverse(algebra, f(*parameters, first(x)), rate, x)

    return meaning


means(special, "gammaincinv", arity=2)(_inverse_incomplete(1))
means(special, "gammainccinv", arity=2)(_inverse_incomplete(-1))
means(special, "betaincinv", arity=3)(_inverse_incomplete(1))

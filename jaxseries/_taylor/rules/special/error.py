"""The error function and its kin."""

import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy import special

from jaxseries._numbers.arrays import select
from jaxseries._taylor.algebra import Algebra
from jaxseries._taylor.reading.recognition import Public, means
from jaxseries._taylor.rules.special import tables
from jaxseries._taylor.rules.special.common import inverse, primitive, valued
from jaxseries._taylor.values import Value, each_term, first, known, with_head

_ROOT_PI = math.sqrt(math.pi)


def _inverse_of(factor: float, rate: Callable[[Array], Array]) -> Callable[..., Value]:
    return lambda algebra, f, x: inverse(algebra, f(first(x)), lambda y: factor * rate(y), x)


primitive("erf_inv")(_inverse_of(_ROOT_PI / 2, lambda y: jnp.exp(y * y)))
means(special, "erfcinv")(_inverse_of(-_ROOT_PI / 2, lambda y: jnp.exp(y * y)))
means(special, "ndtri")(_inverse_of(math.sqrt(2 * math.pi), lambda y: jnp.exp(y * y / 2)))
means(special, "ndtri_exp")(_inverse_of(_ROOT_PI / 2**0.5, lambda y: special.erfcx(-y / 2**0.5)))


@means(special, "erfcx")
def _erfcx(algebra: Algebra, f: Public, x: Value) -> Value:
    left = lax.stop_gradient(first(x).real) < 0
    right = algebra.choose(left, each_term(lax.neg, x), x)
    table, unit = tables.erfcx(f(first(right)), first(right), known(x))

    def reflected(x: Array, y: Array) -> Array:
        return select(left, 2 * jnp.exp(jnp.square(select(left, x, 0))) - y, y)

    return algebra.expand(reflected, x, algebra.substitute(table, right, unit))


@means(special, "wofz")
def _(algebra: Algebra, f: Public, x: Value) -> Value:
    return _erfcx(algebra, lambda u: f(1j * u), each_term(lambda v: -1j * v, x))


@means(special, "dawsn")
def _(algebra: Algebra, f: Public, x: Value) -> Value:
    """It is a multiple of the imaginary part of wofz(x), which is erfcx(-ix)."""
    at, n = first(x), known(x)
    start = lax.complex(_ROOT_PI / 2 * jnp.exp(-at * at), f(at))
    table, unit = tables.erfcx(start, lax.complex(jnp.zeros_like(at), -at), n)
    return algebra.substitute(
        (table * np.resize(np.array([1, -1j, -1, 1j], table.dtype), n)).imag, x, unit
    )


@means(special, "ndtr", exact=True)
def _(algebra: Algebra, f: Public, x: Value) -> Value:
    return with_head(algebra.expand(lambda x: lax.erf(x / 2**0.5) / 2, x), f(first(x)))


@means(special, "log_ndtr")
def _(algebra: Algebra, f: Public, x: Value) -> Value:
    def log_ndtr(x: Array) -> Array:
        left = lax.stop_gradient(x) < 0
        low, high = select(left, x, 0), select(left, 0, x)
        tail = jnp.log(special.erfcx(-low / 2**0.5)) - low * low / 2
        return select(left, tail, jnp.log1p(-lax.erfc(high / 2**0.5) / 2))

    return valued(algebra, f, algebra.expand(log_ndtr, x), x)


@means(special, "fresnel")
def _(algebra: Algebra, f: Public, x: Value) -> list[Value]:
    rates = algebra.expand(
        lambda x: [wave(math.pi / 2 * jnp.square(x)) for wave in (jnp.sin, jnp.cos)], x
    )
    return [
        algebra.antiderivative(head, rate, x) for head, rate in zip(f(first(x)), rates, strict=True)
    ]

"""Bessel and hypergeometric functions."""

import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special

from jaxseries._numbers.arrays import select
from jaxseries._taylor.algebra import Algebra
from jaxseries._taylor.reading.recognition import Public, means
from jaxseries._taylor.rules.special import tables
from jaxseries._taylor.rules.special.common import only_the_last, primitive
from jaxseries._taylor.rules.special.tables import ramp
from jaxseries._taylor.values import Value, first, known

_NODES = 128  # They give a Bessel function of any argument up to 1.5 times as large.


def _scaled_bessel(order: int) -> Callable[..., Value]:
    def meaning(algebra: Algebra, f: Public, x: Value) -> Value:
        size = algebra.expand(abs, x)
        at = first(size)
        tiny = at < jnp.finfo(at.dtype).eps
        head = select(tiny, (1 - at) / 2, f(at) / select(tiny, 1, at)) if order else f(at)
        table, unit = tables.decaying_kummer(order + 0.5, head, at, known(x))
        y = algebra.substitute(table, size, unit)
        return algebra.mul(x, y) if order else y

    return meaning


primitive("bessel_i0e")(_scaled_bessel(0))
primitive("bessel_i1e")(_scaled_bessel(1))


def _bessel(kind: str, values: Callable[[int, Array], Array]) -> Callable[..., Value]:
    def meaning(algebra: Algebra, f: Public, order: int, x: Value) -> Value:
        at = first(x)
        table, unit = tables.bessel(
            kind, abs(order), abs(order), values(0, at), values(1, at), at, known(x)
        )
        return algebra.substitute(
            -table if kind in "JY" and order < 0 and order % 2 else table, x, unit
        )

    return meaning


for _kind, _name in zip("JYIK", ("jn", "yn", "iv", "kn"), strict=True):
    means(special, _name, ordered=True)(_bessel(_kind, vars(special).get(_name)))  # type: ignore[arg-type]
_modified = _bessel("I", lambda order, x: (special.i1 if order else special.i0)(x))
means(special, "i0", exact=True)(lambda algebra, f, x: _modified(algebra, f, 0, x))
means(jnp, "i0", exact=True)(lambda algebra, f, x: _modified(algebra, f, 0, x))
means(special, "i1", exact=True)(lambda algebra, f, x: _modified(algebra, f, 1, x))


@means(special, "bessel_jn", keywords={"v": 1}, stacks=True)
def _(algebra: Algebra, orders: Array, count: int, x: Value) -> Value:
    """The orders 0 and 1 are Bessel's integrals, by the trapezoidal rule."""
    at, sines = first(x), jnp.sin((ramp(first(x), _NODES) + 0.5) * (math.pi / _NODES))
    angles = select(abs(at) < 1.5 * _NODES, at, np.nan)[..., None] * sines
    starts = jnp.cos(angles).mean(-1), (jnp.sin(angles) * sines).mean(-1)
    return algebra.substitute(tables.bessel("J", orders, count - 1, *starts, at, known(x))[0], x)


def _hypergeometric(algebra: Algebra, f: Public, *xs: Value) -> Value:
    *tops, bottom, x = xs
    only_the_last("a hypergeometric function", *tops, bottom)
    return algebra.substitute(tables.hypergeometric(tops, bottom, first(x), known(x)), x)


means(special, "hyp1f1", arity=3)(_hypergeometric)
means(special, "hyp2f1", arity=4)(_hypergeometric)

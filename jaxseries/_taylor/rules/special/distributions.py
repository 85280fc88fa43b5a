"""The distributions of `jax.scipy.stats` whose bodies hold approximations of their own."""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy import special, stats

from jaxseries._numbers.arrays import select
from jaxseries._taylor.arithmetic import add, choose, div, mul, primitive_of, sub
from jaxseries._taylor.interpreter import expand
from jaxseries._taylor.recognition import means
from jaxseries._taylor.rules.special.common import Public, inverse, valued
from jaxseries._taylor.values import Value, first, varies

_LOG_ROOT = math.log(2 * math.pi) / 2


class _Truncated:
    """The normal law between two bounds. Masses are in a unit that keeps a far tail in range."""

    def __init__(self, low: Value, high: Value):
        self.side = select(first(low) > 0, -1, 1).astype(first(low).dtype)
        inner = select(first(low) > 0, -first(low), first(high))
        self.unit = lax.stop_gradient(special.log_ndtr(inner))
        self.below, self.above = self.mass(low), self.mass(high)
        self.total = sub(self.above, self.below)

    def log_density(self, x: Array) -> Array:
        return -x * x / 2 - (self.unit + _LOG_ROOT)

    def mass(self, x: Value) -> Value:
        """Returns the normal CDF, up to a constant."""
        head = self.side * jnp.exp(special.log_ndtr(self.side * first(x)) - self.unit)
        return (
            primitive_of(head, expand(lambda x: jnp.exp(self.log_density(x)), x), x)
            if varies(x)
            else head
        )


def _is_between(low: Array, u: Array, high: Array) -> Array:
    return (low <= u) & (u <= high)


def _standard(x: Array, loc: Array, scale: Array) -> Array:
    return (x - loc) / scale


def _density(logarithmic: bool) -> Callable[..., Value]:
    def meaning(f: Public, x: Value, low: Value, high: Value, loc: Value, scale: Value) -> Value:
        law, u = _Truncated(low, high), expand(_standard, x, loc, scale)
        y = expand(lambda u, size: law.log_density(u) - jnp.log(size), u, mul(law.total, scale))
        inside = expand(_is_between, low, u, high)
        y = choose(inside, y if logarithmic else expand(jnp.exp, y), jnp.zeros_like(first(u)))
        y = valued(f, y, x, low, high, loc, scale)
        # At a bound, JAX's value is the one inside, although z may lead out.
        leaves = ~inside & _is_between(first(low), first(u), first(high))
        return choose(leaves, -math.inf if logarithmic else 0, y)

    return meaning


def _cumulative(upper: bool, logarithmic: bool) -> Callable[..., Value]:
    def meaning(f: Public, *xs: Value) -> Value:
        x, low, high, loc, scale = xs
        law, u = _Truncated(low, high), expand(_standard, x, loc, scale)
        part = sub(law.above, law.mass(u)) if upper else sub(law.mass(u), law.below)
        inside = expand(_is_between, low, u, high)
        y = choose(inside, div(part, law.total, cancels=False), jnp.zeros_like(first(u)))
        y = valued(stats.truncnorm.sf if upper else stats.truncnorm.cdf, y, *xs)
        return valued(f, expand(jnp.log, y), *xs) if logarithmic else y

    return meaning


def _quantile(sign: int) -> Callable[..., Value]:
    def meaning(f: Public, q: Value, low: Value, high: Value, loc: Value, scale: Value) -> Value:
        law, head = _Truncated(low, high), f(first(q), first(low), first(high), 0, 1)
        mass = add(law.below, mul(q, law.total)) if sign > 0 else sub(law.above, mul(q, law.total))
        if varies(mass):
            head = inverse(head, lambda y: expand(lambda y: jnp.exp(-law.log_density(y)), y), mass)
        return add(loc, mul(scale, head))

    return meaning


for _name, _meaning in {
    "pdf": _density(False),
    "logpdf": _density(True),
    "cdf": _cumulative(False, False),
    "logcdf": _cumulative(False, True),
    "sf": _cumulative(True, False),
    "logsf": _cumulative(True, True),
    "ppf": _quantile(1),
    "isf": _quantile(-1),
}.items():
    means(stats.truncnorm, _name, arity=5)(_meaning)


@means(stats.cauchy, "ppf", arity=3, exact=True)
def _(f: Public, q: Value, loc: Value, scale: Value) -> Value:
    def quantile(q: Array, loc: Array, scale: Array) -> Array:
        at = lax.stop_gradient(q)
        middle, end = abs(at - 0.5) < 0.25, jnp.round(at)
        t = jnp.tan(math.pi * (q - select(middle, 0.5, end)))
        return loc + scale * select(middle, t, -1 / select(middle, 1, t))

    return valued(f, expand(quantile, q, loc, scale), q, loc, scale)


means(
    stats.poisson,
    "entropy",
    refusal="is a truncated sum or an asymptotic formula. Sum -p log p over enough counts instead.",
)(None)

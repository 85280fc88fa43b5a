"""The distributions of `jax.scipy.stats` whose bodies hold approximations of their own."""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy import special, stats

from jaxseries._numbers.arrays import select
from jaxseries._taylor.algebra import Algebra
from jaxseries._taylor.reading.recognition import Public, means
from jaxseries._taylor.rules.special.common import inverse, valued
from jaxseries._taylor.values import Value, first, varies

_LOG_ROOT = math.log(2 * math.pi) / 2


class _Truncated:
    """The normal law between two bounds. Masses are in a unit that keeps a far tail in range."""

    def __init__(self, algebra: Algebra, low: Value, high: Value):
        self._algebra = algebra
        self.side = select(first(low) > 0, -1, 1).astype(first(low).dtype)
        inner = select(first(low) > 0, -first(low), first(high))
        self.unit = lax.stop_gradient(special.log_ndtr(inner))
        self.below, self.above = self.mass(low), self.mass(high)
        self.total = algebra.sub(self.above, self.below)

    def log_density(self, x: Array) -> Array:
        return -x * x / 2 - (self.unit + _LOG_ROOT)

    def mass(self, x: Value) -> Value:
        """Returns the normal CDF, up to a constant."""
        head = self.side * jnp.exp(special.log_ndtr(self.side * first(x)) - self.unit)
        if not varies(x):
            return head
        density = self._algebra.expand(lambda x: jnp.exp(self.log_density(x)), x)
        return self._algebra.antiderivative(head, density, x)


def _is_between(low: Array, u: Array, high: Array) -> Array:
    return (low <= u) & (u <= high)


def _where(algebra: Algebra, condition: Array, y: Value, otherwise: float) -> Value:
    """Chooses in a step of its own, so that a tie in the condition marks the result."""
    return algebra.expand(lambda condition, y: select(condition, y, otherwise), condition, y)


def _standard(x: Array, loc: Array, scale: Array) -> Array:
    return (x - loc) / scale


def _density(logarithmic: bool) -> Callable[..., Value]:
    def meaning(
        algebra: Algebra, f: Public, x: Value, low: Value, high: Value, loc: Value, scale: Value
    ) -> Value:
        law, u = _Truncated(algebra, low, high), algebra.expand(_standard, x, loc, scale)
        y = algebra.expand(
            lambda u, size: law.log_density(u) - jnp.log(size), u, algebra.mul(law.total, scale)
        )
        inside = algebra.expand(_is_between, low, u, high)
        y = _where(algebra, inside, y if logarithmic else algebra.expand(jnp.exp, y), 0)
        y = valued(algebra, f, y, x, low, high, loc, scale)
        # At a bound, JAX's value is the one inside, although z may lead out.
        leaves = ~inside & _is_between(first(low), first(u), first(high))
        return _where(algebra, ~leaves, y, -math.inf if logarithmic else 0)

    return meaning


def _cumulative(upper: bool, logarithmic: bool) -> Callable[..., Value]:
    def meaning(algebra: Algebra, f: Public, *xs: Value) -> Value:
        x, low, high, loc, scale = xs
        law, u = _Truncated(algebra, low, high), algebra.expand(_standard, x, loc, scale)
        part = algebra.sub(law.above, law.mass(u)) if upper else algebra.sub(law.mass(u), law.below)
        inside = algebra.expand(_is_between, low, u, high)
        y = _where(algebra, inside, algebra.div(part, law.total, cancels=False), 0)
        y = valued(algebra, stats.truncnorm.sf if upper else stats.truncnorm.cdf, y, *xs)
        return valued(algebra, f, algebra.expand(jnp.log, y), *xs) if logarithmic else y

    return meaning


def _quantile(sign: int) -> Callable[..., Value]:
    def meaning(
        algebra: Algebra, f: Public, q: Value, low: Value, high: Value, loc: Value, scale: Value
    ) -> Value:
        law, head = _Truncated(algebra, low, high), f(first(q), first(low), first(high), 0, 1)
        mass = (
            algebra.add(law.below, algebra.mul(q, law.total))
            if sign > 0
            else algebra.sub(law.above, algebra.mul(q, law.total))
        )
        if varies(mass):
            head = inverse(algebra, head, lambda y: jnp.exp(-law.log_density(y)), mass)
        return algebra.add(loc, algebra.mul(scale, head))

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
def _(algebra: Algebra, f: Public, q: Value, loc: Value, scale: Value) -> Value:
    def quantile(q: Array, loc: Array, scale: Array) -> Array:
        at = lax.stop_gradient(q)
        middle, end = abs(at - 0.5) < 0.25, jnp.round(at)
        t = jnp.tan(math.pi * (q - select(middle, 0.5, end)))
        return loc + scale * select(middle, t, -1 / select(middle, 1, t))

    return valued(algebra, f, algebra.expand(quantile, q, loc, scale), q, loc, scale)


def _log_of_a_tail(sign: int) -> Callable[..., Value]:
    def meaning(algebra: Algebra, f: Public, *xs: Value) -> Value:
        """JAX's body has two formulas, which meet at the median."""

        def log_angle(x: Array, loc: Array, scale: Array) -> Array:
            return jnp.log(jnp.arctan2(scale, sign * (x - loc)))

        return valued(algebra, f, algebra.expand(log_angle, *xs), *xs)

    return meaning


means(stats.cauchy, "logcdf", arity=3, exact=True)(_log_of_a_tail(-1))
means(stats.cauchy, "logsf", arity=3, exact=True)(_log_of_a_tail(1))
means(
    stats.poisson,
    "entropy",
    refusal="is a truncated sum or an asymptotic formula. Sum -p log p over enough counts instead.",
)(None)

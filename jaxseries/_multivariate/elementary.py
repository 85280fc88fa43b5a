"""The elementary functions in several variables.

The exponential, the log and most powers have recurrences. The rest substitute their argument in a
table.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxseries._core import checks, read
from jaxseries._core.domains import Domain, at_or_below
from jaxseries._core.op import Op
from jaxseries._core.overloads import overload
from jaxseries._kernels.multivariate.primitives import (
    cotangent_of_dividend,
    exponential_p,
    power_p,
    product_transposed,
)
from jaxseries._kernels.primitives import all_zero, entrywise
from jaxseries._kernels.product.binary_powers import fixed_power
from jaxseries._multivariate import tables
from jaxseries._multivariate.arithmetic import inverse, one_plus, over, square, times
from jaxseries._multivariate.calculus import over_degrees, times_degrees
from jaxseries._multivariate.call import operands
from jaxseries._multivariate.series import MultiSeries
from jaxseries._numbers.arrays import constant_term, fit, nan_like, one, select, with_constant
from jaxseries._numbers.monomials import Monomials
from jaxseries._ops import elementary, exponentials, powers
from jaxseries._ops.linear import part, restarted

# Whole powers up to this one are multiplied out.
_SMALL_POWER = 8


def _has_failed(out: Array, *xs: Array) -> Array:
    """Marks the rows whose operands are finite, and whose result has NaN or starts with inf."""
    finite = functools.reduce(jnp.logical_and, (jnp.isfinite(x).all(-1) for x in xs))
    return finite & (jnp.isnan(out).any(-1) | jnp.isinf(out[..., 0]))


_ANY = Domain(
    _has_failed,
    "the constant term is outside the domain, or at a pole or a branch point, where in several "
    "variables no zeros cancel. Or the coefficients overflow. A real series stays real, so a root "
    "of a negative number needs a complex dtype.",
)
_NEGATIVE = "zero or negative. A negative one needs a complex dtype."
_LOG = Domain(lambda out, x: at_or_below(x, 0), f"the constant term is {_NEGATIVE}")
_LOG_1P = Domain(lambda out, x: at_or_below(x, -1), f"the constant term of 1 + x is {_NEGATIVE}")


def _define(function: Callable[..., Any], op: Callable[..., Array], domain: Domain | None) -> None:
    """Overloads a function of one series with an op."""

    @overload(function)
    def _(x: MultiSeries, *shift: int, **options: Any) -> MultiSeries:
        options |= dict(zip(["shift"], shift, strict=False))
        return operands(function.__name__, {"x": x}, **options).run(op, domain=domain)


_exp = Op.of(exponential_p)


@_exp.pullback
def _(ct: Array, out: Array, x: Array, *, monomials: Monomials) -> list[Array]:
    return [product_transposed(ct, out, monomials)]


@overload(exponentials.expm1)
def _(x: MultiSeries, shift: int = 0, *, sign: int = 1, **options: Any) -> MultiSeries:
    given = operands("expm1", {"x": x}, shift=shift, **options)
    return given.run(_expm1, sign=checks.sign("expm1", sign))


def _expm1(x: Array, *, monomials: Monomials, sign: int) -> Array:
    return restarted(_exp(sign * x, monomials=monomials), jnp.expm1(sign * constant_term(x)))


@Op
def _log(x: Array, *, monomials: Monomials) -> Array:
    first = jnp.log(x[..., :1])
    rate = over(times_degrees(x, monomials), x, monomials=monomials)
    return nan_like(with_constant(over_degrees(rate, monomials), constant_term(first)), first)


@_log.pullback
def _(ct: Array, out: Array, x: Array, *, monomials: Monomials) -> list[Array]:
    return [cotangent_of_dividend(ct, nan_like(x, out), monomials, False)]


def _log1p(x: Array, *, monomials: Monomials) -> Array:
    return restarted(_log(one_plus(x), monomials=monomials), jnp.log1p(constant_term(x)))


_define(exponentials.exp, _exp, None)
_define(exponentials.log, _log, _LOG)
_define(exponentials.log1p, _log1p, _LOG_1P)


def _distance_from(point: complex) -> Callable[[Array], Array]:
    """Returns the radius of a function whose singularities are this point and its negative."""

    def radius(x: Array) -> Array:
        return jnp.hypot(abs(x.real) - point.real, abs(x.imag) - point.imag)

    return radius


for _names, _radius in {
    ("cos", "cosh", "erf", "log1p_exp", "sin", "sinh", "tan", "tanh"): jnp.ones_like,
    ("arccos", "arccosh", "arcsin", "arctanh"): _distance_from(1),
    ("arcsinh", "arctan"): _distance_from(1j),
}.items():
    for _function in (getattr(elementary, name) for name in _names):
        _define(_function, tables.by_table(_function, _radius), _ANY)


_by_recurrence = Op.of(power_p)


@_by_recurrence.pullback
def _(
    ct: Array, out: Array, x: Array, first: Array, p: Array, *, monomials: Monomials
) -> list[Array | None]:
    # The derivative is p x^p dx / x. That of the first term is part of it, and p is a constant.
    ct = product_transposed(ct, out, monomials)
    return [p * cotangent_of_dividend(ct, x, monomials, False), None, None]


def _power(x: Array, first: Array, *, monomials: Monomials, p: float) -> Array:
    """Returns x^p by its recurrence, on the branch that starts with `first`, which is x[0]^p."""
    return _by_recurrence(x, lax.stop_gradient(first), p * one(x), monomials=monomials)


def _root(x: Array, *, monomials: Monomials, p: float) -> Array:
    root = jnp.sqrt(x[..., :1])
    return _power(x, root if p > 0 else 1 / root, monomials=monomials, p=p)


_define(powers.sqrt, functools.partial(_root, p=0.5), _ANY)
_define(powers.rsqrt, functools.partial(_root, p=-0.5), _ANY)


@overload(powers.pow)
def _(x: Any, p: Any, **options: Any) -> MultiSeries:
    given = operands("pow", {"x": x}, {"p": p}, **options)
    if isinstance(p, MultiSeries) and given.monomials.order:
        return given.run(_to_series, domain=_ANY)
    number: Any = None if isinstance(p, MultiSeries) else read.numbers("pow", "p", p)
    is_small = isinstance(number, float) and abs(number) <= _SMALL_POWER
    # Past its peak, the recurrence of a larger fractional power would cancel.
    if is_small and (number < 1 or number.is_integer()):
        return given.run(_to_small_number, domain=_ANY, p=float(number))
    return given.run(_to_number, domain=_ANY)


def _to_small_number(x: Array, _: Array, *, monomials: Monomials, p: float) -> Array:
    """Uses the static exponent. The array only took part in promotion."""

    def multiply(a: Array, b: Array) -> Array:
        return square(a, monomials=monomials) if a is b else times(a, b, monomials=monomials)

    if p == -1:
        return inverse(x, monomials=monomials)
    if p < 0 or not p.is_integer():
        return _power(x, x[..., :1] ** p, monomials=monomials, p=p)
    return part(fixed_power(x, int(p), multiply) if p else one(x), n=monomials.count)


def _binomial_series(x: Array, p: Array, monomials: Monomials, order: int) -> Array:
    def power(line: Array, n: int) -> Array:
        return powers.pow(line, constant_term(p), n=n)

    return tables.derivative_of(power, x, x[..., :1], monomials, order)


@Op
def _to_number(x: Array, p: Array, *, monomials: Monomials) -> Array:
    """Returns x^p for any p. Unlike the recurrence, a table keeps a whole power's exact zeros."""
    return _binomial_series(x, p, monomials, 0)


@_to_number.pullback
def _(ct: Array, out: Array, x: Array, p: Array, *, monomials: Monomials) -> list[Array]:
    # For every p > 0, 0^p is 0, and so has the slope 0.
    base = select(all_zero(x) & (p.real > 0), fit(one(x), x.shape[-1]), x)
    in_p = times(out, _log(base, monomials=monomials), monomials=monomials)
    x_ct = product_transposed(ct, _binomial_series(x, p, monomials, 1), monomials)
    return [x_ct, entrywise(ct, in_p, (True, True)).sum(-1, keepdims=True)]


def _to_series(x: Array, p: Array, *, monomials: Monomials) -> Array:
    """Returns exp(p log(x)). A base that is 0 has no log, but 0^(1 + z) is 0."""
    vanishes = all_zero(x) & (p[..., :1].real > 0)
    x = select(vanishes, fit(one(x), x.shape[-1]), x)
    if x.shape[-1] == 1:
        exponent = p * jnp.log(x)
    else:
        exponent = times(p, _log(x, monomials=monomials), monomials=monomials)
    return select(vanishes, 0, _exp(exponent, monomials=monomials))

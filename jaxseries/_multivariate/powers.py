"""Roots and powers in several variables."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxseries._core import read
from jaxseries._core.op import Op
from jaxseries._core.overloads import overload
from jaxseries._kernels.functions import reruns
from jaxseries._kernels.multivariate.primitives import (
    cotangent_of_dividend,
    power_p,
    product_transposed,
)
from jaxseries._kernels.primitives import all_zero, entrywise
from jaxseries._kernels.product.binary_powers import fixed_power
from jaxseries._multivariate import tables
from jaxseries._multivariate.arithmetic import inverse, square, times
from jaxseries._multivariate.call import ANY_CAUSE, define, operands
from jaxseries._multivariate.exponentials import exp, exp_by_recurrence, log
from jaxseries._multivariate.noise import without_noise
from jaxseries._multivariate.series import MultiSeries
from jaxseries._multivariate.units import in_larger_units
from jaxseries._numbers.arrays import constant_term, fit, one, select
from jaxseries._numbers.monomials import Monomials
from jaxseries._ops import powers
from jaxseries._ops.linear import part

# Whole powers up to this one are multiplied out.
_SMALL_POWER = 8


_by_recurrence = Op.of(power_p)


@_by_recurrence.pullback
def _(
    ct: Array, out: Array, x: Array, first: Array, p: Array, *, monomials: Monomials
) -> list[Array | None]:
    # The derivative is p x^p dx / x. That of the first term is part of it, and p is a constant.
    ct = product_transposed(ct, out, monomials)
    return [p * cotangent_of_dividend(ct, x, monomials, False), None, None]


def power(x: Array, first: Array, *, monomials: Monomials, p: float) -> Array:
    """Returns x^p by its recurrence, on the branch that starts with `first`, which is x[0]^p."""
    first = lax.stop_gradient(first)
    if _may_be_noise(x, monomials, p):
        return _checked_power(x, first, monomials=monomials, p=p)
    return _by_recurrence(x, first, p * one(x), monomials=monomials)


def _may_be_noise(x: Array, monomials: Monomials, p: reruns.Exponent) -> Array | bool:
    """Marks the exponents that may give noise at this order, as they may in one variable."""
    n = monomials.order + 1
    has_room = reruns.has_room_for_a_hump(x, n)
    return reruns.passes_its_peak(p, n, x.dtype) | (reruns.needs_checks(p) & has_room)


def _for_any_exponent(
    f: Callable[..., Array], x: Array, *rest: Array, monomials: Monomials
) -> Array:
    """Returns the power that f computes, with NaN for noise. The last operand is the exponent."""
    if not reruns.may_be_noise(x, monomials.order + 1, {"kind": "any"}):
        return f(x, *rest, monomials=monomials)
    p = rest[-1][..., :1]
    is_polynomial = _is_whole(p) & (rest[-1][..., 1:] == 0).all(-1, keepdims=True)
    rows = _may_be_noise(x, monomials, p) & ~is_polynomial
    return without_noise(f, x, *rest, scale=x[..., :1], rows=rows, monomials=monomials)


def _is_whole(p: Array) -> Array:
    return (p == jnp.round(p.real)) & (p.real >= 0)


@Op
def _checked_power(x: Array, first: Array, *, monomials: Monomials, p: float) -> Array:
    return without_noise(
        _by_recurrence, x, first, p * one(x), scale=x[..., :1], monomials=monomials
    )


@_checked_power.pullback
def _(
    ct: Array, out: Array, x: Array, first: Array, *, monomials: Monomials, p: float
) -> list[Array | None]:
    # The slope is a power too, since x^p / x may be noise where x^p is not.
    lower = power(x, first / x[..., :1], monomials=monomials, p=p - 1)
    return [product_transposed(ct, p * lower, monomials), None]


def _root(x: Array, *, monomials: Monomials, p: float) -> Array:
    root = jnp.sqrt(x[..., :1])
    return power(x, root if p > 0 else 1 / root, monomials=monomials, p=p)


define(powers.sqrt, functools.partial(_root, p=0.5), ANY_CAUSE)
define(powers.rsqrt, functools.partial(_root, p=-0.5), ANY_CAUSE)


@overload(powers.pow)
def _(x: Any, p: Any, **options: Any) -> MultiSeries:
    given = operands("pow", {"x": x}, {"p": p}, **options)
    if isinstance(p, MultiSeries) and given.monomials.order:
        return given.run(_to_series, domain=ANY_CAUSE)
    number: Any = None if isinstance(p, MultiSeries) else read.numbers("pow", "p", p)
    if isinstance(number, float) and (number % 1 or number <= _SMALL_POWER):
        return given.run(_to_fixed_number, domain=ANY_CAUSE, p=float(number))
    return given.run(_to_number, domain=ANY_CAUSE)


def _to_fixed_number(x: Array, _: Array, *, monomials: Monomials, p: float) -> Array:
    """Uses the static exponent. The array only took part in promotion."""
    if p == -1:
        return inverse(x, monomials=monomials)
    if p < 0 or not p.is_integer():
        return power(x, x[..., :1] ** p, monomials=monomials, p=p)
    return _to_whole_number(x, monomials=monomials, p=int(p))


def _multiplied_out(x: Array, *, monomials: Monomials, p: int) -> Array:
    def multiply(a: Array, b: Array) -> Array:
        return square(a, monomials=monomials) if a is b else times(a, b, monomials=monomials)

    return part(fixed_power(x, p, multiply) if p else one(x), n=monomials.count)


def _to_whole_number(x: Array, *, monomials: Monomials, p: int) -> Array:
    return (_in_several_products if p > 2 else _multiplied_out)(x, monomials=monomials, p=p)


@Op
def _in_several_products(x: Array, *, monomials: Monomials, p: int) -> Array:
    product = functools.partial(_multiplied_out, p=p)
    return in_larger_units(product, x, radius=one(x), monomials=monomials)


@_in_several_products.pullback
def _(ct: Array, out: Array, x: Array, *, monomials: Monomials, p: int) -> list[Array]:
    lower = _to_whole_number(x, monomials=monomials, p=p - 1)
    return [product_transposed(ct, p * lower, monomials)]


@Op
def _to_number(x: Array, p: Array, *, monomials: Monomials) -> Array:
    """Returns x^p, where p may be traced.

    A whole power is its finite binomial series, which needs no division and keeps exact zeros.
    """

    def binomials(line: Array, n: int) -> Array:
        return powers.pow(line, constant_term(select(is_whole, p, 0)), n=n)

    def whole(x: Array, *, monomials: Monomials) -> Array:
        return tables.applied(binomials, x, x[..., :1], monomials)

    is_whole = _is_whole(p)
    # The rows that do not use the recurrence give it a base that is never solved again.
    base = select(is_whole, fit(one(x), x.shape[-1]), x)
    fractional = _for_any_exponent(_by_recurrence, base, base[..., :1] ** p, p, monomials=monomials)
    finite_sum = in_larger_units(whole, x, radius=one(x), monomials=monomials)
    return select(is_whole, finite_sum, fractional)


@_to_number.pullback
def _(ct: Array, out: Array, x: Array, p: Array, *, monomials: Monomials) -> list[Array]:
    # For every p > 0, 0^p is 0, and so has the slope 0.
    base = select(all_zero(x) & (p.real > 0), fit(one(x), x.shape[-1]), x)
    in_p = times(out, log(base, monomials=monomials), monomials=monomials)
    # The slope is 0 for p = 0, even where x has no inverse.
    lower = _to_number(x, select((p == 0) & (x[..., :1] == 0), 0, p - 1), monomials=monomials)
    x_ct = product_transposed(ct, p * lower, monomials)
    return [x_ct, entrywise(ct, in_p, (True, True)).sum(-1, keepdims=True)]


def _to_series(x: Array, p: Array, *, monomials: Monomials) -> Array:
    """Returns exp(p log(x)). A base that is 0 has no log, but 0^(1 + z) is 0."""
    vanishes = all_zero(x) & (p[..., :1].real > 0)
    x = select(vanishes, fit(one(x), x.shape[-1]), x)
    if x.shape[-1] == 1:
        return select(vanishes, 0, exp(p * jnp.log(x), monomials=monomials))
    return select(vanishes, 0, _series_to_series(x, p, monomials=monomials))


def _by_the_log(x: Array, p: Array, *, monomials: Monomials) -> Array:
    exponent = times(p, log(x, monomials=monomials), monomials=monomials)
    return exp_by_recurrence(exponent, monomials=monomials)


@Op
def _series_to_series(x: Array, p: Array, *, monomials: Monomials) -> Array:
    checked = functools.partial(_for_any_exponent, _by_the_log)
    return in_larger_units(checked, x, p, radius=x[..., :1], monomials=monomials)


@_series_to_series.pullback
def _(ct: Array, out: Array, x: Array, p: Array, *, monomials: Monomials) -> list[Array]:
    ct = product_transposed(ct, out, monomials)
    x_ct = cotangent_of_dividend(product_transposed(ct, p, monomials), x, monomials, False)
    return [x_ct, product_transposed(ct, log(x, monomials=monomials), monomials)]

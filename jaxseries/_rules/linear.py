"""Rules for the ops that need no product."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from jaxseries._arrays import constant_term, degrees, fit, select, window, with_constant
from jaxseries._rules.define import Rule
from jaxseries._rules.scaling import times_factorials, times_power_of_two


def _signed(x: Array, sign: int) -> Array:
    return x if sign > 0 else -x


@Rule
def constant(a: Array, *, n: int) -> Array:
    return fit(a[..., None], n)


@constant.pullback
def _(ct: Array, out: Array, a: Array, *, n: int) -> tuple[Array]:
    return (constant_term(ct),)


@Rule
def add(x: Array, y: Array, *, n: int, sign: int) -> Array:
    return fit(x, n) + _signed(fit(y, n), sign)


@add.pullback
def _(ct: Array, out: Array, x: Array, y: Array, *, n: int, sign: int) -> tuple[Array, Array]:
    return fit(ct, x.shape[-1]), _signed(fit(ct, y.shape[-1]), sign)


@Rule
def add_scalar(x: Array, a: Array, *, n: int) -> Array:
    return with_constant(x, constant_term(x) + a)


@add_scalar.pullback
def _(ct: Array, out: Array, x: Array, a: Array, *, n: int) -> tuple[Array, Array]:
    return ct, constant_term(ct)


@Rule
def add_shifted(y: Array, x: Array, exponent: Array, *, n: int, shift: int, sign: int) -> Array:
    return fit(y, n) + _signed(window(times_power_of_two(x, exponent[..., None]), -shift, n), sign)


@add_shifted.pullback
def _(
    ct: Array, out: Array, y: Array, x: Array, exponent: Array, *, n: int, shift: int, sign: int
) -> tuple[Array, Array, None]:
    x_ct = times_power_of_two(window(ct, shift, x.shape[-1]), exponent[..., None])
    return fit(ct, y.shape[-1]), _signed(x_ct, sign), None


@Rule
def ldexp(x: Array, exponent: Array, *, n: int) -> Array:
    return times_power_of_two(x, exponent[..., None])


@ldexp.pullback
def _(ct: Array, out: Array, x: Array, exponent: Array, *, n: int) -> tuple[Array, None]:
    return times_power_of_two(ct, exponent[..., None]), None


@Rule
def part(x: Array, *, n: int, start: int) -> Array:
    return window(x, start, n)


@part.pullback
def _(ct: Array, out: Array, x: Array, *, n: int, start: int) -> tuple[Array]:
    return (window(ct, -start, x.shape[-1]),)


def times_degrees(x: Array, shift: float) -> Array:
    """Returns (shift + k) x[k]."""
    return x * degrees(x, shift)


def over_degrees(x: Array, shift: float) -> Array:
    """Returns x[k] / (shift + k), and 0 where that is a division by zero."""
    k = degrees(x, shift)
    return x / k if shift else with_constant(x / select(k == 0, 1, k), 0)


def differentiate(x: Array) -> Array:
    """Returns x', with at least one coefficient."""
    return times_degrees(window(x, 1, max(x.shape[-1] - 1, 1)), 1)


@Rule
def derivative(x: Array, *, n: int) -> Array:
    return differentiate(x)


@derivative.pullback
def _(ct: Array, out: Array, x: Array, *, n: int) -> tuple[Array]:
    return (window(times_degrees(ct, 1), -1, x.shape[-1]),)


@Rule
def integral(x: Array, first: Array, *, n: int) -> Array:
    return with_constant(window(over_degrees(x, 1), -1, n), first)


@integral.pullback
def _(ct: Array, out: Array, x: Array, first: Array, *, n: int) -> tuple[Array, Array]:
    return over_degrees(window(ct, 1, x.shape[-1]), 1), constant_term(ct)


def _diagonal(scale: Callable[..., Array]) -> Rule:
    """Returns the rule for a map that scales each coefficient, and so is its own transpose."""
    rule = Rule(lambda x, *, n, **options: scale(x, **options))
    rule.pullback(lambda ct, out, x, *, n, **options: (scale(ct, **options),))
    return rule


neg = _diagonal(jnp.negative)
derivative_shift = _diagonal(times_degrees)
integral_shift = _diagonal(over_degrees)
factorials = _diagonal(times_factorials)

"""exp and log in several variables."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxseries._core import checks
from jaxseries._core.domains import Domain, at_or_below
from jaxseries._core.op import Op
from jaxseries._core.overloads import overload
from jaxseries._kernels.functions import stability
from jaxseries._kernels.multivariate.primitives import (
    cotangent_of_dividend,
    exponential_p,
    product_transposed,
)
from jaxseries._multivariate.arithmetic import one_plus, over
from jaxseries._multivariate.calculus import over_degrees, times_degrees
from jaxseries._multivariate.call import define, operands
from jaxseries._multivariate.noise import without_noise
from jaxseries._multivariate.series import MultiSeries
from jaxseries._numbers.arrays import constant_term, nan_like, one, with_constant
from jaxseries._numbers.monomials import Monomials
from jaxseries._ops import exponentials
from jaxseries._ops.linear import restarted

_NEGATIVE = "zero or negative. A negative one needs a complex dtype."
_LOG = Domain(lambda out, x: at_or_below(x, 0), f"the constant term is {_NEGATIVE}")
_LOG_1P = Domain(lambda out, x: at_or_below(x, -1), f"the constant term of 1 + x is {_NEGATIVE}")


exp_by_recurrence = Op.of(exponential_p)


def exp(x: Array, *, monomials: Monomials) -> Array:
    """Returns exp(x), with NaN for noise at the orders where its recurrence can be unstable."""
    may_be_noise = stability.can_matter(x, monomials.order + 1)
    return (_checked_exp if may_be_noise else exp_by_recurrence)(x, monomials=monomials)


@Op
def _checked_exp(x: Array, *, monomials: Monomials) -> Array:
    return without_noise(exp_by_recurrence, x, scale=one(x), monomials=monomials)


@_checked_exp.pullback
@exp_by_recurrence.pullback
def _(ct: Array, out: Array, x: Array, *, monomials: Monomials) -> list[Array]:
    return [product_transposed(ct, out, monomials)]


@overload(exponentials.expm1)
def _(x: MultiSeries, shift: int = 0, *, sign: int = 1, **options: Any) -> MultiSeries:
    given = operands("expm1", {"x": x}, shift=shift, **options)
    return given.run(_expm1, sign=checks.sign("expm1", sign))


def _expm1(x: Array, *, monomials: Monomials, sign: int) -> Array:
    return restarted(exp(sign * x, monomials=monomials), jnp.expm1(sign * constant_term(x)))


@Op
def log(x: Array, *, monomials: Monomials) -> Array:
    """Returns log(x), the integral of a quotient."""
    first = jnp.log(x[..., :1])
    rate = over(times_degrees(x, monomials), x, monomials=monomials)
    return nan_like(with_constant(over_degrees(rate, monomials), constant_term(first)), first)


@log.pullback
def _(ct: Array, out: Array, x: Array, *, monomials: Monomials) -> list[Array]:
    return [cotangent_of_dividend(ct, nan_like(x, out), monomials, False)]


def _log1p(x: Array, *, monomials: Monomials) -> Array:
    return restarted(log(one_plus(x), monomials=monomials), jnp.log1p(constant_term(x)))


define(exponentials.exp, exp, None)
define(exponentials.log, log, _LOG)
define(exponentials.log1p, _log1p, _LOG_1P)

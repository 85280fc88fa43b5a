"""The trigonometric and hyperbolic functions, their inverses, softplus and erf.

Those with no singularity put their argument in a table. For the others, the terms of that sum would
grow geometrically faster than the result. So they are quotients, or integrals of powers.
"""

import dataclasses
import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from jaxseries._core.op import Op
from jaxseries._kernels.multivariate.primitives import product_transposed
from jaxseries._multivariate import tables
from jaxseries._multivariate.arithmetic import one_plus, over, square, times
from jaxseries._multivariate.calculus import over_degrees, times_degrees
from jaxseries._multivariate.call import ANY_CAUSE, define
from jaxseries._multivariate.exponentials import exp
from jaxseries._multivariate.powers import power
from jaxseries._multivariate.units import in_larger_units
from jaxseries._numbers.arrays import constant_term, nan_like, one, select, with_constant
from jaxseries._numbers.monomials import Monomials
from jaxseries._ops import elementary
from jaxseries._ops.linear import restarted


def _hyperbolic_quotient(x: Array, *, monomials: Monomials) -> Array:
    """Far from 0, tanh is s - 2 s e / (1 + e), where s is the sign of x[0], and e = exp(-2 s x)."""
    far, sign = abs(x[..., :1].real) > 1, select(x[..., :1].real < 0, -one(x), 1)
    near, e = select(far, 0, x), exp(select(far, -2 * sign * x, 0), monomials=monomials)
    sinh, cosh = (
        tables.applied(f, near, one(x), monomials) for f in (elementary.sinh, elementary.cosh)
    )
    dividend, divisor = select(far, -2 * sign * e, sinh), select(far, one_plus(e), cosh)
    return with_constant(over(dividend, divisor, monomials=monomials), jnp.tanh(constant_term(x)))


@Op
def _tanh(x: Array, *, monomials: Monomials) -> Array:
    radius = jnp.cosh(x[..., :1])
    return in_larger_units(_hyperbolic_quotient, x, radius=radius, monomials=monomials)


@_tanh.pullback
def _(ct: Array, out: Array, x: Array, *, monomials: Monomials) -> list[Array]:
    # The slope is 1 - tanh(x)^2, whose constant term would cancel.
    start = elementary.tanh(jnp.concatenate([x[..., :1], one(x)], -1))
    slope = with_constant(-square(out, monomials=monomials), start[..., 1])
    return [product_transposed(ct, slope, monomials)]


def _circular_quotient(x: Array, *, monomials: Monomials) -> Array:
    sin, cos = (tables.applied(f, x, one(x), monomials) for f in (elementary.sin, elementary.cos))
    return over(sin, cos, monomials=monomials)


@Op
def _real_tan(x: Array, *, monomials: Monomials) -> Array:
    return in_larger_units(_circular_quotient, x, radius=jnp.cos(x[..., :1]), monomials=monomials)


@_real_tan.pullback
def _(ct: Array, out: Array, x: Array, *, monomials: Monomials) -> list[Array]:
    return [product_transposed(ct, one_plus(square(out, monomials=monomials)), monomials)]


def _tan(x: Array, *, monomials: Monomials) -> Array:
    if jnp.iscomplexobj(x):
        return -1j * _tanh(1j * x, monomials=monomials)
    return _real_tan(x, monomials=monomials)


def _logistic(x: Array, monomials: Monomials) -> Array:
    """Returns (1 + tanh(x / 2)) / 2, whose constant term would cancel."""
    first = lax.stop_gradient(constant_term(x))
    return restarted(_tanh(x / 2, monomials=monomials) / 2, 1 / (1 + jnp.exp(-first)))


def _integral_of_logistic(x: Array, *, monomials: Monomials) -> Array:
    rate = times(times_degrees(x, monomials), _logistic(x, monomials), monomials=monomials)
    return with_constant(over_degrees(rate, monomials), elementary.log1p_exp(x[..., :1])[..., 0])


@Op
def _softplus(x: Array, *, monomials: Monomials) -> Array:
    radius = jnp.cosh(x[..., :1] / 2)
    y = in_larger_units(_integral_of_logistic, x, radius=radius, monomials=monomials)
    # Far left it is exp(x), whose later terms are right even if the first ones underflow.
    far = x[..., :1].real < math.log(jnp.finfo(x.dtype).tiny / jnp.finfo(x.dtype).eps)
    return select(far, exp(select(far, x, 0), monomials=monomials), y)


@_softplus.pullback
def _(ct: Array, out: Array, x: Array, *, monomials: Monomials) -> list[Array]:
    return [product_transposed(ct, _logistic(x, monomials), monomials)]


for _function in elementary.sin, elementary.cos, elementary.sinh, elementary.cosh, elementary.erf:
    define(_function, tables.by_table(_function), ANY_CAUSE)
define(elementary.tan, _tan, ANY_CAUSE)
define(elementary.tanh, _tanh, ANY_CAUSE)
define(elementary.log1p_exp, _softplus, ANY_CAUSE)


@dataclasses.dataclass(frozen=True)
class _Inverse:
    """An inverse function, whose slope is a multiple of a power of the quadratic in `own`.

    Attributes:
      function: the public one. It gives the value and the slope at x[0], and so the branch.
      own: its description for one variable.
    """

    function: Callable[..., Array]
    own: elementary.Inverse

    def slope(self, x: Array, monomials: Monomials) -> tuple[Array, Array, Array]:
        """Returns f(x[0]), and f'(x) as a series times a number that keeps the series in range."""
        base, shrink = self.own.base(x, lambda v: square(v, monomials=monomials))
        start = self.function(jnp.concatenate([x[..., :1], 1 / shrink], -1))
        if self.own.branch is None:
            return start[..., :1], nan_like(over(shrink, base, monomials=monomials), start), shrink
        return start[..., :1], power(base, start[..., 1:], monomials=monomials, p=-0.5), shrink

    def value(self, x: Array, *, monomials: Monomials) -> Array:
        radius = self.own.a + self.own.b * x[..., :1] ** 2
        return in_larger_units(self._integral, x, radius=radius, monomials=monomials)

    def _integral(self, x: Array, *, monomials: Monomials) -> Array:
        first, slope, shrink = self.slope(x, monomials)
        rate = times(times_degrees(x * shrink, monomials), slope, monomials=monomials)
        return with_constant(over_degrees(rate, monomials), constant_term(first))

    def pullback(self, ct: Array, out: Array, x: Array, *, monomials: Monomials) -> list[Array]:
        _, slope, shrink = self.slope(x, monomials)
        return [product_transposed(ct, slope, monomials) * shrink]


for _function, _own in elementary.INVERSES.items():
    _inverse = _Inverse(_function, _own)
    _op = Op(_inverse.value)
    _op.pullback(_inverse.pullback)
    define(_function, _op, ANY_CAUSE)

"""The trigonometric and hyperbolic functions, their inverses, softplus and erf.

Those with no singularity put their argument in a table. For the others, the terms of that sum would
grow geometrically faster than the result. So they are quotients, or integrals of powers.
"""

import dataclasses
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from jaxseries._core.op import Op
from jaxseries._kernels.multivariate.primitives import (
    product_transposed,
)
from jaxseries._multivariate import tables
from jaxseries._multivariate.arithmetic import one_plus, over, square, times
from jaxseries._multivariate.calculus import over_degrees, times_degrees
from jaxseries._multivariate.call import ANY_CAUSE, define
from jaxseries._multivariate.exponentials import exp
from jaxseries._multivariate.powers import power
from jaxseries._numbers.arrays import constant_term, nan_like, one, select, with_constant
from jaxseries._numbers.monomials import Monomials
from jaxseries._ops import elementary
from jaxseries._ops.linear import restarted

_sin, _cos, _sinh, _cosh, _erf = (
    tables.by_table(getattr(elementary, name)) for name in ("sin", "cos", "sinh", "cosh", "erf")
)


def _tanh(x: Array, *, monomials: Monomials) -> Array:
    """Far from 0 it is s - 2 s e / (1 + e), where s is the sign of x[0], and e = exp(-2 s x)."""
    far, sign = abs(x[..., :1].real) > 1, select(x[..., :1].real < 0, -one(x), 1)
    near, e = select(far, 0, x), exp(select(far, -2 * sign * x, 0), monomials=monomials)
    dividend = select(far, -2 * sign * e, _sinh(near, monomials=monomials))
    divisor = select(far, one_plus(e), _cosh(near, monomials=monomials))
    return restarted(over(dividend, divisor, monomials=monomials), jnp.tanh(constant_term(x)))


def _tan(x: Array, *, monomials: Monomials) -> Array:
    if jnp.iscomplexobj(x):
        return -1j * _tanh(1j * x, monomials=monomials)
    return over(_sin(x, monomials=monomials), _cos(x, monomials=monomials), monomials=monomials)


def _softplus(x: Array, *, monomials: Monomials) -> Array:
    """Integrates the logistic function (1 + tanh(x / 2)) / 2, whose constant term would cancel."""
    first = lax.stop_gradient(constant_term(x))
    slope = restarted(_tanh(x / 2, monomials=monomials) / 2, 1 / (1 + jnp.exp(-first)))
    rate = times(times_degrees(x, monomials), slope, monomials=monomials)
    return with_constant(over_degrees(rate, monomials), elementary.log1p_exp(x[..., :1])[..., 0])


for _function, _op in (
    (elementary.sin, _sin),
    (elementary.cos, _cos),
    (elementary.tan, _tan),
    (elementary.sinh, _sinh),
    (elementary.cosh, _cosh),
    (elementary.tanh, _tanh),
    (elementary.erf, _erf),
    (elementary.log1p_exp, _softplus),
):
    define(_function, _op, ANY_CAUSE)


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

"""exp and log."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._core import checks
from jaxseries._core.call import Call, Operand, Result
from jaxseries._core.domains import Domain, at_or_below
from jaxseries._core.lifting import Lifting, headroom, lifted
from jaxseries._core.op import Op, with_slope
from jaxseries._core.overloads import overloaded
from jaxseries._kernels.primitives import exponential_p, integral_p, quotient, quotient_transposed
from jaxseries._numbers import arrays
from jaxseries._numbers.arrays import (
    constant_term,
    finite_part,
    fit,
    nan_like,
    select,
    window,
)
from jaxseries._ops.linear import part, restarted
from jaxseries._ops.quotients import one_plus, solve_shifted

_LOG = Domain(
    lambda out, x: at_or_below(x, 0),
    "the constant term is zero or negative. A negative one needs a complex dtype.",
)
_LOG_1P = Domain(
    lambda out, x: at_or_below(x, -1),
    "1 + x has a zero or negative constant term. A negative one needs a complex dtype.",
)


@overloaded
def exp(x: Operand, *, n: int | None = None, method: str = "auto") -> Result:
    """Returns exp(x). Later coefficients are right even if exp(x[0]) underflows.

    Examples:
      >>> js.exp(js.Series.variable(4))
      1 + z + 0.5 z^2 + 0.166667 z^3 + O(z^4)
    """
    call = Call("exp", {"x": x}, n=n, method=method)
    return call.solve(liftable_exponential, bounded=False, wide=call.wide)


@with_slope(Op.of(exponential_p))
def exponential(out: Array, x: Array, **_: object) -> Array:
    return out


def _larger_exponential(x: Array) -> Lifting:
    """Moves x[0] halfway up to the log of `_edge`, but by no more than the headroom."""
    below = math.log(_edge(x.dtype)) - lax.stop_gradient(fit(x, 1)).real
    step = jnp.clip(finite_part(below) / 2, 0, headroom(x.dtype)).astype(x.dtype)
    return Lifting([x + fit(step, x.shape[-1])], _at_its_own_size, True)


def _edge(dtype: np.dtype) -> float:
    """Returns the size below which a constant term is lifted: the headroom above underflow."""
    return math.exp(math.ceil(math.log(jnp.finfo(dtype).tiny)) + headroom(dtype))


def _at_its_own_size(y: Array) -> Array:
    """Undoes `_larger_exponential`.

    A step of half the way leaves the other half, so the result shows how long the step was. A
    gradient then keeps nothing from the forward pass but that result.
    """
    size, edge = abs(lax.stop_gradient(fit(y, 1))), _edge(y.dtype)
    factor = select(size < edge, jnp.maximum(size / edge, math.exp(-headroom(y.dtype))), 1)
    return y * factor.astype(y.dtype)


liftable_exponential = lifted(exponential, _larger_exponential)


@overloaded
def expm1(
    x: Operand, shift: int = 0, *, sign: int = 1, n: int | None = None, method: str = "auto"
) -> Result:
    """Returns z^-shift (exp(sign z^shift x) - 1), accurately for tiny x too. sign is 1 or -1.

    Examples:
      >>> print(js.expm1([1, 0], 1, sign=-1))
      [-1.   0.5]
    """
    call = Call("expm1", {"x": x}, n=n, method=method)
    return solve_shifted(call, _expm1, shift, None, sign=checks.sign("expm1", sign), wide=call.wide)


def _expm1(x: Array, *, n: int, method: str, shift: int, sign: int, wide: bool) -> Array:
    x = sign * x
    if shift >= n:
        return part(x, n=n)
    shifted = window(x, -shift, x.shape[-1] + shift)
    y = liftable_exponential(shifted, n=n + shift, method=method, bounded=shift > 0, wide=wide)
    return window(y, shift, n) if shift else restarted(y, jnp.expm1(constant_term(x)))


@overloaded
def log(x: Operand, *, n: int | None = None, method: str = "auto") -> Result:
    """Returns log(x). A constant term that is zero, or real and negative, gives inf or NaN.

    Examples:
      >>> js.log(1 + js.Series.variable(4))
      z - 0.5 z^2 + 0.333333 z^3 + O(z^4)
    """
    return Call("log", {"x": x}, n=n, method=method).solve(logarithm, domain=_LOG)


@overloaded
def log1p(x: Operand, shift: int = 0, *, n: int | None = None, method: str = "auto") -> Result:
    """Returns z^-shift log(1 + z^shift x), accurately for tiny x too.

    Examples:
      >>> print(js.log1p([1, 0], 1))
      [ 1.  -0.5]
    """
    return solve_shifted(Call("log1p", {"x": x}, n=n, method=method), logarithm, shift, _LOG_1P)


def _argument(x: Array, shift: int | None, n: int) -> Array:
    return x if shift is None else one_plus(x, shift, n)


@Op
def logarithm(x: Array, *, n: int, method: str, shift: int | None = None) -> Array:
    """Returns log(x) or, with a shift, `log1p`. Each is the integral of a quotient."""
    if shift is not None and shift >= n:
        return fit(x, n)
    divisor = _argument(x, shift, n)
    if shift:
        return arrays.over_degrees(
            quotient(arrays.times_degrees(x, shift), divisor, n, method), shift
        )
    first = (jnp.log if shift is None else jnp.log1p)(fit(x, 1))
    return integral_p.bind(x, divisor, first, n=n, method=method)


@logarithm.pullback
def _(
    ct: Array, out: Array, x: Array, *, n: int, method: str, shift: int | None = None
) -> tuple[Array]:
    divisor = nan_like(_argument(x, shift, n), out)
    return (fit(quotient_transposed(ct, divisor, method), x.shape[-1]),)

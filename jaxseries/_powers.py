"""Roots and powers. `_arithmetic` explains the keywords `n` and `method`."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxseries import _checks
from jaxseries._arithmetic import at_or_below
from jaxseries._call import Call, Domain, Operand, Result
from jaxseries._rules import powers as rules
from jaxseries._series import Series


def _undefined(out: Array, x: Array, *_: Array) -> Array:
    return at_or_below(x, 0) & ~jnp.isfinite(out).all(-1)


_BASE = Domain(
    _undefined,
    "the constant term is zero or negative, so this power has no series. "
    "A negative one needs a complex dtype.",
)


def sqrt(x: Operand, *, n: int | None = None, method: str = "auto") -> Result:
    """Returns the square root of x. A constant term that is zero, or real and negative, gives NaN.

    Examples:
      >>> js.sqrt(1 + js.Series.variable(4))
      1 + 0.5 z - 0.125 z^2 + 0.0625 z^3 + O(z^4)
    """
    return Call("sqrt", {"x": x}, n=n, method=method).solve(rules.fixed, domain=_BASE, p=0.5)


def rsqrt(x: Operand, *, n: int | None = None, method: str = "auto") -> Result:
    """Returns 1 / sqrt(x).

    Examples:
      >>> js.rsqrt(1 - 4 * js.Series.variable(4))
      1 + 2 z + 6 z^2 + 20 z^3 + O(z^4)
    """
    return Call("rsqrt", {"x": x}, n=n, method=method).solve(rules.fixed, domain=_BASE, p=-0.5)


def pow(x: Operand, p: Series | ArrayLike, *, n: int | None = None, method: str = "auto") -> Result:
    """Returns x^p.

    A whole p >= 0, even a traced float, allows any constant term; a negative whole p allows any
    but zero. Later coefficients are right even if x[0]^p underflows. The gradient in p involves
    log(x), so it is NaN where that is.

    Args:
      x: the base.
      p: a number, an array of numbers that broadcasts against the batch, or a `Series`.
      n: the number of coefficients; an array x then counts as a polynomial.
      method: "auto", "fft" or "direct".

    Examples:
      >>> print(js.pow([1, 1], 3, n=5))
      [1. 3. 3. 1. 0.]
    """
    if isinstance(p, Series):
        call = Call("pow", {"x": x, "p": p}, n=n, method=method)
        return call.run(rules.series, call.length(), domain=_BASE)
    if isinstance(p, np.integer):
        p = int(p)
    call = Call("pow", {"x": x}, {"p": p}, n=n, method=method)
    if not isinstance(p, _checks.Weak) or isinstance(p, np.generic):
        return call.solve(rules.traced, domain=_BASE)
    if rules.is_whole(p):
        stored = max(call.stored[0] - 1, 0) * int(p.real) + 1
        return call.run(_ignoring_exponent, call.length(), stored, p=p)
    return call.solve(_ignoring_exponent, domain=_BASE, p=p)


def _ignoring_exponent(x: Array, _: Array, **options: object) -> Array:
    """Uses the static exponent; the traced copy only took part in promotion."""
    return rules.fixed(x, **options)

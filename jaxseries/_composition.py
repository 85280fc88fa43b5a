"""Substitution into a series, long products and Pade approximants."""

import operator
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxseries import _checks
from jaxseries._call import Call, Domain, Operand, Result
from jaxseries._rules import composition, polynomial
from jaxseries._series import Series

_INVERTIBLE = Domain(
    lambda out, f: jnp.isnan(out[..., 0]),
    "the series has no inverse: it needs a zero constant term and a linear term that is not zero.",
)
_NORMAL = Domain(
    lambda out, x: jnp.isnan(out[..., -1]) & jnp.isfinite(x).all(-1),
    "the Pade table is degenerate at these degrees. Lower p and q.",
)


def compose(f: Operand, g: Operand, *, n: int | None = None, method: str = "auto") -> Result:
    """Returns f(g(z)), as long as the shorter operand, in O(sqrt(len(f))) products.

    Where g's constant term is not 0, f counts as a polynomial.

    Examples:
      >>> print(js.compose([0, 1, 1], [0, 2, 1], n=5))
      [0. 2. 5. 4. 1.]
    """
    call = Call("compose", {"f": f, "g": g}, n=n, method=method)
    degree = max(call.stored[0] - 1, 0) * max(call.stored[1] - 1, 0)
    return call.run(composition.compose, call.length(), degree + 1, whole=(0,))


def revert(f: Operand, *, n: int | None = None, method: str = "auto") -> Result:
    """Returns the g with f(g(z)) = z, in O(sqrt(n)) products.

    The result is NaN unless f[0] = 0 and f[1] != 0. The gradient in f[0] is 0.

    Examples:
      >>> print(js.revert([0, 1, -1], n=6))
      [ 0.  1.  1.  2.  5. 14.]
    """
    call = Call("revert", {"f": f}, n=n, method=method)
    return call.run(composition.revert, call.length(), domain=_INVERTIBLE)


def prod(x: Operand, axis: int = 0, *, n: int | None = None, method: str = "auto") -> Result:
    """Returns the product of the series along one batch axis, by a balanced tree.

    Args:
      x: a batch of series. An empty one gives 1.
      axis: the axis to multiply along. A negative one counts back from the end of `x.shape`
        for an array, so -2 is its last batch axis, and of `x.batch_shape` for a `Series`.
      n: the number of coefficients; the factors then count as polynomials.
      method: "auto", "fft" or "direct".

    Examples:
      >>> print(js.prod([[1, 1], [1, 2], [1, 3]], n=4))
      [ 1.  6. 11.  6.]
    """
    call = Call("prod", {"x": x}, n=n, method=method)
    rank = len(call.batch)
    try:
        index = operator.index(axis)
    except TypeError:
        raise TypeError(f"prod: got axis={axis!r}. Pass a Python int.") from None
    if index < 0:
        index += rank + (not isinstance(x, Series))
    if not 0 <= index < rank:
        raise ValueError(
            f"prod: got axis={axis}, which is not an axis of the batch shape {call.batch}. "
            "Stack the factors on a leading axis; the last one holds the coefficients."
        )
    stored = max(call.stored[0] - 1, 0) * call.batch[index] + 1
    return call.run(polynomial.prod, call.length(), stored, axis=index)


def evaluate(x: Operand, z: ArrayLike) -> Array:
    """Returns the sum of x[k] z^k, as an array. z broadcasts against the batch.

    Examples:
      >>> print(js.evaluate([1, 2, 3], [0, 1, 2]))
      [ 1.  6. 17.]
    """
    return Call("evaluate", {"x": x}, {"z": z}).plain(polynomial.evaluate)


def rescale(x: Operand, r: ArrayLike) -> Result:
    """Returns x(r z). r broadcasts against the batch, and r^k itself never overflows.

    Examples:
      >>> print(js.rescale([1, 1, 1], 2))
      [1. 2. 4.]
    """
    call = Call("rescale", {"x": x}, {"r": r})
    return call.run(polynomial.rescale, call.length(), call.stored[0])


def recenter(x: Operand, a: ArrayLike, *, n: int | None = None, method: str = "auto") -> Result:
    """Returns the polynomial x(a + z). a broadcasts against the batch.

    Examples:
      >>> print(js.recenter([0, 0, 1], 3))
      [9. 6. 1.]
    """
    call = Call("recenter", {"x": x}, {"a": a}, n=n, method=method)
    return call.run(composition.recenter, call.length(), call.stored[0], whole=(0,))


def pade(x: Operand, p: int, q: int) -> tuple[Any, Any]:
    """Returns the rational function that agrees with x in p + q + 1 coefficients.

    Args:
      x: a series with at least p + q + 1 known coefficients.
      p: the numerator's degree.
      q: the denominator's degree.

    Returns:
      The numerator, and the denominator with constant term 1. Both are NaN if the linear system
      is singular to working precision, as it is when lower degrees already fit. For a `Series`
      they are `Series`, known to p + q + 1 coefficients.

    Examples:
      >>> js.pade(js.exp(js.Series.variable(3)), 1, 1)
      (1 + 0.5 z + O(z^3), 1 - 0.5 z + O(z^3))
    """
    call = Call("pade", {"x": x})
    p, q = _checks.length("pade", "p", p), _checks.length("pade", "q", q)
    if call.length() <= p + q:
        raise ValueError(
            f"pade: got p={p} and q={q}, which need {p + q + 1} coefficients, but x has "
            f"{call.length()}. Lower the degrees."
        )
    both = call.plain(polynomial.pade, _NORMAL, p=p, q=q)
    parts = both[..., : p + 1], both[..., p + 1 :]
    numerator, denominator = (Series(v, p + q + 1) if call.gives_series else v for v in parts)
    return numerator, denominator

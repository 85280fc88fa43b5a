"""Keeps a quotient of polynomials with whole coefficients from being taken for noise.

The recurrence for z / (1 - z)^6 magnifies any rounding error, as the second run finds. But while
its terms are whole numbers that a float holds exactly, there is no rounding error to magnify.
"""

import jax.numpy as jnp
from jax import Array, lax

from jaxseries._numbers.arrays import magnitude
from jaxseries._taylor.algebra import Algebra, traced_once
from jaxseries._taylor.precautions import noise
from jaxseries._taylor.values import Value, coefficients, stored, with_coefficients


def where_exact(algebra: Algebra, a: Value, b: Value, y: Value) -> Value:
    """Returns y, which is a / b. Where that is exact, the second run agrees with the first."""
    polynomials = max(stored(a), stored(b)) < y.known
    if not algebra.is_whole or not (algebra.runs.are_two and polynomials and stored(b) > 2):
        return y
    return _where_exact(algebra, a, b, y)


def _is_whole(x: Array) -> Array:
    return x == jnp.round(x)


@traced_once
def _where_exact(algebra: Algebra, a: Value, b: Value, y: Value) -> Value:
    own = coefficients(y)
    dividend, divisor, quotient = (
        algebra.runs.of_first_run(lax.stop_gradient(coefficients(x))) for x in (a, b, y)
    )
    rows = _is_whole(dividend).all(-1) & _is_whole(divisor).all(-1) & (abs(divisor[..., 0]) == 1)
    # No partial sum of the recurrence is larger than this.
    sums = magnitude(quotient) * magnitude(divisor).sum(-1, keepdims=True)
    fits = _is_whole(quotient) & (sums * jnp.finfo(own.dtype).eps <= 2)
    exact = rows[..., None] & ((~fits).cumsum(-1) == 0)
    # A derivative has larger terms, and so is still judged by its noise.
    return with_coefficients(y, noise.corrected(own, exact, quotient, noise.errors(algebra, own)))

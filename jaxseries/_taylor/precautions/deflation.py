"""Divides by a short polynomial from the top term down, where its pole cancels near the point.

In sin(t) / t at t = 0.001, the usual recurrence multiplies each rounding error by 1000 for each
further coefficient. Long division from the highest term divides it by 1000 instead. It needs the
remainder to be zero, and the dividend's unknown tail to be negligible. So it is used only where it
agrees with the usual quotient within the noise of that, and has less noise itself.
"""

import jax.numpy as jnp
from jax import Array, lax

from jaxseries._jax.batches import broadcast_batches
from jaxseries._kernels import primitives
from jaxseries._numbers.arrays import fit, indices, reverse
from jaxseries._online import recurrences
from jaxseries._taylor.algebra import Algebra, traced_once
from jaxseries._taylor.precautions import noise
from jaxseries._taylor.values import Value, coefficients, stored, with_coefficients

# The highest degree of such a divisor, and how many more terms make up for the dividend's tail.
DEGREE, SPARE = 4, 4


def _from_the_top(algebra: Algebra, a: Array, b: Array, short: bool) -> Array:
    """Returns the quotient of two polynomials, without the remainder."""
    count = a.shape[-1] - b.shape[-1] + 1
    a, b = broadcast_batches(reverse(a), reverse(b.astype(a.dtype)))
    if not short:
        return reverse(primitives.quotient(a[..., :count], b, count, algebra.method))
    terms = recurrences.quotient(
        jnp.unstack(a, axis=-1), jnp.unstack(b, axis=-1), recurrences.Order(count)
    )
    return jnp.stack(terms[::-1], -1)


@traced_once
def stabilized(algebra: Algebra, a: Value, b: Value, y: Value) -> Value:
    """Returns y, which is a / b, with stable coefficients in place of those that are noise."""
    degree, n = stored(b) - 1, stored(y)
    if not algebra.is_whole or not algebra.runs.are_two or degree > DEGREE or stored(a) <= degree:
        return y
    usual = coefficients(y)
    dividend, divisor = lax.stop_gradient((coefficients(a).astype(usual.dtype), coefficients(b)))
    is_polynomial = stored(a) < a.known
    dividend = dividend if is_polynomial else noise.with_doubtful_end(algebra, dividend)
    stable = fit(_from_the_top(algebra, dividend, divisor, algebra.in_terms(a, b)), n)
    (old, old_error), (new, new_error) = noise.errors(algebra, usual), noise.errors(algebra, stable)
    determined = is_polynomial | (indices(usual) < n - degree)
    # A true pole shows as a difference beyond the noise. Past an overflow, nothing shows.
    agrees = ~(abs(old - new) > old_error + new_error).any(-1, keepdims=True, where=determined)
    better = agrees & determined & ((8 * new_error < old_error).cumsum(-1) > 0)
    # A parameter may move the pole off the zero, so the derivative is still the usual one.
    return with_coefficients(y, noise.corrected(usual, better, stable, (old, old_error)))

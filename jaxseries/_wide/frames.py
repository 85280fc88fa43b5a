"""The units in which the derivatives of wide numbers are held.

JAX needs a tangent to be a float. So it counts in units of its number's own power of two, which is
called that number's *frame*. A cotangent counts in the inverse units. Under a log-likelihood, it is
then a posterior weight, which stays in range.

A zero has no size of its own. So under a derivative, it gets the size of its tangent for a frame.
"""

from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._jax import jaxprs
from jaxseries._numbers import wide
from jaxseries._numbers.arrays import indices, select
from jaxseries._numbers.scaling import times_power_of_two
from jaxseries._numbers.wide import BIAS, LIMIT, Number, Wide

# A zero between terms this close together has a frame at most so many bits above them.
_GAP, _HEADROOM = 64, 16


class Framed(NamedTuple):
    """Floats, and the biased exponents of their units.

    Plain numbers have the unit 1. In place of exponents they have booleans, which mark the zeros.
    """

    value: Array
    frame: Array


# What the wide primitive takes and gives: floats with their frames, or integers as they are.
Operand: TypeAlias = Framed | Array


def framed(x: Number) -> Any:
    """Returns plain or wide numbers with their frames, and anything else as it is."""
    if isinstance(x, Wide):
        return Framed(x.mantissa, x.exponent)
    return Framed(x, x == 0) if jaxprs.is_inexact(x) else x


def value_of(x: Operand) -> Array:
    """Returns the floats of a `Framed`, or any other array."""
    return x.value if isinstance(x, Framed) else x


def _exponent(frame: Array) -> Array | int:
    return BIAS if frame.dtype == bool else frame


def inverted(frame: Array) -> Array:
    """Returns the frame of a cotangent. Where the exponent is 0, there is none."""
    return frame if frame.dtype == bool else select(frame > 0, 2 * BIAS - frame, 0)


def as_numbers(x: Operand, place: int, linear: bool) -> Number:
    """Returns the wide numbers that operand `place` stands for, in a map that may be `linear`."""
    if not isinstance(x, Framed):
        return x
    if not linear and x.frame.dtype != bool:
        return Wide(x.value, select(x.value == 0, 0, x.frame))
    y = wide.of(x.value, _exponent(x.frame))
    if not (linear and x.value.ndim):
        return y
    # A tangent that has overflowed its frame is huge, but an exact zero still cancels it. No two
    # are of one size, so they do not cancel each other.
    over = jnp.isinf(x.value) & (_exponent(x.frame) > 0) & (_exponent(x.frame) < BIAS + LIMIT)
    huge = BIAS + LIMIT // 2 + 256 * (indices(x.value) % 1024 + 1024 * place)
    return wide.where(over, Wide(select(x.value.real < 0, -1, jnp.ones_like(x.value)), huge), y)


def in_units(y: Number, frame: Array) -> Array:
    """Returns y in units of the frame."""
    y = y if isinstance(y, Wide) else wide.of(y)
    value = times_power_of_two(y.mantissa, y.exponent - _exponent(frame))
    if frame.dtype != bool:
        # inf and NaN have the greatest exponent, in whose units any derivative would round to 0.
        value = select((frame == BIAS + LIMIT) & (y.mantissa != 0), np.nan, value)
        return select(frame > 0, value, 0)
    # Padding has a huge derivative in the far tail. As inf, it would turn JAX's own 0 into NaN.
    most = jnp.finfo(value.dtype).max
    finite = jnp.nan_to_num(value, nan=np.nan, posinf=most, neginf=-most)
    return select(frame & jnp.isfinite(y.mantissa), finite, value)


@jax.jit
def frame_of(y: Framed, tangent: Framed) -> Array:
    """Returns y's frame, with the size of this tangent for each zero.

    In a comb, a line through the neighbours says more than the largest tangent does, and caps it.
    """
    zero, size = y.value == 0, select(jnp.isfinite(tangent.value), tangent.frame, BIAS)
    if zero.ndim and zero.shape[-1] > 2:
        k, axis = indices(zero), zero.ndim - 1
        left = lax.cummax(select(zero, -_GAP, k), axis)
        right = lax.cummin(select(zero, zero.shape[-1], k), axis, reverse=True)
        before = jnp.take_along_axis(left, left - 1, -1, mode="clip", wrap_negative_indices=False)
        other = select(right < zero.shape[-1], right, before)  # After the last term, extrapolate.
        a, b = (jnp.take_along_axis(y.frame, v, -1, mode="clip") for v in (left, other))
        period = abs(other - left)
        line = a + lax.div(b - a, select(period > 0, other - left, 1)) * (k - left)
        comb = (k - left < period) & (period <= _GAP) & (other >= 0)
        size = select(comb, jnp.minimum(size, line + _HEADROOM), size)
    return select(zero, jnp.maximum(y.frame, size), y.frame)

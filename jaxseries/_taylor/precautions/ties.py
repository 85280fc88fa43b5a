"""Tells a coefficient that is only rounding from a true one, by the distance between two `runs`.

A true coefficient, however small, is nearly the same in both. One that is left of a cancellation
is far smaller than their distance.
"""

import functools
from collections.abc import Iterable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._kernels.noise import envelope
from jaxseries._numbers.arrays import finite_part, indices, magnitude, select, window, with_constant
from jaxseries._taylor.algebra import Algebra, traced_once
from jaxseries._taylor.precautions import noise
from jaxseries._taylor.precautions.runs import Marks
from jaxseries._taylor.values import (
    Terms,
    Value,
    coefficients,
    each_term,
    first,
    stored,
    varies,
    with_coefficients,
    with_head,
)


def thresholds(algebra: Algebra, data: Array) -> tuple[Array, Array]:
    """Returns the first run's coefficients, and the size up to which each is only rounding."""
    if not algebra.runs.are_two:
        return data, jnp.zeros_like(data.real)
    return rounding(algebra.runs.of_both_runs(data))


def rounding(both: Array) -> tuple[Array, Array]:
    """Is `thresholds`, given the coefficients of both runs on a first axis."""
    value, other = both
    distance = magnitude(finite_part(lax.stop_gradient(other - value)))
    # A term that has overflowed in one run may be left of a cancellation too, and has no sign.
    value = select((jnp.isinf(value) | jnp.isinf(other)) & (indices(value) > 0), np.nan, value)
    # A distance that is small by chance is seldom so beside its neighbours too.
    later = jnp.maximum(distance, envelope(_with_next(distance))[..., :-1] / 4)
    scale = noise.scale(value.dtype)
    return value, with_constant(later * scale.later_tie, distance[..., 0] * scale.constant_tie)


def _with_next(distance: Array) -> Array:
    """Gives the last distance a neighbour: the one before it, or less if they fall."""
    before, earlier = (window(distance, -lag, distance.shape[-1])[..., -1:] for lag in (1, 2))
    fall = select(before < earlier, before / earlier, 1)
    return jnp.concatenate([distance, select(earlier > 0, before * fall**2, 0)], -1)


def kept_apart(
    algebra: Algebra, y: Value, terms: Sequence[Value], axes: Sequence[int] = ()
) -> Value:
    """Returns y, a sum or difference of terms, with its runs as far apart as their rounding is.

    The disturbances of the terms may cancel by chance. What is left of their rounding errors would
    then pass for a true coefficient, and decide a comparison.

    Args:
      y: the result.
      terms: its operands, or their sizes.
      axes: any along which their entries were added up too.
    """
    if not (varies(y) and algebra.runs.keep_track_of(Marks.TIES)):
        return y
    if algebra.is_whole:
        return _kept_apart(algebra, y, _sizes(terms, stored(y), axes), stored(y) > 2)
    # Inside the solver's loop, a run cannot see the other. Its start can.
    head = _kept_apart(
        algebra.whole(), Terms((first(y),), 1), _sizes(map(first, terms), 1, axes), True
    )
    return with_head(y, first(head))


def sizes_of(algebra: Algebra, x: Value) -> Value:
    """Returns the magnitude of each coefficient that `kept_apart` can use, in x's dtype."""

    def size(v: Array) -> Array:
        return magnitude(lax.stop_gradient(v)).astype(v.dtype)

    return each_term(size, x) if varies(x) and algebra.is_whole else size(jnp.asarray(first(x)))


def _sizes(terms: Iterable[Value], length: int, axes: Sequence[int]) -> Array:
    each = (magnitude(lax.stop_gradient(coefficients(x, length))).sum(axes) for x in terms)
    return functools.reduce(jnp.add, each)


@traced_once
def _kept_apart(algebra: Algebra, y: Value, sizes: Array, is_curve: bool) -> Value:
    """Gets the sum of the terms' sizes."""
    own = coefficients(y)
    (size, other_size), (total, other_total) = (
        finite_part(algebra.runs.of_both_runs(lax.stop_gradient(v))) for v in (sizes, own)
    )
    # A straight line may be the operand itself, which is exact.
    are_rounded = is_curve | (size != other_size).any(-1, keepdims=True)
    cancelled = (size - magnitude(total)).astype(own.real.dtype) / 2
    least = cancelled * noise.scale(own.dtype).roundings * float(jnp.finfo(own.dtype).eps)
    # An exact zero stays one, so that it can cancel in both runs.
    close = are_rounded & (total != 0) & (magnitude(other_total - total) < least)
    push = select(close & algebra.runs.is_second, total + least - other_total, 0)
    return with_coefficients(y, own + push)

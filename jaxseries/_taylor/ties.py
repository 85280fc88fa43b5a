"""Tells a coefficient that is only rounding from a true one, by the distance between two `runs`.

A true coefficient, however small, is nearly the same in both. One that is left of a cancellation
is far smaller than their distance.
"""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._kernels.noise import envelope
from jaxseries._numbers.arrays import finite_part, indices, magnitude, select, window, with_constant
from jaxseries._taylor import noise, runs
from jaxseries._taylor.values import (
    Marks,
    Terms,
    Value,
    changed,
    coefficients,
    first,
    stored,
    tape,
    varies,
    with_coefficients,
    with_head,
)


def thresholds(data: Array) -> tuple[Array, Array]:
    """Returns the first run's coefficients, and the size up to which each is only rounding."""
    if not runs.are_two():
        return data, jnp.zeros_like(data.real)
    value, other = runs.of_both_runs(data)
    distance = magnitude(finite_part(other - value))
    # A term that has overflowed in one run may be left of a cancellation too, and has no sign.
    value = select((jnp.isinf(value) | jnp.isinf(other)) & (indices(value) > 0), np.nan, value)
    # A distance that is small by chance is seldom so beside its neighbours too.
    later = jnp.maximum(distance, envelope(_with_next(distance))[..., :-1] / 4)
    scale = noise.scale(data.dtype)
    return value, with_constant(later * scale.later_tie, distance[..., 0] * scale.constant_tie)


def _with_next(distance: Array) -> Array:
    """Gives the last distance a neighbour: the one before it, or less if they fall."""
    before, earlier = (window(distance, -lag, distance.shape[-1])[..., -1:] for lag in (1, 2))
    fall = select(before < earlier, before / earlier, 1)
    return jnp.concatenate([distance, select(earlier > 0, before * fall**2, 0)], -1)


def kept_apart(y: Value, terms: Sequence[Value], axes: Sequence[int] = ()) -> Value:
    """Returns y, a sum or difference of terms, with its runs as far apart as their rounding is.

    The disturbances of the terms may cancel by chance. What is left of their rounding errors would
    then pass for a true coefficient, and decide a comparison.

    Args:
      y: the result.
      terms: its operands.
      axes: any along which their entries were added up too.
    """
    if not (varies(y) and runs.keep_track_of(Marks.TIES)):
        return y
    if tape():  # Inside the solver's loop, a run cannot see the other. The constant terms can.
        with changed(tape=None):
            head = kept_apart(Terms((first(y),), 1), list(map(first, terms)), axes)
        return with_head(y, first(head))
    data = jnp.broadcast_arrays(*(coefficients(x, stored(y)).astype(first(y).dtype) for x in terms))
    entries = jnp.moveaxis(jnp.stack(data), [a + 1 for a in axes], range(1, len(axes) + 1))
    return _kept_apart(y, lax.collapse(entries, 0, len(axes) + 1))


@runs.jitted
def _kept_apart(y: Value, terms: Array) -> Value:
    """The terms are on the first axis."""
    own = coefficients(y)
    (term, other_term), (total, other_total) = (
        finite_part(runs.of_both_runs(lax.stop_gradient(v))) for v in (terms, own)
    )
    are_rounded = (term != other_term).any((0, -1))[..., None]  # The point itself is exact.
    cancelled = (magnitude(term).sum(0) - magnitude(total)) / 2
    least = cancelled * noise.scale(own.dtype).roundings * float(jnp.finfo(own.dtype).eps)
    # An exact zero stays one, so that it can cancel in both runs.
    close = are_rounded & (total != 0) & (magnitude(other_total - total) < least)
    push = select(close & runs.is_second(), total + least - other_total, 0)
    return with_coefficients(y, own + push)

"""The order of series: the one that their values have for small z > 0.

Two series compare by their first coefficient that differs, and coefficients that differ only by
rounding are equal. Every rule that chooses gets its answer from here.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._jax.batches import anywhere
from jaxseries._jax.scan import scan
from jaxseries._numbers.arrays import indices, magnitude, select
from jaxseries._taylor.algebra import Algebra, traced_once
from jaxseries._taylor.precautions import ties
from jaxseries._taylor.values import (
    Terms,
    Value,
    coefficients,
    first,
    series,
    stored,
    varies,
    with_head,
)

# A divisor may start with so many zeros that rounding has spoilt.
_ROUNDED_ZEROS = 8


def leading(algebra: Algebra, x: Value) -> Array:
    """Returns the first coefficient that is more than rounding, or 0 if there is none.

    So it has the sign of x for small z > 0. It is NaN if a NaN comes first, and hides that sign.
    """
    lead = _leading(algebra, x)
    # Where either choice is right, an expansion around this one must not find a tie in it.
    return lax.stop_gradient(lead) if algebra.in_smooth_function else lead


@traced_once
def _leading(algebra: Algebra, x: Value) -> Array:
    if isinstance(x, Terms) and not algebra.runs.are_two:
        lead = x.terms[-1]
        for term in reversed(x.terms[:-1]):
            lead = select(term != 0, term, lead)
        return lead
    data, tie = ties.thresholds(algebra, coefficients(x))
    degree, n = indices(data), x.known if varies(x) else 1
    # A term that cancelled zeros have left undetermined is like one beyond the last.
    data = select(jnp.isnan(data) & (degree >= max(n - algebra.spare, 2)), 0, data)
    return select(degree == _count_zeros(data, tie)[..., None], data, 0).sum(-1)


def _count_zeros(data: Array, tie: Array) -> Array:
    """Returns how many coefficients at the start are only rounding."""
    is_zero = magnitude(data) <= tie
    count = select(is_zero, data.shape[-1], indices(data)).min(-1)
    # This tells an expansion around this one that ties in later terms do not matter.
    return select(is_zero[..., 0], count, 0)


def difference(algebra: Algebra, a: Value, b: Value) -> Array:
    """Returns a number with the sign of a - b for small z > 0. Equal infinities give 0."""
    equal = first(a) == first(b)
    gap = ties.kept_apart(algebra, algebra.sub(a, b), [a, b])
    gap = with_head(gap, select(equal, 0, first(gap)))
    return select(algebra.runs.of_first_run(equal & jnp.isinf(first(a))), 0, leading(algebra, gap))


def is_undetermined(algebra: Algebra, gap: Array, *xs: Value) -> Array:
    """Says where the `difference` of numbers is NaN, because one has no series.

    A NaN that a pole has made is a number for z > 0, as it is in the second run of `noise`.
    """
    for x in xs:
        gap = select(jnp.isnan(algebra.runs.of_second_run(first(x))), 0, gap)
    return jnp.isnan(gap)


def greatest(algebra: Algebra, data: Array, axes: tuple[int, ...]) -> Array:
    """Marks the greatest series along some batch axes: several if they are equal, or undetermined.

    Args:
      data: real coefficients, on the last axis.
      axes: the axes along which they compete.
    """

    def narrow(best: Array, item: tuple[Array, Array]) -> tuple[Array, None]:
        """Drops the candidates that one coefficient puts behind."""
        term, tie = item
        bar = select(best & ~jnp.isnan(term), term - tie, -np.inf)
        return best & ~(term + tie < bar.max(axes, keepdims=True, initial=-np.inf)), None

    terms, margins = (jnp.moveaxis(v, -1, 0) for v in ties.thresholds(algebra, data))
    return scan(narrow, jnp.ones_like(terms[0], bool), (terms, margins))[0]


def ranks(algebra: Algebra, x: Value, axis: int) -> Array:
    """Returns integers that are in the order of x along an axis. Equal series have equal ranks.

    A sort of the constant terms does nearly all the work. Then neighbours swap until all hold.
    """
    data = jnp.moveaxis(coefficients(x), axis, -2)

    def gaps(order: Array) -> Array:
        rows = jnp.take_along_axis(data, order[..., None], -2)
        low, high = (series(v, v.shape[-1]) for v in (rows[..., :-1, :], rows[..., 1:, :]))
        return jnp.sign(difference(algebra, high, low))

    def swap(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        order, gap, parity = state
        pairs = (gap < 0) & (indices(gap) % 2 == parity)
        left, right = (jnp.pad(pairs, [(0, 0)] * (pairs.ndim - 1) + [p]) for p in ((0, 1), (1, 0)))
        order = select(left, jnp.roll(order, -1, -1), select(right, jnp.roll(order, 1, -1), order))
        return order, lax.stop_gradient(gaps(order)), 1 - parity

    order = jnp.argsort(algebra.runs.of_first_run(data[..., 0]), -1, dtype=np.int32)
    start = order, lax.stop_gradient(gaps(order)), jnp.int32(0)
    order, gap, _ = lax.while_loop(lambda s: anywhere(s[1] < 0), swap, start)
    steps = jnp.pad(gap != 0, [(0, 0)] * (gap.ndim - 1) + [(1, 0)]).cumsum(-1, np.int32)
    return jnp.moveaxis(jnp.take_along_axis(steps, jnp.argsort(order), -1), -1, axis)


@traced_once
def without_rounded_zeros(algebra: Algebra, divisor: Value, *others: Value) -> list[Value]:
    """Makes exact the leading zeros that rounding has spoilt, so that they can cancel.

    In the `others`, it does so only as far as the divisor's zeros go.
    """
    if not algebra.is_whole or not algebra.runs.are_two:
        return [divisor, *others]

    def zeros(x: Value) -> Array:
        data, tie = ties.thresholds(algebra, coefficients(x, min(stored(x), _ROUNDED_ZEROS)))
        return _count_zeros(data, tie)

    count = zeros(divisor)
    cleaned = (_cleared(x, jnp.minimum(zeros(x), count)) for x in others)
    return [_cleared(divisor, count), *cleaned]


def _cleared(x: Value, count: Array) -> Value:
    """Returns x with zeros in so many first coefficients, whose derivatives stay as they were."""

    def cleared(v: Array, early: Array) -> Array:
        return v - lax.stop_gradient(select(early, v, 0))

    if isinstance(x, Terms):
        return x.with_terms(cleared(v, k < count) for k, v in enumerate(x.terms))
    return series(cleared(x.stored, indices(x.stored) < count[..., None]), x.known)

"""Tests a solution by its residual: what is left of each equation when the solution is put in.

If every residual is small against the magnitudes of the terms in its own equation, the solution is
the exact one for taps and right sides that differ as little. That is the componentwise backward
error of Oettli and Prager, and it is all that forward substitution achieves.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._kernels.fft.certificate import Certifier, Estimate
from jaxseries._kernels.loops import loop
from jaxseries._kernels.plan.settings import Plan
from jaxseries._kernels.product import certified, segments
from jaxseries._kernels.product.choose import convolve
from jaxseries._kernels.reductions import first_marked
from jaxseries._kernels.slices import Index, entry, take
from jaxseries._kernels.solve.equation import Recurrence, diagonal_at, with_rates
from jaxseries._numbers.arrays import indices, magnitude, select, times_degrees

# A residual below so many times the least float may come from underflow alone. It leaves the
# promise of "auto" intact for coefficients from 1e-30 up in float32.
_UNDERFLOW = 2.0**13


class Residual(NamedTuple):
    """What one row's solution leaves of its equations.

    Attributes:
      y: the solution. From its first inf or NaN on, it has what substitution would give there.
      values: the residuals. They are 0 where y is not finite, or NaN if it should have been.
      sizes: for each equation, at most the sum of the magnitudes of its terms.
      underflow: what underflow alone may leave of each equation.
    """

    y: Array
    values: Array
    sizes: Array
    underflow: Array

    def allows(self, errors: Array, tolerance: Array | float) -> Array:
        """Says whether each equation's error is within this share of its size."""
        sizes = jnp.minimum(self.sizes, jnp.finfo(self.sizes.dtype).max)
        return (magnitude(errors) <= tolerance * sizes + self.underflow).all()


def rounding(terms: int, dtype: np.dtype) -> float:
    """Returns the share of its size that substitution may leave of an equation of so many terms."""
    return (8 + math.sqrt(terms)) * float(jnp.finfo(dtype).eps)


def underflow(diagonal: Array, plan: Plan) -> Array:
    """Returns what underflow may leave of the equations with these diagonal entries."""
    return _UNDERFLOW * plan.tiny(diagonal.dtype) * jnp.maximum(magnitude(diagonal), 1)


def summed_directly(r: Recurrence, y: Array, plan: Plan) -> Residual:
    """Returns the residual, for a recurrence with few taps."""
    times = functools.partial(convolve, n=len(y), method="direct", plan=plan)

    def sums(y: Array, _: Array) -> tuple[Array, Array]:
        signal = with_rates(y, 0, len(r.taps))
        return times(r.taps, signal).sum(0), times(magnitude(r.taps), magnitude(signal)).sum(0)

    return _residual(r, y, sums, 0, plan)


def certified_by_fft(
    r: Recurrence, y: Array, first: int, zeros: Array, certifier: Certifier, plan: Plan
) -> Residual:
    """Returns the residual from the degree `first` on, with sums that keep the promise of "auto".

    The equations that `zeros` marks are known to have no term.
    """
    times = functools.partial(segments.product, first=first, certifier=certifier, plan=plan)

    def of_magnitudes(x: Array, y: Array) -> Array:
        return times(abs(x).astype(x.dtype), abs(y).astype(y.dtype)).shortfall

    def sums(y: Array, sides: Array) -> tuple[Array, Array]:
        # The bound on an FFT's error only depends on the magnitudes. So their product certifies the
        # sums, and also shows how large each equation is.
        shortfall = _over_rows(of_magnitudes, r, y, jnp.zeros_like(sides))
        shortfall, y = lax.optimization_barrier((shortfall, y))  # One at a time takes less memory.
        values = _over_rows(lambda x, y: times(x, y).values, r, y, jnp.zeros_like(y))
        estimate = Estimate(select(zeros, 0, values), select(zeros, 0, shortfall - sides / 2))
        values = certified.repaired(estimate, r.taps, with_rates(y, 0, len(r.taps)), 0, plan)
        return values, jnp.maximum(-shortfall, 0)

    return _residual(r, y, sums, first, plan)


def by_fft(r: Recurrence, y: Array, first: int, plan: Plan) -> Residual:
    """Returns the residual from the degree `first` on, with errors against the largest terms.

    It has no tilt. A wrong one would magnify those errors, and refinement would fit y to them.
    """
    certifier = Certifier(jnp.zeros((), y.real.dtype), None, plan.tiny(y.dtype))

    def times(x: Array, y: Array) -> Array:
        return segments.product(x, y, first, certifier, plan).values

    def sums(y: Array, sides: Array) -> tuple[Array, Array]:
        return _over_rows(times, r, y, jnp.zeros_like(y)), jnp.zeros_like(sides)

    return _residual(r, y, sums, first, plan)


def _over_rows(f: Callable[[Array, Array], Array], r: Recurrence, y: Array, zeros: Array) -> Array:
    """Returns f(a, y) + f(b, z y') for the one or two rows of taps, with one compiled copy of f."""

    def add(row: Index, total: Array) -> Array:
        return total + f(entry(r.taps, row), select(row == 0, y, times_degrees(y)))

    return loop(0, len(r.taps), add, zeros)


def _residual(
    r: Recurrence,
    y: Array,
    sums: Callable[[Array, Array], tuple[Array, Array]],
    first: int,
    plan: Plan,
) -> Residual:
    """Puts the equations together. Those before the degree `first` count as solved.

    `sums` gets y, and the sizes of the right sides and the diagonal terms. It returns
    the sums over the taps, and their sizes.
    """
    k, diagonal = indices(y), diagonal_at(r, indices(y))
    end = first_marked(~(jnp.isfinite(y) & jnp.isfinite(r.rhs)), len(y))
    y = select(k < end, y, 0)
    sides = magnitude(r.rhs) + magnitude(diagonal * y)
    sides = select(k < end, sides, np.inf)
    terms, sizes = sums(y, sides)
    values = select(k < first, 0, r.rhs - terms - diagonal * y)

    # An inf or NaN is only right if substitution makes one too, from the coefficients before it.
    last = take((r.rhs - terms) / diagonal, jnp.minimum(end[0], len(y) - 1), 1)
    blank = select(jnp.isfinite(last) & (end >= first), np.nan, jnp.zeros_like(last))
    return Residual(
        select(k < end, y, select(jnp.isfinite(last), np.nan, last)),
        select(k < end, values, blank),
        select(k < end, sides + sizes, np.inf),
        underflow(diagonal, plan),
    )

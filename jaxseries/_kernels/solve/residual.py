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
from jaxseries._numbers.arrays import indices, magnitude, select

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

    def sums(signal: Array, _: Array) -> tuple[Array, Array]:
        return times(r.taps, signal).sum(0), times(magnitude(r.taps), magnitude(signal)).sum(0)

    return _residual(r, y, sums, 0, plan)


def certified_by_fft(
    r: Recurrence, y: Array, first: int, zeros: Array, certifier: Certifier, plan: Plan
) -> Residual:
    """Returns the residual from the degree `first` on, with sums that keep the promise of "auto".

    The equations that `zeros` marks are known to have no term.
    """

    def sums(signal: Array, sides: Array) -> tuple[Array, Array]:
        def add(job: Index, total: Estimate) -> Estimate:
            """Each row takes two passes. The error of an FFT only depends on the magnitudes, so
            their product certifies the sums, and shows how large each equation is."""
            row, of_sizes = job >> 1, job & 1 == 1
            x, y = (entry(v, row) for v in (r.taps, signal))
            x, y = (select(of_sizes, abs(v).astype(v.dtype), v) for v in (x, y))
            new = segments.product(x, y, first, certifier, plan)
            return Estimate(
                total.values + select(of_sizes, 0, new.values),
                total.shortfall + select(of_sizes, new.shortfall, 0),
            )

        nothing = Estimate(jnp.zeros_like(y), jnp.zeros_like(sides))
        values, shortfall = loop(0, 2 * len(signal), add, nothing)
        estimate = Estimate(select(zeros, 0, values), select(zeros, 0, shortfall - sides / 2))
        values = certified.repaired(estimate, r.taps, signal, 0, plan)
        return values, jnp.maximum(-shortfall, 0)

    return _residual(r, y, sums, first, plan)


def by_fft(r: Recurrence, y: Array, first: int, certifier: Certifier, plan: Plan) -> Residual:
    """Returns the residual for the method "fft", whose errors count against the largest term."""

    def of_row(row: tuple[Array, Array]) -> Array:
        return segments.product(*row, first, certifier, plan).values

    def sums(signal: Array, _: Array) -> tuple[Array, Array]:
        largest = magnitude(diagonal_at(r, indices(y))) * magnitude(signal[0]).max()
        return lax.map(of_row, (r.taps, signal)).sum(0), largest

    return _residual(r, y, sums, first, plan)


def _residual(
    r: Recurrence,
    y: Array,
    sums: Callable[[Array, Array], tuple[Array, Array]],
    first: int,
    plan: Plan,
) -> Residual:
    """Puts the equations together. Those before the degree `first` count as solved.

    `sums` gets y `with_rates`, and the sizes of the right sides and the diagonal terms. It returns
    the sums over the taps, and their sizes.
    """
    k, diagonal = indices(y), diagonal_at(r, indices(y))
    end = first_marked(~(jnp.isfinite(y) & jnp.isfinite(r.rhs)), len(y))
    y = select(k < end, y, 0)
    sides = magnitude(r.rhs) + magnitude(diagonal * y)
    sides = select(k < end, sides, np.inf)
    terms, sizes = sums(with_rates(y, 0, len(r.taps)), sides)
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

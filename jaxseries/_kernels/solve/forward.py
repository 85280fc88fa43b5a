"""Blocked forward substitution.

The recurrence is a lower triangular system. Each step solves a small *triangle* of equations on its
diagonal, and subtracts the terms of those coefficients from the right sides of the later ones.
"""

import math

import jax.numpy as jnp
from jax import Array, lax

from jaxseries._kernels.loops import loop
from jaxseries._kernels.plan.settings import Plan
from jaxseries._kernels.slices import Index, put, take
from jaxseries._kernels.solve.equation import Extent, Recurrence, with_rates
from jaxseries._kernels.solve.triangles import Triangles
from jaxseries._kernels.sums.spans import SpanTerms, span_for
from jaxseries._numbers.arrays import fit, window
from jaxseries._numbers.lengths import ceil_div, next_power_of_two, previous_power_of_two, round_up


def triangle_for(n: int, taps: int, varying: bool, plan: Plan) -> int:
    """Returns how many of n equations one step solves."""
    sizes = plan.solve
    most = sizes.max_triangle
    if not plan.device.cheap_loops:
        per_tap = sizes.triangle_per_varying_tap if varying else sizes.triangle_per_tap
        # Below 8 taps, a smaller triangle would only add steps.
        limit = min(math.sqrt(plan.device.step_entries), per_tap * max(taps, 8))
        most = min(most, max(previous_power_of_two(limit), sizes.min_triangle))
    elif not plan.device.rows_in_turn:
        # Larger ones go to LAPACK, where two batches at once can deadlock in jaxlib 0.10.
        most = min(most, plan.sums.span)
    wanted = max(next_power_of_two(n / sizes.triangles), sizes.min_triangle)
    return min(wanted, most, next_power_of_two(n))


def solve(r: Recurrence, extent: Extent, triangle: int, plan: Plan) -> Array:
    """Solves one row, in time proportional to its length times its taps."""
    n, lags = len(r.rhs), round_up(r.taps.shape[-1], triangle)
    steps = Substitution(r, extent, triangle, lags, plan.sums.tile, plan)
    return fit(steps.run(fit(r.rhs, round_up(n, triangle)), 0), n)


class Substitution:
    """The steps for one row, with its taps up to so many lags, a multiple of the triangle.

    A triangle's terms are subtracted from one *window* of right sides at a time. Where loops are
    cheap, a window has about `tile` of them. Elsewhere there is only one.
    """

    def __init__(
        self, r: Recurrence, extent: Extent, triangle: int, lags: int, tile: int, plan: Plan
    ):
        self._extent, self._size, self._plan = extent, triangle, plan
        if plan.device.cheap_loops:
            self._windows = ceil_div(lags, tile)
            self._width = round_up(ceil_div(lags, self._windows), triangle)
        else:  # With few taps, only the end of a triangle reaches only the start of what follows.
            self._windows, self._width = 1, min(lags, r.taps.shape[-1] - 1)
        # Lag j is at index j + triangle.
        self._taps = window(r.taps[:, :lags], -triangle, 2 * triangle + self._windows * self._width)
        self._solve_triangle = Triangles(r, self._taps, triangle, plan).solver()

    def run(self, rhs: Array, start: Index) -> Array:
        """Solves equations from degree `start` on.

        After the solution come the terms that it adds to the next right sides, as far as one window
        reaches.
        """
        size, width, length, plan = self._size, self._width, len(rhs), self._plan
        terms, more_rows = min(size, next_power_of_two(width)), self._extent.rows - 1
        span = span_for(terms, width, plan)
        spans = terms // span
        # A loop of their own for the one or two rows of taps would be slow. So with two, the row is
        # the lowest bit of the innermost counter: that of the spans or, if there is one span, that
        # of the windows.
        inner_bit, outer_bit = (more_rows, 0) if spans > 1 else (0, more_rows)

        def step(i: Index, state: Array) -> Array:
            """The solution overwrites the right sides in place."""
            offset, following = i * size, (i + 1) * size
            y = self._solve_triangle(take(state, offset, size), start + offset)
            factors = window(-with_rates(y, start + offset, len(self._taps)), size - terms, terms)
            if plan.device.cheap_loops:
                factors = lax.optimization_barrier(factors)

            def subtract(job: Index, state: Array) -> Array:
                place = (job >> outer_bit) * width

                def add_span(task: Index, later: Array) -> Array:
                    row = (job & outer_bit) + (task & inner_bit)
                    products = SpanTerms(factors, self._taps, row, size + terms + place, span)
                    return products.add_span(later, (task >> inner_bit) * span, plan)

                later = loop(0, spans << inner_bit, add_span, take(state, following + place, width))
                return put(state, later, following + place)

            windows: Index = 1
            if self._windows > 1:
                reach = jnp.minimum(self._extent.taps - 1, length - following)
                windows = lax.div(reach + (width - 1), width)
            return loop(0, windows << outer_bit, subtract, put(state, y, offset))

        return loop(0, length // size, step, fit(rhs, length + width))

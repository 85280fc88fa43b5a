"""Blocked forward substitution.

The recurrence is a lower triangular system. Each step solves a small *triangle* of equations on its
diagonal, and subtracts the terms of those coefficients from the right sides of the later ones.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxseries._kernels.loops import loop
from jaxseries._kernels.plan.settings import Plan
from jaxseries._kernels.slices import Index, entry, put, take
from jaxseries._kernels.solve.equation import Extent, Recurrence, weigh
from jaxseries._kernels.sums.spans import SpanTerms, hankel, span_for
from jaxseries._numbers.arrays import fit, window
from jaxseries._numbers.lengths import ceil_div, next_power_of_two, previous_power_of_two, round_up


def triangle_for(r: Recurrence, plan: Plan) -> int:
    """Returns how many equations one step solves."""
    sizes, (n,), taps = plan.solve, r.rhs.shape, r.taps.shape[-1]
    most = sizes.max_triangle
    if not plan.device.cheap_loops:
        per_tap = sizes.triangle_per_varying_tap if len(r.diagonal) == 2 else sizes.triangle_per_tap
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
    steps = Substitution(r, extent, triangle, lags, plan)
    return fit(steps.run(fit(r.rhs, round_up(n, triangle)), 0), n)


def with_rates(y: Array, start: Index, rows: int) -> Array:
    """Returns what so many rows of taps multiply: y, and z y' if there are two."""
    if rows == 1:
        return y[None]
    return jnp.stack([y, (start + jnp.arange(len(y))).astype(y.dtype) * y])


def diagonal_at(r: Recurrence, k: Index) -> Array:
    """Returns the factor of y[k] in equation k. Equation 0 only says that y[0] is 0."""
    return weigh(r.diagonal, jnp.maximum(k, 1))


class Substitution:
    """The steps for one row, with its taps up to so many lags, a multiple of the triangle."""

    def __init__(self, r: Recurrence, extent: Extent, triangle: int, lags: int, plan: Plan):
        self._r, self._extent, self._size, self._plan = r, extent, triangle, plan
        # A triangle's terms are subtracted from `width` right sides at a time.
        if plan.device.cheap_loops:
            self._windows = ceil_div(lags, plan.sums.tile)
            self._width = round_up(ceil_div(lags, self._windows), triangle)
        else:  # With few taps, only the end of a triangle reaches only the start of what follows.
            self._windows, self._width = 1, min(lags, r.taps.shape[-1] - 1)
        # Lag j is at index j + triangle.
        self._taps = window(r.taps[:, :lags], -triangle, 2 * triangle + self._windows * self._width)
        self._solve_triangle: Callable[[Array, Index], Array]
        if plan.device.cheap_loops and triangle <= plan.sums.span:
            self._solve_triangle = self._as_straight_line_code
        elif plan.device.has_libraries:
            self._solve_triangle = self._by_library()
        else:
            self._solve_triangle = self._by_columns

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

    def _as_straight_line_code(self, rhs: Array, start: Index) -> Array:
        size = self._size
        lags = [self._taps[:, size + j] for j in range(size)]
        inverses = jnp.broadcast_to(1 / diagonal_at(self._r, start + jnp.arange(size)), rhs.shape)
        ys: list[Array] = []
        for k in range(size):
            terms = (weigh(lags[k - j], start + j) * y for j, y in enumerate(ys))
            ys.append(functools.reduce(lax.sub, terms, rhs[k]) * inverses[k])
        return lax.optimization_barrier(jnp.stack(ys))

    def _by_columns(self, rhs: Array, start: Index) -> Array:
        size, index = self._size, jnp.arange(self._size)

        def column(j: Array, y: Array) -> Array:
            value = entry(y, j) / diagonal_at(self._r, start + j)
            taps = weigh(take(self._taps, size - j, size), start + j)
            return lax.select(index > j, y - taps * value, jnp.where(index == j, value, y))

        return loop(0, size, column, rhs)

    def _by_library(self) -> Callable[[Array, Index], Array]:
        size = self._size
        # upper[r, j, i] = taps[r, i - j]: the transpose, since LAPACK reads by columns.
        upper = jax.vmap(lambda a: hankel(a[1:], size, size, 1)[::-1])(self._taps)

        def matrix(start: Index) -> Array:
            k = start + jnp.arange(size)[:, None]
            return jnp.where(jnp.eye(size, dtype=bool), diagonal_at(self._r, k), weigh(upper, k)).T

        # XLA would transpose even a constant matrix anew at every step.
        fixed = lax.optimization_barrier(matrix(0)) if len(self._r.diagonal) == 1 else None

        def solve_triangle(rhs: Array, start: Index) -> Array:
            lower = matrix(start) if fixed is None else fixed
            return lax.linalg.triangular_solve(lower, rhs, left_side=True, lower=True)

        return solve_triangle

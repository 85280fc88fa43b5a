"""Solves one tile of a long recurrence, with the lags that are shorter than a tile."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._kernels.direct import add_sums, hankel
from jaxseries._kernels.loops import Index, entry, loop, put, take
from jaxseries._kernels.plan import Plan, power_of_two
from jaxseries._kernels.recurrence import Recurrence, weigh
from jaxseries._numbers.arrays import fit, magnitude, window


class Near:
    """Solves a triangle of `base` equations at a time, and takes its terms off the later ones."""

    def __init__(self, r: Recurrence, rows: Index, base: int, tile: int, plan: Plan):
        self._r, self._rows, self._base, self._tile, self._plan = r, rows, base, tile, plan
        self._taps = window(fit(r.taps, tile), -base, 2 * base + tile)
        self._late_taps = window(r.taps, -plan.head, r.taps.shape[-1] + tile + 2 * plan.head)
        self._unrolled = plan.cheap_loops and base <= plan.span
        self._looped = not plan.library or self._unrolled
        if not self._looped:
            # upper[r, j, i] = taps[r, i - j]: the transpose, since LAPACK reads by columns.
            self._upper = jax.vmap(lambda a: hankel(a[1:], base, base, 1)[::-1])(self._taps)
        if not self._looped and len(r.diagonal) == 1:
            # XLA would transpose even a constant matrix anew at every step.
            self._fixed = lax.optimization_barrier(self._matrix(0))

    def _diagonal(self, k: Index) -> Array:
        return weigh(self._r.diagonal, jnp.maximum(k, 1))

    def _matrix(self, start: Index) -> Array:
        k = start + jnp.arange(self._base)[:, None]
        return jnp.where(jnp.eye(len(k), dtype=bool), self._diagonal(k), weigh(self._upper, k)).T

    def _triangle(self, rhs: Array, start: Array) -> Array:
        if not self._looped:
            matrix = self._fixed if len(self._r.diagonal) == 1 else self._matrix(start)
            return lax.linalg.triangular_solve(matrix, rhs, left_side=True, lower=True)
        if self._unrolled:
            lags = [self._taps[:, self._base + j] for j in range(self._base)]
            ys: list[Array] = []
            inverses = jnp.broadcast_to(
                1 / self._diagonal(start + np.arange(self._base)), rhs.shape
            )
            for k in range(self._base):
                terms = (weigh(lags[k - j], start + j) * y for j, y in enumerate(ys))
                ys.append(functools.reduce(lax.sub, terms, rhs[k]) * inverses[k])
            return lax.optimization_barrier(jnp.stack(ys))
        index = jnp.arange(self._base)

        def column(j: Array, y: Array) -> Array:
            value = entry(y, j) / self._diagonal(start + j)
            taps = weigh(take(self._taps, self._base - j, self._base), start + j)
            return lax.select(index > j, y - taps * value, jnp.where(index == j, value, y))

        return loop(0, self._base, column, rhs)

    def graded(self, y: Array, start: Array) -> Array:
        """Returns what the rows of taps multiply: y, and z y' if there are two."""
        if len(self._taps) == 1:
            return y[None]
        return jnp.stack([y, (start + jnp.arange(len(y))).astype(y.dtype) * y])

    def solve(self, rhs: Array, start: Array) -> tuple[Array, Array]:
        """Returns the tile at `start`, and what it adds to the next one's rhs."""
        base, tile, plan = self._base, self._tile, self._plan
        # With few taps, only the end of a triangle reaches only the start of what follows.
        lags = tile if plan.cheap_loops else min(tile, self._r.taps.shape[-1] - 1)
        terms = min(base, power_of_two(lags))
        span = plan.span_for(terms, lags)

        def step(i: Index, state: Array) -> Array:
            offset = i * base
            y = self._triangle(take(state, offset, base), start + offset)
            factors = window(-self.graded(y, start + offset), base - terms, terms)
            if self._unrolled and len(self._taps) > 1:
                factors = lax.optimization_barrier(factors)

            def push(row: Index, state: Array) -> Array:
                later, spans = take(state, offset + base, lags), (0, terms // span, span)
                later = add_sums(later, row, factors, self._taps, base + terms, spans, plan)
                return put(state, later, offset + base)

            state = put(state, y, offset)
            if self._unrolled and len(self._taps) > 1:  # Outside a loop, XLA adds in place.
                return loop(1, self._rows, push, push(0, state))
            return loop(0, self._rows, push, state)

        state = loop(0, tile // base, step, fit(rhs, 2 * tile))
        return fit(state, tile), window(state, tile, tile)

    def least_sum(self, y: Array, head: Array, start: Array) -> Array:
        """Bounds the sum of magnitudes in each equation of a tile from below.

        It counts the terms with the first few taps, and those with the first few of y.

        Args:
          y: the `graded` tile, after as many earlier coefficients as `head` has.
          head: the start of the `graded` solution.
          start: where the tile starts.
        """
        tile, count = self._tile, head.shape[-1]
        # Past the last tap this reads zeros.
        late = take(self._late_taps, start, tile + count)
        first = window(self._late_taps, self._plan.head, count)  # So no other copy stays in memory.
        terms = (
            magnitude(window(a, j, 1) * window(b, count - j, tile))
            for a, b in ((first, y), (head, late))
            for j in range(1, count)
        )
        own = self._diagonal(start + jnp.arange(tile)) * y[0, count:]
        return sum(sum(terms), magnitude(own))  # type: ignore[arg-type]

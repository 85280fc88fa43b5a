"""Three ways to solve a *triangle*: a few consecutive equations of a recurrence, on their own."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxseries._kernels.loops import loop, once_if
from jaxseries._kernels.plan.settings import Plan
from jaxseries._kernels.reductions import reduce_each
from jaxseries._kernels.slices import Index, entry, take
from jaxseries._kernels.solve.equation import Recurrence, diagonal_at, weigh
from jaxseries._kernels.solve.residual import rounding, underflow
from jaxseries._kernels.sums.spans import hankel
from jaxseries._numbers.arrays import indices, magnitude, select

# Gets the right sides of a triangle and the degree of its first equation, and solves it.
TriangleSolver = Callable[[Array, Index], Array]


class Triangles:
    """The triangles of one size, in one row's recurrence."""

    def __init__(self, r: Recurrence, taps: Array, size: int, plan: Plan):
        """`taps` has lag j at index j + size, and zeros before lag 0."""
        self._r, self._taps, self._size, self._plan = r, taps, size, plan

    def solver(self) -> TriangleSolver:
        """Returns the way that suits the size and the device."""
        plan = self._plan
        if self._size <= (plan.sums.span if plan.device.cheap_loops else plan.parallel.block):
            return self._as_straight_line_code
        return self._by_library() if plan.device.has_libraries else self._by_columns

    def _as_straight_line_code(self, rhs: Array, start: Index) -> Array:
        """Is substitution with no loop, for a small triangle."""
        size = self._size
        lags = [self._taps[:, size + j] for j in range(size)]
        inverses = jnp.broadcast_to(1 / diagonal_at(self._r, start + jnp.arange(size)), rhs.shape)
        ys: list[Array] = []
        for k in range(size):
            terms = (weigh(lags[k - j], start + j) * y for j, y in enumerate(ys))
            ys.append(functools.reduce(lax.sub, terms, rhs[k]) * inverses[k])
        # A GPU makes one kernel of all that leads to one barrier, as long as the shapes are equal.
        if not self._plan.device.cheap_loops:
            return jnp.stack(lax.optimization_barrier(ys))
        return lax.optimization_barrier(jnp.stack(ys))

    def _by_columns(self, rhs: Array, start: Index) -> Array:
        """Is substitution with one step for each coefficient."""
        size, index = self._size, jnp.arange(self._size)

        def column(j: Array, y: Array) -> Array:
            value = entry(y, j) / diagonal_at(self._r, start + j)
            taps = weigh(take(self._taps, size - j, size), start + j)
            return lax.select(index > j, y - taps * value, jnp.where(index == j, value, y))

        return loop(0, size, column, rhs)

    def _by_library(self) -> TriangleSolver:
        """Returns the device's triangular solve.

        A CPU's substitutes. Some GPUs' invert blocks on the diagonal, which is unstable, and
        spreads a NaN backward. So there each result is tested, and done again if it fails.
        """
        size = self._size

        def matrix(start: Index) -> Array:
            # upper[r, j, i] = taps[r, i - j]: the transpose, since LAPACK reads by columns.
            upper = jax.vmap(lambda a: hankel(a[1:], size, size, 1)[::-1])(self._taps)
            k = start + jnp.arange(size)[:, None]
            return jnp.where(jnp.eye(size, dtype=bool), diagonal_at(self._r, k), weigh(upper, k)).T

        # XLA would transpose even a constant matrix anew at every step.
        fixed = None if self._r.is_varying else lax.optimization_barrier(matrix(0))

        def solve(rhs: Array, start: Index) -> Array:
            lower = matrix(start) if fixed is None else fixed
            y = lax.linalg.triangular_solve(lower, rhs, left_side=True, lower=True)
            if self._plan.device.substitutes:
                return y
            failed = ~self._is_as_by_substitution(y, lower, rhs, start)
            return once_if(failed, lambda _: self._by_columns(rhs, start), y)

        return solve

    def _is_as_by_substitution(self, y: Array, lower: Array, rhs: Array, start: Index) -> Array:
        """Says whether each coefficient is what its equation makes of the earlier ones."""
        terms = select(indices(lower) < indices(lower, -2), lower * y, 0)
        sums, sizes = reduce_each((terms, lax.add), (magnitude(terms), lax.add))
        diagonal = diagonal_at(self._r, start + indices(y))
        sizes += magnitude(rhs) + magnitude(diagonal * y)
        tolerance = rounding(min(self._size, self._r.taps.shape[-1]), y.dtype)
        allowed = tolerance * sizes + underflow(diagonal, self._plan)
        is_close = magnitude(rhs - sums - diagonal * y) <= allowed
        expected_finite = jnp.isfinite((rhs - sums) / diagonal)
        return select(jnp.isfinite(y), is_close, ~expected_finite).all()

"""Sums of products without an FFT: each is as accurate as the textbook loop."""

import functools
import operator

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxseries._arrays import HIGHEST, ceil_div, fit, magnitude, round_up, window
from jaxseries._kernels.loops import entry, larger, reduce_last, take
from jaxseries._kernels.plan import Plan

_UNROLLED_PHASES = 32


def hankel(y: Array, rows: int, width: int, step: int, loop: bool = False) -> Array:
    """Returns the matrix `y[step * r + u]`, with zeros past the end of y.

    On a CPU a `loop` over the rows is faster than a gather.
    """
    y, starts = fit(y, step * (rows - 1) + width), step * jnp.arange(rows)
    row = functools.partial(take, y, length=width)
    return lax.map(row, starts) if loop else jax.vmap(row)(starts)


def correlate(phases: Array, windows: Array) -> Array:
    """Returns `sum_i x[i] y[i + t]` for each t, by one matrix product.

    Args:
      phases: x, as `phases[s, r] = x[P * r + s]`.
      windows: `hankel(y, R, T + P, P)`, for T outputs.
    """
    count, width = phases.shape[0], windows.shape[1]
    partial = jnp.matmul(phases, windows, precision=HIGHEST)
    if count <= _UNROLLED_PHASES:
        rows = (partial[s, s : s + width - count] for s in range(count))
        return functools.reduce(operator.add, rows)
    skewed = fit(partial.ravel(), count * (width + 1)).reshape(count, width + 1)
    return skewed[:, : width - count].sum(0)


def tile_peaks(y: Array, tile: int) -> Array:
    """Returns the largest magnitude in each tile of y."""
    return reduce_last(magnitude(fit(y, round_up(len(y), tile))).reshape(-1, tile), larger)


class Chunks:
    """An operand x, laid out for the sums `sum_i x[i] y[k - i]` over one tile of k at a time.

    The other operand y is given with `size + tile` zeros before it, and with enough after it for
    the last tile: see `margins`.

    Attributes:
      size: the number of terms in a chunk.
      weights: the sum of magnitudes in each chunk.
    """

    def __init__(self, x: Array, plan: Plan):
        self.size, phases = plan.chunk_for(len(x))
        chunks = fit(x, round_up(len(x), self.size)).reshape(-1, self.size)
        self.weights = reduce_last(magnitude(chunks), lax.add)
        self._phases = chunks[:, ::-1].reshape(len(chunks), -1, phases).swapaxes(1, 2)
        self._loop = plan.cheap_loops

    def _term(self, chunk: Array, y: Array, start: Array, tile: int) -> Array:
        _, phases, rows = self._phases.shape
        segment = take(y, start + tile - chunk * self.size + 1, self.size + tile)
        windows = hankel(segment, rows, tile + phases, phases, self._loop)
        return correlate(entry(self._phases, chunk), windows)

    def total(self, y: Array, start: Array, tile: int, terms: int) -> Array:
        """Returns the sums for the tile at `start`, where y has `terms` coefficients."""
        first = lax.div(jnp.maximum(start - terms + 1, 0), self.size)
        last = jnp.minimum(lax.div(start + tile - 1, self.size) + 1, len(self._phases))
        return lax.fori_loop(
            first,
            last,
            lambda chunk, total: total + self._term(chunk, y, start, tile),
            jnp.zeros(tile, y.dtype),
        )

    def significant(self, y: Array, start: Array, tile: int, peaks: Array, wanted: Array) -> Array:
        """Like `total`, but adds the largest chunks first and stops when the rest is roundoff.

        Args:
          y: the other operand.
          start: the first output.
          tile: the number of outputs.
          peaks: `tile_peaks` of y without its leading zeros.
          wanted: if false, no work is done, even under `vmap`.
        """
        chunks = jnp.arange(len(self.weights))
        last = (start + tile - 1 - chunks * self.size)[:, None]
        met = last // tile - jnp.arange(ceil_div(self.size, tile) + 2)
        inside = (met >= 0) & (met < len(peaks)) & (met * tile > last - self.size - 2 * tile + 2)
        bounds = self.weights * reduce_last(
            jnp.where(inside, peaks.at[met].get(mode="clip"), 0), larger
        )
        bounds = jnp.where(wanted & (bounds > 0), bounds, 0)
        roundoff = 16 * jnp.finfo(y.dtype).eps

        def matters(state: tuple[Array, Array]) -> Array:
            total, bounds = state
            rest = reduce_last(bounds, lax.add)
            return reduce_last(rest > roundoff * magnitude(total), lax.bitwise_or)

        def add_largest(state: tuple[Array, Array]) -> tuple[Array, Array]:
            total, bounds = state
            chunk = jnp.argmax(bounds)
            return total + self._term(chunk, y, start, tile), jnp.where(chunks == chunk, 0, bounds)

        return lax.while_loop(matters, add_largest, (jnp.zeros(tile, y.dtype), bounds))[0]

    def margins(self, y: Array, tile: int) -> Array:
        """Returns y with the zeros around it that the sums need."""
        return window(y, -self.size - tile, y.shape[-1] + 2 * self.size + 3 * tile)

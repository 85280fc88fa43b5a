"""Long direct sums, a tile at a time, which skip the chunks and the terms that do not matter."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._kernels import loops
from jaxseries._kernels.certify import Estimate
from jaxseries._kernels.direct import add_span, add_sums
from jaxseries._kernels.loops import Index, entry, jitted, loop, take, take_row
from jaxseries._kernels.plan import Plan
from jaxseries._numbers.arrays import (
    blocks_of,
    finite_part,
    fit,
    indices,
    magnitude,
    reverse,
    round_up,
    window,
)

EVERY = 2**20  # More chunks than any sum has.
_WORD = 32
_RUN = 16  # How many chunks of a sparse x are added together.


@functools.partial(jax.jit, static_argnums=1, inline=True)
def sizes(x: Array, chunk: int) -> tuple[Array, ...]:
    """Returns the largest magnitude in each chunk of x, and the sum of the magnitudes."""
    values = magnitude(blocks_of(x, chunk))
    return loops.reduce_each((values, loops.larger), (values, lax.add))


def _bits(chunks: int) -> int:
    """A chunk's place is its index, and above so many bits its row."""
    return max(chunks, _RUN).bit_length()


class Taps(NamedTuple):
    """The rows of x, with what is known of them."""

    x: Array
    weights: Any = None  # The sum of the magnitudes in each chunk.
    words: Any = None  # A bit for each term that is not zero in some row.
    live: Any = None  # How many those are, if it pays to visit them one by one, and otherwise 0.
    peaked: Any = False  # Whether one chunk has much of the weight.

    @classmethod
    def of(cls, x: Array, chunk: int, sparse: int) -> "Taps":
        """It pays if, in the chunks that have any term, fewer than one in `sparse` is there."""
        weights = sizes(x, chunk)[1]
        if not sparse:
            return cls(x, weights)
        bits = blocks_of((x != 0).any(0), _WORD).astype(np.uint32)
        words = loops.reduce_last(bits << np.arange(_WORD, dtype=np.uint32), lax.bitwise_or)
        room = jnp.repeat(jnp.where((weights > 0).any(0), np.int32(_WORD), 0), chunk // _WORD)
        live, room = loops.reduce_each(
            (lax.population_count(words).astype(np.int32), lax.add), (room, lax.add)
        )
        live = jnp.where(live * np.float32(sparse) < room, live, 0)
        most, total = loops.reduce_each((weights.ravel(), loops.larger), (weights.ravel(), lax.add))
        return cls(x, weights, words, live, 8 * most > total)


@dataclasses.dataclass(frozen=True)
class Sums:
    """The layout of `sum_r sum_i x[r, i] y[r, k - i]`, computed for one tile of k at a time.

    Attributes:
      terms: the lengths of x and y.
      chunk: how many terms are added or skipped together, or 0 if none are skipped.
      span: how many terms are added in one step.
      margin: how many zeros y must have before it, and after it unless no output needs them.
      slack: how many zeros the peaks of y's chunks must have on each side.
    """

    terms: tuple[int, int]
    tile: int
    plan: Plan
    chunk: int
    span: int
    margin: int
    slack: int

    @classmethod
    def of(
        cls, x: Array, terms: int, tile: int, skips: bool, plan: Plan, tilts: bool = False
    ) -> tuple["Sums", Taps]:
        """Returns the layout for a y of so many `terms`, and x prepared for it."""
        m = x.shape[-1]
        chunk, span = plan.chunk_for(m, tile, tilts) if skips else (0, plan.span_for(m, tile))
        x = fit(x, round_up(m, chunk or span))
        slack = chunk and x.shape[-1] // chunk + 2
        margin = tile + (chunk or (span if plan.cheap_loops else x.shape[-1])) + _WORD * tilts
        layout = cls((m, terms), tile, plan, chunk, span, margin, slack)
        sparse = plan.sparse if tilts and chunk % _WORD == 0 else 0
        return layout, Taps.of(x, chunk, sparse) if chunk else Taps(x)

    def __call__(
        self,
        taps: Taps,
        y: Array,
        peaks: Any,
        start: Index,
        rows: Index,
        estimate: Estimate | None = None,
        chunks: Index = EVERY,
    ) -> Array:
        """Returns the tile at `start`, a multiple of its length, for so many rows and chunks of x.

        With no rows it does no work, even in vmap. It keeps the values of an estimate if the first
        terms already show that they are certified.
        """
        zeros = lax.full([self.tile], 0, y.dtype)
        if not self.chunk:
            return loop(0, rows, lambda r, sums: self._add(sums, r, taps.x, y, start), zeros)
        # Shared, so that the loop around it does not become one large kernel for each caller.
        significant = jitted(Sums._significant, self.plan, "self")
        return significant(self, taps, y, peaks, estimate, start, rows, chunks)

    def _add(self, total: Array, row: Index, x: Array, y: Array, start: Index) -> Array:
        """Adds all the terms of x: if loops are cheap, only those that meet y."""
        span = self.span
        spans: tuple[Any, ...] = 0, x.shape[-1] // span, span
        if self.plan.cheap_loops:
            low = lax.max(start - self.terms[1] + 1, 0)
            high = lax.min(start + self.tile, self.terms[0])
            spans = lax.div(low, span), lax.div(high + span - 1, span), span
        return add_sums(total, row, x, y, start + self.margin, spans, self.plan)

    def _chunk(self, taps: Taps, y: Array, start: Array, best: Array, chunks: Array) -> Array:
        """Returns the sums over a chunk of one row or, if x is sparse, over its run of chunks."""
        count, chunk, span = taps.weights.shape[-1], self.chunk, self.span

        def place() -> tuple[Array, Array]:
            """Each loop works this out anew, which saves a kernel."""
            return best >> _bits(count), jnp.minimum(best & (2 ** _bits(count) - 1), count - 1)

        def add_dense(i: Index, total: Array) -> Array:
            row, first = place()
            lag = first * chunk + i * span
            return add_span(total, row, taps.x, y, start + self.margin, lag, span, self.plan)

        def add_word(i: Array, total: Array) -> Array:
            def word() -> Array:
                return lax.div((place()[1] & -_RUN) * chunk, _WORD) + i

            def add_term(state: tuple[Array, Array]) -> tuple[Array, Array]:
                bits, total = state
                row, lag = place()[0], lax.population_count(~bits & (bits - 1)).astype(i.dtype)
                lag += word() * _WORD
                recent = take_row(y, row, start + self.margin - lag, self.tile)
                return bits & (bits - 1), total + entry(taps.x, row, lag) * recent

            lag = word() * _WORD
            meets = (lag > start - self.terms[1] - _WORD) & (lag < start + self.tile)
            meets &= lag < jnp.minimum(chunks, count) * chunk
            bits = jnp.where(meets, entry(taps.words, word()), 0)
            return lax.while_loop(lambda state: state[0] != 0, add_term, (bits, total))[1]

        zeros = lax.full([self.tile], 0, y.dtype)
        if taps.live is None:
            return loop(0, chunk // span, add_dense, zeros)
        total = loop(0, (taps.live == 0) * (chunk // span), add_dense, zeros)
        return loop(0, (taps.live > 0) * (_RUN * chunk // _WORD), add_word, total)

    def _significant(
        self, taps: Taps, y: Array, peaks: Array, estimate: Estimate | None, *where: Array
    ) -> Array:
        """Adds the largest chunks, until the rest is roundoff or the estimate is certified."""
        (start, rows, chunks), count, chunk = where, taps.weights.shape[-1], self.chunk
        # A chunk of x meets two chunks of y.
        end, zeros = start + self.tile - 1, lax.full([self.tile], 0, y.dtype)
        met = reverse(take(peaks, lax.div(end, chunk) + 2, count + 1))
        bounds = taps.weights * lax.max(fit(met, count), window(met, 1, count))
        wanted = (indices(bounds, -2) < rows) & (indices(bounds) < chunks)
        bounds = jnp.where((bounds > 0) & wanted, bounds, 0)
        # Far inside the promise, and about the rounding of the terms that are added.
        roundoff = 16 * jnp.finfo(y.dtype).eps

        def whole(total: Array, bounds: Array) -> Array:
            return ~(loops.reduce_last(bounds.ravel(), lax.add) > roundoff * magnitude(total))

        def matters(state: tuple[Array, Array, Any]) -> Array:
            wanted = ~whole(*state[:2]) & (True if estimate is None else state[2] > 0)
            return loops.reduce_last(wanted, lax.bitwise_or)

        def add_largest(state: tuple[Array, Array, Any]) -> tuple[Array, Array, Any]:
            total, bounds, need = state
            row, column = (indices(bounds, axis).astype(end.dtype) for axis in (-2, -1))
            places = (row << _bits(count)) + column
            best = loops.best_of(bounds.ravel(), places.ravel(), 0)[1]
            part = self._chunk(taps, y, start, best, chunks)
            # Choosing each sparse chunk would take longer than adding it.
            run = 1 if taps.live is None else jnp.where(taps.live > 0, _RUN, 1)
            done = (places ^ best) < run
            need = None if need is None else need - finite_part(magnitude(part))
            return total + part, jnp.where(done, 0, bounds), need

        if estimate is None:
            return lax.while_loop(matters, add_largest, (zeros, bounds, None))[0]
        # The chunks hold the very terms of the values, which must not count twice.
        need = estimate.need + magnitude(finite_part(estimate.values))
        need = jnp.where(estimate.need > 0, need, 0)
        total, bounds, _ = lax.while_loop(matters, add_largest, (zeros, bounds, need))
        return jnp.where(whole(total, bounds), total, estimate.values)


def laid_out(
    x: Array, y: Array, start: int, tile: int, skips: bool, plan: Plan, tilts: bool = False
) -> tuple[Sums, Taps, Array, Any, int]:
    """Returns the layout for a product of finite parts, and its arguments for the first tile."""
    sums, prepared = Sums.of(finite_part(x), y.shape[-1], tile, skips, plan, tilts)
    delay, peaks = -start % (sums.chunk or 1), None
    terms = y.shape[-1] + delay
    padded = window(finite_part(y), -sums.margin - delay, terms + 2 * sums.margin)
    if sums.chunk:
        peaks = sizes(window(padded, sums.margin, terms), sums.chunk)[0]
        peaks = window(peaks, -sums.slack, peaks.shape[-1] + 2 * sums.slack)
    sums = dataclasses.replace(sums, terms=(x.shape[-1], terms))
    return sums, prepared, padded, peaks, start + delay

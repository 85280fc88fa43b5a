"""Direct sums of a long product, for one *tile* of consecutive outputs at a time.

A long sum is cut into *chunks* of terms. It adds those with the largest bounds first, and skips the
rest once that is below rounding. So a series with a light tail, or with long runs of zeros, costs
far less than the square of its length.
"""

import dataclasses
import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._kernels.fft.certificate import Estimate
from jaxseries._kernels.loops import loop, shared
from jaxseries._kernels.plan.settings import Plan
from jaxseries._kernels.reductions import any_marked, best_of, larger, reduce_each, reduce_last
from jaxseries._kernels.slices import Index, entry, put, take, take_row
from jaxseries._kernels.sums.spans import SpanTerms, span_for
from jaxseries._numbers.arrays import (
    blocks_of,
    finite_part,
    fit,
    indices,
    magnitude,
    reverse,
    window,
)
from jaxseries._numbers.lengths import ceil_div, next_power_of_two, previous_power_of_two, round_up

ALL_CHUNKS = 2**20  # More chunks than any sum has.
_WORD = 32  # The bits in one word of `Taps.words`.
_SPARSE_RUN = 16  # How many chunks of a sparse x are added together.


def skips_chunks(terms: int, others: int, outputs: int, plan: Plan) -> bool:
    """Says whether operands of these lengths are long enough to look for chunks to skip."""
    least = terms if plan.device.cheap_loops else min(terms, outputs)
    return least > plan.sums.chunk and max(terms, others) > 2 * plan.fft.max_direct_length


def tries_bells(terms: int, plan: Plan) -> bool:
    """Says whether a sum of so many terms that is not certified tries `bells` first."""
    return plan.device.rows_in_turn and terms > plan.sums.max_terms_without_bells


def tile_for(outputs: int, skips: bool, plan: Plan) -> int:
    """Returns the tile of a product with this many outputs."""
    sums = plan.sums
    if not plan.device.cheap_loops:
        # A tile meets a chunk of its own size in one step.
        fitting = previous_power_of_two(plan.device.step_entries ** (2 / 3) / 2)
        return min(fitting, outputs) if skips else outputs
    for_matmul = sums.matmul_chunk // 4 if outputs > sums.max_terms_without_matmul else 0
    tile = max(sums.tile, for_matmul)
    if skips:
        return tile
    return round_up(ceil_div(outputs, ceil_div(outputs, tile)), min(sums.span, 16))


def tile_for_bells(terms: int, plan: Plan) -> int:
    """Returns the tile of a product that `tries_bells`. Matrix products need a wider one."""
    chunk, span = _chunk_and_span(terms, plan.sums.tile, True, plan)
    return max(plan.sums.tile, chunk // 4) if span == chunk else plan.sums.tile


def _chunk_and_span(terms: int, tile: int, bells: bool, plan: Plan) -> tuple[int, int]:
    sums = plan.sums
    if not plan.device.cheap_loops:
        chunk = round_up(span_for(terms, tile, plan), tile)
        return chunk, math.gcd(chunk, span_for(chunk, tile, plan))
    # Choosing a chunk takes a step for each one, so they grow as the root of the length.
    least = max(sums.chunk, 2 * math.isqrt(terms))
    if bells:
        chunk = tile * next_power_of_two(least / tile)
        return chunk, chunk if chunk >= sums.matmul_chunk else min(sums.span, chunk)
    by_matmul = terms > sums.max_terms_without_matmul
    chunk = round_up(min(max(least, sums.matmul_chunk * by_matmul), terms), tile)
    return chunk, chunk if by_matmul else min(sums.span, chunk)


@functools.partial(jax.jit, static_argnums=1, inline=True)
def peaks_and_weights(x: Array, chunk: int) -> tuple[Array, ...]:
    """Returns the largest magnitude in each chunk of x, and the sum of the magnitudes."""
    values = magnitude(blocks_of(x, chunk))
    return reduce_each((values, larger), (values, lax.add))


class Support(NamedTuple):
    """Where the terms of a long x lie.

    Attributes:
      words: a bit for each term that is not zero in some row.
      terms: how many those are, if it pays to visit them one by one, and otherwise 0.
      peaked: whether one chunk has much of the weight.
    """

    words: Array
    terms: Array
    peaked: Array

    @classmethod
    def of(cls, x: Array, weights: Array, chunk: int, sparsity: int) -> "Support":
        """It pays if, in the chunks that have any term, fewer than one in `sparsity` is there."""
        bits = blocks_of((x != 0).any(0), _WORD).astype(np.uint32)
        words = reduce_last(bits << np.arange(_WORD, dtype=np.uint32), lax.bitwise_or)
        room = jnp.repeat(jnp.where((weights > 0).any(0), np.int32(_WORD), 0), chunk // _WORD)
        terms = lax.population_count(words).astype(np.int32)
        count, room = reduce_each((terms, lax.add), (room, lax.add))
        most, total = reduce_each((weights.ravel(), larger), (weights.ravel(), lax.add))
        return cls(
            words, jnp.where(count * np.float32(sparsity) < room, count, 0), 8 * most > total
        )


class Taps(NamedTuple):
    """The rows of x. If chunks are skipped, it has the sum of the magnitudes in each."""

    x: Array
    weights: Array
    support: Support | None


class Signal(NamedTuple):
    """The rows of y, after a margin of zeros. If chunks are skipped, it has each one's peak."""

    y: Array
    peaks: Array


@dataclasses.dataclass(frozen=True)
class TileSums:
    """The layout of `sum_r sum_i x[r, i] y[r, k - i]`, for one tile of k at a time.

    Attributes:
      x_terms: the length of x.
      y_terms: the length of y.
      tile: how many outputs are summed together.
      chunk: how many terms are added or skipped together, or 0 if none are skipped.
      span: how many terms are added in one step.
      margin: how many zeros y must have before it, and after it unless no output needs them.
      peak_margin: how many zeros the peaks of y's chunks must have on each side.
      plan: of the kernel.
    """

    x_terms: int
    y_terms: int
    tile: int
    chunk: int
    span: int
    margin: int
    peak_margin: int
    plan: Plan

    @classmethod
    def of(
        cls, x: Array, y_terms: int, tile: int, skips: bool, plan: Plan, bells: bool = False
    ) -> tuple["TileSums", Taps]:
        """Returns the layout, and x prepared for it."""
        x_terms = x.shape[-1]
        if skips:
            chunk, span = _chunk_and_span(x_terms, tile, bells, plan)
        else:
            chunk, span = 0, span_for(x_terms, tile, plan)
        x = fit(x, round_up(x_terms, chunk or span))
        # A step reads so far before the first term that meets y.
        reach = chunk or (span if plan.device.cheap_loops else x.shape[-1])
        margin, peak_margin = tile + reach + _WORD * bells, chunk and x.shape[-1] // chunk + 2
        layout = cls(x_terms, y_terms, tile, chunk, span, margin, peak_margin, plan)
        weights = peaks_and_weights(x, chunk)[1] if chunk else x.real[:, :0]
        sparse = bells and plan.sums.sparsity and chunk % _WORD == 0
        support = Support.of(x, weights, chunk, plan.sums.sparsity) if sparse else None
        return layout, Taps(x, weights, support)

    def empty_signal(self, rows: int, length: int, dtype: np.dtype) -> Signal:
        """Returns zeros, for a y that is written a tile at a time."""
        chunks = self.chunk and ceil_div(length, self.chunk) + self.peak_margin
        peaks = lax.full((rows, chunks), 0, jnp.finfo(dtype).dtype)
        return Signal(lax.full((rows, self.margin + length), 0, dtype), peaks)

    def with_tile(self, signal: Signal, values: Array, start: Array) -> Signal:
        """Writes the tile of y at `start`."""
        y, peaks = put(signal.y, values, self.margin + start), signal.peaks
        if self.chunk:
            place = lax.div(start, self.chunk) + self.peak_margin
            peak = lax.max(take(peaks, place, 1), peaks_and_weights(values, self.tile)[0])
            peaks = put(peaks, peak, place)
        return Signal(y, peaks)

    def __call__(
        self,
        taps: Taps,
        signal: Signal,
        start: Index,
        rows: Index,
        estimate: Estimate | None = None,
        chunks: Index = ALL_CHUNKS,
    ) -> Array:
        """Returns the sums of a tile.

        Args:
          taps: x.
          signal: y.
          start: the first output, a multiple of the tile.
          rows: how many rows of x and y count. With none it does no work, even under `vmap`.
          estimate: its values are kept if the first chunks already show that they are certified.
          chunks: how many of x's first chunks count.
        """
        if self.chunk:
            # Shared, so that the loop around it does not become one large kernel for each caller.
            by_chunks = shared(TileSums._largest_chunks_first, self.plan, "self")
            return by_chunks(self, taps, signal, estimate, start, rows, chunks)
        first: Index = 0
        last: Index = taps.x.shape[-1] // self.span
        if self.plan.device.cheap_loops:  # Only the terms that meet y.
            first = lax.div(lax.max(start - self.y_terms + 1, 0), self.span)
            last = lax.div(lax.min(start + self.tile, self.x_terms) + self.span - 1, self.span)

        def add_row(row: Index, total: Array) -> Array:
            terms = SpanTerms(taps.x, signal.y, row, start + self.margin, self.span)
            return terms.add_spans(total, first, last, self.plan)

        return loop(0, rows, add_row, lax.full([self.tile], 0, signal.y.dtype))

    def _largest_chunks_first(
        self,
        taps: Taps,
        signal: Signal,
        estimate: Estimate | None,
        start: Array,
        rows: Array,
        chunks: Array,
    ) -> Array:
        """Adds chunks until the rest is below rounding, or the estimate is certified."""
        count, end = taps.weights.shape[-1], start + self.tile - 1
        # A chunk of x meets two chunks of y.
        met = reverse(take(signal.peaks, lax.div(end, self.chunk) + 2, count + 1))
        bounds = taps.weights * lax.max(fit(met, count), window(met, 1, count))
        wanted = (indices(bounds, -2) < rows) & (indices(bounds) < chunks)
        bounds = jnp.where((bounds > 0) & wanted, bounds, 0)
        # Far inside the promise, and about the rounding of the terms that are added.
        roundoff = 16 * jnp.finfo(signal.y.dtype).eps

        def is_complete(state: _Progress) -> Array:
            rest = reduce_last(state.bounds.ravel(), lax.add)
            return ~(rest > roundoff * magnitude(state.total))

        def goes_on(state: _Progress) -> Array:
            uncertified = True if state.shortfall is None else state.shortfall > 0
            return any_marked(~is_complete(state) & uncertified)

        def add_largest(state: _Progress) -> _Progress:
            total, bounds, shortfall = state
            row, column = (indices(bounds, axis).astype(end.dtype) for axis in (-2, -1))
            places = (row << _chunk_bits(count)) + column
            best = best_of(bounds.ravel(), places.ravel(), 0)[1]
            part = self._chunk_sums(taps, signal.y, start, best, chunks)
            # Choosing each sparse chunk would take longer than adding it.
            run = 1 if taps.support is None else jnp.where(taps.support.terms > 0, _SPARSE_RUN, 1)
            shortfall = None if shortfall is None else shortfall - finite_part(magnitude(part))
            return _Progress(total + part, jnp.where((places ^ best) < run, 0, bounds), shortfall)

        zeros = lax.full([self.tile], 0, signal.y.dtype)
        if estimate is None:
            return lax.while_loop(goes_on, add_largest, _Progress(zeros, bounds, None)).total
        # The chunks hold the very terms of the estimate's values, which must not count twice.
        shortfall = estimate.shortfall + magnitude(finite_part(estimate.values))
        shortfall = jnp.where(estimate.shortfall > 0, shortfall, 0)
        done = lax.while_loop(goes_on, add_largest, _Progress(zeros, bounds, shortfall))
        return jnp.where(is_complete(done), done.total, estimate.values)

    def _chunk_sums(self, taps: Taps, y: Array, start: Array, place: Array, chunks: Array) -> Array:
        """Returns the sums over the chunk at this place or, if x is sparse, over its run."""
        count, chunk, span = taps.weights.shape[-1], self.chunk, self.span

        def row_and_chunk() -> tuple[Array, Array]:
            """Each loop works this out anew, which saves a kernel."""
            bits = _chunk_bits(count)
            return place >> bits, jnp.minimum(place & (2**bits - 1), count - 1)

        def add_span(i: Index, total: Array) -> Array:
            row, first = row_and_chunk()
            terms = SpanTerms(taps.x, y, row, start + self.margin, span)
            return terms.add_span(total, first * chunk + i * span, self.plan)

        zeros, support = lax.full([self.tile], 0, y.dtype), taps.support
        if support is None:
            return loop(0, chunk // span, add_span, zeros)

        def add_word(i: Array, total: Array) -> Array:
            """Adds the terms of one word of the support, from its lowest bit up."""

            def word() -> Array:
                return lax.div((row_and_chunk()[1] & -_SPARSE_RUN) * chunk, _WORD) + i

            def add_term(state: tuple[Array, Array]) -> tuple[Array, Array]:
                bits, total = state
                lowest = lax.population_count(~bits & (bits - 1)).astype(i.dtype)
                row, lag = row_and_chunk()[0], lowest + word() * _WORD
                recent = take_row(y, row, start + self.margin - lag, self.tile)
                return bits & (bits - 1), total + entry(taps.x, row, lag) * recent

            lag = word() * _WORD
            meets = (lag > start - self.y_terms - _WORD) & (lag < start + self.tile)
            meets &= lag < jnp.minimum(chunks, count) * chunk
            bits = jnp.where(meets, entry(support.words, word()), 0)
            return lax.while_loop(lambda state: state[0] != 0, add_term, (bits, total))[1]

        # One of these two loops takes no step.
        total = loop(0, (support.terms == 0) * (chunk // span), add_span, zeros)
        return loop(0, (support.terms > 0) * (_SPARSE_RUN * chunk // _WORD), add_word, total)


class _Progress(NamedTuple):
    """A tile's sums so far, a bound on each chunk that is left, and any estimate's shortfall."""

    total: Array
    bounds: Array
    shortfall: Array | None


def _chunk_bits(chunks: int) -> int:
    """A chunk's *place* is one integer: its index in so many bits, and above those its row."""
    return max(chunks, _SPARSE_RUN).bit_length()


class TiledProduct(NamedTuple):
    """A product of finite parts, laid out for `TileSums`. Its first output is at `start` there."""

    sums: TileSums
    taps: Taps
    signal: Signal
    start: int

    @classmethod
    def of(
        cls, x: Array, y: Array, start: int, tile: int, skips: bool, plan: Plan, bells: bool = False
    ) -> "TiledProduct":
        """Lays out the sum over rows of x y, from the output `start` on."""
        sums, taps = TileSums.of(finite_part(x), y.shape[-1], tile, skips, plan, bells)
        delay = -start % (sums.chunk or 1)  # It puts the first output at the start of a chunk.
        sums = dataclasses.replace(sums, y_terms=y.shape[-1] + delay)
        padded = window(finite_part(y), -sums.margin - delay, sums.y_terms + 2 * sums.margin)
        peaks = y.real[:, :0]
        if sums.chunk:
            peaks = peaks_and_weights(window(padded, sums.margin, sums.y_terms), sums.chunk)[0]
            peaks = window(peaks, -sums.peak_margin, peaks.shape[-1] + 2 * sums.peak_margin)
        return cls(sums, taps, Signal(padded, peaks), start + delay)

    def tile(self, offset: Index, estimate: Estimate | None = None) -> Array:
        """Returns the tile at this offset from the first output."""
        return self.sums(self.taps, self.signal, self.start + offset, len(self.taps.x), estimate)

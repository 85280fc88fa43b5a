"""Sums of a curved envelope, such as a bell, by FFTs of small blocks.

No one tilt flattens a bell. But within a few small blocks a smooth envelope is nearly geometric, so
each block of outputs gets the tilt that flattens it there (van der Hoeven, "Making fast
multiplication of polynomials numerically stable"). Only the pairs of blocks that matter are added,
and a spectrum is kept for as long as its tilt serves.

The blocks are the chunks of a `TileSums`. A tilt is given by its *rise*: the log of the growth that
it takes out of one block.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._kernels.fft.blocks import BlockTransform
from jaxseries._kernels.fft.certificate import NORMS, Certifier
from jaxseries._kernels.loops import loop
from jaxseries._kernels.reductions import larger, reduce_each, reduce_last
from jaxseries._kernels.slices import Index, entry, put_entry, take, take_row
from jaxseries._kernels.sums.tiles import Signal, Taps, TileSums
from jaxseries._numbers.arrays import indices, reverse
from jaxseries._numbers.lengths import ceil_div

# An FFT's error may exceed eps by e^5 in float32, and by e^11 in float64, before it breaks the
# promise. A rise that is off by this much uses up part of that margin, and is still kept.
_RISE_TOLERANCE = {32: 1, 64: 4}


def is_worthwhile(failures: Array, outputs: int, taps: Taps) -> Array:
    """Says whether so many uncertified sums among so many outputs call for these FFTs.

    A few are where signs cancel. Direct sums soon certify those, unless they cancel within the one
    chunk that counts. And a product of spectra takes as long as eight terms of a sparse sum.
    """
    if taps.support is None:
        return failures > outputs // 32
    _, terms, peaked = taps.support
    many = failures > jnp.where(peaked, 0, outputs // 32)
    return many & ((terms == 0) | (terms >= 8 * taps.weights.shape[-1]))


class Cache(NamedTuple):
    """What is kept from one block of outputs to the next.

    Attributes:
      spectra: for each row, x's blocks and then y's.
      norms: their `packed_norms`, and after those the rise of each spectrum, or NaN if it has none.
      sums: of the last block of outputs, and what its diagonal adds to the next.
      shortfalls: of the same two.
      rise: of the last diagonal.
      block: the first block of outputs that is still to do.
    """

    spectra: Array
    norms: Array
    sums: Array
    shortfalls: Array
    rise: Array
    block: Array


class _Choice(NamedTuple):
    """The rise for a diagonal, which blocks of x matter on it, and a bound for each other one."""

    rise: Array
    matters: Array
    dropped: Array


def _rough_log(x: Array) -> Array:
    """Returns log(x) to within 0.06, plus a constant that makes it positive, or -inf for 0."""
    info = np.finfo(x.dtype)
    bits = lax.bitcast_convert_type(x, f"int{info.bits}").astype(x.dtype)
    return jnp.where(x > 0, bits * (math.log(2) / 2**info.nmant), -np.inf)


class BellSums:
    """The sums of a layout over x's chunks from the `first` on, for one row or two.

    Attributes:
      size: the length of a block.
      empty: the cache before the first block.
    """

    def __init__(self, layout: TileSums, taps: Taps, first: int):
        self._layout, self._taps, self._first, self.size = layout, taps, first, layout.chunk
        rows, self._x_blocks = taps.weights.shape
        self._blocks = self._x_blocks + ceil_div(layout.y_terms, self.size)
        dtype, real = taps.x.dtype, taps.weights.dtype
        self.empty = Cache(
            spectra=BlockTransform(self.size, dtype, layout.plan).zeros(rows, self._blocks),
            norms=lax.full((rows, self._blocks, NORMS + 1), np.nan, real),
            sums=lax.full((2, self.size), 0, dtype),
            shortfalls=lax.full((2, self.size), 0, real),
            rise=lax.full((), 0, real),
            block=lax.full((), 0, int),
        )

    def advance(self, cache: Cache, signal: Signal, block: Array, rows: Index) -> Cache:
        """Returns a cache whose first sums and shortfall are this block's. Blocks come in order."""

        def step(cache: Cache) -> Cache:
            # A block needs its own diagonal, and the overlap from the one before.
            return self._add_diagonal(cache, signal, lax.max(cache.block, block - 1), rows)

        return lax.while_loop(lambda cache: cache.block <= block, step, cache)

    def _add_diagonal(self, cache: Cache, signal: Signal, diagonal: Array, rows: Index) -> Cache:
        size, count, plan, dtype = self.size, self._x_blocks, self._layout.plan, signal.y.dtype
        choice = self._choose(cache.rise, signal.peaks, diagonal, rows)
        certifier = Certifier.of(choice.rise / size, size, dtype, plan)
        transform = BlockTransform(size, dtype, plan, certifier)
        spectra, norms = self._renewed(cache, transform, choice, signal.y, diagonal)

        def add_if_it_matters(i: Array, total: Array) -> Array:
            def add(_: Array, total: Array) -> Array:
                row = (i >= count).astype(i.dtype)
                places = i - row * count, diagonal + count - (i - row * count)
                return total + transform.times(*(entry(spectra, row, k) for k in places))

            return loop(0, entry(choice.matters.ravel(), i).astype(i.dtype), add, total)

        halves = transform.backward(
            loop(0, choice.matters.size, add_if_it_matters, transform.zeros())
        )

        # The blocks of y that meet x's, and one before them.
        blocks = diagonal - jnp.arange(count + 1)
        met = jnp.take(norms, count + blocks, 1, mode="clip")
        met = jnp.where((met[..., NORMS:] == choice.rise) & (blocks >= 0)[:, None], met, 0)
        sides = norms[:, :count], met[:, :-1], met[:, 1:]
        x, y, before_y = (v[..., :NORMS].reshape(-1, NORMS) for v in sides)
        bounds = transform.bounds(x, y, before_y, choice.matters.ravel(), choice.dropped.ravel())

        def overlapped(old: Array, new: tuple[Array, Array]) -> Array:
            return jnp.stack([new[0] + old[1], new[1]])

        sums = overlapped(cache.sums, halves)
        shortfalls = overlapped(cache.shortfalls, transform.shortfalls(bounds))
        return Cache(spectra, norms, sums, shortfalls, choice.rise, diagonal + 1)

    def _choose(self, rise: Array, peaks: Array, diagonal: Array, rows: Index) -> _Choice:
        """Keeps the last rise, unless the largest terms now grow at another rate."""
        count, weights = self._x_blocks, self._taps.weights
        met = reverse(take(peaks, diagonal + (self._layout.peak_margin - count), count + 1))
        counts = (indices(weights, -2) < rows) & (indices(weights) >= self._first)
        weights = jnp.where(counts, weights, 0)
        now, before = (_rough_log(weights) + _rough_log(v) for v in (met[:, :-1], met[:, 1:]))
        top, last_top = reduce_each((now.ravel(), larger), (before.ravel(), larger))
        slope = jnp.where((top > 0) & (last_top > 0), top - last_top, rise)
        # The top pair's bound is for a whole chunk, and a long tail has many pairs to drop.
        roundoff = 16 * float(np.finfo(top.dtype).eps) / (count * self.size)
        matters = now > top - 2 * abs(slope) + math.log(roundoff)
        drift, tolerance = slope - rise, _RISE_TOLERANCE[np.finfo(top.dtype).bits]
        # Where the slope drifts slowly, a rise that runs ahead of it serves twice as long.
        ahead = jnp.where(abs(drift) < 2 * tolerance, lax.sign(drift) * tolerance, 0)
        rise = jnp.where(abs(drift) > tolerance, slope + ahead, rise)
        dropped = jnp.where(matters, 0, weights * met[:, :-1])
        rise, matters = lax.optimization_barrier((rise, matters))  # Each is computed once.
        return _Choice(rise, matters, dropped)

    def _renewed(
        self, cache: Cache, transform: BlockTransform, choice: _Choice, y: Array, diagonal: Array
    ) -> tuple[Array, Array]:
        """Returns the spectra and their norms, once all those that matter have the chosen rise."""
        count, width, size = self._x_blocks, self._blocks, self.size

        def next_job(norms: Array) -> Array:
            """Returns 1 more than the flat index of a spectrum that needs renewing, or 0."""
            row, place = (lax.broadcasted_iota(diagonal.dtype, norms.shape[:2], a) for a in (0, 1))
            x_block = jnp.where(place < count, place, diagonal + count - place)
            wanted = jnp.take_along_axis(
                choice.matters,
                x_block,
                1,
                mode="fill",
                fill_value=False,
                wrap_negative_indices=False,
            )
            stale = wanted & (norms[..., NORMS] != choice.rise)
            return reduce_last(jnp.where(stale, 1 + place + width * row, 0).ravel(), lax.max)

        def renew(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            job, spectra, norms = state
            row, place = lax.div(job - 1, width), lax.rem(job - 1, width)
            of_x = take_row(self._taps.x, row, lax.min(place, count - 1) * size, size)
            of_y = take_row(y, row, self._layout.margin + lax.max(place - count, 0) * size, size)
            new = transform.forward(lax.select(place < count, of_x, of_y))
            norms = put_entry(norms, jnp.append(new.norms, choice.rise), row, place)
            return next_job(norms), put_entry(spectra, new.values, row, place), norms

        start = next_job(cache.norms), cache.spectra, cache.norms
        return lax.while_loop(lambda state: state[0] > 0, renew, start)[1:]

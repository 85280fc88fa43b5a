"""Sums of a curved envelope, such as a bell, by FFTs of small blocks.

Within a few small blocks a smooth envelope is nearly geometric, so each block of outputs gets the
substitution z -> rz that flattens it there (van der Hoeven, "Making fast multiplication of
polynomials numerically stable"). Only the pairs of blocks that matter are added, and a spectrum is
kept for as long as its substitution serves.
"""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._kernels.chunks import Sums, Taps
from jaxseries._kernels.loops import (
    Index,
    entry,
    larger,
    loop,
    put_entry,
    reduce_each,
    reduce_last,
    take,
    take_row,
)
from jaxseries._kernels.spectral import Transform, certificate
from jaxseries._numbers.arrays import ceil_div, indices, reverse

# How many e-folds a tilt may be off across one block. The promise leaves 5, and 11.
_SLACK = {32: 1, 64: 4}


def pays(failures: Array, outputs: int, taps: Taps) -> Array:
    """Says whether so many failures among so many outputs call for these FFTs.

    A few are where signs cancel, and direct sums soon vouch for them, unless they cancel within
    the one chunk that counts. A product of spectra takes as long as eight terms of a sparse sum.
    """
    many = failures > jnp.where(taps.peaked, 0, outputs // 32)
    if taps.live is None:
        return many
    return many & ((taps.live == 0) | (taps.live >= 8 * taps.weights.shape[-1]))


class Cache(NamedTuple):
    """What is kept between blocks. The first two have x's blocks, then y's, for each row."""

    spectra: Array
    measures: Array  # And last, the spectrum's tilt: NaN if there is none.
    sums: Array  # Of the last block of outputs, and what its products add to the next.
    shortfalls: Array  # The same.
    rise: Array  # The tilt, in e-folds across a block.
    block: Array  # The first block of outputs that is still to do.


def _height(x: Array) -> Array:
    """Returns log(x) to within 0.06, plus a constant that makes it positive, or -inf for 0."""
    info = np.finfo(x.dtype)
    bits = lax.bitcast_convert_type(x, f"int{info.bits}").astype(x.dtype)
    return jnp.where(x > 0, bits * (math.log(2) / 2**info.nmant), -np.inf)


class Tilted:
    """Takes the sums of a layout from its chunk `first` on, with its chunks as blocks.

    There is one row, or two.
    """

    def __init__(self, layout: Sums, taps: Taps, first: int):
        self._layout, self._first, self._x, self._weights = layout, first, taps.x, taps.weights
        (rows, self._count), size, dtype = self._weights.shape, layout.chunk, self._x.dtype
        self._width, real = self._count + ceil_div(layout.terms[1], size), self._weights.dtype
        self.size = size
        self.blank = Cache(
            Transform(size, dtype, layout.plan, None).zeros(rows, self._width),
            jnp.full((rows, self._width, 5), np.nan, real),
            jnp.zeros((2, size), dtype),
            jnp.zeros((2, size), real),
            jnp.zeros((), real),
            lax.full((), 0, int),
        )

    def advance(self, cache: Cache, y: Array, peaks: Array, block: Array, rows: Index) -> Cache:
        """Returns a cache whose first sums and shortfall are this block's. Blocks come in order."""

        def step(cache: Cache) -> Cache:
            return self._products(cache, y, peaks, lax.max(cache.block, block - 1), rows)

        return lax.while_loop(lambda cache: cache.block <= block, step, cache)

    def _choose(self, rise: Array, peaks: Array, t: Array, rows: Index) -> tuple[Array, ...]:
        """Returns the tilt for the products that start at block t, which chunks of x matter in
        them, and a bound on the terms of each other one."""
        count, weights = self._count, self._weights
        met = reverse(take(peaks, t + (self._layout.slack - count), count + 1))
        weights = jnp.where(
            (indices(weights, -2) < rows) & (indices(weights) >= self._first), weights, 0
        )
        now, before = (_height(weights) + _height(v) for v in (met[:, :-1], met[:, 1:]))
        top, last = reduce_each((now.ravel(), larger), (before.ravel(), larger))
        slope = jnp.where((top > 0) & (last > 0), top - last, rise)
        # The top pair's bound is for a whole chunk, and a long tail has many pairs to drop.
        roundoff = 16 * float(np.finfo(top.dtype).eps) / (count * self.size)
        matters = now > top - 2 * abs(slope) + math.log(roundoff)
        off, slack = slope - rise, _SLACK[np.finfo(top.dtype).bits]
        # Where the slope drifts, a tilt that runs ahead of it serves twice as long.
        ahead = jnp.where(abs(off) < 2 * slack, lax.sign(off) * slack, 0)
        rise = jnp.where(abs(off) > slack, slope + ahead, rise)
        return rise, matters, jnp.where(matters, 0, weights * met[:, :-1])

    def _products(self, cache: Cache, y: Array, peaks: Array, t: Array, rows: Index) -> Cache:
        """Adds the products of blocks that start at block t."""
        layout, count, size, width = self._layout, self._count, self._layout.chunk, self._width
        rise, matters, rest = self._choose(cache.rise, peaks, t, rows)
        rise, matters = lax.optimization_barrier((rise, matters))  # Each is computed once.
        cert = certificate(rise / size, size, y.dtype, layout.plan)
        transform = Transform(size, y.dtype, layout.plan, cert)

        def stale(measures: Array) -> Array:
            """Returns 1 more than the place of a spectrum that is needed and not there, or 0."""
            place = lax.broadcasted_iota(t.dtype, measures.shape[:2], 1)
            chunk = jnp.where(place < count, place, t + count - place)
            wanted = jnp.take_along_axis(
                matters, chunk, 1, mode="fill", fill_value=False, wrap_negative_indices=False
            )
            flat = 1 + place + width * lax.broadcasted_iota(t.dtype, place.shape, 0)
            return reduce_last(
                jnp.where(wanted & (measures[..., -1] != rise), flat, 0).ravel(), lax.max
            )

        def renew(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            job, spectra, measures = state
            row, place = lax.div(job - 1, width), lax.rem(job - 1, width)
            own = take_row(self._x, row, lax.min(place, count - 1) * size, size)
            other = take_row(y, row, layout.margin + lax.max(place - count, 0) * size, size)
            spectrum, measure = transform.forward(lax.select(place < count, own, other))
            assert measure is not None
            measures = put_entry(measures, jnp.append(measure, rise), row, place)
            return stale(measures), put_entry(spectra, spectrum, row, place), measures

        start = stale(cache.measures), *cache[:2]
        _, spectra, measures = lax.while_loop(lambda state: state[0] > 0, renew, start)

        def pair(i: Array, total: Array) -> Array:
            def add(_: Array, total: Array) -> Array:
                row = (i >= count).astype(i.dtype)
                places = i - row * count, t + count - (i - row * count)
                return total + transform.times(*(entry(spectra, row, k) for k in places))

            return loop(0, entry(matters.ravel(), i).astype(i.dtype), add, total)

        halves = transform.backward(loop(0, matters.size, pair, transform.zeros()))

        # The blocks of y that meet x's, and one before them.
        blocks = t - jnp.arange(count + 1)
        met = jnp.take(measures, count + blocks, 1, mode="clip")
        met = jnp.where((met[..., 4:] == rise) & (blocks >= 0)[:, None], met, 0)
        sides = (v[..., :4].reshape(-1, 4) for v in (measures[:, :count], met[:, :-1], met[:, 1:]))
        assert transform.tilt is not None
        needs = transform.tilt.halves(*transform.tilt.bounds(*sides, matters.ravel(), rest.ravel()))  # type: ignore[call-arg]

        def joined(old: Array, new: Any) -> Array:
            return jnp.stack([new[0] + old[1], new[1]])

        return Cache(
            spectra,
            measures,
            joined(cache.sums, halves),
            joined(cache.shortfalls, needs),
            rise,
            t + 1,
        )

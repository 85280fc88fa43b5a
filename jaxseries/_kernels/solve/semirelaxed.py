"""Solves a long recurrence a tile at a time, as in van der Hoeven's semi-relaxed product.

The taps are split by lag. The *near* ones, shorter than a tile, are left to forward substitution.
So the first taps, which are usually the largest, are in no FFT. The *far* ones go to a few FFT
levels, each of which transforms a finished block of y once. The program has one loop for each
level, whatever the length.

With the method "auto", a tile whose far sums are not certified is solved again with better ones.
With "direct" there are no levels, and all far sums are direct.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxseries._kernels.fft.blocks import BlockTransform
from jaxseries._kernels.fft.certificate import Certifier, Estimate
from jaxseries._kernels.fft.tilt import growth_rate
from jaxseries._kernels.loops import loop, once_if
from jaxseries._kernels.plan.settings import Plan
from jaxseries._kernels.reductions import counts
from jaxseries._kernels.slices import Index, take, take_row
from jaxseries._kernels.solve.equation import Extent, Recurrence, diagonal_at, with_rates
from jaxseries._kernels.solve.forward import Substitution
from jaxseries._kernels.solve.levels import FarSums, Level, Memory, level_sizes
from jaxseries._kernels.sums import bells, combs
from jaxseries._kernels.sums.tiles import ALL_CHUNKS, Signal, TileSums, skips_chunks, tries_bells
from jaxseries._numbers.arrays import fit, magnitude, window
from jaxseries._numbers.lengths import round_up

# The ways to the far sums of a tile, cheapest first. The second is direct too, but for so few
# failures that `sums.bells` is not tried before it.
_BY_LEVELS, _FEW_DIRECTLY, _BY_BELLS, _DIRECTLY = map(np.int32, range(4))


def solve(
    r: Recurrence, extent: Extent, triangle: int, tile: int, method: str, plan: Plan
) -> Array:
    """Solves one row, which has more taps than a tile."""
    return _Solver(r, extent, triangle, tile, method, plan).run()


class _State(NamedTuple):
    """The solve so far.

    Attributes:
      signal: the solution, `with_rates`.
      carry: what the last tile adds to the next one's right sides.
      way: the one that the last tile needed.
      cache: of the `BellSums`, if those are one of the ways.
      memories: of the levels.
    """

    signal: Signal
    carry: Array
    way: ArrayLike
    cache: bells.Cache | None
    memories: tuple[Memory, ...]


# Solves the tile at a degree, given the sums of the levels.
_TileStep = Callable[[_State, Array, FarSums], _State]


class _Solver:
    def __init__(
        self, r: Recurrence, extent: Extent, triangle: int, tile: int, method: str, plan: Plan
    ):
        self._r, self._extent, self._tile, self._plan = r, extent, tile, plan
        self._n, taps, dtype = len(r.rhs), r.taps.shape[-1], r.taps.dtype
        # One window has all near lags, so that a tile hands all its terms on to the next.
        self._near = Substitution(r, extent, triangle, lags=tile, tile=tile, plan=plan)
        sizes = [] if method == "direct" else level_sizes(tile, taps, plan)
        self._certified = method == "auto"

        # To the direct far sums, y looks delayed by a tile. "fft" only needs their layout of y.
        skips = self._certified or (
            method == "direct" and skips_chunks(taps - tile, self._n, self._n, plan)
        )
        by_bells = self._certified and tries_bells(taps, plan)
        far = window(r.taps, tile, taps - tile)
        self._direct, self._far_taps = TileSums.of(far, self._n, tile, skips, plan, by_bells)
        if method == "fft":
            self._direct = dataclasses.replace(self._direct, margin=0)
        # Their first chunk meets terms of y that are not yet solved, and so is left to direct sums.
        self._bells = bells.BellSums(self._direct, self._far_taps, first=1) if by_bells else None

        self._rhs = fit(r.rhs, round_up(self._n, max([tile, *sizes])))

        certifier = None
        if self._certified:
            certifier = Certifier.of(
                growth_rate(r.taps[0], max(tile // 4, 1)), sizes[-1], dtype, plan
            )
            self._zeros = combs.unreached(r.taps, self._rhs, plan)
            self._padded_taps = window(r.taps, -plan.fft.head, taps + tile + 2 * plan.fft.head)
        self._levels = []
        for size, end in itertools.pairwise([*sizes, taps]):
            transform = BlockTransform(size, dtype, plan, certifier)
            self._levels.append(Level(r.taps, extent, transform, end, plan))

    def run(self) -> Array:
        length, tile, dtype = len(self._rhs), self._tile, self._rhs.dtype
        state = _State(
            signal=self._direct.empty_signal(len(self._r.taps), length, dtype),
            carry=lax.full([tile], 0, dtype),
            way=_BY_LEVELS,
            cache=self._bells.empty if self._bells else None,
            memories=tuple(level.empty for level in self._levels),
        )
        if not self._levels:
            state = loop(0, length // tile, lambda i, s: self._directly(s, i * tile), state)
        else:
            state = self._sweep(
                self._carefully if self._certified else self._trustingly, state, 0, length
            )
        return window(state.signal.y[0], self._direct.margin, self._n)

    def _sweep(
        self,
        step: _TileStep,
        state: _State,
        first: Index,
        length: int,
        depth: int = -1,
        above: FarSums | None = None,
    ) -> _State:
        """Solves `length` coefficients by the levels from `depth` down, given those `above`."""
        depth %= len(self._levels)
        level = self._levels[depth]

        def block(index: Index, state: _State) -> _State:
            offset, number = index * level.size, jnp.asarray(first // level.size + index)
            start = jnp.asarray(first + offset)
            far, memory = level.recall(state.memories[depth], number)
            if above:
                far = jax.tree.map(lambda own, v: own + take(v, offset, level.size), far, above)
            if depth:
                state = self._sweep(step, state, start, level.size, depth - 1, far)
            else:
                state = step(state, start, far)
            memory = level.remember(memory, number, state.signal.y, self._direct.margin + start)
            memories = (*state.memories[:depth], memory, *state.memories[depth + 1 :])
            return state._replace(memories=memories)

        count: Index = length // level.size
        if (
            above and self._n % length and self._plan.device.cheap_loops
        ):  # It stops at the end of y.
            count = jnp.minimum(count, lax.div(self._n - first - 1, level.size) + 1)
        return loop(0, count, block, state)

    # The steps for one tile.

    def _solve_tile(self, state: _State, start: Array, far_sums: Array) -> _State:
        tile = self._tile
        if self._certified:
            far_sums = jnp.where(take(self._zeros, start, tile), 0, far_sums)
        out = self._near.run(take(self._rhs, start, tile) + state.carry - far_sums, start)
        solved = with_rates(fit(out, tile), start, len(self._r.taps))
        signal = self._direct.with_tile(state.signal, solved, start)
        return state._replace(signal=signal, carry=window(out, tile, tile))

    def _directly(self, state: _State, start: Array) -> _State:
        return self._solve_tile(state, start, self._direct_sums(state.signal, start))

    def _trustingly(self, state: _State, start: Array, far: FarSums) -> _State:
        return self._solve_tile(state, start, far.sums)

    def _carefully(self, state: _State, start: Array, far: FarSums) -> _State:
        """Solves a tile in the cheapest way that is certified."""

        def attempt(last: tuple[_State, ArrayLike]) -> tuple[_State, ArrayLike]:
            (signal, _, last_way, cache, _), done = last
            way = jnp.asarray(last_way)
            way = way if self._plan.device.rows_in_turn else jnp.where(done, _BY_LEVELS, way)
            before = state._replace(signal=state.signal._replace(y=signal.y), way=way, cache=cache)
            cache, better = self._fall_back(before, start, far)
            new = self._solve_tile(before, start, better.sums)
            if self._bells is None:
                (failures,) = self._failures(new.signal.y, start, far)
            else:
                failures, bell_failures = self._failures(new.signal.y, start, far, better)
            following = jnp.where(failures > 0, _FEW_DIRECTLY, _BY_LEVELS)
            is_sure = way == _FEW_DIRECTLY
            if self._bells is not None:
                for_many = jnp.where((way >= _BY_BELLS) & (bell_failures > 0), _DIRECTLY, _BY_BELLS)
                many = bells.is_worthwhile(failures, self._tile, self._far_taps)
                # A solution that is noise may be large enough to pass the levels' certificate.
                lost = (way == _BY_BELLS) & (for_many == _DIRECTLY)
                following = jnp.where(many | lost, for_many, following)
                is_sure = (way > _BY_LEVELS) & ~lost
            new = new._replace(way=following, cache=cache, memories=())
            return new, is_sure | (following == _BY_LEVELS)

        # Failures come in runs, so each tile starts with the way that the last one needed.
        first: tuple[_State, ArrayLike] = state._replace(memories=()), np.False_
        done = lax.while_loop(lambda last: jnp.logical_not(last[1]), attempt, first)[0]
        return done._replace(memories=state.memories)

    def _fall_back(
        self, state: _State, start: Array, far: FarSums
    ) -> tuple[bells.Cache | None, FarSums]:
        """Returns a new cache, and the far sums in the state's way, with any shortfall of bells."""
        tile, way = self._tile, jnp.asarray(state.way)

        def improve(old: tuple[bells.Cache | None, FarSums]) -> tuple[bells.Cache | None, FarSums]:
            cache, (sums, _) = old
            assert far.shortfall is not None
            shortfall = Estimate.of(
                sums, far.shortfall - magnitude(take(self._rhs, start, tile))
            ).shortfall
            shortfall = jnp.where(
                take(self._zeros, start, tile) | (way == _BY_LEVELS), 0, shortfall
            )
            if self._bells is None or cache is None:
                return None, FarSums(
                    self._direct_sums(state.signal, start, Estimate(sums, shortfall)), None
                )
            size, by_bells = self._bells.size, way == _BY_BELLS
            block = jnp.where(way >= _BY_BELLS, lax.div(start - tile, size), -1)
            cache = self._bells.advance(cache, state.signal, block, self._extent.rows)
            place = lax.rem(start + (size - tile), size)
            of_bells = FarSums(
                *(take_row(v, 0, place, tile) for v in (cache.sums, cache.shortfalls))
            )
            # Beside the sums of bells, only the first chunk is direct.
            estimate = Estimate(sums, jnp.where(by_bells, np.inf, shortfall))
            direct = self._direct_sums(
                state.signal, start, estimate, jnp.where(by_bells, 1, ALL_CHUNKS)
            )
            return cache, of_bells._replace(sums=direct + jnp.where(by_bells, of_bells.sums, 0))

        old = state.cache, far if self._bells else far._replace(shortfall=None)
        return (
            once_if(way > _BY_LEVELS, improve, old)
            if self._plan.device.rows_in_turn
            else improve(old)
        )

    def _direct_sums(
        self,
        signal: Signal,
        start: Array,
        estimate: Estimate | None = None,
        chunks: Index = ALL_CHUNKS,
    ) -> Array:
        rows = self._extent.rows
        return self._direct(self._far_taps, signal, start - self._tile, rows, estimate, chunks)

    def _failures(self, y: Array, start: Array, *fars: FarSums) -> tuple[Array, ...]:
        """Counts for each of some far sums how many are not certified, now that y's tile is there.

        Exact zeros do not count, nor does anything after y has ceased to be finite.
        """
        tile, head = self._tile, self._plan.fft.head
        recent = take(y, self._direct.margin + start - head, head + tile)
        least = self._least_sums(recent, window(y, self._direct.margin, head), start)
        exempt = (jnp.arange(tile) >= self._n - start) | ~jnp.isfinite(recent[0, head - 1])
        exempt |= take(self._zeros, start, tile)
        least = jnp.where(exempt, np.inf, jnp.where(jnp.isfinite(recent[0, head:]), least, np.nan))
        least = lax.optimization_barrier(least)  # Fused into the count, it would not be vectorized.
        return counts(*(~(far.shortfall <= least) & (least != np.inf) for far in fars))

    def _least_sums(self, recent: Array, first: Array, start: Array) -> Array:
        """Bounds the sum of the magnitudes in each equation of a tile from below.

        It counts both sides, the terms with the first few taps, and those with the `first` few of
        y. `recent` has the tile, after as many earlier coefficients.
        """
        tile, head = self._tile, self._plan.fft.head
        first_taps = window(self._padded_taps, head, head)  # So no other copy stays in memory.
        late_taps = take(self._padded_taps, start, tile + head)  # Past the last, it reads zeros.
        terms = (
            magnitude(window(few, j, 1) * window(many, head - j, tile))
            for few, many in ((first_taps, recent), (first, late_taps))
            for j in range(1, head)
        )
        own = diagonal_at(self._r, start + jnp.arange(tile)) * recent[0, head:]
        sides = magnitude(own) + magnitude(take(self._rhs, start, tile))
        return sum(functools.reduce(lax.add, terms), sides)

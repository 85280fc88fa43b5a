"""Solves a long recurrence block by block.

The taps are split by lag. Lags below `near` are summed directly, around a dense triangular
solve. Each FFT level takes the lags from its own block size to the next level's, and keeps the
spectra of the latest blocks of y. So the first taps, usually the largest, are in no FFT, and
the program is one loop per level, whatever the length.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._arrays import ceil_div, fit, magnitude, round_up, window
from jaxseries._kernels import certify, spectral
from jaxseries._kernels.direct import Chunks, correlate, hankel, tile_peaks
from jaxseries._kernels.loops import entry, put, reduce_last, take
from jaxseries._kernels.plan import Plan
from jaxseries._kernels.recurrence import Recurrence, weigh


class _Near:
    """Solves one tile of `size` coefficients, given the far sums and the previous tile."""

    def __init__(self, r: Recurrence, base: int, size: int, plan: Plan):
        self.r, self.base, self.size = r, base, size
        self.reach = min(size, round_up(r.taps.shape[-1], plan.phases_for(size)))
        self.phases = np.gcd(plan.phases_for(self.reach), self.reach).item()
        taps = r.taps[:, :size]
        self.all_taps = fit(r.taps, r.taps.shape[-1] + size + plan.head)
        # upper[c, j, i] = taps[c, i - j]: the transpose, since LAPACK reads by columns.
        self.upper = jax.vmap(lambda a: hankel(window(a, 1 - base, 2 * base), base, base, 1)[::-1])(
            taps
        )
        # Correlating with reversed taps yields the outputs in reverse.
        backwards = window(taps, 1, self.reach + base - 1)[:, ::-1]
        rows, width = self.reach // self.phases, base + self.phases
        self.windows = jax.vmap(lambda a: hankel(a, rows, width, self.phases))(backwards)
        # XLA would transpose even a constant matrix anew at every step.
        self.fixed = None if r.graded else lax.optimization_barrier(self._matrix(0))

    def _matrix(self, k: Array | int) -> Array:
        diagonal = jnp.eye(self.base, dtype=bool)
        return jnp.where(diagonal, self.r.diagonal(k), weigh(self.upper, k)).T

    def _dense(self, rhs: Array, k: Array) -> Array:
        matrix = self._matrix(k) if self.fixed is None else self.fixed
        return lax.linalg.triangular_solve(matrix, rhs[:, None], left_side=True, lower=True)[:, 0]

    def solve(self, previous: Array, rhs: Array, start: Array) -> Array:
        """Returns the previous tile followed by this one."""

        def step(offset: Array, y: Array) -> Array:
            offset = offset * self.base
            k = start + offset + jnp.arange(self.base)
            recent = take(y, self.size + offset - self.reach, self.reach)
            phases = lax.optimization_barrier(recent.reshape(-1, self.phases).T)
            sums = jnp.stack([correlate(phases, w)[::-1] for w in self.windows])
            block = take(y, self.size + offset, self.base) - weigh(sums, k)
            return put(y, self._dense(block, k), self.size + offset)

        return lax.fori_loop(0, self.size // self.base, step, jnp.concatenate([previous, rhs]))

    def least_sum(self, y: Array, rhs: Array, head: Array, start: Array) -> Array:
        """Bounds the sum of magnitudes in each equation of a tile from below.

        It counts the terms with the first few taps, and those with y's `head`.
        """
        k, terms = start + jnp.arange(self.size), len(head)
        first_taps = magnitude(fit(self.r.taps, terms))
        # Past the last tap this reads the zeros that pad `all_taps`.
        late_taps = magnitude(
            take(self.all_taps, jnp.maximum(start - terms, 0), self.size + terms, 1)
        )
        total = magnitude(self.r.diagonal(k) * y[self.size :]) + magnitude(rhs)
        for j in range(1, terms):
            total += weigh(first_taps[:, j], k) * magnitude(y[self.size - j : -j])
            total += weigh(late_taps[:, terms - j : -j], k) * magnitude(head[j])
        return total


class _Memory(NamedTuple):
    """What a level keeps between blocks. The last two are None unless it certifies."""

    spectra: Array  # A ring: block i of y is at i modulo its length.
    overlap: Array  # The upper half of the previous block products.
    measures: Array | None  # Of the blocks of y, newest first.
    bound: Array | None  # Of the previous block products.


class _Level:
    """The lags from `size` to `end`, summed by FFT in blocks of `size`."""

    def __init__(self, r: Recurrence, size: int, end: int, rate: Array | None, plan: Plan):
        self.size, self.plan = size, plan
        self.transform = spectral.Transform(size, r.taps.dtype, rate)
        blocks = spectral.blocks_of(r.taps[:, size:end], size).swapaxes(0, 1)
        self.depth = len(blocks)
        self.spectra, self.measures = self.transform.forward(blocks)
        self.blank = _Memory(
            jnp.zeros_like(self.spectra[:, 0]), jnp.zeros_like(blocks[0]), None, None
        )
        if self.measures is not None:
            zeros = functools.partial(jnp.zeros, dtype=self.measures.dtype)
            self.blank = self.blank._replace(
                measures=zeros((self.depth + 1, 4)), bound=zeros(len(r.taps))
            )

    def _history(self, ring: Array, block: Array) -> Array:
        if not self.plan.cheap_loops:
            order = (block - 1 - jnp.arange(self.depth)) % self.depth
            return (self.spectra * ring[order][:, None]).sum(0)

        def add(age: Array, total: Array) -> Array:
            slot = lax.rem(block - 1 - age, self.depth)
            return total + entry(self.spectra, age) * entry(ring, slot)

        return lax.fori_loop(
            0, jnp.minimum(block, self.depth), add, jnp.zeros_like(self.spectra[0])
        )

    def recall(self, memory: _Memory, start: Array) -> tuple[Array, Array | None, _Memory]:
        """Returns this level's sums for the block at `start`, their shortfall, and new memory."""
        k = start + jnp.arange(self.size)
        history = self._history(memory.spectra, lax.div(start, self.size))
        low, high = self.transform.backward(history)
        sums, memory = weigh(low + memory.overlap, k), memory._replace(overlap=high)
        tilt, y = self.transform.tilt, memory.measures
        if tilt is None or y is None or self.measures is None or memory.bound is None:
            return sums, None, memory
        bound, floors = certify.pair_sums(
            self.measures, y[:-1, None], y[1:, None], tilt, True, axis=0
        )
        shortfall = weigh(tilt.shortfall(bound, memory.bound, floors), k)
        return sums, shortfall, memory._replace(bound=bound)

    def remember(self, memory: _Memory, block: Array, start: Array) -> _Memory:
        """Takes in the block of y at `start`."""
        spectrum, measures = self.transform.forward(block[None])
        slot = lax.rem(lax.div(start, self.size), self.depth)
        if measures is not None and memory.measures is not None:
            measures = jnp.concatenate([measures, memory.measures[:-1]])
        return memory._replace(spectra=put(memory.spectra, spectrum, slot), measures=measures)


class _State(NamedTuple):
    y: Array  # After a margin of zeros: the solution so far, then rhs.
    peaks: Array | None  # Of each solved tile, if certifying.
    failing: Array | None  # Whether the last tile failed its certificate, likewise.
    memories: tuple[_Memory, ...]


class _Solver:
    def __init__(self, r: Recurrence, method: str, plan: Plan):
        self.n, taps = len(r.rhs), r.taps.shape[-1]
        base, self.tile = plan.solve_blocks(self.n, taps, method)
        if method == "auto" and (self.n <= 2 * plan.direct_total or taps <= 2 * plan.direct[1]):
            method = "direct"
        sizes = [] if method == "direct" else plan.levels(self.tile, taps)
        self.r, self.plan, self.near = r, plan, _Near(r, base, self.tile, plan)
        self.certified = method == "auto" and bool(sizes)
        self.far = []
        if taps > self.tile and method != "fft":
            self.far = [Chunks(a[self.tile :], plan) for a in r.taps]
        # The far taps start at lag `tile`, so to them y looks delayed by that much.
        self.margin = self.tile + (self.far[0].size + self.tile if self.far else 0)
        rate = certify.growth_rate(r.taps[-1], max(self.tile // 4, 1)) if self.certified else None
        ends = [*sizes[1:], taps]
        self.levels = [
            _Level(r, size, end, rate, plan) for size, end in zip(sizes, ends, strict=False)
        ]

    def run(self) -> Array:
        top = self.levels[-1].size if self.levels else self.tile
        length = round_up(self.n, top)
        y = window(self.r.rhs, -self.margin, self.margin + length)
        peaks = jnp.zeros_like(y.real, shape=length // self.tile + 1) if self.certified else None
        failing = jnp.asarray(False) if self.certified else None
        state = _State(y, peaks, failing, tuple(level.blank for level in self.levels))
        if self.levels:
            state = self._sweep(len(self.levels) - 1, state, jnp.asarray(0), length, None, None)
        else:
            state = lax.fori_loop(
                0, length // top, lambda t, state: self._tile(state, t * top, None, None), state
            )
        return state.y[self.margin : self.margin + self.n]

    def _sweep(
        self,
        depth: int,
        state: _State,
        first: Array,
        length: int,
        sums: Array | None,
        shortfall: Array | None,
    ) -> _State:
        """Solves `length` coefficients from `first` on, given what the higher levels add."""
        level = self.levels[depth]

        def replace(state: _State, memory: _Memory) -> _State:
            memories = (*state.memories[:depth], memory, *state.memories[depth + 1 :])
            return state._replace(memories=memories)

        def block(index: Array, state: _State) -> _State:
            offset = index * level.size
            start = first + offset
            own_sums, own_shortfall, memory = level.recall(state.memories[depth], start)
            if sums is not None:
                own_sums += take(sums, offset, level.size)
            if shortfall is not None and own_shortfall is not None:
                own_shortfall += take(shortfall, offset, level.size)
            if depth:
                state = self._sweep(depth - 1, state, start, level.size, own_sums, own_shortfall)
            else:
                state = self._tile(state, start, own_sums, own_shortfall)
            solved = take(state.y, self.margin + start, level.size)
            return replace(state, level.remember(memory, solved, start))

        count = ceil_div(length, level.size)
        if depth < len(self.levels) - 1 and self.n % length:
            return lax.fori_loop(
                0, jnp.minimum(count, lax.div(self.n - first - 1, level.size) + 1), block, state
            )
        return lax.fori_loop(0, count, block, state)

    def _tile(
        self, state: _State, start: Array, sums: Array | None, shortfall: Array | None
    ) -> _State:
        """Solves the tile at `start`, given the FFT levels' sums if there are any."""
        tile = self.tile
        both = take(state.y, self.margin + start - tile, 2 * tile)
        previous, rhs = both[:tile], both[tile:]
        k = start + jnp.arange(tile)
        if sums is None and self.far:
            sums = weigh(
                jnp.stack([c.total(state.y, start, tile, tile + self.n) for c in self.far]), k
            )
        if shortfall is None:
            y = self.near.solve(previous, rhs if sums is None else rhs - sums, start)[tile:]
            return state._replace(y=put(state.y, y, self.margin + start))
        assert sums is not None
        return self._certified_tile(state, start, previous, rhs, sums, shortfall)

    def _certified_tile(
        self,
        state: _State,
        start: Array,
        previous: Array,
        rhs: Array,
        sums: Array,
        shortfall: Array,
    ) -> _State:
        """Solves with the FFT's sums, and again with direct ones unless those are certified.

        Failures come in runs, so after one the next tile starts with the direct sums.
        """
        assert state.peaks is not None and state.failing is not None
        tile, k = self.tile, start + jnp.arange(self.tile)
        peaks, head = state.peaks, state.y[self.margin : self.margin + self.plan.head]

        def attempt(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            _, direct, done = carry

            def direct_sums() -> Array:
                parts = [
                    c.significant(state.y, start, tile, peaks, direct & ~done) for c in self.far
                ]
                return weigh(jnp.stack(parts), k)

            y = self.near.solve(previous, rhs - lax.cond(direct, direct_sums, lambda: sums), start)
            least = self.near.least_sum(y, rhs, head, start)
            passed = ((shortfall <= least) & jnp.isfinite(y[tile:])) | (k >= self.n)
            failed = reduce_last(~passed, lax.bitwise_or) & jnp.isfinite(previous[-1])
            return y[tile:], failed, direct | ~failed

        first = sums, state.failing, jnp.asarray(False)
        y, failed, _ = lax.while_loop(lambda carry: ~carry[2], attempt, first)
        peaks = put(peaks, tile_peaks(y, tile), lax.div(start, tile) + 1)
        return state._replace(y=put(state.y, y, self.margin + start), peaks=peaks, failing=failed)


def solve(r: Recurrence, method: str, plan: Plan) -> Array:
    """Solves the recurrence for one batch row."""
    return _Solver(r, method, plan).run()

"""Solves a long recurrence block by block.

The taps are split by lag. Those shorter than a tile are summed directly, in `near`. Each FFT
level takes the lags from its own block size to the next level's, and keeps the spectra of the
latest blocks of y. So the first taps, usually the largest, are in no FFT, and the program is one
loop per level, whatever the length.
"""

import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._kernels import certify, combs, loops, tilted
from jaxseries._kernels.certify import Estimate
from jaxseries._kernels.chunks import EVERY, Sums, sizes
from jaxseries._kernels.levels import LeanLevel, Level, Memory
from jaxseries._kernels.loops import Index, loop, put, take
from jaxseries._kernels.near import Near
from jaxseries._kernels.plan import Plan
from jaxseries._kernels.recurrence import Recurrence
from jaxseries._kernels.spectral import certificate
from jaxseries._numbers.arrays import ceil_div, fit, magnitude, round_up, window

# The ways to the far sums of a tile, cheapest first.
# The second is direct too, but with so few failures that `Tilted` is not tried first.
_LEVELS, _FEW, _TILTED, _DIRECT = map(np.int32, range(4))


def solve(r: Recurrence, method: str, plan: Plan) -> Array:
    """Solves the recurrence for each batch row."""
    *batch, rows, taps = r.taps.shape
    n, used = r.rhs.shape[-1], None
    if method == "auto" and (n <= 2 * plan.direct_total or taps <= 2 * plan.direct[1]):
        method = "direct"
    if plan.pads(tuple(batch), n):
        # With their true extent as an operand, div, exp and powers compile to the same kernel.
        used, terms = np.array([rows, taps]), n if 8 * taps >= n and taps > plan.near else taps
        padded = jnp.pad(fit(r.taps, terms), [(0, 0)] * len(batch) + [(0, 2 - rows), (0, 0)])
        r = Recurrence(padded, fit(r.diagonal, 2), r.rhs)
    elif method == "fft" and (size := plan.together_for(tuple(batch), taps)):
        options = {"method": method, "plan": plan.vectorized()}
        return loops.grouped(
            lambda part: loops.over_rows(_solve_row, (size,), part, None, **options),
            r,
            tuple(batch),
            size,
            jax.ShapeDtypeStruct((n,), r.rhs.dtype),
        )
    plan = plan.fitted(tuple(batch), n)
    return loops.over_rows(_solve_row, tuple(batch), r, used, method=method, plan=plan)


def _solve_row(r: Recurrence, used: Array | None, method: str, plan: Plan) -> Array:
    rows, taps = r.taps.shape if used is None else used
    return _Solver(r, rows, taps, method, plan).run()


class _State(NamedTuple):
    y: Array  # After a margin of zeros, the solution so far, as `Near.graded` gives it.
    peaks: Any  # Of each chunk of y, if the direct sums skip chunks.
    carry: Array  # What the last tile adds to the next one's rhs.
    # The way that the last tile needed, or whether any failed since `_hope_first` began.
    failing: Any
    cache: Any  # Of `Tilted`, if that is one of the ways.
    memories: tuple[Memory, ...]


class _Solver:
    """The solve of one row, in which only so many `rows` and `taps` of `r.taps` are not zero."""

    def __init__(self, r: Recurrence, rows: Index, taps: Index, method: str, plan: Plan):
        self.r, self.rows, self.taps, self.plan = r, rows, taps, plan
        self._n, terms = len(r.rhs), r.taps.shape[-1]
        base, tile = plan.solve_blocks(self._n, terms, method, len(r.diagonal) == 2)
        self._tile, self._near = tile, Near(r, rows, base, tile, plan)
        levels = [] if method == "direct" else plan.levels(tile, terms)
        self._certified = method == "auto" and bool(levels)
        self._far, self._tilted, self._margin = None, None, 0
        if terms > tile and method != "fft":
            far = window(r.taps, tile, terms - tile)
            skips = self._certified or plan.skips(terms - tile, self._n, self._n)
            tilts = self._certified and plan.tilts(terms)
            self._far, self._far_taps = Sums.of(far, self._n, tile, skips, plan, tilts)
            # The first chunk meets terms of y that are not yet solved.
            self._tilted = tilted.Tilted(self._far, self._far_taps, first=1) if tilts else None
            self._margin = self._far.margin
        cert = None
        if self._certified:
            rate = certify.growth_rate(r.taps[0], max(tile // 4, 1))
            cert = certificate(rate, levels[-1], r.taps.dtype, plan)
        self._segment, self._hopes = max([tile, *levels]), self._certified and not plan.cheap_loops
        if self._hopes:
            self._segment = round_up(ceil_div(self._n, plan.segments), self._segment)
        self._levels = [
            LeanLevel(r.taps, size, end, plan, cert, (rows, taps))
            if plan.pairs
            else Level(
                r.taps, size, end, plan, cert, self._segment * (self._hopes and end == terms)
            )
            for size, end in itertools.pairwise([*levels, terms])
        ]
        self._length = round_up(self._n, self._segment)
        self._rhs = fit(r.rhs, self._length)
        self._zeros: Any = combs.unreached(r.taps, self._rhs, plan) if self._certified else None

    def run(self) -> Array:
        rows, dtype, tile = len(self.r.taps), self._rhs.dtype, self._tile
        y, peaks = jnp.zeros((rows, self._margin + self._length), dtype), None
        if self._far and self._far.chunk:
            chunks = ceil_div(self._length, self._far.chunk) + self._far.slack
            peaks = jnp.zeros((rows, chunks), y.real.dtype)
        blanks = tuple(level.blank for level in self._levels)
        cache = self._tilted and self._tilted.blank
        state = _State(y, peaks, jnp.zeros(tile, dtype), _LEVELS, cache, blanks)
        if not self._levels:
            state = loop(0, self._length // tile, lambda t, s: self._plain(s, t * tile), state)
        elif self._hopes:
            state = loop(0, self._length // self._segment, self._hope_first, state)
        else:
            step = self._careful if self._certified else self._plain
            state = self._sweep(step, state, 0, self._length)
        return window(state.y[0], self._margin, self._n)

    def _hope_first(self, index: Index, state: _State) -> _State:
        """Solves a segment by FFT with no branch, and again with care if any of it failed."""
        where = index * self._segment, self._segment

        def redo(failed: _State) -> _State:
            # The largest arrays need no copy: the failure wrote only where no earlier tile reads.
            top = state.memories[-1]._replace(spectra=failed.memories[-1].spectra)
            before = state._replace(y=failed.y, memories=(*state.memories[:-1], top))
            new = self._sweep(self._careful, before, *where)
            return new._replace(failing=_LEVELS)

        hoped = self._sweep(self._hopeful, state, *where)
        return lax.while_loop(lambda s: loops.in_any_row(s.failing, self.plan), redo, hoped)

    def _sweep(
        self,
        step: Any,
        state: _State,
        first: Index,
        length: int,
        depth: int = -1,
        above: Any = None,
    ) -> _State:
        """Solves `length` coefficients, given the sums and shortfall of the levels `above`."""
        depth %= len(self._levels)
        level = self._levels[depth]

        def block(index: Any, state: _State) -> _State:
            offset = index * level.size
            start = first + offset
            number = first // level.size + index
            *own, memory = level.recall(state.memories[depth], jnp.asarray(number))
            for i in range(1 + self._certified if above else 0):
                own[i] += take(above[i], offset, level.size)
            if depth:
                state = self._sweep(step, state, start, level.size, depth - 1, own)
            else:
                state = step(state, start, own)
            memory = level.remember(memory, number, state.y, self._margin + start)
            memories = (*state.memories[:depth], memory, *state.memories[depth + 1 :])
            return state._replace(memories=memories)

        count: Index = length // level.size
        if above and self._n % length and self.plan.cheap_loops:
            count = jnp.minimum(count, lax.div(self._n - first - 1, level.size) + 1)
        return loop(0, count, block, state)

    def _plain(self, state: _State, start: Array, levels: Any = None) -> _State:
        """Solves the tile at `start`, given the FFT levels' sums and shortfall if there are any."""
        sums = levels[0] if levels else self._direct(state, start, self.rows) if self._far else 0
        return self._solve(state, state.y, start, sums)

    def _hopeful(self, state: _State, start: Array, levels: Any) -> _State:
        """Solves a tile, and notes if it is not certified."""
        new = self._plain(state, start, levels)
        (failures,) = self._failures(new.y, start, levels[1])
        return new._replace(failing=jnp.where(failures > 0, _DIRECT, state.failing))

    def _careful(self, state: _State, start: Array, levels: Any) -> _State:
        """Solves a tile in the cheapest way that is certified."""

        def attempt(attempts: tuple[Any, ...]) -> tuple[Any, ...]:
            y, _, _, way, cache, done = attempts
            way = way if self.plan.map_rows else jnp.where(done, _LEVELS, way)
            now = state._replace(y=y, cache=cache)
            cache, sums, *shortfall = self._fall_back(now, start, way, levels)
            new = self._solve(state, y, start, sums)
            failures, *again = self._failures(new.y, start, levels[1], *shortfall)
            following, sure = jnp.where(failures > 0, _FEW, _LEVELS), way == _FEW
            if again:
                tried = jnp.where((way >= _TILTED) & (again[0] > 0), _DIRECT, _TILTED)
                many = tilted.pays(failures, self._tile, self._far_taps)
                # A solution that is noise may be large enough to pass the levels' certificate.
                lost = (way == _TILTED) & (tried == _DIRECT)
                following, sure = jnp.where(many | lost, tried, following), (way > _LEVELS) & ~lost
            return *new[:3], following, cache, sure | (following == _LEVELS)

        # Failures come in runs, so each tile starts with the way that the last one needed.
        attempts = lax.while_loop(lambda a: ~a[-1], attempt, (*state[:5], np.False_))
        return _State(*attempts[:5], state.memories)  # type: ignore[call-arg]

    def _fall_back(self, state: _State, start: Array, way: Array, levels: Any) -> tuple[Any, ...]:
        """Returns a new cache, a tile's far sums in this way, and any shortfall of `Tilted`'s."""
        engine, tile = self._tilted, self._tile

        def mend(result: tuple[Any, ...]) -> tuple[Any, ...]:
            cache, sums, *_ = result
            need = Estimate.of(sums, levels[1] - magnitude(take(self._rhs, start, tile))).need
            need = jnp.where(take(self._zeros, start, tile) | (way == _LEVELS), 0, need)
            if engine is None:
                return None, self._direct(state, start, self.rows, Estimate(sums, need))
            block = jnp.where(way >= _TILTED, lax.div(start - tile, engine.size), -1)
            cache = engine.advance(cache, state.y, state.peaks, block, self.rows)
            place = lax.rem(start + (engine.size - tile), engine.size)
            far, shortfall = (
                loops.take_row(v, 0, place, tile) for v in (cache.sums, cache.shortfalls)
            )
            # Beside those sums, only the first chunk is direct.
            tilts = way == _TILTED
            old = Estimate(sums, jnp.where(tilts, np.inf, need))
            near = self._direct(state, start, self.rows, old, jnp.where(tilts, 1, EVERY))
            return cache, near + jnp.where(tilts, far, 0), shortfall

        result = (state.cache, *levels) if engine else (None, levels[0])
        return loops.once_if(way > _LEVELS, mend, result) if self.plan.map_rows else mend(result)

    def _direct(self, state: _State, start: Array, *extent: Any) -> Array:
        assert self._far is not None
        # The far taps start at lag `tile`, so to them y looks delayed by that much.
        return self._far(self._far_taps, state.y, state.peaks, start - self._tile, *extent)

    def _solve(self, state: _State, y: Array, start: Array, sums: Array | int) -> _State:
        if self._zeros is not None:
            sums = jnp.where(take(self._zeros, start, self._tile), 0, sums)
        rhs = take(self._rhs, start, self._tile) + state.carry - sums
        solved, carry = self._near.solve(rhs, start)
        solved, peaks = self._near.graded(solved, start), state.peaks
        if self._far and self._far.chunk:
            chunk = lax.div(start, self._far.chunk) + self._far.slack
            peaks = put(peaks, lax.max(take(peaks, chunk, 1), sizes(solved, self._tile)[0]), chunk)
        return state._replace(y=put(y, solved, self._margin + start), carry=carry, peaks=peaks)

    def _failures(self, y: Array, start: Array, *shortfalls: Array) -> tuple[Array, ...]:
        """Counts for each shortfall what it leaves uncertified, unless y was not finite before."""
        tile, head = self._tile, self.plan.head
        recent = take(y, self._margin + start - head, head + tile)
        least = self._near.least_sum(recent, window(y, self._margin, head), start)
        least += magnitude(take(self._rhs, start, tile))
        exempt = (jnp.arange(tile) >= self._n - start) | ~jnp.isfinite(recent[0, head - 1])
        exempt |= take(self._zeros, start, tile)
        # Fused into the reduction, these steps would not be vectorized.
        least = jnp.where(exempt, np.inf, jnp.where(jnp.isfinite(recent[0, head:]), least, np.nan))
        least = lax.optimization_barrier(least)
        return loops.counts(*(~(v <= least) & (least != np.inf) for v in shortfalls))

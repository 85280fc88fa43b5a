"""Long sums of wide products, a tile of outputs at a time.

Within a short enough tile, a smooth envelope is nearly geometric, and the substitution z -> rz
makes it flat enough for a certified FFT (van der Hoeven, "Making fast multiplication of polynomials
numerically stable"). A tile that fails is cut into smaller ones, and the smallest are summed
directly. Each takes the blocks of x in the order of a bound on their terms, until the rest are
negligible. That bound comes from each block's *ceiling*: a straight line above its exponents.
"""

import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._jax.types import PyTree
from jaxseries._kernels.fft.certificate import (
    PROMISE,
    Certifier,
    Norms,
    cpu_errors,
    least_sum,
    packed_norms,
)
from jaxseries._kernels.fft.transforms import fourier_for
from jaxseries._kernels.loops import loop
from jaxseries._kernels.plan.settings import Plan
from jaxseries._kernels.reductions import best_of, larger
from jaxseries._kernels.slices import Index, put, take
from jaxseries._numbers import wide
from jaxseries._numbers.arrays import indices, magnitude, select, window
from jaxseries._numbers.lengths import ceil_div, previous_power_of_two, round_up
from jaxseries._numbers.wide import BIAS, LIMIT, Wide, each
from jaxseries._wide import schoolbook
from jaxseries._wide.schoolbook import Weights

_Line = tuple[Array, Array]  # Its heights at the start and at the end of a block.
_State = tuple[Wide, list[_Line]]  # y, and the ceilings of its blocks at each level.


def _ceiling(exponents: Array) -> _Line:
    """Returns a line above the exponents on the last axis, parallel to their chord, or -inf."""
    size, k, live = exponents.shape[-1], indices(exponents), exponents > 0

    def later(p: Sequence[Array], q: Sequence[Array]) -> tuple[Array, ...]:
        """Keeps the first term that is not zero, and the last, each with its exponent."""
        pairs = (0, 1), (2, 3)
        return tuple(lax.select(p[a] > q[a], p[i], q[i]) for a, b in pairs for i in (a, b))

    ramps = select(live, size - k, 0), exponents, select(live, k + 1, 0), exponents
    left, first, right, last = lax.reduce(ramps, (np.int32(0),) * 4, later, (k.ndim - 1,))
    slope = (last - first).astype(np.float32) / jnp.maximum(left + right - size - 1, 1)
    gaps = (exponents - first[..., None]).astype(np.float32) - slope[..., None] * k
    start = select(live, gaps, -np.inf).max(-1) + (first - BIAS).astype(np.float32)
    rise = slope * size
    start += select(right > 0, (abs(start) + abs(rise)) * 2**-21, 0)  # For the roundings.
    return start, start + rise


def _best(scores: Array) -> tuple[Array, Array]:
    """Returns the greatest score and its place."""
    return best_of(scores, indices(scores), -np.inf)


def _tile_sizes(terms: int, method: str, plan: Plan) -> list[int]:
    """Returns the tiles of a sum of so many terms, largest first. The last is summed directly."""
    # Each tile looks at a bound for every block, so they grow as the root of the length.
    direct = plan.wide.direct * previous_power_of_two(math.sqrt(terms) / (4 * plan.wide.direct))
    least, ratio = max(plan.wide.min_fft, 4 * direct), plan.wide.ratio
    sizes = [] if method == "direct" else [least * ratio**i for i in reversed(range(8))]
    return [*(size for size in sizes if size * ratio <= terms), direct]


class Tiles:
    """The sums of x[j] y[k - j] over j, for k from 0 to `count`, where x is one finite row.

    With weights, see `Weights`. In a recurrence, y[k] is not known until its sum is.
    """

    def __init__(self, x: Wide, count: int, weights: Weights | None, method: str, plan: Plan):
        self._sizes = _tile_sizes(min(x.shape[-1], count), method, plan)
        self._terms, self._count = round_up(x.shape[-1], self._sizes[0]), count
        self._x, self._weights, self._plan = wide.fitted(x, self._terms), weights, plan
        self._ceilings = self._ceilings_of(self._x)
        self._recurrence = False
        # Bits below the largest term at which all the others together are below its roundoff.
        self._margin: Array | float = jnp.finfo(x.dtype).nmant + math.log2(self._terms)
        if weights is not None:
            spread = jnp.log2(jnp.maximum(magnitude(weights.lag), 1) * count)
            self._margin += spread.astype(np.float32)
        self._certifier = None
        if self._sizes[:-1]:
            self._certifier = Certifier.of(jnp.zeros(()), self._sizes[0], x.dtype, plan)

    def _ceilings_of(self, x: Wide) -> list[_Line]:
        return [_ceiling(x.exponent.reshape(-1, size)) for size in self._sizes]

    def product(self, y: Wide, start: int) -> Wide:
        """Returns the coefficients of x y from `start` on."""
        length = round_up(self._count, self._sizes[0])
        y = each(lambda v: window(v, start - self._terms, self._terms + length), y)
        return self._run(wide.zeros([length], y.dtype), (y, self._ceilings_of(y)))

    def solve(self, rhs: Wide) -> Wide:
        """Returns the y of `schoolbook.forward_substitution`."""
        self._recurrence, length = True, round_up(self._count, self._sizes[0])
        y = wide.zeros([self._terms + length], rhs.dtype)
        nothing = [(lax.full([y.size // size], -np.inf, np.float32),) * 2 for size in self._sizes]
        return self._run(wide.fitted(rhs, length), (y, nothing))

    def _run(self, totals: Wide, state: _State) -> Wide:
        pending = jnp.ones(self._terms // self._sizes[0], bool)
        count = ceil_div(self._count, self._sizes[0])
        return self._sweep(0, np.int32(0), count, pending, totals, state)[0][: self._count]

    def _sweep(
        self,
        level: int,
        first: Index | np.int32,
        count: Index,
        pending: Array,
        totals: Wide,
        state: _State,
    ) -> tuple[Wide, _State]:
        """Finishes `count` tiles from output `first` on. They lack the `pending` blocks of x."""
        size = self._sizes[level]

        def step(t: Index, carry: tuple[Wide, _State]) -> tuple[Wide, _State]:
            totals, state = carry
            place = jnp.asarray(t * size, np.int32)
            total = each(lambda v: take(v, place, size), totals)
            total, (y, lines) = self._tile(level, first + place, pending, total, state)
            if self._recurrence:
                block = (first + place + self._terms) // size
                own = zip(lines[level], _ceiling(total.exponent[None]), strict=True)
                start, end = (put(old, new, block) for old, new in own)
                lines = [*lines[:level], (start, end), *lines[level + 1 :]]
            return each(lambda v, new: put(v, new, place), totals, total), (y, lines)

        return loop(0, count, step, (totals, state))

    def _tile(
        self, level: int, at: Array, pending: Array, total: Wide, state: _State
    ) -> tuple[Wide, _State]:
        """Adds the `pending` blocks to the tile at an output, by FFT or else by smaller tiles."""
        size, (y, lines) = self._sizes[level], state
        # The first block of a recurrence meets the tile itself, and is left to the next level.
        far = pending & (indices(pending) >= self._recurrence)
        bounds = each(lambda v: select(far, v, -np.inf), self._bounds(level, at, lines[level]))
        if level == len(self._sizes) - 1:
            total = self._directly(at, bounds, total, y)
            if self._recurrence:
                past = each(lambda v: take(v, at + self._terms - size, size), y)
                total = schoolbook.forward_substitution(
                    self._x[:size], past, total, self._weights, at, self._plan
                )
                y = each(lambda v, new: put(v, new, at + self._terms), y, total)
            return total, (y, lines)
        values, certified = self._by_fft(size, at, bounds, y)
        total = wide.add(total, wide.masked(certified, values))
        pending &= ~(far & certified)
        smaller = self._sizes[level + 1]
        count = (jnp.minimum(self._count - at, size) + smaller - 1) // smaller
        count = count if self._recurrence else select(certified, 0, count)
        return self._sweep(level + 1, at, count, jnp.repeat(pending, size // smaller), total, state)

    def _bounds(self, level: int, at: Array, lines: _Line) -> _Line:
        """Returns for each block of x a line across the tile that lies above all its terms."""
        left, right = self._ceilings[level]
        a, b = (take(v, at // self._sizes[level], len(left) + 1)[::-1] for v in lines)
        start = larger(left + larger(a[:-1], b[1:]), right + a[1:])
        return start, larger(left + b[:-1], right + larger(a[:-1], b[1:]))

    def _operands(self, size: int, at: Array, block: Array, y: Wide) -> tuple[Wide, Wide]:
        """Returns a block of x, and the two blocks of y that it meets in the tile."""
        lag = block * size
        return (
            each(lambda v: take(v, lag, size), self._x),
            each(lambda v: take(v, at + self._terms - lag - size, 2 * size), y),
        )

    def _directly(self, at: Array, bounds: _Line, total: Wide, y: Wide) -> Wide:
        """Adds blocks term by term, the highest bound first, while any could change a sum."""
        size = total.shape[-1]

        def step(state: tuple[PyTree, ...]) -> tuple[PyTree, ...]:
            total, done, _, block = state
            a, b = self._operands(size, at, block, y)
            total = schoolbook.add_middle_product(
                total, a, b[1:], self._plan, self._weights, (block * size, at)
            )
            # A line below the largest term of each sum.
            heights = (total.exponent - BIAS).astype(np.float32)
            slope = (heights[-1] - heights[0]) / (size - 1)
            low = (heights - slope * indices(heights)).min()
            low -= (abs(low) + abs(slope) * size) * 2**-21
            done |= indices(done) == block
            excess = larger(bounds[0] - low, bounds[1] - (low + slope * size)) + self._margin
            score, block = _best(select(done, -np.inf, excess))
            return total, done, score > 0, block

        score, block = _best(larger(*bounds))
        start = total, jnp.zeros_like(bounds[0], bool), score > -np.inf, block
        total = lax.while_loop(lambda state: state[2], step, start)[0]
        return wide.tidied(total.mantissa, total.exponent)

    def _channels(self, a: Array, b: Array, lag: Array, at: Array) -> tuple[Array, Array]:
        """Writes a weighted product as a sum of plain ones, over a new first axis."""
        weights, size = self._weights, len(a)
        if weights is None:
            return a[None], b[None]
        xs, ys = [a * (weights.lag * (lag + indices(a)).astype(a.dtype))], [b]
        if weights.place is not None:
            xs.append(a)
            ys.append(-b * (weights.place * (at - lag - size + indices(b)).astype(a.dtype)))
        return jnp.stack(xs), jnp.stack(ys)

    def _by_fft(self, size: int, at: Array, bounds: _Line, y: Wide) -> tuple[Wide, Array]:
        """Returns the tile's sums, and whether all of them keep the promise."""
        assert self._certifier is not None
        info, fourier = np.finfo(y.dtype), fourier_for(size, y.dtype, self._plan)
        errors = self._certifier.errors or cpu_errors(size)
        rise = jnp.round(bounds[1].max() - bounds[0].max())
        rise = select(abs(rise) < LIMIT / 2, rise, 0).astype(np.int32)
        whole, factor = _tilt(rise, size, info.dtype)
        twice = jnp.concatenate([whole - rise, whole]), jnp.concatenate([factor, factor])

        def flattened(x: Wide, whole: Array, factor: Array) -> tuple[Array, Array]:
            exponent = select(x.exponent > 0, x.exponent - whole, 0)
            top = exponent.max()
            return wide.scaled(x.mantissa, exponent - top) / factor, top

        def step(state: tuple[PyTree, ...]) -> tuple[PyTree, ...]:
            sums, top, scores, _, block = state
            own, others = self._operands(size, at, block, y)
            (a, i), (b, j) = flattened(own, whole, factor), flattened(others, *twice)
            a, b = self._channels(a, b, block * size, at)
            blocks = jnp.stack([a, b[:, :size], b[:, size:]])
            spectra, norms = fourier.forward(blocks), packed_norms(blocks, float(info.tiny))
            m = list(map(Norms.unpacked, norms))
            error = errors.of(m[0], m[1], size) + errors.of(m[0], m[2], size)
            least = least_sum(m[0].floor, lax.min(m[1].floor, m[2].floor), size)
            new = fourier.times(spectra[:1], spectra[1:]).sum(1), error.sum(), least.sum()
            scale = i + j - BIAS
            both = lax.max(top, scale)
            sums = each(
                lambda u, v: wide.scaled(u, top - both) + wide.scaled(v, scale - both), sums, new
            )
            scores = select(indices(scores) == block, -np.inf, scores)
            score, block = _best(scores)
            return sums, both, scores, score + self._margin > both - BIAS, block

        scores = larger(bounds[0], bounds[1] - rise.astype(np.float32))
        score, block = _best(scores)
        spectra = jnp.zeros_like(fourier.forward(jnp.zeros((2, size), y.dtype)))
        zero = jnp.zeros((), info.dtype)
        start = (spectra, zero, zero), np.int32(0), scores, score > -np.inf, block
        (spectra, error, least), top = lax.while_loop(lambda state: state[3], step, start)[:2]
        low, high = fourier.backward(spectra)
        values = high[0] + low[1]
        needed = error * (float(info.eps) / PROMISE[info.bits]) - least
        certified = (magnitude(values) >= needed).all()
        return wide.tidied(values * factor, top + whole), certified


def _tilt(rise: Array, size: int, dtype: np.dtype) -> tuple[Array, Array]:
    """Returns 2^(rise k / size) for k < size, as an exponent and a factor from 1 to 2."""
    k, bits = lax.iota(np.int32, size), size.bit_length() - 1
    rest = rise & (size - 1)
    fraction = ((rest * k) & (size - 1)).astype(dtype) / size  # The product may wrap around.
    carried = jnp.round(rest.astype(dtype) / size * k.astype(dtype) - fraction).astype(np.int32)
    return lax.optimization_barrier(((rise >> bits) * k + carried, jnp.exp2(fraction)))

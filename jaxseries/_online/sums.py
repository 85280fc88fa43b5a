"""The sums of a product whose operands arrive one coefficient at a time.

`Gathered` and `Scattered` are the two orders of the schoolbook product. `Relaxed` is van der
Hoeven's quasi-linear one.
"""

import abc
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._jax.types import PyTree, Shaped
from jaxseries._kernels import primitives
from jaxseries._kernels.fft.blocks import BlockTransform, Bounds, Spectra
from jaxseries._kernels.fft.certificate import Certifier
from jaxseries._kernels.loops import loop
from jaxseries._kernels.plan.settings import Plan
from jaxseries._kernels.slices import Index, entry, put, take
from jaxseries._kernels.sums.combs import Lattice
from jaxseries._kernels.sums.spans import SpanTerms, span_for
from jaxseries._numbers.arrays import indices, magnitude, select
from jaxseries._online.recurrences import Times

# Gets 0 for a or 1 for b, a start and a length, and returns those coefficients on a last axis.
Past = Callable[[int, Index, int], Array]


def _zeros(like: Shaped, *length: int) -> Array:
    return jnp.zeros((*like.shape, *length), like.dtype)


def _added(x: Array, values: Array, start: Index) -> Array:
    return put(x, take(x, start, values.shape[-1]) + values, start)


class OnlineSums(abc.ABC):
    """A way to form the sums.

    Attributes:
      like: the type of a sum.
      empty: what is kept between steps, as it is before the first.
    """

    like: Shaped
    empty: PyTree

    @abc.abstractmethod
    def advance(self, state: PyTree, past: Past, m: Array) -> tuple[PyTree, Array]:
        """Returns the new state and `sum_(i + j = m) times(a[i], b[j])`, given a and b up to m."""

    def prepare(self, state: PyTree, past: Past, level: int, block: Array) -> PyTree:
        """Runs before each block of each level, the largest first."""
        return state


class Gathered(OnlineSums):
    """Adds the terms of each sum when it is read. That is the least work, for many rows at once.

    Each step of its loop adds `span` terms, so it reads up to so many beyond either end.
    """

    empty = ()

    def __init__(self, times: Times, like: Shaped, length: int, span: int):
        self._times, self.like, self._last, self._span = times, like, length - 1, span

    def advance(self, state: PyTree, past: Past, m: Array) -> tuple[PyTree, Array]:
        def add(i: Array, total: Array) -> Array:
            terms = []
            for j in range(self._span):
                at = i * self._span + j
                y = self._times(*(lax.squeeze(past(*v, 1), [-1]) for v in ((0, at), (1, m - at))))
                # Beyond a[m] may lie another row's NaN.
                terms.append(lax.select(at <= m, y, lax.full_like(y, 0)) if j else y)
            return lax.add(total, functools.reduce(lax.add, terms))

        count = (lax.div(m, self._span) + 1) * (m < self._last)  # Nothing reads the last sums.
        return state, loop(0, count, add, _zeros(self.like))


class _State(NamedTuple):
    sums: Array  # Of all the degrees, with the terms that have arrived.
    far: tuple["_Memory", ...] = ()  # Of each FFT level.
    lattice: Lattice | None = None  # Of the terms that those take.


class Scattered(OnlineSums):
    """Adds each coefficient's terms to the later sums as it arrives, with no inner loop.

    It takes the terms in which an index is below the `tile`.
    """

    def __init__(self, times: Times, like: Shaped, length: int, tile: int):
        self._times, self.like, self._length, self._tile = times, like, length, tile
        self.empty = _State(_zeros(like, length + tile))

    def advance(self, state: _State, past: Past, m: Array) -> tuple[_State, Array]:
        a, b = (past(side, m, 1)[..., 0] for side in (0, 1))
        own = jax.vmap(self._times, (None, -1), -1)(a, past(1, 0, self._tile))
        other = jax.vmap(self._times, (-1, None), -1)(past(0, 0, self._tile), b)
        terms = own + select(indices(other) == m.astype(np.int32), 0, other)
        sums = _added(state.sums, terms, m)
        return state._replace(sums=sums), take(sums, m, 1)[..., 0]


class Retraced(Scattered):
    """Takes the other terms of each tile from a whole product, which wide numbers have too."""

    def prepare(self, state: _State, past: Past, level: int, block: Array) -> _State:
        a, b = (past(side, 0, self._length) for side in (0, 1))
        a, b = (select(indices(v) < self._tile, 0, v) for v in (a, b))
        whole, start = primitives.product(a, b, self._length, "auto"), block * self._tile
        return state._replace(sums=_added(state.sums, take(whole, start, self._tile), start))


class _Memory(NamedTuple):
    """What a level keeps between blocks."""

    spectra: Spectra  # With the blocks on the first axis, and a and b on the second.
    sums: Array  # Of the current block, with those of the levels above.
    shortfall: Array
    overlap: Array  # The upper half of the last block products.
    error: Array  # Of those products.


class Relaxed(Scattered):
    """Takes the other terms by FFT, and transforms each block once.

    A level has the pairs of blocks whose lesser index is from its size to the next level's. A tile
    whose sums are not certified, as `method="auto"` asks, gets direct ones.
    """

    def __init__(self, like: Shaped, length: int, sizes: Sequence[int], plan: Plan):
        super().__init__(lax.mul, like, length, sizes[0])
        self._sizes, self._plan = [*sizes, length], plan
        real = jax.ShapeDtypeStruct(like.shape, jnp.finfo(like.dtype).dtype)
        certifier = Certifier.of(jnp.zeros((), real.dtype), sizes[-1], like.dtype, plan)
        self._transforms = [BlockTransform(size, like.dtype, plan, certifier) for size in sizes]

        def empty(size: int, transform: BlockTransform) -> _Memory:
            blocks = jax.ShapeDtypeStruct((length // size, 2, *like.shape, size), like.dtype)
            spectra = jax.tree.map(_zeros, jax.eval_shape(transform.forward, blocks))
            sums = _zeros(like, size)
            return _Memory(spectra, sums, _zeros(real, size), sums, _zeros(real))

        far = tuple(map(empty, sizes, self._transforms))
        self.empty = self.empty._replace(far=far, lattice=Lattice.empty(like.shape))

    def prepare(self, state: _State, past: Past, level: int, block: Array) -> _State:
        size, memory = self._sizes[level], self._recall(state.far[level], past, level, block)
        if level + 1 < len(state.far):
            above, start = state.far[level + 1], lax.rem(block * size, self._sizes[level + 1])
            memory = memory._replace(
                sums=memory.sums + take(above.sums, start, size),
                shortfall=memory.shortfall + take(above.shortfall, start, size),
            )
        state = state._replace(far=(*state.far[:level], memory, *state.far[level + 1 :]))
        if level:
            return state
        start = jnp.maximum(block - 1, 0) * size
        recent = jnp.stack([past(side, start, size) for side in (0, 1)])
        assert state.lattice is not None
        lattice = state.lattice.including((recent != 0) & (block > 1), start, self._plan)
        zeros = lattice.misses(block * size, size)
        sums = select(zeros, 0, memory.sums)
        passed = zeros | ((memory.shortfall <= magnitude(sums)) & jnp.isfinite(sums))
        # An FFT overflows before its sums do. Once the operands have, nothing helps.
        failed = (~passed & jnp.isfinite(recent[..., -1:]).all(0)).any()
        sums = select(failed, self._direct(past, block, failed, sums), sums)
        return state._replace(sums=_added(state.sums, sums, block * size), lattice=lattice)

    def _recall(self, memory: _Memory, past: Past, level: int, block: Array) -> _Memory:
        """Takes in the last block of a and b, and sums this level's terms for the next."""
        size, transform = self._sizes[level], self._transforms[level]
        last = jnp.maximum(block - 1, 0)
        new = transform.forward(jnp.stack([past(side, last * size, size) for side in (0, 1)])[None])
        spectra, norms = jax.tree.map(lambda old, v: put(old, v, last, 0), memory.spectra, new)
        reach = self._sizes[level + 1] // size - 1
        most = min(2 * reach, len(spectra) - 1)
        count, place = jnp.minimum(last, most), jnp.arange(most)

        def pair(place: Array) -> tuple[Array, Array]:
            """The pairs with an early block of a come first, and then those with one of b."""
            i = jnp.minimum(select(place < reach, place + 1, block - count + place), last)
            return i, jnp.minimum(block - i, last)

        def add(place: Array, total: Array) -> Array:
            i, j = pair(place)
            return total + transform.times(entry(spectra, i)[0], entry(spectra, j)[1])

        i, j = pair(place)
        if self._plan.device.cheap_loops:
            total = loop(0, count, add, jnp.zeros_like(spectra[0, 0]))
        else:
            terms = jnp.moveaxis(transform.times(spectra[i, 0], spectra[j, 1]), 0, -1)
            total = select(place < count, terms, 0).sum(-1)
        # Block 0 is the level below's, which may count it too.
        before = select(lax.expand_dims(j > 1, range(1, norms.ndim - 1)), norms[j - 1, 1], 0)
        x, y, before = (jnp.moveaxis(v, 0, -2) for v in (norms[i, 0], norms[j, 1], before))
        error, least, _ = transform.bounds(x, y, before, place < count)
        low, high = transform.backward(total)
        # Twice the error, since both `least` and the sums themselves count the same terms.
        shortfall = transform.shortfall(Bounds(2 * error, least), 2 * memory.error)
        return _Memory(Spectra(spectra, norms), low + memory.overlap, shortfall, high, error)

    def _direct(self, past: Past, block: Array, wanted: Array, like: Array) -> Array:
        tile, span = self._tile, span_for(self._tile, self._tile, self._plan)

        def row(total: Array, a: Array, b: Array) -> Array:
            return SpanTerms(a[None], b[None], 0, tile, span).add_spans(
                total, 0, tile // span, self._plan
            )

        def add(i: Array, total: Array) -> Array:
            start = (block - i - 1) * tile
            b = past(1, start, 2 * tile)
            b = select(indices(b) + start < tile, 0, b)
            rows = jnp.vectorize(row, signature="(t),(t),(u)->(t)")
            return rows(total, past(0, i * tile, tile), b)

        return loop(1, block * wanted, add, jnp.zeros_like(like))

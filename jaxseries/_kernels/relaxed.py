"""The sums of a product whose operands arrive one coefficient at a time.

At step m, `read` gives `sum_(i + j = m - 1) times(a[i], b[j])`, and `write` takes a[m] and b[m].
Each class keeps its state in a pytree that starts as `blank`.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._kernels import primitives
from jaxseries._kernels.direct import add_sums
from jaxseries._kernels.loops import Index, entry, loop, put, take
from jaxseries._kernels.plan import Plan
from jaxseries._kernels.spectral import Transform, certificate
from jaxseries._numbers.arrays import fit, indices, magnitude, select

Times = Callable[[Array, Array], Array]
_SPAN = 4  # Terms per step of `Gathered`'s loop.


def _zeros(like: Any, *length: int, last: bool = True) -> Array:
    return jnp.zeros((*like.shape, *length) if last else (*length, *like.shape), like.dtype)


class Gathered:
    """Adds the terms of each sum when it is read. That is the least work, for many rows at once."""

    def __init__(self, times: Times, likes: Sequence[Any], length: int):
        self._times, self._like = times, likes[2]
        self.blank = tuple(_zeros(v, length + _SPAN, last=False) for v in likes[:2])

    def read(self, state: Any, m: Array) -> Array:
        def add(i: Array, total: Array) -> Array:
            a, b = take(state[0], i * _SPAN, _SPAN, 0), take(state[1], m - i * _SPAN, _SPAN, 0)
            terms = map(self._times, jnp.unstack(a), jnp.unstack(b)[::-1])
            return total + functools.reduce(lax.add, terms)

        return loop(0, lax.div(m + _SPAN - 1, _SPAN), add, _zeros(self._like))

    def write(self, state: Any, m: Array, a: Array, b: Array) -> Any:
        return put(state[0], a[None], m, 0), put(state[1], b[None], m + _SPAN, 0)


class _State(NamedTuple):
    a: Array
    b: Array
    sums: Array
    far: Any = ()


class Scattered:
    """Adds each coefficient's terms to the later sums as it arrives, with no inner loop.

    It takes the terms in which an index is below the `tile`.
    """

    def __init__(self, times: Times, likes: Sequence[Any], length: int, tile: int | None = None):
        self._times, self._tile = times, tile or length
        a, b, sums = likes
        self.blank = _State(_zeros(a, length), _zeros(b, length), _zeros(sums, length + self._tile))

    def read(self, state: _State, m: Array) -> Array:
        return take(state.sums, m, 1)[..., 0]

    def write(self, state: _State, m: Array, a: Array, b: Array) -> _State:
        old_a, old_b = put(state.a, a[..., None], m), put(state.b, b[..., None], m)
        own = jax.vmap(self._times, (None, -1), -1)(a, fit(old_b, self._tile))
        other = jax.vmap(self._times, (-1, None), -1)(fit(old_a, self._tile), b)
        terms = own + select(indices(other) == m.astype(np.int32), 0, other)
        return _State(old_a, old_b, _added(state.sums, terms, m + 1), state.far)


def _added(x: Array, values: Array, start: Index) -> Array:
    return put(x, take(x, start, values.shape[-1]) + values, start)


class Retraced(Scattered):
    """Takes the other terms of each tile from a whole product, which wide numbers have too."""

    def prepare(self, state: _State, level: int, block: Array) -> _State:
        """Runs before each tile."""
        a, b = (select(indices(v) < self._tile, 0, v) for v in state[:2])
        whole, start = primitives.product(a, b, a.shape[-1], "auto"), block * self._tile
        return state._replace(sums=_added(state.sums, take(whole, start, self._tile), start + 1))


class _Memory(NamedTuple):
    """What a level keeps between blocks. The first two have a and b on their second axis."""

    spectra: Array
    measures: Array
    sums: Array  # Of the current block, with those of the levels above.
    shortfall: Array
    overlap: Array  # The upper half of the last block products.
    error: Array  # Of those products.


class Relaxed(Scattered):
    """Takes the other terms by FFT, and transforms each block once.

    A level has the pairs of blocks whose lesser index is from its size to the next level's. A tile
    whose sums are not certified, as `method="auto"` asks, gets direct ones.
    """

    def __init__(self, likes: Sequence[Any], length: int, sizes: Sequence[int], plan: Plan):
        super().__init__(lax.mul, likes, length, sizes[0])
        self._sizes, self._plan, like = [*sizes, length], plan, likes[2]
        real = jax.ShapeDtypeStruct(like.shape, jnp.finfo(like.dtype).dtype)
        cert = certificate(jnp.zeros((), real.dtype), sizes[-1], like.dtype, plan)
        self._transforms = [Transform(size, like.dtype, plan, cert) for size in sizes]

        def blank(size: int, transform: Transform) -> _Memory:
            blocks = jax.ShapeDtypeStruct((length // size, 2, *like.shape, size), like.dtype)
            stores = map(_zeros, jax.eval_shape(transform.forward, blocks))
            sums = _zeros(like, size)
            return _Memory(*stores, sums, _zeros(real, size), sums, _zeros(real))  # type: ignore[call-arg,arg-type]

        self.blank = self.blank._replace(far=tuple(map(blank, sizes, self._transforms)))

    def prepare(self, state: _State, level: int, block: Array) -> _State:
        """Runs before each block of each level, the largest first."""
        size, memory = self._sizes[level], self._recall(state, level, block)
        if level + 1 < len(state.far):
            above, start = state.far[level + 1], lax.rem(block * size, self._sizes[level + 1])
            memory = memory._replace(
                sums=memory.sums + take(above.sums, start, size),
                shortfall=memory.shortfall + take(above.shortfall, start, size),
            )
        state = state._replace(far=(*state.far[:level], memory, *state.far[level + 1 :]))
        if level:
            return state
        failed = (memory.shortfall > magnitude(memory.sums)).any()
        sums = select(failed, self._direct(state, block, failed), memory.sums)
        return state._replace(sums=_added(state.sums, sums, block * size + 1))

    def _recall(self, state: _State, level: int, block: Array) -> _Memory:
        """Takes in the last block of a and b, and sums this level's terms for the next."""
        size, transform, memory = self._sizes[level], self._transforms[level], state.far[level]
        last, tilt = jnp.maximum(block - 1, 0), transform.tilt
        assert tilt is not None
        new = transform.forward(jnp.stack([take(v, last * size, size) for v in state[:2]])[None])
        spectra, measures = (put(old, v, last, 0) for old, v in zip(memory[:2], new, strict=True))  # type: ignore[arg-type]
        reach = self._sizes[level + 1] // size - 1
        most = min(2 * reach, len(spectra) - 1)
        count, place = jnp.minimum(last, most), jnp.arange(most)

        def pair(place: Array) -> tuple[Array, Array]:
            i = jnp.minimum(select(place < reach, place + 1, block - count + place), last)
            return i, jnp.minimum(block - i, last)

        def add(place: Array, total: Array) -> Array:
            i, j = pair(place)
            return total + transform.times(entry(spectra, i)[0], entry(spectra, j)[1])

        i, j = pair(place)
        if self._plan.cheap_loops:
            total = loop(0, count, add, jnp.zeros_like(spectra[0, 0]))
        else:
            terms = jnp.moveaxis(transform.times(spectra[i, 0], spectra[j, 1]), 0, -1)
            total = select(place < count, terms, 0).sum(-1)
        # Block 0 is the level below's, which may count it too.
        before = select(lax.expand_dims(j > 1, range(1, measures.ndim - 1)), measures[j - 1, 1], 0)
        sides = (jnp.moveaxis(v, 0, -2) for v in (measures[i, 0], measures[j, 1], before))
        error, lower = tilt.bounds(*sides, place < count)  # type: ignore[call-arg]
        low, high = transform.backward(total)
        # Twice the error, since both `lower` and the sums themselves vouch for the same terms.
        shortfall = tilt.shortfall(2 * error, lower, 2 * memory.error)
        return _Memory(spectra, measures, low + memory.overlap, shortfall, high, error)

    def _direct(self, state: _State, block: Array, wanted: Array) -> Array:
        tile, span = self._tile, self._plan.span_for(self._tile, self._tile)

        def row(total: Array, a: Array, b: Array) -> Array:
            return add_sums(total, 0, a[None], b[None], tile, (0, tile // span, span), self._plan)

        def add(i: Array, total: Array) -> Array:
            start = (block - i - 1) * tile
            b = take(state.b, start, 2 * tile)
            b = select(indices(b) + start < tile, 0, b)
            rows = jnp.vectorize(row, signature="(t),(t),(u)->(t)")
            return rows(total, take(state.a, i * tile, tile), b)

        return loop(1, block * wanted, add, jnp.zeros_like(fit(state.sums, tile)))

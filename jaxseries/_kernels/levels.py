"""One FFT level of a long solve: a range of lags, summed in blocks of one size."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxseries._kernels.certify import Certificate
from jaxseries._kernels.loops import Index, entry, loop, put, put_entry, take, take_row
from jaxseries._kernels.plan import Plan
from jaxseries._kernels.spectral import Transform
from jaxseries._numbers.arrays import blocks_of, ceil_div, fit, round_up, window


class Memory(NamedTuple):
    """What a level keeps between blocks. The last two are None unless it certifies."""

    spectra: Array  # Holds a ring of the latest blocks of y.
    overlap: Array  # The upper half of the previous block products.
    measures: Any = None
    bound: Any = None  # On the error of the previous block products.


class Level:
    """The lags from `size` to `end`. Its steps take all rows and blocks at once.

    Attributes:
      blank: the memory before the first block.
    """

    blank: Memory

    def __init__(
        self, taps: Array, size: int, end: int, plan: Plan, cert: Certificate | None, spare: int
    ):
        """The ring has room for `spare` more coefficients than the lags reach."""
        self.size, self._plan = size, plan
        self._transform = Transform(size, taps.dtype, plan, cert)
        blocks = blocks_of(window(taps, size, end - size), size)
        self._spectra, self._measures = self._transform.forward(blocks)
        rows, self._depth, _ = blocks.shape
        self._slots = self._depth + spare // size
        self._clear((rows, self._slots), (rows, self._depth + 1), taps)

    def _clear(self, spectra: tuple[int, ...], measures: tuple[int, ...], taps: Array) -> None:
        self.blank = Memory(self._transform.zeros(*spectra), jnp.zeros(self.size, taps.dtype))
        if self._transform.tilt:
            zero = jnp.zeros((), taps.real.dtype)
            self.blank = self.blank._replace(measures=jnp.full((*measures, 4), zero), bound=zero)

    def _history(self, ring: Array, block: Array) -> Array:
        """Returns the spectrum of the block products that start at this block."""

        def add(age: Index, total: Array) -> Array:
            recent = take(ring, (block - 1 - age) % self._slots, 1, 1)
            return total + self._transform.times(take(self._spectra, age, 1, 1), recent).sum((0, 1))

        if not self._plan.waits:
            return loop(0, lax.min(block, self._depth), add, self._transform.zeros())
        recent = ring[:, (block - 1 - jnp.arange(self._depth)) % self._slots]
        return self._transform.times(self._spectra, recent).sum((0, 1))

    def _pairs(self, measures: Array, block: Array) -> tuple[Array, ...]:
        """Returns the measures of the taps, of the blocks they meet, and of those before."""
        assert self._measures is not None
        return self._measures, measures[:, :-1], measures[:, 1:]  # The newest is first.

    def recall(self, memory: Memory, block: Array) -> tuple[Array, Any, Memory]:
        """Returns this level's sums for a block, their shortfall, and new memory."""
        low, high = self._transform.backward(self._history(memory.spectra, block))
        sums, memory = low + memory.overlap, memory._replace(overlap=high)
        tilt = self._transform.tilt
        if tilt is None:
            return sums, 0, memory
        pairs = (v.reshape(-1, 4) for v in self._pairs(memory.measures, block))
        error, lower = tilt.bounds(*pairs, True)  # type: ignore[call-arg,arg-type]
        return sums, tilt.shortfall(error, lower, memory.bound), memory._replace(bound=error)

    def remember(self, memory: Memory, block: Array, y: Array, start: Index) -> Memory:
        """Takes in the block of y at `start`."""
        spectra, measures = self._transform.forward(take(y, start, self.size)[:, None])
        slot = lax.rem(block, self._slots)
        if measures is not None:
            measures = lax.concatenate([measures, memory.measures[:, :-1]], 1)
        return memory._replace(spectra=put(memory.spectra, spectra, slot, 1), measures=measures)


class LeanLevel(Level):
    """A level for cheap loops. It skips the rows and taps that are not `used`.

    One loop transforms the blocks of y and, when they are first needed, those of the taps. That
    is less to compile, and needs no temporary array as long as the taps. Each row of the memory
    holds the taps' blocks, then the ring.
    """

    def __init__(
        self, taps: Array, size: int, end: int, plan: Plan, cert: Certificate | None, used: Any
    ):
        self.size, self._plan, (self._rows, terms) = size, plan, used
        self._transform = Transform(size, taps.dtype, plan, cert)
        depth = ceil_div(end, size) - 1
        self._taps = fit(taps, max(taps.shape[-1], size * (depth + 1)))
        self._reach = depth, terms
        self._group = min(plan.pairs, depth)
        self._depth = round_up(depth, self._group)
        self._slots = self._depth + 1
        shape = len(taps), self._depth + self._slots
        self._clear(shape, shape, taps)

    @property
    def _count(self) -> Array:
        """How many blocks of taps are used."""
        return jnp.minimum(self._reach[0], lax.div(self._reach[1] - 1, self.size))

    def _age(self, block: Array) -> Array:
        """Returns how far into the ring a block is. It runs backward, so that ages count up."""
        return self._depth - lax.rem(block + self._slots, self._slots)

    def _history(self, ring: Array, block: Array) -> Array:
        group, more = self._group, self._rows - 1

        def add(i: Array, total: Array) -> Array:
            newest = self._age(block - 1)
            row, first = i & more, (i >> more) * group  # There is one row, or two.
            for j in range(group):
                at = newest + first + j
                at = lax.select(at < self._slots, at + self._depth, at - 1)
                total += self._transform.times(*(entry(ring, row, k) for k in (first + j, at)))
            return total

        count = lax.div(lax.min(block, self._count) + group - 1, group)
        return loop(0, count << more, add, self._transform.zeros())

    def _pairs(self, measures: Array, block: Array) -> tuple[Array, ...]:
        ring = measures[:, self._depth :]
        recent = take(lax.concatenate([ring, ring], 1), self._age(block - 1), self._slots, 1)
        return measures[:, : self._depth], recent[:, :-1], recent[:, 1:]

    def remember(self, memory: Memory, block: Array, y: Array, start: Index) -> Memory:
        size, more = self.size, self._rows - 1

        def transform(job: Array, stores: tuple[Array, Any]) -> tuple[Array, Any]:
            row, own = job & more, job <= more
            taps = take_row(self._taps, row, (block + 1) * size, size)
            new = self._transform.forward(lax.select(own, take_row(y, row, start, size), taps))
            slot = lax.select(own, self._depth + self._age(block), block)
            return jax.tree.map(lambda old, v: put_entry(old, v, row, slot), stores, new)

        jobs = (1 + (block < self._count)) << more
        spectra, measures = loop(0, jobs, transform, (memory.spectra, memory.measures))
        return memory._replace(spectra=spectra, measures=measures)

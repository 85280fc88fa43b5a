"""One FFT *level* of a long solve: a range of lags, summed in blocks of one size."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxseries._kernels.fft.blocks import BlockTransform, Spectra
from jaxseries._kernels.fft.certificate import NORMS
from jaxseries._kernels.loops import loop
from jaxseries._kernels.plan.settings import Plan
from jaxseries._kernels.slices import Index, entry, put, put_entry, take, take_row
from jaxseries._kernels.solve.equation import Extent
from jaxseries._numbers.arrays import blocks_of, fit, window
from jaxseries._numbers.lengths import ceil_div, next_fft_length, round_up


def level_sizes(tile: int, taps: int, plan: Plan) -> list[int]:
    """Returns the block size at each level, smallest first. The lags below a tile have none."""
    blocks = taps / tile
    if blocks <= plan.solve.max_blocks_of_one_level:
        return [tile] if blocks > 1 else []
    count = math.ceil(math.log2(blocks) / math.log2(plan.solve.max_level_ratio))
    ratio = next_fft_length(math.ceil(blocks ** (1 / count)))
    return [size for size in (tile * ratio**i for i in range(count)) if size < taps]


class Memory(NamedTuple):
    """What a level keeps between blocks.

    Attributes:
      spectra: for each row, a ring of the latest blocks of y. If loops are cheap, the blocks of the
        taps come before it.
      overlap: the upper half of the last diagonal.
      error: the bound on its rounding error, if the level is certified.
    """

    spectra: Spectra
    overlap: Array
    error: Array


class FarSums(NamedTuple):
    """The sums over some levels for one block of outputs, and their shortfall if it is known."""

    sums: Array
    shortfall: Array | None


class Level:
    """The lags from a block size up to `end`.

    If loops are cheap, one loop transforms the blocks of y and, when they are first needed, those
    of the taps. That is less to compile, and skips the taps that are only padding. Otherwise the
    taps are transformed beforehand, and each step takes all rows and blocks at once.

    Attributes:
      size: the length of a block.
      empty: the memory before the first block.
    """

    def __init__(
        self, taps: Array, extent: Extent, transform: BlockTransform, end: int, plan: Plan
    ):
        self.size, self._transform = transform.size, transform
        self._extent, self._plan = extent, plan
        cheap_loops = plan.device.cheap_loops
        self._tap_blocks = ceil_div(end, self.size) - 1
        self._taps = fit(taps, max(taps.shape[-1], self.size * (self._tap_blocks + 1)))
        self._pairs = min(plan.solve.pairs_per_step, self._tap_blocks) if cheap_loops else 1
        self._tap_slots = round_up(self._tap_blocks, self._pairs)
        self._ring_start = self._tap_slots if cheap_loops else 0
        self._ring_slots = self._tap_slots + 1
        self._tap_spectra: Spectra | None = None
        if not cheap_loops:
            blocks = blocks_of(window(taps, self.size, end - self.size), self.size)
            # A row at a time, to save memory.
            self._tap_spectra = lax.map(transform.forward, blocks)

        shape, real = (len(taps), self._ring_start + self._ring_slots), jnp.finfo(taps.dtype).dtype
        norms = lax.full((*shape, 0 if transform.certifier is None else NORMS), 0, real)
        spectra = Spectra(transform.zeros(*shape), norms)
        self.empty = Memory(spectra, lax.full([self.size], 0, taps.dtype), lax.full((), 0, real))

    def _used_tap_blocks(self) -> Array:
        return jnp.minimum(self._tap_blocks, lax.div(self._extent.taps - 1, self.size))

    def _slot(self, block: Array) -> Array:
        """Returns how far into the ring a block is. It runs backward, so that ages count up."""
        return self._ring_slots - 1 - lax.rem(block + self._ring_slots, self._ring_slots)

    def _latest(self, stored: Array, block: Array, count: int) -> Array:
        """Returns the ring's entries for so many blocks before this one, the newest first."""
        ring = stored[:, self._ring_start :]
        return take(lax.concatenate([ring, ring], 1), self._slot(block - 1), count, 1)

    def recall(self, memory: Memory, block: Array) -> tuple[FarSums, Memory]:
        """Returns this level's sums for a block, and new memory."""
        of_y = memory.spectra
        of_taps = of_y if self._tap_spectra is None else self._tap_spectra
        low, high = self._transform.backward(self._diagonal(of_taps.values, of_y.values, block))
        sums, memory = low + memory.overlap, memory._replace(overlap=high)
        if self._transform.certifier is None:
            return FarSums(sums, None), memory
        latest = self._latest(of_y.norms, block, self._tap_slots + 1)
        sides = of_taps.norms[:, : self._tap_slots], latest[:, :-1], latest[:, 1:]
        x, y, before_y = (v.reshape(-1, NORMS) for v in sides)
        bounds = self._transform.bounds(x, y, before_y, exists=True)
        shortfall = self._transform.shortfall(bounds, memory.error)
        return FarSums(sums, shortfall), memory._replace(error=bounds.error)

    def _diagonal(self, of_taps: Array, of_y: Array, block: Array) -> Array:
        """Adds up the products of each block of taps and the block of y that is so much older."""
        times, start, slots = self._transform.times, self._ring_start, self._ring_slots
        if self._plan.device.host_waits:
            places = (self._slot(block - 1) + jnp.arange(self._tap_slots)) % slots
            return times(of_taps, of_y[:, places]).sum((0, 1))
        more_rows = self._extent.rows - 1  # There are 1 or 2 rows.

        def add(job: Array, total: Array) -> Array:
            row, first = job & more_rows, (job >> more_rows) * self._pairs
            for age in (first + j for j in range(self._pairs)):
                slot = self._slot(block - 1) + age
                place = lax.select(slot < slots, slot + start, slot + (start - slots))
                total += times(entry(of_taps, row, age), entry(of_y, row, place))
            return total

        steps = lax.div(lax.min(block, self._used_tap_blocks()) + self._pairs - 1, self._pairs)
        return loop(0, steps << more_rows, add, self._transform.zeros())

    def remember(self, memory: Memory, block: Array, y: Array, start: Index) -> Memory:
        """Takes in the block of y's rows at `start`."""
        size, more_rows = self.size, self._extent.rows - 1
        if not self._plan.device.cheap_loops:
            new, slot = self._transform.forward(take(y, start, size)[:, None]), self._slot(block)
            spectra = jax.tree.map(lambda old, v: put(old, v, slot, 1), memory.spectra, new)
            return memory._replace(spectra=spectra)

        def transform(job: Array, spectra: Spectra) -> Spectra:
            row, is_of_y = job & more_rows, job <= more_rows
            taps = take_row(self._taps, row, (block + 1) * size, size)
            new = self._transform.forward(lax.select(is_of_y, take_row(y, row, start, size), taps))
            place = lax.select(is_of_y, self._ring_start + self._slot(block), block)
            return jax.tree.map(lambda old, v: put_entry(old, v, row, place), spectra, new)

        jobs = (1 + (block < self._used_tap_blocks())) << more_rows
        return memory._replace(spectra=loop(0, jobs, transform, memory.spectra))

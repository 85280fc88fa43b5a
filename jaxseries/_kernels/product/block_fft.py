"""The FFT product, cut into blocks so that each transform stays in cache."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._jax.scan import scan
from jaxseries._kernels.fft.blocks import BlockTransform, Spectra
from jaxseries._kernels.fft.certificate import Certifier
from jaxseries._kernels.loops import loop, shared
from jaxseries._kernels.plan.settings import Plan
from jaxseries._kernels.slices import Index, entry, put
from jaxseries._numbers.arrays import blocks_of, finite_part, fit, window
from jaxseries._numbers.lengths import ceil_div, next_fft_length

Times = Callable[[Array, Array], Array]


class Diagonals(NamedTuple):
    """Which blocks of a product hold a range of its coefficients.

    Attributes:
      size: the length of a block.
      numbers: of the diagonals that are needed. The first may only serve for its overlap.
      offset: where the range starts, from the start of the first of those blocks.
      length: of the range.
    """

    size: int
    numbers: np.ndarray
    offset: int
    length: int

    @classmethod
    def of(
        cls, x: Array, y: Array, start: int, length: int, blocks: int, plan: Plan
    ) -> "Diagonals":
        """Cuts the longest of the operands and the range into about so many blocks."""
        lengths = x.shape[-1], y.shape[-1], length
        in_cache = max(plan.fft.cached_block, ceil_div(max(lengths), 32))
        size = next_fft_length(min(ceil_div(max(lengths), blocks), in_cache, *lengths))
        first = max(start // size - 1, 0)
        numbers = np.arange(first, ceil_div(start + length, size))
        return cls(size, numbers, start - first * size, length)

    def outputs(self, blocks: Array) -> Array:
        """Returns the range, given one block for each diagonal on the first axis."""
        joined = jnp.moveaxis(blocks, 0, -2).reshape(*blocks.shape[1:-1], -1)
        return window(joined, self.offset, self.length)

    def partners(self, x_blocks: int, y_blocks: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns y's block for each diagonal and block of x, and whether that block exists."""
        index = self.numbers[:, None] - np.arange(x_blocks)
        return index.clip(0, y_blocks - 1), (index >= 0) & (index < y_blocks)


def delayed(rows: Array, first: Array | None = None) -> Array:
    """Moves each row one down, and puts `first` or zeros on top."""
    return jnp.concatenate([jnp.zeros_like(rows[:1]) if first is None else first[None], rows[:-1]])


def _vectorized_sums(x: Array, y: Array, first: int, count: int, times: Times) -> Array:
    """Returns `sum_i x[i] y[k - i]` over the first axis, for `count` diagonals k from `first`."""

    def rows(start: int, length: int) -> Array:
        edges = (-start, start + length - len(y), 0), (0, 0, 0)
        return lax.pad(y, np.zeros((), y.dtype), edges)

    if len(x) <= 2 * count:
        # XLA would copy out each block of x in a launch of its own, if it knew where that lies.
        places = lax.optimization_barrier([np.int32(i) for i in range(len(x))])
        terms = (times(entry(x, place), rows(first - i, count)) for i, place in enumerate(places))
        return functools.reduce(lax.add, terms)
    diagonals = range(first, first + count)
    return jnp.stack([times(x, rows(k - len(x) + 1, len(x))[::-1]).sum(0) for k in diagonals])


def _looped_sums(x: Array, y: Array, first: Index, count: int, times: Times) -> Array:
    """Returns the same as `_vectorized_sums`, from the pairs of blocks that exist."""

    def diagonal(row: Array, sums: Array) -> Array:
        k = first + row

        def add(i: Array, sums: Array) -> Array:
            return put(sums, (entry(sums, row) + times(entry(x, i), entry(y, k - i)))[None], row, 0)

        return loop(jnp.maximum(k - len(y) + 1, 0), jnp.minimum(k + 1, len(x)), add, sums)

    return loop(0, count, diagonal, lax.full((count, x.shape[-1]), 0, x.dtype))


def _unrolled_sums(x: Array, y: Array, first: int, count: int, times: Times) -> Array:
    """Returns the same as `_looped_sums`. It runs faster, but compiles each diagonal apart."""

    def diagonal(k: int) -> Array:
        x_blocks = range(max(k - len(y) + 1, 0), min(k + 1, len(x)))
        terms = [times(x[i], y[k - i]) for i in x_blocks]
        return functools.reduce(lax.add, terms) if terms else jnp.zeros_like(x[0])

    return jnp.stack([diagonal(k) for k in range(first, first + count)])


class BlockProduct:
    """The coefficients of x y from `start` to `start + length`. inf and NaN count as zero.

    With a certifier, the operands must be finite, and their first `plan.fft.head` terms count as
    zero. Blocks are transformed a group at a time, as fresh memory costs more than the arithmetic.

    Attributes:
      values: the coefficients.
    """

    def __init__(
        self,
        x: Array,
        y: Array,
        start: int,
        length: int,
        plan: Plan,
        certifier: Certifier | None = None,
    ):
        blocks = plan.fft.blocks_for_fft if certifier is None else plan.fft.blocks_for_auto
        diagonals = Diagonals.of(x, y, start, length, blocks, plan)
        self._plan, self._transform = plan, BlockTransform(diagonals.size, x.dtype, plan, certifier)
        (groups, count), first = self._groups(len(diagonals.numbers)), int(diagonals.numbers[0])
        self._diagonals = diagonals._replace(numbers=first + np.arange(groups * count))
        self._x, self._y = map(shared(functools.partial(self._spectra), plan), (x, y))

        add_up: Callable[[Array, Array, int, int, Times], Array]
        if not plan.device.cheap_loops:
            add_up = _vectorized_sums
        elif groups == 1 and diagonals.size >= plan.fft.min_unrolled_block:
            add_up = _unrolled_sums  # With more groups, the numbers of the diagonals are traced.
        else:
            add_up = _looped_sums

        def group(overlap: Array, first: int) -> tuple[Array, Array]:
            sums = add_up(self._x.values, self._y.values, first, count, self._transform.times)
            low, high = self._transform.backward(sums)
            return high[-1], low + delayed(high, overlap)

        zeros, firsts = lax.full([diagonals.size], 0, x.dtype), self._diagonals.numbers[::count]
        values = (scan(group, zeros, firsts) if groups > 1 else group(zeros, first))[1]
        self.values = diagonals.outputs(values.reshape(-1, diagonals.size))

    def _groups(self, blocks: int) -> tuple[int, int]:
        """Returns the number and the size of the groups that hold this many blocks."""
        cutoffs = self._plan.fft
        in_cache = cutoffs.cached_block // self._transform.size
        if blocks <= max(cutoffs.max_blocks_at_once, in_cache):
            return 1, blocks
        groups = ceil_div(blocks, max(cutoffs.blocks_per_group, in_cache))
        return groups, ceil_div(blocks, groups)

    def _spectra(self, x: Array) -> Spectra:
        groups, count = self._groups(ceil_div(len(x), self._transform.size))
        length = count * self._transform.size

        def group(x: Array, first: Index) -> Spectra:
            if self._transform.certifier is None:
                x = finite_part(x)
            else:
                x = jnp.where(jnp.arange(length) < self._plan.fft.head - first, 0, x)
            return self._transform.forward(blocks_of(x, self._transform.size))

        if groups == 1:
            return group(fit(x, length), 0)
        items = fit(x, groups * length).reshape(groups, -1), length * jnp.arange(groups)
        spectra = lax.map(lambda item: group(*item), items)
        return jax.tree.map(lambda v: v.reshape(groups * count, v.shape[-1]), spectra)

    def shortfall(self) -> Array:
        """Returns the shortfall of each coefficient. It needs a certifier."""
        x, y = self._x.norms, self._y.norms
        index, exists = self._diagonals.partners(len(x), len(y))
        before = jnp.where((index > 0)[..., None], y[(index - 1).clip(0)], 0)
        bounds = self._transform.bounds(x, y[index], before, exists)
        return self._diagonals.outputs(self._transform.shortfall(bounds, delayed(bounds.error)))

"""FFT products, cut into blocks so that each transform stays in cache."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._kernels import certify, fourier
from jaxseries._kernels.loops import entry, jitted, loop, put
from jaxseries._kernels.plan import Plan
from jaxseries._numbers.arrays import blocks_of, ceil_div, finite_part, fit, window
from jaxseries._numbers.scan import scan


def _scale(x: Array, factor: Array) -> Array:
    return lax.complex(x.real * factor, x.imag * factor) if jnp.iscomplexobj(x) else x * factor


def transform_for(size: int, dtype: np.dtype, plan: Plan) -> Any:
    return (fourier.Library if plan.library else fourier.Matrices)(size, dtype)


def certificate(rate: Array, largest: int, dtype: np.dtype, plan: Plan) -> certify.Certificate:
    """Returns what a kernel needs to certify its transforms, up to the `largest` size."""
    errors = None
    if plan.probes:
        errors = certify.probed_errors(transform_for(largest, dtype, plan), largest, dtype)
    return certify.Certificate(rate, errors, plan.tiny(dtype))


class Transform:
    """Turns the products of blocks into pointwise ones, by `times`. A certificate tilts them."""

    def __init__(self, size: int, dtype: np.dtype, plan: Plan, cert: certify.Certificate | None):
        self.fourier, self._tiny = transform_for(size, dtype, plan), plan.tiny(dtype)
        self.times, self._block = self.fourier.times, jax.ShapeDtypeStruct((size,), dtype)
        self.tilt = None if cert is None else certify.Tilt(cert, size)

    def zeros(self, *shape: int) -> Array:
        """Returns the spectra of so many blocks of zeros."""
        like = jax.eval_shape(self.fourier.forward, self._block)
        return jnp.zeros((*shape, *like.shape), like.dtype)

    def forward(self, blocks: Array) -> tuple[Array, Array | None]:
        """Returns the blocks' spectra and, if there is a tilt, their measures."""
        if self.tilt is None:
            return self.fourier.forward(blocks), None
        blocks = _scale(blocks, self.tilt.up())
        measures = certify.measure(blocks, self._tiny)
        return self.fourier.forward(blocks), measures

    def backward(self, spectra: Array) -> tuple[Array, Array]:
        """Returns the lower and upper halves of the products with these spectra."""
        low, high = self.fourier.backward(spectra)
        if self.tilt is None:
            return low, high
        return _scale(low, self.tilt.down(0)), _scale(high, self.tilt.down(1))


def delay(rows: Array, first: Array | None = None) -> Array:
    """Moves each row one down, and puts `first` or zeros on top."""
    return jnp.concatenate([jnp.zeros_like(rows[:1]) if first is None else first[None], rows[:-1]])


def pairs(diagonals: Any, xs: int, ys: int) -> tuple[Array, Array]:
    """Returns y's block index for each diagonal and block of x, and whether that block exists."""
    index = diagonals[:, None] - np.arange(xs)
    return index.clip(0, ys - 1), (index >= 0) & (index < ys)


def _fused_sums(x: Array, y: Array, first: int, count: int, times: Callable[..., Array]) -> Array:
    """Returns `sum_i x[i] y[k - i]` over the first axis, for `count` diagonals k from `first`."""

    def rows(start: int, length: int) -> Array:
        edges = (-start, start + length - len(y), 0), (0, 0, 0)
        return lax.pad(y, np.zeros((), y.dtype), edges)

    if len(x) <= count:
        terms = (times(x[i], rows(first - i, count)) for i in range(len(x)))
        return functools.reduce(lax.add, terms)
    diagonals = range(first, first + count)
    return jnp.stack([times(x, rows(k - len(x) + 1, len(x))[::-1]).sum(0) for k in diagonals])


def _written_sums(x: Array, y: Array, first: int, count: int, times: Callable[..., Array]) -> Array:
    """Returns the same as `_fused_sums`, in one pass for each diagonal."""

    def diagonal(k: int) -> Array:
        terms = [times(x[i], y[k - i]) for i in range(max(k - len(y) + 1, 0), min(k + 1, len(x)))]
        return functools.reduce(lax.add, terms) if terms else jnp.zeros_like(x[0])

    return jnp.stack([diagonal(k) for k in range(first, first + count)])


def _looped_sums(x: Array, y: Array, first: Any, count: int, times: Callable[..., Array]) -> Array:
    """Returns the same as `_fused_sums`, from the pairs of blocks that exist."""

    def diagonal(row: Array, sums: Array) -> Array:
        k = first + row

        def add(i: Array, sums: Array) -> Array:
            return put(sums, (entry(sums, row) + times(entry(x, i), entry(y, k - i)))[None], row, 0)

        return loop(jnp.maximum(k - len(y) + 1, 0), jnp.minimum(k + 1, len(x)), add, sums)

    return loop(0, count, diagonal, lax.full((count, x.shape[-1]), 0, x.dtype))


class BlockProduct:
    """The coefficients of x y from `start` to `start + length`, by FFT. inf and NaN count as zero.

    Blocks are transformed a group at a time: fresh memory costs more than the arithmetic.

    Attributes:
      size: the length of a block.
      values: the coefficients.
    """

    def __init__(
        self,
        x: Array,
        y: Array,
        start: int,
        length: int,
        plan: Plan,
        cert: certify.Certificate | None = None,
    ):
        """Multiplies. A certificate needs finite operands: it tilts them, and drops their heads."""
        lengths = len(x), len(y), length
        self.size = size = plan.block_for(min(lengths), max(lengths), certified=cert is not None)
        self._plan, self._transform = plan, Transform(size, x.dtype, plan, cert)
        first = max(start // size - 1, 0)
        self._window = start - first * size, length
        groups, count = self._groups(ceil_div(start + length, size) - first)
        self._diagonals = first + np.arange(groups * count)
        spectra = jitted(functools.partial(self._spectra, headless=cert is not None), plan)
        (xs, self._x), (ys, self._y) = spectra(x), spectra(y)

        def group(overlap: Array, first: Any) -> tuple[Array, Array]:
            sums = _written_sums if groups == 1 and size >= plan.written else _looped_sums
            sums = sums if plan.cheap_loops else _fused_sums
            low, high = self._transform.backward(sums(xs, ys, first, count, self._transform.times))
            return high[-1], low + delay(high, overlap)

        zeros = lax.full([size], 0, x.dtype)
        firsts = self._diagonals[::count]
        blocks = (scan(group, zeros, firsts) if groups > 1 else group(zeros, first))[1]
        self.values = window(blocks.ravel(), *self._window)

    def _groups(self, count: int) -> tuple[int, int]:
        """Returns the number and size of groups that hold this many blocks."""
        most, each = (max(m, self._plan.longest_block // self.size) for m in self._plan.group)
        groups = 1 if count <= most else ceil_div(count, each)
        return groups, ceil_div(count, groups)

    def _spectra(self, x: Array, headless: bool) -> Any:
        groups, count = self._groups(ceil_div(len(x), self.size))
        length = count * self.size

        def group(x: Array, first: Any) -> tuple[Array, Array | None]:
            x = (
                jnp.where(jnp.arange(length) < self._plan.head - first, 0, x)
                if headless
                else finite_part(x)
            )
            return self._transform.forward(blocks_of(x, self.size))

        if groups == 1:
            return group(fit(x, length), 0)
        items = fit(x, groups * length).reshape(groups, -1), length * jnp.arange(groups)
        spectra = lax.map(lambda item: group(*item), items)
        return jax.tree.map(lambda a: a.reshape(groups * count, -1), spectra)

    def shortfall(self) -> Array:
        """Returns `Tilt.shortfall` for each coefficient. Needs a certificate."""
        x, y, tilt = self._x, self._y, self._transform.tilt
        assert tilt is not None
        index, exists = pairs(self._diagonals, len(x), len(y))
        own, before = y[index], jnp.where((index > 0)[..., None], y[(index - 1).clip(0)], 0)
        error, lower = tilt.bounds(x, own, before, exists)
        return window(tilt.shortfall(error, lower, delay(error)).ravel(), *self._window)

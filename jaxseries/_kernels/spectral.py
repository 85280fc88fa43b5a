"""FFT products, cut into blocks so that each transform stays in cache."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._kernels import certify
from jaxseries._kernels.loops import entry, loop, put
from jaxseries._kernels.plan import Plan
from jaxseries._numbers.arrays import blocks_of, ceil_div, fit, window
from jaxseries._numbers.scan import scan

# Longer twiddle tables are computed on the device, not stored in the program.
_LONGEST_TABLE = 2**15


def _scale(x: Array, factor: Array) -> Array:
    return lax.complex(x.real * factor, x.imag * factor) if jnp.iscomplexobj(x) else x * factor


class Transform:
    """Turns the products of blocks into pointwise products.

    Complex blocks are zero-padded. Real blocks are multiplied modulo z^size - i, which puts the
    two halves of a product in the real and imaginary parts: no padding, and a complex FFT of
    the block's own size, which is about twice as fast as a real one of double the size.
    """

    def __init__(self, size: int, dtype: np.dtype, rate: Array | None = None):
        self.size, self._real = size, not np.issubdtype(dtype, np.complexfloating)
        self.tilt = None if rate is None else certify.Tilt(rate, size)
        if self._real and size <= _LONGEST_TABLE:
            angle = np.pi / (2 * size) * np.arange(size)
            self._cos, self._sin = (jnp.asarray(f(angle), dtype) for f in (np.cos, np.sin))
        elif self._real:
            ramp = np.pi / (2 * size) * lax.iota(dtype, size)
            self._cos, self._sin = lax.optimization_barrier((lax.cos(ramp), lax.sin(ramp)))

    def forward(self, blocks: Array) -> tuple[Array, Array | None]:
        """Returns the blocks' spectra and, if there is a tilt, their measures."""
        measures = None
        if self.tilt is not None:
            blocks = _scale(blocks, self.tilt.up)
            measures = certify.measure(blocks)
        if self._real:
            blocks = lax.complex(blocks * self._cos, blocks * self._sin)
        else:
            blocks = fit(blocks, 2 * self.size)
        return lax.fft(blocks, lax.FftType.FFT, blocks.shape[-1:]), measures

    def backward(self, spectra: Array) -> tuple[Array, Array]:
        """Returns the lower and upper halves of the products with these spectra."""
        z = lax.fft(spectra, lax.FftType.IFFT, spectra.shape[-1:])
        if self._real:
            re, im = lax.real(z), lax.imag(z)
            low, high = re * self._cos + im * self._sin, im * self._cos - re * self._sin
        else:
            low, high = jnp.split(z, 2, -1)
        if self.tilt is None:
            return low, high
        return _scale(low, self.tilt.down[0]), _scale(high, self.tilt.down[1])


def _delay(rows: Array, first: Array | None = None) -> Array:
    """Moves each row one down, and puts `first` or zeros on top."""
    return jnp.concatenate([jnp.zeros_like(rows[:1]) if first is None else first[None], rows[:-1]])


def _pairs(diagonals: Any, xs: int, ys: int) -> tuple[Array, Array]:
    """Returns y's block index for each diagonal and block of x, and whether that block exists."""
    index = diagonals[:, None] - np.arange(xs)
    return index.clip(0, ys - 1), (index >= 0) & (index < ys)


def _diagonal_sums(x: Array, y: Array, first: Any, count: int, plan: Plan) -> Array:
    """Returns `sum_i x[i] y[k - i]` over the first axis, for `count` diagonals k from `first`."""
    if not plan.cheap_loops:
        index, exists = _pairs(first + np.arange(count), len(x), len(y))
        return jnp.where(exists[..., None], x * y[index], 0).sum(1)

    def diagonal(row: Array, sums: Array) -> Array:
        k = first + row

        def add(i: Array, sums: Array) -> Array:
            return put(sums, (entry(sums, row) + entry(x, i) * entry(y, k - i))[None], row, 0)

        return loop(jnp.maximum(k - len(y) + 1, 0), jnp.minimum(k + 1, len(x)), add, sums)

    return loop(0, count, diagonal, lax.full((count, x.shape[-1]), 0, x.dtype))


class BlockProduct:
    """The coefficients of x y from `start` to `start + length`, by FFT.

    Blocks are transformed a group at a time: fresh memory costs more than the arithmetic.

    Attributes:
      size: the length of a block.
      values: the coefficients.
    """

    def __init__(
        self, x: Array, y: Array, start: int, length: int, plan: Plan, rate: Array | None = None
    ):
        """Multiplies. A `rate` tilts the blocks, and leaves out the head of each operand."""
        lengths = len(x), len(y), length
        self.size = size = plan.block_for(min(lengths), max(lengths), certified=rate is not None)
        self._plan, self._transform = plan, Transform(size, x.dtype, rate)
        first = max(start // size - 1, 0)
        self._window = start - first * size, length
        groups, count = self._groups(ceil_div(start + length, size) - first)
        self._diagonals = first + np.arange(groups * count)
        (xs, self._x), (ys, self._y) = (self._spectra(v, rate is not None) for v in (x, y))

        def group(overlap: Array, first: Any) -> tuple[Array, Array]:
            low, high = self._transform.backward(_diagonal_sums(xs, ys, first, count, plan))
            return high[-1], low + _delay(high, overlap)

        zeros = lax.full([size], 0, x.dtype)
        firsts = self._diagonals[::count]
        blocks = (scan(group, zeros, firsts) if groups > 1 else group(zeros, first))[1]
        self.values = window(blocks.ravel(), *self._window)

    def _groups(self, count: int) -> tuple[int, int]:
        """Returns the number and size of groups that hold this many blocks."""
        groups = ceil_div(count, max(self._plan.group, self._plan.longest_block // self.size))
        return groups, ceil_div(count, groups)

    def _spectra(self, x: Array, headless: bool) -> Any:
        groups, count = self._groups(ceil_div(len(x), self.size))
        length = count * self.size

        def group(x: Array, first: Any) -> tuple[Array, Array | None]:
            if headless:
                x = jnp.where(jnp.arange(length) < self._plan.head - first, 0, x)
            return self._transform.forward(blocks_of(x, self.size))

        if groups == 1:
            return group(fit(x, length), 0)
        items = fit(x, groups * length).reshape(groups, -1), length * jnp.arange(groups)
        spectra = lax.map(lambda item: group(*item), items)
        return jax.tree.map(lambda a: a.reshape(groups * count, -1), spectra)

    def shortfall(self) -> Array:
        """Returns `Tilt.shortfall` for each coefficient. Needs a rate."""
        x, y, tilt = self._x, self._y, self._transform.tilt
        assert tilt is not None
        index, exists = _pairs(self._diagonals, len(x), len(y))
        own, before = y[index], jnp.where((index > 0)[..., None], y[(index - 1).clip(0)], 0)
        upper, lower = tilt.bounds(x, own, before, exists)
        return window(tilt.shortfall(upper, lower, _delay(upper)).ravel(), *self._window)

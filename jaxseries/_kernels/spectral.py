"""FFT products, cut into blocks so that each transform stays in cache."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._arrays import ceil_div, fit, window
from jaxseries._kernels import certify
from jaxseries._kernels.loops import entry
from jaxseries._kernels.plan import Plan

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
        self.tilt = None if rate is None else certify.Tilt.of(rate, size)
        if size <= _LONGEST_TABLE:
            angle = np.pi / (2 * size) * np.arange(size)
            self._cos, self._sin = (
                jnp.asarray(f(angle), np.finfo(dtype).dtype) for f in (np.cos, np.sin)
            )
        elif self._real:
            ramp = np.pi / (2 * size) * jnp.arange(size, dtype=dtype)
            self._cos, self._sin = lax.optimization_barrier((jnp.cos(ramp), jnp.sin(ramp)))

    def forward(self, blocks: Array) -> tuple[Array, Array | None]:
        """Returns the blocks' spectra and, if there is a tilt, their measures."""
        measures = None
        if self.tilt is not None:
            blocks = _scale(blocks, self.tilt.up)
            measures = certify.measure(blocks)
        if self._real:
            return jnp.fft.fft(lax.complex(blocks * self._cos, blocks * self._sin)), measures
        return jnp.fft.fft(fit(blocks, 2 * self.size)), measures

    def backward(self, spectra: Array) -> tuple[Array, Array]:
        """Returns the lower and upper halves of the products with these spectra."""
        z = jnp.fft.ifft(spectra)
        if self._real:
            low = z.real * self._cos + z.imag * self._sin
            high = z.imag * self._cos - z.real * self._sin
        else:
            low, high = jnp.split(z, 2, -1)
        if self.tilt is None:
            return low, high
        return _scale(low, self.tilt.down[0]), _scale(high, self.tilt.down[1])


def blocks_of(x: Array, size: int) -> Array:
    """Cuts the last axis into zero-padded blocks."""
    count = ceil_div(x.shape[-1], size)
    return fit(x, count * size).reshape(*x.shape[:-1], count, size)


def _delay(rows: Array, first: Array | None = None) -> Array:
    """Moves each row one down, and puts `first` or zeros on top."""
    return jnp.concatenate([jnp.zeros_like(rows[:1]) if first is None else first[None], rows[:-1]])


def _pairs(diagonals: Array, xs: int, ys: int) -> tuple[Array, Array]:
    """Returns y's block index for each diagonal and block of x, and whether that block exists."""
    index = diagonals[:, None] - jnp.arange(xs)
    return jnp.clip(index, 0, ys - 1), (index >= 0) & (index < ys)


def _diagonal_sums(x: Array, y: Array, diagonals: Array, plan: Plan) -> Array:
    """Returns `sum_i x[i] y[k - i]` over the first axis, for each diagonal k."""
    if not plan.cheap_loops:
        index, exists = _pairs(diagonals, len(x), len(y))
        return jnp.where(exists[..., None], x * y[index], 0).sum(1)

    def diagonal(k: Array) -> Array:
        return lax.fori_loop(
            jnp.maximum(k - len(y) + 1, 0),
            jnp.minimum(k + 1, len(x)),
            lambda i, total: total + entry(x, i) * entry(y, k - i),
            jnp.zeros_like(x[0]),
        )

    return lax.map(diagonal, diagonals)


class BlockProduct:
    """The coefficients of x y from `start` to `start + length`, by FFT.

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
        rate: Array | None = None,
        clean: Callable[[Array, Array], Array] = lambda blocks, index: blocks,
    ):
        """Multiplies. A `rate` tilts the blocks; `clean` maps coefficients and their indices."""
        lengths = len(x), len(y), length
        self.size = size = plan.block_for(min(lengths), max(lengths), certified=rate is not None)
        self._plan, self._transform = plan, Transform(size, x.dtype, rate)
        first = max(start // size - 1, 0)
        self._window = start - first * size, length
        diagonals = first + self._groups(ceil_div(start + length, size) - first)
        self._diagonals = diagonals.ravel()
        (xs, self._x), (ys, self._y) = (self._spectra(v, clean) for v in (x, y))

        def group(overlap: Array, diagonals: Array) -> tuple[Array, Array]:
            low, high = self._transform.backward(_diagonal_sums(xs, ys, diagonals, plan))
            return high[-1], low + _delay(high, overlap)

        blocks = lax.scan(group, jnp.zeros(size, x.dtype), diagonals)[1]
        self.values = window(blocks.ravel(), *self._window)

    def _groups(self, count: int) -> Array:
        """Returns the indices of at least `count` blocks, one row for each group."""
        groups = ceil_div(count, self._plan.group_for(self.size))
        return jnp.arange(groups * ceil_div(count, groups)).reshape(groups, -1)

    def _spectra(self, x: Array, clean: Callable[[Array, Array], Array]) -> Any:
        count = ceil_div(len(x), self.size)
        index = self._groups(count)
        groups = fit(x, index.size * self.size).reshape(*index.shape, self.size)

        def group(item: tuple[Array, Array]) -> tuple[Array, Array | None]:
            blocks, index = item
            return self._transform.forward(
                clean(blocks, index[:, None] * self.size + jnp.arange(self.size))
            )

        return jax.tree.map(lambda a: a.reshape(index.size, -1), lax.map(group, (groups, index)))

    def shortfall(self) -> Array:
        """Returns `Tilt.shortfall` for each coefficient. Needs a rate."""
        x, y, tilt = self._x, self._y, self._transform.tilt
        assert tilt is not None
        index, exists = _pairs(self._diagonals, len(x), len(y))
        bounds, floors = certify.pair_sums(x, y[index], _delay(y)[index], tilt, exists, axis=1)
        return window(tilt.shortfall(bounds, _delay(bounds), floors).ravel(), *self._window)

"""Discrete Fourier transforms, for products of blocks.

Complex blocks are zero-padded. Real blocks are multiplied modulo z^size - i, which puts the two
halves of a product in the real and imaginary parts: no padding, and a complex transform of the
block's own size, which is about twice as fast as a real one of double the size.

"""

import math
from typing import Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._kernels.plan.settings import Plan
from jaxseries._numbers.arrays import fit, times_real

# Longer twiddle tables are computed on the device, not stored in the program.
_LONGEST_TABLE = 2**15
# The largest matrix of the last stage, which fills a TPU's 128 lanes, and of the stages before it.
_LAST_RADIX, _RADIX = 128, 32
_Parts = tuple[Array, Array]  # Real and imaginary.


class Fourier(Protocol):
    """A transform of blocks of one size, on their last axis.

    Attributes:
      margin: its worst error on any input, over its error on `certificate.probed_errors`' inputs.
    """

    margin: int

    def forward(self, blocks: Array) -> Array:
        """Returns the spectra."""

    def times(self, a: Array, b: Array) -> Array:
        """Multiplies two spectra."""

    def backward(self, spectra: Array) -> tuple[Array, ...]:
        """Returns the lower and the upper half of the products that have these spectra."""

    def parts(self, spectra: Array) -> _Parts:
        """Returns the real and the imaginary parts."""

    def whole(self, re: Array, im: Array) -> Array:
        """Undoes `parts`."""


def fourier_for(size: int, dtype: np.dtype, plan: Plan) -> Fourier:
    """Returns the device's transform for blocks of this size."""
    if plan.device.has_libraries:
        return LibraryFourier(size, dtype, plan.device.scales_inverse_fft)
    return MatrixFourier(size, dtype)


class LibraryFourier:
    """By XLA's FFT."""

    margin = 2

    def __init__(self, size: int, dtype: np.dtype, has_inverse: bool = True):
        self._has_inverse = has_inverse
        self._size, self._real = size, not np.issubdtype(dtype, np.complexfloating)
        if self._real and size <= _LONGEST_TABLE:
            angle = np.pi / (2 * size) * np.arange(size)
            self._cos, self._sin = (jnp.asarray(f(angle), dtype) for f in (np.cos, np.sin))
        elif self._real:
            ramp = np.pi / (2 * size) * lax.iota(dtype, size)
            self._cos, self._sin = lax.optimization_barrier((lax.cos(ramp), lax.sin(ramp)))

    def forward(self, blocks: Array) -> Array:
        if self._real:
            blocks = lax.complex(blocks * self._cos, blocks * self._sin)
        else:
            blocks = fit(blocks, 2 * self._size)
        return lax.fft(blocks, lax.FftType.FFT, blocks.shape[-1:])

    def times(self, a: Array, b: Array) -> Array:
        return a * b

    def parts(self, spectra: Array) -> _Parts:
        return spectra.real, spectra.imag

    def whole(self, re: Array, im: Array) -> Array:
        return lax.complex(re, im)

    def backward(self, spectra: Array) -> tuple[Array, ...]:
        length = spectra.shape[-1]
        if self._has_inverse:
            z = lax.fft(spectra, lax.FftType.IFFT, (length,))
        else:  # From 2^31 entries in all rows on, a GPU's inverse omits the division by its length.
            z = times_real(lax.fft(spectra.conj(), lax.FftType.FFT, (length,)).conj(), 1 / length)
        if not self._real:
            return tuple(jnp.split(z, 2, -1))
        re, im = lax.real(z), lax.imag(z)
        return re * self._cos + im * self._sin, im * self._cos - re * self._sin


class MatrixFourier:
    """By real matrix products at the highest precision, with every table rounded on the host.

    A TPU's own FFT ignores `precision`, and has no complex128. A spectrum here is real: its real
    parts, then its imaginary parts, in the order that decimation in frequency leaves them.
    """

    margin = 6  # A long inner product rounds with a bias, which depends on the values.

    def __init__(self, size: int, dtype: np.dtype):
        self._real = not np.issubdtype(dtype, np.complexfloating)
        self._dtype = np.finfo(dtype).dtype
        self._length = size if self._real else 2 * size
        radices = [_divisor(self._length, _LAST_RADIX)]
        while math.prod(radices) < self._length:
            radices.insert(0, _divisor(self._length // math.prod(radices), _RADIX))
        # The roots of z^size = i lie a quarter of a step from those of z^size = 1.
        shifts = [0.25 * self._real] + [0] * (len(radices) - 1)
        self._stages = [_Stage(radices[i:], shift, self._dtype) for i, shift in enumerate(shifts)]

    def forward(self, blocks: Array) -> Array:
        z = fit(blocks, self._length)
        parts = z.real, z.imag
        for stage in self._stages:
            parts = stage.twiddle(stage.butterflies(parts, 1), 1)
        return jnp.concatenate(parts, -1)

    def times(self, a: Array, b: Array) -> Array:
        return jnp.concatenate(_times(_halves(a, -1), _halves(b, -1), 1), -1)

    def parts(self, spectra: Array) -> _Parts:
        return _halves(spectra, -1)

    def whole(self, re: Array, im: Array) -> Array:
        return jnp.concatenate([re, im], -1)

    def backward(self, spectra: Array) -> tuple[Array, ...]:
        parts = _halves(spectra / self._length, -1)
        for stage in reversed(self._stages):
            parts = stage.butterflies(stage.twiddle(parts, -1), -1)
        return parts if self._real else _halves(lax.complex(*parts), -1)


class _Stage:
    """One step of Cooley and Tukey's algorithm. With the sign -1, each method undoes itself.

    It splits transforms of length prod(radices) into radices[0] shorter ones.
    """

    def __init__(self, radices: list[int], shift: float, dtype: np.dtype):
        radix, length = radices[0], math.prod(radices)
        self._shape = (radix, length // radix) if length > radix else (radix,)

        def roots(indices: np.ndarray, order: int) -> tuple[np.ndarray, ...]:
            turns = np.outer(np.arange(radix) - shift, indices) % order / order
            angle = -2 * np.arccos(np.longdouble(-1)) * turns
            return tuple(f(angle).astype(dtype) for f in (np.cos, np.sin))

        cos, sin = roots(np.arange(radix, dtype=np.longdouble), radix)
        self._matrix = np.block([[cos, -sin], [sin, cos]])
        # A long table is the outer product of a coarse and a fine one.
        rest = length // radix
        fine = rest if length <= _LONGEST_TABLE else _divisor(rest, max(math.isqrt(rest), 128))
        self._grid = radix, rest // fine, fine
        steps = fine * np.arange(rest // fine)[:, None], np.arange(fine)[None]
        self._tables = [
            tuple(v.reshape(radix, *k.shape) for v in roots(k.astype(np.longdouble), length))
            for k in steps
            if k.size > 1
        ]

    def butterflies(self, parts: _Parts, sign: int) -> _Parts:
        shape, axis = parts[0].shape, -len(self._shape)
        z = jnp.concatenate([p.reshape(*shape[:-1], -1, *self._shape) for p in parts], axis)
        formula = "ka,...aj->...kj" if axis == -2 else "ka,...a->...k"
        z = jnp.einsum(
            formula, self._matrix if sign > 0 else self._matrix.T, z, precision="highest"
        )
        re, im = _halves(z, axis)
        return re.reshape(shape), im.reshape(shape)

    def twiddle(self, parts: _Parts, sign: int) -> _Parts:
        shape = parts[0].shape
        re, im = (p.reshape(*shape[:-1], -1, *self._grid) for p in parts)
        # The barrier stops XLA from multiplying the tables out.
        for table in lax.optimization_barrier(self._tables):
            re, im = _times((re, im), table, sign)
        return re.reshape(shape), im.reshape(shape)


def _divisor(n: int, most: int) -> int:
    """Returns the largest divisor of n from 2 to `most`, or n if there is none."""
    return next((d for d in range(min(n, most), 1, -1) if n % d == 0), n)


def _halves(x: Array, axis: int) -> _Parts:
    first, second = jnp.split(x, 2, axis)
    return first, second


def _times(a: _Parts, b: tuple[Array, ...], sign: int) -> _Parts:
    """Returns a b, or for sign -1, a times the conjugate of b."""
    cos, sin = b[0], b[1] if sign > 0 else -b[1]
    return a[0] * cos - a[1] * sin, a[0] * sin + a[1] * cos

"""Sums of products of blocks, by FFT.

Every algorithm that sums by FFT takes the same steps. It transforms blocks of both operands. It
adds up the pointwise products of the pairs whose block indices have one sum, which is a *diagonal*.
It transforms that back, and gets two halves: the outputs of that block, and what overlaps the next.
The algorithms only differ in which pairs they take, and when.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxseries._kernels.fft.certificate import (
    PROMISE,
    Certifier,
    Norms,
    cpu_errors,
    least_sum,
    packed_norms,
)
from jaxseries._kernels.fft.tilt import Tilt
from jaxseries._kernels.fft.transforms import fourier_for
from jaxseries._kernels.plan.settings import Plan
from jaxseries._kernels.reductions import reduce_each
from jaxseries._numbers.arrays import times_real


class Spectra(NamedTuple):
    """Transformed blocks and their `packed_norms`, which are empty without a certifier."""

    values: Array
    norms: Array


class Bounds(NamedTuple):
    """What is known of the products on one diagonal, after the tilt.

    Attributes:
      error: a bound on their rounding error, in eps.
      least: a lower bound on their |x| * |y|.
      dropped: a bound on the terms of any pairs that were left out.
    """

    error: Array
    least: Array
    dropped: Array | float = 0


class BlockTransform:
    """The transform for one size of block. With a certifier, it tilts and measures the blocks."""

    def __init__(self, size: int, dtype: np.dtype, plan: Plan, certifier: Certifier | None = None):
        self.size, self.fourier = size, fourier_for(size, dtype, plan)
        self.times, self.certifier, self._dtype = self.fourier.times, certifier, dtype
        if certifier is not None:
            self._tilt = Tilt(certifier.rate, size, certifier.tiny)
            self._errors = certifier.errors or cpu_errors(size)

    def zeros(self, *shape: int) -> Array:
        """Returns the spectra of so many blocks of zeros."""
        like = jax.eval_shape(self.fourier.forward, jax.ShapeDtypeStruct((self.size,), self._dtype))
        return lax.full((*shape, *like.shape), 0, like.dtype)

    def forward(self, blocks: Array) -> Spectra:
        """Transforms blocks."""
        if self.certifier is None:
            return Spectra(self.fourier.forward(blocks), blocks.real[..., :0])
        blocks = times_real(blocks, self._tilt.flattening())
        norms = packed_norms(blocks, self.certifier.tiny)
        return Spectra(self.fourier.forward(blocks), norms)

    def backward(self, diagonal: Array) -> tuple[Array, Array]:
        """Returns the lower and the upper half of the products whose spectra add up to this."""
        low, high = self.fourier.backward(diagonal)
        if self.certifier is None:
            return low, high
        return times_real(low, self._tilt.restoring(0)), times_real(high, self._tilt.restoring(1))

    def bounds(
        self, x: Array, y: Array, before_y: Array, exists: ArrayLike, dropped: Array | None = None
    ) -> Bounds:
        """Adds up the bounds for the pairs of blocks on a diagonal, which is the last axis.

        Args:
          x: the `packed_norms` of each pair's first block.
          y: those of its second.
          before_y: those of the block before its second.
          exists: which pairs count.
          dropped: a bound on the terms of each pair that does not.
        """
        a, b, c = map(Norms.unpacked, (x, y, before_y))
        error = self._errors.of(a, b, self.size)
        least = least_sum(a.floor, lax.min(b.floor, c.floor * self._tilt.growth()), self.size)
        terms = [jnp.where(exists, error, 0), jnp.where(exists, least, 0)]
        terms += [] if dropped is None else [dropped]
        return Bounds(*reduce_each(*((v, lax.add) for v in terms)))

    def shortfalls(self, bounds: Bounds) -> tuple[Array, Array]:
        """Returns what a diagonal adds to the shortfalls of its own block, and of the next."""
        info = np.finfo(bounds.error.dtype)
        needed = float(info.eps) / PROMISE[info.bits] * bounds.error
        # Unlike the bound on rounding, this one may be reached. It gets a quarter of the promise.
        lost = 4 / PROMISE[info.bits] * bounds.dropped
        own = (needed - bounds.least)[..., None] * self._tilt.restoring(0) + lost
        return own, needed[..., None] * self._tilt.restoring(1) + lost

    def shortfall(self, bounds: Bounds, previous_error: Array) -> Array:
        """Returns the shortfall of a block's outputs, from its diagonal and the one before."""
        overlap = self.shortfalls(bounds._replace(error=previous_error))[1]
        return self.shortfalls(bounds)[0] + overlap

"""Decides which outputs of an FFT product keep the promise of `method="auto"`.

The promise is an error in coefficient k that is small against (|x| * |y|)_k, the sum of its terms'
magnitudes. An FFT errs by the same amount in every output of a pair of blocks, and norms of the
blocks bound that error. Dividing the bound by the promise gives the least |x| * |y| that an output
needs. What is left of that after all known lower bounds on |x| * |y| is the output's *shortfall*.
An output is *certified* once its shortfall is not positive.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._kernels.fft.transforms import Fourier, fourier_for
from jaxseries._kernels.plan.settings import Plan
from jaxseries._kernels.reductions import larger, reduce_each
from jaxseries._numbers.arrays import magnitude, window

# What method="auto" promises for a sum, relative to the sum of its terms' magnitudes, by the bits
# of the dtype.
PROMISE = {32: 1e-4, 64: 1e-10}


class Norms(NamedTuple):
    """The magnitudes in each of some blocks.

    `floor` is a level that most of a block reaches. With M half the mean magnitude, and d the mean
    of max(1 - |x| / M, 0), it is M (1 - 3d). It gives a lower bound on |x| * |y|: see `least_sum`.
    """

    peak: Array
    sum: Array
    euclidean: Array
    floor: Array

    @classmethod
    def unpacked(cls, packed: Array) -> "Norms":
        """Reads the result of `packed_norms`."""
        return cls(*jnp.unstack(packed, axis=-1))


NORMS = len(Norms._fields)


@functools.partial(jax.jit, static_argnums=1, inline=True)
def packed_norms(blocks: Array, tiny: float) -> Array:
    """Returns the `Norms` of each block, on a last axis. Numbers below `tiny` may be flushed."""
    size, info, values = blocks.shape[-1], jnp.finfo(blocks.dtype), magnitude(blocks)
    peak, total = reduce_each((values, larger), (values, lax.add))
    level = total / (2 * size)
    squares = lax.square(values / jnp.maximum(peak, tiny)[..., None])
    squares, filled = reduce_each((squares, lax.add), (lax.min(values, level[..., None]), lax.add))
    # Flushing subnormals inside the FFT acts like an error of `tiny` in every input.
    flush = lax.sign(peak) * (tiny / float(info.eps))
    norm = peak * lax.sqrt(jnp.maximum(squares, 1)) + flush * math.sqrt(size)
    floor = jnp.maximum(3 / size * filled - 2 * level, 0)
    return jnp.stack(Norms(peak + flush, total + flush * size, norm, floor), -1)


def least_sum(floor: Array, other_floor: Array, size: int) -> Array:
    """Bounds the sum of |x_i| |y_(k-i)| over a block of x from below, for every k.

    A block of x meets two blocks of y, and `other_floor` is the lesser of their floors. The bound
    follows from uv >= u + v - 1 on [0, 1].
    """
    return 2 / 3 * size * floor * other_floor


class Errors(NamedTuple):
    """By how many eps a product of blocks errs. The tests of the transforms check these.

    Attributes:
      aligned: times a bound on |x| * |y|. It is for roundings that add up, as for two constants.
      scattered: times the Euclidean norms, over the root of the size. It is for the largest of
        many independent roundings, as for noise times a spike.
    """

    aligned: Array | float
    scattered: Array | float

    def of(self, a: Norms, b: Norms, size: int) -> Array:
        """Bounds the error in the product of two blocks, in eps."""
        norms = a.euclidean * b.euclidean
        upper = lax.min(lax.min(a.peak * b.sum, a.sum * b.peak), norms)
        return lax.max(self.aligned * upper, self.scattered / math.sqrt(size) * norms)


def cpu_errors(size: int) -> Errors:
    """Returns the errors of the CPU's FFT. The worst measured are 4.5 and 0.6 log2(size)."""
    return Errors(5, 0.8 * math.log2(size))


def probed_errors(fourier: Fourier, size: int, dtype: np.dtype) -> Errors:
    """Measures a transform on the device that runs it, by three products with known results.

    They are random signs times a spike, a spike times itself, and ones times themselves.
    """
    k, at = lax.iota(np.uint32, size), size // 3
    hashed = (k + 1) * np.uint32(2654435761)
    hashed = (hashed ^ (hashed >> 15)) * np.uint32(2246822519)
    signs = jnp.where(hashed >> 31 == 0, 1, -1)
    # The barrier stops XLA from running the probes itself, on the host.
    blocks = lax.optimization_barrier(jnp.stack([signs, k == at, k >= 0]).astype(dtype))
    spectra = fourier.forward(blocks)
    partners = lax.concatenate([spectra[1:2], spectra[1:]], 0)
    halves = fourier.backward(fourier.times(spectra, partners))
    triangle = size - jnp.abs(lax.iota(np.int32, 2 * size) - (size - 1))
    exact = jnp.concatenate([window(blocks[:2], -at, 2 * size), triangle[None].astype(dtype)])
    errors = magnitude(jnp.concatenate(halves, -1) - exact).max(-1)
    scattered, spikes, constants = fourier.margin / float(np.finfo(dtype).eps) * errors
    measured = lax.max(spikes, constants / size), scattered
    return Errors(*map(jnp.maximum, measured, cpu_errors(size)))


class Certifier(NamedTuple):
    """What the transforms of one kernel share, in order to certify their products.

    Attributes:
      rate: the slope of log|x| that they flatten: see `tilt`.
      errors: of the largest transform, or None for `cpu_errors`.
      tiny: numbers below this may be flushed to zero.
    """

    rate: Array
    errors: Errors | None
    tiny: float

    @classmethod
    def of(cls, rate: Array, largest: int, dtype: np.dtype, plan: Plan) -> "Certifier":
        """Returns the one for blocks up to the `largest` size."""
        errors = None
        if not plan.device.fft_error_is_known:
            errors = probed_errors(fourier_for(largest, dtype, plan), largest, dtype)
        return cls(rate, errors, plan.tiny(dtype))


class Estimate(NamedTuple):
    """Sums from an FFT, and the shortfall of each, which is never NaN."""

    values: Array
    shortfall: Array

    @classmethod
    def of(cls, values: Array, shortfall: Array) -> "Estimate":
        """Takes the sums' own magnitudes off the shortfall, as they are lower bounds too."""
        rest = shortfall - magnitude(values)
        return cls(values, jnp.where(lax.is_finite(rest), rest, np.inf))

    def or_else(self, other: "Estimate") -> "Estimate":
        """Takes the other's sums where these are not certified, and those are closer to it."""
        better = (self.shortfall > 0) & (other.shortfall < self.shortfall)
        return jax.tree.map(functools.partial(jnp.where, better), other, self)

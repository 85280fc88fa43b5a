"""Decides which outputs of a blocked FFT product keep the promise of `method="auto"`.

The FFT product of two blocks errs, in every output, by a few eps times the largest coefficient
of |x| * |y|, and norms of the blocks bound that. An output is certified when this noise is small
against a lower bound on its own coefficient of |x| * |y|.

Substituting z -> rz inside the blocks changes no sum, but flattens geometric growth and decay,
so that far more outputs pass.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._kernels.loops import entry, larger, reduce_each, reduce_last
from jaxseries._numbers.arrays import magnitude, window

# What method="auto" promises for a sum, relative to the sum of its terms' magnitudes.
PROMISE = {32: 1e-4, 64: 1e-10}


class Errors(NamedTuple):
    """How many eps a product of blocks errs by. `tests/kernels/test_fourier.py` checks them."""

    aligned: Any  # Times a bound on |x| * |y|: roundings that add up, as for two constants.
    scattered: Any  # Times |x| |y| / sqrt(size): the largest of many, as for noise and a spike.

    def of(self, a: "Measures", b: "Measures", size: int) -> Array:
        """Bounds the error in the product of two blocks, in eps."""
        norms = a.norm * b.norm
        upper = lax.min(lax.min(a.peak * b.sum, a.sum * b.peak), norms)
        return lax.max(self.aligned * upper, self.scattered / math.sqrt(size) * norms)


class Certificate(NamedTuple):
    """What all the transforms of one kernel share."""

    rate: Array  # The slope of log|x| that they flatten.
    errors: Errors | None  # Or `cpu_errors`.
    tiny: float  # Numbers below this may be flushed to zero.


class Estimate(NamedTuple):
    """Sums from an FFT, and how much of |x| * |y| is still to be shown before each is certified."""

    values: Array
    need: Array  # Never NaN.

    @classmethod
    def of(cls, values: Array, shortfall: Array) -> "Estimate":
        """A sum is itself a lower bound on its |x| * |y|."""
        need = shortfall - magnitude(values)
        return cls(values, jnp.where(lax.is_finite(need), need, np.inf))

    def or_else(self, other: "Estimate") -> "Estimate":
        """Takes the other's sums where they need less, and these are not certified."""
        better = (self.need > 0) & (other.need < self.need)
        return jax.tree.map(functools.partial(jnp.where, better), other, self)


def cpu_errors(size: int) -> Errors:
    """Returns the errors of the CPU's FFT. The worst measured are 4.5 and 0.6 log2(size)."""
    return Errors(5, 0.8 * math.log2(size))


def probed_errors(fourier: Any, size: int, dtype: np.dtype) -> Errors:
    """Measures a transform on the device that runs it, by three products with known results."""
    k, at = lax.iota(np.uint32, size), size // 3
    hashed = (k + 1) * np.uint32(2654435761)
    hashed = (hashed ^ (hashed >> 15)) * np.uint32(2246822519)
    noise = jnp.where(hashed >> 31 == 0, 1, -1)
    # The barrier stops XLA from running the probes itself, on the host.
    blocks = lax.optimization_barrier(jnp.stack([noise, k == at, k >= 0]).astype(dtype))
    spectra = fourier.forward(blocks)
    halves = fourier.backward(
        fourier.times(spectra, lax.concatenate([spectra[1:2], spectra[1:]], 0))
    )
    triangle = size - jnp.abs(lax.iota(np.int32, 2 * size) - (size - 1))
    exact = jnp.concatenate([window(blocks[:2], -at, 2 * size), triangle[None].astype(dtype)])
    errors = magnitude(jnp.concatenate(halves, -1) - exact).max(-1)
    scattered, spikes, constants = fourier.margin / float(np.finfo(dtype).eps) * errors
    measured = lax.max(spikes, constants / size), scattered
    return Errors(*map(jnp.maximum, measured, cpu_errors(size)))


class Measures(NamedTuple):
    """The magnitudes in blocks.

    `floor` is a level that most of the block reaches. With M half the mean magnitude, and d the
    mean of max(1 - |x| / M, 0), it is M (1 - 3d). Since uv >= u + v - 1 on [0, 1], the sum of
    |x_i| |y_(k-i)| over a block of x, which meets two blocks of y, is at least 2/3 of the block
    size times x's floor times the lesser of y's two.
    """

    peak: Array
    sum: Array
    norm: Array
    floor: Array


@functools.partial(jax.jit, static_argnums=1, inline=True)
def measure(blocks: Array, tiny: float) -> Array:
    """Returns the `Measures` of each block, on a new last axis."""
    size, info, values = blocks.shape[-1], jnp.finfo(blocks.dtype), magnitude(blocks)
    peak, total = reduce_each((values, larger), (values, lax.add))
    level = total / (2 * size)
    squares = lax.square(values / jnp.maximum(peak, tiny)[..., None])
    squares, filled = reduce_each((squares, lax.add), (lax.min(values, level[..., None]), lax.add))
    # Flushing subnormals inside the FFT acts like an error of `tiny` in every input.
    flush = lax.sign(peak) * (tiny / float(info.eps))
    norm = peak * lax.sqrt(jnp.maximum(squares, 1)) + flush * math.sqrt(size)
    floor = jnp.maximum(3 / size * filled - 2 * level, 0)
    return jnp.stack(Measures(peak + flush, total + flush * size, norm, floor), -1)


@functools.partial(jax.jit, static_argnums=1, inline=True)
def growth_rate(x: Array, stride: int) -> Array:
    """Estimates the slope of log|x| over the second half of its support, from samples.

    Returns 0 for a fall that is much steeper than in the quarter before: no slope serves a bell.
    """
    rows = x[: len(x) // stride * stride].reshape(-1, stride)
    peaks = functools.reduce(lax.max, (magnitude(rows[:, i]) for i in range(min(stride, 4))))
    last = reduce_last(jnp.where(peaks > 0, jnp.arange(len(peaks)) - 1, 0), larger)

    def slope(end: Array) -> Array:
        middle = end >> 1
        rise = lax.log(entry(peaks, end) / entry(peaks, middle))
        return rise / ((end - middle) * stride).astype(rise.dtype)

    rate, before = slope(last), slope(last >> 1)
    curved = lax.is_finite(before) & (rate < 0) & (before > 0.75 * rate)
    # Before the barrier, these steps are one kernel.
    return lax.optimization_barrier(jnp.where(lax.is_finite(rate) & ~curved, rate, 0))


class Tilt:
    """The substitution z -> rz that flattens exp(rate k) in a block, and causes no underflow.

    Attributes:
      size: the length of a block.
    """

    def __init__(self, certificate: Certificate, size: int):
        rate, errors, tiny = certificate
        self.size, self._errors = size, errors or cpu_errors(size)
        limit = -math.log(tiny) / 2.05
        rise = jnp.clip(rate * size, -limit, limit)
        top = jnp.maximum(rise, 0)
        ramp = rise / size * lax.iota(rate.dtype, size) - top
        exponents = jnp.stack([-ramp, ramp - top, ramp + (rise - top)])
        self._table = lax.optimization_barrier(lax.exp(exponents))

    def up(self) -> Array:
        """Returns what multiplies a block before its FFT."""
        return self._table[0]

    def down(self, half: int) -> Array:
        """Returns what multiplies the lower or the upper half of a block product."""
        return self._table[1 + half]

    def bounds(
        self, x: Array, y: Array, before_y: Array, exists: Array, *more: Array
    ) -> tuple[Array, ...]:
        """Sums bounds on the error, and on |x| * |y| from below, over the last axis of pairs."""
        a, b, c = (Measures(*jnp.unstack(v, axis=-1)) for v in (x, y, before_y))
        error = self._errors.of(a, b, self.size)
        growth = self.down(1)[0] * self.up()[0] ** 2  # Across one block.
        lower = a.floor * lax.min(b.floor, c.floor * growth)
        terms = jnp.where(exists, error, 0), jnp.where(exists, lower, 0), *more
        return reduce_each(*((v, lax.add) for v in terms))

    def shortfall(self, error: Array, lower: Array, previous: Array) -> Array:
        """Returns how much more of |x| * |y| each output of a block needs to be certified.

        Args:
          error: the bound on the error of the block products that start at this block.
          lower: their lower bound.
          previous: the bound on the error of those that start one block earlier.
        """
        return self.halves(error, lower)[0] + self.halves(previous, lower)[1]

    def halves(self, error: Array, lower: Array, dropped: Any = 0) -> tuple[Array, Array]:
        """Returns what products add to the `shortfall` of their first block, and of the next.

        `dropped` bounds the terms that were left out of them. Unlike the noise, it may be reached,
        so it gets only a quarter of the promise.
        """
        info = np.finfo(error.dtype)
        noise = float(info.eps) / PROMISE[info.bits] * error
        lost = 4 / PROMISE[info.bits] * dropped
        own = noise - 2 / 3 * self.size * lower
        return own[..., None] * self.down(0) + lost, noise[..., None] * self.down(1) + lost

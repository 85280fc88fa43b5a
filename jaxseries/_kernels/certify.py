"""Decides which outputs of a blocked FFT product keep the promise of `method="auto"`.

The FFT product of two blocks errs, in every output, by a few eps times the largest coefficient
of |x| * |y|, and norms of the blocks bound that. An output is certified when this noise is small
against a lower bound on its own coefficient of |x| * |y|.

Substituting z -> rz inside the blocks changes no sum, but flattens geometric growth and decay,
so that far more outputs pass.
"""

import functools
import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._arrays import magnitude
from jaxseries._kernels.loops import entry, larger, reduce_last, reduce_pair
from jaxseries._kernels.plan import noise_ratio

PEAK, SUM, NORM, FLOOR = range(4)


def measure(blocks: Array) -> Array:
    """Returns each block's PEAK, SUM, NORM and FLOOR, on a new last axis.

    FLOOR is a level that most of the block reaches. With M half the mean magnitude, and d the
    mean of max(1 - |x| / M, 0), it is M (1 - 3d). Since uv >= u + v - 1 on [0, 1], the sum of
    |x_i| |y_(k-i)| over a block of x, which meets two blocks of y, is at least 2/3 of the block
    size times x's floor times the lesser of y's two.
    """
    size = blocks.shape[-1]
    info = jnp.finfo(blocks.dtype)
    values = magnitude(blocks)
    peak, total = reduce_pair(values, values, larger, lax.add)
    level = total / (2 * size)
    squares = jnp.square(values / jnp.where(peak > 0, peak, 1)[..., None])
    squares, filled = reduce_pair(squares, jnp.minimum(values, level[..., None]), lax.add, lax.add)
    # Flushing subnormals inside the FFT acts like an error of `tiny` in every input.
    flush = jnp.where(peak > 0, info.tiny / info.eps, 0)
    norm = peak * jnp.sqrt(jnp.maximum(squares, 1)) + flush * math.sqrt(size)
    floor = jnp.maximum(3 / size * filled - 2 * level, 0)
    return jnp.stack([peak + flush, total + flush * size, norm, floor], -1)


def pair_sums(
    x: Array, y: Array, before_y: Array, tilt: "Tilt", exists: Array | bool, axis: int
) -> tuple[Array, Array]:
    """Sums upper and lower bounds on |x| * |y| over pairs of blocks, given by their measures."""
    mixed = jnp.minimum(x[..., PEAK] * y[..., SUM], x[..., SUM] * y[..., PEAK])
    upper = jnp.minimum(mixed, x[..., NORM] * y[..., NORM])
    lower = x[..., FLOOR] * jnp.minimum(y[..., FLOOR], before_y[..., FLOOR] * tilt.step)
    upper, lower = (jnp.moveaxis(jnp.where(exists, v, 0), axis, -1) for v in (upper, lower))
    return reduce_pair(upper, lower, lax.add, lax.add)


def growth_rate(x: Array, stride: int) -> Array:
    """Estimates the slope of log|x| over the second half of its support, from samples."""
    rows = x[: len(x) // stride * stride].reshape(-1, stride)
    peaks = functools.reduce(jnp.maximum, (magnitude(rows[:, i]) for i in range(min(stride, 4))))
    index = jnp.arange(len(peaks))
    last = jnp.maximum(reduce_last(jnp.where(peaks > 0, index, 0), larger) - 1, 0)
    middle = lax.div(last, 2)
    rise = jnp.log(entry(peaks, last) / entry(peaks, middle))
    rate = rise / ((last - middle) * stride).astype(rise.dtype)
    return jnp.where(jnp.isfinite(rate), rate, 0)


class Tilt(NamedTuple):
    """The substitution z -> rz within blocks, scaled so that it causes no underflow."""

    up: Array  # Multiplies a block before its FFT.
    down: Array  # (2, size): multiplies the two halves of a block product.
    step: Array  # Brings a tilted block to the scale of the next one.

    @classmethod
    def of(cls, rate: Array, size: int) -> "Tilt":
        """Returns the tilt that flattens exp(rate * k)."""
        limit = -math.log(np.finfo(rate.dtype).tiny) / 2.05
        rise = jnp.clip(rate * size, -limit, limit)
        top = jnp.maximum(rise, 0)
        ramp = rise / size * jnp.arange(size, dtype=rate.dtype)
        low = jnp.exp(ramp - top)
        down = low * jnp.exp(jnp.stack([-top, rise - top]))[:, None]
        return cls(*lax.optimization_barrier((1 / low, down, jnp.exp(rise))))

    def shortfall(self, bound: Array, previous_bound: Array, floors: Array) -> Array:
        """Returns how much more of |x| * |y| each output of a block needs to be certified.

        Args:
          bound: the upper `pair_sums` of the block products that start at this block.
          previous_bound: the same for those that start one block earlier.
          floors: the lower `pair_sums` of the former.
        """
        ratio, size = noise_ratio(bound.dtype), self.up.shape[-1]
        own = ratio * bound - 2 / 3 * size * floors
        return own[..., None] * self.down[0] + (ratio * previous_bound)[..., None] * self.down[1]

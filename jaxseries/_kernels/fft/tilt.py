"""Flattens geometric growth and decay before an FFT.

A *tilt* is the substitution z -> rz inside each block. It changes no sum, once it is undone. But an
FFT errs in proportion to the largest terms of its blocks, so far more outputs are certified if all
the terms have about one size.
"""

import functools
import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxseries._kernels.reductions import larger, reduce_last
from jaxseries._kernels.slices import entry
from jaxseries._numbers.arrays import magnitude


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
    """The factors that flatten exp(rate k) in a block, as far as that causes no underflow."""

    def __init__(self, rate: Array, size: int, tiny: float):
        limit = -math.log(tiny) / 2.05
        rise = jnp.clip(rate * size, -limit, limit)
        top = jnp.maximum(rise, 0)
        ramp = rise / size * lax.iota(rate.dtype, size) - top
        exponents = jnp.stack([-ramp, ramp - top, ramp + (rise - top)])
        self._table = lax.optimization_barrier(lax.exp(exponents))

    def flattening(self) -> Array:
        """Returns what multiplies a block before its FFT."""
        return self._table[0]

    def restoring(self, half: int) -> Array:
        """Returns what multiplies the lower (0) or the upper (1) half of a product after it."""
        return self._table[1 + half]

    def growth(self) -> Array:
        """Returns by what factor the flattened envelope grows from one block to the next."""
        return self.restoring(1)[0] * self.flattening()[0] ** 2

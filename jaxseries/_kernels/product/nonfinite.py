"""Where an inf or NaN in an operand shows in a product.

It spoils exactly the outputs that have a term with it. In a *cotangent*, a zero cancels it. A long
product would spread it over a whole block or tile. So there it counts as zero at first, and its
NaNs are put in afterwards.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._kernels.reductions import reduce_each
from jaxseries._numbers.arrays import indices


def times(a: Array, b: Array, cancel: tuple[bool, bool]) -> Array:
    """Multiplies entry by entry. A zero in an operand that `cancel` marks gives 0 in any case."""
    # There is a call for each term of a short operand, and `lax` traces faster than `jnp`.
    a, b = (lax.broadcast_to_rank(v, max(a.ndim, b.ndim)) for v in (a, b))
    y, zero = lax.mul(a, b), np.zeros((), a.dtype)
    for v, cancels in zip((a, b), cancel, strict=True):
        if cancels:
            vanishes = lax.broadcast_in_dim(lax.eq(v, zero), y.shape, range(y.ndim))
            y = lax.select(vanishes, lax.broadcast(zero, y.shape), y)
    return y


class _Extents(NamedTuple):
    """The first and last index of an operand's non-finite entries, and of those that cancel none.

    Where there is no such entry, the last index is -1.
    """

    first_bad: Array
    last_bad: Array
    first_live: Array
    last_live: Array


@functools.partial(jax.jit, inline=True)
def _extents(x: Array, is_cotangent: Array) -> _Extents:
    size, up = x.shape[-1], indices(x) + 1
    masks, ramps = (~jnp.isfinite(x), (x != 0) | ~is_cotangent), (size + 1 - up, up)
    ends = reduce_each(*((jnp.where(mask, ramp, 0), lax.max) for mask in masks for ramp in ramps))
    return _Extents(size - ends[0], ends[1] - 1, size - ends[2], ends[3] - 1)


def restored(
    out: Array, x: Array, y: Array, start: int, cotangents: Array, axes: tuple[int, ...] = ()
) -> Array:
    """Puts the NaNs into a product of finite parts, which was summed over `axes`.

    Below a cotangent's first term it puts exact zeros, which cancel a NaN in the next pullback.
    """
    # Degrees count from the end of out, so that a sum of two fits in 32 bits.
    k, end = indices(out) - out.shape[-1], start + out.shape[-1]
    a, b = _extents(x, cotangents[0]), _extents(y, cotangents[1])

    def least(v: Array) -> Array:
        return v.min(axes)[..., None] if axes else v

    def reached(own: _Extents, other: _Extents) -> Array:
        meet = (own.last_bad >= 0) & (other.last_live >= 0)
        first = jnp.where(meet, own.first_bad - end + other.first_live, 0)
        last = jnp.where(meet, own.last_bad - end + other.last_live, -end - 1)
        return (k >= least(first)) & (-k >= least(-last))

    out = jnp.where(k < least(a.first_live - end + b.first_live), 0, out)
    return jnp.where(reached(a, b) | reached(b, a), jnp.nan, out)

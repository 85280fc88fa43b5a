"""Exact multiplication by powers of two that would overflow on their own.

An *octave* is a factor of two.
"""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.interpreters import ad

from jaxseries._jax.batches import mapped_axis_first
from jaxseries._jax.primitives import Lowering, Target, define, set_transpose
from jaxseries._numbers.arrays import indices, magnitude, select

# Octaves of room at each end of the range, for the factors k in a recurrence and for its sums.
# A factor of fewer octaves lifts a term that underflowed only into that room.
MARGIN = 20


def reach(dtype: np.dtype) -> np.int32:
    """Returns the largest exponent that `power_of_two` can make."""
    return np.int32(min(jnp.finfo(dtype).maxexp - 2, 8 * 126))


def _divmod(exponent: Array, bits: int) -> tuple[Array, Array]:
    """Divides by 2^bits, toward zero. XLA would compile a real division as a kernel of its own."""
    quotient = lax.sign(exponent) * (abs(exponent) >> bits)
    return quotient, exponent - (quotient << bits)


def power_of_two(exponent: Array, dtype: np.dtype, emulated: bool = True) -> Array:
    """Returns 2^exponent in a real dtype, or near the ends of its range a more moderate power."""
    info, most = jnp.finfo(dtype), reach(dtype)
    exponent = lax.clamp(-most, exponent, most)
    if info.bits < 64 or not emulated:
        bits = (exponent + (info.maxexp - 1)).astype(f"int{info.bits}") << info.nmant
        return lax.bitcast_convert_type(bits, info.dtype)
    # A TPU emulates float64, so its bits cannot be written, and its range may be float32's.
    eighth, rest = (
        power_of_two(e, np.dtype(np.float32)).astype(info.dtype) for e in _divmod(exponent, 3)
    )
    power = eighth**8 * rest
    return select(lax.is_finite(power), power, 2.0**126)


def exponent_bits(size: Array, narrow: bool) -> Array:
    """Returns the ceiling of log2(size), read from its bits. If `narrow`, from a float32's."""
    info = jnp.finfo(np.float32 if narrow else size.dtype)
    bits = lax.bitcast_convert_type(size.astype(info.dtype), np.dtype(f"int{info.bits}"))
    return ((bits - 1) >> info.nmant).astype(np.int32) + info.minexp


def octaves(x: Array, narrow: bool) -> Array:
    """Returns the `exponent_bits` of each number's magnitude, and 0 for 0, inf and NaN."""
    size = magnitude(x)
    return jnp.where((size > 0) & lax.is_finite(size), exponent_bits(size, narrow), 0)


def exponent_of(size: Array) -> Array:
    """Returns the floor of log2(size), give or take rounding, or 0 if that is not finite."""
    exponent = lax.floor(jnp.log2(lax.stop_gradient(size)))
    return select(lax.is_finite(exponent), exponent, 0).astype(np.int32)


def _ldexp(x: Array, exponent: Array) -> Array:
    limit = 4 * reach(x.dtype)
    parts = _divmod(lax.clamp(-limit, exponent, limit), 2)
    # The barrier stops XLA from folding constant factors into one that overflows.
    quarter, rest = lax.optimization_barrier([power_of_two(e, x.dtype) for e in parts])

    def scale(part: Array) -> Array:
        return part * rest * quarter * quarter * quarter * quarter

    return lax.complex(scale(x.real), scale(x.imag)) if jnp.iscomplexobj(x) else scale(x)


def times_power_of_two(x: Array, exponent: Array) -> Array:
    """Returns 2^exponent x exactly, for int32 exponents of any size."""
    exponent = jnp.array(exponent, ndmin=x.ndim)
    # Gives x the shape and the sharding of the result. XLA removes the select.
    x = jnp.where(jnp.zeros_like(exponent, bool), np.zeros((), x.dtype), x)
    return _ldexp_p.bind(x, exponent)


def _batch(xs: Sequence[Array], axes: Sequence[int | None]) -> Array:
    return times_power_of_two(*mapped_axis_first(xs, axes))


def _lower(target: Target) -> Lowering:
    return Lowering(_ldexp, x64=jnp.finfo(target.operands[0].dtype).bits == 64)


# It is a primitive so that wide numbers can take it with no limit on the exponent.
_ldexp_p = define("series_ldexp", lambda x, exponent: x, _batch, _lower)
ad.defjvp(_ldexp_p, lambda t, x, exponent: _ldexp_p.bind(t, exponent), None)
set_transpose(_ldexp_p, lambda ct, x, exponent: (_ldexp_p.bind(ct, exponent), None))


def tilted(x: Array, rate: Array, exponent: Array) -> Array:
    """Returns 2^(exponent + rate k) x[k], exactly. rate and exponent have one term."""
    last = 1 << jnp.clip(lax.clz(abs(rate)) - 2, 0, 30)  # From there on, even wide numbers end.
    return times_power_of_two(x, exponent + rate * jnp.minimum(indices(x), last))

"""Exact multiplication by powers of two that would overflow on their own."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxseries._numbers.arrays import indices, magnitude, select
from jaxseries._numbers.casts import with_casts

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


@with_casts
def _batch(_: Any, xs: Sequence[Array], axes: Sequence[int | None]) -> tuple[Array, int | None]:
    if all(a is None for a in axes):
        return _ldexp_p.bind(*xs), None
    moved = (x[None] if a is None else jnp.moveaxis(x, a, 0) for x, a in zip(xs, axes, strict=True))
    return times_power_of_two(*moved), 0


@with_casts
def _lower(ctx: Any, *xs: Any) -> Any:
    # A program may switch x64 on around a call, and be lowered outside.
    with jax.enable_x64(jnp.finfo(ctx.avals_in[0].dtype).bits == 64):
        return mlir.lower_fun(_ldexp, multiple_results=False)(ctx, *xs)


# It is a primitive so that wide numbers can take it with no limit on the exponent.
_ldexp_p = Primitive("series_ldexp")
_ldexp_p.def_impl(_ldexp)
_ldexp_p.def_abstract_eval(lambda x, exponent: x)
mlir.register_lowering(_ldexp_p, _lower)
batching.fancy_primitive_batchers[_ldexp_p] = _batch
ad.defjvp(_ldexp_p, lambda t, x, exponent: _ldexp_p.bind(t, exponent), None)
ad.primitive_transposes[_ldexp_p] = lambda ct, x, exponent: (
    ct if isinstance(ct, ad.Zero) else _ldexp_p.bind(ct, exponent),
    None,
)


def tilted(x: Array, rate: Array, exponent: Array) -> Array:
    """Returns 2^(exponent + rate k) x[k], exactly. rate and exponent have one term."""
    last = 1 << jnp.clip(lax.clz(abs(rate)) - 2, 0, 30)  # From there on, even wide numbers end.
    return times_power_of_two(x, exponent + rate * jnp.minimum(indices(x), last))

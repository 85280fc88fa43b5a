"""Multiplication by numbers that would overflow on their own: 2^e, r^k and k!."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._numbers.arrays import magnitude, select
from jaxseries._numbers.scan import scan

# Far beyond any float's range, and small enough that sums of exponents fit in 32 bits.
_EXPONENT_LIMIT = 2**20
_Float = tuple[Array, Array]  # A mantissa and an exponent.


def times_power_of_two(x: Array, exponent: Array) -> Array:
    """Returns 2^exponent x exactly, for int32 exponents of any size."""
    info = jnp.finfo(x.dtype)
    bias, integer = info.maxexp - 1, np.dtype(f"int{info.bits}")
    limit = np.int32(3 * (bias - 1))
    exponent = lax.clamp(-limit, exponent, limit)
    third = lax.div(exponent, np.int32(3))
    half = lax.div(exponent - third, np.int32(2))
    parts = (
        (e + bias).astype(integer) << info.nmant for e in (third, half, exponent - third - half)
    )
    # The barrier stops XLA from folding constant factors into one that overflows.
    factors = lax.optimization_barrier([lax.bitcast_convert_type(p, info.dtype) for p in parts])

    def scale(part: Array) -> Array:
        return part * factors[0] * factors[1] * factors[2]

    return lax.complex(scale(x.real), scale(x.imag)) if jnp.iscomplexobj(x) else scale(x)


def _normalized(mantissa: Array, exponent: Array) -> _Float:
    """Moves powers of two from the mantissa to the exponent, until it lies in [1, 2)."""
    size = lax.stop_gradient(magnitude(mantissa))
    info = jnp.finfo(size.dtype)
    bits = lax.bitcast_convert_type(size, np.dtype(f"int{info.bits}"))
    shift = (bits >> info.nmant).astype(np.int32) - (info.maxexp - 1)
    shift = select((size > 0) & jnp.isfinite(size), shift, 0)
    limit = np.int32(_EXPONENT_LIMIT)
    return times_power_of_two(mantissa, -shift), lax.clamp(-limit, exponent + shift, limit)


def times_powers(x: Array, r: Array, stride: int = 1) -> Array:
    """Returns x[k] r^(stride k). r has one term, and stride is a power of two."""
    skipped, bits = int(math.log2(stride)), (x.shape[-1] - 1).bit_length()
    if bits == 0:
        return x

    def square(state: _Float, _: None) -> tuple[_Float, _Float]:
        return _normalized(state[0] * state[0], 2 * state[1]), state

    start = _normalized(r, jnp.zeros_like(r, np.int32))
    mantissas, exponents = scan(square, start, length=skipped + bits)[1]
    k = lax.broadcasted_iota(np.int32, x.shape, x.ndim - 1)
    mantissa, exponent = jnp.ones_like(r), jnp.zeros_like(start[1])
    for bit in range(bits):
        used = (k >> bit) & 1 == 1
        mantissa *= select(used, mantissas[skipped + bit], 1)
        exponent += select(used, exponents[skipped + bit], 0)
    mantissa, exponent = _normalized(mantissa, exponent)
    return times_power_of_two(x, exponent) * mantissa


def times_factorials(x: Array, power: int) -> Array:
    """Returns x[k] times k! to the power 1 or -1."""
    # Beyond 400!, which exceeds 2^2800, every result is zero or infinite.
    count = min(x.shape[-1], 400)
    factorials = [math.factorial(k) for k in range(count)]
    if power > 0:
        exponents = [f.bit_length() - 1 for f in factorials]
        mantissas = [f / 2**e for f, e in zip(factorials, exponents, strict=True)]
    else:
        exponents = [-(f - 1).bit_length() for f in factorials]
        mantissas = [2**-e / f for f, e in zip(factorials, exponents, strict=True)]

    def table(values: list[int] | list[float], dtype: np.dtype) -> Array:
        last = np.asarray(values[-1], dtype)
        padded = lax.pad(np.asarray(values, dtype), last, [(0, x.shape[-1] - count, 0)])
        return lax.expand_dims(padded, range(x.ndim - 1))

    return times_power_of_two(x, table(exponents, np.dtype(np.int32))) * table(mantissas, x.dtype)

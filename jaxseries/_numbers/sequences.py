"""Multiplication by sequences that would overflow on their own: r^k and k!."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._jax.scan import scan
from jaxseries._numbers import wide
from jaxseries._numbers.arrays import select
from jaxseries._numbers.scaling import power_of_two, times_power_of_two

# Beyond 400!, which exceeds 2^2800, every plain result is zero or infinite.
_LAST_FACTORIAL = 400
# The same for wide results: this factorial exceeds 2^(2^29).
_LAST_WIDE_FACTORIAL = 2**25
# Each squaring doubles the error so far, so r^(2^7) is taken afresh. It fits in float32.
_FRESH = 7
_Float = tuple[Array, Array]  # A mantissa and an exponent, as in `wide`, but differentiable at 0.


def _normalized(mantissa: Array, exponent: Array) -> _Float:
    """Moves powers of two from the mantissa to the exponent, until it lies in [1, 2)."""
    regular = (mantissa != 0) & jnp.isfinite(mantissa)
    moved, shift = wide.split(mantissa)
    exponent = jnp.clip(exponent + select(regular, shift, 0), -wide.BIAS, wide.BIAS)
    return select(regular, moved, mantissa), exponent


def powers(r: Array, count: int, stride: int = 1) -> _Float:
    """Returns r^(stride k) for k < count. r has one term, and stride is a power of two.

    The mantissa lies on the same side of 1 as the power, so multiplying by it first is safe.
    """
    skipped, bits = int(math.log2(stride)), max((count - 1).bit_length(), 1)
    start = _normalized(r, jnp.zeros_like(r, np.int32))

    def square(state: _Float, bit: Array) -> tuple[_Float, _Float]:
        following = state[0] * state[0], 2 * state[1]
        if r.dtype == np.float32 and skipped + bits > _FRESH + 3:
            high = abs(start[0]) > 1.5
            base = abs(select(high, start[0] / 2, start[0]))
            exponent = (start[1] + high.astype(np.int32)) << _FRESH
            fresh = base ** np.float32(2**_FRESH), exponent
            following = wide.each(lambda a, b: select(bit == _FRESH - 1, a, b), fresh, following)
        return _normalized(*following), state

    mantissas, exponents = scan(square, start, np.arange(skipped + bits, dtype=np.int32))[1]
    k = lax.broadcasted_iota(np.int32, (1,) * (r.ndim - 1) + (count,), r.ndim - 1)
    mantissa, exponent = jnp.ones_like(r), jnp.zeros_like(start[1])
    for bit in range(bits):
        used = (k >> bit) & 1 == 1
        mantissa *= select(used, mantissas[skipped + bit], 1)
        exponent += select(used, exponents[skipped + bit], 0)
        exponent = jnp.clip(exponent, -wide.BIAS, wide.BIAS) if bit > 16 else exponent
    mantissa, exponent = _normalized(mantissa, exponent)
    return select(exponent < 0, mantissa / 2, mantissa), select(
        exponent < 0, exponent + 1, exponent
    )


def times_factorials(x: Array, power: int, endless: bool = False) -> Array:
    """Returns x[k] times k! to the power 1 or -1. If `endless`, for a wide x too."""
    if endless and x.shape[-1] > _LAST_FACTORIAL:
        k = jnp.maximum(lax.iota(jnp.finfo(x.dtype).dtype, x.shape[-1]), 1)
        y = wide.cumulative(wide.mul, wide.of(k))
        y = wide.each(lambda v: lax.expand_dims(v, range(x.ndim - 1)), y)
        x, factor = times_power_of_two(x, power * (y.exponent - wide.BIAS)), y.mantissa
        return x * factor.astype(x.dtype) if power > 0 else x / factor.astype(x.dtype)
    count = min(x.shape[-1], _LAST_FACTORIAL)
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


def times_rising_factorials(x: Array, order: int, normalized: bool, endless: bool = False) -> Array:
    """Returns x[k] times (k + 1) ... (k + order), and if `normalized`, over order!."""
    count, real = x.shape[-1], jnp.finfo(x.dtype).dtype
    order = (
        order if normalized else min(order, _LAST_WIDE_FACTORIAL if endless else _LAST_FACTORIAL)
    )

    def times(a: _Float, b: _Float, offset: int) -> _Float:
        """Returns a[k] b[k + offset]. The exponents are unsigned, and count modulo 2^32."""
        size = len(b[0]) - offset
        mantissa, exponent = a[0][:size] * b[0][offset:], a[1][:size] + b[1][offset:]
        carry = mantissa >= 2
        result = select(carry, mantissa / 2, mantissa), exponent + carry.astype(np.uint32)
        return lax.optimization_barrier(result)  # Fused, each step would double the work.

    whole = lax.iota(np.int32, count + order - 1) + 1
    bits = 31 - lax.clz(whole)
    factor = run = whole.astype(real) * power_of_two(-bits, real), bits.astype(np.uint32)
    for place in reversed(range(order.bit_length() - 1)):
        done = order >> place + 1
        run = times(run, run, done)
        if order >> place & 1:
            run = times(run, factor, 2 * done)
    mantissa, exponent = run
    if normalized:
        # A true division of a whole number by its divisor is exact.
        mantissa /= lax.optimization_barrier(jnp.broadcast_to(mantissa[0], count))
        below = mantissa < 1
        mantissa = select(below, 2 * mantissa, mantissa)
        # An exponent may have wrapped around, but that of a binomial coefficient is below 2^30.
        exponent = exponent - exponent[0] - below.astype(np.uint32)
    exponent = exponent.astype(np.int32)
    mantissa, exponent = (lax.expand_dims(v, range(x.ndim - 1)) for v in (mantissa, exponent))
    return times_power_of_two(x, exponent) * mantissa.astype(x.dtype)

"""Numbers with twice the digits of their dtype, each held as the sum of two floats.

A compiler may fuse a product and a sum into one instruction, which rounds once instead of twice.
That would break the usual formulas. So every product whose rounding matters is of two halves of a
float, and is exact either way.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._numbers.arrays import times_real


class DoubleWord(NamedTuple):
    """The number high + low, where `low` is at most a few roundings of `high`."""

    high: Array
    low: Array


def of(x: Array) -> DoubleWord:
    """Returns x itself."""
    return DoubleWord(x, jnp.zeros_like(x))


def exact_sum(a: Array, b: Array) -> DoubleWord:
    """Returns a + b with its rounding error, by Knuth's formula."""
    high = a + b
    from_b = high - a
    return DoubleWord(high, (a - (high - from_b)) + (b - from_b))


def add(a: DoubleWord, b: DoubleWord) -> DoubleWord:
    """Returns a + b, with an error of about eps^2 (|a| + |b|)."""
    high, error = exact_sum(a.high, b.high)
    return exact_sum(high, error + (a.low + b.low))


def _halves(x: Array) -> tuple[Array, Array]:
    """Splits each number into its leading digits and the rest."""
    if jnp.iscomplexobj(x):
        (a, b), (c, d) = _halves(x.real), _halves(x.imag)
        return lax.complex(a, c), lax.complex(b, d)
    info = jnp.finfo(x.dtype)
    bits = lax.bitcast_convert_type(x, np.dtype(f"int{info.bits}"))
    leading = lax.bitcast_convert_type(bits & -(1 << (info.nmant // 2 + 1)), x.dtype)
    return leading, x - leading


def product(a: Array, b: Array) -> DoubleWord:
    """Returns a b, with an error of about eps^2 |a b|."""
    if jnp.iscomplexobj(b):
        return add(product(a, b.real), product(lax.complex(-a.imag, a.real), b.imag))
    (a_lead, a_rest), (b_lead, b_rest) = _halves(a), _halves(b)
    middle = exact_sum(times_real(a_lead, b_rest), times_real(a_rest, b_lead))
    return add(DoubleWord(times_real(a_lead, b_lead), times_real(a_rest, b_rest)), middle)


def quotient(a: Array, b: Array) -> DoubleWord:
    """Returns a / b: the device's own, and the quotient of the exact remainder that it leaves."""
    rough = a / b
    high, low = product(rough, b)
    return DoubleWord(rough, (a - high - low) / b)


def matmul(a: DoubleWord, b: DoubleWord) -> DoubleWord:
    """Multiplies small matrices, which are on the last two axes."""
    a_high, a_low = (v[..., :, None, :] for v in a)
    b_high, b_low = (v.mT[..., None, :, :] for v in b)
    high, low = product(a_high, b_high)
    low += a_high * b_low + a_low * b_high

    def combine(p: Sequence[Array], q: Sequence[Array]) -> tuple[Array, ...]:
        return tuple(add(DoubleWord(*p), DoubleWord(*q)))

    zero = np.zeros((), high.dtype)
    return DoubleWord(*lax.reduce((high, low), (zero, zero), combine, (high.ndim - 1,)))

"""Finds the earliest or the largest of some terms of a series, as a maximum of integers.

Each integer *key* packs a term's degree and its size, which is the base-2 log of its magnitude. So
one maximum finds both, and several such maxima can share one pass over the series. A term that is
not asked for has the key 0.
"""

from typing import NamedTuple

from jax import Array

from jaxseries._numbers.arrays import indices, select

# A size gets these bits of a key, and this offset makes it positive.
_SIZE_BITS, _OFFSET = 12, 2**11
_DEGREE_BITS = 31 - _SIZE_BITS
_LAST = 2**_DEGREE_BITS - 1


class Term(NamedTuple):
    """One coefficient in each row. Beyond 2^19 terms, its degree is rounded down a little."""

    degree: Array
    size: Array


def earliest_first(wanted: Array, size: Array) -> Array:
    """Returns keys whose maximum is that of the first wanted term."""
    countdown = _LAST - (indices(wanted) >> _dropped_bits(wanted.shape[-1]))
    return select(wanted, (countdown << _SIZE_BITS) + size + _OFFSET, 0)


def earliest(key: Array, n: int) -> Term:
    """Reads the maximum of `earliest_first`, for a series of n terms."""
    degree = (_LAST - (key >> _SIZE_BITS)) << _dropped_bits(n)
    return Term(degree, (key & (2**_SIZE_BITS - 1)) - _OFFSET)


def largest_first(wanted: Array, size: Array) -> Array:
    """Returns keys whose maximum is that of the largest wanted term."""
    degree = indices(wanted) >> _dropped_bits(wanted.shape[-1])
    return select(wanted, ((size + _OFFSET) << _DEGREE_BITS) + degree, 0)


def largest(key: Array, n: int) -> Term:
    """Reads the maximum of `largest_first`, for a series of n terms."""
    return Term((key & _LAST) << _dropped_bits(n), (key >> _DEGREE_BITS) - _OFFSET)


def _dropped_bits(n: int) -> int:
    """Returns how many low bits of a degree have no room in a key."""
    return max((n - 1).bit_length() - _DEGREE_BITS, 0)

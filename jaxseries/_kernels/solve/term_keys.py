"""Finds the earliest or the largest of some terms of a series, as a maximum of integers.

Each integer *key* packs a term's degree and its size, which is the base-2 log of its magnitude. So
one maximum finds both, and several such maxima can share one pass over the series. A term that is
not asked for has the key 0.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxseries._numbers.arrays import indices, select

# A size gets these bits of a key, and this offset makes it positive.
_SIZE_BITS, _OFFSET = 12, 2**11
_DEGREE_BITS = 31 - _SIZE_BITS
_LAST = 2**_DEGREE_BITS - 1


class Term(NamedTuple):
    """One coefficient in each row. All degrees from 2^19 - 1 on count as that one."""

    degree: Array
    size: Array


def earliest_first(wanted: Array, size: Array) -> Array:
    """Returns keys whose maximum is that of the first wanted term."""
    countdown = _LAST - jnp.minimum(indices(wanted), _LAST)
    return select(wanted, (countdown << _SIZE_BITS) + size + _OFFSET, 0)


def earliest(key: Array) -> Term:
    """Reads the maximum of `earliest_first`."""
    return Term(_LAST - (key >> _SIZE_BITS), (key & (2**_SIZE_BITS - 1)) - _OFFSET)


def largest_first(wanted: Array, size: Array) -> Array:
    """Returns keys whose maximum is that of the largest wanted term."""
    degree = jnp.minimum(indices(wanted), _LAST)
    return select(wanted, ((size + _OFFSET) << _DEGREE_BITS) + degree, 0)


def largest(key: Array) -> Term:
    """Reads the maximum of `largest_first`."""
    return Term(key & _LAST, (key >> _DEGREE_BITS) - _OFFSET)

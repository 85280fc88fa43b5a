"""The operations on a stream that have no unrolled form."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from jaxseries._numbers.arrays import indices, select
from jaxseries._series import Series
from jaxseries._taylor.values import Terms, Value, first, tape, terms_of

# A polynomial with up to so many terms needs only a stream's latest ones, and no sum over them all.
_FEW = 8


def is_polynomial(x: Value) -> bool:
    """Says whether x is known, and of low degree."""
    return isinstance(x, Series) and x.nonzero <= _FEW


def _tail(a: Series, head: Array, term: Callable[[], Array]) -> Array:
    """Returns coefficient k of (a - a[0]) b, given b's constant term and, later, its own."""
    total = terms_of(a, 2)[1] * head
    for tap in jnp.unstack(a.stored, axis=-1)[1:]:
        earlier = tape().remember(head, lambda term=term: [term()])
        total, term = total + tap * earlier, functools.partial(jnp.asarray, earlier)
    return total


def times_polynomial(a: Series, b: Terms) -> Terms:
    """Returns a b."""
    head, term = b.terms
    return Terms((first(a) * head, first(a) * term + _tail(a, head, lambda: term)), b.known)


def over_polynomial(a: Terms, b: Series) -> Terms:
    """Returns a / b."""
    head = a.terms[0] / first(b)
    term: Array = (a.terms[1] - _tail(b, head, lambda: term)) / first(b)
    return Terms((head, term), a.known)


def substitute(table: Array, x: Terms) -> Terms:
    """Substitutes a stream with no constant term. Coefficient k of x^j needs only earlier ones."""
    term = x.terms[1][..., None].astype(table.dtype)
    like = jnp.zeros_like(term).repeat(x.known - 2, -1)
    higher = tape().remember(like, lambda: (terms[..., :-1], term + like))
    terms: Array = jnp.concatenate([term, higher], -1)
    # A power that has not begun must not meet an entry that has overflowed.
    entries = select(indices(table[..., 1:]) < tape().k, table[..., 1:], 0)
    return Terms((table[..., 0], (entries * terms).sum(-1)), x.known)

"""The operations on a stream that have no unrolled form."""

import jax.numpy as jnp
from jax import Array

from jaxseries._numbers.arrays import indices, select
from jaxseries._series import Series
from jaxseries._taylor.values import Terms, tape, terms_of


def times_polynomial(a: Series, b: Terms) -> Terms:
    """Multiplies a stream by a polynomial of low degree, which needs only its latest terms."""
    (start, *taps), (head, term) = jnp.unstack(a.coeffs, axis=-1), b.terms
    total = start * term + terms_of(a, 2)[1] * head
    for tap in taps:
        term = tape().remember(term, lambda term=term: [term])
        total += tap * term
    return Terms((start * head, total), b.known)


def substitute(table: Array, x: Terms) -> Terms:
    """Substitutes a stream with no constant term. Coefficient k of x^j needs only earlier ones."""
    term = x.terms[1][..., None].astype(table.dtype)
    like = jnp.zeros_like(term).repeat(x.known - 2, -1)
    higher = tape().remember(like, lambda: (terms[..., :-1], term + like))
    terms: Array = jnp.concatenate([term, higher], -1)
    # A power that has not begun must not meet an entry that has overflowed.
    entries = select(indices(table[..., 1:]) < tape().k, table[..., 1:], 0)
    return Terms((table[..., 0], (entries * terms).sum(-1)), x.known)

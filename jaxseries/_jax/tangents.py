"""Tangents that JAX knows to be zero, which a derivative rule should leave out."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import jax
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.interpreters import ad

from jaxseries._jax.jaxprs import with_operands
from jaxseries._jax.types import PyTree

Tangent: TypeAlias = Array | SymbolicZero | ad.Zero


def is_zero(tangent: object) -> bool:
    """Says whether a tangent is known to be zero."""
    return isinstance(tangent, SymbolicZero | ad.Zero)


def moving(tangents: Sequence[Tangent]) -> list[int]:
    """Returns the places of the other tangents."""
    return [i for i, tangent in enumerate(tangents) if not is_zero(tangent)]


def jvp(f: Callable[..., PyTree], xs: Sequence[Array], tangents: Sequence[Tangent]) -> PyTree:
    """Is `jax.jvp`, with the operands held fixed whose tangents are known to be zero."""
    places = moving(tangents)
    return jax.jvp(
        with_operands(f, xs, places), [xs[i] for i in places], [tangents[i] for i in places]
    )

"""The values of Taylor mode, and what can be read of them without an algebra.

A value that does not depend on z stays a plain array. One that does is a `Series`, whose batch
shape is the shape in the jaxpr, or else `Terms`. In several variables it is a `MultiSeries`.
"""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from jaxseries._jax.trees import is_number_list
from jaxseries._jax.types import PyTree
from jaxseries._multivariate.series import MultiSeries
from jaxseries._numbers.arrays import constant_term, fit, with_constant
from jaxseries._series import Series
from jaxseries._series_array import SeriesArray

Value: TypeAlias = Any  # An array, a series or `Terms`. Rules tell them apart by `varies`.

# Up to this length, any function becomes straight-line code, which compiles faster than loops.
SHORT = 9


class NotAtHand(Exception):
    """A rule has asked for all the coefficients in z of a value that cannot give them."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Terms:
    """A series as separate arrays, of which the first is the constant term.

    In this class they are the stored coefficients of a short series. A subclass may give the later
    arrays another meaning, as long as a linear map of the series acts on each of them.
    """

    terms: tuple[Array, ...]
    known: int = dataclasses.field(metadata={"static": True})

    @property
    def stored(self) -> int:
        """The number of coefficients that may differ from zero."""
        return len(self.terms)

    def stacked(self, length: int | None) -> Array:
        """Returns up to so many of those, on a last axis."""
        return jnp.stack(self.terms[:length], -1)

    def with_terms(self, terms: Iterable[Array]) -> Self:
        """Returns a value of the same kind, with other arrays."""
        return type(self)(tuple(terms), self.known)


def varies(x: Value) -> bool:
    """Says whether x depends on z."""
    return isinstance(x, SeriesArray | Terms)


def is_operand(x: PyTree) -> bool:
    """Says whether a node of a caller's pytree is one operand, whose parts are not leaves."""
    return isinstance(x, SeriesArray) or is_number_list(x)


def known(*xs: Value) -> int:
    """Returns the number of known coefficients, given at least one value that varies."""
    return min(x.known for x in xs if varies(x))


def stored(*xs: Value) -> int:
    """Returns the longest stored length. In several variables, it counts the degrees."""

    def length(x: Value) -> int:
        if isinstance(x, MultiSeries):
            return x.known
        return x.stored if isinstance(x, Terms) else x.nonzero if varies(x) else 1

    return max(map(length, xs))


def first(x: Value) -> Array:
    """Returns the value at z = 0."""
    if isinstance(x, Terms):
        return x.terms[0]
    return constant_term(x.stored) if varies(x) else x


def terms_of(x: Value, length: int | None = None) -> tuple[Array, ...]:
    """Returns the arrays of `Terms` or the stored coefficients, cut or padded to any length."""
    if isinstance(x, Terms):
        terms: Sequence[Array] = x.terms
    else:
        terms = jnp.unstack(coefficients(x), axis=-1) if varies(x) else [x]
    missing = (length or 0) - len(terms)
    return (*terms[:length], *([jnp.zeros_like(terms[0])] * missing if missing > 0 else ()))


def coefficients(x: Value, length: int | None = None) -> Array:
    """Returns the stored coefficients, or this many, on a last axis. It may raise `NotAtHand`."""
    if isinstance(x, MultiSeries):
        raise NotAtHand("taylor: this step has a rule only for series in one variable.")
    if isinstance(x, Terms):
        data = x.stacked(length)
    else:
        data = x.stored if varies(x) else jnp.asarray(x)[..., None]
    return data if length is None else fit(data, length)


def series(data: Array, n: int) -> Series:
    """Wraps coefficients."""
    return Series._of(data, n)


def packed(x: Value) -> Value:
    """Returns a `Series` in place of `Terms`."""
    return series(coefficients(x), x.known) if isinstance(x, Terms) else x


def each_term(f: Callable[[Array], PyTree], x: Value) -> Value:
    """Applies a linear function of an array, or one that gives several, to every coefficient."""
    if isinstance(x, Terms):
        return jax.tree.map(lambda *ys: x.with_terms(ys), *map(f, x.terms))
    return jax.tree.map(x._with, jax.vmap(f, -1, -1)(x.stored))


def with_coefficients(x: Value, data: Array) -> Value:
    """Returns these coefficients in the form that x has."""
    return x.with_terms(jnp.unstack(data, axis=-1)) if isinstance(x, Terms) else x._with(data)


def with_head(x: Value, head: Array) -> Value:
    """Returns x with another constant term."""
    if isinstance(x, Terms):
        return x.with_terms((head, *x.terms[1:]))
    return x._with(with_constant(x.stored, head)) if varies(x) else head

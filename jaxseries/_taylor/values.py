"""The interpreter's values. One that does not depend on z stays a plain array."""

import contextlib
import contextvars
import dataclasses
import enum
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._jax.trees import is_number_list
from jaxseries._numbers.arrays import constant_term, fit, select, with_constant
from jaxseries._series import Series

Value: TypeAlias = Any  # A Series, Terms or an array.

# Up to this length, any function becomes straight-line code, which compiles faster than loops.
SHORT = 9


class NotOnline(Exception):
    """A rule needs all the coefficients of a stream at once."""


class Marks(enum.Flag):
    """What the second of two `runs` keeps track of, because a choice in f may depend on it."""

    NONE = 0
    POLES = enum.auto()  # f may make something finite of a pole, as a comparison or arctan does.
    TIES = enum.auto()  # f may compare sums that differ only by rounding.


class Disturbance(NamedTuple):
    """What an expansion needs to measure its `noise`.

    Attributes:
      second: whether this is the second run.
      generator: of the disturbances.
      marks: what else the second run keeps track of.
    """

    second: Array
    generator: np.random.Generator
    marks: Marks


@dataclasses.dataclass(frozen=True)
class Expansion:
    """The state of one call of `taylor`.

    Attributes:
      method: of every product.
      unrolled: arithmetic is straight-line code on `Terms`.
      tape: the `Tape`, in online mode. Every `Terms` is then a stream.
      wide_one: the number 1, which counts as wide, if the operands do.
      disturbance: is there if the expansion runs twice, to measure its noise.
      length: how many coefficients were asked for.
      spare: how many of the last coefficients may be NaN only because zeros have cancelled.
      in_library: the code is this library's own, whose loops are all meant as written.
      in_equation: the code is a solver's f, in which `stop_gradient` changes nothing.
    """

    method: str
    unrolled: bool = False
    tape: Any = None
    wide_one: Array | None = None
    disturbance: Disturbance | None = None
    length: int = 1
    spare: int = 0
    in_library: bool = False
    in_equation: bool = False


EXPANSION: contextvars.ContextVar[Expansion] = contextvars.ContextVar("expansion")


@contextlib.contextmanager
def setting(variable: contextvars.ContextVar[Any], value: Any) -> Iterator[Any]:
    """Gives a context variable a value for a while."""
    token = variable.set(value)
    try:
        yield value
    finally:
        variable.reset(token)


def changed(**fields: Any) -> contextlib.AbstractContextManager[Expansion]:
    """Changes some fields of the expansion for a while."""
    return setting(EXPANSION, dataclasses.replace(EXPANSION.get(), **fields))


@contextlib.contextmanager
def expanding(state: Expansion) -> Iterator[Expansion]:
    """Starts an expansion, in which the rules may promote whatever the caller's settings."""
    with (
        setting(EXPANSION, state),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
    ):
        yield state


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Terms:
    """A short series, as one array for each stored coefficient."""

    terms: tuple[Array, ...]
    known: int = dataclasses.field(metadata={"static": True})


def varies(x: Value) -> bool:
    """Says whether x depends on z."""
    return isinstance(x, Series | Terms)


def is_operand(x: Any) -> bool:
    """Says whether a node of a caller's pytree is one operand, whose parts are not leaves."""
    return isinstance(x, Series) or is_number_list(x)


def tape() -> Any:
    """Returns the tape, in online mode."""
    return EXPANSION.get().tape


def is_stream(x: Value) -> bool:
    """Says whether only the constant term and coefficient k of x are at hand."""
    return isinstance(x, Terms) and tape() is not None


def known(*xs: Value) -> int:
    """Returns the number of known coefficients, given at least one value that varies."""
    return min(x.known for x in xs if varies(x))


def stored(*xs: Value) -> int:
    """Returns the longest stored length."""

    def length(x: Value) -> int:
        if isinstance(x, Terms):
            return x.known if tape() and len(x.terms) > 1 else len(x.terms)
        return x.nonzero if varies(x) else 1

    return max(map(length, xs))


def first(x: Value) -> Array:
    """Returns the value at z = 0."""
    if isinstance(x, Terms):
        return x.terms[0]
    return constant_term(x.stored) if varies(x) else x


def terms_of(x: Value, length: int | None = None) -> tuple[Array, ...]:
    """Returns the stored coefficients, or this many, as separate arrays. Online, a stream's."""
    if tape():
        length = length and min(length, 2)
        if isinstance(x, Series) and x.nonzero > 1:
            k = tape().k
            term = lax.dynamic_index_in_dim(x.stored, k, -1, False, allow_negative_indices=False)
            x = Terms((first(x), select(k < x.nonzero, term, 0)), x.known)
    terms = (
        x.terms if isinstance(x, Terms) else jnp.unstack(x.stored, axis=-1) if varies(x) else [x]
    )
    missing = (length or 0) - len(terms)
    return (*terms[:length], *([jnp.zeros_like(terms[0])] * missing if missing > 0 else ()))


def coefficients(x: Value, length: int | None = None) -> Array:
    """Returns the stored coefficients, or this many, on a last axis."""
    if is_stream(x) and min(stored(x), length or 2) > 1:
        raise NotOnline
    if isinstance(x, Terms):
        data = jnp.stack(x.terms[:length], -1)
    else:
        data = x.stored if varies(x) else jnp.asarray(x)[..., None]
    return data if length is None else fit(data, length)


def series(data: Array, n: int) -> Series:
    """Wraps coefficients."""
    return Series._of(data, n)


def from_terms(terms: Sequence[Array], n: int) -> Terms:
    """Wraps separate coefficients, and drops any beyond the known ones."""
    return Terms(tuple(terms[:n]), n)


def packed(x: Value) -> Value:
    """Returns a `Series` in place of `Terms`."""
    return series(coefficients(x), x.known) if isinstance(x, Terms) else x


def lift(x: Value, n: int) -> Series:
    """Returns x as a Series."""
    return packed(x) if varies(x) else series(coefficients(x), n)


def in_terms(*xs: Value) -> bool:
    """Says whether to work on these values term by term. Half precision needs the full ops."""
    dtypes = (x.dtype if isinstance(x, Series) else first(x).dtype for x in xs if varies(x))
    full = EXPANSION.get().unrolled and all(jnp.finfo(d).bits >= 32 for d in dtypes)
    return full or tape() is not None


def each_term(f: Any, x: Value) -> Value:
    """Applies a linear function of an array, or one that gives several, to every coefficient."""
    if isinstance(x, Terms):
        return jax.tree.map(lambda *ys: Terms(ys, x.known), *map(f, x.terms))
    return jax.tree.map(lambda y: series(y, x.known), jax.vmap(f, -1, -1)(x.stored))


def with_coefficients(x: Value, data: Array) -> Value:
    """Returns these coefficients in the form that x has."""
    if isinstance(x, Terms):
        return Terms(tuple(jnp.unstack(data, axis=-1)), x.known)
    return series(data, x.known)


def with_head(x: Value, head: Array) -> Value:
    """Returns x with another constant term."""
    if isinstance(x, Terms):
        return Terms((head, *x.terms[1:]), x.known)
    return series(with_constant(x.stored, head), x.known) if varies(x) else head


def decided(rule: Callable[..., Any], *xs: Value) -> Any:
    """Applies a rule that chooses by all the coefficients, which a stream does not have yet."""
    return tape().decide(rule, *xs) if tape() else rule(*xs)

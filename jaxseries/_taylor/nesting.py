"""Lets a call of `taylor` know of the expansion whose f has made it.

f is the user's own function, so nothing can be passed through it as an argument.
"""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import NamedTuple

import jax
from jax import Array

from jaxseries._taylor.algebra import Algebra


class Outer(NamedTuple):
    """The expansion around this one: how many terms it has, and its `Algebra.wide_one`."""

    length: int = 1
    wide_one: Array | None = None


_OUTER: contextvars.ContextVar[Outer | None] = contextvars.ContextVar("outer", default=None)


def outer() -> Outer | None:
    """Returns the expansion that is tracing or running the caller, if there is one."""
    return _OUTER.get()


@contextlib.contextmanager
def tracing(expansion: Outer) -> Iterator[None]:
    """Says that this expansion is tracing its f."""
    token = _OUTER.set(expansion)
    try:
        yield
    finally:
        _OUTER.reset(token)


@contextlib.contextmanager
def expanding(algebra: Algebra) -> Iterator[None]:
    """Says that an expansion is running its rules. They may promote, whatever the user has set."""
    with (
        tracing(Outer(algebra.length, algebra.wide_one)),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
    ):
        yield

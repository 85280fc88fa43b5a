"""Tells an op that another op has called it.

JAX 0.10 strips the `custom_jvp` from a value in a differentiated scan, and a `custom_vjp` that is
left bare has no forward mode. So an op inside another holds its `custom_vjp` only in its
derivative.
"""

import contextvars
from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from jaxseries._jax.casts import with_casts
from jaxseries._jax.types import PyTree

_INSIDE = contextvars.ContextVar("inside an op", default=False)


def is_inside_op() -> bool:
    """Says whether the caller is being traced as part of an op's value or pullback."""
    return _INSIDE.get()


@with_casts
def inside_op(f: Callable[..., PyTree], *xs: Array, **options: Any) -> PyTree:
    """Calls f, which is an op's value or pullback."""
    context = contextvars.copy_context()
    context.run(_INSIDE.set, True)
    with jax.disable_jit(False):  # A pullback is traced outside the op's own `jit`.
        return context.run(f, *xs, **options)

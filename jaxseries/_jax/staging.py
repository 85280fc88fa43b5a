"""Tells whether code runs now, or is being traced for later."""

import jax
from jax import Array

_probe = jax.jit(lambda: False)


def is_eager() -> bool:
    """Says whether ops run now, perhaps under `grad` or `vmap`, and are not being staged."""
    return not isinstance(_probe(), jax.core.Tracer)


def value_now(x: Array) -> int | None:
    """Returns a whole number or a flag, or None if it is being staged or batched."""
    try:
        return int(x)
    except jax.errors.ConcretizationTypeError:
        return None

"""Says why an op's result is not finite, for `checkify`."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxseries._numbers.arrays import indices, select


class Domain(NamedTuple):
    """Where a function has no result."""

    outside: Callable[..., Array]  # Gets the result, then the op's arrays.
    cause: str
    in_pullback: bool = True  # Whether `checkify` reports it under `jax.grad` too.


def at_or_below(x: Array, edge: float) -> Array:
    """Marks the rows whose constant term is `edge` or, if real, less."""
    return x[..., 0] == edge if jnp.iscomplexobj(x) else x[..., 0] <= edge


@functools.cache
def out_of_range(cancelling: int | None) -> Domain:
    """Returns the cause that is left for a NaN in a solve, once the others are ruled out.

    Args:
      cancelling: which operand's leading zeros cancel, if any. The NaNs that they leave are
        undetermined coefficients, and no error.
    """

    def outside(out: Array, *arrays: Array) -> Array:
        k, n = indices(out), out.shape[-1]
        first_nan, first_inf = (select(f(out), k, n).min(-1) for f in (jnp.isnan, jnp.isinf))
        rows = first_nan < first_inf  # After an overflow, a NaN needs no other cause.
        for x in arrays:
            rows &= jnp.isfinite(x).all(-1)
        return rows if cancelling is None else rows & (arrays[cancelling][..., 0] != 0)

    return Domain(
        outside,
        "some coefficients need numbers on the way that no float can hold. Start from a wide "
        "series, as in js.wide(x).",
        in_pullback=False,  # Or every gradient of a solve would have to store a flag for it.
    )

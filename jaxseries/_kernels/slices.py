"""Reads and writes at traced indices. These must be in range, which saves the code to wrap them."""

from typing import TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

Index: TypeAlias = Array | int


def take(x: Array, start: Index, length: int, axis: int = -1) -> Array:
    """Returns `length` entries of x from a traced start."""
    return lax.dynamic_slice_in_dim(x, start, length, axis % x.ndim, allow_negative_indices=False)


def take_row(x: Array, row: Index, start: Index, length: int) -> Array:
    """Returns `length` entries of one row of x, from a traced start."""
    return lax.dynamic_slice(x, (row, start), (1, length), allow_negative_indices=False).ravel()


def shifted_rows(x: Array, start: Array, n: int) -> Array:
    """Returns n entries of each row from its own start, reading zeros beyond either end."""
    batch, axis = tuple(range(x.ndim - 1)), (x.ndim - 1,)
    # Unsigned, a degree cannot overflow, and a negative one lies beyond the end.
    k = start.astype(np.uint32) + lax.broadcasted_iota(np.uint32, (*x.shape[:-1], n), x.ndim - 1)
    axes = lax.GatherDimensionNumbers((), axis, axis, batch, batch)
    values = lax.gather(x, k[..., None], axes, (1,) * x.ndim, mode="clip")
    return lax.select(k < x.shape[-1], values, lax.full_like(values, 0))


def entry(x: Array, *index: Index) -> Array:
    """Returns `x[index]` for traced indices."""
    shape, corner = x.shape[len(index) :], _corner(x, index)
    sizes = (1,) * len(index) + shape
    return lax.reshape(lax.dynamic_slice(x, corner, sizes, allow_negative_indices=False), shape)


def put_entry(x: Array, value: Array, *index: Index) -> Array:
    """Returns x with `value` at `x[index]`, for traced indices."""
    value = lax.expand_dims(value, range(len(index)))
    return lax.dynamic_update_slice(x, value, _corner(x, index), allow_negative_indices=False)


def _corner(x: Array, index: tuple[Index, ...]) -> list[ArrayLike]:
    return [*index, *[np.zeros((), jnp.result_type(*index))] * (x.ndim - len(index))]


def put(x: Array, values: Array, start: Index, axis: int = -1) -> Array:
    """Returns x with `values` written from a traced start."""
    return lax.dynamic_update_slice_in_dim(
        x, values, start, axis % x.ndim, allow_negative_indices=False
    )

"""Makes arrays agree on their batch axes: those of `vmap`, of a sharding, and of `shard_map`."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._jax.types import Shaped


def _one_false_for_each_row(x: Array) -> Array:
    """Returns False with x's batch shape and sharding, and a last axis of length 1."""
    marks = jnp.zeros_like(x, bool)
    if x.shape[-1] == 0:
        return lax.pad(marks, np.False_, [(0, 0, 0)] * (x.ndim - 1) + [(0, 1, 0)])
    return marks if x.shape[-1] == 1 else lax.slice_in_dim(marks, 0, 1, axis=-1)


def broadcast_batches(*xs: Array) -> tuple[Array, ...]:
    """Broadcasts all axes but the last, and gives all one sharding and the same manual axes.

    A plain broadcast would leave a replicated operand replicated, and a derivative rule may
    not return a cotangent of another type than its operand. XLA removes the selects.
    """
    if len(xs) == 1:
        return xs
    rank = max(x.ndim for x in xs)
    xs = tuple(lax.expand_dims(x, range(rank - x.ndim)) for x in xs)
    marks = (_one_false_for_each_row(x) for x in xs)
    never = functools.reduce(jnp.logical_or, marks)
    return tuple(jnp.where(never, np.zeros((), x.dtype), x) for x in xs)


def batched_like(x: Array, other: Array) -> Array:
    """Returns x, which `vmap` now counts as depending on `other`. XLA removes the select.

    A `custom_jvp` needs that where its rule reads more than its body does: inside `jit`, JAX takes
    the rule's results to have the batch axes that the body's had.
    """
    return jnp.where(np.False_, other, x)


def vary_alike(*xs: Array) -> tuple[Array, ...]:
    """Inside `shard_map`, makes arrays of any shapes vary over the same mesh axes."""
    axes = [jax.typeof(x).manual_axis_type.varying for x in xs]
    missing = [tuple(frozenset().union(*axes) - own) for own in axes]
    pairs = zip(xs, missing, strict=True)
    return tuple(lax.pcast(x, m, to="varying") if m else x for x, m in pairs)


@jax.custom_batching.custom_vmap
def anywhere(flags: Array) -> Array:
    """Is `any`, over the rows of `vmap` too. `checkify` refuses a loop whose test is batched."""
    return flags.any()


anywhere.def_vmap(lambda size, batched, flags: (anywhere(flags), False))


def zeros_of(like: Shaped) -> Array:
    """Returns zeros of the type of an array or its description, with its sharding."""
    aval = like if isinstance(like, jax.core.ShapedArray) else jax.typeof(like)
    sharding = aval.sharding if any(aval.sharding.spec) else None
    zeros, axes = jnp.zeros(aval.shape, aval.dtype, out_sharding=sharding), aval.manual_axis_type
    return lax.pcast(zeros, tuple(axes.varying), to="varying") if axes.varying else zeros


def mapped_axis_first(xs: Sequence[Array], axes: Sequence[int | None]) -> list[Array]:
    """Gives each operand of a batching rule a first axis for `vmap`, of length 1 if it has none."""
    pairs = zip(xs, axes, strict=True)
    return [x[None] if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in pairs]

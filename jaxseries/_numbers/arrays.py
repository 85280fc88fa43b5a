"""Plain coefficients: arrays with the degree on the last axis."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike


def window(x: Array, start: int, length: int) -> Array:
    """Returns `x[..., start : start + length]`, reading zeros beyond either end of x."""
    size = x.shape[-1]
    first, last = (min(max(i, 0), size) for i in (start, start + length))
    if last - first < size:
        x = lax.slice_in_dim(x, first, last, axis=-1)
    before = min(max(-start, 0), length)
    after = length - before - (last - first)
    if before == after == 0:
        return x
    return lax.pad(x, np.zeros((), x.dtype), [(0, 0, 0)] * (x.ndim - 1) + [(before, after, 0)])


def fit(x: Array, length: int) -> Array:
    """Cuts or zero-pads x to `length` coefficients."""
    return window(x, 0, length)


def blocks_of(x: Array, size: int) -> Array:
    """Cuts the last axis into zero-padded blocks."""
    count = ceil_div(x.shape[-1], size)
    return lax.reshape(fit(x, count * size), (*x.shape[:-1], count, size))


def reverse(x: Array) -> Array:
    """Reverses the coefficients."""
    return lax.rev(x, (x.ndim - 1,))


def select(condition: ArrayLike, a: ArrayLike, b: ArrayLike) -> Array:
    """`jnp.where` that gives Python numbers the other side's dtype, so no 64-bit type appears."""
    dtype = jnp.result_type(a, b)
    a, b = (np.asarray(v, dtype) if isinstance(v, int | float | complex) else v for v in (a, b))
    return _select(condition, a, b, dtype)


@functools.partial(jax.jit, static_argnums=3, inline=True)
def _select(condition: Array, a: Array, b: Array, dtype: np.dtype) -> Array:
    """Is traced once for each set of types, and a program has hundreds of selects."""
    condition, a, b = jnp.broadcast_arrays(condition, jnp.asarray(a, dtype), jnp.asarray(b, dtype))
    return jnp.where(condition, a, b)


def indices(x: Array, axis: int = -1) -> Array:
    """Returns each entry's index along an axis, which counts from the end."""
    return lax.broadcasted_iota(np.int32, x.shape, x.ndim + axis)


def degrees(x: Array, start: float = 0) -> Array:
    """Returns start, start + 1, ... for the coefficients of x, in its dtype and rank."""
    real = jnp.finfo(x.dtype).dtype
    ramp = lax.broadcasted_iota(real, (1,) * (x.ndim - 1) + x.shape[-1:], x.ndim - 1)
    return (ramp + real.type(start)).astype(x.dtype)


def times_degrees(x: Array, shift: float = 0) -> Array:
    """Returns (shift + k) x[k]."""
    return x * degrees(x, shift)


def over_degrees(x: Array, shift: float = 0) -> Array:
    """Returns x[k] / (shift + k), and 0 where that is a division by zero."""
    k = degrees(x, shift)
    return x / k if shift else with_constant(x / select(k == 0, 1, k), 0)


def differentiate(x: Array) -> Array:
    """Returns x', with at least one coefficient."""
    return times_degrees(window(x, 1, max(x.shape[-1] - 1, 1)), 1)


def one(like: Array) -> Array:
    """Returns the polynomial 1, with the batch shape of `like`."""
    return jnp.ones_like(fit(like, 1))


def nan_like(x: Array, y: Array) -> Array:
    """Returns x, with NaN in the rows where y starts with one: the rest would be finite garbage."""
    return select(jnp.isnan(fit(y, 1)), jnp.nan, x)


def constant_term(x: Array) -> Array:
    """Returns coefficient 0, without the coefficient axis."""
    return lax.index_in_dim(x, 0, axis=-1, keepdims=False)


def with_constant(x: Array, value: Array | complex) -> Array:
    """Returns x with coefficient 0 replaced by `value`, which has x's batch shape."""
    return select(indices(x) == 0, value[..., None] if isinstance(value, Array) else value, x)


def finite_part(x: Array) -> Array:
    """Returns x with zeros in place of inf and NaN."""
    return select(jnp.isfinite(x), x, 0)


def count_nans(xs: Sequence[Array]) -> Array:
    """Returns how many entries of these arrays are NaN."""
    return sum((jnp.isnan(x).sum(dtype=np.int32) for x in xs), jnp.int32(0))


def magnitude(x: Array) -> Array:
    """Returns |x|, or for complex x the cheaper |re| + |im|, at most 1.42 times as large."""
    return jnp.abs(x.real) + jnp.abs(x.imag) if jnp.iscomplexobj(x) else jnp.abs(x)


def times_real(x: Array, factor: Array) -> Array:
    """Multiplies by a real number. A complex product would spoil an inf, or the sign of a zero."""
    return lax.complex(x.real * factor, x.imag * factor) if jnp.iscomplexobj(x) else x * factor


def broadcast_batches(*xs: Array) -> tuple[Array, ...]:
    """Gives all arrays one batch shape, with the same sharding and the same manual mesh axes.

    A plain broadcast would leave a replicated operand replicated, and a derivative rule may
    not return a cotangent of another type than its operand. XLA removes the selects.
    """
    if len(xs) == 1:
        return xs
    rank = max(x.ndim for x in xs)
    xs = tuple(lax.expand_dims(x, range(rank - x.ndim)) for x in xs)
    marks = (fit(jnp.zeros_like(x, bool), 1) for x in xs)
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


def zeros_of(like: Any) -> Array:
    """Returns zeros of the type of an array or its description, with its sharding."""
    aval = like if isinstance(like, jax.core.ShapedArray) else jax.typeof(like)
    sharding = aval.sharding if any(aval.sharding.spec) else None
    zeros, axes = jnp.zeros(aval.shape, aval.dtype, out_sharding=sharding), aval.manual_axis_type
    return lax.pcast(zeros, tuple(axes.varying), to="varying") if axes.varying else zeros


def ceil_div(a: int, b: int) -> int:
    """Returns a / b, rounded up."""
    return -(-a // b)


def round_up(a: int, b: int) -> int:
    """Returns the least multiple of b that is at least a."""
    return ceil_div(a, b) * b

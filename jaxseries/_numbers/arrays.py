"""Plain coefficients: arrays with the degree on the last axis."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxseries._numbers.lengths import ceil_div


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
    return lax.select(condition.astype(bool), a, b)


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


def times_real(x: Array, factor: Array | float) -> Array:
    """Multiplies by a real number. A complex product would spoil an inf, or the sign of a zero."""
    return lax.complex(x.real * factor, x.imag * factor) if jnp.iscomplexobj(x) else x * factor

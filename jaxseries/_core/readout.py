"""Reads the coefficients of a series, plain or wide, as floats or as their logs."""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxseries._core import indexing
from jaxseries._core.unknown import depending_on, nan_gradient
from jaxseries._jax.casts import with_casts
from jaxseries._jax.guard import guard
from jaxseries._jax.types import PyTree
from jaxseries._kernels.primitives import all_zero
from jaxseries._numbers import logs, wide
from jaxseries._numbers.arrays import fit, select
from jaxseries._numbers.wide import Number

_BEYOND = "a traced k is below 0, or beyond the known coefficients."
_NAN = (
    "this coefficient is NaN. Either the operands held one, or their known coefficients do not "
    "determine it, as in the last terms after zeros have cancelled. Start from a longer series. "
    "Or it needs numbers that no float can hold: then start from a wide one."
)
_NEGATIVE = "this coefficient is negative, so it has no real log. Call s.slog()."
_OUT_OF_RANGE = (
    "this coefficient is 0 or inf, and may have left the range of floats. Its log is then finite: "
    "start from a wide series, as in js.wide(z)."
)
_DERIVATIVE = (
    "jaxseries.Series: this is the derivative of a wide series' private leaves, as jax.jacfwd "
    "returns it. Have the function return s.to_array() or s.log_coefficient(k)."
)


def _genuine(x: Number) -> Number:
    """Returns x, with NaN for wide entries that are `wide.stray`."""
    if not isinstance(x, wide.Wide):
        return x
    y = wide.without_strays(x)
    return wide.Wide(guard(y.mantissa, wide.stray(x), _DERIVATIVE), y.exponent)


def _out_of_range(entries: Array, x: Array) -> Array:
    """Marks the entries of the plain series x that may have overflowed or underflowed.

    A zero counts as exact, unless all of its row is 0, or another term there is near to that.
    """
    tiny_terms = select(abs(x) < math.sqrt(jnp.finfo(x.dtype).tiny), x, 0)
    return jnp.isinf(entries) | ((entries == 0) & (all_zero(x) | ~all_zero(tiny_terms)))


def floats(x: Number) -> Array:
    """Returns plain coefficients as they are, and wide ones rounded to floats."""
    return _rounded(x) if isinstance(x, wide.Wide) else x


@jax.jit
@with_casts
def _rounded(x: wide.Wide) -> Array:
    return wide.plain(_genuine(x))


@jax.jit
@with_casts
def slog(x: Number) -> tuple[Array, Array]:
    """Returns the signs of the coefficients, and the logs of their magnitudes."""
    x = _genuine(x)
    sign, size = logs.slog(x)
    source = wide.mantissa(x).real
    if not isinstance(x, wide.Wide):
        size = nan_gradient(size, _out_of_range(x, x), source)
    return sign, depending_on(size, source)


def coefficient(
    coeffs: Number, known: int, k: ArrayLike | Sequence[PyTree], logarithm: bool = False
) -> Array:
    """Returns coefficient k or its log, with the axes of k after the batch axes."""
    name = "log_coefficient" if logarithm else "coefficient"
    return _coefficient(coeffs, *indexing.degrees(name, k, known), name=name)


@functools.partial(jax.jit, static_argnames="name")
@with_casts
def _coefficient(coeffs: Number, k: Array, last: Array, name: str) -> Array:
    shape, k = k.shape, k.ravel()
    known = (k >= 0) & (k <= jnp.asarray(last).astype(k.dtype)) & (last >= 0)
    k, stored = k.astype(np.int32), coeffs.shape[-1]

    def take(v: Array) -> Array:
        values = jnp.take(fit(v, max(stored, 1)), k.clip(0, max(stored - 1, 0)), -1, mode="clip")
        missing = wide.BIAS if v.dtype == np.int32 else math.nan  # An exponent, or a float.
        return select(known, select(k < stored, values, 0), missing)

    chosen = _genuine(wide.each(take, coeffs))
    y = logs.log(chosen) if name == "log_coefficient" else wide.plain(chosen)
    y = depending_on(y, wide.mantissa(coeffs))
    # Only one cause may hold for an entry, since a pullback checks them from last to first.
    nan = jnp.isnan(wide.mantissa(chosen))
    causes = {_BEYOND: ~known, _NAN: nan & known, _NEGATIVE: jnp.isnan(y) & ~nan}
    if name == "log_coefficient" and not isinstance(coeffs, wide.Wide):
        causes[_OUT_OF_RANGE] = (k < stored) & _out_of_range(wide.mantissa(chosen), coeffs)
        y = nan_gradient(y, causes[_OUT_OF_RANGE], coeffs)
    for cause, entries in causes.items():
        y = guard(y, entries, f"jaxseries.{name}: {cause}")
    return y.reshape(*coeffs.shape[:-1], *shape) if shape else y[..., 0]

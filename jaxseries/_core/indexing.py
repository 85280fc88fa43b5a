"""Indexing that never clamps: an index out of range raises or, if it is traced, gives NaN."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxseries._core.unknown import depending_on, nans
from jaxseries._jax.casts import with_casts
from jaxseries._jax.guard import guard
from jaxseries._numbers import wide
from jaxseries._numbers.arrays import fit, select
from jaxseries._numbers.wide import Number

_UNBOUNDED = 2**20  # Stands for a symbolic size, in a check of an index.
_NO_SUCH_ROW = "jaxseries.Series: a traced index is outside the batch shape."


def _traced(x: object) -> bool:
    return isinstance(x, jax.core.Tracer)


def _as_array(x: Any) -> Any:
    """Turns a list into an array, which stays on the host unless it holds a tracer."""
    if not isinstance(x, list | tuple | range | Array) or _traced(x):
        return x
    if any(map(_traced, jax.tree.leaves(x))):
        return jnp.asarray(x)
    return np.asarray(x, None if np.size(x) or isinstance(x, Array) else int)


@with_casts
def rows(coeffs: Number, known: int, index: Any) -> Number:
    """Indexes the batch axes as NumPy does."""
    parts = tuple(map(_as_array, index if isinstance(index, tuple) else (index,)))
    if coeffs.ndim == 1 and not all(p is None or p is Ellipsis for p in parts):
        raise IndexError(
            f"Series: got the index {index}, but there is no batch axis. For a coefficient, call "
            "s.coefficient(k); for a range of them, js.low and js.high."
        )
    sizes = [m if isinstance(m, int) else _UNBOUNDED for m in coeffs.shape[:-1]]
    try:
        # An array of empty records takes no memory.
        np.empty(sizes, [])[tuple(np.zeros(p.shape, p.dtype) if _traced(p) else p for p in parts)]
    except IndexError as error:
        raise IndexError(
            f"Series: {error}. An index is over the batch shape {coeffs.shape[:-1]}; for a "
            "coefficient, call s.coefficient(k)."
        ) from None
    if not any(map(_traced, parts)):
        return coeffs[*parts, :]
    # JAX would cut a 64-bit index to its low bits.
    parts = tuple(
        p.clip(-(2**31) * (p.dtype.kind == "i"), 2**31 - 1) if _traced(p) and p.itemsize == 8 else p
        for p in parts
    )
    nearest = wide.each(lambda v: fit(v.at[*parts, :].get(mode="clip"), known), coeffs)
    inside = jnp.zeros_like(fit(wide.mantissa(coeffs), 1), bool)
    outside = inside.at[*parts, :].get(mode="fill", fill_value=True)
    # A row that does not exist has no derivative in any of those that do.
    data = wide.mantissa(coeffs)
    marks = depending_on(nans(inside | outside.any(), data), data)
    values = guard(select(outside, marks.sum(), wide.mantissa(nearest)), outside, _NO_SUCH_ROW)
    if isinstance(nearest, wide.Wide):
        return wide.Wide(values, select(outside, wide.BIAS, nearest.exponent))
    return values


def integers(function: str, name: str, value: Any) -> Any:
    """Returns an array of integers, which is NumPy's unless it is traced."""
    array = _as_array(value)
    array = array if _traced(array) else np.asarray(array)
    huge = array.dtype == object and all(isinstance(v, int) for v in array.flat)
    if not (huge or jnp.issubdtype(array.dtype, jnp.integer)):
        raise TypeError(f"{function}: got {name}={value!r}. Pass an integer or an integer array.")
    return array


def degrees(function: str, k: Any, known: int) -> tuple[Any, int]:
    """Checks the degrees of coefficients. Returns them, and the last that a traced one may be."""
    degree = integers(function, "k", k)
    if _traced(degree):
        return degree, min(known - 1, np.iinfo(degree.dtype).max)
    if (outside := np.asarray((degree < 0) | (degree >= known), bool)).any():
        raise IndexError(
            f"{function}: got k={degree[outside][0]}, but the series has {known} known "
            f"coefficients. Pass 0 <= k < {known}, or start from a longer Series.variable."
        )
    return degree.astype(np.int32), known - 1

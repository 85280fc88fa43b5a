"""Argument checks and type promotion. Every message names the function, the value and a remedy."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jaxseries._kernels.plan.settings import METHODS
from jaxseries._numbers.monomials import MAX_PAIRS, MAX_TERMS, Monomials
from jaxseries._numbers.wide import mantissa

Coefficients: TypeAlias = ArrayLike | Sequence[Any]
Weak = int | float | complex
MAX_LENGTH = 2**30
_HOST = np.ndarray, np.generic


def count(function: str, name: str, value: Any) -> int:
    """Checks a static integer that is at least 0."""
    if isinstance(value, jax.core.Tracer):
        raise TypeError(
            f"{function}: {name} is traced ({value}), but it fixes a shape. Pass a Python int; "
            "under jit, name it in static_argnames."
        )
    try:
        if isinstance(value, bool):
            raise TypeError
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{function}: got {name}={value!r}. Pass a Python int.") from None
    if number < 0:
        raise ValueError(f"{function}: got {name}={number}. Pass {name} >= 0.")
    return number


def length(function: str, name: str, value: Any) -> int:
    """Checks a number of coefficients."""
    number = count(function, name, value)
    if number > MAX_LENGTH:
        raise ValueError(f"{function}: got {name}={number}. Pass {name} <= 2**30.")
    return number


def stored(function: str, name: str, number: int) -> int:
    """Checks how many coefficients an array has."""
    if number > MAX_LENGTH:
        raise ValueError(f"{function}: {name} has {number} coefficients. Pass at most 2**30.")
    return number


def variable(function: str, wrt: Any, variables: int) -> int:
    """Checks the number of one of so many variables. If there is only one, it may be None."""
    if wrt is None and variables > 1:
        raise TypeError(
            f"{function}: the series has {variables} variables. Pass the number of one, as wrt=0."
        )
    number = 0 if wrt is None else count(function, "wrt", wrt)
    if number >= variables:
        raise ValueError(
            f"{function}: got wrt={number}. Pass a variable's number, which is below {variables}."
        )
    return number


def monomials(function: str, variables: int, order: int) -> Monomials:
    """Checks the size of a series in several variables, before any table is built."""
    found = Monomials(variables, order)
    # The first test keeps Python from working out a binomial coefficient of a million digits.
    if min(variables, order) > 32 or found.count > MAX_TERMS or found.pair_count > MAX_PAIRS:
        raise ValueError(
            f"{function}: {variables} variables at order {order} are beyond the limits of 2**20 "
            "terms, and of 2**25 pairs of terms in a product. Lower the order, or use fewer "
            "variables."
        )
    return found


def method(name: str, value: Any) -> str:
    """Checks the name of a method."""
    if not (isinstance(value, str) and value in METHODS):
        raise ValueError(f"{name}: got method={value!r}. Pass one of {METHODS}.")
    return value


def sign(function: str, value: Any) -> int:
    """Checks a static 1 or -1."""
    if isinstance(value, jax.core.Tracer) or np.ndim(value) or value not in (1, -1):
        raise ValueError(f"{function}: got sign={value!r}. Pass the Python int 1 or -1.")
    return int(value)


def common_dtype(values: Iterable[Any]) -> np.dtype:
    """Promotes as JAX does. Integers and booleans alone give the default float."""
    inexact = [v for v in values if isinstance(v, Weak) or jnp.issubdtype(v.dtype, jnp.inexact)]
    return jnp.result_type(float, *map(mantissa, inexact))


def working_dtype(dtype: np.dtype) -> np.dtype:
    """Returns the dtype to compute in: narrow floats compute in float32."""
    return np.dtype(np.float32) if dtype.itemsize < 4 else dtype


def for_jit(values: Sequence[Any]) -> tuple[Sequence[Any], np.dtype | None]:
    """Casts host integers now, since jit would wrap those beyond 32 bits when x64 is off.

    Returns the values, and their `common_dtype` if they no longer show it.
    """
    if not any(map(_is_host_integer, values)):
        return values, None
    dtype = common_dtype(values)
    return [v.astype(working_dtype(dtype)) if _is_host_integer(v) else v for v in values], dtype


def _is_host_integer(value: Any) -> bool:
    return isinstance(value, _HOST) and value.dtype.kind in "biu"


def batch_shape(function: str, shapes: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
    """Broadcasts batch shapes."""
    try:
        return lax.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(
            f"{function}: the batch shapes {' and '.join(map(str, shapes))} do not broadcast. "
            "Coefficients go on the last axis; make the other axes equal, or 1."
        ) from None


def batch_axis(function: str, axis: Any, rank: int, of_array: bool) -> int:
    """Checks one of `rank` batch axes. In an array, -1 is the axis of the coefficients."""
    try:
        index = operator.index(axis)
    except TypeError:
        raise TypeError(f"{function}: got axis={axis!r}. Pass a Python int.") from None
    if index < 0:
        index += rank + of_array
    if not 0 <= index < rank:
        raise ValueError(
            f"{function}: got axis={axis}, which is not an axis of the batch, of rank {rank}. "
            "The batch is the leading axes; the last one holds the coefficients."
        )
    return index

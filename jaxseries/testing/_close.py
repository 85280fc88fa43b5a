"""A strict comparison of pytrees."""

from collections.abc import Iterator

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from jaxseries._core.truncated import data_of, is_wide
from jaxseries._jax.jaxprs import is_key
from jaxseries._jax.trees import is_number_list
from jaxseries._jax.types import PyTree
from jaxseries._numbers import wide
from jaxseries._series import Series

_SHOWN = 5


def default_rtol(dtype: DTypeLike) -> float:
    """Returns a tolerance that leaves room for the rounding of a short computation."""
    if not jnp.issubdtype(dtype, jnp.inexact):
        return 0.0
    info = jnp.finfo(dtype)
    return {64: 1e-11, 32: 1e-5}.get(info.bits, 4 * float(info.eps))


def as_doubles(x: ArrayLike) -> np.ndarray:
    """Returns x on the host, in float64 or complex128."""
    return np.asarray(x).astype(np.complex128 if np.iscomplexobj(x) else np.float64)


def peak(x: ArrayLike) -> float:
    """Returns the largest finite magnitude."""
    values = np.abs(as_doubles(x))
    return float(values[np.isfinite(values)].max(initial=0))


def index_of(flat_index: int | np.integer, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Returns a flat index as a tuple of Python ints."""
    return tuple(map(int, np.unravel_index(flat_index, shape)))


def ratio(got: complex, wanted: complex, bar: float) -> str:
    """Returns a clause with the ratio, to enough digits to show the gap; or none, near zero."""
    if not abs(wanted) > bar or not np.isfinite(got):
        return ""
    digits = 4 - int(np.log10(np.clip(abs(got / wanted - 1), 1e-12, 1)))
    return f", a ratio of {got / wanted + 0:.{digits}g}"


def _ordinary_size(y: np.ndarray) -> float:
    """Returns the largest magnitude, leaving out those above 1 that dwarf the others."""
    sizes = np.sort(np.abs(y[np.isfinite(y)]))
    if not sizes.size:
        return 0.0
    clipped = np.maximum(sizes, 1)
    # Masks, however many, lie beyond a wide gap. Of the rest, a normal sample reaches about 32
    # times its lowest decile.
    count = np.argmax(np.append(clipped[1:] / 1024 > clipped[:-1], True)) + 1
    return min(sizes[-1], clipped[:count][clipped[:count] / 32 <= clipped[count // 10]][-1])


def _untyped(x: PyTree) -> bool:
    return is_number_list(x) or (
        isinstance(x, int | float | complex) and not isinstance(x, np.generic)
    )


def _adopt(x: PyTree, dtype: DTypeLike) -> np.ndarray:
    """Gives Python numbers a dtype, unless that would drop a fraction or an imaginary part."""
    data = np.asarray(x)
    if np.iscomplexobj(data) and not jnp.issubdtype(dtype, jnp.complexfloating):
        return data
    with np.errstate(all="ignore"):
        cast = data.astype(dtype)
    return cast if jnp.issubdtype(dtype, jnp.inexact) or np.array_equal(cast, data) else data


def _is_array(x: PyTree) -> bool:
    return isinstance(x, jax.Array | np.ndarray | np.generic)


def _host(x: PyTree) -> np.ndarray:
    return np.asarray(jax.random.key_data(x) if is_key(x) else x)


def _children(x: PyTree) -> tuple[list[PyTree], PyTree]:
    return jax.tree_util.tree_flatten_with_path(x, is_leaf=lambda v: v is not x)


def _coefficients(a: Series, e: Series) -> tuple[np.ndarray, np.ndarray]:
    """Where no float can hold the expected coefficient, both are over its power of two."""
    x, y = (wide.fitted(data_of(s), max(a.nonzero, e.nonzero)) for s in (a, e))
    if is_wide(e):
        far = (y.mantissa != 0) & (abs(y.exponent - wide.BIAS) > jnp.finfo(y.dtype).maxexp - 4)
        shift = jnp.where(far, wide.BIAS - y.exponent, 0)
        x, y = wide.shifted(x if is_wide(a) else wide.of(x), shift), wide.shifted(y, shift)
    return np.asarray(wide.plain(x)), np.asarray(wide.plain(y))


def array_pairs(a: PyTree, e: PyTree, path: str) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yields the arrays to compare, after checking the structure around them."""
    if isinstance(a, Series) and isinstance(e, Series):
        if a.known != e.known:
            raise AssertionError(f"{path}: the Series know {a.known} and {e.known} coefficients.")
        yield path, *_coefficients(a, e)
    elif _is_array(a) and (_is_array(e) or _untyped(e)):
        yield path, _host(a), _host(e) if _is_array(e) else _adopt(e, a.dtype)
    elif _untyped(a) and _is_array(e):
        yield path, _adopt(a, e.dtype), _host(e)
    elif _untyped(a) and _untyped(e) and not isinstance(a, list) and not isinstance(e, list):
        dtype = np.result_type(np.asarray(a), np.asarray(e))
        yield path, np.asarray(a, dtype), np.asarray(e, dtype)
    else:
        (left, shape), (right, other) = _children(a), _children(e)
        if shape != other:
            raise AssertionError(f"{path}: the structures differ: {shape}, expected {other}.")
        if jax.tree_util.treedef_is_leaf(shape) and left:
            if type(a) is not type(e) or a != e:
                raise AssertionError(f"{path}: got {a!r}, expected {e!r}.")
            return
        for (key, x), (_, y) in zip(left, right, strict=True):
            yield from array_pairs(x, y, path + jax.tree_util.keystr(key))


def compare(
    path: str,
    a: np.ndarray,
    e: np.ndarray,
    rtol: float | None,
    atol: float | np.ndarray | None,
    equal_nan: bool = True,
    check_dtype: bool = True,
) -> None:
    """Compares two arrays, as `assert_close` does. `atol` may differ from entry to entry."""
    chex.assert_shape(a, e.shape, custom_message=f"{path}: the shapes differ.")
    if check_dtype:
        chex.assert_trees_all_equal_dtypes(a, e, custom_message=f"{path}: the dtypes differ.")
    if e.dtype == jax.dtypes.float0:
        return
    coarser = max(e.dtype, a.dtype, key=default_rtol)
    inexact = jnp.issubdtype(coarser, jnp.inexact)
    x, y = as_doubles(a), as_doubles(e)
    finite = np.isfinite(x) & np.isfinite(y)
    if atol is None:
        rounding = inexact and rtol is None
        atol = 2 * float(jnp.finfo(coarser).eps) * _ordinary_size(y) if rounding else 0.0
    rtol = default_rtol(coarser) if rtol is None else rtol
    with np.errstate(all="ignore"):
        allowed = atol + rtol * np.abs(y)
        # Large integers can differ and still round to the same float.
        gap = np.abs(x - y) if inexact else np.maximum(np.abs(x - y), a != e)
        same = np.logical_and.reduce(
            [
                (p == q) | (equal_nan & np.isnan(p) & np.isnan(q))
                for p, q in ((x.real, y.real), (x.imag, y.imag))
            ]
        )
        wrong = ~np.where(finite, gap <= allowed, same)
        excess = np.where(wrong, np.where(finite, gap / allowed, np.inf), -1)
    if wrong.any():
        worst = np.lexsort((-np.nan_to_num(gap, nan=np.inf).ravel(), -excess.ravel()))[
            : min(_SHOWN, wrong.sum())
        ]
        indices = [index_of(i, a.shape) for i in worst]
        rows = "".join(f"\n  at {i}: got {a[i]!s}, expected {e[i]!s}" for i in indices)
        atol = np.broadcast_to(atol, a.shape)[indices[0]]
        raise AssertionError(
            f"{path}: {wrong.sum()} of {wrong.size} entries differ "
            f"(rtol={rtol:g}, atol={atol:g}). The worst:{rows}"
        )


def assert_close(
    actual: PyTree,
    expected: PyTree,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = True,
    check_dtype: bool = True,
) -> None:
    """Checks that two pytrees have the same structure, shapes and dtypes, and close values.

    Python numbers and lists of them take the other side's dtype. Infinities must agree in sign.
    Two `Series` must know equally many coefficients, but may store different numbers of them.

    Args:
      actual: a pytree.
      expected: a pytree. Entries may differ by `atol + rtol * abs(expected)`.
      rtol: by default 1e-11 for 64-bit floats, 1e-5 for 32-bit, 4 eps for narrower, 0 for integers.
      atol: by default 0 if rtol is given, and otherwise 2 eps times the array's largest entry.
        Entries above 1 that dwarf the others, such as masks, do not count as the largest.
      equal_nan: whether NaN equals a NaN in the same place.
      check_dtype: if False, dtypes may differ, and the coarser one sets the tolerances.

    Examples:
      >>> testing.assert_close({"y": js.inv([3, 1])}, {"y": [1 / 3, -1 / 9]})
    """
    for path, a, e in array_pairs(actual, expected, "value"):
        compare(path, a, e, rtol, atol, equal_nan, check_dtype)

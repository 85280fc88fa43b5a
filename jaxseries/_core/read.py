"""Reads numbers as users hold them, or says why it cannot. Moves nothing to a device.

A `value` here is whatever the user has passed. The names of the `function` and of its argument are
only for the messages.
"""

import cmath
import functools
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from numbers import Complex, Number, Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy import polynomial

from jaxseries._core.checks import Weak
from jaxseries._core.truncated import Truncated
from jaxseries._numbers import wide

_FLOATS = set(map(np.dtype, "fdFD"))
_EXACT = int, Fraction, Decimal
_BASES = (
    polynomial.Polynomial,
    polynomial.Chebyshev,
    polynomial.Legendre,
    polynomial.Laguerre,
    polynomial.Hermite,
    polynomial.HermiteE,
)


def numbers(function: str, name: str, value: Any) -> Any:
    """Returns an array, or a Python float or complex, which is weakly typed."""
    if type(value) in (float, complex) or (isinstance(value, Array) and value.dtype in _FLOATS):
        return value
    if isinstance(value, Weak) and not isinstance(value, np.generic):
        return _rounded(function, name, value)
    if isinstance(value, Array) or hasattr(value, "__jax_array__"):
        data = value if isinstance(value, Array) else value.__jax_array__()
    else:
        data = _array(function, name, value)
    if data.dtype == object:
        entries = [_rounded(function, name, v) for v in np.ravel(data)]
        return np.reshape(entries, data.shape) if data.ndim else entries[0]
    if not (jnp.issubdtype(data.dtype, jnp.number) or data.dtype == bool):
        raise _no_number(function, name, f"{type(value).__name__} with dtype {data.dtype}")
    return data


def keeping_integers(function: str, name: str, value: Any) -> Any:
    """Is `numbers`, but leaves alone a Python int that JAX's default integer type can hold."""
    fits = isinstance(value, int) and abs(value) <= jnp.iinfo(jnp.result_type(int)).max
    return value if fits else numbers(function, name, value)


def _no_number(function: str, name: str, kind: str) -> TypeError:
    return TypeError(f"{function}: got {name} of type {kind}. Pass real or complex numbers.")


def _rounded(function: str, name: str, value: Any) -> float | complex:
    """Converts a number of any kind, such as a huge int, a Fraction or a Decimal."""
    kind = type(value).__name__
    try:
        number = complex(None if isinstance(value, str | bytes) else value)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        raise _no_number(function, name, kind) from None
    except OverflowError:
        number = cmath.inf
    if cmath.isinf(number) and number != value:
        raise ValueError(
            f"{function}: {name} has a number of type {kind} that is too large for a float. "
            "Scale it down before the call."
        )
    imaginary = number.imag or (isinstance(value, Complex) and not isinstance(value, Real))
    return number if imaginary else number.real


def _array(function: str, name: str, value: Any) -> Any:
    _each_part(functools.partial(_refuse, function, name), value)
    try:
        return np.asarray(value)
    except jax.errors.TracerArrayConversionError:
        return jnp.asarray(jax.tree.map(functools.partial(keeping_integers, function, name), value))
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"{function}: {name} is not a rectangular array of numbers ({error}). "
            "Pass one, with rows of equal length."
        ) from None


def _each_part(f: Callable[[Any], Any], value: Any) -> Any:
    """Applies f to a value or, in nested lists, to their items. Skips lists of plain numbers."""
    if not isinstance(value, list | tuple):
        return f(value)
    return value if set(map(type, value)) <= {int, float} else [_each_part(f, v) for v in value]


def _refuse(function: str, name: str, value: Any) -> None:
    """Raises for input whose meaning `np.asarray` would drop."""
    if np.ma.is_masked(value):
        raise ValueError(
            f"{function}: {name} has masked entries, whose values are unknown. "
            "Choose them with `.filled(0)` or `.filled(np.nan)`."
        )
    if isinstance(value, Truncated):
        raise TypeError(
            f"{function}: got a {type(value).__name__} in {name}, which must hold numbers. Read "
            "those with s.coefficient(k), or join several series with js.stack."
        )
    if isinstance(value, (np.poly1d, *_BASES)):
        raise TypeError(
            f"{function}: got a {type(value).__name__} for {name}, where a polynomial has no "
            "meaning. Pass numbers, or wrap it in js.Series where a series is allowed."
        )


def _ascending(value: Any) -> Any:
    """Returns the coefficients of 1, z, z^2, ... if the value is one of NumPy's polynomials."""
    if isinstance(value, _BASES):
        trimmed = value.convert(kind=polynomial.Polynomial).coef
        return np.pad(trimmed, (0, len(value) - len(trimmed)))
    return value.coeffs[::-1] if isinstance(value, np.poly1d) else value


def coefficients(function: str, name: str, value: Any) -> Any:
    """Returns an array that has a coefficient axis."""
    plain = value if isinstance(value, Array) else _each_part(_ascending, value)
    data = numbers(function, name, plain)
    if not getattr(data, "shape", ()):
        raise ValueError(
            f"{function}: {name} is 0-d ({value}), so it has no coefficient axis. "
            "Pass [a] with n=, or js.constant(a, n), for a constant series."
        )
    return data


def is_number(value: Any) -> bool:
    """Says whether a value is one number, of any kind."""
    return isinstance(value, Number) or getattr(value, "shape", None) == ()


def holds_numbers(value: Any) -> bool:
    """Says whether a value is a number, or an array or a list that may hold them."""
    return isinstance(value, Number | list | tuple) or hasattr(value, "__array__")


def constant(function: str, name: str, value: Any, beside: Any = None) -> Any:
    """Returns the coefficient of a constant series. A weak or integer type stays as it is.

    `beside` wide coefficients, a constant that their floats cannot hold is wide too.
    """
    if far := beyond_floats(function, name, value, beside):
        return far[..., None]
    data = numbers(function, name, value)
    return jnp.asarray(data)[None] if isinstance(data, Weak) else data[..., None]


def beyond_floats(
    function: str, name: str, value: Any, beside: Any, read: Callable[..., Any] = numbers
) -> wide.Wide | None:
    """Returns host numbers as wide ones, if they meet wide coefficients and need that range."""
    if not isinstance(beside, wide.Wide) or isinstance(value, Array):
        return None
    mantissas, exponents = split(function, name, value, read)
    if np.max(np.abs(exponents), initial=0) < jnp.finfo(beside.dtype).maxexp - 2:
        return None
    exponents = np.where(mantissas == 0, 0, exponents + wide.BIAS).astype(np.int32)
    return wide.Wide(jnp.asarray(mantissas), exponents)


def split(function: str, name: str, value: Any, read: Callable[..., Any]) -> tuple[Any, Any]:
    """Returns floats and exponents of two, so that no host number is rounded to 0 or inf.

    `read` is `numbers` or `coefficients`. Arrays on a device keep the exponent 0.
    """
    exponents: Any = 0
    if isinstance(value, (list, tuple, *_EXACT)) or getattr(value, "dtype", None) == np.dtype("O"):
        entries, structure = jax.tree.flatten(
            value.tolist() if isinstance(value, np.ndarray) else value
        )
        if any(isinstance(v, _EXACT) for v in entries):
            pairs = zip(*map(_split_exactly, entries), strict=True)
            value, exponents = (jax.tree.unflatten(structure, v) for v in pairs)
    data = read(function, name, value)
    exponents = np.asarray(exponents, np.int32)
    if isinstance(data, Array) or np.result_type(data) not in (np.float64, np.complex128):
        return data, exponents
    # Without x64, JAX would round these to float32's range.
    scaled = np.array(data)
    more = np.frexp(np.maximum(abs(scaled.real), abs(scaled.imag)))[1] - 1
    scaled.real = np.ldexp(scaled.real, -more)
    if np.iscomplexobj(scaled):
        scaled.imag = np.ldexp(scaled.imag, -more)
    weak = isinstance(data, Weak) and not isinstance(data, np.generic)
    return scaled.item() if weak else scaled, more + exponents


def _split_exactly(value: Any) -> tuple[Any, int]:
    """Returns an integer, a fraction or a decimal as a float and an exponent of two."""
    if not isinstance(value, _EXACT):
        return value, 0
    special = isinstance(value, Decimal) and not value.is_finite()
    if special or (isinstance(value, int) and abs(value) < 2**64):
        return float(value), 0
    exact = Fraction(value)
    exponent = exact.numerator.bit_length() - exact.denominator.bit_length()
    return float(exact / Fraction(2) ** exponent), exponent


def low_bits(value: Any) -> Any:
    """Returns the nearest integers modulo 2^30, exactly, for a value that `numbers` accepts."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "biu":
        return (np.asarray(value, np.int64) % 2**30).astype(np.int32)
    if isinstance(value, np.ndarray) and value.dtype.kind in "fc":
        return low_bits(
            np.fmod(np.rint(np.nan_to_num(value.real.astype(float))), 2**30).astype(int)
        )

    def residue(v: Any) -> int:
        if not cmath.isfinite(number := complex(v)):
            return 0
        return (round(number.real) if abs(number) < 2**53 or number.imag else int(v.real)) % 2**30

    entries = np.asarray(value, object)
    return np.reshape([residue(v) for v in entries.flat], entries.shape).astype(np.int32)


def exponents(function: str, value: Any) -> Any:
    """Checks integer exponents of two, and returns them as int32."""
    limit = 2 * wide.LIMIT  # Beyond any number's range, so clipping changes no result.

    def clipped(v: Any) -> Any:
        return np.int32(min(max(v, -limit), limit)) if isinstance(v, int) else v

    if isinstance(value, int):
        return clipped(value)
    value = jax.tree.map(clipped, value)
    data = numbers(function, "exponent", value)
    if isinstance(data, Weak) or not jnp.issubdtype(data.dtype, jnp.integer):
        raise TypeError(f"{function}: got exponent={value}. Pass an integer or an integer array.")
    if data.dtype.itemsize >= 4:
        data = data.clip(max(-limit, jnp.iinfo(data.dtype).min), limit)
    return data.astype(np.int32)

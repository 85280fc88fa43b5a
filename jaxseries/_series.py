"""The `Series` type."""

from __future__ import annotations

import cmath
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxseries._core import checks, eager, indexing, read, readout
from jaxseries._core.call import Result
from jaxseries._core.truncated import Truncated
from jaxseries._jax import last_axis, serialization, staging
from jaxseries._jax.casts import with_casts
from jaxseries._jax.types import PyTree
from jaxseries._numbers import wide
from jaxseries._numbers.wide import Number
from jaxseries._ops import batches, composition, evaluation, linear, powers, products, quotients
from jaxseries._wide.primitive import widely

_SHOWN_TERMS = 8
_Operator = Callable[["Series", "Series | ArrayLike"], "Series"]


def _operator(f: Callable[..., Series]) -> tuple[_Operator, _Operator]:
    """Returns an operator and its reflected form, which take a number or array as a constant."""
    return lambda x, y: f(x, x._operand(y)), lambda x, y: f(x._operand(y), x)


@jax.tree_util.register_pytree_with_keys_class
class Series(Truncated):
    """A truncated power series: an immutable pytree whose one leaf is `stored`, unless it is wide.

    It acts as an array whose entries are series: `shape`, indexing, `sum`, `reshape`, `T` and `@`
    are over the batch axes. In `+ - * / ** @ == !=` a number or an array is a constant.

    A `scan` carry must keep its shape, and products lengthen `stored`. So start a carry from
    `Series(s.coeffs)`, which stores every known coefficient.

    Args:
      coeffs: the coefficients, in ascending order on the last axis. Leading axes are a batch.
      known: how many coefficients are known, by default those stored. The ones in between are
        exact zeros, which take no memory or work.

    Examples:
      >>> z = js.Series.variable(4)
      >>> 1 / (1 - z / 2)
      1 + 0.5 z + 0.25 z^2 + 0.125 z^3 + O(z^4)
    """

    __slots__ = ()
    __array_ufunc__ = None  # Makes NumPy hand `array * series` to `__rmul__`.
    __hash__ = None  # type: ignore[assignment]  # As for an array, since `==` compares values.

    def __init__(self, coeffs: checks.Coefficients, known: int | None = None):
        data = read.coefficients("Series", "coeffs", coeffs)
        stored = checks.stored("Series", "coeffs", data.shape[-1])
        known = stored if known is None else checks.length("Series", "known", known)
        if known < stored:
            raise ValueError(
                f"Series: got known={known} with {stored} stored coefficients. "
                f"Pass known >= {stored}, or cut the coefficients with js.low."
            )
        inexact = jnp.issubdtype(data.dtype, jnp.inexact)
        data = data if inexact else data.astype(checks.common_dtype([]))
        # `jnp.asarray` would compile a program for each new shape.
        on_host = isinstance(data, np.ndarray) and staging.is_eager()
        self._leaf = jax.device_put(data.copy()) if on_host else jnp.asarray(data)
        self._length, self._known, self._has_new_axis = stored, known, False

    @classmethod
    @with_casts
    def variable(cls, n: int, at: ArrayLike = 0) -> Series:
        """Returns at + z, known to n coefficients. An array `at` gives a batch."""
        n = checks.length("Series.variable", "n", n)
        point = read.numbers("Series.variable", "at", at)
        point = jnp.asarray(point, checks.common_dtype([point]))
        return cls(jnp.stack([point, jnp.ones_like(point)], -1)[..., :n], n)

    @property
    def coeffs(self) -> Array:
        """All the known coefficients, on the last axis. Wide ones are rounded to floats."""
        return readout.floats(self._padded())

    @property
    def stored(self) -> Array:
        """The coefficients up to those that are known to be zero, and so are not stored."""
        return readout.floats(self._coeffs)

    @property
    def nonzero(self) -> int:
        """How many coefficients are stored."""
        return self._length

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the leading axes."""
        return self._coeffs.shape[:-1]

    @property
    def ndim(self) -> int:
        """How many batch axes there are."""
        return self._coeffs.ndim - 1

    @property
    def dtype(self) -> np.dtype:
        """The coefficients' dtype."""
        return self._coeffs.dtype

    def to_array(self) -> Array:
        """Returns all the known coefficients, which is `coeffs`."""
        return self.coeffs

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError(
            "Series: it is no array of numbers. For its coefficients, call s.to_array(). For a "
            "function of the series, call jaxseries' own, as in js.exp(s), or js.taylor(f, s)."
        )

    @with_casts
    def _padded(self) -> Number:
        if self._length == self._known:
            return self._coeffs
        if not staging.is_eager():
            return wide.fitted(self._coeffs, self._known)
        return wide.each(
            lambda v: eager.as_array(eager.resized(v, self.nonzero, self._known)), self._coeffs
        )

    def coefficient(self, k: ArrayLike | Sequence[PyTree]) -> Array:
        """Returns coefficient k, shaped like the batch. An array k adds its axes at the end.

        Below 0 or from `known` on, it raises IndexError, or gives NaN if k is traced.

        Examples:
          >>> print(((1 + js.Series.variable(10)) ** 2).coefficient([1, 5]))
          [2. 0.]
        """
        return readout.coefficient(self._coeffs, self._known, k)

    def log_coefficient(self, k: ArrayLike | Sequence[PyTree]) -> Array:
        """Returns the log of `coefficient(k)`: -inf at 0, and NaN if it is real and negative.

        On a wide series, it is right where the coefficient itself would under- or overflow. On a
        plain one, the log is then infinite, and a gradient that uses it is NaN.

        Examples:
          >>> print(f"{js.exp(js.wide(js.Series.variable(1001))).log_coefficient(1000):.2f}")
          -5912.13
        """
        return readout.coefficient(self._coeffs, self._known, k, logarithm=True)

    def slog(self) -> tuple[Array, Array]:
        """Returns the sign and the log of the magnitude of every known coefficient.

        As in `jnp.linalg.slogdet`, a zero gives 0 and -inf, and a complex sign has modulus 1.
        """
        return readout.slog(self._padded())

    def __call__(self, z: Series | ArrayLike) -> Result:
        """Evaluates the known terms at z. A `Series` z gives the composition."""
        if isinstance(z, Series):
            return composition.compose(self, z)
        return evaluation.evaluate(self, z)

    def _with(self, coeffs: Number) -> Series:
        return Series._of(coeffs, self._known)

    def __getitem__(self, index: Any) -> Series:
        """Indexes the batch. Out of range, it raises IndexError.

        A traced index gives NaN there instead. So its result stores every known coefficient.
        """
        return self._with(indexing.rows(self._coeffs, self._known, index))

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError(
                "Series: there is no batch axis to count or iterate over. For the coefficients, "
                "use s.known, s.coefficient(k) or s.to_array()."
            )
        return self.shape[0]

    def __iter__(self) -> Iterator[Series]:
        return map(self.__getitem__, range(len(self)))

    def __bool__(self) -> bool:
        """Is True, as for any object: `__len__` would otherwise decide."""
        return True

    def sum(self, axis: int | Sequence[int] | None = None) -> Series:
        """Adds the series along these batch axes, by default all."""
        given = range(self.ndim) if axis is None else axis if isinstance(axis, Sequence) else [axis]
        axes = tuple(checks.batch_axis("sum", a, self.ndim, False) for a in given)
        if isinstance(self._coeffs, wide.Wide):
            return self._with(_wide_sum(self._coeffs, axes))
        return self._with(jnp.sum(self._coeffs, axes))

    def reshape(self, shape: int | Sequence[int], *more: int) -> Series:
        """Gives the batch another shape, in which one size may be -1."""
        like = jax.ShapeDtypeStruct(self.shape, bool)
        sizes = jax.eval_shape(lambda x: x.reshape(shape, *more), like).shape
        return self._with(wide.each(lambda v: jnp.reshape(v, (*sizes, self.nonzero)), self._coeffs))

    @property
    def T(self) -> Series:
        """The series with the batch axes reversed."""
        axes = (*reversed(range(self.ndim)), self.ndim)
        return self._with(wide.each(lambda v: jnp.transpose(v, axes), self._coeffs))

    def _operand(self, other: Series | ArrayLike) -> Series:
        if isinstance(other, Series):
            return other
        # Not through __init__, so that weak and integer constants keep promoting as such.
        coeffs = read.constant("Series", "a constant operand", other, beside=self._coeffs)
        return Series._of(coeffs, max(self._known, 1))

    __add__, __radd__ = _operator(linear.add)
    __sub__, __rsub__ = _operator(linear.sub)
    __mul__, __rmul__ = _operator(products.mul)
    __truediv__, __rtruediv__ = _operator(quotients.div)
    __matmul__, __rmatmul__ = _operator(batches.matmul)
    __rpow__ = _operator(powers.pow)[1]

    def __pow__(self, p: Series | ArrayLike) -> Series:
        return powers.pow(self, p)

    def __eq__(self, other: object) -> Array:  # type: ignore[override]
        """Says, for each batch entry, whether all the coefficients that both know are equal."""
        if not (isinstance(other, Series) or read.holds_numbers(other)):
            return NotImplemented
        return batches.equal(self, self._operand(other))  # type: ignore[arg-type]

    def __ne__(self, other: object) -> Array:  # type: ignore[override]
        equal = self.__eq__(other)
        return equal if equal is NotImplemented else ~equal

    def __neg__(self) -> Series:
        return linear.neg(self)

    def __pos__(self) -> Series:
        return self

    def __repr__(self) -> str:
        data = wide.mantissa(self._leaf)
        concrete = isinstance(data, Array | np.ndarray) and not isinstance(data, jax.core.Tracer)
        if not concrete or data.ndim != 1 or self._fault():
            return f"Series({self._leaf!r}, known={self._known})"
        values, bits = np.asarray(data), np.zeros(data.shape, int)
        if isinstance(self._coeffs, wide.Wide):
            numbers = wide.Wide(values, np.asarray(self._coeffs.exponent))  # type: ignore[arg-type]
            values = np.where(wide.stray(numbers), np.nan, values)
            bits = np.asarray(numbers.exponent) - wide.BIAS
        degrees = np.flatnonzero(values != 0)
        terms = [_term(values[k].item(), int(bits[k]), int(k)) for k in degrees[:_SHOWN_TERMS]]
        if len(degrees) > _SHOWN_TERMS:
            terms.append("...")
        return " + ".join([*terms, f"O({_monomial(self._known) or 1})"]).replace("+ -", "- ")

    def tree_flatten_with_keys(
        self,
    ) -> tuple[list[tuple[jax.tree_util.GetAttrKey, Array]], tuple[int, int, bool]]:
        """Splits the series into its leaf, and static data such as its known length."""
        static = self._known, self._length, self._has_new_axis
        # Checkpoints of other libraries name the leaf by this key, so it never changes.
        return [(jax.tree_util.GetAttrKey("coeffs"), self._leaf)], static

    @staticmethod
    def tree_unflatten(static: tuple[int, int, bool], leaves: Sequence[PyTree]) -> Series:
        """Rebuilds a series with no checks, since JAX passes placeholders as leaves."""
        series = object.__new__(Series)
        (series._leaf,), (series._known, series._length, has_new_axis) = leaves, static
        series._has_new_axis = last_axis.is_new(series._leaf, series._length, has_new_axis)
        return series

    def __getstate__(self) -> tuple[None, dict[str, Any]]:
        fields = {"_coeffs": self._leaf, "_known": self._known, "_length": self._length}
        return None, fields | {"_has_new_axis": self._has_new_axis}

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        """Opens a pickle. Those of version 0.1 have only the coefficients and the known length."""
        fields = state[1]
        self._leaf, self._known = fields["_coeffs"], fields["_known"]
        self._length = fields["_length"] if "_length" in fields else self._leaf.shape[-1]
        self._has_new_axis = fields.get("_has_new_axis", False)


serialization.register(Series, "jaxseries.Series")
serialization.register(wide.Wide, "jaxseries.Wide")


@functools.partial(jax.jit, static_argnums=1)
def _wide_sum(x: wide.Wide, axes: tuple[int, ...]) -> wide.Wide:
    return widely(lambda v: v.sum(axes), [x])


def _monomial(k: int) -> str:
    return {0: "", 1: "z"}.get(k, f"z^{k}")


def _term(value: complex, bits: int, k: int) -> str:
    """Writes value 2^bits z^k."""
    bits = bits if cmath.isfinite(value) else 0
    decades = math.floor(bits * math.log10(2) + math.log10(abs(value))) if abs(bits) > 900 else 0
    if bits:
        value *= 10 ** (bits * math.log10(2) - decades) if decades else 2.0**bits
    number = f"({value:g})" if isinstance(value, complex) else f"{value:g}"
    number += f"e{decades:+}" if decades else ""
    if k and number in ("1", "-1"):
        return number[:-1] + _monomial(k)
    return f"{number} {_monomial(k)}".strip()

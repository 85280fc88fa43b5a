"""The `Series` type."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxseries._core import checks, display, eager, read, readout
from jaxseries._core.call import Result
from jaxseries._core.truncated import Truncated
from jaxseries._jax import last_axis, serialization, staging
from jaxseries._jax.casts import with_casts
from jaxseries._jax.types import PyTree
from jaxseries._numbers import wide
from jaxseries._numbers.wide import Number
from jaxseries._ops import composition, evaluation
from jaxseries._series_array import SeriesArray


@jax.tree_util.register_pytree_with_keys_class
class Series(SeriesArray):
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

    def __call__(self, z: Truncated | ArrayLike) -> Result:
        """Evaluates the known terms at z. A `Series` or `MultiSeries` z gives the composition."""
        if isinstance(z, Truncated):
            return composition.compose(self, z)
        return evaluation.evaluate(self, z)

    @property
    def _terms(self) -> int:
        return self._known

    def _with(self, coeffs: Number) -> Series:
        return Series._of(coeffs, self._known)

    def _operand(self, other: Truncated | ArrayLike) -> Truncated:
        if isinstance(other, Truncated):
            return other
        # Not through __init__, so that weak and integer constants keep promoting as such.
        coeffs = read.constant("Series", "a constant operand", other, beside=self._coeffs)
        return Series._of(coeffs, max(self._known, 1))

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
        degrees = map(int, np.flatnonzero(values != 0))
        terms = (
            display.term(values[k].item(), display.power("z", k), int(bits[k])) for k in degrees
        )
        return display.total(terms, display.power("z", self._known))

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

"""The `MultiSeries` type."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxseries._core import checks, display, indexing, read, readout
from jaxseries._core.call import Result
from jaxseries._core.truncated import Multivariate, Truncated
from jaxseries._jax import last_axis, serialization
from jaxseries._jax.casts import with_casts
from jaxseries._jax.types import PyTree
from jaxseries._numbers.arrays import fit, indices, select
from jaxseries._numbers.monomials import Monomials
from jaxseries._numbers.wide import Number
from jaxseries._ops import composition, evaluation
from jaxseries._series import Series
from jaxseries._series_array import SeriesArray

Exponents = ArrayLike | Sequence[PyTree]


@jax.tree_util.register_pytree_with_keys_class
class MultiSeries(SeriesArray, Multivariate):
    """A series in several variables, cut at a total degree: an immutable pytree of `coeffs`.

    Like `Series`, it acts as an array whose entries are series, and in its operators a number or
    an array is a constant. Most programs start from `variables`.

    Args:
      coeffs: all coefficients up to some order, on the last axis, in the order of `exponents`.
        Leading axes are a batch.
      num_variables: how many variables there are.

    Examples:
      >>> js.MultiSeries([1, 2, 0, 0, 3, 0], 2)
      1 + 2 z0 + 3 z0 z1 + O(|z|^3)
    """

    __slots__ = ("_variables",)
    _variables: int

    def __init__(self, coeffs: checks.Coefficients, num_variables: int):
        data = Series(read.coefficients("MultiSeries", "coeffs", coeffs)).stored
        monomials = Monomials(_some_variables("MultiSeries", "num_variables", num_variables), 0)
        while monomials.count < data.shape[-1]:
            monomials = checks.monomials("MultiSeries", monomials.variables, monomials.order + 1)
        if monomials.count != data.shape[-1]:
            raise ValueError(
                f"MultiSeries: got {data.shape[-1]} coefficients, which are not all those of an "
                f"order in {num_variables} variables. Pass {monomials.count}, for order "
                f"{monomials.order}."
            )
        self._fill(data, monomials)

    def _fill(self, coeffs: Any, monomials: Monomials) -> MultiSeries:
        self._leaf, self._length, self._has_new_axis = coeffs, coeffs.shape[-1], False
        self._variables, self._known = monomials.variables, monomials.order + 1
        return self

    @property
    def order(self) -> int:
        """The highest total degree that is kept."""
        return self._known - 1

    @property
    def num_variables(self) -> int:
        """How many variables there are."""
        return self._variables

    @property
    def exponents(self) -> np.ndarray:
        """Those of each term, with the shape (terms, variables): 1, x, y, x², xy, y², ..."""
        return monomials_of(self).exponents()

    @property
    def coeffs(self) -> Array:
        """All the coefficients, on the last axis."""
        return self._coeffs

    @property
    def stored(self) -> Array:
        """The same as `coeffs`, since a `MultiSeries` stores its zeros too."""
        return self._coeffs

    def coefficient(self, exponents: Exponents) -> Array:
        """Returns the coefficient with these exponents, whose leading axes come last in the result.

        Beyond the order it raises IndexError, or gives NaN if the exponents are traced.

        Examples:
          >>> x, y = js.variables([0.0, 0.0], order=3)
          >>> print(((x + y) ** 3).coefficient([[2, 1], [0, 3]]))
          [3. 1.]
        """
        return readout.coefficient(
            self._coeffs, self._terms, self._number("coefficient", exponents)
        )

    def log_coefficient(self, exponents: Exponents) -> Array:
        """Returns the log of a `coefficient`: -inf at 0, and NaN if it is real and negative.

        Examples:
          >>> x, y = js.variables([0.0, 0.0], order=3)
          >>> print(f"{js.exp(x + y).log_coefficient([2, 1]):.4f}")
          -0.6931
        """
        number = self._number("log_coefficient", exponents)
        return readout.coefficient(self._coeffs, self._terms, number, logarithm=True)

    def _number(self, function: str, exponents: Exponents) -> ArrayLike:
        """Returns the place of each monomial in `coeffs`, or -1 for a traced one beyond them."""
        given = indexing.integers(function, "exponents", exponents)
        if given.shape[-1:] != (self._variables,):
            raise ValueError(
                f"{function}: got exponents of the shape {given.shape}. Pass one for each of the "
                f"{self._variables} variables, on the last axis."
            )
        if isinstance(given, jax.core.Tracer):
            return _traced_number(given, monomials_of(self))
        outside = np.asarray((given < 0).any(-1) | (given.astype(float).sum(-1) > self.order))
        if outside.any():
            raise IndexError(
                f"{function}: got the exponents {given[outside][0].tolist()}, but the series has "
                f"the order {self.order}. Pass none below 0, with a sum up to {self.order}, or "
                "start from js.variables of a higher order."
            )
        tails = given[..., ::-1].astype(int).cumsum(-1)[..., ::-1]
        return monomials_of(self).ranking()[np.arange(self._variables), tails].sum(-1)

    def __call__(self, point: Truncated | ArrayLike) -> Result:
        """Evaluates the terms, as a polynomial, at displacements of the shape (..., variables).

        Their leading axes come last in the result. For a `MultiSeries` of the shape (variables,)
        it gives the composition, and for such a `Series` the series along that curve.

        Examples:
          >>> x, y = js.variables([1.0, 2.0], order=2)
          >>> print((x * y)([[0, 0], [1, 1]]))
          [2. 6.]
          >>> t = js.Series.variable(4)
          >>> (x * y)(js.stack([t, t**2]))
          2 + 2 z + z^2 + z^3 + O(z^4)
        """
        if isinstance(point, Truncated):
            return composition.compose(self, point)
        return evaluation.evaluate(self, point)

    @property
    def _terms(self) -> int:
        return monomials_of(self).count

    def _with(self, coeffs: Number) -> MultiSeries:
        return wrapped(coeffs, monomials_of(self))

    def _operand(self, other: Truncated | ArrayLike) -> Truncated:
        """A constant stores only its first term. No function returns such a series."""
        if isinstance(other, Truncated):
            return other
        return self._with(read.constant("MultiSeries", "a constant operand", other))

    def __repr__(self) -> str:
        data = self._leaf
        concrete = isinstance(data, Array | np.ndarray) and not isinstance(data, jax.core.Tracer)
        if not concrete or data.ndim != 1 or self._fault():
            return f"MultiSeries({data!r}, num_variables={self._variables})"
        values, (parent, variable) = np.asarray(data), monomials_of(self).tree()

        def monomial(number: int) -> str:
            factors = []
            while number:
                factors.append(variable[number])
                number = parent[number]
            powers = zip(*np.unique(factors, return_counts=True), strict=True)
            return " ".join(display.power(f"z{i}", int(k)) for i, k in powers)

        terms = (
            display.term(values[i].item(), monomial(int(i))) for i in np.flatnonzero(values != 0)
        )
        return display.total(terms, display.power("|z|", self._known))

    def tree_flatten_with_keys(
        self,
    ) -> tuple[list[tuple[jax.tree_util.GetAttrKey, Array]], tuple[int, int, int, bool]]:
        """Splits the series into its leaf, and static data such as its order."""
        static = self._variables, self._known, self._length, self._has_new_axis
        return [(jax.tree_util.GetAttrKey("coeffs"), self._leaf)], static

    @staticmethod
    def tree_unflatten(static: tuple[int, int, int, bool], leaves: Sequence[PyTree]) -> MultiSeries:
        """Rebuilds a series with no checks, since JAX passes placeholders as leaves."""
        series = object.__new__(MultiSeries)
        (series._leaf,), (series._variables, series._known, series._length, was_new) = (
            leaves,
            static,
        )
        series._has_new_axis = last_axis.is_new(series._leaf, series._length, was_new)
        return series

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the arguments of the public constructor."""
        return MultiSeries, (self.coeffs, self._variables)


serialization.register(MultiSeries, "jaxseries.MultiSeries")


def wrapped(coeffs: Number, monomials: Monomials) -> MultiSeries:
    """Builds a series from its coefficients, with no checks."""
    return object.__new__(MultiSeries)._fill(coeffs, monomials)


def monomials_of(x: MultiSeries) -> Monomials:
    """Returns the monomials that x's coefficients belong to."""
    return Monomials(x.num_variables, x.order)


def _some_variables(function: str, name: str, count: int) -> int:
    if not checks.count(function, name, count):
        raise ValueError(f"{function}: got no variables. Pass at least one.")
    return int(count)


@functools.partial(jax.jit, static_argnums=1)
@with_casts
def _traced_number(exponents: Array, monomials: Monomials) -> Array:
    most = min(monomials.order + 1, np.iinfo(exponents.dtype).max)
    tails = jax.lax.cumsum(exponents.clip(0, most).astype(np.int32), exponents.ndim - 1, True)
    inside = (exponents >= 0).all(-1) & (tails[..., 0] <= monomials.order)
    places = indices(tails) * (monomials.order + 1) + tails
    terms = jnp.asarray(monomials.ranking().ravel()).at[places].get(mode="clip")
    return select(inside, terms.sum(-1, np.int32), -1)


def variables(at: ArrayLike | Sequence[PyTree], *, order: int) -> MultiSeries:
    """Returns the series at[..., i] + z_i, for each variable i on a new first axis.

    Args:
      at: the point of the expansion, with the shape (..., variables). Leading axes are a batch.
      order: the highest total degree to keep.

    Examples:
      >>> x, y = js.variables([0.0, 1.0], order=2)
      >>> js.sin(x) / y
      z0 - z0 z1 + O(|z|^3)
    """
    point = read.numbers("variables", "at", at)
    if not np.shape(point):
        raise ValueError(f"variables: got at={at}. Pass one number for each variable, in a list.")
    count = _some_variables("variables", "at", point.shape[-1])
    monomials = checks.monomials("variables", count, checks.count("variables", "order", order))
    point = jnp.asarray(point, checks.common_dtype([point]))
    return wrapped(_identity(point, monomials.count), monomials)


@functools.partial(jax.jit, static_argnums=1)
@with_casts
def _identity(point: Array, terms: int) -> Array:
    constants = fit(jnp.moveaxis(point, -1, 0)[..., None], terms)
    return select(indices(constants) == indices(constants, -constants.ndim) + 1, 1, constants)

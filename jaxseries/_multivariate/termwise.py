"""The functions that treat all coefficients alike, but for the constant term.

The monomials of a lower order are a prefix of those of a higher one. So to these functions, a
`MultiSeries` is a `Series` with one coefficient for each monomial.
"""

from collections.abc import Callable
from typing import Any

from jax import Array
from jax.typing import ArrayLike

from jaxseries._core import checks
from jaxseries._core.overloads import overload
from jaxseries._jax.batches import vary_alike
from jaxseries._multivariate.call import Operands, operands
from jaxseries._multivariate.series import MultiSeries, monomials_of, wrapped
from jaxseries._numbers.monomials import Monomials
from jaxseries._ops import batches, linear
from jaxseries._series import Series


def _flat(given: Operands) -> list[Series]:
    return [Series._of(x, given.monomials.count) for x in given.cut()]


def termwise(f: Callable[..., Series], given: Operands) -> MultiSeries:
    """Applies a function of `Series` to the operands."""
    return given.run(_on_arrays, broadcast=vary_alike, f=f)


def _on_arrays(*arrays: Array, monomials: Monomials, f: Callable[..., Series]) -> Array:
    return f(*(Series._of(x, monomials.count) for x in arrays)).coeffs


@overload(linear.add)
def _(x: Any, y: Any) -> MultiSeries:
    return termwise(linear.add, operands("add", {"x": x, "y": y}))


@overload(linear.sub)
def _(x: Any, y: Any) -> MultiSeries:
    return termwise(linear.sub, operands("sub", {"x": x, "y": y}))


@overload(linear.add_scalar)
def _(x: Any, a: Any) -> MultiSeries:
    return termwise(linear.add, operands("add_scalar", {"x": x}, {"a": a}))


@overload(linear.neg)
def _(x: MultiSeries) -> MultiSeries:
    return termwise(linear.neg, operands("neg", {"x": x}))


@overload(linear.ldexp)
def _(x: MultiSeries, exponent: ArrayLike) -> MultiSeries:
    return wrapped(linear.ldexp(x.coeffs, exponent), monomials_of(x))


@overload(linear.low)
def _(x: MultiSeries, k: int) -> MultiSeries:
    """Keeps the degrees below k."""
    if not checks.count("low", "k", k):
        raise ValueError("low: got k=0, but a MultiSeries keeps its constant term. Pass k >= 1.")
    monomials = monomials_of(x).up_to(min(x.order, k - 1))
    return wrapped(linear.low(x.coeffs, monomials.count), monomials)


@overload(batches.stacked)
def _(*series: Any, axis: int) -> MultiSeries:
    given = operands("stack", {}, {f"series[{i}]": x for i, x in enumerate(series)})
    return wrapped(batches.stacked(*_flat(given), axis=axis).coeffs, given.monomials)


@overload(batches.where)
def _(condition: ArrayLike, x: Any, y: Any) -> MultiSeries:
    if isinstance(condition, MultiSeries):
        raise TypeError("where: got a MultiSeries as the condition. Pass an array of booleans.")
    given = operands("where", {}, {"x": x, "y": y})
    return wrapped(batches.where(condition, *_flat(given)).coeffs, given.monomials)


@overload(batches.equal)
def _(x: Any, y: Any) -> Array:
    return batches.equal(*_flat(operands("==", {"x": x, "y": y})))

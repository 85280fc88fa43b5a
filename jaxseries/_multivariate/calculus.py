"""Derivatives and integrals in several variables. The pullback of each is its transpose."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxseries._core import checks
from jaxseries._core.op import linear
from jaxseries._core.overloads import overload
from jaxseries._multivariate import call
from jaxseries._multivariate.series import MultiSeries, monomials_of, wrapped
from jaxseries._numbers.arrays import select, with_constant
from jaxseries._numbers.monomials import Monomials
from jaxseries._numbers.scaling import times_power_of_two
from jaxseries._ops import linear as of_one_variable


def for_terms(numbers: np.ndarray, x: Array, dtype: np.dtype | None = None) -> Array:
    """Gives one number for each term the rank of x, and its dtype or another."""
    return lax.expand_dims(numbers.astype(dtype or x.dtype), range(x.ndim - numbers.ndim))


def taken(x: Array, terms: np.ndarray) -> Array:
    """Returns the coefficients with these numbers."""
    return jnp.take(x, terms.astype(np.int32), -1, mode="clip")


def over_factors(
    combine: Callable[[Array, Array], Array], neutral: int, values: Array, monomials: Monomials
) -> Array:
    """Adds or multiplies the values of each monomial's factors, given one for each variable."""
    parent, variable = monomials.tree()
    totals = with_constant(taken(values, variable), neutral)
    # The factors lie on the way up the tree, and each pass doubles how many a monomial has.
    for _ in range(max(monomials.order - 1, 0).bit_length()):
        totals, parent = combine(totals, taken(totals, parent)), parent[parent]
    return totals


def times_degrees(x: Array, monomials: Monomials) -> Array:
    """Multiplies each coefficient by its total degree. Like a derivative, this has a chain rule."""
    degrees = for_terms(monomials.degrees(), x)
    return select(degrees == 0, 0, x * degrees)


def over_degrees(x: Array, monomials: Monomials) -> Array:
    """Undoes `times_degrees`, but for the constant term."""
    return x / for_terms(np.maximum(monomials.degrees(), 1), x)


def _times_integers(x: Array, integers: Sequence[int], power: int = 1) -> Array:
    """Multiplies or divides each coefficient by an integer, which may be too large for a float."""
    octaves = [k.bit_length() - 1 for k in integers]
    rests = for_terms(np.array([k / 2**e for k, e in zip(integers, octaves, strict=True)]), x)
    y = times_power_of_two(x, for_terms(power * np.array(octaves), x, np.dtype(np.int32)))
    return y * rests if power > 0 else y / rests


@overload(of_one_variable.derivative)
def _(
    x: MultiSeries, order: int = 1, *, normalized: bool = False, wrt: int | None = None
) -> MultiSeries:
    wrt = checks.variable("derivative", wrt, x.num_variables)
    if checks.count("derivative", "order", order) > x.order:
        raise ValueError(
            f"derivative: got order={order}, but the series has the order {x.order}, so no "
            "coefficient would be known. Start from js.variables of a higher order."
        )
    options: dict[str, Any] = {"wrt": wrt, "order": int(order), "normalized": bool(normalized)}
    y = call.run("derivative", _derivative, [x.coeffs], monomials=monomials_of(x), **options)
    return wrapped(y, monomials_of(x).up_to(x.order - order))


@linear
def _derivative(x: Array, *, monomials: Monomials, wrt: int, order: int, normalized: bool) -> Array:
    # Dividing by a power of one variable keeps the order of the monomials that have it.
    exponents = monomials.exponents_of(wrt)
    terms, factor = np.flatnonzero(exponents >= order), math.comb if normalized else math.perm
    return _times_integers(taken(x, terms), [factor(k, order) for k in exponents[terms].tolist()])


def gradient(x: Array, monomials: Monomials) -> Array:
    """Returns the derivative in each variable, one order lower, on a new axis before the last."""
    lower = monomials.up_to(monomials.order - 1)
    return taken(x, monomials.raised().T) * for_terms(lower.exponents().T + 1, x[..., None])


@overload(of_one_variable.integral)
def _(x: MultiSeries, constant: ArrayLike = 0, *, wrt: int | None = None) -> MultiSeries:
    wrt = checks.variable("integral", wrt, x.num_variables)
    monomials = checks.monomials("integral", x.num_variables, x.order + 1)
    y = call.run("integral", _integral, [x.coeffs], monomials=monomials, wrt=wrt)
    return of_one_variable.add_scalar(wrapped(y, monomials), constant)


@linear
def _integral(x: Array, *, monomials: Monomials, wrt: int) -> Array:
    exponents = monomials.exponents_of(wrt)
    terms = taken(x, np.cumsum(exponents > 0) - 1) / for_terms(np.maximum(exponents, 1), x)
    return select(for_terms(exponents, x) == 0, 0, terms)


@overload(of_one_variable.to_derivatives)
def _(x: MultiSeries) -> MultiSeries:
    return call.operands("to_derivatives", {"x": x}).run(_factorials, power=1)


@overload(of_one_variable.from_derivatives)
def _(d: MultiSeries) -> MultiSeries:
    return call.operands("from_derivatives", {"d": d}).run(_factorials, power=-1)


@linear
def _factorials(x: Array, *, monomials: Monomials, power: int) -> Array:
    return _times_integers(x, monomials.factorials(), power)

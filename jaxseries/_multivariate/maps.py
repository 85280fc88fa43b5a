"""Evaluates, composes and inverts series in several variables. A *map* is a vector of them.

All use Horner's rule on the tree of the monomials: from the highest degree down, each monomial
adds its value, times its last variable, to its parent's coefficient.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._core import checks, read
from jaxseries._core.call import Call, Result
from jaxseries._core.domains import Domain
from jaxseries._core.op import Op
from jaxseries._core.overloads import overload
from jaxseries._core.truncated import Truncated, data_of
from jaxseries._core.unknown import pulled_back
from jaxseries._jax.batches import broadcast_batches, vary_alike
from jaxseries._jax.scan import scan
from jaxseries._kernels.multivariate.primitives import product_transposed
from jaxseries._multivariate import call, tables
from jaxseries._multivariate.arithmetic import times
from jaxseries._multivariate.calculus import gradient
from jaxseries._multivariate.series import MultiSeries, monomials_of, wrapped
from jaxseries._numbers import linalg
from jaxseries._numbers.arrays import fit, indices, magnitude, select, with_constant
from jaxseries._numbers.monomials import Monomials
from jaxseries._numbers.scaling import exponent_of, times_power_of_two
from jaxseries._ops import composition, evaluation, products
from jaxseries._series import Series

# A composition compiles a product for each of at most so many orders.
_STAGES = 5
# The inverse of a matrix is noise if rounding its entries changes it by this share.
_TOLERANCE = 1e-3
_INVERTIBLE = Domain(
    lambda out, m: jnp.isnan(out[..., 0]),
    "the map has no inverse: it needs zero constant terms, and a linear part that is not singular.",
)
_CONSTANT = Domain(
    lambda out, f, g: (g[..., 0] != 0) & jnp.isnan(out).any(-1),
    "the constant term of the inner series is not zero, so the unknown tail of the outer one could "
    "change some coefficients. Start from a longer series, or pass polynomial=True.",
)


def _horner(
    s: Array,
    values: Array,
    point: Array,
    degrees: range,
    monomials: Monomials,
    multiply: Callable[[Array, Array], Array],
) -> Array:
    """Takes the steps of Horner's rule for some degrees, from the highest down.

    Args:
      s: the coefficients.
      values: for each monomial of the highest of the degrees, the sum over its subtree. They are on
        the last axis but one. The last holds the terms of a series, or one number.
      point: the values of the variables, on the same two axes.
      degrees: in descending order, and all above 0.
      monomials: those of s.
      multiply: the product of two such arrays.

    Returns:
      The same sums, for the degree below the lowest.
    """
    tree, width = monomials.tree(), values.shape[-2]
    starts = np.array([[monomials.below(k + i) for k in degrees] for i in (-1, 0, 1)])[..., None]
    # All degrees get as many entries as the highest. The spare ones are added to no parent.
    children = np.minimum(starts[1] + np.arange(width), starts[2] - 1)
    parents = np.where(
        children == starts[1] + np.arange(width), tree.parent[children] - starts[0], width
    )
    own = np.minimum(starts[0] + np.arange(width), starts[1] - 1)

    def step(values: Array, level: tuple[Array, ...]) -> tuple[Array, None]:
        variable, parent, terms = level
        products = multiply(values, jnp.take(point, variable, -2, mode="clip"))
        start = _as_values(jnp.take(s, terms, -1, mode="clip"), values)
        return start.at[..., parent, :].add(products, indices_are_sorted=True, mode="drop"), None

    levels = tuple(v.astype(np.int32) for v in (tree.variable[children], parents, own))
    return scan(step, values, levels)[0][..., : int(starts[1, -1, 0] - starts[0, -1, 0]), :]


def _as_values(coefficients: Array, like: Array) -> Array:
    """Makes each coefficient a constant series, with the batch shape and the length of `like`."""
    constants, _ = broadcast_batches(coefficients[..., None], like[..., :1, :])
    return fit(constants, like.shape[-1])


def _at(s: Array, point: Array, monomials: Monomials, multiply: Callable[..., Array]) -> Array:
    """Returns s at a point, whose last two axes are the variables and their terms."""
    order = monomials.order
    values = _as_values(s[..., monomials.of_degree(order)], point)
    if order:
        values = _horner(s, values, point, range(order, 0, -1), monomials, multiply)
    return values[..., 0, :]


@overload(evaluation.evaluate)
def _(x: Any, z: Any) -> Array:
    point = read.numbers("evaluate", "z", z)
    if np.shape(point)[-1:] != (x.num_variables,):
        raise ValueError(
            f"evaluate: got a point of the shape {np.shape(point)}. Pass one displacement for each "
            f"of the {x.num_variables} variables, on the last axis."
        )
    arrays = [x.coeffs, point]
    return call.run("evaluate", _at_points, arrays, None, vary_alike, monomials=monomials_of(x))


def _at_points(s: Array, points: Array, *, monomials: Monomials) -> Array:
    s = lax.expand_dims(s, range(s.ndim - 1, s.ndim + points.ndim - 2))
    return _evaluate(s, lax.expand_dims(points, range(s.ndim - points.ndim)), monomials=monomials)


def _at_numbers(s: Array, point: Array, *, monomials: Monomials) -> Array:
    return _at(s, point[..., None], monomials, jnp.multiply)[..., 0]


_evaluate = Op(_at_numbers)


@_evaluate.pullback
def _(ct: Array, out: Array, s: Array, point: Array, *, monomials: Monomials) -> list[Array]:
    (s_ct,) = jax.linear_transpose(lambda s: _at_numbers(s, point, monomials=monomials), s)(ct)
    if not monomials.order:
        return [s_ct, jnp.zeros_like(point)]
    lower = monomials.up_to(monomials.order - 1)
    slopes = _evaluate(gradient(s, monomials), point[..., None, :], monomials=lower)
    return [s_ct, *jax.linear_transpose(lambda point: (point * slopes).sum(-1), point)(ct)]


@overload(composition.compose)
def _(
    f: Any, g: Any, *, n: int | None = None, method: str = "auto", polynomial: bool = False
) -> Result:
    call.refuse_options("compose", n, method)
    if not isinstance(f, MultiSeries):
        return _of_one_variable(f, g, polynomial)
    if not isinstance(g, Truncated):
        raise TypeError(
            "compose: got an array for g, beside a MultiSeries. Pass a Series or a MultiSeries "
            "with one entry for each variable. For the value at a point, call s(point)."
        )
    shape = data_of(g).shape[:-1]
    if shape[:1] != (f.num_variables,):
        raise ValueError(
            f"compose: got an inner series of the shape {shape}, for {f.num_variables} variables. "
            "Pass one entry for each on the first axis, as js.stack makes them."
        )
    checks.batch_shape("compose", [f.shape, shape[1:]])
    if isinstance(g, MultiSeries):
        options = {"outer": monomials_of(f), "inner": monomials_of(g)}
        y = call.run("compose", _compose, [f.coeffs, g.coeffs], None, vary_alike, **options)
        return wrapped(y, monomials_of(g))
    # As a call on `Series`, this takes a wide curve too.
    along = Call(
        "compose", {"f": Series(f.coeffs, max(f.coeffs.shape[-1], g.known)), "g": g}, broadcast=None
    )
    return along.run(_along, g.known, whole=(0,), monomials=monomials_of(f))


def _variables_last(s: Array, inner: Array) -> tuple[Array, Array]:
    """Moves the entries of a map before its terms, and gives s and the map equal batch ranks."""
    s, inner = vary_alike(s, jnp.moveaxis(inner, 0, -2))
    rank = max(s.ndim, inner.ndim - 1)
    return lax.expand_dims(s, range(rank - s.ndim)), lax.expand_dims(
        inner, range(rank + 1 - inner.ndim)
    )


def _along(s: Array, curve: Array, *, n: int, monomials: Monomials) -> Array:
    def multiply(a: Array, b: Array) -> Array:
        return products.times(*broadcast_batches(a, b[..., : curve.shape[-1]]), n=n, method="auto")

    return _at(*_variables_last(fit(s, monomials.count), fit(curve, n)), monomials, multiply)


def _recentered(s: Array, shift: Array, monomials: Monomials) -> Array:
    """Returns s(shift + z), which is exp(shift . gradient) s, by Horner's rule for that series."""

    def step(y: Array, k: Array) -> tuple[Array, None]:
        terms = products.times(
            *broadcast_batches(gradient(y, monomials), shift[..., None]),
            n=monomials.below(monomials.order),
            method="direct",
        )
        return s + fit(terms.sum(-2), monomials.count) / k, None

    s, shift = broadcast_batches(s, shift)
    return (
        scan(step, s, np.arange(monomials.order, 0, -1).astype(s.dtype))[0]
        if monomials.order
        else s
    )


def _compose(s: Array, m: Array, *, outer: Monomials, inner: Monomials) -> Array:
    s, m = _variables_last(s, m)
    return _about_zero(_recentered(s, m[..., 0], outer), with_constant(m, 0), outer, inner)


def _about_zero(s: Array, m: Array, outer: Monomials, inner: Monomials) -> Array:
    """Returns s(m), where m has no constant terms, and its entries on the last axis but one.

    The sum below a monomial of degree k will be multiplied by k entries of m. So it is needed only
    to an order that is k lower, which saves most of the work.
    """
    top = min(outer.order, inner.order)
    values, size = _as_values(s[..., outer.of_degree(top)], m[..., :1]), math.ceil(top / _STAGES)
    for high in range(top, 0, -max(size, 1)):
        degrees = range(high, max(high - size, 0), -1)
        needed = inner.up_to(inner.order - degrees[-1] + 1)
        values, point = fit(values, needed.count), fit(m, needed.count)
        values = _horner(
            s, values, point, degrees, outer, functools.partial(times, monomials=needed)
        )
    return fit(values[..., 0, :], inner.count)


def _of_one_variable(f: Any, g: MultiSeries, polynomial: bool) -> MultiSeries:
    """Returns f(g), from the coefficients of f about g's constant term."""
    known = f.known if isinstance(f, Series) and not polynomial else g.known
    if not known:
        raise ValueError("compose: no coefficient of f is known. Start from a longer series.")
    monomials = monomials_of(g).up_to(min(known, g.known) - 1)
    table = composition.recenter(f, g.coeffs[..., 0], n=monomials.order + 1, polynomial=polynomial)
    arrays = [table.coeffs if isinstance(table, Series) else table, g.coeffs]
    return call.Operands("compose", monomials, arrays).run(tables.substitute, domain=_CONSTANT)


@overload(composition.revert)
def _(f: MultiSeries, **options: Any) -> MultiSeries:
    if f.shape[:1] != (f.num_variables,):
        raise ValueError(
            f"revert: got the shape {f.shape}, for {f.num_variables} variables. Pass a map, with "
            "one entry for each on the first axis, as js.stack makes it."
        )
    return call.operands("revert", {"f": f}, **options).run(_revert_map, domain=_INVERTIBLE)


def _revert_map(m: Array, *, monomials: Monomials) -> Array:
    return jnp.moveaxis(_revert(jnp.moveaxis(m, 0, -2), monomials=monomials), -2, 0)


def _inverse(matrix: Array) -> Array:
    """Returns the inverse, or NaN if that is noise in any units of the rows and columns."""
    rows = -exponent_of(magnitude(matrix).max(-1, keepdims=True))
    identity = (indices(matrix) == indices(matrix, -2)).astype(matrix.dtype) + jnp.zeros_like(
        matrix
    )
    inverse = linalg.solve(times_power_of_two(matrix, rows), times_power_of_two(identity, rows))
    sensitivity = (magnitude(inverse) * magnitude(matrix.mT)).sum(-1).max(-1)
    is_sound = sensitivity * jnp.finfo(matrix.dtype).eps < _TOLERANCE
    return select(is_sound[..., None, None], inverse, np.nan)


@Op
def _revert(m: Array, *, monomials: Monomials) -> Array:
    """With m = L z + N(z), the inverse is g = L^-1 (z - N(g)). Each pass gains one degree."""
    linear, invalid = monomials.of_degree(1), (m[..., :1] != 0).any(-2, keepdims=True)
    if not monomials.order:
        return select(invalid, np.nan, m)
    inverse = _inverse(m[..., linear])
    start = fit(jnp.concatenate([jnp.zeros_like(m[..., :1]), inverse], -1), monomials.count)
    higher = linalg.dot(inverse, select(indices(m) >= linear.stop, m, 0))

    def improve(g: Array, _: None) -> tuple[Array, None]:
        return start - _about_zero(higher, g[..., None, :, :], monomials, monomials), None

    g = scan(improve, start, length=monomials.order - 1)[0]
    return select(invalid | jnp.isnan(inverse[..., :1, :1]), np.nan, g)


@_revert.pullback
def _(ct: Array, out: Array, m: Array, *, monomials: Monomials) -> list[Array]:
    # From m(g) = z: dg = -g' dm(g). The constant terms of m are pinned at 0.
    unknown = pulled_back(ct, out, jnp.isnan(out[..., :1]), m)  # Where there is no inverse.
    if not monomials.order:
        return [unknown]
    jacobian, ct = broadcast_batches(
        fit(gradient(out, monomials), monomials.count), ct[..., None, :]
    )
    pulled = -product_transposed(ct, jacobian, monomials).sum(-3)
    compose = functools.partial(
        _about_zero, m=out[..., None, :, :], outer=monomials, inner=monomials
    )
    return [with_constant(jax.linear_transpose(compose, m)(pulled)[0], 0) + unknown]

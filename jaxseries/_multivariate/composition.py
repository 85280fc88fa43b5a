"""Puts numbers, a curve or other series in place of the variables."""

import functools
import math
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
from jaxseries._jax.batches import broadcast_batches, vary_alike
from jaxseries._jax.scan import scan
from jaxseries._kernels.primitives import entrywise
from jaxseries._multivariate import call, horner, tables
from jaxseries._multivariate.calculus import gradient
from jaxseries._multivariate.series import MultiSeries, monomials_of, wrapped
from jaxseries._numbers.arrays import fit, with_constant
from jaxseries._numbers.lengths import ceil_div
from jaxseries._numbers.monomials import Monomials
from jaxseries._ops import composition, evaluation, products
from jaxseries._series import Series

# A group of points, times the coefficients, has at most so many entries.
_ENTRIES = 2**20
_CONSTANT = Domain(
    lambda out, f, g: (g[..., 0] != 0) & jnp.isnan(out).any(-1),
    "the constant term of the inner series is not zero, so the unknown tail of the outer one could "
    "change some coefficients. Start from a longer series, or pass polynomial=True.",
)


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
    """Each point takes about as much memory as s. So many go in groups, unless they are sharded."""

    def at(points: Array) -> Array:
        each = lax.expand_dims(s, range(s.ndim - 1, s.ndim + points.ndim - 2))
        return _evaluate(each, lax.expand_dims(points, range(s.ndim - 1)), monomials=monomials)

    count = math.prod(points.shape[:-1])
    is_symbolic = any(map(jax.export.is_symbolic_dim, (count, s.size)))
    if is_symbolic or any(jax.typeof(points).sharding.spec) or count * s.size <= _ENTRIES:
        return at(points)
    groups = ceil_div(count, max(_ENTRIES // s.size, 1))
    size = ceil_div(count, groups)
    rows = jnp.pad(points.reshape(count, -1), [(0, groups * size - count), (0, 0)], "edge")
    values = scan(lambda _, rows: (None, at(rows)), None, rows.reshape(groups, size, -1))[1]
    values = jnp.moveaxis(values, 0, -2).reshape(*s.shape[:-1], -1)[..., :count]
    return values.reshape(*s.shape[:-1], *points.shape[:-1])


def _at_numbers(s: Array, point: Array, *, monomials: Monomials) -> Array:
    return horner.value(s, jnp.moveaxis(point, -1, 0)[..., None], monomials, jnp.multiply)[..., 0]


_evaluate = Op(_at_numbers)


@_evaluate.pullback
def _(ct: Array, out: Array, s: Array, point: Array, *, monomials: Monomials) -> list[Array]:
    # It takes the sums again, since they are as large as s for each point.
    return jax.vjp(functools.partial(_at_numbers, monomials=monomials), s, point)[1](ct)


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
    # With the coefficients of f as a `Series`, the call takes a wide curve too.
    flat = Series(f.coeffs, max(f.coeffs.shape[-1], g.known))
    along = Call("compose", {"f": flat, "g": g}, broadcast=None)
    return along.run(_along, g.known, whole=(0,), monomials=monomials_of(f))


def _along(s: Array, curve: Array, *, n: int, monomials: Monomials) -> Array:
    def multiply(sums: Array, entries: Array) -> Array:
        operands = broadcast_batches(sums, fit(entries, curve.shape[-1]))
        return products.times(*operands, n=n, method="auto")

    # A long product takes long to compile, so there is one stage.
    return horner.value(fit(s, monomials.count), fit(curve, n), monomials, multiply, stages=1)


def _compose(s: Array, m: Array, *, outer: Monomials, inner: Monomials) -> Array:
    s = _recentered(s, jnp.moveaxis(m[..., 0], 0, -1), outer) if outer.order else s
    return horner.composed(s, with_constant(m, 0), outer, inner)


def _recentered(s: Array, shift: Array, monomials: Monomials) -> Array:
    """Returns s(shift + z). That is exp(D) s, where D differentiates along the shift."""

    def step(y: Array, k: Array) -> tuple[Array, None]:
        # A shift of zero leaves even an infinite coefficient where it is.
        slope = entrywise(gradient(y, monomials), shift[..., None], (False, True)).sum(-2)
        return s + fit(slope, monomials.count) / k, None

    s, shift = broadcast_batches(s, shift)
    return scan(step, s, np.arange(monomials.order, 0, -1).astype(s.dtype))[0]


def _of_one_variable(f: Any, g: MultiSeries, polynomial: bool) -> MultiSeries:
    """Returns f(g), from the coefficients of f about g's constant term."""
    known = f.known if isinstance(f, Series) and not polynomial else g.known
    if not known:
        raise ValueError("compose: no coefficient of f is known. Start from a longer series.")
    monomials = monomials_of(g).up_to(min(known, g.known) - 1)
    table = composition.recenter(f, g.coeffs[..., 0], n=monomials.order + 1, polynomial=polynomial)
    arrays = [table.coeffs if isinstance(table, Series) else table, g.coeffs]
    return call.Operands("compose", monomials, arrays).run(tables.substitute, domain=_CONSTANT)

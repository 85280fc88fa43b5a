"""A range of coefficients of the product of two wide polynomials."""

import math
import operator
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._jax.types import PyTree
from jaxseries._kernels.loops import shared
from jaxseries._kernels.plan.settings import Plan
from jaxseries._kernels.product import choose, nonfinite
from jaxseries._kernels.reductions import reduce_each
from jaxseries._numbers import wide
from jaxseries._numbers.arrays import reverse, select, window
from jaxseries._numbers.lengths import round_up
from jaxseries._numbers.wide import BIAS, LIMIT, Wide, each
from jaxseries._wide import schoolbook
from jaxseries._wide.tiles import Tiles

# With so few terms or outputs, the plain kernel saves nothing.
_FEW = 4


def finite_part(x: Wide) -> Wide:
    """Returns x with zeros in place of inf and NaN."""
    return wide.masked(jnp.isfinite(x.mantissa), x)


def extremes(x: Wide) -> tuple[Array, Array]:
    """Returns each row's least and greatest exponent, with no bias, on a last axis."""
    top = BIAS + LIMIT
    depth = select(x.exponent > 0, top - x.exponent, 0)
    depth, high = reduce_each((depth, lax.max), (x.exponent, lax.max))
    low, high = (select(high > 0, v - BIAS, 0)[..., None] for v in (top - depth, high))
    return low, high


def safe_octaves(dtype: np.dtype, plan: Plan) -> int:
    """Returns how far from 1 a plain term may be, with room for its roundoff and a long sum."""
    return -plan.least_exponent(dtype) - jnp.finfo(dtype).nmant - 20


def exact_method(method: str) -> str:
    """Noise that is small against the largest coefficient is of no use in a wide series."""
    return "direct" if method == "direct" else "auto"


def row_by_row(kernel: Callable[..., Wide], *rows: PyTree) -> Wide:
    """Runs a kernel on one row after another. Side by side, each step would copy them all."""
    batch = rows[0].shape[:-1]
    rows = each(lambda v: v.reshape(math.prod(batch), *v.shape[len(batch) :]), rows)
    out = lax.map(lambda row: kernel(*row), rows) if batch else kernel(*each(lambda v: v[0], rows))
    return each(lambda v: v.reshape(*batch, v.shape[-1]), out)


def convolve(
    x: Wide,
    y: Wide,
    *,
    n: int,
    method: str,
    plan: Plan,
    start: int = 0,
    cotangents: tuple[bool, bool] = (False, False),
) -> Wide:
    """Is the plain `convolve`."""
    first, last = max(start, 0), min(start + n, x.shape[-1] + y.shape[-1] - 1)
    if last <= first or not x.size:
        return wide.zeros((*x.shape[:-1], n), x.dtype)
    x, y, count = x[..., :last], y[..., :last], last - first
    if x.shape[-1] > y.shape[-1]:
        x, y, cotangents = y, x, cotangents[::-1]
    if x.shape[-1] == 1:
        kept = ((v.mantissa != 0) | (not flag) for v, flag in zip((x, y), cotangents, strict=True))
        out = wide.masked(operator.and_(*kept), wide.mul(x, y))
        return each(lambda v: window(v, start, n), out)
    a, b = finite_part(x), finite_part(y)
    if x.shape[-1] <= _FEW:
        out = directly(a, b, first, count, plan)
    elif count <= _FEW:
        out = _dots(a, b, first, count)
    else:
        options = {"start": first, "count": count, "method": method, "plan": plan}
        out = shared(_long, plan, *options)(a, b, **options)

    def spoil(out: Array, x: Array, y: Array) -> Array:
        return nonfinite.restored(out, x, y, first, jnp.array(cotangents))

    mantissa = jnp.vectorize(spoil, signature="(k),(i),(j)->(k)")(*map(wide.mantissa, (out, x, y)))
    out = Wide(mantissa, select(jnp.isnan(mantissa), BIAS + LIMIT, out.exponent))
    return each(lambda v: window(v, start - first, n), out)


def directly(x: Wide, y: Wide, start: int, count: int, plan: Plan) -> Wide:
    """Returns `count` coefficients of x y from `start` on, term by term. Both are finite."""
    terms = (
        x.shape[-1]
        if x.shape[-1] <= 2 * plan.sums.span
        else round_up(x.shape[-1], 2 * plan.sums.span)
    )
    y = each(lambda v: window(v, start - terms + 1, count + terms - 1), y)
    out = schoolbook.add_middle_product(
        wide.zeros((*x.shape[:-1], count), x.dtype), wide.fitted(x, terms), y, plan
    )
    return wide.tidied(out.mantissa, out.exponent)


def _dots(x: Wide, y: Wide, start: int, count: int) -> Wide:
    terms = x.shape[-1]

    def rows(v: Array) -> Array:
        firsts = range(start - terms + 1, start - terms + 1 + count)
        return jnp.stack([reverse(window(v, first, terms)) for first in firsts], -2)

    return wide.summed(wide.term(x[..., None, :], each(rows, y)), [-1])


def _long(x: Wide, y: Wide, start: int, count: int, method: str, plan: Plan) -> Wide:
    """Uses the plain kernel if no term of it would leave the range, and otherwise wide sums."""
    method = exact_method(method)
    ends = extremes(x), extremes(y)
    middles = [(low + high) >> 1 for low, high in ends]
    spans = sum(high - low for low, high in ends)

    def plainly() -> Wide:
        a, b = (
            wide.plain(Wide(v.mantissa, v.exponent - m))
            for v, m in zip((x, y), middles, strict=True)
        )
        out = choose.convolve(a, b, n=count, start=start, method=method, plan=plan)
        return wide.of(out, sum(middles) + BIAS)

    def widely() -> Wide:
        if x.shape[-1] <= 2 * plan.wide.direct:
            return directly(x, y, start, count, plan)
        return row_by_row(lambda a, b: Tiles(a, count, None, method, plan).product(b, start), x, y)

    return lax.cond(jnp.all(spans < 2 * safe_octaves(x.dtype, plan)), plainly, widely)

"""f(g) and its transpose in f, by Brent and Kung's baby steps and giant steps.

With w about the root of f's length, f(g) is a polynomial in g^w whose coefficients are combinations
of 1, g, ..., g^(w-1): 2w products, and a matrix product. The combinations are formed a few at a
time and w is bounded, so the memory is linear in the length.

A power of g may overflow where f or the cotangent is zero, so here a zero cancels inf and NaN.
"""

import functools
import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad

from jaxseries._jax.primitives import set_transpose
from jaxseries._jax.scan import scan
from jaxseries._kernels.kernel import define_kernel
from jaxseries._kernels.plan.settings import Plan
from jaxseries._kernels.primitives import product, product_transposed
from jaxseries._kernels.reductions import first_marked, reduce_each, reduce_last
from jaxseries._numbers.arrays import degrees, finite_part, fit, indices, magnitude, one, select
from jaxseries._numbers.lengths import ceil_div
from jaxseries._numbers.linalg import Marked, marked, marked_einsum
from jaxseries._numbers.scaling import MARGIN, power_of_two, times_power_of_two

_BOTH = True, True
# Up to this many terms take Horner's rule, which forms no power of g and has less to compile.
_HORNER = 16
# The most powers of g that are kept, and the most giant steps that one matrix product serves.
_WIDEST, _TOGETHER = 128, 32


def _layout(terms: int, g: Array, n: int) -> tuple[int, tuple[int, int], int]:
    """Returns the most baby steps, the groups of giant steps, and the length of the powers of g."""
    width = min(ceil_div(terms, max(math.isqrt(terms - 1) + 1, _HORNER)), _WIDEST)
    rows = ceil_div(terms, width)
    groups = ceil_div(rows, _TOGETHER)
    return width, (groups, ceil_div(rows, groups)), min(n, (g.shape[-1] - 1) * width + 1)


def _exponents(g: Array, powers: Array) -> Array:
    """Returns e such that g^i / 2^e stays in range, for each i of `powers`.

    It is 0 unless all of g^i is below 1, or its first term is large. So what is taken out of a
    power cannot make the term that it belongs to underflow, or overflow, before its time.
    """
    size = magnitude(finite_part(g))
    last = g.shape[-1] - 1
    left, total = reduce_each((select(size > 0, last - indices(g), 0), lax.max), (size, lax.add))
    lead = jnp.take_along_axis(size, last - left[..., None], -1, mode="promise_in_bounds")
    both = jnp.stack([lead, jnp.minimum(total[..., None], 1)])
    down, up = (powers * v for v in jnp.log2(select(both > 0, both, 1)))
    return (jnp.maximum(down - jnp.finfo(g.dtype).maxexp // 2, 0) + up).astype(np.int32)


class _GiantSteps(NamedTuple):
    """f(g) as a polynomial in a power of g.

    Attributes:
      table: groups of rows. A row's combination of the `babies` is one term of the polynomial.
      babies: the lower powers of g.
      power: the power of g, over a power of two.
      shifts: for each row, the octaves that take the sum of the later rows to its own size. They
        include that power of two.
    """

    table: Array
    babies: Marked
    power: Array
    shifts: Array


def _baby_steps(f: Array, g: Array, room: Array, n: int, method: str) -> _GiantSteps:
    """Returns the steps of f(g). Each row is enlarged by the `room` of its first term."""
    most, groups, length = _layout(f.shape[-1], g, n)
    rows = math.prod(groups)
    # Zeros at the end of f only lower the powers of g that are needed.
    degree = reduce_last(select(f != 0, indices(f), 0), lax.max)[..., None]
    width = lax.div(degree, np.int32(rows)) + 1
    steps = jnp.minimum(jnp.arange(most + 1, dtype=np.int32), width)
    exponents = _exponents(g, steps)

    def baby(y: Array, step: tuple[Array, Array]) -> tuple[Array, Marked]:
        following = product(times_power_of_two(y, -step[1]), g, length, method)
        return select(step[0] > 0, following, y), marked(y)

    moves = tuple(jnp.moveaxis(jnp.diff(v), -1, 0)[..., None] for v in (steps, exponents))
    giant, babies = scan(baby, fit(one(g), length), moves)
    row, i = (lax.broadcasted_iota(np.int32, (rows, most), axis).ravel() for axis in (0, 1))
    table = select(i < width, jnp.take_along_axis(fit(f, rows * most), row * width + i, -1), 0)
    starts = width * jnp.arange(rows + 1, dtype=np.int32).reshape((1,) * (f.ndim - 1) + (-1,))
    room = jnp.take_along_axis(room, jnp.minimum(starts, f.shape[-1] - 1), -1)
    table = table.reshape(*f.shape[:-1], rows, most)
    table = times_power_of_two(table, exponents[..., None, :-1] + room[..., :-1, None])
    table = jnp.moveaxis(table.reshape(*f.shape[:-1], *groups, most), -3, 0)
    shifts = jnp.moveaxis(exponents[..., -1:] - jnp.diff(room), -1, 0)
    return _GiantSteps(table, babies, giant, shifts.reshape(*groups, *f.shape[:-1], 1))


def _room(f: Array, g: Array, plan: Plan) -> Array:
    """Returns for each j by how many octaves f[j] + f[j + 1] g + ... may grow, and not overflow.

    These partial sums start with f's last terms. Those may be tiny, and what underflows beside them
    is then multiplied by a high power of g. So each is computed at the largest size that fits.
    """
    top = -plan.least_exponent(f.dtype) - MARGIN
    norm = reduce_last(magnitude(finite_part(g)), lax.add)[..., None]
    growth = jnp.log2(jnp.clip(norm, 1, jnp.finfo(f.dtype).max))  # In one product with g.
    sizes = jnp.log2(magnitude(f)) + degrees(f.real) * growth
    largest = reduce_last(select(sizes > 0, sizes, 0), lax.max)[..., None]
    # Sum j has j such products ahead of it. The ratio of two neighbours' scales must be a float.
    ahead = degrees(f.real) * jnp.minimum(growth, top)
    return jnp.clip(top - (largest - ahead), 0, 2 * top).astype(np.int32)


def substitute(f: Array, g: Array, *, n: int, method: str, plan: Plan, **_: object) -> Array:
    """Returns n coefficients of f(g)."""
    # If g[0] is 0, f[j] reaches no coefficient before j.
    reach = select(g[..., :1] == 0, indices(f), 0)
    spoilt = n - reduce_last(select(jnp.isfinite(f), 0, n - reach), lax.max)[..., None]
    # If g starts with a NaN, it may be a root of z, whose square is no smaller than z. So no zero
    # cancels that. After a true term, a NaN does move up in each power.
    is_early = indices(g) < first_marked(magnitude(g) > 0, g.shape[-1])
    unknown = select(jnp.isnan(g) & is_early, jnp.maximum(n - indices(g), 0), 0)
    spoilt = jnp.minimum(spoilt, n - reduce_last(unknown, lax.max)[..., None])
    f = select(reach < n, finite_part(f), 0)
    g = g[..., :n]
    room = _room(f, g, plan)

    def times_g_plus(total: Array, part: Array) -> Array:
        return product(total, g, n, method, _BOTH) + fit(part, n)

    def horner(total: Array, step: tuple[Array, Array]) -> tuple[Array, None]:
        part, factor = step
        return times_g_plus(total * factor, part), None

    def giant(total: Array, step: tuple[Array, Array]) -> tuple[Array, None]:
        part, shift = step
        return times_g_plus(times_power_of_two(total, shift), part), None

    def group(total: Array, steps: tuple[Array, Array]) -> tuple[Array, None]:
        rows, shifts = steps
        parts = marked_einsum("...rw,w...k->r...k", marked(rows), babies)
        return scan(giant, total, (parts, shifts), reverse=True)

    if f.shape[-1] <= _HORNER:
        ratios = power_of_two(-jnp.diff(room), f.dtype).astype(f.dtype)
        parts, factors = (
            jnp.moveaxis(v, -1, 0)[..., None] for v in (times_power_of_two(f, room), ratios)
        )
        y = scan(horner, fit(parts[-1], n), (parts[:-1], factors), reverse=True)[0]
    else:
        table, babies, g, shifts = _baby_steps(f, g, room, n, method)
        y = scan(group, fit(jnp.zeros_like(f), n), (table, shifts), reverse=True)[0]
    return select(indices(y) < spoilt, times_power_of_two(y, -room[..., :1]), jnp.nan)


def project(ct: Array, g: Array, *, n: int, method: str, **_: object) -> Array:
    """Returns the inner products of ct with the first n powers of g."""
    terms = ct.shape[-1]
    width, (groups, rows), length = _layout(n, g, terms)

    def baby(y: Array, _: None) -> tuple[Array, Marked]:
        return product(y, g, length, method, _BOTH), marked(y)

    giant, babies = (g, None) if width == 1 else scan(baby, fit(one(g), length), length=width)

    def step(ct: Array, _: None) -> tuple[Array, Array]:
        return product_transposed(ct, giant, terms, method), fit(ct, length)

    def group(ct: Array, _: None) -> tuple[Array, Array]:
        ct, parts = scan(step, ct, length=rows)
        if babies is None:
            return ct, jnp.moveaxis(parts[..., :1], 0, -2)
        return ct, marked_einsum("r...k,w...k->...rw", marked(parts), babies)

    table = jnp.moveaxis(scan(group, ct, length=groups)[1], 0, -3)
    return fit(table.reshape(*ct.shape[:-1], groups * rows * width), n)


# Their products are primitives, which see to their own loops.
substitute_p = define_kernel("series_substitute", substitute)
project_p = define_kernel("series_project", project)


def _transpose(
    other: Primitive, ct: Array, x: ad.UndefinedPrimal, g: Array, *, method: str, n: int
) -> tuple[Array, None]:
    return other.bind(ct, g, n=x.aval.shape[-1], method=method), None


set_transpose(substitute_p, functools.partial(_transpose, project_p))
set_transpose(project_p, functools.partial(_transpose, substitute_p))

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
from jaxseries._numbers.arrays import finite_part, fit, indices, magnitude, one, select
from jaxseries._numbers.lengths import ceil_div
from jaxseries._numbers.linalg import Marked, marked, marked_einsum
from jaxseries._numbers.scaling import MARGIN, times_power_of_two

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


def _log_peak(x: Array) -> Array:
    """Returns the base-2 log of the largest finite magnitude in each row, on a last axis of 1."""
    return jnp.log2(reduce_last(magnitude(finite_part(x)), lax.max))[..., None]


def _room(log_size: Array, plan: Plan) -> Array:
    """Returns by how many octaves a number of the size 2^log_size may grow, and not overflow."""
    most = -plan.least_exponent(log_size.dtype) - MARGIN
    return jnp.clip(most - log_size, 0, 2 * most).astype(np.int32)


class _Enlarged(NamedTuple):
    """Numbers that are held as 2^room times their value, so that small ones do not underflow."""

    values: Array
    room: Array


def _baby_steps(
    f: Array, g: Array, n: int, method: str, plan: Plan
) -> tuple[_Enlarged, Marked, Array, Array]:
    """Returns f(g) as a polynomial in a power of g.

    Its terms are groups of rows of a table, times the lower powers. The last two results are that
    power over 2^exponent, and the exponent.
    """
    most, groups, length = _layout(f.shape[-1], g, n)
    rows = math.prod(groups)
    # Zeros at the end of f only lower the powers of g that are needed.
    degree = reduce_last(select(f != 0, indices(f), 0), lax.max)[..., None]
    width = lax.div(degree, np.int32(rows)) + 1
    steps = jnp.minimum(jnp.arange(most + 1, dtype=np.int32), width)
    exponents = _exponents(g, steps)

    def baby(y: Array, step: tuple[Array, Array]) -> tuple[Array, tuple[Marked, Array]]:
        following = product(times_power_of_two(y, -step[1]), g, length, method)
        return select(step[0] > 0, following, y), (marked(y), _log_peak(y))

    moves = tuple(jnp.moveaxis(jnp.diff(v), -1, 0)[..., None] for v in (steps, exponents))
    giant, (babies, peaks) = scan(baby, fit(one(g), length), moves)
    row, i = (lax.broadcasted_iota(np.int32, (rows, most), axis).ravel() for axis in (0, 1))
    table = select(i < width, jnp.take_along_axis(fit(f, rows * most), row * width + i, -1), 0)
    table = jnp.moveaxis(table.reshape(*f.shape[:-1], *groups, most), (-3, -2), (0, 1))
    # Neither an entry of the table nor its product with its power of g may overflow.
    taken_out = exponents[None, None, ..., :-1]
    peaks = jnp.moveaxis(jnp.maximum(peaks, 0), 0, -1)[None, None, ..., 0, :]
    sizes = jnp.log2(magnitude(table)) + taken_out.astype(peaks.dtype) + peaks
    room = _room(reduce_last(sizes, lax.max)[..., None], plan)
    table = times_power_of_two(table, taken_out + room)
    return _Enlarged(table, room), babies, giant, exponents[..., -1:]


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
    g, few = g[..., :n], f.shape[-1] <= _HORNER
    no_room = exponent = jnp.zeros_like(fit(f, 1), np.int32)
    if not few:
        table, babies, g, exponent = _baby_steps(f, g, n, method, plan)
    # A product with g is at most 2^growth times as large.
    norm = reduce_last(magnitude(finite_part(g)), lax.add)[..., None]
    growth = jnp.log2(jnp.clip(norm, 1, jnp.finfo(f.dtype).max))

    def log_size(x: _Enlarged) -> Array:
        return _log_peak(x.values) - x.room.astype(growth.dtype)

    def horner(total: _Enlarged, part: _Enlarged) -> tuple[_Enlarged, None]:
        """Returns 2^exponent total g + part, at the largest size that fits.

        The partial sums start with f's last terms. Those may be tiny, and what underflows beside
        them would then be multiplied by a high power of g.
        """
        total = total._replace(room=total.room - exponent)
        room = _room(jnp.maximum(log_size(total) + growth, log_size(part)), plan)
        factor, term = (times_power_of_two(x.values, room - x.room) for x in (total, part))
        return _Enlarged(product(factor, g, n, method, _BOTH) + fit(term, n), room), None

    def group(total: _Enlarged, rows: _Enlarged) -> tuple[_Enlarged, None]:
        parts = marked_einsum("r...w,w...k->r...k", marked(rows.values), babies)
        return scan(horner, total, _Enlarged(parts, rows.room), reverse=True)

    if few:
        terms = jnp.moveaxis(f, -1, 0)[..., None]
        parts = _Enlarged(terms[:-1], jnp.zeros_like(terms[:-1], np.int32))
        total = scan(horner, _Enlarged(fit(terms[-1], n), no_room), parts, reverse=True)[0]
    else:
        total = scan(group, _Enlarged(fit(jnp.zeros_like(f), n), no_room), table, reverse=True)[0]
    y = times_power_of_two(total.values, -total.room)
    return select(indices(y) < spoilt, y, jnp.nan)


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

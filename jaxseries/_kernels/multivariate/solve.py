"""Quotients, exponentials and powers in several variables, one total degree after another.

Let D multiply each coefficient by its degree. It obeys the chain rule, so exp(x) solves
D y = y D x, and x^p solves x D y = p y D x. Like a y = r, each gives a coefficient of degree k from
those of lower degrees, at the cost of one product in all.

A coefficient may underflow although its multiples do not, as in exp(1e-200 x + 1e200 y). Where a
term comes near to that, or one is not finite, the rows are solved again in wide numbers.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._jax.scan import scan
from jaxseries._kernels.division import divided
from jaxseries._kernels.multivariate import tiles
from jaxseries._kernels.multivariate.product import times
from jaxseries._kernels.multivariate.tiles import Table, Tile, Tiling, gathered
from jaxseries._kernels.plan.settings import Plan
from jaxseries._kernels.slices import put, take
from jaxseries._numbers import transcendental, wide
from jaxseries._numbers.arrays import fit, magnitude, reverse, select, with_constant
from jaxseries._numbers.monomials import Monomials
from jaxseries._numbers.wide import Wide


class _Recurrence(NamedTuple):
    """The equations c y[m] = r[m] - (the sum of w a[i] y[j] over i + j = m, with i not 0).

    Attributes:
      a: the taps.
      weight: gives w from the degrees of i and j. Then c is a[0] times the degree of m, or 1 for
        the constant term. If it is None, w is 1 and c is a[0].
      transposed: as in `tiles.tiling`.
      cancels: a zero cancels inf and NaN, as it must in a pullback. Only the second solve does so.
    """

    a: Array
    weight: Callable[[Array, Array], Array | int] | None = None
    transposed: bool = False
    cancels: bool = False

    def weights(self, monomials: Monomials, left: Table, tile: Tile) -> Array | int:
        """Returns w for some pairs of a tile, with axes for the batch."""
        if self.weight is None:
            return 1
        real = jnp.finfo(self.a.dtype).dtype
        own = gathered(jnp.asarray(np.pad(monomials.degrees(), (1, 0)), real), left)
        own = lax.expand_dims(own, range(1, self.a.ndim))
        return self.weight(own, tile.degree.astype(real) - own)

    def divisor(self, lead: Array, tile: Tile) -> Array:
        """Returns c, given a[0]."""
        if self.weight is None:
            return lead
        return select(tile.degree == 0, 1, lead * tile.degree.astype(lead.dtype))


def _in_floats(
    equations: _Recurrence, r: Array, monomials: Monomials, tiling: Tiling, plan: Plan
) -> Array:
    a, r = tiles.in_slots(equations.a), tiles.in_slots(r, tiling.width)

    def step(y: Array, tile: Tile) -> tuple[Array, None]:
        def term(left: Table, right: Table) -> Array:
            tap = gathered(a, left) * equations.weights(monomials, left, tile)
            return tap * gathered(y, right)

        rest = take(r, tile.start, tiling.width, 0) - tiles.sums(term, tile, tiling.width)
        new = divided(rest, equations.divisor(a[1:2], tile), plan)
        return put(y, new, tile.start, 0), None

    return tiles.from_slots(scan(step, jnp.zeros_like(r), tiling.tiles)[0], monomials.count)


def _in_wide_numbers(
    equations: _Recurrence, r: Wide, monomials: Monomials, tiling: Tiling
) -> Array:
    """Is `_in_floats`. The terms of each output are added in the units of the largest."""
    a, width = wide.each(tiles.in_slots, wide.of(equations.a)), tiling.width
    r, lead = wide.each(lambda v: tiles.in_slots(v, width), r), equations.a[None, ..., 0]

    def step(y: Wide, tile: Tile) -> tuple[Wide, None]:
        # It is quicker to compile if each pair is a chunk of its own.
        pairs = Tile(
            tile.left.T.ravel(), tile.right.T.ravel(), tile.output.repeat(tiles.CHUNK), *tile[3:]
        )
        tap = wide.each(lambda v: gathered(v, pairs.left), a)
        known = wide.each(lambda v: gathered(v, pairs.right), y)
        weighted = tap.mantissa * equations.weights(monomials, pairs.left, tile)
        exponents = tap.exponent + known.exponent - wide.BIAS
        unit = tiles.by_output(jax.ops.segment_max, exponents, pairs, width).clip(0)
        terms = times(weighted, known.mantissa, equations.cancels)
        terms = wide.scaled(terms, exponents - gathered(unit, pairs.output))
        total = wide.of(-tiles.by_output(jax.ops.segment_sum, terms, pairs, width), unit)
        rest = wide.add(wide.each(lambda v: take(v, tile.start, width, 0), r), total)
        new = wide.div(rest, wide.of(equations.divisor(lead, tile)))
        new = wide.masked(rest.mantissa != 0, new) if equations.cancels else new
        return wide.each(lambda old, v: put(old, v, tile.start, 0), y, new), None

    y = scan(step, wide.each(jnp.zeros_like, r), tiling.tiles)[0]
    return tiles.from_slots(wide.plain(y), monomials.count)


def _may_have_left_the_range(a: Array, r: Array, y: Array, order: int, plan: Plan) -> Array:
    """Marks the rows where a term, or its quotient by c, may have under- or overflowed."""

    def least(x: Array) -> Array:
        return select(x == 0, np.inf, magnitude(x))

    # A coefficient that is not finite counts as one that is too small.
    tap, given, found = (
        v.min(-1, keepdims=True)
        for v in (least(with_constant(a, 0)), least(r), select(jnp.isfinite(y), least(y), 0))
    )
    smallest = jnp.minimum(given, tap * found)
    divisor = jnp.maximum(magnitude(a[..., :1]) * (order + 1), 1)
    is_near = smallest / divisor < plan.tiny(a.dtype) / float(jnp.finfo(a.dtype).eps)
    return is_near | (found == 0)


def _solve(
    equations: _Recurrence,
    r: Array,
    wide_r: Callable[[], Wide],
    monomials: Monomials,
    plan: Plan,
    underflowed: Array | bool = False,
) -> Array:
    """Returns y. `wide_r` gives r again with all its range, and some rows of r `underflowed`."""
    parts = plan.multivariate.tiles_per_degree * monomials.order
    size = tiles.chunks_in_a_tile(monomials, plan, parts)
    tiling = tiles.tiling(monomials, size, equations.transposed, True)
    y = _in_floats(equations, fit(r, monomials.count), monomials, tiling, plan)
    rows = underflowed | _may_have_left_the_range(equations.a, r, y, monomials.order, plan)

    def again() -> Array:
        whole = wide.fitted(wide_r(), monomials.count)
        return select(rows, _in_wide_numbers(equations, whole, monomials, tiling), y)

    return lax.cond(rows.any(), again, lambda: y)


def divide(
    r: Array, a: Array, *, monomials: Monomials, transposed: bool, cancels: bool, plan: Plan
) -> Array:
    """Returns the y whose product with a, which may be a `transposed` one, is r."""
    order = reverse if transposed else jnp.asarray

    def quotient(r: Array, a: Array) -> Array:
        equations, r = _Recurrence(a, None, transposed, cancels), order(r)
        return order(_solve(equations, r, lambda: wide.of(r), monomials, plan))

    return tiles.in_groups_of_rows(quotient, r, a, n=monomials.count, plan=plan)


def exponentiate(x: Array, *, monomials: Monomials, plan: Plan) -> Array:
    """Returns exp(x)."""

    def exp(x: Array) -> Array:
        taps = with_constant(-x * monomials.degrees().astype(x.dtype), 1)
        equations, first = _Recurrence(taps, lambda i, j: 1), jnp.exp(x[..., :1])
        wide_first = functools.partial(transcendental.exp, x[..., :1])
        return _solve(equations, first, wide_first, monomials, plan, first == 0)

    return tiles.in_groups_of_rows(exp, x, n=monomials.count, plan=plan)


def raise_to(x: Array, first: Array, p: Array, *, monomials: Monomials, plan: Plan) -> Array:
    """Returns x^p, given its constant term. p has one term."""

    def power(x: Array, first: Array, p: Array) -> Array:
        def wide_first() -> Wide:
            again = transcendental.power(wide.of(x[..., :1]), p)
            return wide.where((first != 0) & jnp.isfinite(first), wide.of(first), again)

        equations = _Recurrence(x, lambda i, j: j - p[..., 0] * i)
        return _solve(equations, first, wide_first, monomials, plan, first == 0)

    return tiles.in_groups_of_rows(power, x, first, p, n=monomials.count, plan=plan)

"""Solves a recurrence whose coefficients fall below the range of floats, and then climb again.

exp(z + 70 z^40 - 71) is a law with a bump at every 40th degree. In float32, the *valley* after the
first bump underflows. The later bumps are up to 1e30 times as high, and their slopes are multiples
of that valley, so they would be wrong although a float can hold them.

The recurrence is linear. So a row with such a valley is solved again, *lifted* by a power of two.
If its peak leaves no room for that, the coefficients before the peak still gain from it, and the
row is solved a few times, each time higher. A coefficient that stays in doubt is NaN.

A *size* here is the base-2 log of a magnitude, as an integer.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._kernels.loops import once_if, seldom_repeated
from jaxseries._kernels.plan.settings import Plan
from jaxseries._kernels.reductions import any_marked, largest, reduce_each
from jaxseries._kernels.solve import stepwise, term_keys
from jaxseries._kernels.solve.equation import Equation
from jaxseries._kernels.solve.term_keys import Term
from jaxseries._numbers.arrays import fit, indices, magnitude, select, times_real
from jaxseries._numbers.scaling import MARGIN, octaves, power_of_two, reach

Solver = Callable[[Equation], Array]
# From this length on, a pass through memory can take as long as a solve with few taps. So a solve
# looks first whether it needs a remedy, although that takes longer to compile.
LONG = 2**16


class _Passes(NamedTuple):
    """The state of the loop over lifts."""

    again: Array  # Whether any row needs another pass.
    lift: Array  # Each row's lift in that pass, in octaves.
    y: Array  # The best solution so far.


class _Survey(NamedTuple):
    """What one pass has found out about each row."""

    peak: Array  # The size of the largest coefficient.
    risky: Array  # Whether a valley may have spoilt a coefficient that a float can hold.
    doubtful: Array  # Which coefficients it may have spoilt.


def can_matter(taps: int, method: str) -> bool:
    """Says whether a solve needs this module, if its divisor, base or exponent has so many terms.

    With two, the solution cannot fall and climb again. And "fft" promises nothing about a valley.
    """
    return taps > 2 and method != "fft"


def solve(plainly: Solver, e: Equation, n: int, plan: Plan) -> Array:
    """Returns n coefficients of the solution. `plainly` solves an equation in one pass."""

    def with_lifts(y: Array) -> Array:
        start = _Passes(jnp.array(True), jnp.zeros_like(e.first, np.int32), y)
        step = functools.partial(_next_pass, plainly, e, plan)
        return seldom_repeated(lambda passes: passes.again, step, start).y

    few_taps = plan.device.rows_in_turn and n >= LONG and stepwise.suits(e, n, plan)
    if not (few_taps or plan.looks_first(e.x.shape[:-1], n)):
        return with_lifts(fit(e.x, n))  # The first pass replaces all of it.
    # These solves take no longer than the loop's passes through memory would, so they look first.
    y = plainly(e)
    return once_if(_falls_and_climbs(y, e, plan), with_lifts, y)


def may_have_one(y: Array, e: Equation, plan: Plan) -> Array:
    """Marks the rows for which `solve` would take a second pass, after one that gave y."""
    return _survey(y, e, jnp.zeros_like(e.first, np.int32), plan).risky


def _next_pass(plainly: Solver, e: Equation, plan: Plan, passes: _Passes) -> _Passes:
    """Solves each row at its lift, and chooses the next one."""
    dtype, lift = e.x.dtype, passes.lift
    up, down = (power_of_two(v, dtype, plan.device.narrow_float64) for v in (lift, -lift))
    lifted = plainly(e.multiplied(up))
    survey = _survey(lifted, e, lift, plan)
    y = select(survey.doubtful, np.nan, times_real(lifted, down))
    # A coefficient that overflows at this lift stays as the pass before has left it.
    y = select((lift == 0) | jnp.isfinite(lifted), y, passes.y)

    # The next lift takes all the room above the peak. With little room, it lets the peak overflow.
    half_range = -plan.least_exponent(dtype)
    highest = min(half_range, int(reach(dtype))) - jnp.maximum(_scale_of_rhs(e, plan), 0)
    room = half_range - MARGIN - survey.peak
    higher = jnp.minimum(lift + jnp.maximum(room, half_range // 4), highest)
    again = survey.risky & (lift < highest)
    return _Passes(any_marked(again), select(again, higher, lift), y)


def _survey(y: Array, e: Equation, lift: Array, plan: Plan) -> _Survey:
    """Looks for a valley before the peak of y, which is e's solution at this lift.

    What underflows in a valley would have had descendants. They would climb at most as far as the
    peak does, which descends from the first term.
    """
    first = _first_term(e, plan)
    k, size, start = indices(y), octaves(y, plan.device.narrow_float64), first.size + lift
    live = (y != 0) & jnp.isfinite(y) & (k > first.degree)
    # Each sum is divided by the equation's lead, and so is what underflows in it.
    magnified = jnp.maximum(-octaves(e.lead(), plan.device.narrow_float64), 0)
    # From this size up, a coefficient does not feel the terms that underflow in its own sum.
    safe = plan.least_exponent(y.dtype) + jnp.finfo(y.dtype).nmant + magnified

    # A fall repeats: from the start to this size, and as far again. The second may be a plain 0.
    falls = live & (size < start) & (size - (start - size) < safe)
    vanishes = (y == 0) & (k > first.degree) & _has_a_term(e, first, y.shape[-1])
    keys = term_keys.largest_first(live, size), term_keys.earliest_first(falls | vanishes, size)
    peak_key, valley_key = (key[..., None] for key in largest(*keys, plan=plan))
    peak, valley = term_keys.largest(peak_key), term_keys.earliest(valley_key)

    climb = select(valley.degree <= peak.degree, peak.size - start, 0)
    # A smaller climb leaves the descendants at the very edge of the range, once the lift is undone.
    risky = (valley_key > 0) & (climb + magnified - lift > MARGIN)
    return _Survey(peak.size, risky, risky & live & (k >= valley.degree) & (size < safe + climb))


def _has_a_term(e: Equation, first: Term, n: int) -> Array:
    """Marks the degrees where the solution may have a term straight from the operands."""

    def nonzero(x: Array) -> Array:
        if x.shape[-1] == n:
            return x != 0
        # On a CPU, padding that is fused with other work can take longer than the solve.
        return lax.optimization_barrier(fit(lax.optimization_barrier(x != 0), n))

    marks = nonzero(e.x) | (first.degree > 0)
    return marks if e.varying else marks | nonzero(e.r)


def _first_term(e: Equation, plan: Plan) -> Term:
    """Returns the term from which the others descend."""
    if e.kind != "quotient":
        size = octaves(_unit(e), plan.device.narrow_float64)
        return Term(jnp.zeros_like(size), size)
    keys = term_keys.earliest_first(e.r != 0, octaves(e.r, plan.device.narrow_float64))
    term = term_keys.earliest(largest(keys, plan=plan)[0][..., None])
    return Term(
        term.degree,
        term.size + _scale_of_rhs(e, plan) - octaves(e.lead(), plan.device.narrow_float64),
    )


def _scale_of_rhs(e: Equation, plan: Plan) -> Array | int:
    """Returns the size of the factor on the right side, which a lift must leave in range."""
    return 0 if e.varying else octaves(e.rhs(1, jnp.ones_like(e.first)), plan.device.narrow_float64)


def _unit(e: Equation) -> Array:
    """Returns the solution's constant term. The terms of a log descend from that of x / x."""
    return e.rhs(1, 1 / e.scale) if e.kind == "integral" else e.first


def _falls_and_climbs(y: Array, e: Equation, plan: Plan) -> Array:
    """Says whether a batch has both a term near underflow and a climb, in one quick pass."""
    size, later = magnitude(y), indices(y) > 0
    low = later & (size < plan.tiny(y.dtype) / float(jnp.finfo(y.dtype).eps))
    high = later & (size > 2.0 ** (MARGIN - 4) * magnitude(_unit(e)))
    any_low, any_high = reduce_each((low.ravel(), lax.bitwise_or), (high.ravel(), lax.bitwise_or))
    return any_low & any_high

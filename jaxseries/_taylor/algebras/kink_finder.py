"""Expands f along one line through the point, and finds which results have a kink or a jump there.

A choice is at a *tie* if the constant terms that it compares are equal, and the later ones are not.
In several variables it may then come out one way on one side, and another way on another. A side
may be a wedge too narrow for any sample of lines. But every tie shows on one line in general
position. So this algebra marks what each tie affects, and `precautions.sides` passes that on.
"""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._jax import jaxprs
from jaxseries._numbers.arrays import indices, select, times_real
from jaxseries._taylor.algebras.whole import WholeSeries
from jaxseries._taylor.precautions import sides
from jaxseries._taylor.reading.outline import JUMPS, KINKS, Step, literal
from jaxseries._taylor.values import Value, coefficients, first, varies, with_coefficients

# Their rules run other steps, which see to the marks.
_NESTING = {*jaxprs.CALLS, "clamp", "cond", "reduce", "scan", "while"} - {"custom_jvp_call"}
_NESTING |= {"reduce_window_max", "reduce_window_min", "signbit"}
_SORTS = {"approx_top_k", "sort", "top_k"}


class KinkFinder(WholeSeries):
    """Whole series, whose second run marks all that depends on the side of a tie."""

    def take(self, step: Step, xs: Sequence[Value]) -> list[Value]:
        ys = self.by_rule(step, xs)
        if not self.runs.are_two:
            return ys
        if step.name == "cond":
            return [sides.with_jump(self.runs, y, sides.has_jump(self.runs, xs[0])) for y in ys]
        if step.name in _NESTING:
            return ys
        ys = sides.passed_on(self.runs, step, xs, ys)
        return self._marked_at_ties(step, xs, ys) if self._may_tie(step, xs) else ys

    def on_constant_terms(self, step: Step, xs: list[Value]) -> list[Value]:
        if step.is_fixed or not self.runs.are_two:
            return super().on_constant_terms(step, xs)
        if step.name in jaxprs.CALLS and any(step.live):
            return self.run(jaxprs.callee(step.eqn), *xs, live=step.live)
        # A loop might never end on a marked value.
        loops = any(eqn.primitive.name == "while" for eqn in jaxprs.with_nested(step.eqn))
        given = [self.runs.of_first_run(first(x)) for x in xs] if loops else xs
        return sides.passed_on(self.runs, step, xs, super().on_constant_terms(step, given))

    def _may_tie(self, step: Step, xs: Sequence[Value]) -> bool:
        """Says whether a step chooses by the order of its operands."""
        if self.in_smooth_function or step.name in ("is_finite", "rem"):
            return False
        if step.name == "convert_element_type":
            return not jaxprs.is_inexact(step.eqn.outvars[0].aval)
        if step.name in ("abs", "sign"):  # For complex numbers, these are roots and quotients.
            return not jnp.iscomplexobj(first(xs[0]))
        is_isnan = len(xs) == 2 and xs[0] is xs[1]
        is_isinf = any(np.isinf(literal(v) or 0) for v in step.invars)
        return step.name in KINKS | JUMPS and not (is_isnan or is_isinf)

    def _marked_at_ties(self, step: Step, xs: Sequence[Value], ys: list[Value]) -> list[Value]:
        """Takes a choice again with the later terms negated. That reverses every tie."""
        xs = [self._with_any_series(x, i) if varies(x) else x for i, x in enumerate(xs)]

        def on_a_side(sign: Array) -> list[Array]:
            results = self.by_rule(step, [_with_sign(x, sign) for x in xs])
            return [self.runs.of_first_run(coefficients(_with_sign(y, sign))) for y in results]

        differences = [_differs(*y) for y in jax.vmap(on_a_side)(jnp.array([1, -1], np.int8))]
        if step.name in ("convert_element_type", "eq", "ne"):
            # A value with a kink may be equal to another on one side only.
            (again,) = self.by_rule(step, xs)
            differences[0] |= self.runs.of_first_run(again != ys[0])[..., None]
        kinks, jumps = [d.any(-1) for d in differences], [d[..., 0] for d in differences]
        if step.name in _SORTS:  # The first result has the keys, whose constant terms stay.
            tied = _between_ties(step, jnp.stack(kinks).any(0))
            kinks, jumps = [tied] * len(ys), [jumps[0], *[tied] * (len(ys) - 1)]
        ys = [sides.with_kink(self.runs, *pair) for pair in zip(ys, kinks, strict=True)]
        return [sides.with_jump(self.runs, *pair) for pair in zip(ys, jumps, strict=True)]

    def _with_any_series(self, x: Value, place: int) -> Value:
        """Replaces NaN in later terms by numbers that differ for each entry of each operand."""
        data = coefficients(x)
        unknown = jnp.isnan(self.runs.of_both_runs(data)).any(0) & (indices(data) > 0)
        entries = lax.iota(data.real.dtype, first(x).size).reshape(*first(x).shape, 1)
        terms = (math.e * entries + math.pi * (place + 1)).astype(data.dtype)
        return with_coefficients(x, jnp.where(unknown, terms, data))


def _with_sign(x: Value, sign: Array) -> Value:
    """Multiplies all but the constant term by 1 or -1."""
    if not varies(x):
        return x
    data = coefficients(x)
    signs = select(indices(data) > 0, sign, 1).astype(data.real.dtype)
    return with_coefficients(x, times_real(data, signs))


def _differs(a: Array, b: Array) -> Array:
    return (a != b) & ~(jnp.isnan(a) & jnp.isnan(b))


def _between_ties(step: Step, changed: Array) -> Array:
    """Marks the places of a sort that may be tied, given those that the reversal has changed.

    The middle one of three stays where it is. The last one may lie beyond the top k.
    """
    axis, counts = sides.axis_of(step), changed.astype(np.int8)
    from_the_first, to_the_last = (lax.cummax(counts, axis, back) > 0 for back in (False, True))
    return from_the_first & to_the_last if step.name == "sort" else from_the_first

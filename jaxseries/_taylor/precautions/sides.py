"""Marks the values that depend on which side of a tie is taken, in the second of two `runs`.

At a *kink* the constant term is the same on all sides, and the second run has NaN in the later
coefficients. At a *jump* it has NaN in the constant term too. Booleans and integers have no NaN, so
there the second run has another value than the first.

Arithmetic passes a NaN on by itself, and a step that moves entries passes on any mark. A comparison
would hide a NaN, and `a & b` may be the same in both runs though each operand differs. For such
steps, `passed_on` finds which results the marks reach.
"""

import functools
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._jax import jaxprs
from jaxseries._numbers.arrays import select
from jaxseries._taylor.precautions.runs import Runs
from jaxseries._taylor.reading.outline import ELEMENTWISE, JUMPS, KINKS, MOVES, Step
from jaxseries._taylor.values import Value, coefficients, first, varies, with_head

# These steps only move entries, and these operands say which.
_SELECTORS = {
    **dict.fromkeys(MOVES - {"convert_element_type", "stop_gradient"}, slice(0)),
    **dict.fromkeys(("dynamic_slice", "gather"), slice(1, None)),
    "dynamic_update_slice": slice(2, None),
    "scatter": slice(1, 2),
    "select_n": slice(1),
}
# Their float results need not be NaN where an operand is.
_HIDING = {*KINKS, *JUMPS, "cond", "scan", "stop_gradient", "while"}
# They make no NaN of finite floats.
_TOTAL = {"add", "add_any", "dot_general", "integer_pow", "mul", "reduce_sum", "sub"}
_LOGICAL = {"and", "or", "reduce_and", "reduce_or"}


def has_jump(runs: Runs, x: Value) -> Array:
    """Says which entries of x are marked as a jump. A pole is one too: see `poles.marked`."""
    value, other = runs.of_both_runs(first(x))
    if not jaxprs.is_inexact(value):
        return value != other
    return (jnp.isnan(value) != jnp.isnan(other)) | (jnp.isinf(value) != jnp.isinf(other))


def is_marked(both: Array) -> Array:
    """Says which entries have either mark, given the coefficients of both runs on a first axis."""
    value, other = both
    marks = jnp.isnan(other) & ~jnp.isnan(value) if jaxprs.is_inexact(both) else value != other
    return marks.any(-1)


def with_kink(runs: Runs, y: Value, where: Array) -> Value:
    """Returns y, with a kink marked in some entries. A constant has none."""
    return with_head(runs.in_second_run(where, np.nan, y), first(y)) if varies(y) else y


def with_jump(runs: Runs, y: Value, where: Array) -> Value:
    """Returns y, with a jump marked in some entries."""
    head = first(y)
    if jaxprs.is_key(head):  # The keys of two seeds differ by themselves.
        return y
    where |= jnp.zeros_like(head, bool)  # It gets the shape and the sharding.
    if not jaxprs.is_inexact(head):
        return select(where & runs.is_second, ~runs.of_first_run(head), head)
    # A NaN is only a mark beside a number in the first run. Which number does not matter.
    return runs.in_second_run(
        where, np.nan, with_head(y, select(where & ~jnp.isfinite(head), 1, head))
    )


def passed_on(runs: Runs, step: Step, xs: Sequence[Value], ys: Sequence[Value]) -> list[Value]:
    """Returns the results of a step, with a jump wherever that of an operand reaches them."""
    if step.name in _SELECTORS:
        xs = xs[_SELECTORS[step.name]]
        return [with_jump(runs, y, _reached(runs, step, xs)) if xs else y for y in ys]
    hides = step.name in _HIDING or not all(jaxprs.is_inexact(first(v)) for v in (*xs, *ys))
    if step.name in _TOTAL and not hides:
        return list(ys)
    reached = _reached(runs, step, xs)

    def marked(y: Value) -> Value:
        if not jaxprs.is_inexact(first(y)):  # Rounding alone must not make the runs differ.
            return with_jump(runs, y if jaxprs.is_key(y) else runs.of_first_run(y), reached)
        if hides:
            return with_jump(runs, y, reached)
        # The NaN shows exactly which results depend on a marked entry.
        return with_jump(runs, y, reached & runs.of_second_run(jnp.isnan(coefficients(y)).any(-1)))

    return list(map(marked, ys))


def _reached(runs: Runs, step: Step, xs: Sequence[Value]) -> Array:
    """Says which results a jump in these operands may reach. If in doubt, that is all of them."""
    p, marks = step.params, [has_jump(runs, x) for x in xs]
    if step.name in _LOGICAL and jaxprs.dtype(step.eqn.outvars[0]) == np.bool_:
        # A False settles `and`, whatever the other operand is, and a True settles `or`.
        (least,) = step.bind(*(x & ~m for x, m in zip(xs, marks, strict=True)))
        (most,) = step.bind(*(x | m for x, m in zip(xs, marks, strict=True)))
        return least != most
    if step.name in ELEMENTWISE:
        return functools.reduce(jnp.logical_or, marks)
    if step.name == "gather":
        return lax.expand_dims(marks[0].any(-1), p["dimension_numbers"].offset_dims)
    if step.name.startswith(("reduce_", "arg")) and "axes" in p:
        return marks[0].any(tuple(p["axes"]))
    if step.name.startswith("cum") or step.name in ("sort", "top_k"):
        return functools.reduce(jnp.logical_or, marks).any(axis_of(step), keepdims=True)
    return functools.reduce(jnp.logical_or, (m.any() for m in marks), jnp.zeros((), bool))


def axis_of(step: Step) -> int:
    """Returns the axis along which a step sorts or accumulates."""
    p = step.params
    axis = p.get("axis", p.get("dimension", p.get("reduction_dimension", -1)))
    return axis % jaxprs.types(step.eqn.invars)[0].ndim

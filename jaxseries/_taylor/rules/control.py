"""Rules for calls, loops and branches. The algebra runs them, as any `Interpreter` does."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxseries._jax import jaxprs
from jaxseries._jax.guard import guard
from jaxseries._jax.interpreter import on_entries, repeat
from jaxseries._taylor.algebra import Algebra, at_zero, rule
from jaxseries._taylor.precautions import sides
from jaxseries._taylor.precautions.runs import Marks
from jaxseries._taylor.reading import recognition
from jaxseries._taylor.reading.outline import Step
from jaxseries._taylor.rules.convergence import Loop
from jaxseries._taylor.values import Value, first, known

# A loop may take so many more steps for small z > 0 than it does at z = 0.
_OVERTIME = 100
# These ops may have kinks, or run the user's f. Any other only chooses among equal formulas.
_CHOOSING = {"argmax_as", "max_as", "ode", "root"}
_ENDLESS = (
    "jaxseries.taylor: a while_loop ends at the point, but not beside it. Give its test a "
    "tolerance, or a count."
)


class _Verdicts(NamedTuple):
    """What the tests of a loop have said so far.

    Attributes:
      going: it goes on.
      overtime: how often it has where its constant terms would have stopped.
      tied: one depended on the side of a tie. It is None unless the runs keep track of those.
    """

    going: Array
    overtime: Array
    tied: Array | None


def _is_smooth(call: Step) -> bool:
    """Says whether all the branches in the body of a call are known to agree."""
    name = call.params.get("name", "")
    if name.startswith(jaxprs.OP_PREFIX):
        return name.removeprefix(jaxprs.OP_PREFIX) not in _CHOOSING
    # JAX's `standardize` clips a variance at 0. About the true mean, only rounding is below that.
    arguments = jaxprs.callee(call.eqn).debug_info.arg_names or ()
    return recognition.is_named(call.eqn, "standardize") and "mean" not in arguments


@rule(*jaxprs.CALLS.keys() - {"custom_jvp_call", "custom_vjp_call"}, any_form=True)
def body_of(algebra: Algebra, step: Step, *xs: Value) -> list[Value]:
    """Expands the body of a call."""
    recognition.refuse(recognition.unrecognized(step.eqn), algebra.length)
    if recognition.is_trusted(step.eqn):
        # In JAX's functions and ours, `stop_gradient` marks what is meant to be a constant.
        algebra = algebra.changed(in_equation=False)
    if _is_smooth(step):
        algebra = algebra.changed(in_smooth_function=True)
    call: Callable[..., list[Value]] = functools.partial(
        algebra.run, jaxprs.callee(step.eqn), live=step.live
    )
    if step.name == "remat2" and algebra.is_whole:
        call = jax.checkpoint(call, policy=step.params["policy"])
    try:
        return call(*xs)
    except NotImplementedError:
        if any(jaxprs.is_inexact(v.aval) for v in step.eqn.outvars):
            raise
        return at_zero(step, *xs)  # It only counts or compares, as `matrix_rank` does.


@rule("scan", "cond", any_form=True)
def _(algebra: Algebra, step: Step, *xs: Value) -> list[Value]:
    return list(algebra.equation(step.eqn, list(xs)))


@rule("while")
def _(algebra: Algebra, step: Step, *xs: Value) -> list[Value]:
    """Loops while the test holds for small z > 0, and on to the limit if that has converged."""
    loop = Loop.of(step.eqn, xs)
    start, advance = algebra.steps_of(loop)

    runs = algebra.runs

    def test(*operands: Value) -> Array:
        return jnp.asarray(algebra.run(loop.test, *operands)[0])

    def judged(carry: list[Value], last: _Verdicts) -> tuple[list[Value], _Verdicts]:
        operands = *loop.test_consts, *carry
        answers = test(*operands), test(*map(first, operands))
        nearby, at_the_point = map(runs.of_first_run, answers)
        overtime = last.overtime + (nearby & ~at_the_point)
        tied = None if last.tied is None else last.tied | sides.has_jump(runs, answers[0])
        return carry, _Verdicts(nearby & (overtime <= _OVERTIME), overtime, tied)

    def with_jumps(carry: list[Value], rows: Array) -> list[Value]:
        return [sides.with_jump(runs, x, on_entries(rows, first(x))) for x in carry]

    untied = jnp.zeros((), bool) if runs.keep_track_of(Marks.SIDES) else None
    end, last = repeat(
        lambda state: state[1].going,
        lambda state: judged(advance(state[0]), state[1]),
        judged(start, _Verdicts(jnp.ones((), bool), jnp.int32(0), untied)),
    )
    if algebra.in_library or not loop.is_steered:
        return end if last.tied is None else with_jumps(end, last.tied)
    end, converged = loop.to_its_limit(algebra, advance, end, step, known(*xs))
    if last.tied is not None:  # A limit does not depend on where the loop has stopped.
        end = with_jumps(end, last.tied & ~jnp.asarray(converged))
    endless = (last.overtime > _OVERTIME) & ~jnp.asarray(converged)

    def spoilt(x: Value) -> Value:
        return algebra.choose(on_entries(guard(endless, endless, _ENDLESS), first(x)), np.nan, x)

    return [spoilt(x) if jaxprs.is_inexact(first(x)) else x for x in end]

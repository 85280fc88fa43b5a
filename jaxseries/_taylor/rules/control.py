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
from jaxseries._taylor.reading import recognition
from jaxseries._taylor.reading.outline import Step
from jaxseries._taylor.rules.convergence import Loop
from jaxseries._taylor.values import Value, first, known

# A loop may take so many more steps for small z > 0 than it does at z = 0.
_OVERTIME = 100
_ENDLESS = (
    "jaxseries.taylor: a while_loop ends at the point, but not beside it. Give its test a "
    "tolerance, or a count."
)


class _Verdicts(NamedTuple):
    """Whether a loop goes on, and how often it has where its constant terms would have stopped."""

    going: Array
    overtime: Array


@rule(*jaxprs.CALLS.keys() - {"custom_jvp_call", "custom_vjp_call"}, any_form=True)
def body_of(algebra: Algebra, step: Step, *xs: Value) -> list[Value]:
    """Expands the body of a call."""
    recognition.refuse(recognition.unrecognized(step.eqn), algebra.length)
    if recognition.is_trusted(step.eqn):
        # In JAX's functions and ours, `stop_gradient` marks what is meant to be a constant.
        algebra = algebra.changed(in_equation=False)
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

    def test(*operands: Value) -> Array:
        return algebra.runs.of_first_run(jnp.asarray(algebra.run(loop.test, *operands)[0]))

    def judged(carry: list[Value], overtime: Array) -> tuple[list[Value], _Verdicts]:
        operands = *loop.test_consts, *carry
        nearby, at_the_point = test(*operands), test(*map(first, operands))
        overtime = overtime + (nearby & ~at_the_point)
        return carry, _Verdicts(nearby & (overtime <= _OVERTIME), overtime)

    end, last = repeat(
        lambda state: state[1].going,
        lambda state: judged(advance(state[0]), state[1].overtime),
        judged(start, jnp.int32(0)),
    )
    if algebra.in_library or not loop.is_steered:
        return end
    end, converged = loop.to_its_limit(algebra, advance, end, step, known(*xs))
    endless = (last.overtime > _OVERTIME) & ~jnp.asarray(converged)

    def spoilt(x: Value) -> Value:
        return algebra.choose(on_entries(guard(endless, endless, _ENDLESS), first(x)), np.nan, x)

    return [spoilt(x) if jaxprs.is_inexact(first(x)) else x for x in end]

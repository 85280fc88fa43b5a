"""Solves an equation for its series, by a loop over the step that `record` has traced."""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jaxseries._jax import tangents
from jaxseries._jax.batches import anywhere, vary_alike, zeros_of
from jaxseries._jax.guard import guard
from jaxseries._jax.types import PyTree
from jaxseries._numbers.arrays import select
from jaxseries._online.derivative import run_system
from jaxseries._online.system import StepResults
from jaxseries._taylor.algebra import Algebra
from jaxseries._taylor.algebras.tape import Correction, Program
from jaxseries._taylor.nesting import expanding
from jaxseries._taylor.precautions import noise
from jaxseries._taylor.precautions.runs import ONE_RUN, Runs, twice
from jaxseries._taylor.reading.forecast import Forecast
from jaxseries._taylor.solvers.equation import for_equations
from jaxseries._taylor.values import Terms, Value, first, series

_ATTEMPTS = 8  # So often it solves again, until the answers to f's comparisons hold.
_UNDECIDED = (
    "jaxseries.{}: f compares values that are equal at the start, and neither answer is true of "
    "the series that it leads to. Start beside the switch."
)


def _joined(*parts: Array) -> Array:
    """Puts single coefficients before the last part."""
    return jnp.concatenate([*(x[..., None] for x in parts[:-1]), parts[-1]], -1)


def implicit(
    program: Program, heads: Sequence[Array], n: int, correct: Correction, data: PyTree
) -> tuple[list[Array], list[Array]]:
    """Returns the operands' coefficients, and those from 1 on of the streams that are watched."""
    step, consts = program.solving(correct, heads), (program.consts, data)
    tails, watched = run_system(step, consts, program.carry, program.sums, program.times, n - 1)
    return list(map(_joined, heads, tails)), watched


def integrated(program: Program, heads: Sequence[Array], n: int) -> tuple[list[Array], list[Array]]:
    """Is `implicit`, where the results are the operands' derivatives."""
    plain, count = program.step, len(heads)

    def step(consts: PyTree, k: Array, carry: PyTree, sums: PyTree) -> StepResults:
        own, slopes = consts
        xs = [select(k == 1, *pair) for pair in zip(slopes, carry, strict=False)]
        new = plain(own, k, carry[count:], sums, xs)
        xs = [v * (1 / (k + 1).astype(jnp.finfo(v.dtype).dtype)) for v in new.out[0]]
        return StepResults([*xs, *new.carry], new.pairs, (xs, new.out[1]))

    consts, carry = (program.consts, program.heads), [*heads, *program.carry]
    tails, watched = run_system(step, consts, carry, program.sums, program.times, n - 2)
    return list(map(_joined, heads, program.heads, tails)), watched


def _answers(algebra: Algebra, program: Program, watched: Sequence[Array], n: int) -> list[PyTree]:
    """Returns the decisions that the whole series give."""
    tails = iter(watched)

    def whole(x: Value) -> Value:
        return series(_joined(first(x), next(tails)), n) if isinstance(x, Terms) else x

    # No `stop_gradient` hides the operands, since an outer expansion may break a tie among them.
    return [ask(algebra, *map(whole, xs)) for ask, xs in program.decisions]


def _outcome(
    attempt: Callable[..., PyTree], n: int, needs: Forecast, given: PyTree, answers: PyTree
) -> PyTree:
    """Returns an attempt's solution, and the answers that it took or, if it got some, leads to.

    If f `needs` that, all these have the two `runs` on their first axis.
    """

    def once(runs: Runs, answers: PyTree) -> PyTree:
        algebra = for_equations(n, runs)
        program, ys, watched = attempt(algebra, given, answers)
        return ys, program.taken if answers is None else _answers(algebra, program, watched, n)

    with expanding(for_equations(n)):
        return twice(once, answers, marks=needs.marks) if needs.noisy else once(ONE_RUN, answers)


def settled(
    name: str, attempt: Callable[..., PyTree], given: PyTree, n: int, needs: Forecast
) -> list[Array]:
    """Solves again until the comparisons in f hold for the series that they led to.

    `attempt(algebra, given, answers)` returns a program, the solution and the watched streams. Only
    where two sides are equal at z = 0 can the first attempt be wrong. If f `needs` that, the
    solution is NaN where it is rounding noise.
    """
    outcome = functools.partial(_outcome, attempt, n, needs)
    ys, taken = outcome(given, None)
    ys = _searched(name, outcome, given, ys, taken) if taken else ys
    return [noise.checked(name, y, n, needs.unstable) for y in ys] if needs.noisy else ys


def _searched(
    name: str, outcome: Callable[..., PyTree], given: PyTree, ys: list[Array], taken: PyTree
) -> list[Array]:
    """Returns the solution for the answers that hold, given that of the first attempt."""
    likes = list(map(jax.typeof, ys))
    start = jax.tree.map(lambda answer: vary_alike(jnp.asarray(answer), *ys)[0], taken)
    args, structure = jax.tree.flatten(given)

    def again(args: Sequence[Array], state: PyTree) -> PyTree:
        ys, found = outcome(jax.tree.unflatten(structure, args), state[1])
        found = jax.tree.map(lambda a, b: jnp.broadcast_to(a, b.shape), found, state[1])
        moved = jax.tree.leaves(jax.tree.map(lambda a, b: (a != b).any(), found, state[1]))
        return ys, found, jnp.stack(moved).any(), state[3] + 1

    def search(start: PyTree, *args: Array) -> PyTree:
        going = vary_alike(jnp.ones(1, bool), *args)[0][0]
        state = list(map(zeros_of, likes)), start, going, going.astype(np.int32)
        body = functools.partial(again, args)
        return lax.while_loop(lambda s: anywhere(s[2] & (s[3] <= _ATTEMPTS)), body, state)[:3]

    solve = jax.custom_jvp(search)

    @functools.partial(solve.defjvp, symbolic_zeros=True)
    def _(xs: PyTree, ts: PyTree) -> PyTree:
        _, *rest = solve(*xs)

        def with_the_answers(*args: Array) -> list[Array]:
            return outcome(jax.tree.unflatten(structure, args), rest[0])[0]

        ys, moved = tangents.jvp(with_the_answers, xs[1:], ts[1:])
        still = jax.tree.map(lambda v: SymbolicZero(jax.typeof(v).to_tangent_aval()), rest)
        return (ys, *rest), (moved, *still)

    ys, failed = solve(start, *args)[::2]
    return [guard(select(failed, np.nan, y), failed, _UNDECIDED.format(name)) for y in ys]

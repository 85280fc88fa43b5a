"""Solves an equation for its series, by a loop over a step that online mode has recorded."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jaxseries._jax import jaxprs
from jaxseries._jax.batches import anywhere, vary_alike, zeros_of
from jaxseries._jax.guard import guard
from jaxseries._numbers.arrays import select
from jaxseries._online.derivative import run_system
from jaxseries._online.system import StepResults
from jaxseries._taylor import noise, runs
from jaxseries._taylor.forecast import Forecast
from jaxseries._taylor.tape import Program, record
from jaxseries._taylor.values import (
    EXPANSION,
    Expansion,
    Marks,
    Terms,
    Value,
    changed,
    expanding,
    first,
    series,
)

# Gets coefficient k of the results, for operands whose own is 0, and returns that of the operands.
Correction = Callable[[Any, list[Array]], list[Array]]
_ATTEMPTS = 8
_UNDECIDED = (
    "jaxseries.{}: f compares values that are equal at the start, and neither answer is true of "
    "the series that it leads to. Start beside the switch."
)


def _corrected(program: Program, correct: Correction, zeros: Sequence[Any]) -> Callable[..., Any]:
    """Returns a step that finds its own operands. The results are affine in them."""
    plain, likes = program.step, [jax.typeof(x) for x in zeros]

    def step(consts: Any, *state: Any) -> StepResults:
        own, data = consts
        xs = correct(data, plain(own, *state, list(map(zeros_of, likes))).out[0])
        new = plain(own, *state, xs)
        return new._replace(out=(xs, new.out[1]))

    return step


def _joined(*parts: Array) -> Array:
    """Puts single coefficients before the last part."""
    return jnp.concatenate([*(x[..., None] for x in parts[:-1]), parts[-1]], -1)


def implicit(
    program: Program, heads: Sequence[Array], n: int, correct: Correction, data: Any
) -> tuple[list[Array], list[Array]]:
    """Returns the operands' coefficients, and those from 1 on of the streams that are watched."""
    step, consts = _corrected(program, correct, heads), (program.consts, data)
    tails, watched = run_system(step, consts, program.carry, program.sums, program.times, n - 1)
    return list(map(_joined, heads, tails)), watched


def integrated(program: Program, heads: Sequence[Array], n: int) -> tuple[list[Array], list[Array]]:
    """Is `implicit`, where the results are the operands' derivatives."""
    plain, count = program.step, len(heads)

    def step(consts: Any, k: Array, carry: Any, sums: Any) -> StepResults:
        own, slopes = consts
        xs = [select(k == 1, *pair) for pair in zip(slopes, carry, strict=False)]
        new = plain(own, k, carry[count:], sums, xs)
        xs = [v * (1 / (k + 1).astype(jnp.finfo(v.dtype).dtype)) for v in new.out[0]]
        return StepResults([*xs, *new.carry], new.pairs, (xs, new.out[1]))

    consts, carry = (program.consts, program.heads), [*heads, *program.carry]
    tails, watched = run_system(step, consts, carry, program.sums, program.times, n - 2)
    return list(map(_joined, heads, program.heads, tails)), watched


def fixed_point(
    improve: Callable[[list[Value]], Sequence[Value]], heads: Sequence[Array], n: int
) -> list[Value]:
    """Is `arithmetic.fixed_point`, inside a step."""
    tape, disturbance = EXPANSION.get().tape, EXPANSION.get().disturbance
    # To mark a pole is a decision, which a step inside another cannot ask for.
    with changed(disturbance=disturbance and disturbance._replace(marks=Marks.NONE)):
        program = record(improve, heads, n)
    carry, sums, results = tape.adopt(program)
    step = _corrected(program, lambda _, ys: ys, heads)
    results.append(step((program.consts, None), tape.k, carry, sums))
    return [Terms(pair, n) for pair in zip(heads, results[0].out[0], strict=True)]


def _answers(program: Program, watched: Sequence[Array], n: int) -> list[Any]:
    """Returns the decisions that the whole series give."""
    tails = iter(watched)

    def whole(x: Value) -> Value:
        return series(_joined(first(x), next(tails)), n) if isinstance(x, Terms) else x

    return [rule(*lax.stop_gradient(list(map(whole, xs)))) for rule, xs in program.decisions]


def _outcome(attempt: Callable[..., Any], n: int, needs: Forecast, given: Any, answers: Any) -> Any:
    """Returns an attempt's solution, and the answers that it took or, if it got some, leads to.

    If f `needs` that, all these have the two `runs` on their first axis.
    """

    def once(answers: Any) -> Any:
        program, ys, watched = attempt(given, answers)
        return ys, program.taken if answers is None else _answers(program, watched, n)

    with expanding(Expansion("auto", length=n, in_equation=True)):
        return runs.twice(once, answers, marks=needs.marks) if needs.noisy else once(answers)


def settled(
    name: str, attempt: Callable[..., Any], given: Any, n: int, needs: Forecast
) -> list[Array]:
    """Solves again until the comparisons in f hold for the series that they led to.

    `attempt(given, answers)` returns a program, the solution and the watched streams. Only where
    two sides are equal at z = 0 can the first attempt be wrong. If f `needs` that, the solution
    is NaN where it is rounding noise.
    """
    outcome = functools.partial(_outcome, attempt, n, needs)
    ys, taken = outcome(given, None)
    ys = _searched(name, outcome, given, ys, taken) if taken else ys
    return [noise.checked(name, y, n, needs.unstable) for y in ys] if needs.noisy else ys


def _searched(
    name: str, outcome: Callable[..., Any], given: Any, ys: list[Array], taken: Any
) -> list[Array]:
    """Returns the solution for the answers that hold, given that of the first attempt."""
    likes = list(map(jax.typeof, ys))
    start = jax.tree.map(lambda answer: vary_alike(jnp.asarray(answer), *ys)[0], taken)
    args, structure = jax.tree.flatten(given)

    def again(args: Sequence[Array], state: Any) -> Any:
        ys, found = outcome(jax.tree.unflatten(structure, args), state[1])
        found = jax.tree.map(lambda a, b: jnp.broadcast_to(a, b.shape), found, state[1])
        moved = jax.tree.leaves(jax.tree.map(lambda a, b: (a != b).any(), found, state[1]))
        return ys, found, jnp.stack(moved).any(), state[3] + 1

    def search(start: Any, *args: Array) -> Any:
        going = vary_alike(jnp.ones(1, bool), *args)[0][0]
        state = list(map(zeros_of, likes)), start, going, going.astype(np.int32)
        body = functools.partial(again, args)
        return lax.while_loop(lambda s: anywhere(s[2] & (s[3] <= _ATTEMPTS)), body, state)[:3]

    solve = jax.custom_jvp(search)

    @functools.partial(solve.defjvp, symbolic_zeros=True)
    def _(xs: Any, ts: Any) -> Any:
        (_, *rest), live = solve(*xs), [not isinstance(t, SymbolicZero) for t in ts[1:]]
        places = [i for i, moves in enumerate(live) if moves]
        last = jaxprs.with_operands(
            lambda *args: outcome(jax.tree.unflatten(structure, args), rest[0])[0], xs[1:], places
        )
        ys, moved = jax.jvp(last, [xs[1 + i] for i in places], [ts[1 + i] for i in places])
        still = jax.tree.map(lambda v: SymbolicZero(jax.typeof(v).to_tangent_aval()), rest)
        return (ys, *rest), (moved, *still)

    ys, failed = solve(start, *args)[::2]
    return [guard(select(failed, np.nan, y), failed, _UNDECIDED.format(name)) for y in ys]

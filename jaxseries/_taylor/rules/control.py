"""Rules for calls, loops and branches."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import core

from jaxseries._jax import jaxprs
from jaxseries._jax.batches import anywhere
from jaxseries._jax.guard import guard
from jaxseries._jax.scan import scan
from jaxseries._taylor import recognition, runs
from jaxseries._taylor.arithmetic import choose
from jaxseries._taylor.interpreter import at_zero, rule, run
from jaxseries._taylor.outline import Step
from jaxseries._taylor.rules.convergence import Loop, on_entries
from jaxseries._taylor.tape import Program, record
from jaxseries._taylor.values import (
    EXPANSION,
    Terms,
    Value,
    changed,
    coefficients,
    first,
    known,
    packed,
    series,
    stored,
    tape,
    terms_of,
    varies,
)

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
def body_of(step: Step, *xs: Value) -> list[Value]:
    """Expands the body of a call."""
    recognition.refuse(recognition.unrecognized(step.eqn), EXPANSION.get().length)
    call: Callable[..., list[Value]] = functools.partial(
        run, jaxprs.callee(step.eqn), live=step.live
    )
    if step.name == "remat2" and not tape():
        call = jax.checkpoint(call, policy=step.params["policy"])
    # In JAX's functions and ours, `stop_gradient` marks what is meant to be a constant.
    own = recognition.is_trusted(step.eqn)
    try:
        with changed(in_equation=EXPANSION.get().in_equation and not own):
            return call(*xs)
    except NotImplementedError:
        if any(jaxprs.is_inexact(v.aval) for v in step.eqn.outvars):
            raise
        return at_zero(step, *xs)  # It only counts or compares, as `matrix_rank` does.


def _widen(xs: Sequence[Value], lengths: Sequence[int], n: int) -> list[Value]:
    """Gives each value a stored length, where 1 means a plain array."""
    return [
        x if m == 1 else series(coefficients(x, m), n) for x, m in zip(xs, lengths, strict=True)
    ]


def _carry_lengths(
    advance: Callable[..., Sequence[Value]], carry: Sequence[Value], n: int
) -> list[int]:
    """Returns stored lengths that a step does not outgrow. One that grows twice goes to n."""
    lengths = [min(stored(x), n) for x in carry]
    while True:
        out = jax.eval_shape(lambda m=tuple(lengths): advance(_widen(carry, m, n)))
        grown = [
            old if stored(y) <= old else min(stored(y), n) if old == 1 else n
            for old, y in zip(lengths, out, strict=True)
        ]
        if grown == lengths:
            return lengths
        lengths = grown


def _scan_online(step: Step, xs: Sequence[Value]) -> list[Value]:
    """Scans the body's step. Each pass has its own part of the tape."""
    loop, n, on = jaxprs.Scan.of(step.eqn, xs), known(*xs), tape()
    count, given = len(loop.carry), [*loop.consts, *loop.carry, *loop.xs]
    consts, moving = len(loop.consts), list(map(varies, given))

    def program(values: Sequence[Any]) -> Program:
        heads = [x[0] for x in values]
        places = [i for i, moves in enumerate(moving) if moves]
        f = jaxprs.with_operands(functools.partial(run, loop.body), heads, places)
        return record(lambda streams: f(*streams), [heads[i] for i in places], n)

    def pairs() -> list[Any]:
        return [terms_of(x, 2) if m else (x,) for x, m in zip(given, moving, strict=True)]

    while True:  # A carry is a stream if a stream reaches it.
        values = pairs()
        one = jax.tree.map(lambda v: jnp.zeros_like(v, shape=v.shape[1:]), values[consts + count :])
        trial = program([*values[: consts + count], *one])
        grown = [a or b for a, b in zip(moving[consts:], trial.streams[:count], strict=False)]
        if grown == moving[consts : consts + count]:
            break
        moving[consts : consts + count] = grown
    *blanks, results = on.adopt(trial, loop.options["length"])

    def advance(carry: list[Any], item: Any) -> tuple[Any, Any]:
        now = [*values[:consts], *carry, *item[0]]
        p = program(now)
        new = p.step(p.consts, on.k, *item[1], [x[1] for x in now if len(x) > 1])
        terms, kept = iter(new.out[0]), [*grown, *p.streams[count:]]
        out: list[Any] = [(y, next(terms)) if jaxprs.is_inexact(y) else (y,) for y in p.heads]
        out = [y[: 1 + moves] for y, moves in zip(out, kept, strict=True)]
        return out[:count], (out[count:], new._replace(out=None))

    items = values[consts + count :], blanks
    carry, (ys, new) = scan(advance, values[consts : consts + count], items, **loop.options)
    results.append(new)
    heads = at_zero(step, *xs)  # These do not wait for the step.
    ends = zip(heads, (*carry, *ys), strict=True)
    return [Terms((head, y[1]), n) if len(y) > 1 else head for head, y in ends]


@rule("scan", any_form=True)
def _(step: Step, *xs: Value) -> list[Value]:
    if tape():
        with changed(disturbance=None):  # Inside the solver's loop, a run cannot see the other.
            return _scan_online(step, xs)
    loop, n = jaxprs.Scan.of(step.eqn, list(map(packed, xs))), known(*xs)
    count = len(loop.carry)

    def body(carry: list[Value], inputs: list[Value]) -> list[Value]:
        return run(loop.body, *loop.consts, *carry, *inputs)

    def advance(carry: list[Value], inputs: list[Value]) -> tuple[list[Value], list[Value]]:
        out = body(carry, inputs)
        return _widen(out[:count], lengths, n), out[count:]

    def trial(carry: list[Value]) -> list[Value]:
        inputs = jax.tree.map(lambda x: jnp.zeros_like(x, shape=x.shape[1:]), loop.xs)
        return body(carry, inputs)[:count]

    lengths = _carry_lengths(trial, loop.carry, n)
    carry, ys = scan(advance, _widen(loop.carry, lengths, n), loop.xs, **loop.options)
    return [*carry, *ys]


def _with_nan(x: Value, rows: Array) -> Value:
    """Returns x with NaN in the marked rows, which are its first axes."""
    if not jaxprs.is_inexact(first(x)):
        return x
    return choose(on_entries(rows, first(x)), np.nan, x)


@rule("while")
def _(step: Step, *xs: Value) -> list[Value]:
    loop, n = Loop.of(step, xs), known(*xs)

    def body(carry: list[Value]) -> list[Value]:
        return run(loop.body, *loop.consts, *carry)

    def advance(carry: list[Value]) -> list[Value]:
        return _widen(body(carry), lengths, n)

    def test(*operands: Value) -> Array:
        return runs.of_first_run(jnp.asarray(run(loop.test, *operands)[0]))

    def verdicts(carry: list[Value], overtime: Array) -> _Verdicts:
        operands = *loop.test_consts, *carry
        nearby, at_zero = test(*operands), test(*map(first, operands))
        overtime = overtime + (nearby & ~at_zero)
        return _Verdicts(nearby & (overtime <= _OVERTIME), overtime)

    def unless_finished(state: tuple[list[Value], _Verdicts]) -> tuple[list[Value], _Verdicts]:
        carry, (going, overtime) = state
        # Under vmap the test is batched, on the leading axes: finished rows keep their values.
        new = jax.tree.map(
            lambda a, b: jnp.where(on_entries(going, a), a, b),
            advance(carry),
            carry,
        )
        return new, verdicts(new, overtime)

    lengths = _carry_lengths(body, loop.start, n)
    start = _widen(loop.start, lengths, n)
    state = start, verdicts(start, jnp.int32(0))
    end, last = lax.while_loop(lambda state: anywhere(state[1].going), unless_finished, state)
    if EXPANSION.get().in_library or not loop.is_steered:
        return end
    end, converged = loop.to_its_limit(advance, end, step, n)
    endless = (last.overtime > _OVERTIME) & ~jnp.asarray(converged)
    return [_with_nan(x, guard(endless, endless, _ENDLESS)) for x in end]


def _cond_online(branches: Sequence[Any], index: Value, xs: Sequence[Value]) -> list[Value]:
    """Runs every branch, as `vmap` does. One that is not taken passes no derivative back."""

    def outcome(i: int) -> list[Value]:
        floats = (jaxprs.is_inexact(first(x)) for x in xs)
        pairs = zip(xs, floats, strict=True)
        gated = (choose(index == i, x, lax.stop_gradient(x)) if f else x for x, f in pairs)
        return run(branches[i], *gated)

    ys = outcome(0)
    for i in range(1, len(branches)):
        ys = [choose(index == i, *pair) for pair in zip(outcome(i), ys, strict=True)]
    return ys


@rule("cond", any_form=True)
def _(step: Step, index: Value, *xs: Value) -> list[Value]:
    branches, n = step.params["branches"], known(*xs)
    if tape():
        return _cond_online(branches, index, xs)
    chosen, xs = runs.of_first_run(index), tuple(map(packed, xs))
    results = [jax.eval_shape(functools.partial(run, branch), *xs) for branch in branches]
    lengths = [min(stored(*ys), n) for ys in zip(*results, strict=True)]
    widened = [
        lambda *xs, branch=branch: _widen(run(branch, *xs), lengths, n) for branch in branches
    ]
    ys = _switch(step.eqn, chosen, widened, *xs)
    # Both runs take one branch. If the second doubts that, its results count as noise.
    return [_with_nan(y, chosen != index) for y in ys] if runs.are_two() else ys


def _switch(
    eqn: core.JaxprEqn, index: Array, branches: Sequence[Callable[..., Any]], *operands: Any
) -> Any:
    """Applies a `cond` with other branches. One that chooses by platform still does."""
    platforms = eqn.params.get("branches_platforms")
    if not platforms:
        return lax.switch(index, branches, *operands)
    pairs = zip(platforms, branches, strict=True)
    named = {name: branch for names, branch in pairs for name in names or ["default"]}
    return lax.platform_dependent(*operands, **named)

"""Rules for calls, loops and branches."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxseries._core import jaxprs
from jaxseries._numbers.scan import scan
from jaxseries._taylor import recognition
from jaxseries._taylor.arithmetic import choose
from jaxseries._taylor.interpreter import at_zero, rule, run
from jaxseries._taylor.outline import Step
from jaxseries._taylor.rules.convergence import Loop
from jaxseries._taylor.tape import Program, record
from jaxseries._taylor.values import (
    Terms,
    Value,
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

# JAX's approximations are right to at least this many coefficients.
_TRUSTED = 5


@rule(*jaxprs.CALLS.keys() - {"custom_jvp_call"}, any_form=True)
def _(step: Step, *xs: Value) -> list[Value]:
    """Expands the body. A `custom_vjp` has no rule that could be used instead."""
    f = recognition.unrecognized(step.eqn)
    if f and f.refusal:
        raise NotImplementedError(f"taylor: JAX's {f.name} {f.refusal}")
    if f and not f.exact and known(*xs) > _TRUSTED:
        raise NotImplementedError(
            f"taylor: f takes a derivative of JAX's {f.name}, or calls it in an unknown way, and "
            "its body is only an approximation. Take derivatives outside taylor, or ask for at "
            f"most {_TRUSTED} coefficients."
        )
    call: Callable[..., list[Value]] = functools.partial(
        run, jaxprs.callee(step.eqn), live=step.live
    )
    if step.name == "remat2" and not tape():
        call = jax.checkpoint(call, policy=step.params["policy"])
    try:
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


@rule("while")
def _(step: Step, *xs: Value) -> list[Value]:
    loop, n = Loop.of(step, xs), known(*xs)

    def body(carry: list[Value]) -> list[Value]:
        return run(loop.body, *loop.consts, *carry)

    def advance(carry: list[Value]) -> list[Value]:
        return _widen(body(carry), lengths, n)

    def test(carry: list[Value]) -> jax.Array:
        return run(loop.test, *map(first, (*loop.test_consts, *carry)))[0]

    def unless_finished(carry: list[Value]) -> list[Value]:
        new, going = advance(carry), test(carry)
        if not going.ndim:
            return new
        # Under vmap the test is batched, on the leading axes: finished rows keep their values.
        return jax.tree.map(
            lambda a, b: jnp.where(lax.expand_dims(going, range(going.ndim, a.ndim)), a, b),
            new,
            carry,
        )

    lengths = _carry_lengths(body, loop.start, n)
    start = _widen(loop.start, lengths, n)
    end = lax.while_loop(lambda carry: jnp.any(test(carry)), unless_finished, start)
    return loop.to_its_limit(advance, end, step.live, n)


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
    platforms = step.params.get("branches_platforms")
    if tape() and not platforms:
        return _cond_online(branches, index, xs)
    if tape() and None in platforms:  # Each branch is the same function, and this runs anywhere.
        return run(branches[platforms.index(None)], *xs)
    xs = tuple(map(packed, xs))
    results = [jax.eval_shape(functools.partial(run, branch), *xs) for branch in branches]
    lengths = [min(stored(*ys), n) for ys in zip(*results, strict=True)]
    widened = [
        lambda *xs, branch=branch: _widen(run(branch, *xs), lengths, n) for branch in branches
    ]
    return lax.switch(index, widened, *xs)

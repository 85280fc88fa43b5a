"""Rules for calls, loops and branches."""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import lax

from jaxseries._core import jaxprs
from jaxseries._numbers.scan import scan
from jaxseries._taylor import recognition
from jaxseries._taylor.interpreter import at_zero, rule, run
from jaxseries._taylor.outline import Step
from jaxseries._taylor.rules.convergence import Loop
from jaxseries._taylor.values import Value, coefficients, first, known, series, stored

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
    if step.name == "remat2":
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


@rule("scan")
def _(step: Step, *xs: Value) -> list[Value]:
    loop, n = jaxprs.Scan.of(step.eqn, xs), known(*xs)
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


@rule("cond")
def _(step: Step, index: Value, *xs: Value) -> list[Value]:
    branches, n = step.params["branches"], known(*xs)
    results = [jax.eval_shape(functools.partial(run, branch), *xs) for branch in branches]
    lengths = [min(stored(*ys), n) for ys in zip(*results, strict=True)]
    widened = [
        lambda *xs, branch=branch: _widen(run(branch, *xs), lengths, n) for branch in branches
    ]
    return lax.switch(index, widened, *xs)

"""Rules for calls, loops and branches."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import JaxprEqn, Literal

from jaxseries._core import jaxprs
from jaxseries._numbers.scan import scan
from jaxseries._taylor.elementwise import sinc
from jaxseries._taylor.interpreter import (
    Value,
    coefficients,
    first,
    known,
    rule,
    run,
    series,
    stored,
)


def _fingerprint(jaxpr: Any) -> tuple[list[str], set[str]]:
    """Returns the steps and the constants of an elementwise function, whatever its shape."""
    eqns = list(jaxprs.equations(jaxpr))
    steps = [e.primitive.name for e in eqns if e.primitive.name != "broadcast_in_dim"]
    return steps, {str(v.val) for e in eqns for v in e.invars if isinstance(v, Literal)}


def _is_sinc(eqn: JaxprEqn) -> bool:
    """Says whether a call computes just what `jnp.sinc` does."""
    if eqn.params.get("name") != "sinc" or len(eqn.invars) != 1:
        return False
    (x,) = jaxprs.types(eqn.invars)
    own = jax.make_jaxpr(jnp.sinc)(jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type))
    return _fingerprint(jaxprs.callee(eqn)) == _fingerprint(jaxprs.callee(own.eqns[0]))


@rule(*jaxprs.CALLS.keys() - {"custom_jvp_call"})
def _(eqn: JaxprEqn, *xs: Value) -> list[Value]:
    """Expands the body. A `custom_vjp` has no rule that could be used instead."""
    if _is_sinc(eqn):
        return [sinc(*xs)]
    call: Callable[..., list[Value]] = functools.partial(run, jaxprs.callee(eqn))
    if eqn.primitive.name == "remat2":
        call = jax.checkpoint(call, policy=eqn.params["policy"])
    return call(*xs)


def _widen(xs: Sequence[Value], lengths: Sequence[int], n: int) -> list[Value]:
    """Gives each value a stored length, where 1 means a plain array."""
    return [
        x if m == 1 else series(coefficients(x, m), n) for x, m in zip(xs, lengths, strict=True)
    ]


def _carry_lengths(
    step: Callable[..., Sequence[Value]], carry: Sequence[Value], n: int
) -> list[int]:
    """Returns stored lengths that a step does not outgrow. One that grows twice goes to n."""
    lengths = [stored(x) for x in carry]
    while True:
        out = jax.eval_shape(lambda m=tuple(lengths): step(_widen(carry, m, n)))
        grown = [
            old if stored(y) <= old else stored(y) if old == 1 else n
            for old, y in zip(lengths, out, strict=True)
        ]
        if grown == lengths:
            return lengths
        lengths = grown


@rule("scan")
def _(eqn: JaxprEqn, *xs: Value) -> list[Value]:
    loop, n = jaxprs.Scan.of(eqn, xs), known(*xs)
    count = len(loop.carry)

    def body(carry: list[Value], inputs: list[Value]) -> list[Value]:
        return run(loop.body, *loop.consts, *carry, *inputs)

    def step(carry: list[Value], inputs: list[Value]) -> tuple[list[Value], list[Value]]:
        out = body(carry, inputs)
        return _widen(out[:count], lengths, n), out[count:]

    def trial(carry: list[Value]) -> list[Value]:
        return body(carry, jax.tree.map(lambda x: jnp.zeros_like(x, shape=x.shape[1:]), loop.xs))[
            :count
        ]

    lengths = _carry_lengths(trial, loop.carry, n)
    carry, ys = scan(step, _widen(loop.carry, lengths, n), loop.xs, **loop.options)
    return [*carry, *ys]


@rule("while")
def _(eqn: JaxprEqn, *xs: Value) -> list[Value]:
    p, n = eqn.params, known(*xs)
    middle = p["cond_nconsts"] + p["body_nconsts"]
    test_consts, consts, carry = (
        xs[: p["cond_nconsts"]],
        xs[p["cond_nconsts"] : middle],
        xs[middle:],
    )

    def test(carry: list[Value]) -> Any:
        return run(p["cond_jaxpr"], *map(first, (*test_consts, *carry)))[0]

    def body(carry: list[Value]) -> list[Value]:
        return run(p["body_jaxpr"], *consts, *carry)

    def step(carry: list[Value]) -> list[Value]:
        new, going = _widen(body(carry), lengths, n), test(carry)
        if not going.ndim:
            return new
        # Under vmap the test is batched, on the leading axes: finished rows keep their values.
        return jax.tree.map(
            lambda a, b: jnp.where(lax.expand_dims(going, range(going.ndim, a.ndim)), a, b),
            new,
            carry,
        )

    lengths = _carry_lengths(body, carry, n)
    return lax.while_loop(lambda carry: jnp.any(test(carry)), step, _widen(carry, lengths, n))


@rule("cond")
def _(eqn: JaxprEqn, index: Value, *xs: Value) -> list[Value]:
    branches, n = eqn.params["branches"], known(*xs)
    results = [jax.eval_shape(functools.partial(run, branch), *xs) for branch in branches]
    lengths = [stored(*ys) for ys in zip(*results, strict=True)]
    widened = [
        lambda *xs, branch=branch: _widen(run(branch, *xs), lengths, n) for branch in branches
    ]
    return lax.switch(index, widened, *xs)

"""Runs a jaxpr again when a primitive that holds it is lowered.

Arrays have no sharding in their types there, so its calls and loops must be traced anew.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn

from jaxseries._core import jaxprs
from jaxseries._numbers.arrays import select
from jaxseries._numbers.scan import scan
from jaxseries._numbers.wide import Wide, each

# They change nothing but a type.
_MARKS = """
    copy device_put name pvary reshard series_guard series_guard_derivative sharding_constraint
    stop_gradient
"""
# Gets the operands of a loop or a branch, and returns what gives its carry one form.
Carried = Callable[[Sequence[Any]], Callable[[Sequence[Any]], list[Any]]]


def bind(eqn: JaxprEqn, operands: Sequence[Any], **changes: Any) -> list[Any]:
    """Applies an equation's primitive, with no sharding."""
    changes |= dict.fromkeys(eqn.params.keys() & {"sharding", "out_sharding"})
    params = eqn.primitive.get_bind_params(eqn.params | changes)
    out = eqn.primitive.bind(*operands, **params)
    return list(out) if eqn.primitive.multiple_results else [out]


def linear_solver(eqn: JaxprEqn, xs: Sequence[Any]) -> tuple[Any, ...]:
    """Returns the jaxpr that a `custom_linear_solve` runs, and then its operands."""
    lengths = eqn.params["const_lengths"]
    start = lengths.matvec + lengths.vecmat
    return eqn.params["jaxprs"].solve, *xs[start : start + lengths.solve], *xs[sum(lengths) :]


def run(apply: jaxprs.Handler, carried: Carried, jaxpr: Any, *operands: Any) -> list[Any]:
    """Runs a jaxpr, with `apply` for each primitive that is not a call or control flow."""
    inner = functools.partial(run, apply, carried)

    def handle(eqn: JaxprEqn, xs: list[Any]) -> Sequence[Any]:
        name = eqn.primitive.name
        if name in _MARKS.split():
            return xs[: len(eqn.outvars)]
        if name in jaxprs.CALLS:
            return inner(jaxprs.callee(eqn), *xs)
        if name == "check":
            return []
        xs = [
            x if isinstance(x, Wide) or jaxprs.is_key(x) else jnp.asarray(x, v.dtype)
            for x, v in zip(xs, jaxprs.types(eqn.invars), strict=True)
        ]
        return _CONTROL[name](inner, carried(xs), eqn, xs) if name in _CONTROL else apply(eqn, xs)

    return jaxprs.interpret(jaxpr, operands, handle)


def untyped(jaxpr: Any) -> Any:
    """Returns the jaxpr with no sharding in its types, and no calls."""

    def apply(eqn: JaxprEqn, xs: list[Any]) -> Sequence[Any]:
        solves = eqn.primitive.name == "custom_linear_solve"
        return plain(*linear_solver(eqn, xs)) if solves else bind(eqn, xs)

    plain = functools.partial(run, apply, lambda _: list)
    likes = (jax.ShapeDtypeStruct(v.shape, v.dtype) for v in jaxpr.in_avals)
    return jax.make_jaxpr(functools.partial(plain, jaxpr))(*likes)


def _scan(run: Any, carried: Any, eqn: JaxprEqn, xs: list[Any]) -> list[Any]:
    loop = jaxprs.Scan.of(eqn, xs)

    def step(carry: list[Any], inputs: list[Any]) -> tuple[list[Any], list[Any]]:
        out = run(loop.body, *loop.consts, *carry, *inputs)
        return carried(out[: len(carry)]), out[len(carry) :]

    carry, ys = scan(step, carried(loop.carry), loop.xs, **loop.options)
    return [*carry, *ys]


def _while(run: Any, carried: Any, eqn: JaxprEqn, xs: list[Any]) -> list[Any]:
    p = eqn.params
    i, j = p["cond_nconsts"], p["cond_nconsts"] + p["body_nconsts"]

    def test(carry: list[Any]) -> Array:
        return run(p["cond_jaxpr"], *xs[:i], *carry)[0]

    def step(carry: list[Any]) -> list[Any]:
        new, going = carried(run(p["body_jaxpr"], *xs[i:j], *carry)), test(carry)
        if not jnp.ndim(going):
            return new
        # Under vmap the test is batched, on the leading axes: finished rows keep their values.
        return each(
            lambda a, b: select(lax.expand_dims(going, range(going.ndim, a.ndim)), a, b), new, carry
        )

    return lax.while_loop(lambda carry: test(carry).any(), step, carried(xs[j:]))


def _cond(run: Any, carried: Any, eqn: JaxprEqn, xs: list[Any]) -> list[Any]:
    branches = [lambda b=b: carried(run(b, *xs[1:])) for b in eqn.params["branches"]]
    return jaxprs.switch(eqn, xs[0], branches)


_CONTROL = {"scan": _scan, "while": _while, "cond": _cond}

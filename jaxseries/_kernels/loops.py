"""Loops and calls, in forms that are quick to trace and to compile."""

from collections.abc import Callable
from typing import TypeVar

import jax
from jax import Array, lax

from jaxseries._jax.hints import without_hoisting
from jaxseries._kernels.plan.settings import Plan
from jaxseries._kernels.slices import Index

State = TypeVar("State")
Result = TypeVar("Result")


def loop(first: Index, last: Index, body: Callable[..., State], state: State) -> State:
    """Is `lax.fori_loop`, but puts no loop around a single step, and is quicker to trace."""
    if isinstance(first, int) and isinstance(last, int) and last == first + 1:
        return body(first, state)
    start = lax.full((), first, int), state
    return lax.while_loop(lambda s: s[0] < last, lambda s: (s[0] + 1, body(*s)), start)[1]


def once_if(wanted: Array, f: Callable[[State], State], state: State) -> State:
    """Returns f(state) if wanted, or else the state. Unlike a branch, this copies nothing."""
    repeat = without_hoisting(lax.while_loop)
    return repeat(lambda s: s[0], lambda s: (~s[0], f(s[1])), (wanted, state))[1]


def seldom_repeated(
    wanted: Callable[[State], Array], f: Callable[[State], State], state: State
) -> State:
    """Is `lax.while_loop`, with less to compile, for a loop that mostly takes one step."""
    with jax.named_scope("at_least_once"):  # For whoever counts the steps of a compiled program.
        return without_hoisting(lax.while_loop)(wanted, f, state)


def shared(f: Callable[..., Result], plan: Plan, *static: str) -> Callable[..., Result]:
    """Jits f, so that XLA optimizes it once for all its calls with equal shapes, if it can."""
    inline = jax.Inline.XLA_LATE if plan.device.shares_calls else False
    return jax.jit(f, static_argnames=static, inline=inline)

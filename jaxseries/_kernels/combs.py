"""Finds the exact zeros that a comb of taps leaves in a recurrence's solution."""

import jax.numpy as jnp
from jax import Array, lax

from jaxseries._kernels.loops import loop, reduce_last, take
from jaxseries._kernels.plan import Plan
from jaxseries._numbers.arrays import window


def period(offsets: Array, known: Array, plan: Plan) -> Array:
    """Returns the greatest common divisor of `known` and the offsets, none of which is negative.

    Each step takes a remainder, as Euclid's does, and at least halves the divisor.
    """
    top = jnp.iinfo(offsets.dtype).max

    def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
        divisor, _ = state
        # With no divisor yet, this takes the least offset.
        modulus = jnp.where(divisor > 0, divisor, top)
        rest = lax.rem(offsets, modulus)
        rest = lax.min(rest, modulus - rest)
        least = top - reduce_last(jnp.where(rest > 0, top - rest, 0), lax.max)
        return jnp.where(least < top, least, divisor), (least > 1) & (least < top)

    start = known, known != 1
    if plan.waits:
        return loop(0, 32, lambda _, state: step(state), start)[0]
    return lax.while_loop(lambda state: state[1], step, start)[0]


def unreached(taps: Array, rhs: Array, plan: Plan) -> Array:
    """Marks where y is zero, as no multiple of the taps' period leads there from a term of rhs."""
    n, lags = len(rhs), lax.iota(jnp.int32, taps.shape[-1])
    stride = period(jnp.where((taps != 0).any(0), lags, 0), jnp.int32(0), plan)

    def spread(state: tuple[Array, Array]) -> tuple[Array, Array]:
        stride, dead = state
        earlier = take(~window(~dead, -n, 2 * n), n - stride, n)
        return jnp.minimum(2 * stride, n), dead & earlier

    start = jnp.where(stride > 1, stride, n), (rhs == 0) & (stride != 1)
    if plan.waits:
        return loop(0, n.bit_length(), lambda _, state: spread(state), start)[1]
    return lax.while_loop(lambda state: state[0] < n, spread, start)[1]

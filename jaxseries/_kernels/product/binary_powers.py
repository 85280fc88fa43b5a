"""Whole powers by repeated squaring, for anything that has a product."""

import functools
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxseries._jax.hints import without_hoisting
from jaxseries._numbers.arrays import select

Base = TypeVar("Base")


def fixed_power(x: Base, exponent: int, times: Callable[[Base, Base], Base]) -> Base:
    """Returns x^exponent as straight-line code, from the top bit down. 0 acts like 1."""
    y = x
    for bit in reversed(range(exponent.bit_length() - 1)):
        y = times(y, y)
        y = times(y, x) if exponent >> bit & 1 else y
    return y


def traced_power(x: Base, exponent: Array, times: Callable[[Base, Base], Base]) -> Base:
    """Is `fixed_power` with an int32 exponent for each row of a pytree.

    It is a loop with one product in it, which takes as many steps as it needs.
    """

    def choose(condition: Array, a: Base, b: Base) -> Base:
        return jax.tree.map(functools.partial(jnp.where, condition[..., None]), a, b)

    def step(state: tuple[Base, Array]) -> tuple[Base, Array]:
        y, left = state  # Twice the bits that are left, plus 1 if a factor x is owed.
        owed = left & 1
        product = times(y, choose(owed == 1, x, y))
        following = left - 2 + (owed | (exponent >> abs((left >> 1) - 1)) & 1)
        return choose(left > 0, product, y) if left.ndim else product, following

    start = x, 62 - 2 * lax.clz(exponent)
    return without_hoisting(lax.while_loop)(lambda s: (s[1] > 0).any(), step, start)[0]


def drift_correction(first: Array, lead: Array, k: Array | float) -> Array:
    """Returns the factor that takes the rounding out of `first`, a product that should be lead^k.

    Each squaring would double the error in a constant term. Any other error reaches term j at most
    j times.
    """
    ratio = jnp.abs(lead.real) ** k / jnp.abs(first.real)
    drift, eps = jnp.abs(ratio - 1), jnp.finfo(lead.dtype).eps
    return select((lead.imag == 0) & (drift > 4 * eps) & (drift < 0.5), ratio, 1)

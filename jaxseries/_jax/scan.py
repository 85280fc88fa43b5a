"""`lax.scan`, unrolled under `jax_scan3`, whose scan has no reverse mode and can lose its carry."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from jaxseries._jax.types import PyTree

Carry = TypeVar("Carry")


def scan(
    f: Callable[[Carry, PyTree], tuple[Carry, PyTree]],
    carry: Carry,
    xs: PyTree = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
) -> tuple[Carry, PyTree]:
    """Takes and returns what `lax.scan` does."""
    if not jax.config.values.get("jax_scan3"):
        return lax.scan(f, carry, xs, length, reverse, unroll)
    count = len(jax.tree.leaves(xs)[0]) if length is None else length
    if not count:
        return carry, jax.vmap(lambda x: f(carry, x)[1], axis_size=0)(xs)
    ys = [None] * count
    for i in range(count)[:: -1 if reverse else 1]:
        carry, ys[i] = f(carry, jax.tree.map(lambda x, i=i: x[i], xs))
    return carry, jax.tree.map(lambda *rows: jnp.stack(rows), *ys)

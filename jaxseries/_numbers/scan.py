"""`lax.scan`, unrolled under `jax_scan3`, whose scan has no reverse mode and can lose its carry."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax


def scan(f: Any, carry: Any, xs: Any = None, length: int | None = None, **options: Any) -> Any:
    """Takes and returns what `lax.scan` does."""
    if not jax.config.values.get("jax_scan3"):
        return lax.scan(f, carry, xs, length, **options)
    count = len(jax.tree.leaves(xs)[0]) if length is None else length
    if not count:
        return carry, jax.vmap(lambda x: f(carry, x)[1], axis_size=0)(xs)
    ys = [None] * count
    for i in range(count)[:: -1 if options.get("reverse") else 1]:
        carry, ys[i] = f(carry, jax.tree.map(lambda x, i=i: x[i], xs))
    return carry, jax.tree.map(lambda *rows: jnp.stack(rows), *ys)

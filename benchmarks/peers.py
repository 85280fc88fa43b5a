"""Other ways to compute the same series."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import jet

from benchmarks.timing import Task

try:
    import flint
except ImportError:
    flint = None

_FLINT = {
    "mul": lambda x, y: x * y,
    "inv": lambda x: 1 / x,
    "div": lambda x, y: x / y,
    "pow": lambda x: x**1.7,
    "arctan": lambda x: x.atan(),
    "compose": lambda f, g: f(g),
    "revert": lambda f: f.reversion(),
}


def flint_tasks(name: str, *xs: np.ndarray) -> list[Task]:
    """Returns the task for python-flint's `arb_series` at 53 bits, or none if it is missing."""
    if flint is None:
        return []
    flint.ctx.prec, flint.ctx.cap = 53, len(xs[0])
    series = [flint.arb_series(x.tolist(), prec=len(x)) for x in xs]
    f = _FLINT.get(name, lambda x: getattr(x, name)())
    return [lambda: f(*series) and None]


def by_jet(f: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    """Returns f on series by `jax.experimental.jet`. It takes and returns what `js.taylor` does."""

    def series(*xs: jax.Array) -> jax.Array:
        n = xs[0].shape[-1]
        factorials = [float(math.factorial(k)) for k in range(n)]
        terms = [[x[..., k] * factorials[k] for k in range(1, n)] for x in xs]
        first, rest = jet.jet(f, [x[..., 0] for x in xs], terms)
        return jnp.stack([y / c for y, c in zip([first, *rest], factorials, strict=True)], -1)

    return series


def divide_by_scan(a: jax.Array, b: jax.Array) -> jax.Array:
    """Returns a / b for one row, one coefficient per step."""

    def step(recent: jax.Array, a_k: jax.Array) -> tuple[jax.Array, jax.Array]:
        y = (a_k - jnp.dot(b[1:], recent, precision="highest")) / b[0]
        return jnp.concatenate([y[None], recent[:-1]]), y

    return jax.lax.scan(step, jnp.zeros_like(b[1:]), a)[1]

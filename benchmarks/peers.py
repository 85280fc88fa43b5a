"""Other ways to compute the same series."""

import ctypes
import pathlib
import subprocess
import tempfile
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import jet

from benchmarks.timing import Task, assert_same

_FLINT = {
    "mul": lambda x, y: x * y,
    "inv": lambda x: 1 / x,
    "div": lambda x, y: x / y,
    "pow": lambda x: x**1.7,
    "arctan": lambda x: x.atan(),
    "compose": lambda f, g: f(g),
    "revert": lambda f: f.reversion(),
}


def by_flint(name: str, xs: Sequence[np.ndarray], ours: Task) -> Task:
    """Returns the task for python-flint's `arb_series` at 53 bits, checked against ours."""
    import flint  # Only needed here.

    flint.ctx.prec, flint.ctx.cap = 53, len(xs[0])
    series = [flint.arb_series(x.tolist(), prec=len(x)) for x in xs]
    f = _FLINT.get(name, lambda x: getattr(x, name)())
    assert_same(ours(), [float(c.mid()) for c in f(*series).coeffs()])
    return lambda: f(*series) and None


def by_c(name: str, xs: Sequence[np.ndarray]) -> Task:
    """Returns the task for the recurrence in `recurrences.c`, compiled for this length and CPU."""
    rows, n = xs[0].shape
    source, out = pathlib.Path(__file__).with_name("recurrences.c"), np.empty_like(xs[0])
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/recurrences.so"
        flags = "-O3", "-march=native", "-shared", "-fPIC", f"-DN={n}"
        subprocess.run(["cc", *flags, source, "-o", library, "-lm"], check=True)
        f = getattr(ctypes.CDLL(library), f"series_{name}")

    def task() -> np.ndarray:
        f(*(ctypes.c_void_p(x.ctypes.data) for x in (out, *xs)), ctypes.c_long(rows))
        return out

    return task


def by_jet(f: Callable[..., jax.Array]) -> Callable[..., list[jax.Array]]:
    """Returns f on series by `jax.experimental.jet`, each a list of one array for each order."""

    def series(*xs: Sequence[jax.Array]) -> list[jax.Array]:
        first, rest = jet.jet(f, [x[0] for x in xs], [x[1:] for x in xs], factorial_scaled=False)
        return [first, *rest]

    return series


def divide_by_scan(a: jax.Array, b: jax.Array) -> jax.Array:
    """Returns a / b for one row, one coefficient per step."""

    def step(recent: jax.Array, a_k: jax.Array) -> tuple[jax.Array, jax.Array]:
        y = (a_k - jnp.dot(b[1:], recent, precision="highest")) / b[0]
        return jnp.concatenate([y[None], recent[:-1]]), y

    return jax.lax.scan(step, jnp.zeros_like(b[1:]), a)[1]

"""Lets `jax.debug_nans` see the result of a long computation, and not the steps on the way."""

from collections.abc import Callable

import jax
from jax import Array

from jaxseries._jax.staging import is_eager
from jaxseries._jax.upgrades import recomputed


def as_one_step(compute: Callable[[], list[Array]]) -> list[Array]:
    """Returns `compute()`, whose steps may be NaN for valid input, as spare terms are.

    What the derivative of a `jit` saves for its backward pass is a result too. So there the steps
    are computed again instead.
    """
    if not (jax.config.jax_debug_nans or jax.config.jax_debug_infs):
        return compute()
    with jax.debug_nans(False), jax.debug_infs(False):
        ys = compute() if is_eager() else recomputed(compute)()
    return [y * 1 for y in ys]  # A step that JAX does watch.

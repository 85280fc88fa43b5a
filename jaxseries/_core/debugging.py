"""Lets `jax.debug_nans` see the result of a long computation, and not the steps on the way."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from jaxseries._core.eager import is_eager
from jaxseries._core.upgrades import recomputed

Wrapper = Callable[[Callable[..., Any]], Callable[..., Any]]


def as_one_step(compute: Callable[[Wrapper], list[Array]]) -> list[Array]:
    """Returns `compute(saving)`, whose steps may be NaN for valid input, as spare terms are.

    What the derivative of a `jit` saves for its backward pass is a result too. So `compute` wraps
    a function with NaNs inside in `saving`, which then has it computed again instead.
    """
    if not (jax.config.jax_debug_nans or jax.config.jax_debug_infs):
        return compute(lambda f: f)
    with jax.debug_nans(False), jax.debug_infs(False):
        ys = compute((lambda f: f) if is_eager() else recomputed)
    return [y * 1 for y in ys]  # A step that JAX does watch.

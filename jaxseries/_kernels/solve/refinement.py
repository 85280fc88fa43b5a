"""Iterative refinement: improves a solution until it passes its test, or the tries run out."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxseries._kernels.loops import seldom_repeated
from jaxseries._kernels.plan.settings import Plan


class Attempt(NamedTuple):
    """A solution of one row's recurrence that has been tested.

    Attributes:
      y: the solution.
      remainder: what the next try starts from: the residual of y, or the correction for that.
      passed: whether y may be handed out.
    """

    y: Array
    remainder: Array
    passed: Array


def refined(
    improve: Callable[[Attempt, Array], Attempt], y: Array, remainder: Array, plan: Plan
) -> Attempt:
    """Returns the first attempt that passes, or else the last one.

    `improve` gets the attempt before, and how many tries there have been.
    """

    def goes_on(state: tuple[Array, Attempt]) -> Array:
        tries, attempt = state
        return ~attempt.passed & (tries < plan.parallel.tries)

    def step(state: tuple[Array, Attempt]) -> tuple[Array, Attempt]:
        tries, attempt = state
        return tries + 1, improve(attempt, tries)

    start = jnp.zeros((), np.int32), Attempt(y, remainder, jnp.array(False))
    return seldom_repeated(goes_on, step, start)[1]

"""Hints to XLA's compiler. Only the speed and the compile time depend on them, and no result."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


@functools.cache
def without_hoisting(f: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Returns f, with a hint that XLA should leave each step of its loops inside them.

    A step that XLA moves out is one more kernel to compile, and runs even if the loop does not.
    """

    @functools.wraps(f)
    def hinted(*xs: Arguments.args, **options: Arguments.kwargs) -> Result:
        with set_xla_metadata(_xla_disable_loop_instr_hoisting=True):
            return f(*xs, **options)

    return hinted


def in_its_own_kernel(f: Callable[[], Result], always: Array) -> Result:
    """Returns f(), from a branch of its own. `always` is true, but XLA must not know that.

    On a CPU, XLA makes one kernel of a loop only if each of its parts has few operations or only
    small arrays. So many small operations are kept apart from a few on large arrays.
    """
    zeros = functools.partial(jax.tree.map, jnp.zeros_like, jax.eval_shape(f))
    return lax.cond(always, f, zeros)

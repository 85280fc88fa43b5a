"""A step that an op takes only if some batch row needs it.

Written in the op, its branch would run on both sides under `vmap`, and make all the devices of a
sharded batch agree on it. As a kernel it sees the whole batch, and each device decides alone.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._kernels.plan import Plan
from jaxseries._kernels.primitives import define
from jaxseries._numbers.arrays import broadcast_batches


def if_any(
    rows: Array,
    step: Callable[..., Array],
    *xs: Array,
    n: int,
    dtype: Any,
    method: str,
    **options: Any,
) -> Array:
    """Returns `step(*xs, method=method, **options)`, which has n entries of this dtype in each row.

    If none of the `rows` is marked, it may return zeros. It has no derivative.
    """
    static = {"step": step, "options": tuple(options.items()), "dtype": np.dtype(dtype)}
    return rare_p.bind(*broadcast_batches(*xs, rows), n=n, method=method, **static)


def branch(
    *operands: Array,
    step: Callable[..., Array],
    options: Any,
    n: int,
    dtype: np.dtype,
    method: str,
    plan: Plan | None = None,
) -> Array:
    """Is the kernel of `if_any`. The marks of the rows are its last operand."""
    *xs, rows = operands
    run = functools.partial(step, *xs, method=method, **dict(options))
    if plan and plan.forbids_branches(method):
        return run()
    blank = jnp.zeros((*rows.shape[:-1], n), dtype)
    return lax.cond(rows.any(), run, lambda: blank)


def _result_type(x: Any, *_: Any, n: int, dtype: np.dtype, **__: Any) -> Any:
    return x.update(shape=(*x.shape[:-1], n), dtype=dtype, weak_type=False)


rare_p = define("series_rare", branch, lambda *_: True, _result_type)

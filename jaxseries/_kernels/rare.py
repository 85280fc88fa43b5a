"""A step that an op takes only if some batch row needs it.

Written in the op, its branch would run on both sides under `vmap`, and make all the devices of a
sharded batch agree on it. As a kernel it sees the whole batch, and each device decides alone.
"""

import functools
from collections.abc import Callable, Hashable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import ShapedArray
from jax.typing import DTypeLike

from jaxseries._jax.batches import broadcast_batches
from jaxseries._kernels.kernel import define_kernel


def if_any(
    rows: Array,
    step: Callable[..., Array],
    *xs: Array,
    n: int,
    dtype: DTypeLike,
    method: str,
    **options: Hashable,
) -> Array:
    """Returns `step(*xs, method=method, **options)`, which has n entries of this dtype in each row.

    If none of the `rows` is marked, it may return zeros. It has no derivative.
    """
    static = {"step": step, "options": tuple(options.items()), "dtype": np.dtype(dtype)}
    return rare_p.bind(*broadcast_batches(*xs, rows), n=n, method=method, **static)


def branch(
    *operands: Array,
    step: Callable[..., Array],
    options: tuple[tuple[str, Hashable], ...],
    n: int,
    dtype: np.dtype,
    method: str,
    **_: object,
) -> Array:
    """Is the kernel of `if_any`. The marks of the rows are its last operand."""
    *xs, rows = operands
    run = functools.partial(step, *xs, method=method, **dict(options))
    blank = jnp.zeros((*rows.shape[:-1], n), dtype)
    return lax.cond(rows.any(), run, lambda: blank)


def _result_type(
    x: ShapedArray, *_: ShapedArray, n: int, dtype: np.dtype, **__: object
) -> ShapedArray:
    return x.update(shape=(*x.shape[:-1], n), dtype=dtype, weak_type=False)


rare_p = define_kernel("series_rare", branch, lambda *_: True, _result_type)

"""Runs a kernel on the rows of a batch: one at a time, a group at a time, or all side by side."""

import math
from collections.abc import Callable, Hashable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxseries._jax.hints import without_hoisting
from jaxseries._jax.types import PyTree, Shape
from jaxseries._kernels.loops import loop, shared
from jaxseries._kernels.plan.settings import Plan
from jaxseries._kernels.slices import Index, put, take
from jaxseries._numbers.lengths import ceil_div, previous_power_of_two


def has_rows(batch: Shape, rows: int) -> bool:
    """Says whether a batch has at least this many rows. One of symbolic size counts as large."""
    count = math.prod(batch)
    return jax.export.is_symbolic_dim(count) or count >= rows


def each_row(
    kernel: Callable[..., PyTree],
    batch: Shape,
    rows: PyTree,
    *common: Array | None,
    plan: Plan,
    **static: Hashable,
) -> PyTree:
    """Returns `kernel(row, *common, plan=plan, **static)` for each batch row of a pytree."""
    kernel = without_hoisting(kernel) if plan.device.cheap_loops else kernel

    def one_row(row: PyTree) -> PyTree:
        return shared(kernel, plan, "plan", *static)(row, *common, plan=plan, **static)

    if not plan.device.rows_in_turn:
        vectorized: Callable[[PyTree], PyTree] = one_row
        for _ in batch:
            vectorized = jax.vmap(vectorized)
        return vectorized(rows)
    count = math.prod(batch)
    outer = () if count == 1 else (count,)
    rows = jax.tree.map(lambda x: lax.reshape(x, (*outer, *x.shape[len(batch) :])), rows)
    out = lax.map(one_row, rows) if outer else one_row(rows)
    return jax.tree.map(lambda y: lax.reshape(y, (*batch, *y.shape[len(outer) :])), out)


def in_lanes(f: Callable[[PyTree], Array], rows: PyTree, n: int, plan: Plan) -> Array:
    """Applies f to as many short rows of a pytree at a time as fit in the cache.

    f gets a batch or a single row, and gives n coefficients for each row.
    """
    batch = jax.tree.leaves(rows)[0].shape[:-1]
    count = math.prod(batch)
    if not plan.device.rows_in_turn or jax.export.is_symbolic_dim(count):
        return f(rows)
    lanes = max(plan.short.min_lanes, previous_power_of_two(plan.short.lane_entries / n))
    size = min(lanes, count) if fills_lanes(batch, plan) else 1
    return in_groups(f, batch, rows, size, n)


def in_groups(f: Callable[[PyTree], Array], batch: Shape, rows: PyTree, size: int, n: int) -> Array:
    """Applies f, which gives n coefficients for each row, to `size` rows of a pytree at a time.

    If `size` is 1, f gets the row with no batch axis.
    """
    count, dtype = math.prod(batch), jax.tree.leaves(rows)[0].dtype
    rows = jax.tree.map(lambda v: v.reshape(count, *v.shape[len(batch) :]), rows)

    def group(i: Index, out: Array) -> Array:
        # The last group may overlap the one before, which saves compiling a shorter one.
        start = jnp.minimum(i * size, count - size)
        part = jax.tree.map(lambda v: take(v, start, size, 0), rows)
        y = f(part) if size > 1 else f(jax.tree.map(lambda v: v[0], part))[None]
        return put(out, y, start, 0)

    out = loop(0, ceil_div(count, size), group, jnp.zeros((count, n), dtype))
    return out.reshape(*batch, n)


def fills_lanes(batch: Shape, plan: Plan) -> bool:
    """Says whether a batch has enough rows to run them side by side."""
    return has_rows(batch, plan.short.many_rows // 16)

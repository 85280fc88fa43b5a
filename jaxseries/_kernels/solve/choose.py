"""Solves an equation by the best algorithm for its lengths."""

import functools
import math

import jax
import jax.numpy as jnp
from jax import Array

from jaxseries._jax.types import Shape
from jaxseries._kernels.division import divided
from jaxseries._kernels.plan.settings import Plan
from jaxseries._kernels.rows import each_row, in_groups
from jaxseries._kernels.solve import forward, parallel, semirelaxed, stepwise, valleys
from jaxseries._kernels.solve.equation import Equation, Extent, Recurrence
from jaxseries._kernels.sums.tiles import skips_chunks
from jaxseries._numbers.arrays import degrees, fit
from jaxseries._numbers.lengths import ceil_div, round_up


def solve(e: Equation, n: int, method: str, plan: Plan) -> Array:
    """Returns n coefficients of the solution, with care for terms that underflow before a climb."""
    plainly = functools.partial(solve_once, n=n, method=method, plan=plan)
    if not valleys.can_matter(e.x.shape[-1], method):
        return plainly(e)
    return valleys.solve(plainly, e, n, plan)


def solve_once(e: Equation, n: int, method: str, plan: Plan) -> Array:
    """Returns n coefficients of the solution, from one run of its recurrence."""
    if stepwise.unrolls(e, n, plan):
        return stepwise.unrolled(e, n, plan)
    if e.x.shape[-1] == 1:  # No coefficient depends on another.
        rhs = e.formed(n).rhs
        return e.result(divided(rhs, e.lead() * degrees(rhs) if e.varying else e.lead(), plan))
    if stepwise.suits(e, n, plan):
        return stepwise.solve(e, n, plan)
    if plan.parallel.is_used:
        return parallel.solve(e, n, method, plan, safely=_long)
    return e.result(_long(e.formed(n), method, plan))


def _long(r: Recurrence, method: str, plan: Plan) -> Array:
    batch, (rows, taps), n = r.taps.shape[:-2], r.taps.shape[-2:], r.rhs.shape[-1]
    few_taps = taps <= 2 * plan.fft.max_direct_terms_for_auto
    if method == "auto" and (few_taps or n <= 2 * plan.fft.max_direct_length):
        method = "direct"
    extent = None
    if _is_padded(batch, n, plan):
        # With their true extent as an operand, div, exp and powers compile to the same kernel.
        extent = jnp.array([rows, taps])
        length = n if 8 * taps >= n and taps > plan.solve.near_lags else taps
        padded = jnp.pad(fit(r.taps, length), [(0, 0)] * len(batch) + [(0, 2 - rows), (0, 0)])
        r = Recurrence(padded, fit(r.diagonal, 2), r.rhs)
    elif method == "fft" and _suits_groups(batch, taps, plan):
        return _long_in_groups(r, plan)
    return each_row(_long_row, batch, r, extent, method=method, plan=plan.for_one_row(batch, n))


def _is_padded(batch: Shape, n: int, plan: Plan) -> bool:
    rows = math.prod(batch)
    small = jax.export.is_symbolic_dim(rows) or rows * n <= plan.solve.max_padded_entries
    return plan.device.shares_calls and n <= plan.solve.max_padded_length and small


def _all_lags_are_near(taps: int, plan: Plan) -> bool:
    """Says whether there are so few taps that all are summed directly, with no FFT."""
    return taps <= 2 * plan.solve.near_lags


def _suits_groups(batch: Shape, taps: int, plan: Plan) -> bool:
    """Says whether a CPU has enough rows for `_long_in_groups`, and few enough taps."""
    rows = math.prod(batch)
    if not plan.device.rows_in_turn or jax.export.is_symbolic_dim(rows):
        return False
    has_short_ffts = not _all_lags_are_near(taps, plan) and taps <= plan.solve.max_taps_in_groups
    return has_short_ffts and rows >= plan.solve.min_rows_per_group


def _long_in_groups(r: Recurrence, plan: Plan) -> Array:
    """Solves a few rows side by side with "fft", since a batch of short FFTs is quicker."""
    batch = r.rhs.shape[:-1]
    rows = math.prod(batch)
    # Leftover rows are spread over the groups, so that the last one repeats little work.
    groups = rows // plan.solve.min_rows_per_group
    size = ceil_div(rows, groups)
    plan = plan.with_rows_side_by_side().changed(
        solve={"near_lags": plan.solve.near_lags_in_groups}
    )

    def solve_group(group: Recurrence) -> Array:
        return each_row(_long_row, (size,), group, None, method="fft", plan=plan)

    return in_groups(solve_group, batch, r, size, r.rhs.shape[-1])


def _long_row(r: Recurrence, used: Array | None, method: str, plan: Plan) -> Array:
    extent = Extent(*(r.taps.shape if used is None else used))
    n, taps = len(r.rhs), r.taps.shape[-1]
    triangle = forward.triangle_for(n, taps, r.is_varying, plan)
    near = max(plan.solve.near_lags, plan.sums.tile if method == "direct" else 0)
    tile = round_up(taps if _all_lags_are_near(taps, plan) else min(near, taps), triangle)
    every_term = method == "direct" and not skips_chunks(taps - tile, n, n, plan)
    if taps <= tile or (every_term and plan.device.cheap_loops):
        return forward.solve(r, extent, triangle, plan)
    return semirelaxed.solve(r, extent, triangle, tile, method, plan)

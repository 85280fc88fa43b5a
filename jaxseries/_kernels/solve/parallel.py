"""Chooses among the solves for a device on which each step is a launch.

Forward substitution is safe, but takes a step for each triangle. `chunk_scan` and `newton` take far
fewer, but can be unstable. So their results are tested, and a row that fails is solved again.
"""

import functools
from collections.abc import Callable

from jax import Array, lax

from jaxseries._kernels.plan.settings import Plan
from jaxseries._kernels.rows import each_row
from jaxseries._kernels.solve import chunk_scan, forward, newton
from jaxseries._kernels.solve.equation import Equation, Extent, Recurrence
from jaxseries._kernels.solve.refinement import Attempt
from jaxseries._numbers.arrays import constant_term, select

SafeSolver = Callable[[Recurrence, str, Plan], Array]


def solve(e: Equation, n: int, method: str, plan: Plan, safely: SafeSolver) -> Array:
    """Returns n coefficients of the solution. `safely` solves a batch by substitution."""
    batch, taps, sizes = e.x.shape[:-1], e.x.shape[-1], plan.parallel
    row_plan = plan.for_one_row(batch, n)
    triangle = forward.triangle_for(n, taps, e.varying, row_plan)
    if n <= triangle * (sizes.max_blocks if triangle <= sizes.block else sizes.max_triangles):
        return e.result(each_row(_by_substitution, batch, e.formed(n), plan=row_plan))
    if method == "direct" and taps > sizes.max_taps_for_scan:  # Newton's iteration needs FFTs.
        return e.result(safely(e.formed(n), method, plan))

    rows = e.formed(n), constant_term(e.first)
    y, _, passed = each_row(_attempt, batch, rows, method=method, plan=row_plan)
    y = e.result(y)

    def again() -> Array:
        # Forming the recurrence anew saves keeping it in memory.
        return select(passed[..., None], y, e.result(safely(e.formed(n), method, plan)))

    return lax.cond(passed.all(), lambda: y, again)


def _triangle(r: Recurrence, plan: Plan) -> int:
    return forward.triangle_for(len(r.rhs), r.taps.shape[-1], r.is_varying, plan)


def _by_substitution(r: Recurrence, plan: Plan) -> Array:
    return forward.solve(r, Extent(*r.taps.shape), _triangle(r, plan), plan)


def _attempt(row: tuple[Recurrence, Array], method: str, plan: Plan) -> Attempt:
    r, constant = row
    if r.taps.shape[-1] <= plan.parallel.max_taps_for_scan:
        return chunk_scan.solve(r, plan)
    start = max(_triangle(r, plan), plan.parallel.min_start)
    return newton.solve(
        r, constant, start, functools.partial(_by_substitution, plan=plan), method, plan
    )

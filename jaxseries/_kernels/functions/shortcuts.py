"""Lets a GPU solve many short rows in a few launches, if none of them needs a remedy.

The recurrence of a short row is one launch of straight-line code. The care around it, in the other
files of this folder, would be some dozens, even when it has nothing to do. So each function below
solves the bare equation of a kernel, and marks the rows for which that may not be enough. If any
row is marked, the whole kernel runs after all.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxseries._kernels.division import divided
from jaxseries._kernels.functions import exponential, leveling, reruns, stability
from jaxseries._kernels.plan.settings import Plan
from jaxseries._kernels.solve import stepwise, valleys
from jaxseries._kernels.solve.equation import Equation
from jaxseries._numbers.arrays import fit, window

Kernel = Callable[..., Array]
# A result, and marks for its rows, each with any last axis.
Marked = tuple[Array, list[Array]]


def trying_first(shortcut: Callable[..., Marked], kernel: Kernel) -> Kernel:
    """Returns the kernel with its shortcut, which gets the same arguments."""

    def run(*xs: Array, n: int, plan: Plan, **options: Any) -> Array:
        def carefully() -> Array:
            return kernel(*xs, n=n, plan=plan, **options)

        *batch, terms = xs[0].shape
        is_short = plan.has_many_short_rows(tuple(batch), terms if options.get("late") else n)
        if not is_short or options.get("kind") == "whole":  # A whole power has no recurrence.
            return carefully()
        y, marks = shortcut(*xs, n=n, plan=plan, **options)
        any_mark = functools.reduce(lax.bitwise_or, (mark.any(-1) for mark in marks)).any()
        return lax.cond(any_mark, carefully, lambda: y)

    return run


def _solved(e: Equation, marks: list[Array], n: int, method: str, plan: Plan) -> Marked:
    y = stepwise.unrolled(e, n, plan)
    if valleys.can_matter(e.x.shape[-1], method):
        return y, [*marks, valleys.may_have_one(y, e, plan)]
    return y, marks


def quotient(
    a: Array, b: Array, *_: Array, n: int, method: str, plan: Plan, late: bool = False, **__: object
) -> Marked:
    """Is for each kind of a / b. They only differ where b starts with 0, or is not finite."""
    size = a.shape[-1] if late else n  # See `zeros.divide_linearly`.
    a, b = a[..., :size], b[..., :size]
    scale, marks = leveling.to_one(b, (a, b), plan)
    e = Equation("quotient", divided(fit(a, 1), fit(b, 1), plan), scale, b, a)
    y, marks = _solved(e, [*marks, ~jnp.isfinite(b)], size, method, plan)
    return window(y, size - n, n), marks


def integral(a: Array, b: Array, first: Array, *, n: int, method: str, plan: Plan) -> Marked:
    """Is for log(b)."""
    a, b = a[..., :n], b[..., :n]
    scale, marks = leveling.to_one(b, (a, b), plan)
    e = Equation("integral", first, scale, b, a)
    return _solved(e, [*marks, jnp.isnan(first)], n, method, plan)


def exp(x: Array, *, n: int, method: str, plan: Plan, **_: object) -> Marked:
    """Is for exp(x)."""
    x, lead = x[..., :n], fit(x, 1)
    marks = [exponential.may_underflow(lead, plan)]
    if method != "fft" and stability.can_matter(x, n):
        marks.append(stability.is_suspect(x, n, exponential.arithmetic(x.dtype, plan)))
    e = Equation("exponential", jnp.exp(lead), jnp.ones_like(lead), x, x[..., :0])
    return _solved(e, marks, n, method, plan)


def power(
    x: Array, p: Array, *_: Array, n: int, kind: str, method: str, plan: Plan, **options: Any
) -> Marked:
    """Is for x^p."""
    x, lead = x[..., :n], fit(x, 1)
    roots = {"sqrt": jnp.sqrt, "rsqrt": lambda v: 1 / jnp.sqrt(v)}
    first = roots[kind](lead) if kind in roots else lead**p
    scale, marks = leveling.to_one(x, (x, first * x), plan)
    marks.append(leveling.is_near_an_edge(first, plan))
    if kind not in roots:  # A whole p is multiplied out, or else has the phase of x[0] kept exact.
        marks.append((p == jnp.round(p.real)) & ((p.real >= 0) | (lead != abs(lead))))
    further = reruns.needed(x, p, n, plan, kind=kind, method=method, **options)
    marks += [rerun.rows for rerun in further]
    return _solved(Equation("power", first, scale, x, p), marks, n, method, plan)

"""Rules for linear systems. One factorization, at z = 0, serves every coefficient."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxseries._jax import jaxprs
from jaxseries._numbers.arrays import window
from jaxseries._numbers.linalg import dot
from jaxseries._online import bilinear
from jaxseries._series import Series
from jaxseries._taylor.arithmetic import fixed_point, sub
from jaxseries._taylor.interpreter import at_zero, expand, rule, run
from jaxseries._taylor.outline import Step
from jaxseries._taylor.values import (
    Terms,
    Value,
    coefficients,
    each_term,
    first,
    known,
    packed,
    series,
    stored,
    tape,
    terms_of,
    varies,
)


def recurrence(start: Any, taps: Any, rhs: Any, n: int, *steps: Callable[..., Any]) -> Any:
    """Returns the series of `online.solve`."""
    return jax.tree.map(lambda y: series(y, n), bilinear.solve(start, taps, rhs, n, *steps))


def divide(
    step: Step, matrix: Value, rhs: Value, times: Callable[..., Array], order: int
) -> Series:
    """Solves `times(matrix, y) = rhs`, where the primitive does so for constants."""

    def solve(r: Array, _: Any = None) -> Array:
        return step.bind(*[first(matrix), r][::order])[0]

    n = known(matrix, rhs)
    if not varies(matrix):
        return each_term(solve, rhs if tape() else packed(rhs))
    if tape():

        def improve(ys: list[Value]) -> list[Value]:
            return [each_term(solve, expand(lambda a, b, y: b - times(a, y), matrix, rhs, *ys))]

        return fixed_point(improve, [solve(first(rhs))], n)[0]
    matrix = packed(matrix)
    return recurrence(
        solve(first(rhs)), matrix.stored, coefficients(rhs), n, lambda a, y, *_: times(a, y), solve
    )


@rule("triangular_solve", any_form=True)
def _(step: Step, a: Value, b: Value) -> Series:
    p = step.params

    def times(a: Array, y: Array) -> Array:
        skip = int(p["unit_diagonal"])
        a = jnp.tril(a, -skip) if p["lower"] else jnp.triu(a, skip)
        a = a.conj() if p["conjugate_a"] else a
        a = a.mT if p["transpose_a"] else a
        return dot(a, y) if p["left_side"] else dot(y, a)

    return divide(step, a, b, times, 1)


@rule("tridiagonal_solve")
def _(step: Step, *xs: Value) -> Series:
    *bands, rhs = xs

    def times(bands: list[Array], y: Array, *_: Any) -> Array:
        y = y.mT
        shifted = (
            band[..., None, :] * window(y, i - 1, y.shape[-1]) for i, band in enumerate(bands)
        )
        return sum(shifted, jnp.zeros_like(y)).mT

    def solve(r: Array, _: Any = None) -> Array:
        return step.bind(*map(first, bands), r)[0]

    taps = [coefficients(band, max(stored(*bands), 2)) for band in bands]
    return recurrence(solve(first(rhs)), taps, coefficients(rhs), known(*xs), times, solve)


@rule("custom_linear_solve", any_form=True)
def _(step: Step, *xs: Value) -> Sequence[Value]:
    """Serves `jnp.linalg.solve`, `inv` and the iterative solvers."""
    xs = xs if tape() else tuple(map(packed, xs))
    n, lengths, matvec = known(*xs), step.params["const_lengths"], step.params["jaxprs"].matvec
    consts, rhs = xs[: sum(lengths)], xs[sum(lengths) :]
    matrix, heads = consts[: lengths.matvec], at_zero(step, *xs)
    start, moving = heads[: len(rhs)], [i for i, x in enumerate(matrix) if varies(x)]

    def solve(r: list[Array], _: Any = None) -> list[Array]:
        return step.bind(*map(first, consts), *r)[: len(rhs)]

    def along(taps: list[Array], y: list[Array]) -> list[Value]:
        lines = [
            series(jnp.stack([first(matrix[i]), tap], -1), 3)
            for i, tap in zip(moving, taps, strict=True)
        ]
        return run(matvec, *jaxprs.replaced(matrix, moving, lines), *y)

    def times(taps: list[Array], y: list[Array], *_: Any) -> list[Array]:
        return [coefficients(v, 2)[..., 1] for v in along(taps, y)]

    def solved(data: list[Array]) -> list[Series]:
        return [series(v, n) for v in jax.vmap(solve, -1, -1)(data)]

    def improve(y: list[Value]) -> list[Value]:
        misses = list(map(sub, rhs, run(matvec, *matrix, *y)))
        if not tape():
            return list(solved([coefficients(v, n) for v in misses]))
        terms = solve([terms_of(v, 2)[1] for v in misses])
        return [Terms(pair, n) for pair in zip(start, terms, strict=True)]

    if tape():
        y = fixed_point(improve, start, n)
    elif not moving:
        y = solved([coefficients(b, stored(*rhs)) for b in rhs])
    elif stored(*jax.eval_shape(along, [first(matrix[i]) for i in moving], start)) > 2:
        y = fixed_point(improve, start, n)  # matvec is not linear in what it closes over.
    else:
        taps = [coefficients(matrix[i], stored(*matrix)) for i in moving]
        y = recurrence(start, taps, [coefficients(b) for b in rhs], n, times, solve)
    return [*y, *heads[len(rhs) :]]

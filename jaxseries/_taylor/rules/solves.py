"""Rules for linear systems. One factorization, at z = 0, serves every coefficient."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import Array

from jaxseries._jax import jaxprs
from jaxseries._numbers.arrays import window
from jaxseries._numbers.linalg import dot
from jaxseries._series import Series
from jaxseries._taylor.algebra import Algebra, at_zero, rule
from jaxseries._taylor.reading.outline import Step
from jaxseries._taylor.values import (
    Value,
    each_term,
    first,
    known,
    packed,
    stored,
    varies,
)


def divide(
    algebra: Algebra, step: Step, matrix: Value, rhs: Value, times: Callable[..., Array], order: int
) -> Series:
    """Solves `times(matrix, y) = rhs`, where the primitive does so for constants."""

    def solve(r: Array, _: object = None) -> Array:
        return step.bind(*[first(matrix), r][::order])[0]

    n = known(matrix, rhs)
    if not varies(matrix):
        return each_term(solve, packed(rhs) if algebra.is_whole else rhs)
    if not algebra.is_whole:

        def improve(algebra: Algebra, ys: list[Value]) -> list[Value]:
            return [
                each_term(solve, algebra.expand(lambda a, b, y: b - times(a, y), matrix, rhs, *ys))
            ]

        return algebra.fixed_point(improve, [solve(first(rhs))], n)[0]
    matrix = packed(matrix)
    return algebra.recurrence(
        solve(first(rhs)),
        matrix.stored,
        algebra.coefficients(rhs),
        n,
        lambda a, y, *_: times(a, y),
        solve,
    )


@rule("triangular_solve", any_form=True)
def _(algebra: Algebra, step: Step, a: Value, b: Value) -> Series:
    p = step.params

    def times(a: Array, y: Array) -> Array:
        skip = int(p["unit_diagonal"])
        a = jnp.tril(a, -skip) if p["lower"] else jnp.triu(a, skip)
        a = a.conj() if p["conjugate_a"] else a
        a = a.mT if p["transpose_a"] else a
        return dot(a, y) if p["left_side"] else dot(y, a)

    return divide(algebra, step, a, b, times, 1)


@rule("tridiagonal_solve")
def _(algebra: Algebra, step: Step, *xs: Value) -> Series:
    *bands, rhs = xs

    def times(bands: list[Array], y: Array, *_: object) -> Array:
        y = y.mT
        shifted = (
            band[..., None, :] * window(y, i - 1, y.shape[-1]) for i, band in enumerate(bands)
        )
        return sum(shifted, jnp.zeros_like(y)).mT

    def solve(r: Array, _: object = None) -> Array:
        return step.bind(*map(first, bands), r)[0]

    taps = [algebra.coefficients(band, max(stored(*bands), 2)) for band in bands]
    return algebra.recurrence(
        solve(first(rhs)), taps, algebra.coefficients(rhs), known(*xs), times, solve
    )


@rule("custom_linear_solve", any_form=True)
def _(algebra: Algebra, step: Step, *xs: Value) -> Sequence[Value]:
    """Serves `jnp.linalg.solve`, `inv` and the iterative solvers."""
    xs = tuple(map(packed, xs)) if algebra.is_whole else xs
    n, lengths, matvec = known(*xs), step.params["const_lengths"], step.params["jaxprs"].matvec
    consts, rhs = xs[: sum(lengths)], xs[sum(lengths) :]
    matrix, heads = consts[: lengths.matvec], at_zero(step, *xs)
    start, moving = heads[: len(rhs)], [i for i, x in enumerate(matrix) if varies(x)]

    def solve(r: list[Array], _: object = None) -> list[Array]:
        return step.bind(*map(first, consts), *r)[: len(rhs)]

    def along(taps: list[Array], y: list[Array]) -> list[Value]:
        lines = [
            algebra.series(jnp.stack([first(matrix[i]), tap], -1), 3)
            for i, tap in zip(moving, taps, strict=True)
        ]
        return algebra.run(matvec, *jaxprs.replaced(matrix, moving, lines), *y)

    def times(taps: list[Array], y: list[Array], *_: object) -> list[Array]:
        return [algebra.coefficients(v, 2)[..., 1] for v in along(taps, y)]

    def solved(data: list[Array]) -> list[Series]:
        return [algebra.series(v, n) for v in jax.vmap(solve, -1, -1)(data)]

    def improve(algebra: Algebra, y: list[Value]) -> list[Value]:
        misses = list(map(algebra.sub, rhs, algebra.run(matvec, *matrix, *y)))
        return algebra.linear(lambda *r: solve(list(r)), start, *misses)

    if not algebra.is_whole:
        y = algebra.fixed_point(improve, start, n)
    elif not moving:
        y = solved([algebra.coefficients(b, stored(*rhs)) for b in rhs])
    elif stored(*jax.eval_shape(along, [first(matrix[i]) for i in moving], start)) > 2:
        y = algebra.fixed_point(improve, start, n)  # matvec is not linear in what it closes over.
    else:
        taps = [algebra.coefficients(matrix[i], stored(*matrix)) for i in moving]
        y = algebra.recurrence(start, taps, [algebra.coefficients(b) for b in rhs], n, times, solve)
    return [*y, *heads[len(rhs) :]]

"""Rules for the library's own kernels, which f holds if it uses jaxseries or calls `taylor`."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._jax.scan import scan
from jaxseries._kernels import primitives, rare
from jaxseries._kernels.functions.zeros import factored
from jaxseries._kernels.multivariate import primitives as multivariate
from jaxseries._numbers.arrays import fit, indices, select, with_constant
from jaxseries._online import primitive
from jaxseries._ops.powers import through_exp_and_log
from jaxseries._series import Series
from jaxseries._taylor.algebra import Algebra, at_zero, rule
from jaxseries._taylor.reading.outline import Step
from jaxseries._taylor.rules.solves import divide
from jaxseries._taylor.values import (
    Value,
    each_term,
    first,
    known,
    stored,
    varies,
)

# So many of the terms that a quotient drops with its zeros are checked.
_REMAINDER = 8


def _times(step: Step) -> Callable[[Array, Array], Array]:
    return lambda a, b: primitives.product(a, b, step.params["n"], step.params["method"])


@rule("series_quotient")
def _(algebra: Algebra, step: Step, a: Value, b: Value) -> Series:
    padded = each_term(lambda v: fit(v, step.params["n"]), algebra.as_series(a, known(a, b)))
    return divide(algebra, step, b, padded, _times(step), -1)


@rule("series_integral")
def _(algebra: Algebra, step: Step, *xs: Value) -> Series:
    return algebra.expand(functools.partial(primitives.integral_by_quotient, **step.params), *xs)


@rule("series_cancelled_quotient")
def _(algebra: Algebra, step: Step, r: Value, b: Value) -> Series:
    size, method = first(r).shape[-1], step.params["method"]
    start = step.params["n"] - size if step.params["late"] else 0
    options = {"n": size, "method": method, "start": start, "cotangents": (True, True)}
    return divide(
        algebra,
        step,
        b,
        algebra.as_series(r, known(r, b)),
        functools.partial(primitives.product_p.bind, **options),
        -1,
    )


@rule("series_cancelling_quotient")
def _(algebra: Algebra, step: Step, a: Value, b: Value, lengths: Array) -> Series:
    n, method, size = (step.params[key] for key in ("n", "method", "size"))

    def plain(a: Array, b: Array) -> Array:
        return primitives.cancelled_p.bind(fit(a, size), b, n=n, method=method, late=False)

    (start,) = at_zero(step, a, b, lengths)
    y = algebra.as_series(algebra.expand(plain, a, b), known(a, b))
    zeros = primitives.leading_zeros(first(b))
    end = jnp.isfinite(start).sum(-1, keepdims=True, dtype=np.int32)
    # If this variable moves the zeros, each of its degrees leaves more inner terms undetermined.
    degree = algebra.degrees(y.stored).astype(np.float32)
    moving = algebra.coefficients(b, stored(y)) != 0
    depths = select(moving, jnp.maximum(zeros - indices(first(b)), 0)[..., None], 0)
    speed = (depths / jnp.maximum(degree, 1)).max((-2, -1), keepdims=True)
    unknown = (zeros > 0)[..., None] & (
        indices(start)[..., None] + speed * degree >= end[..., None]
    )
    unknown |= ~jnp.isfinite(start)[..., None]
    pole = _leaves_a_remainder(algebra, a, b, y, zeros, method) & ~unknown[..., :1, :]
    return algebra.series(select(unknown | pole.any(-1, keepdims=True), jnp.nan, y.stored), y.known)


def _leaves_a_remainder(
    algebra: Algebra, a: Value, b: Value, y: Series, zeros: Array, method: str
) -> Array:
    """Marks the outer degrees at which the zeros of a and b part, as they do in y / (x + y)."""
    n, count = y.known, min(first(b).shape[-1], _REMAINDER)

    def low_terms(a: Array, b: Array, y: Array, sign: int) -> Array:
        return fit(a, count) + sign * primitives.product(
            fit(b, count), fit(y, count), count, method
        )

    operands = [algebra.series(algebra.coefficients(lax.stop_gradient(v)), n) for v in (a, b, y)]
    sizes = [algebra.series(abs(v.stored), n) for v in operands]
    expand = algebra.undisturbed().expand
    miss = algebra.coefficients(expand(low_terms, *operands, sign=-1), stored(y))
    size = algebra.coefficients(expand(low_terms, *sizes, sign=1), stored(y))
    parted = abs(miss) > jnp.finfo(miss.dtype).eps ** 0.5 * size.max(-2, keepdims=True)
    return (parted & (indices(miss, -2) < zeros[..., None])).any(-2, keepdims=True)


@rule("series_substitute", "series_project")
def _(algebra: Algebra, step: Step, x: Value, g: Value) -> Series:
    """Expands Horner's rule, or its transpose. The kernels' choices depend on values at z = 0."""
    n, method = step.params["n"], step.params["method"]

    def substitute(f: Array, g: Array) -> Array:
        def advance(y: Array, term: Array) -> tuple[Array, None]:
            return primitives.product(y, g, n, method) + fit(term[..., None], n), None

        return scan(advance, jnp.zeros_like(fit(f, n)), jnp.moveaxis(f, -1, 0), reverse=True)[0]

    def project(c: Array, g: Array) -> Array:
        def advance(c: Array, _: None) -> tuple[Array, Array]:
            return primitives.product_transposed(c, g, c.shape[-1], method), c[..., 0]

        return jnp.moveaxis(scan(advance, c, length=n)[1], 0, -1)

    plain = substitute if step.name == "series_substitute" else project
    return algebra.expand(plain, x, g)


@rule("series_rare")
def _(algebra: Algebra, step: Step, *xs: Value) -> Value:
    return algebra.expand(functools.partial(rare.branch, **step.params), *xs)


@rule("series_steps")
def _(algebra: Algebra, step: Step, *xs: Value) -> list[Value]:
    return algebra.expand(primitive.with_plain_primitives, *xs, scans=True, **step.params)


@rule("series_exponential")
def _(algebra: Algebra, step: Step, x: Series) -> Series:
    (start,), times = at_zero(step, x), _times(step)
    taps, rhs = (
        -algebra.degrees(x.stored).astype(x.dtype) * x.stored,
        jnp.zeros_like(start)[..., None],
    )
    return algebra.recurrence(
        start, taps, rhs, x.known, lambda a, y, *_: times(a, y), lambda r, k: r / k.astype(r.dtype)
    )


@rule("series_power")
def _(algebra: Algebra, step: Step, x: Value, p: Value, bits: Array, *lengths: Array) -> Series:
    """Solves x y' = p x' y, one coefficient at a time."""
    length, method, times = step.params["n"], step.params["method"], _times(step)
    if varies(p):
        return algebra.expand(through_exp_and_log, x, p, n=length, method=method)
    if lengths:
        zeros, at, end = factored(primitives.leading_zeros(first(x)), p, lengths[0], length)

        def cancelled(x: Array) -> Array:
            y = step.bind(primitives.shifted(x, zeros, x.shape[-1]), p, bits)[0]
            return select(indices(y) < end, primitives.shifted(y, -at, length), jnp.nan)

        # If this variable moves the zeros that cancelled, there is a branch point in the two.
        moved = (x.stored[..., 1:] != 0).any(-1) & (indices(first(x)) < zeros)
        return algebra.spoil(algebra.expand(cancelled, x), moved.any(-1, keepdims=True))

    def term(a: Array, y: Array, j: Array, k: Array) -> Array:
        return (k.astype(y.dtype) - (p + 1) * j.astype(y.dtype)) * times(a, y)

    def solve(r: Array, k: Array) -> Array:
        return primitives.quotient(r, first(x), length, method) / k.astype(r.dtype)

    (start,) = at_zero(step, x, p, bits)
    return algebra.recurrence(
        start, x.stored, jnp.zeros_like(start)[..., None], x.known, term, solve
    )


@rule("multivariate_quotient")
def _(algebra: Algebra, step: Step, r: Value, a: Value) -> Series:
    times = functools.partial(multivariate.product_p.bind, **step.params)
    return divide(algebra, step, a, r, times, -1)


@rule("multivariate_substitute")
def _(algebra: Algebra, step: Step, x: Value, table: Value) -> Series:
    def horner(x: Array, table: Array) -> Array:
        def advance(y: Array, term: Array) -> tuple[Array, None]:
            y = multivariate.product_p.bind(rest, y, transposed=False, cancels=False, **step.params)
            return with_constant(y, term), None

        rest = with_constant(x, 0)
        return scan(advance, jnp.zeros_like(x), jnp.moveaxis(table, -1, 0), reverse=True)[0]

    return algebra.expand(horner, x, table)

"""Rules for the library's own kernels, which f holds if it uses jaxseries or calls `taylor`."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from jaxseries._core import steps
from jaxseries._kernels import primitives, rare
from jaxseries._kernels.zeros import factored
from jaxseries._numbers.arrays import degrees, fit, indices, select
from jaxseries._numbers.scan import scan
from jaxseries._ops.powers import through_exp_and_log
from jaxseries._series import Series
from jaxseries._taylor.interpreter import at_zero, expand, rule
from jaxseries._taylor.outline import Step
from jaxseries._taylor.rules.solves import divide, recurrence
from jaxseries._taylor.values import Value, each_term, first, known, lift, series, varies


def _times(step: Step) -> Callable[[Array, Array], Array]:
    return lambda a, b: primitives.product(a, b, step.params["n"], step.params["method"])


@rule("series_quotient")
def _(step: Step, a: Value, b: Value) -> Series:
    padded = each_term(lambda v: fit(v, step.params["n"]), lift(a, known(a, b)))
    return divide(step, b, padded, _times(step), -1)


@rule("series_integral")
def _(step: Step, *xs: Value) -> Series:
    return expand(functools.partial(primitives.integral_by_quotient, **step.params), *xs)


@rule("series_cancelled_quotient")
def _(step: Step, r: Value, b: Value) -> Series:
    size, method = first(r).shape[-1], step.params["method"]
    start = step.params["n"] - size if step.params["late"] else 0
    options = {"n": size, "method": method, "start": start, "cotangents": (True, True)}
    return divide(
        step, b, lift(r, known(r, b)), functools.partial(primitives.product_p.bind, **options), -1
    )


@rule("series_cancelling_quotient")
def _(step: Step, a: Value, b: Value, lengths: Array) -> Series:
    n, method, size = (step.params[key] for key in ("n", "method", "size"))

    def plain(a: Array, b: Array) -> Array:
        return primitives.cancelled_p.bind(fit(a, size), b, n=n, method=method, late=False)

    (start,) = at_zero(step, a, b, lengths)
    y = lift(expand(plain, a, b), known(a, b))
    return series(select(jnp.isfinite(start)[..., None], y.stored, jnp.nan), y.known)


@rule("series_substitute", "series_project")
def _(step: Step, x: Value, g: Value) -> Series:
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
    return expand(plain, x, g)


@rule("series_rare")
def _(step: Step, *xs: Value) -> Value:
    return expand(functools.partial(rare.branch, **step.params), *xs)


@rule("series_steps")
def _(step: Step, *xs: Value) -> list[Value]:
    return expand(steps.plainly, *xs, scans=True, **step.params)


@rule("series_exponential")
def _(step: Step, x: Series) -> Series:
    (start,), times = at_zero(step, x), _times(step)
    taps, rhs = -degrees(x.stored) * x.stored, jnp.zeros_like(start)[..., None]
    return recurrence(
        start, taps, rhs, x.known, lambda a, y, *_: times(a, y), lambda r, k: r / k.astype(r.dtype)
    )


@rule("series_power")
def _(step: Step, x: Value, p: Value, bits: Array, *lengths: Array) -> Series:
    """Solves x y' = p x' y, one coefficient at a time."""
    length, method, times = step.params["n"], step.params["method"], _times(step)
    if varies(p):
        return expand(through_exp_and_log, x, p, n=length, method=method)
    if lengths:
        zeros, at, end = factored(primitives.leading_zeros(first(x)), p, lengths[0], length)

        def cancelled(x: Array) -> Array:
            y = step.bind(primitives.shifted(x, zeros, x.shape[-1]), p, bits)[0]
            return select(indices(y) < end, primitives.shifted(y, -at, length), jnp.nan)

        return expand(cancelled, x)

    def term(a: Array, y: Array, j: Array, k: Array) -> Array:
        return (k.astype(y.dtype) - (p + 1) * j.astype(y.dtype)) * times(a, y)

    def solve(r: Array, k: Array) -> Array:
        return primitives.quotient(r, first(x), length, method) / k.astype(r.dtype)

    (start,) = at_zero(step, x, p, bits)
    return recurrence(start, x.stored, jnp.zeros_like(start)[..., None], x.known, term, solve)

"""Division, exp and powers of wide polynomials."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._kernels.division import divided
from jaxseries._kernels.functions import power, stability
from jaxseries._kernels.loops import shared
from jaxseries._kernels.plan.settings import Plan
from jaxseries._kernels.product.binary_powers import drift_correction, traced_power
from jaxseries._kernels.reductions import first_marked
from jaxseries._kernels.solve import choose
from jaxseries._kernels.solve.equation import Equation
from jaxseries._numbers import transcendental, wide
from jaxseries._numbers.arrays import degrees, indices, select
from jaxseries._numbers.wide import BIAS, Number, Wide, each
from jaxseries._wide import schoolbook
from jaxseries._wide.fusion import materialized
from jaxseries._wide.product import (
    convolve,
    directly,
    exact_method,
    extremes,
    finite_part,
    row_by_row,
    safe_octaves,
)
from jaxseries._wide.schoolbook import Weights
from jaxseries._wide.tiles import Tiles


def _spoilt(y: Wide, start: Array) -> Wide:
    return wide.where(indices(y.exponent) < start, y, wide.of(jnp.full((), np.nan, y.dtype)))


def _with_constant(y: Wide, first: Wide) -> Wide:
    return wide.where(indices(y.exponent) == 0, first, y)


def _by_wide_sums(taps: Wide, rhs: Wide, weights: Weights | None, method: str, plan: Plan) -> Wide:
    """Is `schoolbook.forward_substitution` from the start, by whichever way suits the length."""
    if taps.shape[-1] <= 2 * plan.wide.direct:
        return schoolbook.forward_substitution(
            taps, wide.zeros(taps.shape, taps.dtype), rhs, weights, 0, plan
        )

    def row(taps: Wide, rhs: Wide, weights: Weights | None) -> Wide:
        return Tiles(taps, rhs.shape[-1], weights, method, plan).solve(rhs)

    return row_by_row(row, taps, rhs, weights)


def _plainly_first(
    plainly: Callable[[], Array], widely: Callable[[], Wide], taps: Wide, rhs: Wide, plan: Plan
) -> Wide:
    """Keeps the plain solution if nothing that matters in it has left the range.

    taps and rhs are as `plainly` scales them.
    """
    room, (low, high) = safe_octaves(taps.dtype, plan), extremes(taps)
    fits = ((low > -room) & (high < room) & (extremes(rhs)[0] > -room)).all()
    y = wide.of(lax.cond(fits, plainly, lambda: jnp.zeros(rhs.shape, rhs.dtype)))
    least, most = extremes(y)
    # Either no term underflows, or no sum is small enough for that to matter.
    gaps = (y.exponent == 0) & (indices(y.exponent) >= first_marked(rhs.exponent > 0, y.shape[-1]))
    least += select(gaps.any(-1, keepdims=True), jnp.minimum(low, 0), 0)
    safe = (least > -room) & (most < wide.LIMIT)
    return lax.cond(fits & safe.all(), lambda: y, widely)


def _quotient(a: Wide, b: Wide, method: str, plan: Plan) -> Wide:
    size, lead = extremes(a)[1], b.exponent[..., :1] - BIAS
    a, b = materialized(wide.shifted(a, -size), plan), materialized(wide.shifted(b, -lead), plan)

    def plainly() -> Array:
        top, bottom = wide.plain(a), wide.plain(b)
        first = divided(top[..., :1], bottom[..., :1], plan)
        e = Equation("quotient", first, jnp.ones_like(first), bottom, top)
        return choose.solve_once(e, top.shape[-1], method, plan)

    def widely() -> Wide:
        return _by_wide_sums(_with_constant(wide.neg(b), b[..., :1]), a, None, method, plan)

    return wide.shifted(_plainly_first(plainly, widely, b, a, plan), size - lead)


def _over_its_constant(x: Wide, p: Array | None, n: int, method: str, plan: Plan) -> Wide:
    """Returns exp(x - x[0]) or, given p, (x / x[0])^p."""
    if p is not None or not stability.can_matter(x, n):
        return _by_recurrence(x, p, n, method, plan)

    def root(parts: Array, nudge: Array) -> Wide:
        scaled = wide.mul(x, wide.of(nudge / parts.astype(x.dtype)))
        return _by_recurrence(scaled, None, n, method, plan)

    def size(v: Wide) -> Array:
        live = (v.mantissa != 0) & jnp.isfinite(v.mantissa)
        return select(live, (v.exponent - BIAS).astype(np.float32), -np.inf)

    on = stability.Arithmetic(size, lambda a, b: wide.add(a, wide.neg(b)), -np.inf)
    y, parts = stability.stable_root(root, x, jnp.ones_like(x.exponent[..., :1]), n, on)
    return traced_power(y, parts[..., 0], lambda v, _: directly(v, v, 0, n, plan))


def _by_recurrence(x: Wide, p: Array | None, n: int, method: str, plan: Plan) -> Wide:
    """Is `_over_its_constant`, in one pass."""
    unit = jnp.ones_like(x.mantissa[..., :1])
    one = wide.of(unit)
    if p is None:
        x, weights = _with_constant(x, one), Weights(unit[..., 0], None)
    else:
        x, weights = wide.shifted(x, BIAS - x.exponent[..., :1]), Weights(p[..., 0], unit[..., 0])
    # The terms in y[0] = 1.
    factors = wide.mul(wide.of(degrees(x.mantissa)), wide.of(weights.lag[..., None]))
    x, rhs = materialized(x, plan), wide.fitted(materialized(wide.mul(x, factors), plan), n)

    def plainly() -> Array:
        e = Equation(
            "exponential" if p is None else "power",
            unit,
            unit,
            wide.plain(x),
            unit[..., :0] if p is None else p,
        )
        return choose.solve_once(e, n, method, plan)

    def widely() -> Wide:
        return _with_constant(_by_wide_sums(x, rhs, weights, method, plan), one)

    return _plainly_first(plainly, widely, x, rhs, plan)


def divide(a: Wide, b: Wide, *, n: int, method: str, plan: Plan, cotangent: bool = False) -> Wide:
    """Is the plain `divide`."""
    a, b = wide.fitted(a, n), b[..., :n]
    lead, bad = b[..., :1], ~jnp.isfinite(b.mantissa)
    start = first_marked(a.mantissa != 0, n) if cotangent else 0
    if b.shape[-1] == 1:
        mantissa = divided(a.mantissa, lead.mantissa, plan)
        y = wide.tidied(mantissa, a.exponent - lead.exponent + BIAS)
        return wide.masked(indices(a.exponent) >= start, y)
    pole = (lead.mantissa == 0) | bad[..., :1]
    b = _with_constant(finite_part(b), wide.where(pole, wide.of(jnp.ones((), b.dtype)), lead))
    kernel = shared(_quotient, plan, "method", "plan")
    y = kernel(finite_part(a), b, method=exact_method(method), plan=plan)
    good = select(pole, 0, first_marked(bad, n))
    end = n + jnp.minimum(start - n + good, 0)  # The sum of the two alone might not fit in 32 bits.
    return _spoilt(y, jnp.minimum(end, first_marked(~jnp.isfinite(a.mantissa), n)))


def _from_its_constant(
    first: Wide, x: Wide, p: Array | None, n: int, method: str, plan: Plan
) -> Wide:
    """Returns `first` times `_over_its_constant`, which a row's inf or NaN spoils from there on."""
    first = materialized(first, plan)
    if x.shape[-1] == 1:
        return wide.fitted(first, n)
    bad = ~jnp.isfinite(x.mantissa)
    if p is None:
        bad &= indices(bad) > 0  # exp(-inf) is 0.
    else:
        bad |= (x.mantissa[..., :1] == 0) | ~jnp.isfinite(p)
        p = select(jnp.isfinite(p), p, 1)
    x = wide.masked(~bad, x)
    x = wide.where(bad & (indices(bad) == 0), wide.of(jnp.ones((), x.dtype)), x)
    kernel = shared(_over_its_constant, plan, "n", "method", "plan")
    y = kernel(x, p, n=n, method=exact_method(method), plan=plan)
    return _with_constant(_spoilt(wide.mul(y, first), first_marked(bad, n)), first)


def exponentiate(x: Wide, *, n: int, method: str, plan: Plan, **_: object) -> Wide:
    """Is the plain `exponentiate`."""
    first = transcendental.exp(wide.plain(x[..., :1]))
    return _from_its_constant(first, x[..., :n], None, n, method, plan)


def raise_to(
    x: Wide, p: Number, bits: Array, *, n: int, kind: str, method: str, plan: Plan, **_: object
) -> Wide:
    """Is the plain `raise_to`."""
    x, p, bits = x[..., :n], wide.plain(p), bits & (2**30 - 1)
    lead, one = x[..., :1], wide.of(jnp.ones_like(p))
    if kind in ("sqrt", "rsqrt"):
        root = transcendental.sqrt(lead)
        return _from_its_constant(
            root if kind == "sqrt" else wide.div(one, root), x, p, n, method, plan
        )
    integer = p == jnp.round(p.real).astype(p.dtype)
    turned, phase = power.quarter_turns(lead.mantissa, bits, integer)
    first = wide.mul(transcendental.power(Wide(turned, lead.exponent), p), wide.of(phase))
    if kind == "other":
        return _from_its_constant(first, x, p, n, method, plan)
    # The recurrence rounds less than squaring does, and is stable for two terms or up to z^(p + 1).
    stable = (p.real + 2 >= n) | (x.mantissa[..., 2:] == 0).all(-1, keepdims=True)
    stable &= lead.mantissa != 0
    squares = integer & (p.real >= 0) & (p.real < power.WHOLE_LIMIT) & ~stable
    base = wide.fitted(x, n)
    y = lax.cond(
        squares.all(), lambda: base, lambda: _from_its_constant(first, x, p, n, method, plan)
    )
    y = wide.where(p == 0, wide.fitted(one, n), wide.where(squares, base, y))
    y = _multiply_out(y, select(squares & (p != 0), bits, 1)[..., 0], method, plan)
    return wide.masked(~(integer & (lead.mantissa == 0) & power.reaches(p, n)), y)


def _multiply_out(x: Wide, exponent: Array, method: str, plan: Plan) -> Wide:
    """Raises each row to a whole power, and takes the rounding out of its constant term."""
    times = functools.partial(convolve, n=x.shape[-1], method=method, plan=plan)
    y, lead = traced_power(x, exponent, times), x[..., :1]
    exact = transcendental.power(
        each(abs, lead), exponent[..., None].astype(lead.mantissa.real.dtype)
    )
    ratio = wide.plain(wide.div(exact, each(abs, y[..., :1])))
    factor = drift_correction(jnp.ones_like(ratio), select(lead.mantissa.imag == 0, ratio, 1), 1)
    return wide.tidied(y.mantissa * factor, y.exponent)

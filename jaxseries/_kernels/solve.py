"""Division, exp and powers, each reduced to the one recurrence."""

import math

import jax.numpy as jnp
from jax import Array, lax

from jaxseries._arrays import degrees, finite_part, fit, with_constant
from jaxseries._kernels import blocked, stepwise
from jaxseries._kernels.loops import over_rows
from jaxseries._kernels.plan import Plan
from jaxseries._kernels.product import SIGNIFICANT, convolve
from jaxseries._kernels.recurrence import Recurrence


def _solve(
    first: Array, taps: list[Array], lead: Array, rhs: Array, graded: bool, method: str, plan: Plan
) -> Array:
    """Solves a `Recurrence` whose constant term, `first`, is already folded into rhs."""
    r = Recurrence(jnp.stack(taps, -2), lead, rhs, graded)
    n = rhs.shape[-1]
    if n <= plan.unrolled:
        return stepwise.unrolled(r, first)
    if r.taps.shape[-1] == 1:
        return with_constant(rhs / (lead[..., None] * (degrees(rhs) if graded else 1)), first)
    r = Recurrence(with_constant(finite_part(r.taps), 0), lead, with_constant(rhs, 0), graded)
    if stepwise.suits(r, plan):
        return with_constant(stepwise.solve(r, plan), first)

    def row(rhs: Array, taps: Array, lead: Array) -> Array:
        return blocked.solve(Recurrence(taps, lead, rhs, graded), method, plan)

    return with_constant(over_rows(row, plan, r.rhs, r.taps, r.lead), first)


def divide(a: Array, b: Array, *, length: int, method: str, plan: Plan) -> Array:
    """Returns a / b."""
    b = b[..., :length]
    first = a[..., 0] / b[..., 0]
    rhs = fit(a, length) - fit(b * first[..., None], length)
    return _solve(first, [b], b[..., 0], rhs, False, method, plan)


def exponentiate(x: Array, *, length: int, bounded: bool, method: str, plan: Plan) -> Array:
    """Returns exp(x), from y' = x' y. `bounded` waives the care for an underflowing exp(x[0])."""
    x = x[..., :length]
    halvings = _halvings(x[..., 0].real)
    if not bounded:
        x = x * _half_power(halvings, x)[..., None]
    first, slope = jnp.exp(x[..., 0]), degrees(x) * x
    rhs = fit(slope * first[..., None], length)
    y = _solve(first, [-slope], jnp.ones_like(first), rhs, True, method, plan)
    # A series that starts below the smallest float spans too many magnitudes for an FFT.
    return y if bounded else _square(y, halvings, SIGNIFICANT if method == "auto" else method, plan)


def raise_to(x: Array, p: Array, *, length: int, kind: str, method: str, plan: Plan) -> Array:
    """Returns x^p, from x y' = p x' y. The last axis of p has length 1.

    Whole powers come from repeated squaring, for which x may start with zeros, and which stays
    accurate past the degree of a polynomial. `kind` is "root" if p is 1/2 or -1/2, "whole" if it
    is a whole number from 0 to 2^24 - 1, and otherwise "any".
    """
    x, p = x[..., :length], p[..., 0]
    lead = x[..., 0]

    def solve(first: Array, p: Array) -> Array:
        slope = degrees(x) * x
        taps = [-(p + 1)[..., None] * slope, x]
        rhs = fit(slope * (p * first)[..., None], length)
        return _solve(first, taps, lead, rhs, True, method, plan)

    if kind == "whole":
        return _whole_power(fit(x, length), p.real.astype(jnp.int32), method, plan)
    if kind == "root":
        return solve(jnp.where(p.real > 0, jnp.sqrt(lead), 1 / jnp.sqrt(lead)), p)
    whole = (p == jnp.round(p.real).astype(p.dtype)) & (p.real >= 0) & (p.real < 2**24)
    size = jnp.abs(lead)
    log_size = (p * jnp.log(lead if jnp.iscomplexobj(x) else size)).real
    halvings = jnp.where(whole, 0, _halvings(log_size))
    share = _half_power(halvings, x)
    y = solve(jnp.where(halvings > 0, size.astype(x.dtype) ** (p * share), lead**p), p * share)
    y = jnp.where(whole[..., None], fit(x, length), y)
    exponent = jnp.where(whole, p.real.astype(halvings.dtype), 1 << halvings)
    y = _whole_power(y, exponent, method, plan)
    return jnp.where(
        halvings[..., None] > 0, y * ((lead / size.astype(x.dtype)) ** p)[..., None], y
    )


def _halvings(log_first: Array) -> Array:
    """Returns how often to halve an exponent so that the constant term does not underflow.

    The recurrence is linear, so a constant term that underflows would make every term zero.
    """
    excess = log_first / (0.9 * math.log(jnp.finfo(log_first.dtype).tiny))
    count = jnp.where(jnp.isfinite(excess) & (excess > 1), jnp.frexp(excess)[1], 0)
    return jnp.minimum(count, 30).astype(jnp.int32)


def _half_power(count: Array, like: Array) -> Array:
    return 1 / (1 << count).astype(like.dtype)


def _times(x: Array, y: Array, method: str, plan: Plan) -> Array:
    return convolve(x, y, start=0, length=x.shape[-1], cotangent=False, method=method, plan=plan)


def _square(y: Array, count: Array, method: str, plan: Plan) -> Array:
    """Squares each row as often as `count` says, which is usually never."""

    def step(i: Array, y: Array) -> Array:
        return jnp.where((i < count)[..., None], _times(y, y, method, plan), y)

    return lax.fori_loop(0, count.max(), step, y)


def _whole_power(x: Array, exponent: Array, method: str, plan: Plan) -> Array:
    """Raises each row to its own whole power, from the top bit down, with one product a step."""
    bit = jnp.maximum(31 - lax.clz(exponent), 0)

    def step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        y, bit, owed = state
        squaring = ~owed & (bit > 0)
        product = _times(y, jnp.where(owed[..., None], x, y), method, plan)
        y = jnp.where((owed | squaring)[..., None], product, y)
        bit = bit - squaring.astype(bit.dtype)
        return y, bit, squaring & ((exponent >> bit) & 1 == 1)

    state = x, bit, jnp.zeros_like(bit, bool)
    y = lax.while_loop(lambda state: (state[2] | (state[1] > 0)).any(), step, state)[0]
    return jnp.where((exponent == 0)[..., None], with_constant(jnp.zeros_like(x), 1), y)

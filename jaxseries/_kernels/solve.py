"""Division, log, exp and powers, each reduced to the one recurrence."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._kernels import blocked, stability, stepwise, terms, valleys
from jaxseries._kernels.loops import (
    any_marked,
    at_least,
    jitted,
    largest,
    once_if,
    reduce_last,
    slid,
)
from jaxseries._kernels.plan import Plan
from jaxseries._kernels.product import convolve, correction, whole_power
from jaxseries._kernels.recurrence import Equation
from jaxseries._numbers.arrays import (
    constant_term,
    degrees,
    finite_part,
    fit,
    indices,
    magnitude,
    select,
    with_constant,
)
from jaxseries._numbers.scaling import MARGIN, octaves, power_of_two, reach

# Larger exponents are not whole in float32, or their powers too long to multiply out.
WHOLE_LIMIT = 2**24
# A divisor that starts within so many octaves of 1 moves only terms at the edge out of range.
_NEAR = 4


def recur(e: Equation, n: int, method: str, plan: Plan) -> Array:
    """Returns n coefficients of the series that an equation defines."""
    if stepwise.unrolls(e, n, plan):
        return stepwise.unrolled(e, n, plan)
    if e.x.shape[-1] == 1:
        rhs = e.formed(n).rhs
        return e.result(rhs / (e.lead() * degrees(rhs) if e.varying else e.lead()))
    if stepwise.suits(e, n, plan):
        return stepwise.solve(e, n, plan)
    return e.result(blocked.solve(e.formed(n), method, plan))


def _solved(e: Equation, n: int, method: str, plan: Plan) -> Array:
    """Is `recur`, with care for terms that underflow before a climb."""
    plainly = functools.partial(recur, n=n, method=method, plan=plan)
    if not valleys.can_matter(e.x.shape[-1], method):
        return plainly(e)
    return valleys.solve(plainly, e, n, plan)


def _room(x: Array, plan: Plan) -> tuple[Array, Array]:
    """Returns how many octaves each number is from 1, down and up."""
    return jnp.maximum(-octaves(x, plan.narrow), 0), jnp.maximum(octaves(x, plan.narrow), 0)


def _clipped(shift: Array, below: Array, above: Array, dtype: np.dtype, plan: Plan) -> Array:
    """Limits a shift by octaves to what leaves numbers with this `_room` in range."""
    edge = -int(math.log2(plan.tiny(dtype))) - MARGIN
    return jnp.clip(shift, jnp.minimum(below - edge, 0), jnp.maximum(edge - above, 0))


def _factors(like: Array, plan: Plan, *shifts: Array) -> list[Array]:
    """Returns 2 to each power, on a last axis."""
    if plan.crowded(like.shape[:-1]):  # Each is then fused into the pass that reads it.
        factors = [power_of_two(v, like.dtype, emulated=plan.narrow) for v in shifts]
    else:  # One kernel makes them all, and XLA does not compile them into each of their readers.
        together = power_of_two(jnp.stack(shifts), like.dtype, emulated=plan.narrow)
        factors = list(lax.optimization_barrier(together))
    return [v.astype(like.dtype)[..., None] for v in factors]


def _rarely(b: Array, plan: Plan) -> Callable[..., Any]:
    """Returns what applies a step to a state, if that matters only where b[0] is far from 1.

    Many short rows have no time for another pass through memory, so they look first.
    """
    if not plan.crowded(b.shape[:-1]):
        return lambda step, state: step(state)
    far = abs(octaves(constant_term(b), plan.narrow)) > _NEAR
    return functools.partial(once_if, any_marked(far))


def _leveling(x: Array, first: Array, plan: Plan) -> Array:
    """Returns the power of two that brings x[0] nearest to 1 and leaves all of x in range.

    The terms of the recurrence are x[0] times as large as those of y, and may be out of range when
    y is not. The products of `first`, which is y[0], with the later terms of x stay in range even
    if some of x cannot.
    """
    lead, (under, over) = -octaves(constant_term(x), plan.narrow), _room(first, plan)

    def keeping_all(shifts: Array) -> Array:
        size = octaves(x, plan.narrow)
        keys = terms.largest_first((x != 0) & (indices(x) > 0), size)
        below, above, key = largest(*_room(x, plan), keys, plan=plan)
        # By so many octaves, the largest of the later terms is below x[0].
        fall = jnp.maximum(-lead - terms.largest(key).size, 0)
        return jnp.stack([_clipped(lead, below, above, x.dtype, plan), fall])

    shift, fall = _rarely(x, plan)(keeping_all, jnp.stack([lead, 0 * lead]))
    return _factors(x, plan, _clipped(shift - lead, under, over - fall, x.dtype, plan) + lead)[0]


def _quotient(a: Array, b: Array, first: Array | None, *, n: int, method: str, plan: Plan) -> Array:
    """Returns a / b or, given its `first` term, the integral of a' / b.

    b is levelled as in `_leveling`. The quotient's first term may still underflow, and would take
    all its descendants with it. Then a is lifted by a power of two, and the result brought back.
    """
    lead, rarely = -octaves(constant_term(b), plan.narrow), _rarely(b, plan)
    start = int(first is not None)
    bottom = int(math.log2(plan.tiny(b.dtype)))
    most = min(-bottom, int(reach(b.dtype)))

    def shifts(_: Any) -> Array:
        keys = terms.earliest_first((a != 0) & (indices(a) >= start), octaves(a, plan.narrow))
        if a.shape[-1] == b.shape[-1]:
            below, above, key = largest(*_room(b, plan), keys, plan=plan)
        else:  # To share a pass, one would need padding, which a CPU's reduction reads slowly.
            (below, above), (key,) = largest(*_room(b, plan), plan=plan), largest(keys, plan=plan)
        # The quotient starts with a's first term over b[0], which is so many octaves too small.
        short = bottom - (terms.earliest(key).size + lead)
        lift = jnp.where((key > 0) & (short >= 0), jnp.minimum(short + MARGIN, most), 0)
        return jnp.stack([_clipped(lead, below, above, b.dtype, plan), lift])

    shift, lift = rarely(shifts, jnp.stack([lead, 0 * lead]))
    scale, r_scale, up, down = _factors(b, plan, shift, shift + lift, lift, -lift)
    if first is None:
        e = Equation("quotient", fit(a, 1) * up / fit(b, 1), scale, b, a, r_scale)
    else:
        e = Equation("integral", first, jnp.where(jnp.isnan(first), jnp.nan, scale), b, a, r_scale)
    return rarely(lambda y: jnp.where(indices(y) < start, y, y * down), _solved(e, n, method, plan))


def divide(
    a: Array, b: Array, *, n: int, method: str, plan: Plan, cotangent: bool = False
) -> Array:
    """Returns a / b. If a is a `cotangent`, its leading zeros cancel an inf or NaN in b."""
    a, b = a[..., :n], b[..., :n]
    if cotangent:
        a = fit(a, n)
        (live,), (spoilt,) = (largest(_countdown(v, n), plan=plan) for v in (a != 0, _bad_tail(b)))
        lead = jnp.where(live > 0, constant_term(b), 1)
        y = divide(a, with_constant(finite_part(b), lead), n=n, method=method, plan=plan)
        return jnp.where(_countdown(True, n) <= (live - n + spoilt)[..., None], jnp.nan, y)
    if b.shape[-1] == 1 and not plan.crowded(b.shape[:-1]):  # With no product, or reciprocal.
        return recur(Equation("quotient", fit(a, 1) / b, jnp.ones_like(b), b, a), n, method, plan)
    return _quotient(a, b, None, n=n, method=method, plan=plan)


def integrate(a: Array, b: Array, first: Array, *, n: int, method: str, plan: Plan) -> Array:
    """Returns log(b), from a' = b' and its `first` term. If that is NaN, all of it is."""
    return _quotient(a[..., :n], b[..., :n], first, n=n, method=method, plan=plan)


def _bad_tail(b: Array) -> Array:
    return with_constant(~jnp.isfinite(b), False)


def _countdown(mask: Array | bool, n: int) -> Array:
    """Returns n - k where the mask is set, and otherwise 0."""
    return jnp.where(mask, n - lax.iota(np.int32, np.shape(mask)[-1] if np.ndim(mask) else n), 0)


def exponentiate(x: Array, *, n: int, bounded: bool, method: str, plan: Plan) -> Array:
    """Returns exp(x), from y' = x' y. `bounded` waives the care for an underflowing exp(x[0]).

    Where that underflows, or the recurrence is unstable, it squares a root of the result.
    """
    x, lead = x[..., :n], fit(x, 1)
    look_first = plan.crowded(x.shape[:-1]) or (plan.map_rows and n >= valleys.LONG)
    checked = method != "fft" and stability.can_matter(x, n)

    def for_rows(rows: Array, step: Callable[[Array], Array], state: Array) -> Array:
        """Applies a step that changes only these rows."""
        return once_if(any_marked(rows), step, state) if look_first else step(state)

    # It solves for exp(x / parts). The fewest parts are those that keep its first term in range.
    fewest = jnp.ones_like(lead, np.int32)
    if not bounded:
        low = lead.real < 0.85 * math.log(plan.tiny(x.dtype))
        fewest = for_rows(low, lambda _: _parts(lead.real, plan, n), fewest)

    def solve(parts: Array, nudge: Array | int = 1) -> Array:
        scale = 1 / parts.astype(x.dtype)
        e = Equation("exponential", jnp.exp(lead * scale), scale * nudge, x)
        return _solved(e, n, method, plan)

    if checked:
        on = _arithmetic(x.dtype, plan)
        root, parts = stability.stable_root(solve, x, fewest, n, on, look_first)
    elif bounded:
        return solve(fewest)
    else:
        root, parts = solve(fewest), fewest

    def squared(root: Array) -> Array:
        exponent = constant_term(parts)
        y = _multiply_out(root, exponent, _halvings(n), _sparing(method), plan, even=True)
        if not checked:
            return y
        ratio = jnp.exp(lead) / fit(y, 1)  # Each squaring has doubled the error in the row's size.
        return select((parts > fewest) & (magnitude(ratio - 1) < 0.5), y * ratio, y)

    return for_rows(parts > 1, squared, root)


def _arithmetic(dtype: np.dtype, plan: Plan) -> stability.Arithmetic[Array]:
    def size(x: Array) -> Array:
        return select(
            (x != 0) & jnp.isfinite(x), octaves(x, plan.narrow).astype(np.float32), -np.inf
        )

    return stability.Arithmetic(size, lax.sub, math.log2(plan.tiny(dtype)) + jnp.finfo(dtype).nmant)


def raise_to(
    x: Array,
    p: Array,
    bits: Array,
    *,
    n: int,
    kind: str,
    method: str,
    plan: Plan,
    most: int = WHOLE_LIMIT - 1,
) -> Array:
    """Returns x^p, from x y' = p x' y. The last axes of p and `bits` have length 1.

    Whole powers come from repeated squaring, for which x may start with zeros, and which stays
    accurate past the degree of a polynomial. `kind` says what is known of p: it is "whole" (from
    0 to `most`), "sqrt" (1/2), "rsqrt" (-1/2), some "other" number, or "any". If p is whole,
    `bits` is p modulo 2^30, which the float may have rounded.
    """
    x, p, bits = x[..., :n], constant_term(p), constant_term(bits) & (2**30 - 1)
    lead, zeros = constant_term(x), jnp.zeros_like(x, shape=(*x.shape[:-1], n))

    def solve(first: Array, p: Array) -> Array:
        e = Equation("power", first[..., None], _leveling(x, first, plan), x, p[..., None])
        return _solved(e, n, method, plan)

    base = jnp.where(p[..., None] == 0, with_constant(zeros, 1), fit(x, n))
    steps = 2 * (most.bit_length() - 1)
    if kind == "whole":
        return _multiply_out(base, bits, steps, method, plan)
    if kind in ("sqrt", "rsqrt"):
        return solve(jnp.sqrt(lead) if kind == "sqrt" else 1 / jnp.sqrt(lead), p)
    integer = p == jnp.round(p.real).astype(p.dtype)
    turned, phase = turn(lead, bits, integer)
    size = jnp.abs(lead).astype(x.dtype)
    parts = _parts((p * jnp.log(turned if jnp.iscomplexobj(x) else size)).real, plan, 4 * n)
    split, share = parts > 1, p * (1 / parts.astype(x.dtype))
    phase *= jnp.where(split, (turned / size) ** p, 1)
    root = functools.partial(solve, jnp.where(split, size, turned) ** share, share)
    if kind == "other":
        y = _multiply_out(root(), parts, _halvings(4 * n), _sparing(method), plan, even=True)
    else:
        whole = integer & (p.real >= 0) & (p.real < WHOLE_LIMIT)
        branchless = n <= plan.stepwise[0] or plan.forbids_branches(method)
        y = root() if branchless else lax.cond(whole.all(), lambda: zeros, root)
        y, phase = jnp.where(whole[..., None], base, y), jnp.where(whole, 1, phase)
        short = n <= 2 * plan.direct_total  # A direct product then takes no longer than the solve.
        exponent = jnp.where(whole, bits, parts)
        y = _multiply_out(y, exponent, steps, _sparing(method) if short else method, plan)
    vanishes = integer & (lead == 0) & reaches(p, n)
    return jnp.where(
        vanishes[..., None], 0, jnp.where(phase[..., None] == 1, y, phase[..., None] * y)
    )


def reaches(p: Array, n: int) -> Array:
    """Says whether a whole p is surely at least n. Beyond 2^24, float32 rounds them both."""
    return p.real > (n - 1) * (1 + 2 * float(jnp.finfo(p.dtype).eps))


def turn(lead: Array, bits: Array, integer: Array) -> tuple[Array, Array]:
    """For a whole exponent, returns lead / u and u^bits, with u the nearest of 1, -1, i and -i."""
    units = (1, 1j, -1, -1j) if jnp.iscomplexobj(lead) else (1, 0, -1, 0)
    steep = jnp.abs(lead.imag) > jnp.abs(lead.real)
    quarters = steep + 2 * (jnp.where(steep, lead.imag, lead.real) < 0).astype(np.int32)

    def unit(k: Array) -> Array:
        return lax.select_n(k & 3, *(jnp.full_like(lead, u) for u in units))

    turned = jnp.where(integer, lead * unit(-quarters), lead)
    return turned, jnp.where(integer, unit(quarters * (bits & 3)), 1)


def _parts(log_first: Array, plan: Plan, climbs: int) -> Array:
    """Returns the power of two to divide an exponent by, so that y[0] does not underflow.

    The recurrence is linear, so a constant term that underflows would make every term zero.
    The terms climb through the range of floats at most `climbs` times, so from further down they
    all do underflow.
    """
    excess = log_first / (0.9 * math.log(plan.tiny(log_first.dtype)))
    excess = jnp.where(lax.is_finite(excess) & (excess > 1), jnp.minimum(excess, 2**29), 0)
    return jnp.minimum(1 << (32 - lax.clz(excess.astype(jnp.int32))), 2 ** _halvings(climbs))


def _halvings(climbs: int) -> int:
    """Returns the most squarings that `_parts` asks for."""
    return min((2 * climbs).bit_length(), 30)


def _sparing(method: str) -> str:
    """Returns the method for a rare path, which is not worth compiling a certified product."""
    return "direct" if method == "auto" else method


def _multiply_out(
    x: Array, exponent: Array, steps: int, method: str, plan: Plan, even: bool = False
) -> Array:
    """Raises each row to a whole power, a power of two if `even`, in at most so many products."""
    if plan.forbids_branches(method):
        return _whole_power(x, exponent, method, plan, even, steps)
    if at_least(x.shape[:-1], 2):  # A shared loop, or one that keeps x, would copy the batch.
        return _whole_power(x, exponent, method, plan, even)
    return jitted(_whole_power, plan, "method", "plan")(x, exponent, method=method, plan=plan)


def _lacks_terms(y: Array, a: Array, b: Array, plan: Plan) -> Array:
    """Marks the coefficients of y = a b that are spoilt if a's leading zeros are underflows.

    The last of those zeros is the largest, and it counts if a large term of b multiplies it.
    """
    n, info = y.shape[-1], jnp.finfo(y.dtype)
    zeros = n - reduce_last(_countdown(a != 0, n), lax.max)[..., None]
    partner = magnitude(slid(b, 1 - zeros, n))
    faint = plan.tiny(y.dtype) / float(info.eps)
    return (zeros > 0) & (partner > 2.0**MARGIN) & (y != 0) & (magnitude(y) < faint * partner)


def _whole_power(
    x: Array, exponent: Array, method: str, plan: Plan, even: bool = False, steps: int | None = None
) -> Array:
    n = x.shape[-1]
    if n <= 2 * plan.direct_total and method == "direct":  # With no call inside, it is one kernel.
        plan = dataclasses.replace(plan, shared=False)
    if even:  # It is a rare path, and one segment has the least to compile.
        plan = dataclasses.replace(plan, unrolled=n)
    lead = x[..., :1]

    def times(a: Array, b: Array) -> Array:
        y = convolve(a, b, n=n, method=method, plan=plan)
        if method == "fft":
            return y
        return select((lead != 0) & _lacks_terms(y, a, b, plan), np.nan, y)

    if even or method == "fft":
        return whole_power(x, exponent, lambda a, b: times(a, a if even else b), steps)

    def anchored(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
        y, k, first = times(a[0], b[0]), a[1] + b[1], fit(a[0], 1) * fit(b[0], 1)
        return correction(first, lead, k) * with_constant(y, constant_term(first)), k

    return whole_power((x, jnp.ones_like(lead.real)), exponent, anchored, steps)[0]

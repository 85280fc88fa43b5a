"""Computes a power again, on another base, in the rows where one pass cannot be trusted.

The passes are steps of one loop. So the power's kernel is compiled once, and a batch that needs no
second pass runs none.
"""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._kernels import noise
from jaxseries._kernels.functions import power, stability
from jaxseries._kernels.loops import seldom_repeated
from jaxseries._kernels.plan.settings import Plan
from jaxseries._kernels.reductions import largest, reduce_last
from jaxseries._numbers.arrays import degrees, finite_part, fit, indices, magnitude, select
from jaxseries._numbers.scaling import MARGIN, exponent_bits, power_of_two
from jaxseries._numbers.wide import Wide

# Past its peak, x^p loses up to a few digits for each unit of p. Below these exponents, float32
# and float64 can spare them.
_LEAST_UNSTABLE = {32: 1, 64: 3}
# A base with a hump of so many octaves, as a Poisson law has, loses digits at every degree.
# The hump is how far the logs of its terms rise above a straight line.
_HUMP = {32: 4, 64: 10}
# Beyond this magnitude of p, x^p is close to an exponential, whose recurrence can be unstable at
# any degree (see `stability`).
_LIKE_EXP = 16
# Below this exponent, its product with a number of octaves is exact enough.
_LARGEST_LEVELLED = 2**10


Exponent = TypeVar("Exponent", Array, complex)


class Rerun(NamedTuple):
    """Further passes of one kind."""

    rows: Array  # Marks the rows that need them.
    passes: int
    base: Callable[[Array], Array]  # Gives the base for the pass of this number.
    amend: Callable[[Array, Array], Array]  # Gets the power so far, and that of the other base.


def raise_to(
    x: Array, p: Array, bits: Array, *, n: int, method: str, plan: Plan, **options: Any
) -> Array:
    """Is `power.raise_to`, with NaN for noise, and right for a base that spans the range."""
    x = x[..., :n]
    one_pass = functools.partial(power.raise_to, p=p, bits=bits, n=n, method=method, plan=plan)
    reruns = needed(x, p, n, plan, method=method, **options)
    return with_reruns(functools.partial(one_pass, **options), x, n, reruns)


def needed(x: Array, p: Array, n: int, plan: Plan, *, method: str, **options: Any) -> list[Rerun]:
    """Returns the kinds of pass that some row may need."""
    reruns, noisy = [], jnp.array(False)
    if may_be_noise(x, n, options):
        reruns.append(noise_check(x, p, n, method))
        noisy = reruns[0].rows
    if x.shape[-1] > 1 and options["kind"] not in ("sqrt", "rsqrt") and method != "fft":
        reruns.append(range_repair(x, p, noisy, plan))
    return reruns


def with_reruns(
    one_pass: Callable[[Array], Array], x: Array, n: int, reruns: Sequence[Rerun]
) -> Array:
    """Returns the amended power."""
    if not reruns:
        return one_pass(x)
    ends = list(itertools.accumulate((r.passes for r in reruns), initial=1))
    # The loop stops after the last rerun that some row needs. Those before it then do no harm.
    last = [select(r.rows, end, np.int32(1)) for r, end in zip(reruns, ends[1:], strict=True)]
    count = reduce_last(functools.reduce(lax.max, last).ravel(), lax.max)

    def run(state: tuple[Array, Array]) -> tuple[Array, Array]:
        number, y = state
        kind = number if ends[-1] == len(ends) else sum((number >= end) * 1 for end in ends[:-1])
        base = lax.switch(kind, [lambda _: x, *(r.base for r in reruns)], number)
        amendments = [lambda _, new: new, *(r.amend for r in reruns)]
        return number + 1, lax.switch(kind, amendments, y, one_pass(base))

    start = jnp.zeros_like(count), fit(x, n)  # The first pass replaces all of it.
    return seldom_repeated(lambda state: state[0] < count, run, start)[1]


def needs_checks(p: Exponent) -> Array | bool:
    """Marks the exponents that can make the recurrence lose far more digits than it must."""
    return (p.real > 0.5) | (p.real < -4) | (abs(p) > _LIKE_EXP)


def passes_its_peak(p: Exponent, n: int, dtype: np.dtype) -> Array | bool:
    """Marks the exponents for which n terms may pass the peak, and lose too many digits there."""
    return (p.real > _LEAST_UNSTABLE[jnp.finfo(dtype).bits]) & (p.real < n - 2)


def may_be_noise(x: Array | Wide, n: int, options: Mapping[str, Any]) -> bool:
    """Says whether a power may be rounding noise, by its options and the type of its base alone.

    The option `most` bounds |p|. It is 0 for an exponent that `needs_checks` does not mark.
    """
    most = options.get("most", math.inf)
    fractional = options.get("kind") in ("other", "any") and x.shape[-1] > 2
    past_peak = min(most, n - 2) > _LEAST_UNSTABLE[jnp.finfo(x.dtype).bits]
    like_exp = most > _LIKE_EXP and stability.can_matter(x, n)
    return fractional and (past_peak or like_exp or (most > 0 and has_room_for_a_hump(x, n)))


def has_room_for_a_hump(x: Array | Wide, n: int) -> bool:
    """Says whether x has enough terms. The hump of (1 + z)^d is under d octaves."""
    return min(x.shape[-1], n) > 2 * _HUMP[jnp.finfo(x.dtype).bits]


def _has_a_hump(x: Array) -> Array:
    """Marks the rows whose logs rise well above the steepest chord from the constant term."""
    size, j = jnp.log2(magnitude(x)), degrees(x.real)
    size -= fit(size, 1)
    slopes = select(jnp.isfinite(size) & (j > 0), size / jnp.maximum(j, 1), np.inf)
    end = lax.argmin(slopes, x.ndim - 1, np.int32)[..., None]
    above = size - j * slopes.min(-1, keepdims=True) > _HUMP[jnp.finfo(x.dtype).bits]
    return reduce_last(above & (indices(x) < end), lax.bitwise_or)[..., None]


def noise_check(x: Array, p: Array, n: int, method: str) -> Rerun:
    """Returns the passes that put NaN where the power is rounding noise.

    Past its peak, a fractional power falls far below the terms of its recurrence. And a large one
    may be unstable as an exponential is. A pass on a base that differs in its last bits rounds
    differently, and so shows how large the noise is.
    """
    info = jnp.finfo(x.dtype)
    whole = (p == jnp.round(p.real).astype(p.dtype)) & (p.real >= 0) & (p.real < power.WHOLE_LIMIT)
    rows = jnp.asarray(passes_its_peak(p, n, x.dtype))
    if has_room_for_a_hump(x, n):
        rows |= needs_checks(p) & (p.real < n - 2) & _has_a_hump(x)
    if stability.can_matter(x, n):
        rows |= (abs(p) > _LIKE_EXP) & stability.can_cancel(x * (p / fit(x, 1)))
    rows &= ~whole

    def base(number: Array) -> Array:
        nudge = select(number & 1 == 1, 2 * info.eps, -1.5 * info.eps).astype(x.dtype)
        return select(indices(x) > 0, x + x * nudge, x)

    def amend(y: Array, again: Array) -> Array:
        error = 2 * noise.envelope(magnitude(finite_part(again - y)))
        return select(rows & noise.is_noise(y, error, method), np.nan, y)

    # Two passes may err alike by chance. float32 has few digits to spare for that, so takes three.
    return Rerun(rows, 1 if info.bits == 64 else 2, base, amend)


def range_repair(x: Array, p: Array, noisy: Array, plan: Plan) -> Rerun:
    """Returns the pass for a base whose powers underflow on the way, beside terms that are large.

    It is on 2^-s x(2^-t z), whose first term is about 1 and its largest. Nothing large then
    multiplies what underflows, so the result holds wherever it is well within the range. In the
    `noisy` rows, a NaN may stand for rounding noise, which this pass has too. So there it stays.
    """
    info, bottom = jnp.finfo(x.dtype), plan.least_exponent(x.dtype)
    exponent, p = p, p.real
    live = (x != 0) & jnp.isfinite(x)
    size = select(live, exponent_bits(magnitude(x), plan.device.narrow_float64), 0)
    scale, reach = fit(size, 1), jnp.maximum(abs(p), 1)
    # The tilt is the greatest number of octaves that a term gains on the first, for each degree.
    rate = (size - scale).astype(np.float32) / jnp.maximum(indices(x), 1).astype(np.float32)
    offset = 4 - 2 * bottom  # It makes every rate positive, as `largest` needs.
    rate = select(live & (indices(x) > 0), jnp.round(rate).astype(np.int32) + offset, 0)
    found = largest(jnp.maximum(size, 0), jnp.maximum(-size, 0), rate, plan=plan)
    above, below, tilt = (v[..., None] for v in found)
    tilt -= offset
    # A row needs the pass if something large multiplies its terms, and their powers span the range.
    lifts = jnp.maximum(above * jnp.maximum(p, 1), scale * p) > MARGIN
    rows = lifts & ((above + below) * reach > -bottom - MARGIN) & fit(live, 1)
    rows &= reach < _LARGEST_LEVELLED

    def tilted(y: Array, octaves: Array, sign: int) -> Array:
        """Returns y[k] 2^(sign (octaves + tilt k)), in three steps that each fit a float."""
        total = sign * (octaves + tilt * jnp.minimum(indices(y), 2**18))
        for _ in range(3):
            step = total.clip(bottom + MARGIN, -bottom - MARGIN)
            y = y * power_of_two(step, y.dtype, plan.device.narrow_float64).astype(y.dtype)
            total = total - step
        return y

    def amend(y: Array, level: Array) -> Array:
        # Of the factor 2^(s p), the whole octaves are exact, and the rest has a size near 1.
        whole = jnp.round(p)
        rest = scale * (p - whole)
        octaves = (scale * whole + jnp.round(rest)).astype(np.int32)
        factor = jnp.exp2(rest - jnp.round(rest)).astype(y.dtype)
        if jnp.iscomplexobj(y):
            factor *= jnp.exp(1j * math.log(2) * scale * exponent.imag)
        values = tilted(level * factor, octaves, 1)
        holds = jnp.isfinite(level) & (magnitude(level) > 2.0 ** (bottom + info.nmant))
        return select(rows & holds & ~(noisy & jnp.isnan(y)), values, y)

    return Rerun(rows, 1, lambda _: select(rows, tilted(x, scale, -1), x), amend)

"""Computes a power again where one pass cannot be trusted.

The passes are steps of one loop, so the power's kernel is compiled once, and a batch that needs no
second pass runs none.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._kernels import noise, solve
from jaxseries._kernels.loops import largest, loop, once_if
from jaxseries._kernels.plan import Plan
from jaxseries._numbers.arrays import (
    degrees,
    finite_part,
    fit,
    indices,
    magnitude,
    select,
    with_constant,
)
from jaxseries._numbers.scaling import tilted

Power = Callable[[Array], Array]

# Past its peak, x^p loses about p / 2 digits. Below these exponents that is within the tolerance.
_LEAST_UNSTABLE = {32: 3, 64: 6}
# A factor below 2 to this power lifts a term that underflowed no higher than the range's edge.
_EDGE = 20


def raise_to(
    x: Array, p: Array, bits: Array, *, n: int, method: str, plan: Plan, **options: Any
) -> Array:
    """Is `solve.raise_to`, with NaN for noise, and right for a base that spans the range."""
    x = x[..., :n]

    def plain(x: Array) -> Array:
        return solve.raise_to(x, p, bits, n=n, method=method, plan=plan, **options)

    def in_range(x: Array) -> Array:
        single = x.shape[-1] == 1 or options["kind"] in ("sqrt", "rsqrt") or method == "fft"
        return plain(x) if single else _in_range(plain, x, p, n, plan)

    if may_drown(x.shape[-1], n=n, **options):
        return without_noise(in_range, x, p, n, method, plan)
    return in_range(x)


def _passes(
    power: Power, x: Array, others: Sequence[Array], n: int, wanted: Array | bool
) -> list[Array]:
    """Returns the power of x, and then those of the others, which are zeros unless `wanted`."""
    count = len(others)

    def step(i: Array, results: list[Array]) -> list[Array]:
        return [power(lax.select_n(i.astype(np.int32), *others, x)), *results[:-1]]

    first = 0 if wanted is True else select(wanted, 0, np.int32(count))
    return loop(first, count + 1, step, [jnp.zeros_like(fit(x, n))] * (count + 1))


def may_drown(
    terms: int, *, n: int, kind: str, most: float = math.inf, checks: bool = True, **_: Any
) -> bool:
    """Says whether a power may be unstable, by what is known before its operands are."""
    least = min(_LEAST_UNSTABLE.values())
    return checks and kind in ("other", "any") and terms > 2 and min(most, n - 2) > least


def without_noise(power: Power, x: Array, p: Array, n: int, method: str, plan: Plan) -> Array:
    """Returns the power, with NaN where it is rounding noise.

    Past its peak, a fractional power falls far below the terms of its recurrence. A pass on a base
    that differs in its last bits rounds differently, and so shows how large the noise is.
    """
    info = jnp.finfo(x.dtype)
    whole = (p == jnp.round(p.real).astype(p.dtype)) & (p.real < solve.WHOLE_LIMIT)
    risky = ~whole & (p.real > _LEAST_UNSTABLE[info.bits]) & (p.real < n - 2)
    risky &= (x[..., 2:] != 0).any(-1, keepdims=True)
    # Two passes may err alike by chance. float32 has few digits to spare for that, so takes three.
    nudges = (2,) if info.bits == 64 else (2, -1.5)
    others = [with_constant(x * (1 + c * float(info.eps)), x[..., 0]) for c in nudges]
    fixed = plan.waits and method == "fft"  # Then the program may have no loop of unknown count.
    y, *again = _passes(power, x, others, n, fixed or risky.any())
    gaps = jnp.stack([magnitude(finite_part(v - y)) for v in again]).max(0)
    return select(risky & noise.drowned(y, 2 * noise.envelope(gaps), method), np.nan, y)


def _in_range(power: Power, x: Array, p: Array, n: int, plan: Plan) -> Array:
    """Returns the power, even if a term on the way underflows and a large one would lift it back.

    The second pass is on 2^-s x(2^-t z), whose first term is about 1 and its largest. Nothing large
    then multiplies what underflows, so its result holds wherever that is well within the range.
    """
    info, p = jnp.finfo(x.dtype), p.real
    bottom = math.log2(plan.tiny(x.dtype))
    size = jnp.log2(magnitude(finite_part(x)))
    live, reach = size > -np.inf, jnp.maximum(abs(p), 1)
    sides = (select(live, jnp.maximum(side, 0), 0) for side in (size, -size))
    above, below = (v[..., None] for v in largest(*sides, plan=plan))
    lead = fit(size, 1)
    lifts = jnp.maximum(above * jnp.maximum(p, 1), finite_part(lead) * p) > _EDGE
    spans = lifts & ((above + below) * reach > -bottom - _EDGE) & fit(live, 1)
    # 2^(s p) must be exact, and its exponent fit in 32 bits.
    spans &= reach < 2**10
    rate = select(indices(x) > 0, (size - lead) / jnp.maximum(degrees(size), 1), -np.inf)
    tilt, scale = (
        select(spans, jnp.round(finite_part(v)), 0) for v in (rate.max(-1, keepdims=True), lead)
    )
    flat = tilted(x, -tilt.astype(np.int32), -scale.astype(np.int32))
    y, level = _passes(power, x, [flat], n, spans.any())

    def merged(y: Array) -> Array:
        whole = jnp.round(p)
        exponent = (scale * whole).astype(np.int32)
        rest = jnp.round(scale * (p - whole))
        factor = jnp.exp2(scale * (p - whole) - rest).astype(y.dtype)
        values = tilted(level * factor, tilt.astype(np.int32), exponent + rest.astype(np.int32))
        holds = jnp.isfinite(level) & (magnitude(level) > 2 ** (bottom + info.nmant))
        return select(spans & holds, values, y)

    return once_if(spans.any(), merged, y)

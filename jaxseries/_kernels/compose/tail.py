"""Estimates what the unknown terms of f would add to f(g).

Where g starts with 0, term j of f reaches no coefficient below j. Otherwise it reaches them all.
The unknown terms, from m on, are then taken to go on as the last known ones do: |f[j]| <= A R^j.
With G the series of g's magnitudes, Cauchy's estimate bounds what they add to coefficient k by

    A (R G(r))^m / (1 - R G(r)) / r^k

for any radius r with R G(r) < 1. The least of these over a grid of radii is the estimate.
Every size here is a logarithm, so that nothing under- or overflows.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._kernels import noise
from jaxseries._kernels.loops import loop
from jaxseries._kernels.plan.settings import Plan
from jaxseries._numbers.arrays import degrees, fit, indices, select, window

# The growth of f's terms is read from its last two windows, each of this share of the terms.
_WINDOW = 1 / 8
# A coefficient that is small by cancellation has a rounding error of about so many eps.
_ROUNDING = 64


def _greatest(x: Array) -> Array:
    return x.max(-1, keepdims=True)


def _extrapolated(f: Array, known: Array) -> tuple[Array, Array]:
    """Returns the size of f's first unknown term, and the growth from each term to the next.

    The windows end at the last term that is not zero, and hold a few periods of a comb. So zeros
    at the end count as a gap, and not as the end of a polynomial.
    """
    j, live = indices(f), f > -np.inf
    last = _greatest(select(live, j, -1))
    gap = last - _greatest(select(live & (j < last), j, -1))
    periods = jnp.maximum((last.astype(f.dtype) * _WINDOW).astype(np.int32) // gap.clip(1), 2)
    width = jnp.maximum(jnp.minimum(periods, last // (2 * gap.clip(1))), 1) * gap
    later, both = j > last - width, j - (last - width) > -width
    peaks = (_greatest(select(mask, f, -np.inf)) for mask in (later, both & ~later))
    growth = lax.sub(*peaks) / width.astype(f.dtype)
    growth = select(jnp.isfinite(growth), growth, 0)  # A single term shows none.
    first = _greatest(select(both, f + growth * (known - j).astype(f.dtype), -np.inf))
    return select(last < 0, np.inf, first), growth  # Zeros alone say nothing about the size.


def _cauchy_bounds(f: Array, g: Array, known: Array, n: int, plan: Plan) -> tuple[Array, Array]:
    """Returns bounds on what f's unknown terms add to each coefficient, and on any known term."""
    first, growth = _extrapolated(f, known)
    m, g0 = known.astype(f.dtype), fit(g, 1)
    # The grid is centred on the radius at which a term of g first is as large as the constant.
    centre = select(indices(g) > 0, (g0 - g) / jnp.maximum(degrees(g), 1), np.inf)
    centre = centre.min(-1, keepdims=True)
    constant, centre = centre == np.inf, select(jnp.isfinite(centre), centre, 0)
    # The best radius is within a factor m of it, and must be met to about 1 / sqrt(m).
    reach, count = math.log(4 * f.shape[-1]), 16 + 4 * math.isqrt(f.shape[-1])
    start = jnp.full_like(fit(f, n), np.inf)

    def tighten(step: Array, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        radius = centre + reach * (2 * step.astype(f.dtype) / (count - 1) - 1)
        terms = g + radius * degrees(g)
        size = _greatest(terms)
        size += jnp.log(jnp.exp(terms - size).sum(-1, keepdims=True))
        unknown = first + m * size - jnp.log(-jnp.expm1(jnp.minimum(growth + size, 0)))
        largest, powers = _greatest(f + size * degrees(f)), radius * degrees(start)
        return jnp.fmin(bounds[0], unknown - powers), jnp.fmin(bounds[1], largest - powers)

    needed = count if plan.device.host_waits else select((g0 > -np.inf).any(), count, np.int32(0))
    unknown, largest = loop(0, needed, tighten, (start, start))
    return select(constant & (indices(start) > 0), -np.inf, unknown), largest


def matters_by_logs(y: Array, f: Array, g: Array, known: Array, least: float, plan: Plan) -> Array:
    """Is `matters`, for the logs of the magnitudes. An error below `least` is of no account."""
    n, k, info = y.shape[-1], indices(y), jnp.finfo(y.dtype)
    y, f, g = (select(v < np.inf, v, -np.inf) for v in (y, f, g[..., :n]))
    unknown, largest = _cauchy_bounds(f, g, known, n, plan)
    step = select((g > -np.inf) & (indices(g) > 0), indices(g), np.iinfo(np.int32).max)
    step, last = step.min(-1, keepdims=True), _greatest(select(f > -np.inf, indices(f), 0))
    # A coefficient may be small because its terms cancel, and then has their rounding errors. Its
    # neighbours show their size, unless it is the first, or a zero that known terms do reach.
    neighbours = select(k < n - 1, (window(y, -1, n) + window(y, 1, n)) / 2, -np.inf)
    cancelled = (k == 0) | ((y == -np.inf) & ((k - 1) // step < last))
    rounding = select(cancelled, largest, neighbours) + math.log(_ROUNDING * info.eps)
    allowed = jnp.maximum(y + math.log(noise.tolerance(y.dtype)), jnp.maximum(rounding, least))
    return select(fit(g, 1) > -np.inf, unknown > allowed, k // step >= known)


def matters(y: Array, f: Array, g: Array, known: Array, *, plan: Plan, **_: object) -> Array:
    """Marks the coefficients of y = f(g) that f's terms from `known` on could change."""
    y, f, g = (jnp.log(jnp.abs(v)) for v in (y, f, g))
    return matters_by_logs(y, f, g, known, math.log(plan.tiny(y.dtype)), plan)

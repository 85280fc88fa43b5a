"""Quotients and logs: x y = r, and x z y' = z r'."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from jaxseries._kernels.division import divided
from jaxseries._kernels.functions import leveling
from jaxseries._kernels.plan.settings import Plan
from jaxseries._kernels.reductions import largest
from jaxseries._kernels.solve import term_keys
from jaxseries._kernels.solve.choose import solve
from jaxseries._kernels.solve.equation import Equation
from jaxseries._numbers.arrays import (
    constant_term,
    finite_part,
    fit,
    indices,
    select,
    with_constant,
)
from jaxseries._numbers.scaling import MARGIN, octaves, reach


def divide(
    a: Array, b: Array, *, n: int, method: str, plan: Plan, cotangent: bool = False
) -> Array:
    """Returns a / b. If a is a `cotangent`, its leading zeros cancel an inf or NaN in b."""
    a, b = a[..., :n], b[..., :n]
    if cotangent:
        a = fit(a, n)
        marks = a != 0, with_constant(~jnp.isfinite(b), False)
        # How many coefficients there are from a's first term on, and from b's first inf or NaN on.
        (live,), (spoilt,) = (largest(select(v, n - indices(v), 0), plan=plan) for v in marks)
        lead = jnp.where(live > 0, constant_term(b), 1)
        y = divide(a, with_constant(finite_part(b), lead), n=n, method=method, plan=plan)
        return jnp.where(n - indices(y) <= (live - n + spoilt)[..., None], jnp.nan, y)
    if b.shape[-1] == 1:
        return divided(fit(a, n), b, plan)
    return _levelled(a, b, None, n, method, plan)


def integrate(a: Array, b: Array, first: Array, *, n: int, method: str, plan: Plan) -> Array:
    """Returns log(b), from a' = b' and its `first` term. If that is NaN, all of it is."""
    return _levelled(a[..., :n], b[..., :n], first, n, method, plan)


def _levelled(a: Array, b: Array, first: Array | None, n: int, method: str, plan: Plan) -> Array:
    """Returns a / b or, given its `first` term, the integral of a' / b.

    b is scaled to start near 1. The quotient's first term may still underflow, and would take all
    its descendants with it. Then a is lifted by a power of two, and the result brought back.
    """
    narrow, bottom = plan.device.narrow_float64, plan.least_exponent(b.dtype)
    wanted, start = -octaves(constant_term(b), narrow), int(first is not None)

    def shift_and_lift(_: Array) -> Array:
        keys = term_keys.earliest_first((a != 0) & (indices(a) >= start), octaves(a, narrow))
        distances = leveling.distances(b, plan)
        if a.shape[-1] == b.shape[-1]:
            below, above, key = largest(*distances, keys, plan=plan)
        else:  # To share a pass, one would need padding, which a CPU's reduction reads slowly.
            (below, above), (key,) = largest(*distances, plan=plan), largest(keys, plan=plan)
        # The quotient starts with a's first term over b[0], which is so many octaves too small.
        deficit = bottom - (term_keys.earliest(key).size + wanted)
        most = min(-bottom, int(reach(b.dtype)))
        lift = jnp.where((key > 0) & (deficit >= 0), jnp.minimum(deficit + MARGIN, most), 0)
        return jnp.stack([leveling.clipped(wanted, below, above, b.dtype, plan), lift])

    if_far: Callable[..., Array] = leveling.if_far_from_one(b, plan)
    shift, lift = if_far(shift_and_lift, jnp.stack([wanted, 0 * wanted]))
    scale, r_scale, up, down = leveling.factors(b, plan, shift, shift + lift, lift, -lift)
    if first is None:
        e = Equation("quotient", divided(fit(a, 1) * up, fit(b, 1), plan), scale, b, a, r_scale)
    else:
        e = Equation("integral", first, jnp.where(jnp.isnan(first), jnp.nan, scale), b, a, r_scale)
    return if_far(lambda y: jnp.where(indices(y) < start, y, y * down), solve(e, n, method, plan))

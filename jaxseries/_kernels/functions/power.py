"""Powers: x y' = p x' y, or repeated squaring if p is whole."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._kernels.functions import leveling, squaring
from jaxseries._kernels.plan.settings import Plan
from jaxseries._kernels.solve.choose import solve
from jaxseries._kernels.solve.equation import Equation
from jaxseries._numbers.arrays import constant_term, fit, with_constant

# Larger exponents are not whole in float32, or their powers too long to multiply out.
WHOLE_LIMIT = 2**24


def raise_to(
    x: Array,
    p: Array,
    bits: Array,
    *,
    n: int,
    kind: str,
    method: str,
    plan: Plan,
    **_: object,
) -> Array:
    """Returns n coefficients of x^p.

    Whole powers come from repeated squaring. For those x may start with zeros, and the result stays
    accurate past the degree of a polynomial, where the recurrence is unstable.

    Args:
      x: the base.
      p: the exponent, on a last axis of length 1.
      bits: if p is whole, p modulo 2^30, which the float may have rounded. It has that axis too.
      n: the length of the result.
      kind: what is known of p. It is "whole", "sqrt" (1/2), "rsqrt" (-1/2), some "other" number
        that is not whole from 0 up, or "any".
      method: of the sums.
      plan: of the kernel.
    """
    x, p, bits = x[..., :n], constant_term(p), constant_term(bits) & (2**30 - 1)
    lead, zeros = constant_term(x), jnp.zeros_like(x, shape=(*x.shape[:-1], n))

    def by_recurrence(first: Array, p: Array) -> Array:
        e = Equation(
            "power", first[..., None], leveling.scale_of_base(x, first, plan), x, p[..., None]
        )
        return solve(e, n, method, plan)

    # To the power 1, this is right for the exponent 0 too.
    base = jnp.where(p[..., None] == 0, with_constant(zeros, 1), fit(x, n))
    if kind == "whole":
        return squaring.whole_power(base, bits, method, plan)
    if kind in ("sqrt", "rsqrt"):
        return by_recurrence(jnp.sqrt(lead) if kind == "sqrt" else 1 / jnp.sqrt(lead), p)

    # Where x[0]^p would underflow, it solves for a root of |x[0]|^p, and keeps the phase apart.
    integer = p == jnp.round(p.real).astype(p.dtype)
    turned, phase = quarter_turns(lead, bits, integer)
    size = jnp.abs(lead).astype(x.dtype)
    parts = squaring.parts_for(
        (p * jnp.log(turned if jnp.iscomplexobj(x) else size)).real, 4 * n, plan
    )
    is_split, share = parts > 1, p * (1 / parts.astype(x.dtype))
    phase *= jnp.where(is_split, (turned / size) ** p, 1)
    root = functools.partial(by_recurrence, jnp.where(is_split, size, turned) ** share, share)
    if kind == "other":
        y = squaring.squared_back(root(), parts, method, plan)
    else:  # One loop squares the roots back, and multiplies out the whole powers.
        whole = integer & (p.real >= 0) & (p.real < WHOLE_LIMIT)
        y = root() if n <= plan.short.max_stepwise else lax.cond(whole.all(), lambda: zeros, root)
        y, phase = jnp.where(whole[..., None], base, y), jnp.where(whole, 1, phase)
        if n <= 2 * plan.fft.max_direct_length:  # A direct product takes no longer than the solve.
            method = squaring.for_a_remedy(method)
        y = squaring.whole_power(y, jnp.where(whole, bits, parts), method, plan)
    vanishes = integer & (lead == 0) & reaches(p, n)
    y = jnp.where(phase[..., None] == 1, y, phase[..., None] * y)
    return jnp.where(vanishes[..., None], 0, y)


def reaches(p: Array, n: int) -> Array:
    """Says whether a whole p is surely at least n. Beyond 2^24, float32 rounds them both."""
    return p.real > (n - 1) * (1 + 2 * float(jnp.finfo(p.dtype).eps))


def quarter_turns(lead: Array, bits: Array, integer: Array) -> tuple[Array, Array]:
    """For a whole exponent, returns lead / u and u^bits, with u the nearest of 1, -1, i and -i."""
    units = (1, 1j, -1, -1j) if jnp.iscomplexobj(lead) else (1, 0, -1, 0)
    steep = jnp.abs(lead.imag) > jnp.abs(lead.real)
    quarters = steep + 2 * (jnp.where(steep, lead.imag, lead.real) < 0).astype(np.int32)

    def unit(k: Array) -> Array:
        return lax.select_n(k & 3, *(jnp.full_like(lead, u) for u in units))

    turned = jnp.where(integer, lead * unit(-quarters), lead)
    return turned, jnp.where(integer, unit(quarters * (bits & 3)), 1)

"""Division that is exact wherever the quotient is a float, on every device.

If a / a is not exactly 1, then (a + z) / a - 1 starts with noise, and not with a zero that can
cancel. A GPU divides float32 by multiplying with a reciprocal, which errs by up to two roundings.
"""

import jax.numpy as jnp
from jax import Array

from jaxseries._kernels.plan.settings import Plan
from jaxseries._numbers import double_word
from jaxseries._numbers.arrays import select


def divided(a: Array, b: Array, plan: Plan) -> Array:
    """Returns a / b."""
    # If XLA knew b, it would multiply by a rounded 1 / b on any device. It cannot know this one,
    # which only differs where the quotient is NaN anyway.
    b = select(jnp.isnan(a), a, b)
    if plan.device.rounds_division or jnp.finfo(a.dtype).bits == 64:
        return a / b
    rough, correction = double_word.quotient(a, b)
    # Near the bottom of the range, the remainder is not exact. And a zero must keep its sign.
    usable = jnp.isfinite(correction) & (abs(a) * jnp.finfo(a.dtype).eps > plan.tiny(a.dtype))
    return select(usable & (correction != 0), rough + correction, rough)

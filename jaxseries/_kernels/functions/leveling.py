"""Scales a divisor or a base by a power of two, so that it starts near 1.

The terms of a recurrence are x[0] times as large as those of its solution, and so may be out of
range where the solution is not. An *octave* is a factor of two.
"""

import functools
from collections.abc import Callable, Sequence
from typing import TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._kernels.loops import once_if
from jaxseries._kernels.plan.settings import Plan
from jaxseries._kernels.reductions import any_marked, largest
from jaxseries._kernels.solve import term_keys
from jaxseries._numbers.arrays import constant_term, fit, indices, magnitude
from jaxseries._numbers.scaling import MARGIN, octaves, power_of_two

State = TypeVar("State")
# A divisor that starts within so many octaves of 1 moves only terms at the edge out of range.
_NEAR = 4


def distances(x: Array, plan: Plan) -> tuple[Array, Array]:
    """Returns by how many octaves each number lies below 1, and above it."""
    size = octaves(x, plan.device.narrow_float64)
    return jnp.maximum(-size, 0), jnp.maximum(size, 0)


def clipped(shift: Array, below: Array, above: Array, dtype: np.dtype, plan: Plan) -> Array:
    """Limits a shift by octaves to what leaves numbers with these `distances` in range."""
    edge = -plan.least_exponent(dtype) - MARGIN
    return jnp.clip(shift, jnp.minimum(below - edge, 0), jnp.maximum(edge - above, 0))


def factors(like: Array, plan: Plan, *shifts: Array) -> list[Array]:
    """Returns 2 to each power, on a last axis, in the dtype of `like`."""
    emulated = plan.device.narrow_float64
    if plan.is_huge(like.shape[:-1]):  # Each is then fused into the pass that reads it.
        powers = [power_of_two(v, like.dtype, emulated) for v in shifts]
    else:  # One kernel makes them all, and XLA does not compile them into each of their readers.
        powers = list(
            lax.optimization_barrier(power_of_two(jnp.stack(shifts), like.dtype, emulated))
        )
    return [v.astype(like.dtype)[..., None] for v in powers]


def if_far_from_one(x: Array, plan: Plan) -> Callable[[Callable[[State], State], State], State]:
    """Returns what applies a step to a state, if that only matters where x[0] is far from 1.

    A large batch has no time for another pass through memory, so it looks first.
    """
    if not plan.looks_first(x.shape[:-1], x.shape[-1]):
        return lambda step, state: step(state)
    far = abs(octaves(constant_term(x), plan.device.narrow_float64)) > _NEAR
    return functools.partial(once_if, any_marked(far))


def is_near_an_edge(x: Array, plan: Plan) -> Array:
    """Marks the numbers that are within the `MARGIN` of either end of the range, or beyond it."""
    least, size = plan.tiny(x.dtype) * 2.0**MARGIN, magnitude(x)
    return ~((size > least) & (size < 1 / least))


def to_one(x: Array, operands: Sequence[Array], plan: Plan) -> tuple[Array, list[Array]]:
    """Returns the power of two that brings x[0] near 1, whatever that does to the operands.

    With it come marks for an x[0] that is 0, and for the terms that it would move too far.
    """
    lead, narrow = fit(x, 1), plan.device.narrow_float64
    size = octaves(lead, narrow)
    scale = power_of_two(-size, x.dtype, narrow).astype(x.dtype)
    far = abs(size) > _NEAR
    return scale, [
        lead == 0,
        *(far & (v != 0) & is_near_an_edge(v * scale, plan) for v in operands),
    ]


def scale_of_base(x: Array, first: Array, plan: Plan) -> Array:
    """Returns the power of two that brings x[0] nearest to 1 and leaves all of x in range.

    The products of `first`, the constant term of the power, with the later terms of x stay in range
    even if some of x cannot.
    """
    narrow = plan.device.narrow_float64
    wanted, (under, over) = -octaves(constant_term(x), narrow), distances(first, plan)

    def keeping_all(_: Array) -> Array:
        keys = term_keys.largest_first((x != 0) & (indices(x) > 0), octaves(x, narrow))
        below, above, key = largest(*distances(x, plan), keys, plan=plan)
        # By so many octaves, the largest of the later terms is below x[0].
        fall = jnp.maximum(-wanted - term_keys.largest(key).size, 0)
        return jnp.stack([clipped(wanted, below, above, x.dtype, plan), fall])

    shift, fall = if_far_from_one(x, plan)(keeping_all, jnp.stack([wanted, 0 * wanted]))
    return factors(x, plan, clipped(shift - wanted, under, over - fall, x.dtype, plan) + wanted)[0]

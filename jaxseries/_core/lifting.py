"""Keeps derivatives right in a series that rises out of underflow, as a Poisson law may.

The derivative of a coefficient is made of earlier ones. Those may have underflowed where it has
not, and under a logarithm they count as much as it does. So under a derivative, such a row is
computed at a multiple of its size, and the derivative is taken before that is divided out.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxseries._core.unknown import nan_gradient
from jaxseries._jax import tangents
from jaxseries._jax.casts import with_casts
from jaxseries._jax.tangents import Tangent
from jaxseries._jax.upgrades import recomputed
from jaxseries._kernels.primitives import all_zero
from jaxseries._numbers.arrays import select


class Lifting(NamedTuple):
    """How to compute an op at a larger size."""

    operands: list[Array]  # They give a multiple of the result.
    back: Callable[[Array], Array]  # Divides that multiple out.
    rows: Array | bool  # Marks the rows in which a result of zeros alone is an underflow.


def headroom(dtype: np.dtype) -> int:
    """Returns the log of a multiple that makes what still underflows smaller than any rounding."""
    return math.ceil(4 - math.log(jnp.finfo(dtype).eps))


def underflows(log: Array) -> Array:
    """Marks the numbers, given by their logs, that are not 0 but too small for a float."""
    return (log < math.log(jnp.finfo(log.dtype).tiny)) & jnp.isfinite(log)


def multiple(log: Array) -> Array:
    """Returns a power of two of about e^headroom where a number with this log underflows, or 1."""
    octaves = math.ceil(headroom(log.dtype) / math.log(2))
    return select(underflows(log.real), 2.0**octaves, jnp.ones_like(log))


def lifted(op: Callable[..., Array], lift: Callable[..., Lifting]) -> Callable[..., Array]:
    """Returns the op with derivatives taken at the larger size. Its value alone costs no more.

    Wide series need none of this, and pass `wide=True`.
    """

    def apply(*arrays: Array, wide: bool = False, **options: Any) -> Array:
        plain = functools.partial(op, **options)
        if wide:
            return plain(*arrays)

        def at_the_larger_size(*xs: Array) -> Array:
            operands, back, rows = lift(*xs)

            @recomputed
            def finish(y: Array, source: Array) -> Array:
                # A row may underflow as a whole. Its zeros must not then cancel a gradient's NaN.
                return nan_gradient(back(y), rows & all_zero(y), source, only_nan=True)

            return finish(plain(*operands), xs[0])

        @with_casts
        def push(xs: Sequence[Array], ts: Sequence[Tangent]) -> tuple[Array, Array]:
            return tangents.jvp(at_the_larger_size, xs, ts)

        both = jax.custom_jvp(lambda *xs: plain(*xs))
        both.defjvp(push, symbolic_zeros=True)
        return both(*arrays)

    return apply

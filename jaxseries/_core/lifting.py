"""Keeps derivatives right in a series that rises out of underflow, as a wide bell does.

The derivative of a coefficient is made of earlier ones. Those may have underflowed where it has
not, and under a logarithm they count as much as it does. So under a derivative, such a row is
computed at a multiple of its size, and the derivative is taken before that is divided out.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxseries._core.jaxprs import with_operands
from jaxseries._numbers.casts import with_casts

# Gets an op's operands. Returns those that give a larger result, and what undoes that.
Lift = Callable[..., tuple[list[Array], Callable[[Array], Array]]]


def headroom(dtype: np.dtype) -> int:
    """Returns the log of a multiple that makes what still underflows smaller than any rounding."""
    return math.ceil(4 - math.log(jnp.finfo(dtype).eps))


def underflows(log: Array) -> Array:
    """Marks the numbers, given by their logs, that are not 0 but too small for a float."""
    return (log < math.log(jnp.finfo(log.dtype).tiny)) & jnp.isfinite(log)


def lifted(op: Callable[..., Array], lift: Lift) -> Callable[..., Array]:
    """Returns the op with derivatives taken at the larger size. Its value alone costs no more.

    Wide series need none of this, and pass `wide=True`.
    """

    def apply(*arrays: Array, wide: bool = False, **options: Any) -> Array:
        plain = functools.partial(op, **options)
        if wide:
            return plain(*arrays)

        def at_the_larger_size(*xs: Array) -> Array:
            operands, back = lift(*xs)
            return back(plain(*operands))

        @with_casts
        def push(xs: Sequence[Array], ts: Sequence[Any]) -> tuple[Array, Array]:
            live = [i for i, t in enumerate(ts) if not isinstance(t, SymbolicZero)]
            moving = with_operands(at_the_larger_size, xs, live)
            return jax.jvp(moving, [xs[i] for i in live], [ts[i] for i in live])

        both = jax.custom_jvp(lambda *xs: plain(*xs))
        both.defjvp(push, symbolic_zeros=True)
        return both(*arrays)

    return apply

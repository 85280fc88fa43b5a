"""The product of two sparse series, from the pairs of their terms that are not zero."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._kernels.loops import loop
from jaxseries._kernels.plan.settings import Plan
from jaxseries._kernels.slices import entry, put_entry
from jaxseries._numbers.arrays import finite_part, window
from jaxseries._numbers.lengths import ceil_div

# Each stage adds to a part of the product that is small enough to stay in cache.
_STAGES = 32
# Beyond any degree. Degrees are unsigned, so that a sum of two fits in 32 bits, even with this one.
_END = np.uint32(2**31)


def most_pairs(terms: int, outputs: int, plan: Plan) -> int:
    """Returns how many pairs of terms take as long as an FFT product, or 0 if it is not tried."""
    suits = plan.device.rows_in_turn and terms >= plan.sums.min_terms_for_pairs
    return plan.sums.pairs_per_output * outputs if suits else 0


def _support(x: Array) -> tuple[Array, Array]:
    """Returns how many terms of x are not zero, and a list of their degrees that ends in `_END`."""

    def note(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        count, degrees = state
        return count + (entry(x, k) != 0), put_entry(degrees, k.astype(np.uint32), count)

    start = lax.full((), 0, np.int32), lax.full([len(x) + 1], 0, np.uint32)
    count, degrees = loop(0, len(x), note, start)
    return count, put_entry(degrees, jnp.asarray(_END), count)


def product(x: Array, y: Array, start: int, length: int) -> Array:
    """Returns `length` coefficients of the product of finite parts, from `start` on."""
    x, y, end = finite_part(x), finite_part(y), start + length
    (x_count, x_degrees), (_, y_degrees) = _support(x), _support(y)

    def add_stage(stage: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        """Adds the pairs that are left and whose degrees add up to less than `reach`."""
        reach = jnp.minimum((stage + 1) * ceil_div(end, _STAGES), end).astype(np.uint32)

        def add_row(i: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            """Multiplies one term of x by the terms of y that follow those it is `done` with."""
            done, total = state
            lag = entry(x_degrees, i)

            def in_reach(state: tuple[Array, Array]) -> Array:
                return lag + entry(y_degrees, state[0]) < reach

            def add_pair(state: tuple[Array, Array]) -> tuple[Array, Array]:
                j, total = state
                degree = entry(y_degrees, j)
                k, term = lag + degree, entry(x, lag) * entry(y, degree)
                return j + 1, put_entry(total, entry(total, k) + term, k)

            j, total = lax.while_loop(in_reach, add_pair, (entry(done, i), total))
            return put_entry(done, j, i), total

        # One loop over stages and rows together could take more steps than an int32 counts.
        return loop(0, x_count, add_row, state)

    nothing = lax.full(x.shape, 0, np.int32), lax.full([end], 0, x.dtype)
    return window(loop(0, _STAGES, add_stage, nothing)[1], start, length)

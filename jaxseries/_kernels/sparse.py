"""The product of two sparse series, from the pairs of their terms that are not zero."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._kernels.loops import entry, loop, put_entry
from jaxseries._numbers.arrays import ceil_div, finite_part, window

# Each stage adds to a part of the product that is small enough to stay in cache.
_STAGES = 32


def product(x: Array, y: Array, start: int, length: int) -> Array:
    """Returns `length` coefficients of the product of finite parts, from `start` on."""
    # One list of places serves both operands. The 1 after y ends it.
    terms = finite_part(jnp.concatenate([x, y, jnp.ones(1, x.dtype)]))
    end, zero = start + length, lax.full((), 0, np.int32)

    def note(i: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        count, rows, places = state
        places = put_entry(places, i.astype(np.int32), count)
        return count + (entry(terms, i) != 0), jnp.where(i == len(x), count, rows), places

    blank = lax.full(terms.shape, 0, np.int32)
    _, rows, places = loop(0, len(terms), note, (zero, zero, blank))

    def add_row(step: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        """Multiplies one term of x by the terms of y that follow those it is `done` with."""
        (done, total), (stage, i) = state, jnp.divmod(step.astype(np.int32), rows)
        lag = entry(places, i)
        reach = jnp.minimum((stage + 1) * ceil_div(end, _STAGES), end)
        last = len(x) + jnp.minimum(reach - lag, len(y))

        def add_pair(state: tuple[Array, Array]) -> tuple[Array, Array]:
            j, total = state
            at = entry(places, rows + j)
            k, term = lag + at - len(x), entry(terms, lag) * entry(terms, at)
            return j + 1, put_entry(total, entry(total, k) + term, k)

        state = entry(done, i), total
        j, total = lax.while_loop(lambda s: entry(places, rows + s[0]) < last, add_pair, state)
        return put_entry(done, j, i), total

    total = loop(0, _STAGES * rows, add_row, (blank, lax.full([end], 0, x.dtype)))[1]
    return window(total, start, length)

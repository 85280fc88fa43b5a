"""cosh and sinh of a series with no constant term, from exp(t) and exp(-t).

They are the even and the odd powers of t in exp(t). Half the difference of the two exponentials
loses the odd powers where the even ones are far larger: in the z^3 of sinh(1e-9 (z + z^2)), which
is 1e-27 / 6 beside 1e-18. The coupled recurrence keeps them apart, but is quadratic. So it runs
only where the difference is seen to cancel.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._jax.scan import scan
from jaxseries._kernels import noise
from jaxseries._kernels.kernel import LONGEST
from jaxseries._kernels.rare import if_any
from jaxseries._numbers.arrays import (
    indices,
    magnitude,
    one,
    reverse,
    select,
    times_degrees,
    window,
)

# The cancellation follows a pattern, so it shows among this many first coefficients.
_HEAD = 64


def even_and_odd(
    t: Array, up: Array, down: Array, start: Array, method: str
) -> tuple[Array, Array]:
    """Returns cosh(t) and sinh(t), given up = exp(t) and down = exp(-t).

    They are to be combined into a function of `start` + t. Unless that number is tiny, it mixes the
    even powers into the odd ones, and there is nothing to lose.
    """
    even, odd, n = (up + down) / 2, (up - down) / 2, up.shape[-1]
    if not may_cancel(t, n) or method == "fft":  # Its errors count against the largest term.
        return even, odd
    rows = loses_odd_powers(t, even, odd, start)
    both = if_any(rows, _coupled, t, n=2 * n, dtype=t.dtype, terms=n, method=method)
    return select(rows, both[..., :n], even), select(rows, both[..., n:], odd)


def may_cancel(t: Array, n: int) -> bool:
    """Says whether n terms of a function of exp(t) need a recurrence to fall back on.

    A linear t has one power in each coefficient. Near the limit of length, a recurrence is out of
    reach.
    """
    return min(t.shape[-1], n) > 2 and 2 * n <= LONGEST


def loses_odd_powers(t: Array, even: Array, odd: Array, start: Array) -> Array:
    """Marks the rows where `odd`, half the difference of exp(t) and exp(-t), has cancelled."""
    large, small = (magnitude(lax.stop_gradient(v[..., 1:_HEAD])) for v in (even, odd))
    share = float(jnp.finfo(t.dtype).eps) / noise.tolerance(t.dtype)
    lost = (small < share * large).sum(-1, keepdims=True, dtype=np.int32)
    # One of many coefficients may be small by chance. And an odd t loses only exact zeros.
    rows = (lost > int(odd.shape[-1] > _HEAD)) & (magnitude(lax.stop_gradient(start)) < share)
    return rows & ((t != 0) & (indices(t) % 2 == 0)).any(-1, keepdims=True)


def _coupled(t: Array, terms: int, **_: str) -> Array:
    """Solves cosh' = t' sinh and sinh' = t' cosh, and returns the one followed by the other."""
    taps = reverse(times_degrees(t)[..., 1:terms])
    lags = taps.shape[-1]
    first = jnp.stack([one(t), jnp.zeros_like(one(t))])

    def step(recent: Array, k: Array) -> tuple[Array, Array]:
        products = select(indices(recent) >= lags - k, taps[None] * recent, 0)
        new = products.sum(-1, keepdims=True)[::-1] / k.astype(t.dtype)
        return jnp.concatenate([recent[..., 1:], new], -1), new[..., 0]

    later = scan(step, window(first, 1 - lags, lags), lax.iota(np.int32, terms - 1) + 1)[1]
    return jnp.concatenate(list(jnp.concatenate([first, jnp.moveaxis(later, 0, -1)], -1)), -1)

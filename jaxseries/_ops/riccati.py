"""tan and tanh from their Riccati equations, y' = (1 + y^2) x' and y' = (1 - y^2) x'.

The quick way to these functions is a quotient of exponentials, whose terms may dwarf its own. Those
of exp(1 / (1 - z)) grow faster than any power of the degree, while those of tanh(1 / (1 - z)) fall.
The quotient is then rounding noise. The equation forms nothing so large, but takes quadratic time.
So it is solved only where the quotient is seen to cancel.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._core.domains import Domain
from jaxseries._jax.scan import scan
from jaxseries._kernels import noise
from jaxseries._kernels.primitives import product
from jaxseries._kernels.rare import if_any
from jaxseries._numbers.arrays import (
    constant_term,
    differentiate,
    fit,
    indices,
    magnitude,
    one,
    over_degrees,
    select,
    window,
    with_constant,
)
from jaxseries._ops.parity import may_cancel

# By the bits of the dtype: how many times as large as a result the terms of its source may be.
_MOST_CANCELLATION = {32: 2.0**6, 64: 2.0**12}
# Up to this length, the equation costs little.
_SHORT = 64
# A result may pass close to 0 by chance, over this share of the degrees that lead up to there.
_BY_CHANCE = 1 / 16
NOISE = Domain(
    lambda out, x: jnp.isnan(out[..., 1:2]).any(-1) & jnp.isfinite(x).all(-1),
    'with method="fft", these coefficients are rounding noise. Use the default method.',
)


class _Past(NamedTuple):
    """What the equation has given so far."""

    upward: Array  # The result's terms, from the first one up.
    downward: Array  # The same, from the newest one down.
    slopes: Array  # The terms of 1 + sign y^2, from the newest one down.


def where_it_cancels(
    y: Array,
    source: Array,
    slowly: Callable[..., Array],
    x: Array,
    slope: Array,
    *others: Array,
    method: str,
    also: Array | bool = False,
    **options: Any,
) -> Array:
    """Returns a function y of x, computed again in the rows where it is far below its source.

    Args:
      y: the function, from the quotient. Its constant term is left to the caller.
      source: the series that it was computed from.
      slowly: `solution` or `integral_of_tanh`. It gets the arguments from x on, and the `options`.
      x: the argument.
      slope: that of the tangent at x[0].
      *others: arrays with the batch shape of x.
      method: "fft" is never quadratic, so there such a row is NaN.
      also: marks further rows to compute again.
      **options: static arguments.
    """
    n, eps = y.shape[-1], float(jnp.finfo(y.dtype).eps)
    if not may_cancel(x, n):
        return y
    large, small = (magnitude(with_constant(lax.stop_gradient(v), 0)) for v in (source, y))
    if method == "fft":  # Its errors count against the largest coefficient.
        error = eps * large.max(-1, keepdims=True)
        return select(error > noise.tolerance(y.dtype) * small.max(-1, keepdims=True), np.nan, y)
    # A tiny slope may have underflowed. The result is then close to its source, up to its poles.
    rows = (_cancelled(large, small) | also) & (magnitude(slope) > eps)
    options |= {"terms": n, "method": method}
    again = if_any(rows, slowly, x, slope, *others, n=n, dtype=y.dtype, **options)
    return select(rows, again, y)


def _cancelled(large: Array, small: Array) -> Array:
    """Marks the rows where a result is too far below its source, from the magnitudes of both."""
    lost = large > _MOST_CANCELLATION[jnp.finfo(large.dtype).bits] * noise.envelope(small)
    if lost.shape[-1] <= _SHORT:
        return lost.any(-1, keepdims=True)
    # A lost coefficient counts as a share of the degrees up to its own. In a comb, it stands for
    # the whole gap between two terms.
    k = indices(lost).astype(np.float32)
    count = (large > 0).astype(np.float32).sum(-1, keepdims=True)
    gap = select(large > 0, k, 0).max(-1, keepdims=True) / jnp.maximum(count, 1)
    return select(lost, gap / (k + _SHORT * gap), 0).sum(-1, keepdims=True) > _BY_CHANCE


def solution(
    x: Array, slope: Array, value: Array, size: Array, *, terms: int, sign: int, **_: str
) -> Array:
    """Returns size (y - y[0]), where y' = (1 + sign y^2) x'.

    Args:
      x: the argument.
      slope: size (1 + sign y[0]^2), which would cancel if it were computed from the value.
      value: y[0].
      size: a factor that keeps a tiny result from underflowing.
      terms: the length of the result.
      sign: 1 for tan, and -1 for tanh.
    """
    rate = differentiate(x)[..., :terms]

    def put_first(new: Array, older: Array) -> Array:
        return jnp.concatenate([new, older[..., :-1]], -1)

    def step(past: _Past, k: Array) -> tuple[_Past, None]:
        total = select(indices(rate) < k, rate * past.slopes, 0).sum(-1, keepdims=True)
        new = total / k.astype(x.dtype)
        square = (past.upward[..., 1:] * (past.downward / size)).sum(-1, keepdims=True)
        upward = select(indices(past.upward) == k, new, past.upward)
        slopes = put_first(sign * (2 * value * new + square), past.slopes)
        return _Past(upward, put_first(new, past.downward), slopes), None

    zeros = jnp.zeros_like(fit(x, terms))
    start = _Past(zeros, zeros[..., 1:], fit(slope, rate.shape[-1]))
    return scan(step, start, lax.iota(np.int32, terms - 1) + 1)[0].upward


def integral_of_tanh(x: Array, slope: Array, offset: Array, *, terms: int, **_: str) -> Array:
    """Returns the integral of (offset + tanh(x) - tanh(x[0])) x'. The rest is as in `solution`."""
    rest = solution(x, slope, jnp.tanh(fit(x, 1)), one(x), terms=terms, sign=-1)
    rate = product(with_constant(rest, constant_term(offset)), differentiate(x), terms, "direct")
    return over_degrees(window(rate, -1, terms))

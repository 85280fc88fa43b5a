"""Finds the exponents for which the recurrence of exp is unstable, and how far to scale them down.

The recurrence y' = x' y has other solutions beside the one that is wanted, and each rounding error
starts some of them. If x has terms of both signs, they may outgrow it. In float64 they are a tenth
of term 320 of exp(-7.6 z + 1.2 z^2 + 0.2 z^3), although rounding the input hardly moves that term.

A small exponent leaves them no room to grow. So the remedy is *scaling and squaring*: exp(x) is
exp(x / parts) to the power `parts`. Its products take longer than the recurrence. So a row that may
need them is first solved twice, with different rounding errors, to see whether it does.

Plain and wide series share this module, so it compares *sizes*: the base-2 logs of magnitudes.
"""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._kernels import noise
from jaxseries._kernels.loops import once_if, seldom_repeated
from jaxseries._kernels.reductions import Reducer, any_marked, best_of, reduce_each, reduce_last
from jaxseries._numbers.arrays import indices, select, window
from jaxseries._numbers.scaling import exponent_bits, power_of_two
from jaxseries._numbers.wide import Wide, fitted, mantissa

Y = TypeVar("Y", Array, Wide)
# By the bits of the dtype: up to this many terms, or this `_norm`, the errors cannot grow enough to
# matter.
_FEW_TERMS = {32: 24, 64: 48}
_SMALL_NORM = {32: 3.0, 64: 6.0}
# The passes, in order: with x changed in its last bits, with x as it is, and with x scaled down.
# Most rows need only the second.
_NUDGED, _PLAIN, _SCALED, _DONE = range(4)


class Arithmetic(NamedTuple, Generic[Y]):
    """What this module needs to know of plain numbers, or of wide ones."""

    size: Callable[[Y], Array]  # In float32, to the nearest octave. It is -inf for 0, inf and NaN.
    subtract: Callable[[Y, Y], Y]
    least: float  # Below this size, a number may have lost digits to underflow.


class _Passes(NamedTuple, Generic[Y]):
    """The state of the loop over passes."""

    number: Array  # The next pass.
    parts: Array
    y: Y  # The result of the last pass.


def can_matter(x: Array | Wide, n: int) -> bool:
    """Says whether n terms of exp(x) need this module, by the shape and the dtype of x alone.

    For a quadratic, the other solution never grows faster.
    """
    return min(x.shape[-1], n) > 3 and n > _FEW_TERMS[jnp.finfo(x.dtype).bits]


def stable_root(
    solve: Callable[[Array, Array], Y],
    x: Y,
    parts: Array,
    n: int,
    on: Arithmetic[Y],
    look_first: bool = False,
) -> tuple[Y, Array]:
    """Returns n terms of exp(x / parts), and `parts`, which it raises where that is needed.

    Args:
      solve: gets `parts` and a factor near 1 for each row. It runs the recurrence for
        exp(x / parts), with all of x but its constant term times that factor.
      x: the exponent.
      parts: a power of two for each row, on a last axis of length 1.
      n: the length of the result.
      on: the arithmetic of x and the result.
      look_first: whether to skip each check that no row needs. That takes longer to compile.
    """

    def only_for(rows: Array, check: Callable[[], Array], dtype: type) -> Array:
        blank = jnp.zeros_like(rows, dtype)
        found = once_if(any_marked(rows), lambda _: check(), blank) if look_first else check()
        return select(rows, found, blank)

    info = jnp.finfo(x.dtype)
    norm = only_for(can_cancel(mantissa(x)), lambda: _norm(on.size(x), n), np.float32)
    suspect = norm > _SMALL_NORM[info.bits]
    # The next power of two above the norm brings it below 1.
    enough = jnp.maximum(parts, 1 << (32 - lax.clz(jnp.minimum(norm, n).astype(np.int32))))

    def next_pass(last: _Passes[Y]) -> _Passes[Y]:
        nudged = suspect & (last.number == _NUDGED)
        y = solve(last.parts, select(nudged, 1 + 2 * info.eps, np.ones((), x.dtype)))
        unstable = only_for(suspect & (last.number == _PLAIN), lambda: _differ(y, last.y, on), bool)
        settled = (last.number == _PLAIN) & ~any_marked(unstable)
        following = select(settled, _DONE, last.number + 1)
        return _Passes(following, select(unstable, enough, last.parts), y)

    first = select(any_marked(suspect), np.int32(_NUDGED), _PLAIN)
    start = _Passes(first, parts, fitted(x, n))  # The first pass replaces all of y.
    done = seldom_repeated(lambda passes: passes.number != _DONE, next_pass, start)
    return done.y, done.parts


def is_suspect(x: Array, n: int, on: Arithmetic[Array]) -> Array:
    """Marks the rows that `stable_root` would solve twice."""
    return can_cancel(x) & (_norm(on.size(x), n) > _SMALL_NORM[jnp.finfo(x.dtype).bits])


def can_cancel(x: Array) -> Array:
    """Marks the rows where neither x(z) nor x(-z) is positive in all terms but the constant."""

    def not_positive(v: Array) -> tuple[Array, Reducer]:
        return (indices(x) > 0) & ((v.real < 0) | (v.imag != 0)), lax.bitwise_or

    alternated = select(indices(x) & 1 == 1, -x, x)
    return lax.bitwise_and(*reduce_each(not_positive(x), not_positive(alternated)))[..., None]


def _norm(size: Array, n: int) -> Array:
    """Returns the root mean square of x - x[0], from the sizes of its terms.

    It is taken on the circle that decides term n of exp(x), where z x' comes to about n.
    """
    j = jnp.maximum(indices(size), 1).astype(size.dtype)
    size = select(indices(size) > 0, size, -np.inf)
    # The radius is 2^-rate. It leaves term j of z x' at most n / j.
    rates = (size + exponent_bits(j * j / n, False).astype(j.dtype)) / j
    rate = lax.optimization_barrier(best_of(rates, indices(rates), -np.inf))[0][..., None]
    on_circle = select(size > -np.inf, size - rate * j, -np.inf)
    squares = power_of_two((2 * on_circle).clip(-99, 99).astype(np.int32), size.dtype)
    return jnp.sqrt(reduce_last(squares, lax.add))[..., None]


def _differ(y: Y, other: Y, on: Arithmetic[Y]) -> Array:
    """Marks the rows in which two results differ by as much as `noise.is_noise` would refuse."""
    size, gap, n = on.size(y), on.size(on.subtract(y, other)), y.shape[-1]
    inner = (indices(size) > 0) & (indices(size) < n - 1)
    neighbours = select(inner, (window(size, -1, n) + window(size, 1, n)) / 2, -np.inf)
    share = noise.allowance(indices(size).astype(np.float32), y.dtype)
    allowed = jnp.maximum(size, neighbours) + exponent_bits(share / 2, False).astype(size.dtype)
    differs = (size > on.least) & (gap > allowed)
    return reduce_last(differs, lax.bitwise_or)[..., None]

"""Finds the outputs that are exactly zero because the operands are *combs*.

A comb has terms only at every d-th degree, where d is its *period*. An FFT would leave rounding
noise in the gaps, and could never certify it.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._kernels.loops import loop
from jaxseries._kernels.plan.settings import Plan
from jaxseries._kernels.reductions import reduce_last
from jaxseries._kernels.slices import take
from jaxseries._numbers.arrays import indices, window
from jaxseries._numbers.lengths import ceil_div

_Pair = tuple[Array, Array]
_TOP = np.int32(2**30)  # Beyond every index. It is the period of a single term, or of none.


def _until(
    test: Callable[[_Pair], Array], step: Callable[[_Pair], _Pair], state: _Pair, plan: Plan
) -> _Pair:
    """Loops while the test holds, which is at most once for each bit of an index."""
    if plan.device.host_waits:
        return loop(0, 31, lambda _, state: step(state), state)
    return lax.while_loop(test, step, state)


def _least(values: Array, mask: Array) -> Array:
    """Returns the least of the marked values on the last axis, or `_TOP`."""
    return _TOP - reduce_last(jnp.where(mask, _TOP - values, 0), lax.max)


def period(offsets: Array, known: Array, plan: Plan) -> Array:
    """Returns the greatest common divisor of `known` and the offsets on the last axis.

    Each step takes a remainder, as Euclid's does, and at least halves the divisor.
    """

    def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
        divisor = state[0][..., None]
        rest = lax.rem(offsets, jnp.broadcast_to(divisor, offsets.shape))
        rest = jnp.where(divisor < _TOP, lax.min(rest, abs(divisor - rest)), rest)
        least = _least(rest, rest > 0)
        return lax.min(least, state[0]), (least > 1) & (least < _TOP)

    return _until(lambda state: state[1].any(), step, (known, known > 1), plan)[0]


def unreached(taps: Array, rhs: Array, plan: Plan) -> Array:
    """Marks the degrees that no multiple of the taps' period leads to from a term of rhs."""
    n, lags = len(rhs), jnp.where((taps != 0).any(0), indices(taps[0]), 0)
    stride = period(lags, jnp.asarray(_TOP), plan)

    def spread(state: _Pair) -> _Pair:
        """Moves what is reached up by the stride, and doubles that."""
        stride, dead = state
        earlier = take(~window(~dead, -n, 2 * n), n - stride, n)
        doubled = 2 * jnp.minimum(stride, ceil_div(n, 2))
        return jnp.minimum(doubled, n), dead & earlier

    start = jnp.where(stride > 1, jnp.minimum(stride, n), n), (rhs == 0) & (stride > 1)
    return _until(lambda state: state[0] < n, spread, start, plan)[1]


class Lattice(NamedTuple):
    """Where the terms of two series may be: at their `first`, plus multiples of one period."""

    first: Array  # Of each series, on the first axis.
    period: Array

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> "Lattice":
        """Returns that of a batch of pairs with no term yet."""
        return cls(jnp.full((2, *shape), _TOP), jnp.full(shape, _TOP))

    def including(self, live: Array, start: Array, plan: Plan) -> "Lattice":
        """Takes in the terms of both series from `start` on. `live` marks those that are not 0."""
        k = start.astype(np.int32) + indices(live)
        first = lax.min(self.first, _least(k, live))
        own = jnp.unstack(jnp.where(live, k - first[..., None], 0))
        offsets = jnp.concatenate([*own, (self.period % _TOP)[..., None]], -1)
        return Lattice(first, period(offsets, self.period, plan))

    def misses(self, start: Array, length: int) -> Array:
        """Marks the coefficients of their product, from `start` on, that have no term."""
        k = start.astype(np.int32) + jnp.arange(length, dtype=np.int32)
        offsets = k - self.first[0][..., None] - self.first[1][..., None]
        return offsets % self.period[..., None] > 0

"""Solves a long recurrence with few taps, as a scan over *chunks* of its coefficients.

All that a chunk needs from the earlier ones is their last few coefficients, its *state*. The state
after a chunk is an affine function of the state before it: a *transition matrix* times that state,
plus the chunk's response to its own right sides. So there are three steps:

1. All chunks are solved side by side from a state of zeros, which gives their responses.
2. A prefix scan composes the affine maps, and finds the true state before each chunk.
3. All chunks are solved side by side again, from those states.

The scan multiplies transition matrices. With clustered poles, as a Butterworth filter has, those
products cancel to many digits. So it works in double-word arithmetic.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._jax.scan import scan
from jaxseries._kernels.loops import loop
from jaxseries._kernels.plan.settings import Plan
from jaxseries._kernels.slices import Index, take
from jaxseries._kernels.solve import residual
from jaxseries._kernels.solve.equation import Recurrence, diagonal_at, weigh
from jaxseries._kernels.solve.refinement import Attempt, refined
from jaxseries._numbers import double_word
from jaxseries._numbers.arrays import blocks_of, finite_part, fit
from jaxseries._numbers.double_word import DoubleWord
from jaxseries._numbers.lengths import ceil_div, next_power_of_two


def solve(r: Recurrence, plan: Plan) -> Attempt:
    """Solves one row. Each further try solves for the residual, and adds that correction."""
    chunks = _Chunks(r, plan)
    transitions = chunks.transitions()

    def improve(last: Attempt, _: Array) -> Attempt:
        y = last.y + chunks.solve(finite_part(last.remainder), transitions)
        found = residual.summed_directly(r, y, plan)
        # Near underflow the low words are lost, and each chunk magnifies that as it does roundings.
        found = found._replace(underflow=found.underflow * _more_digits(y.dtype))
        tolerance = residual.rounding(r.taps.size, y.dtype)
        return Attempt(found.y, found.values, found.allows(found.values, tolerance))

    return refined(improve, jnp.zeros_like(r.rhs), r.rhs, plan)


def _more_digits(dtype: np.dtype) -> float:
    """Returns how many times as precise as float32 a dtype is. So much more can be magnified."""
    return float(jnp.finfo(np.float32).eps / jnp.finfo(dtype).eps)


class _AffineMaps(NamedTuple):
    """For each chunk, what makes the state after it. Constant taps have one matrix for all."""

    matrix: DoubleWord  # Of shape (chunks or 1, order, order).
    response: DoubleWord  # Of shape (chunks, order, 1).


class _Chunks:
    """One row, cut into chunks. A state has its oldest coefficient first."""

    def __init__(self, r: Recurrence, plan: Plan):
        self._r, self._block, self._order = r, plan.parallel.block, r.taps.shape[-1] - 1
        # If each chunk has its own matrix, longer chunks keep all of them within half the memory of
        # the solution. Their products take `order` times as much.
        least = 2 * self._order**2 if r.is_varying else 0
        self._size = next_power_of_two(max(plan.parallel.chunk, least))
        self._count = ceil_div(len(r.rhs), self._size)

    def solve(self, rhs: Array, transitions: DoubleWord) -> Array:
        """Returns the solution for these right sides."""
        columns = blocks_of(rhs, self._size).T
        response, _ = self._run(jnp.zeros((self._order, self._count), rhs.dtype), columns)
        after = _prefix_scan(_AffineMaps(transitions, double_word.of(response.T[..., None])))
        _, y = self._run(_delayed(after.high, 1)[..., 0].T, columns)
        return fit(y.T.ravel(), len(rhs))

    def transitions(self) -> DoubleWord:
        """Returns the transition matrices."""
        r, identity = self._r, jnp.eye(self._order, dtype=self._r.rhs.dtype)
        if r.is_varying:  # Column j is where the state with a single 1 at j ends.
            units = jnp.broadcast_to(identity[..., None], (*identity.shape, self._count))
            after, _ = self._run(units, jnp.zeros((self._size, 1), identity.dtype))
            return double_word.of(jnp.moveaxis(after, -1, 0))
        # The companion matrix takes one step, and its squares take twice as many each time.
        last_row = double_word.quotient(-r.taps[:, :0:-1], r.diagonal)
        shift = double_word.of(identity[1:])
        companion = jax.tree.map(lambda a, b: jnp.concatenate([a, b])[None], shift, last_row)
        squarings = self._size.bit_length() - 1
        return loop(0, squarings, lambda _, m: double_word.matmul(m, m), companion)

    def _run(self, state: Array, columns: Array) -> tuple[Array, Array]:
        """Solves all chunks side by side. Returns their last states, and their coefficients.

        The chunks are on the last axis of each array, and their degrees on the first.
        """
        block, order = self._block, self._order
        starts = self._size * jnp.arange(self._count)
        lags = jnp.unstack(self._r.taps, axis=1)

        def step(state: Array, item: tuple[Array, Array]) -> tuple[Array, Array]:
            offset, rhs = item
            y = list(jnp.unstack(state))
            for i in range(block):
                k = starts + (offset + i)
                terms = (weigh(lags[j], k - j) * y[-j] for j in range(order, 0, -1))
                y.append(functools.reduce(lax.sub, terms, jnp.broadcast_to(rhs[i], y[0].shape)))
                y[-1] *= 1 / diagonal_at(self._r, k)
            y[order:] = lax.optimization_barrier(y[order:])  # One kernel computes all of these.
            return jnp.stack(y[-order:]), jnp.stack(y[order:])

        items = (
            np.arange(0, self._size, block, dtype=np.int32),
            columns.reshape(-1, block, columns.shape[1]),
        )
        state, blocks = scan(step, state, items)
        return state, blocks.reshape(self._size, *blocks.shape[2:])


def _prefix_scan(maps: _AffineMaps) -> DoubleWord:
    """Returns the state after each chunk, by Hillis and Steele's scan.

    After step s, each map covers its own chunk and the 2^s - 1 before it.
    """

    def double(step: Index, maps: _AffineMaps) -> _AffineMaps:
        matrix, response = maps
        earlier = functools.partial(jax.tree.map, lambda v: _delayed(v, 1 << step))
        before = earlier(response)
        longer = double_word.add(response, double_word.matmul(matrix, before))
        # A state of zeros adds nothing, even through a matrix that has overflowed.
        is_zero = (before.high == 0).all(-2, keepdims=True)
        response = jax.tree.map(functools.partial(jnp.where, is_zero), response, longer)
        is_common = len(matrix.high) == 1
        matrix = double_word.matmul(matrix, matrix if is_common else earlier(matrix))
        return _AffineMaps(matrix, response)

    steps = (len(maps.response.high) - 1).bit_length()
    return loop(0, steps, double, maps).response


def _delayed(x: Array, chunks: Index) -> Array:
    """Moves x along its first axis by so many chunks, with zeros before it."""
    return take(jnp.concatenate([jnp.zeros_like(x), x]), len(x) - chunks, len(x), axis=0)

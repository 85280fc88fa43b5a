"""Newton's iteration for the constant term of a root. Each row of a batch has its own verdict."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._jax.batches import anywhere
from jaxseries._jax.guard import guard
from jaxseries._numbers import linalg
from jaxseries._numbers.arrays import select

Map = Callable[[Array], Array]  # Of real vectors on the last axis, row by row.

_STEPS = 100
_SINGULAR = (
    "jaxseries.root: the Jacobian of f in y is singular at z = 0, so the guess does not converge "
    "to a simple root. Try another guess. A multiple root has no unique power series."
)
_DIVERGES = (
    "jaxseries.root: Newton's iteration did not converge from the guess. Pass a y0 that is closer "
    "to a root of f(y, 0), where f is finite and its Jacobian is not singular."
)


def jacobian(f: Map, y: Array) -> tuple[Array, Array]:
    """Returns f(y), and its Jacobian in each row."""

    def column(direction: Array) -> tuple[Array, Array]:
        return jax.jvp(f, (y,), (direction + jnp.zeros_like(y),))

    return jax.vmap(column, out_axes=(None, -1))(jnp.eye(y.shape[-1], dtype=y.dtype))


def inverse(matrix: Array) -> Array:
    """Returns the inverse, which is not finite if there is none."""
    if matrix.shape[-1] == 1:
        return 1 / matrix
    return linalg.solve(matrix, jnp.eye(matrix.shape[-1], dtype=matrix.dtype) + 0 * matrix)


def apply(matrix: Array, v: Array) -> Array:
    """Multiplies with no matrix product, so that a small step stays one kernel."""
    return (matrix * v[..., None, :]).sum(-1)


def _size(v: Array) -> Array:
    return abs(v).max(-1, keepdims=True)


def _change(inverted: Array, a: Array, b: Array) -> Array:
    """Returns the relative change of a Jacobian, whatever the units of f and y."""
    return abs((inverted * (a - b).mT).sum(-1)).sum(-1, keepdims=True)


def is_small(step: Array, y: Array, eps: float) -> Array:
    """Says whether the rounding of f can account for a step."""
    return _size(step) <= 8 * eps**0.5 * jnp.maximum(_size(y), 1)


class _State(NamedTuple):
    """One row of the iteration.

    Attributes:
      y: where f is evaluated next.
      step: the last one that was not zero.
      slope: the Jacobian where f was last evaluated.
      inverted: the inverse of that at the last point that was accepted.
      size: that of the whole step from that point.
      rejected: whether a damped step has overshot.
      going: whether the row still iterates.
      found: whether it has converged.
    """

    y: Array
    step: Array
    slope: Array
    inverted: Array
    size: Array
    rejected: Array
    going: Array
    found: Array


def _advance(f: Map, s: _State, damped: Array, eps: float) -> _State:
    """Takes Newton's step from y or, if that is `damped` and has overshot, half of the last."""
    value, slope = jacobian(f, s.y)
    inverted = inverse(slope)
    step = apply(inverted, value)
    exact = (abs(step) <= 4 * eps * abs(s.y)).all(-1, keepdims=True)
    # With the same Jacobian the step would have fallen, so it is noise.
    stalled = (_size(step) >= _size(s.step) / 2) & (_change(inverted, slope, s.slope) < eps**0.25)
    found = exact | (stalled & is_small(step, s.y, eps))
    # f is measured by the last Jacobian, so that its units do not matter.
    finite = jnp.isfinite(step).all(-1, keepdims=True)
    closer = finite & (_size(apply(s.inverted, value)) < s.size - _size(s.step) / 4)
    halves = s.going & damped & ~closer & ~is_small(s.step, s.y, eps)
    moves = s.going & finite & ~halves
    step = select(moves, step, s.step / 2)
    return _State(
        y=select(moves, s.y - step, select(halves, s.y + step, s.y)),
        step=select(halves | (moves & (_size(step) > 0)), step, s.step),
        slope=slope,
        inverted=select(halves[..., None], s.inverted, inverted),
        size=select(halves, s.size, _size(step)),
        rejected=s.rejected | halves,
        going=halves | (moves & ~found),
        found=s.found | (moves & found),
    )


def _iterate(f: Map, guess: Array, eps: float) -> tuple[Array, list[Array]]:
    """Returns the root, and whether each row is singular or has not converged, as floats.

    Full steps come first, since they can leave a dip of |f| that holds no root. A row that they do
    not solve starts again, with damped steps.
    """
    zeros, never = jnp.zeros_like(guess), jnp.zeros_like(guess[..., :1], bool)
    matrix = zeros[..., None] + zeros[..., None, :]

    def attempt(state: tuple[_State, Array]) -> tuple[_State, Array]:
        last, number = state
        kept = select(last.found, last.y, guess), select(last.found, last.step, 0)
        start = _State(*kept, matrix, matrix, zeros[..., :1], never, ~last.found, last.found)
        end, _ = lax.while_loop(
            lambda state: anywhere(state[0].going) & (state[1] < _STEPS),
            lambda state: (_advance(f, state[0], number > 0, eps), state[1] + 1),
            (start, 0),
        )
        return end, number + 1

    nothing = _State(guess, zeros, matrix, matrix, zeros[..., :1], never, never, never)
    start = nothing, jnp.int32(0)
    end, _ = lax.while_loop(lambda s: anywhere(~s[0].found) & (s[1] < 2), attempt, start)
    # At a multiple root the Jacobian changes by its own size, however small the step.
    near = _size(end.step) <= eps**0.2 * jnp.maximum(_size(end.y), _size(guess))
    back = select(near & (abs(end.step) > 8 * eps * abs(end.y)), end.step, 8 * eps * end.y)
    slope, before = jax.vmap(lambda y: jacobian(f, y)[1])(jnp.stack([end.y, end.y + back]))
    inverted = inverse(slope)
    condition = _size((abs(inverted) * abs(slope).mT).sum(-1))
    regular = (_change(inverted, slope, before) < 1 / 8) & (condition < 1 / (8 * eps))
    singular = ~regular & (end.found | ~end.rejected) & jnp.isfinite(slope).all((-2, -1))[..., None]
    return end.y, [v.astype(guess.dtype) for v in (singular, ~(end.found & regular))]


def refine(f: Map, guess: Array, eps: float) -> Array:
    """Returns the simple root of f near the guess, or NaN. It has the root's derivatives."""

    def solve(linear: Map, rhs: Array) -> Array:
        return apply(inverse(jacobian(linear, jnp.zeros_like(rhs))[1]), rhs)

    y, flags = lax.custom_root(f, guess, lambda f, y: _iterate(f, y, eps), solve, has_aux=True)
    singular, failed = (v > 0 for v in flags)
    y = y * select(failed, np.nan, 1).astype(y.dtype)
    return guard(guard(y, singular, _SINGULAR), failed, _DIVERGES)

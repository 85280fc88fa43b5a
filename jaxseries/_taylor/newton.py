"""Newton's iteration for the constant term of a root. Each row of a batch has its own verdict."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._core.guard import guard
from jaxseries._numbers import linalg
from jaxseries._numbers.arrays import anywhere, select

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
    y: Array
    move: Array  # The last step that was not zero.
    slope: Array  # The Jacobian before it.
    going: Array
    found: Array
    steps: Array


def _iterate(f: Map, guess: Array, eps: float) -> tuple[Array, Any]:
    """Returns the root, and whether each row is singular or has not converged, as floats."""

    def advance(s: _State) -> _State:
        value, slope = jacobian(f, s.y)
        inverted = inverse(slope)
        step = apply(inverted, value)
        exact = (abs(step) <= 4 * eps * abs(s.y)).all(-1, keepdims=True)
        # With the same Jacobian the step would have fallen, so it is noise.
        stalled = (_size(step) >= _size(s.move) / 2) & (
            _change(inverted, slope, s.slope) < eps**0.25
        )
        found = exact | (stalled & is_small(step, s.y, eps))
        moves = s.going & jnp.isfinite(step).all(-1, keepdims=True)
        y, move = select(moves, s.y - step, s.y), select(moves & (_size(step) > 0), step, s.move)
        return _State(y, move, slope, moves & ~found, s.found | (moves & found), s.steps + 1)

    zeros, never = jnp.zeros_like(guess), jnp.zeros_like(guess[..., :1], bool)
    start = _State(
        guess, zeros, zeros[..., None] + zeros[..., None, :], ~never, never, never.astype(np.int32)
    )
    end = lax.while_loop(lambda s: anywhere(s.going & (s.steps < _STEPS)), advance, start)
    # At a multiple root the Jacobian changes by its own size, however small the step.
    near = _size(end.move) <= eps**0.2 * jnp.maximum(_size(end.y), _size(guess))
    back = select(near & (abs(end.move) > 8 * eps * abs(end.y)), end.move, 8 * eps * end.y)
    slope, before = jax.vmap(lambda y: jacobian(f, y)[1])(jnp.stack([end.y, end.y + back]))
    inverted = inverse(slope)
    condition = _size((abs(inverted) * abs(slope).mT).sum(-1))
    regular = (_change(inverted, slope, before) < 1 / 8) & (condition < 1 / (8 * eps))
    singular = ~regular & jnp.isfinite(slope).all((-2, -1))[..., None]
    return end.y, [v.astype(guess.dtype) for v in (singular, ~(end.found & regular))]


def refine(f: Map, guess: Array, eps: float) -> Array:
    """Returns the simple root of f near the guess, or NaN. It has the root's derivatives."""

    def solve(linear: Map, rhs: Array) -> Array:
        return apply(inverse(jacobian(linear, jnp.zeros_like(rhs))[1]), rhs)

    y, flags = lax.custom_root(f, guess, lambda f, y: _iterate(f, y, eps), solve, has_aux=True)
    singular, failed = (v > 0 for v in flags)
    y = y * select(failed, np.nan, 1).astype(y.dtype)
    return guard(guard(y, singular, _SINGULAR), failed, _DIVERGES)

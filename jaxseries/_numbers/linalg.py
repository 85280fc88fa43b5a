"""Dense linear algebra that is stable on every platform, and keeps a NaN in its place."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._jax.scan import scan
from jaxseries._numbers.arrays import finite_part, indices, magnitude, select

dot = functools.partial(jnp.matmul, precision="highest")
Marked = tuple[Array, Array]
_HEAVY = np.float32(2**31)  # More than any count of terms.


def solve(matrix: Array, rhs: Array) -> Array:
    """`jnp.linalg.solve`, which on some devices inverts triangular blocks. rhs is a matrix."""

    def by_platform(a: Array, _: object, b: Array) -> Array:
        return lax.platform_dependent(a, b, cpu=jnp.linalg.solve, default=eliminate)

    apply = functools.partial(dot, matrix)
    solvers = (functools.partial(by_platform, a) for a in (matrix, matrix.mT))
    return lax.custom_linear_solve(apply, rhs, *solvers)


def eliminate(matrix: Array, rhs: Array) -> Array:
    """Solves by Gauss-Jordan elimination with partial pivoting. Masks stand in for indices."""
    size, both = matrix.shape[-1], jnp.concatenate([matrix, rhs], -1)
    rows, columns = indices(both, -2), indices(both)

    def step(both: Array, j: Array) -> tuple[Array, None]:
        def line(values: Array, mask: Array, axis: int) -> Array:
            return select(mask, values, 0).sum(axis, keepdims=True)

        candidates = line(select(rows >= j, magnitude(both), -1), columns == j, -1)
        chosen = rows == lax.argmax(candidates, both.ndim - 2, np.int32)[..., None]
        pivot = line(both, chosen, -2)
        pivot /= line(pivot, columns[..., :1, :] == j, -1)
        both = select(chosen, line(both, rows == j, -2), both)
        return select(rows == j, pivot, both - line(both, columns == j, -1) * pivot), None

    return scan(step, both, np.arange(size, dtype=np.int32))[0][..., size:]


def marked(x: Array) -> Marked:
    """Returns x's finite part, and marks that are 0 for a zero and heavy for inf or NaN."""
    return finite_part(x), select(jnp.isfinite(x), (x != 0).astype(np.float32), _HEAVY)


def marked_einsum(pattern: str, a: Marked, b: Marked) -> Array:
    """Is `cancelling_einsum` for operands that are already `marked`."""
    values, marks = (jnp.einsum(pattern, *v, precision="highest") for v in zip(a, b, strict=True))
    return select(marks < _HEAVY, values, jnp.nan)


def cancelling_einsum(pattern: str, a: Array, b: Array) -> Array:
    """`einsum`, with NaN only where inf or NaN meets a number that is not zero."""
    return marked_einsum(pattern, marked(a), marked(b))

"""Rules that treat a series as a polynomial: evaluation, rescaling, long products, Pade."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._arrays import HIGHEST, ceil_div, fit, select, window
from jaxseries._kernels import Method, product, product_transposed
from jaxseries._rules import arithmetic
from jaxseries._rules.define import Rule
from jaxseries._rules.linear import differentiate
from jaxseries._rules.scaling import times_powers

# Horner's rule runs on blocks of this many coefficients, side by side.
_HORNER_BLOCK = 64
_DIRECT = Method("direct")


def _evaluate(x: Array, z: Array) -> Array:
    size = min(x.shape[-1], _HORNER_BLOCK)
    count = ceil_div(x.shape[-1], size)
    columns = jnp.moveaxis(fit(x, count * size).reshape(*x.shape[:-1], count, size), -1, 0)

    def horner(total: Array, column: Array) -> tuple[Array, None]:
        return total * z[..., None] + column, None

    start = columns[-1] + jnp.zeros_like(z[..., None])
    blocks = lax.scan(horner, start, columns[:-1], reverse=True, unroll=8)[0]
    return times_powers(blocks, z, _HORNER_BLOCK).sum(-1)


@Rule
def evaluate(x: Array, z: Array, *, n: int) -> Array:
    return _evaluate(x, z)


@evaluate.pullback
def _(ct: Array, out: Array, x: Array, z: Array, *, n: int) -> tuple[Array, Array]:
    return times_powers(ct[..., None] * jnp.ones_like(x), z), ct * _evaluate(differentiate(x), z)


@Rule
def rescale(x: Array, r: Array, *, n: int) -> Array:
    return times_powers(x, r)


@rescale.pullback
def _(ct: Array, out: Array, x: Array, r: Array, *, n: int) -> tuple[Array, Array]:
    slope = window(times_powers(differentiate(x), r), -1, n)
    return times_powers(ct, r), product_transposed(ct, slope, 1, _DIRECT)[..., 0]


def prod(x: Array, *, n: int, method: Method, axis: int) -> Array:
    """Multiplies along a batch axis in a balanced tree, each level of which is one `mul`."""
    x = jnp.moveaxis(x, axis, -2)
    while (count := x.shape[-2]) != 1:
        if count % 2 or count == 0:
            unit = fit(jnp.ones_like(x.sum(-2, keepdims=True)[..., :1]), x.shape[-1])
            x = jnp.concatenate([x, unit], -2)
        if count:
            length = min(n, 2 * x.shape[-1] - 1)
            x = arithmetic.mul(x[..., ::2, :], x[..., 1::2, :], n=length, method=method)
    return fit(x[..., 0, :], n)


def _toeplitz(x: Array, p: int, q: int) -> Array:
    """Returns the matrix x[p + i - j] that maps denominator terms 1..q to orders p+1..p+q."""
    band = window(x, p - q + 1, 2 * q - 1)
    return jnp.stack([band[..., q - 1 - j : 2 * q - 1 - j] for j in range(q)], -1)


def _apply(matrix: Array, vector: Array) -> Array:
    return jnp.einsum("...ij,...j->...i", matrix, vector, precision=HIGHEST)


def _solve(matrix: Array, vector: Array) -> Array:
    """Solves with one step of refinement, which makes up for a badly scaled matrix."""
    first = jnp.linalg.solve(matrix, vector[..., None])[..., 0]
    return first + jnp.linalg.solve(matrix, (vector - _apply(matrix, first))[..., None])[..., 0]


def _degenerate(x: Array, p: int, q: int) -> Array:
    """Marks the rows whose Pade system is singular to within the rounding of x.

    The test is the spectral radius of |T^-1| |T|, which no rescaling of z changes. A coefficient
    far below both its neighbours counts as a rounded zero.
    """
    size = jnp.abs(x)
    root, length = jnp.sqrt(size), x.shape[-1]
    size = jnp.maximum(size, window(root, -1, length) * window(root, 1, length))
    matrix = _toeplitz(x, p, q)
    # Not `jnp.linalg.inv`, whose identity matrix would not be sharded like the batch.
    identity = jnp.zeros_like(matrix) + np.eye(q, dtype=x.dtype)[(None,) * (x.ndim - 1)]
    inverse = jnp.abs(jnp.linalg.solve(matrix, identity))
    growth = jnp.matmul(inverse, _toeplitz(size, p, q), precision=HIGHEST)
    vector = jnp.ones_like(growth[..., 0])
    for _ in range(4):
        vector = _apply(growth, vector / vector.max(-1, keepdims=True))
    return ~(vector.max(-1) * 16 * (p + q + 1) * jnp.finfo(x.dtype).eps < 1)


@Rule
def pade(x: Array, *, n: int, p: int, q: int) -> Array:
    """Returns the numerator's coefficients followed by the denominator's."""
    denominator = arithmetic.one(x)
    if q:
        tail = _solve(_toeplitz(x, p, q), -window(x, p + 1, q))
        denominator = jnp.concatenate([denominator, tail], -1)
        denominator = select(
            _degenerate(lax.stop_gradient(fit(x, p + q + 1)), p, q)[..., None], np.nan, denominator
        )
    return jnp.concatenate([product(x, denominator, p + 1, _DIRECT), denominator], -1)


@pade.pullback
def _(ct: Array, out: Array, x: Array, *, n: int, p: int, q: int) -> tuple[Array]:
    # From x Q = P + O(z^(p+q+1)): the orders above p give dQ, and the others then give dP.
    residual_ct, denominator = ct[..., : p + 1], out[..., p + 1 :]
    if q:
        tail_ct = (ct[..., p + 1 :] + product_transposed(residual_ct, x, q + 1, _DIRECT))[..., 1:]
        multipliers = _solve(_toeplitz(x, p, q).mT, tail_ct)
        residual_ct = jnp.concatenate([residual_ct, -multipliers], -1)
    return (product_transposed(residual_ct, denominator, x.shape[-1], _DIRECT),)

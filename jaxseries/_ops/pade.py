"""Pade approximants."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.interpreters import ad

from jaxseries._core import checks
from jaxseries._core.call import Call, Operand, Result
from jaxseries._core.op import Op
from jaxseries._core.unknown import nans, passed_on
from jaxseries._jax.casts import with_casts
from jaxseries._jax.guard import guard_derivative
from jaxseries._jax.primitives import set_transpose
from jaxseries._kernels import noise
from jaxseries._kernels.kernel import define_kernel
from jaxseries._kernels.primitives import product_transposed, shifted
from jaxseries._numbers import linalg
from jaxseries._numbers.arrays import (
    blocks_of,
    degrees,
    finite_part,
    fit,
    indices,
    magnitude,
    one,
    reverse,
    select,
    window,
    with_constant,
)
from jaxseries._numbers.scaling import tilted
from jaxseries._ops.products import times

# A system counts as singular if changes in x could make it so, of this many eps for each
# coefficient that it fits: about what the recurrence that made them loses.
_NOISE = 2
_DEGREES = (
    "jaxseries.pade: the table is singular, so the degrees were lowered, and they change when x "
    "does. For a derivative, lower p and q."
)


def pade(x: Operand, p: int, q: int) -> tuple[Result, Result]:
    """Returns the rational function that agrees with x in p + q + 1 coefficients.

    Args:
      x: a series with at least p + q + 1 known coefficients.
      p: the numerator's degree.
      q: the denominator's degree.

    Returns:
      The numerator, and the denominator with constant term 1. For a `Series` they are `Series`,
      known to p + q + 1 coefficients. If the linear system is singular to working precision, both
      degrees are lowered until it is not, and the result is padded with zeros. That gives the
      approximant in lowest terms. Its coefficients jump when x leaves those degrees. So the
      gradient is then NaN, and forward mode has a number only where x moves within them.

    Examples:
      >>> js.pade(js.exp(js.Series.variable(3)), 1, 1)
      (1 + 0.5 z + O(z^3), 1 - 0.5 z + O(z^3))
    """
    call = Call("pade", {"x": x})
    p, q = checks.length("pade", "p", p), checks.length("pade", "q", q)
    if call.length() <= p + q:
        raise ValueError(
            f"pade: got p={p} and q={q}, which need {p + q + 1} coefficients, but x has "
            f"{call.length()}. Lower the degrees."
        )
    both = call.plain(_pade, p=p, q=q)
    parts = both[..., : p + 1], both[..., p + 1 :]
    if call.series is None:
        return parts
    numerator, denominator = (call.series._of(v, p + q + 1) for v in parts)
    return numerator, denominator


def _shifted(x: Array, shift: Array) -> Array:
    """Returns z^shift x, at the same length, with a shift of either sign for each row."""
    return shifted(x, -shift, x.shape[-1])


def _toeplitz(x: Array, p: int, q: int, drop: Array) -> Array:
    """Returns the matrix from the denominator's terms to the orders that it must cancel.

    That is x[p + i - j], for degrees that are lower by `drop`, padded with the identity.
    """
    band = window(_shifted(x, drop), p - q + 1, 2 * q - 1)[..., None, :]
    copies = jnp.broadcast_to(band, (*x.shape[:-1], q + 1, 2 * q - 1))
    # Read in rows that are one longer, each copy starts one term later.
    rows = blocks_of(copies.reshape(*x.shape[:-1], (q + 1) * (2 * q - 1)), 2 * q)
    matrix = reverse(rows[..., :q, :q])
    kept = jnp.maximum(indices(matrix, -2), indices(matrix)) < q - drop[..., None]
    return select(kept, matrix, _identity(matrix))


def _identity(like: Array) -> Array:
    """Returns identity matrices with the shape and the sharding of `like`."""
    return jnp.zeros_like(like) + (indices(like, -2) == indices(like)).astype(like.dtype)


def _apply(matrix: Array, vector: Array) -> Array:
    return jnp.einsum("...ij,...j->...i", matrix, vector, precision="highest")


def _solve(matrix: Array, vector: Array) -> Array:
    """Solves with one step of refinement, which makes up for a badly scaled matrix."""
    first = linalg.solve(matrix, vector[..., None])[..., 0]
    return first + linalg.solve(matrix, (vector - _apply(matrix, first))[..., None])[..., 0]


def _singular(x: Array, p: int, q: int, drop: Array) -> Array:
    """Marks the rows whose system is singular to within the rounding of x.

    The test is the spectral radius of |T^-1| |T|, which no rescaling of z changes. A coefficient
    far below both its neighbours counts as a rounded zero.
    """
    size, length = noise.envelope(jnp.abs(x)), x.shape[-1]
    matrix = _toeplitz(x, p, q, drop)
    inverse = jnp.abs(linalg.solve(matrix, _identity(matrix)))
    growth = jnp.matmul(inverse, _toeplitz(size, p, q, drop), precision="highest")
    vector = jnp.ones_like(growth[..., 0])
    for _ in range(4):
        vector = _apply(growth, vector / vector.max(-1, keepdims=True))
    rounding = _NOISE * (length - 2 * drop) * jnp.finfo(x.dtype).eps
    return ~(vector.max(-1, keepdims=True) * rounding < 1)


def _defect(x: Array, *, p: int, q: int, **_: object) -> Array:
    """Returns how far both degrees must drop for the system to be regular.

    In the Pade table, equal approximants fill square blocks, and the systems on a block's first
    row and column are regular. So this walk up a diagonal ends at the same rational function.
    """

    def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
        drop, going = state
        going &= _singular(x, p, q, drop) & (drop < q)
        return drop + going, going

    start = jnp.zeros_like(one(x), np.int32), jnp.isfinite(x).all(-1, keepdims=True)
    return lax.while_loop(lambda state: state[1].any(), step, start)[0].astype(x.dtype)


_defect_p = define_kernel("series_pade_defect", _defect, lambda *_: True)


def _leveling(x: Array) -> tuple[Array, Array]:
    """Returns the rate and the exponent, in powers of two, that make x about flat and near 1."""
    size, k = jnp.log2(magnitude(x)), degrees(x.real)
    used = jnp.isfinite(size)

    def mean(v: Array) -> Array:
        return select(used, v, 0).sum(-1, keepdims=True) / used.sum(-1, keepdims=True).astype(
            k.dtype
        )

    centered = k - mean(k)
    rate = jnp.trunc(finite_part(mean(centered * size) / mean(centered**2)))
    return -rate.astype(np.int32), finite_part(mean(rate * k - size)).astype(np.int32)


def _pade(x: Array, *, n: int, p: int, q: int) -> Array:
    """Returns the numerator's coefficients followed by the denominator's."""
    x, denominator, drop = fit(x, p + q + 1), one(x), jnp.zeros_like(one(x), np.int32)
    if q:
        rate, exponent = _leveling(lax.stop_gradient(x))
        level = tilted(x, rate, exponent)
        drop = _defect_p.bind(lax.stop_gradient(level), n=1, method="direct", p=p, q=q)
        drop = drop.real.astype(np.int32)
        flat = _denominator(level, drop, p=p, q=q)
        denominator = tilted(flat, -rate, jnp.zeros_like(rate))
    numerator = times(x, denominator, n=p + 1, method="direct")
    both = jnp.concatenate([select(indices(numerator) <= p - drop, numerator, 0), denominator], -1)
    if not q:
        return both
    moving = (indices(both) != 0) & (indices(both) != p + 1)  # All but the constant terms.
    return both + _departure(level, flat, drop, moving, p)


def _departure(x: Array, denominator: Array, drop: Array, moving: Array, p: int) -> Array:
    """Returns zeros, whose derivative is NaN in a direction that changes the degrees.

    With lowered degrees, some orders of x Q vanish although no equation has made them. The degrees
    stay as long as they go on vanishing.
    """
    n = x.shape[-1]
    rest = times(x, with_constant(denominator, 0), n=n, method="direct")
    unused = indices(x) >= jnp.maximum(n - 2 * drop, p + 1 - drop)
    terms = jnp.stack([select(unused, x, 0), select(unused, rest, 0)], -1)
    return _nan_unless_balanced(terms, moving & (drop > 0))


@jax.custom_jvp
def _nan_unless_balanced(terms: Array, targets: Array) -> Array:
    """Returns zeros. At the targets, their derivative is NaN unless that of the terms sums to 0."""
    return jnp.zeros_like(targets, terms.dtype)


@_nan_unless_balanced.defjvp
@with_casts
def _(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    (terms, targets), rows = primals, primals[1].any(-1, keepdims=True)
    t = guard_derivative(tangents[0], rows[..., None], _DEGREES)
    imbalance = _imbalance_p.bind(t, n=1, method="direct")[..., 0]
    t = passed_on(imbalance, nans(rows, terms), nans(targets, terms))
    return _nan_unless_balanced(terms, targets), guard_derivative(t, rows, _DEGREES)


def _imbalance(terms: Array, **_: object) -> Array:
    """Returns 0 where the terms sum to 0, to within their rounding, and otherwise NaN."""
    total, size = (v.sum(-1, keepdims=True) for v in (terms, abs(terms)))
    allowed = math.sqrt(jnp.finfo(terms.dtype).eps) * size.max(-2, keepdims=True)
    return nans(~(abs(total) <= allowed), terms)


def _any_imbalance(ct: Array, terms: ad.UndefinedPrimal, **_: object) -> list[Array]:
    """A cotangent stands for every direction at once, and some of them do not sum to 0."""
    return [passed_on(ct, jnp.full_like(ct, np.nan), jnp.full_like(fit(ct, 2), np.nan))]


# It is linear where it is finite, so derivatives pass through it.
_imbalance_p = define_kernel("series_pade_imbalance", _imbalance)
ad.defjvp(_imbalance_p, lambda t, terms, **options: _imbalance_p.bind(t, **options))
set_transpose(_imbalance_p, _any_imbalance)


def _solve_for(rhs: Array, matrix: Array, drop: Array) -> Array:
    """Returns the solution, which is exactly zero for the degrees that were dropped."""
    kept = indices(rhs) < rhs.shape[-1] - drop
    return select(kept, _solve(matrix, select(kept, rhs, 0)), 0)


@Op
def _denominator(x: Array, drop: Array, *, p: int, q: int) -> Array:
    tail = _solve_for(-window(_shifted(x, drop), p + 1, q), _toeplitz(x, p, q, drop), drop)
    return jnp.concatenate([one(x), tail], -1)


@_denominator.pullback
def _(ct: Array, out: Array, x: Array, drop: Array, *, p: int, q: int) -> tuple[Array, None]:
    # The orders of x Q that Q cancels stay zero.
    multipliers = _solve_for(ct[..., 1:], _toeplitz(x, p, q, drop).mT, drop)
    residual_ct = _shifted(window(-multipliers, -p - 1, p + q + 1), -drop)
    return product_transposed(residual_ct, out, p + q + 1, "direct"), None

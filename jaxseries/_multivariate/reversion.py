"""The inverse of a *map*: a vector with one series for each variable.

Inside the op, the entries of a map are its last axis but one, so that it is a matrix of
coefficients.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxseries._core.domains import Domain
from jaxseries._core.op import Op
from jaxseries._core.overloads import overload
from jaxseries._core.unknown import pulled_back
from jaxseries._jax.batches import broadcast_batches
from jaxseries._jax.scan import scan
from jaxseries._kernels.multivariate.primitives import product_transposed
from jaxseries._multivariate import call, horner
from jaxseries._multivariate.calculus import gradient
from jaxseries._multivariate.series import MultiSeries
from jaxseries._numbers import linalg
from jaxseries._numbers.arrays import fit, indices, magnitude, select, with_constant
from jaxseries._numbers.monomials import Monomials
from jaxseries._numbers.scaling import exponent_of, times_power_of_two
from jaxseries._ops import composition

# The inverse of a matrix is noise if rounding its entries changes it by this share.
_TOLERANCE = 1e-3
_INVERTIBLE = Domain(
    lambda out, m: jnp.isnan(out[..., 0]),
    "the map has no inverse: it needs zero constant terms, and a linear part that is not singular.",
)


@overload(composition.revert)
def _(f: MultiSeries, **options: Any) -> MultiSeries:
    if f.shape[:1] != (f.num_variables,):
        raise ValueError(
            f"revert: got the shape {f.shape}, for {f.num_variables} variables. Pass a map, with "
            "one entry for each on the first axis, as js.stack makes it."
        )
    return call.operands("revert", {"f": f}, **options).run(_revert_map, domain=_INVERTIBLE)


def _revert_map(m: Array, *, monomials: Monomials) -> Array:
    return jnp.moveaxis(_revert(jnp.moveaxis(m, 0, -2), monomials=monomials), -2, 0)


def _inverse(matrix: Array) -> Array:
    """Returns the inverse, or NaN if that is noise in any units of the rows and columns."""
    rows = -exponent_of(magnitude(matrix).max(-1, keepdims=True))
    identity = select(indices(matrix) == indices(matrix, -2), 1, jnp.zeros_like(matrix))
    inverse = linalg.solve(times_power_of_two(matrix, rows), times_power_of_two(identity, rows))
    sensitivity = (magnitude(inverse) * magnitude(matrix.mT)).sum(-1).max(-1)
    is_sound = sensitivity * jnp.finfo(matrix.dtype).eps < _TOLERANCE
    return select(is_sound[..., None, None], inverse, np.nan)


def _composed(m: Array, g: Array, monomials: Monomials) -> Array:
    return horner.composed(m, jnp.moveaxis(g, -2, 0)[..., None, :], monomials, monomials)


@Op
def _revert(m: Array, *, monomials: Monomials) -> Array:
    """With m = L z + N(z), the inverse is g = L^-1 (z - N(g)). Each pass gains one degree."""
    linear, invalid = monomials.of_degree(1), (m[..., :1] != 0).any(-2, keepdims=True)
    if not monomials.order:
        return select(invalid, np.nan, m)
    inverse = _inverse(m[..., linear])
    start = fit(jnp.concatenate([jnp.zeros_like(m[..., :1]), inverse], -1), monomials.count)
    higher = linalg.dot(inverse, select(indices(m) >= linear.stop, m, 0))

    def improve(g: Array, _: None) -> tuple[Array, None]:
        return start - _composed(higher, g, monomials), None

    g = scan(improve, start, length=monomials.order - 1)[0]
    return select(invalid | jnp.isnan(inverse[..., :1, :1]), np.nan, g)


@_revert.pullback
def _(ct: Array, out: Array, m: Array, *, monomials: Monomials) -> list[Array]:
    # From m(g) = z: dg = -g' dm(g). The constant terms of m are pinned at 0.
    unknown = pulled_back(ct, out, jnp.isnan(out[..., :1]), m)  # Where there is no inverse.
    if not monomials.order:
        return [unknown]
    jacobian, ct = broadcast_batches(
        fit(gradient(out, monomials), monomials.count), ct[..., None, :]
    )
    pulled = -product_transposed(ct, jacobian, monomials).sum(-3)
    (m_ct,) = jax.linear_transpose(lambda m: _composed(m, out, monomials), m)(pulled)
    return [with_constant(m_ct, 0) + unknown]

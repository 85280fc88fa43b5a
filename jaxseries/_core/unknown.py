"""Gives a coefficient that is NaN a derivative that is NaN, and leaves the others' alone.

Where NaN is put in with `where`, JAX makes its derivative 0. And where a derivative is multiplied
by NaN, it spoils every sum over the coefficients, even those that give it no weight. So the
products here are the library's own, in which an exact zero cancels a NaN.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxseries._core.op import Op
from jaxseries._core.upgrades import recomputed
from jaxseries._kernels.primitives import product
from jaxseries._numbers.arrays import broadcast_batches, select, vary_alike


def _times(x: Array, y: Array) -> Array:
    """Multiplies entry by entry, with 0 times NaN equal to 0."""
    x, y = broadcast_batches(x[..., None], y[..., None])
    return product(x, y, 1, "direct", (True, True))[..., 0]


def nans(mask: Array, like: Array) -> Array:
    """Returns NaN where the mask is set and otherwise 0, in the dtype of `like`."""
    return select(mask, np.nan, np.zeros((), like.dtype))


def passed_on(derivative: Array, sources: Array, targets: Array) -> Array:
    """Returns `targets` in the rows where the derivative is not 0 at some source, and otherwise 0.

    It stands for a block of a Jacobian whose entries are unknown. It is linear in the derivative,
    and its transpose swaps the sources and the targets.

    Args:
      derivative: a tangent or a cotangent.
      sources: NaN at the derivative's entries that are to be passed on, and 0 at the others.
      targets: NaN at the result's entries that they reach, and 0 at the others.
    """
    return _times(_times(derivative, sources).sum(-1, keepdims=True), targets)


@recomputed
def pulled_back(ct: Array, out: Array, lost: Array, operand: Array) -> Array:
    """Returns a cotangent for the operand: NaN in the rows where a `lost` entry has one, or 0.

    `out` is NaN at those entries. As a factor, it hands the NaN on to the higher derivatives too.
    """
    if not operand.shape[-1]:
        return jnp.zeros_like(operand)
    used = _times(ct, select(lost, out, 0)).sum(-1, keepdims=True)
    # Forward mode runs this backwards, so each tangent meets the NaN before a sum can cancel it.
    spread, row = broadcast_batches(
        jnp.zeros_like(operand) + used, nans(lost.any(-1, keepdims=True), out)
    )
    return product(spread, row, operand.shape[-1], "direct", (True, True))


def depending_on(y: Array, source: Array) -> Array:
    """Returns y. Where it is NaN, so is its derivative in whatever moves that row of `source`."""
    return _depending_on(*vary_alike(y, source))


_depending_on = Op(lambda y, source: y)


@_depending_on.pullback
def _(ct: Array, out: Array, y: Array, source: Array) -> tuple[Array, Array]:
    lost = jnp.isnan(out)
    return select(lost, 0, ct), pulled_back(ct, out, lost, source)


def nan_where(lost: Array, x: Array) -> Array:
    """Returns x with NaN in the `lost` coefficients, and in their derivatives."""
    return depending_on(select(lost, np.nan, x), x)

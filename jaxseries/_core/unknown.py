"""Gives a coefficient that is NaN a derivative that is NaN, and leaves the others' alone.

Where NaN is put in with `where`, JAX makes its derivative 0. And where a derivative is multiplied
by NaN, it spoils every sum over the coefficients, even those that give it no weight. So the
products here are the library's own, in which an exact zero cancels a NaN.
"""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.interpreters import ad

from jaxseries._core.op import Op
from jaxseries._jax.batches import batched_like, broadcast_batches, vary_alike
from jaxseries._jax.casts import with_casts
from jaxseries._jax.primitives import set_transpose
from jaxseries._jax.types import PyTree
from jaxseries._jax.upgrades import recomputed
from jaxseries._kernels.kernel import define_kernel
from jaxseries._kernels.primitives import all_zero, entrywise, product
from jaxseries._numbers.arrays import fit, select


def _times(x: Array, y: Array) -> Array:
    """Multiplies entry by entry, with 0 times NaN equal to 0."""
    return entrywise(x, y, cancel=(True, True))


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


def nan_derivatives(y: Array, masks: Sequence[Array]) -> Array:
    """Returns y. Its first derivative is NaN in the first mask, and its second in the next."""
    return _marked(1, y, y, list(masks))


def zeros_with_nan_derivative(source: Array, mask: Array) -> Array:
    """Returns zeros like the source. In the mask, their derivative is NaN if the source moves."""
    return _marked(
        0, batched_like(jnp.zeros_like(source), lax.stop_gradient(source)), source, [mask]
    )


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _marked(slope: int, value: Array, source: Array, masks: list[Array]) -> Array:
    """Returns the value, whose derivative in the source is this slope, or NaN in the first mask."""
    return value


@_marked.defjvp
@with_casts
def _(slope: int, xs: PyTree, ts: Sequence[Array]) -> tuple[Array, Array]:
    _, source, (mask, *later) = xs
    factor = batched_like(slope + nans(mask, source), lax.stop_gradient(source))
    factor = _marked(0, factor, source, later) if later else factor
    return _marked(slope, *xs), _times(ts[1], factor)


@with_casts
def nan_gradient(y: Array, marks: Array, source: Array, only_nan: bool = False) -> Array:
    """Returns y. A gradient that uses one of its marked entries is NaN in that row of `source`.

    Forward mode is left alone. It cannot see whether an entry is used, so a NaN there would spoil
    a result that gives the entry no weight. With `only_nan`, only a cotangent of NaN counts.
    """
    return _nan_gradient(only_nan, *vary_alike(y, marks, source))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _nan_gradient(only_nan: bool, y: Array, marks: Array, source: Array) -> Array:
    return y


@_nan_gradient.defjvp
@with_casts
def _(only_nan: bool, xs: Sequence[Array], ts: Sequence[Array]) -> tuple[Array, Array]:
    y, marks, _ = xs
    zeros = _nan_backward_p.bind(ts[2], marks, n=y.shape[-1], only_nan=only_nan)
    return _nan_gradient(only_nan, *xs), ts[0] + zeros


def _nan_backward(
    ct: Array, t: ad.UndefinedPrimal, marks: Array, *, n: int, only_nan: bool
) -> tuple[Array, None]:
    used = ~all_zero(select(marks & jnp.isnan(ct) if only_nan else marks, ct, 0))
    return nans(used, ct) + jnp.zeros_like(fit(ct, t.aval.shape[-1])), None


# It maps every tangent to zeros, and only its transpose gives NaN.
_nan_backward_p = define_kernel(
    "series_nan_backward", lambda t, _, n, **__: jnp.zeros_like(fit(t, n))
)
ad.defjvp(_nan_backward_p, lambda t, _, *marks, **kw: _nan_backward_p.bind(t, *marks, **kw), None)
set_transpose(_nan_backward_p, _nan_backward)

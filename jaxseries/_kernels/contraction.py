"""The primitive for `matrix.contract`. Unlike the others, it broadcasts without copying."""

from collections.abc import Hashable, Sequence

import jax
from jax import Array, lax
from jax.core import ShapedArray
from jax.interpreters import ad
from jax.sharding import PartitionSpec

from jaxseries._jax.batches import mapped_axis_first
from jaxseries._jax.primitives import bilinear_transpose, set_transpose
from jaxseries._jax.types import Shape
from jaxseries._kernels.kernel import define_kernel
from jaxseries._kernels.primitives import Cotangents
from jaxseries._kernels.product import matrix
from jaxseries._numbers.arrays import reverse


def _result_type(
    x: ShapedArray, y: ShapedArray, *, axes: Shape, n: int, **_: object
) -> ShapedArray:
    """Shards each axis as an operand does, unless an earlier axis has taken that mesh axis."""
    sizes = lax.broadcast_shapes(x.shape[:-1], y.shape[:-1])
    spec: list[str | tuple[str, ...] | None] = []
    for axis in range(len(sizes)):
        name = None if axis in axes else x.sharding.spec[axis] or y.sharding.spec[axis]
        spec.append(None if set(jax.tree.leaves(name)) & set(jax.tree.leaves(spec)) else name)
    sharding = (y if x.sharding.mesh.empty else x).sharding.update(spec=PartitionSpec(*spec, None))
    shape = *(1 if axis in axes else size for axis, size in enumerate(sizes)), n
    return x.update(shape=shape, sharding=sharding, weak_type=False)


def _batch(
    xs: Sequence[Array], mapped: Sequence[int | None], *, axes: Shape, **params: Hashable
) -> Array:
    later = tuple(axis + 1 for axis in axes)
    return contraction_p.bind(*mapped_axis_first(xs, mapped), axes=later, **params)


contraction_p = define_kernel("series_contraction", matrix.contract, None, _result_type, _batch)


def contraction_transposed(ct: Array, y: Array, like: ShapedArray, start: int) -> Array:
    """Returns the cotangent of x, whose type is `like`, in the contraction of x and y."""
    *sizes, n = like.shape
    axes = tuple(a for a, size in enumerate(sizes) if size == 1 and ct.shape[a] != 1)
    options = {"start": start + ct.shape[-1] - n, "cotangents": (True, True)}
    out = reverse(contraction_p.bind(reverse(ct), y, axes=axes, n=n, **options))
    return jax.sharding.reshard(out, like.sharding) if like.sharding.mesh.explicit_axes else out


def _transpose(ct: Array, *xs: Array | ad.UndefinedPrimal, start: int, **_: object) -> Cotangents:
    return bilinear_transpose(
        xs, lambda other, like: contraction_transposed(ct, other, like, start)
    )


set_transpose(contraction_p, _transpose)

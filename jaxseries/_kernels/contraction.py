"""The primitive for `matrix.contract`. Unlike the others, it broadcasts without copying."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.interpreters import ad, batching
from jax.sharding import PartitionSpec

from jaxseries._kernels import matrix
from jaxseries._kernels.primitives import define, set_transpose
from jaxseries._numbers.arrays import reverse


def _result_type(x: Any, y: Any, *, axes: tuple[int, ...], n: int, **_: Any) -> Any:
    """Shards each axis as an operand does, unless an earlier axis has taken that mesh axis."""
    sizes = lax.broadcast_shapes(x.shape[:-1], y.shape[:-1])
    spec: list[Any] = []
    for axis in range(len(sizes)):
        name = None if axis in axes else x.sharding.spec[axis] or y.sharding.spec[axis]
        spec.append(None if set(jax.tree.leaves(name)) & set(jax.tree.leaves(spec)) else name)
    sharding = (y if x.sharding.mesh.empty else x).sharding.update(spec=PartitionSpec(*spec, None))
    shape = *(1 if axis in axes else size for axis, size in enumerate(sizes)), n
    return x.update(shape=shape, sharding=sharding, weak_type=False)


contraction_p = define("series_contraction", matrix.contract, result_type=_result_type)


def contraction_transposed(ct: Array, y: Array, like: Any, start: int) -> Array:
    """Returns the cotangent of x, whose type is `like`, in the contraction of x and y."""
    *sizes, n = like.shape
    axes = tuple(a for a, size in enumerate(sizes) if size == 1 and ct.shape[a] != 1)
    options = {"start": start + ct.shape[-1] - n, "cotangents": (True, True)}
    out = reverse(contraction_p.bind(reverse(ct), y, axes=axes, n=n, **options))
    return jax.sharding.reshard(out, like.sharding) if like.sharding.mesh.explicit_axes else out


def _transpose(ct: Array, *xs: Any, start: int, **_: Any) -> Any:
    i = int(ad.is_undefined_primal(xs[1]))
    result = contraction_transposed(ct, xs[1 - i], xs[i].aval, start)
    return (None, result) if i else (result, None)


def _batch(
    _: Any, xs: Sequence[Array], mapped: Sequence[int | None], *, axes: Any, **params: Any
) -> Any:
    if all(a is None for a in mapped):
        return contraction_p.bind(*xs, axes=axes, **params), None
    moved = (
        x[None] if a is None else jnp.moveaxis(x, a, 0) for x, a in zip(xs, mapped, strict=True)
    )
    return contraction_p.bind(*moved, axes=tuple(a + 1 for a in axes), **params), 0


set_transpose(contraction_p, _transpose)
batching.fancy_primitive_batchers[contraction_p] = _batch

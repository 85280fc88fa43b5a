"""Rules for the tensor ops."""

import math

import jax.numpy as jnp
from jax import Array, lax

from jaxseries._arrays import HIGHEST, select
from jaxseries._rules.define import Rule

Shape = tuple[int, ...]


def _reshape(x: Array, shape: Shape, order: str) -> Array:
    return x.reshape(shape, order=order)


@Rule
def reshape(x: Array, *, shape: Shape, order: str) -> Array:
    return _reshape(x, shape, order)


@reshape.pullback
def _(ct: Array, out: Array, x: Array, *, shape: Shape, order: str) -> tuple[Array]:
    return (_reshape(ct, x.shape, order),)


def _tiling(small: Shape, large: Shape) -> tuple[Shape, Shape]:
    """Returns `large` with each axis split into (repeats, size), and the axes of the repeats."""
    split: list[int] = []
    axes = []
    for size, target in zip((1,) * (len(large) - len(small)) + small, large, strict=True):
        if size != target:
            axes.append(len(split))
            split.append(target // size)
        split.append(size)
    return tuple(split), tuple(axes)


def _tile(x: Array, shape: Shape) -> Array:
    split, axes = _tiling(x.shape, shape)
    kept = [axis for axis in range(len(split)) if axis not in axes]
    return lax.broadcast_in_dim(x.reshape([split[a] for a in kept]), split, kept).reshape(shape)


def _sum(x: Array, shape: Shape) -> Array:
    split, axes = _tiling(shape, x.shape)
    return x.reshape(split).sum(axes).reshape(shape)


@Rule
def tile_as(x: Array, *, shape: Shape) -> Array:
    return _tile(x, shape)


@tile_as.pullback
def _(ct: Array, out: Array, x: Array, *, shape: Shape) -> tuple[Array]:
    return (_sum(ct, x.shape),)


@Rule
def sum_as(x: Array, *, shape: Shape) -> Array:
    return _sum(x, shape)


@sum_as.pullback
def _(ct: Array, out: Array, x: Array, *, shape: Shape) -> tuple[Array]:
    return (_tile(ct, x.shape),)


def _dot(x: Array, y: Array) -> Array:
    return jnp.dot(x.ravel(), y.ravel(), precision=HIGHEST)


@Rule
def scale(c: Array, x: Array) -> Array:
    return c * x


@scale.pullback
def _(ct: Array, out: Array, c: Array, x: Array) -> tuple[Array, Array]:
    return _dot(ct, x), c * ct


@Rule
def dot(x: Array, y: Array) -> Array:
    return _dot(x, y)


@dot.pullback
def _(ct: Array, out: Array, x: Array, y: Array) -> tuple[Array, Array]:
    return ct * y, ct * x


def _norm2(x: Array) -> Array:
    return _dot(x.conj(), x).real


@Rule
def norm2(x: Array) -> Array:
    return _norm2(x)


@norm2.pullback
def _(ct: Array, out: Array, x: Array) -> tuple[Array]:
    return ((2 * ct).astype(x.dtype) * x.conj(),)


def _shrunk(x: Array) -> tuple[Array, Array]:
    """Returns x over a power of two near its largest entry, and that power."""
    info = jnp.finfo(x.dtype)
    peak = lax.stop_gradient(jnp.maximum(jnp.abs(x.real), jnp.abs(x.imag)).max(initial=0))
    size = lax.reduce_precision(jnp.clip(peak, 4 * info.tiny, info.max / 16), info.nexp, 0)
    return x * (1 / size).astype(x.dtype), size


@Rule
def norm(x: Array) -> Array:
    unit, size = _shrunk(x)
    return size * jnp.sqrt(_norm2(unit))


@norm.pullback
def _(ct: Array, out: Array, x: Array) -> tuple[Array]:
    unit = _shrunk(x)[0]
    zero = out == 0
    length = jnp.sqrt(select(zero, 1, _norm2(unit))).astype(x.dtype)
    return (ct.astype(x.dtype) * select(zero, 0, unit.conj() / length),)


def _reduced_axes(x: Array, shape: Shape) -> Shape:
    return tuple(a for a, size in enumerate((1,) * (x.ndim - len(shape)) + shape) if size == 1)


def _max(x: Array, axes: Shape) -> Array:
    return x.max(axes, keepdims=True, initial=-math.inf)


def argmax_as(x: Array, *, shape: Shape) -> Array:
    """Returns 1/k on the k largest entries. It is piecewise constant."""
    x, axes = lax.stop_gradient(x), _reduced_axes(x, shape)
    mask = (x == _max(x, axes)).astype(x.dtype)
    return mask / mask.sum(axes, keepdims=True)


@Rule
def max_as(x: Array, *, shape: Shape) -> Array:
    return _max(x, _reduced_axes(x, shape)).reshape(shape)


@max_as.pullback
def _(ct: Array, out: Array, x: Array, *, shape: Shape) -> tuple[Array]:
    return (_tile(ct, x.shape) * argmax_as(x, shape=shape),)


@Rule
def softmax_as(x: Array, *, shape: Shape) -> Array:
    axes = _reduced_axes(x, shape)
    weights = jnp.exp(x - _max(lax.stop_gradient(x.real), axes).astype(x.dtype))
    return weights / weights.sum(axes, keepdims=True)


@softmax_as.pullback
def _(ct: Array, out: Array, x: Array, *, shape: Shape) -> tuple[Array]:
    return (out * (ct - (ct * out).sum(_reduced_axes(x, shape), keepdims=True)),)

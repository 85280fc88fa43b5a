"""Tensor ops. Shapes align at the end, as in NumPy."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxseries._core import checks, read
from jaxseries._core.op import Op, compiled, linear
from jaxseries._jax.batches import vary_alike
from jaxseries._numbers.arrays import select
from jaxseries._numbers.scaling import exponent_of, power_of_two

Shape = tuple[int, ...]
ShapeLike = int | Sequence[int]


def _execute(job: tuple[Any, ...], *arrays: Array) -> Array:
    _, op, moves, dtype, options = job
    if moves:
        return op(jnp.asarray(arrays[0], jnp.result_type(arrays[0])), **dict(options))
    dtype = checks.common_dtype(arrays) if dtype is None else dtype
    working = checks.working_dtype(dtype)
    out = op(*vary_alike(*(jnp.asarray(a, working) for a in arrays)), **dict(options))
    return out if working == dtype else out.astype(dtype)


def _run(
    name: str, op: Callable[..., Array], *xs: Any, moves: bool = False, **options: Any
) -> Array:
    """Applies an op. One that only `moves` entries keeps any dtype; others compute in floats."""
    arrays, dtype = (xs, None) if moves else checks.for_jit(xs)
    return compiled(_execute, (name, op, moves, dtype, tuple(options.items())))(*arrays)


def _array(name: str, x: ArrayLike) -> Any:
    return (
        np.asarray(data) if isinstance(data := read.keeping_integers(name, "x", x), int) else data
    )


def _shape(name: str, shape: Any, least: int = 0) -> tuple[Any, ...]:
    try:
        entries = (
            shape if isinstance(shape, Sequence) or bool(getattr(shape, "ndim", False)) else [shape]
        )
        sizes = tuple(e if jax.export.is_symbolic_dim(e) else operator.index(e) for e in entries)
    except TypeError:
        raise TypeError(f"{name}: got shape={shape!r}. Pass a tuple of Python ints.") from None
    if any(size < least for size in sizes):
        raise ValueError(f"{name}: got shape={sizes}. Pass sizes that are not negative.")
    return sizes


def _misfit(name: str, x: Any, shape: tuple[int, ...], rule: str) -> ValueError:
    return ValueError(f"{name}: the shapes {np.shape(x)} and {shape} do not fit: {rule}.")


def _aligned(
    small: tuple[int, ...], large: tuple[int, ...], fits: Callable[[int, int], bool]
) -> bool:
    return len(small) <= len(large) and all(map(fits, reversed(small), reversed(large)))


def _divides(size: int, target: int) -> bool:
    return target % size == 0 if size else target == 0


def _order(name: str, order: str) -> str:
    if order not in ("C", "F"):
        raise ValueError(f"{name}: got order={order!r}. Pass 'C' (by rows) or 'F' (by columns).")
    return order


def _scalar(name: str, c: ArrayLike) -> Any:
    value = read.numbers(name, "c", c)
    if np.size(value) != 1:
        raise _misfit(name, value, (), "c must have exactly one element")
    return value.reshape(()) if np.ndim(value) else value


_reshape = linear(lambda x, *, shape, order: x.reshape(shape, order=order))


def flat(x: ArrayLike, *, order: str = "C") -> Array:
    """Returns x as a vector, by rows or, with order="F", by columns.

    Examples:
      >>> print(tensor.flat([[1, 2], [3, 4]], order="F"))
      [1 3 2 4]
    """
    x = _array("flat", x)
    return _run("flat", _reshape, x, moves=True, shape=(np.size(x),), order=_order("flat", order))


def moddims(x: ArrayLike, shape: ShapeLike, *, order: str = "C") -> Array:
    """Returns x with a new shape, by rows or, with order="F", by columns. One size may be -1.

    Examples:
      >>> print(tensor.moddims([1, 2, 3, 4], (2, 2), order="F"))
      [[1 3]
       [2 4]]
    """
    x, shape = _array("moddims", x), _shape("moddims", shape, least=-1)
    sizes, rest = shape, -math.prod(shape)
    if shape.count(-1) == 1 and rest:
        sizes = tuple(np.size(x) // rest if size < 0 else size for size in shape)
    if -1 in sizes or math.prod(sizes) != np.size(x):
        raise _misfit("moddims", x, shape, "both must have the same number of elements")
    return _run("moddims", _reshape, x, moves=True, shape=sizes, order=_order("moddims", order))


def as_scalar(x: ArrayLike) -> Array:
    """Returns the only element of x, as a 0-d array.

    Examples:
      >>> print(tensor.as_scalar([[7]]))
      7
    """
    x = _array("as_scalar", x)
    if np.size(x) != 1:
        raise _misfit("as_scalar", x, (), "x must have exactly one element")
    return _run("as_scalar", _reshape, x, moves=True, shape=(), order="C")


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


_tile_as, _sum_as = linear(_tile), linear(_sum)


def tile_as(x: ArrayLike, shape: ShapeLike) -> Array:
    """Repeats x to fill `shape`, each size of which must be a multiple of x's.

    Examples:
      >>> print(tensor.tile_as([1, 2], (2, 4)))
      [[1 2 1 2]
       [1 2 1 2]]
    """
    x, shape = _array("tile_as", x), _shape("tile_as", shape)
    if not _aligned(np.shape(x), shape, _divides):
        rule = "aligned at the end, each target size must be a multiple of x's"
        raise _misfit("tile_as", x, shape, rule)
    return _run("tile_as", _tile_as, x, moves=True, shape=shape)


def sum_as(x: ArrayLike, shape: ShapeLike) -> Array:
    """Sums the tiles of x that have this shape: the exact adjoint of `tile_as`.

    Examples:
      >>> print(tensor.sum_as([[1, 2, 3, 4]], (2,)))
      [4. 6.]
    """
    x, shape = _array("sum_as", x), _shape("sum_as", shape)
    if not _aligned(shape, np.shape(x), _divides):
        rule = "aligned at the end, each size of x must be a multiple of the target's"
        raise _misfit("sum_as", x, shape, rule)
    return _run("sum_as", _sum_as, x, shape=shape)


def constant_as(c: ArrayLike, shape: ShapeLike) -> Array:
    """Returns an array of this shape, filled with the scalar c.

    Examples:
      >>> print(tensor.constant_as(2, (3,)))
      [2. 2. 2.]
    """
    return _run(
        "constant_as", _tile_as, _scalar("constant_as", c), shape=_shape("constant_as", shape)
    )


def _inner(x: Array, y: Array) -> Array:
    return jnp.dot(x.ravel(), y.ravel(), precision="highest")


def scale(c: ArrayLike, x: ArrayLike) -> Array:
    """Returns c x, for a scalar c.

    Examples:
      >>> print(tensor.scale(2, [1, 2]))
      [2. 4.]
    """
    return _run("scale", _scale, _scalar("scale", c), _array("scale", x))


@Op
def _scale(c: Array, x: Array) -> Array:
    return c * x


@_scale.pullback
def _(ct: Array, out: Array, c: Array, x: Array) -> tuple[Array, Array]:
    return _inner(ct, x), c * ct


def dot(x: ArrayLike, y: ArrayLike) -> Array:
    """Returns the sum of x y over all axes, for equal shapes. Neither side is conjugated.

    Examples:
      >>> print(tensor.dot([[1, 2]], [[3, 4]]))
      11.0
    """
    x, y = _array("dot", x), _array("dot", y)
    if np.shape(x) != np.shape(y):
        raise _misfit("dot", x, np.shape(y), "they must be equal")
    return _run("dot", _dot, x, y)


_dot = Op(_inner)


@_dot.pullback
def _(ct: Array, out: Array, x: Array, y: Array) -> tuple[Array, Array]:
    return ct * y, ct * x


def norm2(x: ArrayLike) -> Array:
    """Returns the squared norm, the sum of |x|^2.

    Examples:
      >>> print(tensor.norm2([3, 4]))
      25.0
    """
    return _run("norm2", _norm2, _array("norm2", x))


def _norm2(x: Array) -> Array:
    return _dot(x.conj(), x).real


def norm(x: ArrayLike) -> Array:
    """Returns the Euclidean norm, with no overflow or underflow on the way. At 0 its gradient is 0.

    Examples:
      >>> print(tensor.norm([3, 4]))
      5.0
    """
    return _run("norm", _norm, _array("norm", x))


def _shrunk(x: Array) -> tuple[Array, Array]:
    """Returns x over a power of two near its largest entry, and that power."""
    peak = lax.stop_gradient(jnp.maximum(jnp.abs(x.real), jnp.abs(x.imag)).max(initial=0))
    size = power_of_two(exponent_of(peak), peak.dtype)
    return x * (1 / size).astype(x.dtype), size


@Op
def _norm(x: Array) -> Array:
    unit, size = _shrunk(x)
    return size * jnp.sqrt(_norm2(unit))


@_norm.pullback
def _(ct: Array, out: Array, x: Array) -> tuple[Array]:
    unit = _shrunk(x)[0]
    zero = out == 0
    length = jnp.sqrt(select(zero, 1, _norm2(unit))).astype(x.dtype)
    return (ct.astype(x.dtype) * select(zero, 0, unit.conj() / length),)


def _reduce(
    name: str, op: Callable[..., Array], x: ArrayLike, shape: ShapeLike, ordered: bool
) -> Array:
    x, shape = _array(name, x), _shape(name, shape)
    if not _aligned(shape, np.shape(x), lambda size, full: size in (1, full)):
        raise _misfit(name, x, shape, "aligned at the end, each target size must be 1 or x's own")
    if ordered and jnp.iscomplexobj(x):
        raise TypeError(f"{name}: got complex input, which has no order. Pass x.real or abs(x).")
    return _run(name, op, x, shape=shape)


def _reduced_axes(x: Array, shape: Shape) -> Shape:
    return tuple(a for a, size in enumerate((1,) * (x.ndim - len(shape)) + shape) if size == 1)


def _max(x: Array, axes: Shape) -> Array:
    return x.max(axes, keepdims=True, initial=-math.inf)


def argmax_as(x: ArrayLike, shape: ShapeLike) -> Array:
    """Returns a mask shaped like x that is 1/k on the k entries tied for `max_as(x, shape)`.

    Its gradient is zero.

    Examples:
      >>> print(tensor.argmax_as([2, 1, 2], (1,)))
      [0.5 0.  0.5]
    """
    return _reduce("argmax_as", _argmax_as, x, shape, ordered=True)


def _argmax_as(x: Array, *, shape: Shape) -> Array:
    """Returns 1/k on the k largest entries. It is piecewise constant."""
    x, axes = lax.stop_gradient(x), _reduced_axes(x, shape)
    mask = (x == _max(x, axes)).astype(x.dtype)
    return mask / mask.sum(axes, keepdims=True)


def max_as(x: ArrayLike, shape: ShapeLike) -> Array:
    """Returns the maximum over the axes where `shape` is 1. Ties share the gradient evenly.

    Examples:
      >>> print(tensor.max_as([[1, 5], [3, 2]], (1, 2)))
      [[3. 5.]]
    """
    return _reduce("max_as", _max_as, x, shape, ordered=True)


@Op
def _max_as(x: Array, *, shape: Shape) -> Array:
    return _max(x, _reduced_axes(x, shape)).reshape(shape)


@_max_as.pullback
def _(ct: Array, out: Array, x: Array, *, shape: Shape) -> tuple[Array]:
    return (_tile(ct, x.shape) * _argmax_as(x, shape=shape),)


def softmax_as(x: ArrayLike, shape: ShapeLike) -> Array:
    """Returns the softmax over the axes where `shape` is 1. A slice of only -inf gives NaN.

    Examples:
      >>> print(tensor.softmax_as([1e4, -jnp.inf, 1e4], (1,)))
      [0.5 0.  0.5]
    """
    return _reduce("softmax_as", _softmax_as, x, shape, ordered=False)


@Op
def _softmax_as(x: Array, *, shape: Shape) -> Array:
    axes = _reduced_axes(x, shape)
    weights = jnp.exp(x - _max(lax.stop_gradient(x.real), axes).astype(x.dtype))
    return weights / weights.sum(axes, keepdims=True)


@_softmax_as.pullback
def _(ct: Array, out: Array, x: Array, *, shape: Shape) -> tuple[Array]:
    return (out * (ct - (ct * out).sum(_reduced_axes(x, shape), keepdims=True)),)

"""The tensor ops' checks and documentation."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxseries import _checks
from jaxseries._arrays import vary_alike
from jaxseries._rules import tensor as rules
from jaxseries._rules.define import compiled

ShapeLike = int | Sequence[int]


def _execute(job: tuple[Any, ...], *arrays: Array) -> Array:
    rule, dtype, options = job
    if dtype is None:
        return rule(jnp.asarray(arrays[0], jnp.result_type(arrays[0])), **dict(options))
    working = _checks.working_dtype(dtype)
    out = rule(*vary_alike(*(jnp.asarray(a, working) for a in arrays)), **dict(options))
    return out if working == dtype else out.astype(dtype)


def _run(
    name: str, rule: Callable[..., Array], *arrays: Any, moves: bool = False, **options: Any
) -> Array:
    """Applies a rule. An op that only `moves` entries keeps any dtype; others compute in floats."""
    dtype = None
    if not moves:
        dtype = _checks.common_dtype(arrays)
        arrays = tuple(_checks.for_jit(a, dtype) for a in arrays)
    return compiled(name, _execute)((rule, dtype, tuple(options.items())), *arrays)


def _array(name: str, x: ArrayLike) -> Any:
    return np.asarray(x) if isinstance(x, int) else _checks.numbers(name, "x", x)


def _shape(name: str, shape: Any, least: int = 0) -> tuple[int, ...]:
    try:
        entries = shape if isinstance(shape, Sequence) or np.ndim(shape) else [shape]
        sizes = tuple(map(operator.index, entries))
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
    value = _checks.numbers(name, "c", c)
    if np.size(value) != 1:
        raise _misfit(name, value, (), "c must have exactly one element")
    return value.reshape(()) if np.ndim(value) else value


def flat(x: ArrayLike, *, order: str = "C") -> Array:
    """Returns x as a vector, by rows or, with order="F", by columns.

    Examples:
      >>> print(tensor.flat([[1, 2], [3, 4]], order="F"))
      [1 3 2 4]
    """
    x = _array("flat", x)
    return _run(
        "flat", rules.reshape, x, moves=True, shape=(np.size(x),), order=_order("flat", order)
    )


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
    return _run(
        "moddims", rules.reshape, x, moves=True, shape=sizes, order=_order("moddims", order)
    )


def tile_as(x: ArrayLike, shape: ShapeLike) -> Array:
    """Repeats x to fill `shape`, each size of which must be a multiple of x's.

    Examples:
      >>> print(tensor.tile_as([1, 2], (2, 4)))
      [[1 2 1 2]
       [1 2 1 2]]
    """
    x, shape = _array("tile_as", x), _shape("tile_as", shape)
    if not _aligned(np.shape(x), shape, _divides):
        raise _misfit(
            "tile_as", x, shape, "aligned at the end, each target size must be a multiple of x's"
        )
    return _run("tile_as", rules.tile_as, x, moves=True, shape=shape)


def sum_as(x: ArrayLike, shape: ShapeLike) -> Array:
    """Sums the tiles of x that have this shape: the exact adjoint of `tile_as`.

    Examples:
      >>> print(tensor.sum_as([[1, 2, 3, 4]], (2,)))
      [4. 6.]
    """
    x, shape = _array("sum_as", x), _shape("sum_as", shape)
    if not _aligned(shape, np.shape(x), _divides):
        raise _misfit(
            "sum_as",
            x,
            shape,
            "aligned at the end, each size of x must be a multiple of the target's",
        )
    return _run("sum_as", rules.sum_as, x, shape=shape)


def constant_as(c: ArrayLike, shape: ShapeLike) -> Array:
    """Returns an array of this shape, filled with the scalar c.

    Examples:
      >>> print(tensor.constant_as(2, (3,)))
      [2. 2. 2.]
    """
    return _run(
        "constant_as", rules.tile_as, _scalar("constant_as", c), shape=_shape("constant_as", shape)
    )


def as_scalar(x: ArrayLike) -> Array:
    """Returns the only element of x, as a 0-d array.

    Examples:
      >>> print(tensor.as_scalar([[7]]))
      7
    """
    x = _array("as_scalar", x)
    if np.size(x) != 1:
        raise _misfit("as_scalar", x, (), "x must have exactly one element")
    return _run("as_scalar", rules.reshape, x, moves=True, shape=(), order="C")


def scale(c: ArrayLike, x: ArrayLike) -> Array:
    """Returns c x, for a scalar c.

    Examples:
      >>> print(tensor.scale(2, [1, 2]))
      [2. 4.]
    """
    return _run("scale", rules.scale, _scalar("scale", c), _array("scale", x))


def dot(x: ArrayLike, y: ArrayLike) -> Array:
    """Returns the sum of x y over all axes, for equal shapes. Neither side is conjugated.

    Examples:
      >>> print(tensor.dot([[1, 2]], [[3, 4]]))
      11.0
    """
    x, y = _array("dot", x), _array("dot", y)
    if np.shape(x) != np.shape(y):
        raise _misfit("dot", x, np.shape(y), "they must be equal")
    return _run("dot", rules.dot, x, y)


def norm2(x: ArrayLike) -> Array:
    """Returns the squared norm, the sum of |x|^2.

    Examples:
      >>> print(tensor.norm2([3, 4]))
      25.0
    """
    return _run("norm2", rules.norm2, _array("norm2", x))


def norm(x: ArrayLike) -> Array:
    """Returns the Euclidean norm, with no overflow or underflow on the way. At 0 its gradient is 0.

    Examples:
      >>> print(tensor.norm([3, 4]))
      5.0
    """
    return _run("norm", rules.norm, _array("norm", x))


def _reduce(
    name: str, rule: Callable[..., Array], x: ArrayLike, shape: ShapeLike, ordered: bool
) -> Array:
    x, shape = _array(name, x), _shape(name, shape)
    if not _aligned(shape, np.shape(x), lambda size, full: size in (1, full)):
        raise _misfit(name, x, shape, "aligned at the end, each target size must be 1 or x's own")
    if ordered and jnp.iscomplexobj(x):
        raise TypeError(f"{name}: got complex input, which has no order. Pass x.real or abs(x).")
    return _run(name, rule, x, shape=shape)


def max_as(x: ArrayLike, shape: ShapeLike) -> Array:
    """Returns the maximum over the axes where `shape` is 1. Ties share the gradient evenly.

    Examples:
      >>> print(tensor.max_as([[1, 5], [3, 2]], (1, 2)))
      [[3. 5.]]
    """
    return _reduce("max_as", rules.max_as, x, shape, ordered=True)


def argmax_as(x: ArrayLike, shape: ShapeLike) -> Array:
    """Returns a mask shaped like x that is 1/k on the k entries tied for `max_as(x, shape)`.

    Its gradient is zero.

    Examples:
      >>> print(tensor.argmax_as([2, 1, 2], (1,)))
      [0.5 0.  0.5]
    """
    return _reduce("argmax_as", rules.argmax_as, x, shape, ordered=True)


def softmax_as(x: ArrayLike, shape: ShapeLike) -> Array:
    """Returns the softmax over the axes where `shape` is 1. A slice of only -inf gives NaN.

    Examples:
      >>> print(tensor.softmax_as([1e4, -jnp.inf, 1e4], (1,)))
      [0.5 0.  0.5]
    """
    return _reduce("softmax_as", rules.softmax_as, x, shape, ordered=False)

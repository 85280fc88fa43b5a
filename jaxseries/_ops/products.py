"""Products.

Every function that takes these two keywords gives them the same meaning:

  n: the number of coefficients to return. Array operands then count as polynomials. Without it
    the result has the coefficients that the operands determine.
  method: "auto" gets each coefficient right, at FFT speed where that is safe; "fft" is always
    quasi-linear, but tiny coefficients can be noise; "direct" uses no FFT.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._core import checks
from jaxseries._core.call import Call, Operand, Result
from jaxseries._core.op import Op, with_slope
from jaxseries._kernels.primitives import product, product_p, product_transposed
from jaxseries._numbers.arrays import ceil_div, fit
from jaxseries._numbers.scan import scan
from jaxseries._ops.linear import part

# Each level of the tree in `prod` compiles kernels of its own, so it has only this many. Beyond
# this width, though, a level's extra arithmetic would cost more than the binary tree takes in all.
_LEVELS, _WIDEST = 5, 10
# Angles are rounded to so many directions, so that rounding errors do not reorder roots on a ray.
_DIRECTIONS = 2**20

_product = Op.of(product_p)


@_product.pullback
def _(ct: Array, out: Array, x: Array, y: Array, **options: Any) -> tuple[Array, Array]:
    method, start, cotangents = options["method"], options["start"], options["cotangents"]
    x_ct = product_transposed(ct, y, x.shape[-1], method, start, cotangents[1])
    return x_ct, product_transposed(ct, x, y.shape[-1], method, start, cotangents[0])


def times(x: Array, y: Array, *, n: int, method: str, start: int = 0) -> Array:
    """Returns n coefficients of x y, from `start` on."""
    return _product(x, y, n=n, method=method, start=start, cotangents=(False, False))


def mul(x: Operand, y: Operand, *, n: int | None = None, method: str = "auto") -> Result:
    """Returns x y, as long as the shorter operand.

    Examples:
      >>> print(js.mul([1, 1], [1, 2, 1], n=4))
      [1. 3. 3. 1.]
    """
    call = Call("mul", {"x": x, "y": y}, n=n, method=method)
    return call.run(times, call.length(), sum(call.stored) - 1 if all(call.stored) else 0)


def sqr(x: Operand, *, n: int | None = None, method: str = "auto") -> Result:
    """Returns x^2.

    Examples:
      >>> print(js.sqr([1, 1, 1]))
      [1. 2. 3.]
    """
    call = Call("sqr", {"x": x}, n=n, method=method)
    return call.run(square, call.length(), max(2 * call.stored[0] - 1, 0))


@with_slope(Op(lambda x, *, n, method: product(x, x, n, method)))
def square(out: Array, x: Array, *, n: int, method: str) -> Array:
    return 2 * x


def mul1p(
    x: Operand, y: Operand, shift: int = 0, *, n: int | None = None, method: str = "auto"
) -> Result:
    """Returns x (1 + z^shift y), with `min(len(x), len(y) + shift)` coefficients.

    Examples:
      >>> print(js.mul1p([1, 1, 1], [2], 2))
      [1. 1. 3.]
    """
    call = Call("mul1p", {"x": x, "y": y}, n=n, method=method)
    shift = checks.count("mul1p", "shift", shift)
    known = call.length(shift)
    stored = call.stored[0] + (max(call.stored[1] - 1 + shift, 0) if shift < known else 0)
    return call.run(_mul1p, known, stored, shift=min(shift, known))


def _mul1p(x: Array, y: Array, *, n: int, method: str, shift: int) -> Array:
    return fit(x, n) + times(x, y, n=n, method=method, start=-shift)


def prod(x: Operand, axis: int = 0, *, n: int | None = None, method: str = "auto") -> Result:
    """Returns the product of the series along one batch axis, by a tree of products.

    Factors may come sorted, like roots along a line or around a circle: the tree interleaves them.

    Args:
      x: a batch of series. An empty one gives 1.
      axis: the axis to multiply along. A negative one counts back from the end of `x.shape`,
        so the last batch axis is -2 for an array, and -1 for a `Series`.
      n: the number of coefficients; the factors then count as polynomials.
      method: "auto", "fft" or "direct".

    Examples:
      >>> print(js.prod([[1, 1], [1, 2], [1, 3]], n=4))
      [ 1.  6. 11.  6.]
    """
    call = Call("prod", {"x": x}, n=n, method=method)
    batch = call.arrays[0].shape[:-1]
    index = checks.batch_axis("prod", axis, len(batch), call.series is None)
    stored = max(call.stored[0] - 1, 0) * batch[index] + 1
    return call.run(_prod, call.length(), stored, axis=index)


def _widths(count: int) -> list[int]:
    """Returns how many factors each level of the tree multiplies, from the leaves up.

    Every partial product takes factors at one odd stride. So if they come sorted, even with
    conjugates or opposites side by side, it is a fair sample of them, and does not blow up.
    """
    if count <= 1:
        return []
    levels = max(min(math.log(count, 3), _LEVELS), math.log(count, _WIDEST))
    widths = []
    for left in range(math.ceil(levels - 1e-9), 1, -1):
        widths.append(2 * round((count ** (1 / left) - 1) / 2) + 1 if count > 8 else 3)
        count = ceil_div(count, widths[-1])
    return [count, *reversed(widths)]


def _around_the_circle(x: Array) -> Array:
    """Sorts complex factors by the direction of their roots. Near ties keep their order."""
    angles = jnp.angle(lax.stop_gradient(x[..., :2]))
    turns = (angles[..., :1] - angles[..., 1:]) / (2 * math.pi)
    steps = jnp.round(turns * _DIRECTIONS).astype(np.int32) % _DIRECTIONS
    return jnp.take_along_axis(x, jnp.argsort(steps, 0, dtype=np.int32), 0)


def _prod(x: Array, *, n: int, method: str, axis: int) -> Array:
    x = jnp.moveaxis(x, axis, 0)
    if jnp.iscomplexobj(x) and len(x) > 8 and x.shape[-1] > 1:
        x = _around_the_circle(x)
    unit = fit(jnp.ones_like(x.sum(0, keepdims=True)[..., :1]), x.shape[-1])
    widths = _widths(len(x))
    x = jnp.concatenate([x, jnp.repeat(unit, math.prod(widths) - len(x), 0)])
    for left, width in zip(range(len(widths), 0, -1), widths, strict=True):
        x = x.reshape(width, len(x) // width, *x.shape[1:])
        level = functools.partial(_fold, n=min(n, width * (x.shape[-1] - 1) + 1), method=method)
        # The lower levels are cheap to redo, and hold as many partial products as the upper ones.
        x = (jax.checkpoint(level) if left > 2 and width > 4 else level)(x)
    return part(x[0], n=n)


def _fold(x: Array, n: int, method: str) -> Array:
    """Multiplies along the first axis, one factor after another."""
    if len(x) == 2:
        return times(x[0], x[1], n=n, method=method)
    return scan(lambda y, f: (times(y, f, n=n, method=method), None), fit(x[0], n), x[1:])[0]

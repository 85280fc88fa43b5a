"""Putting a number, or a multiple of z, in place of z."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxseries._core.call import Call, Operand, Result
from jaxseries._core.op import Op
from jaxseries._kernels.primitives import product_transposed
from jaxseries._numbers.arrays import blocks_of, differentiate, reverse, window
from jaxseries._numbers.scaling import times_powers
from jaxseries._numbers.scan import scan

# Horner's rule runs on blocks of this many coefficients, side by side.
_HORNER_BLOCK = 64


def evaluate(x: Operand, z: ArrayLike) -> Array:
    """Returns the sum of x[k] z^k, as an array. z broadcasts against the batch.

    Examples:
      >>> print(js.evaluate([1, 2, 3], [0, 1, 2]))
      [ 1.  6. 17.]
    """
    return Call("evaluate", {"x": x}, {"z": z}).plain(_evaluate)


def _horner(x: Array, z: Array, *, n: int) -> Array:
    columns = jnp.moveaxis(reverse(blocks_of(x, min(x.shape[-1], _HORNER_BLOCK))), -1, 0)
    start = columns[0] + jnp.zeros_like(z)
    blocks = scan(lambda total, column: (total * z + column, None), start, columns[1:], unroll=8)
    return times_powers(blocks[0], z, _HORNER_BLOCK).sum(-1)


_evaluate = Op(_horner)


@_evaluate.pullback
def _(ct: Array, out: Array, x: Array, z: Array, *, n: int) -> tuple[Array, Array]:
    slope = _horner(differentiate(x), z, n=n)
    return times_powers(ct[..., None] * jnp.ones_like(x), z), (ct * slope)[..., None]


def rescale(x: Operand, r: ArrayLike) -> Result:
    """Returns x(r z). r broadcasts against the batch, and r^k itself never overflows.

    Examples:
      >>> print(js.rescale([1, 1, 1], 2))
      [1. 2. 4.]
    """
    call = Call("rescale", {"x": x}, {"r": r})
    return call.run(_rescale, call.length(), call.stored[0])


_rescale = Op(lambda x, r, *, n: times_powers(x, r))


@_rescale.pullback
def _(ct: Array, out: Array, x: Array, r: Array, *, n: int) -> tuple[Array, Array]:
    slope = window(times_powers(differentiate(x), r), -1, n)
    return times_powers(ct, r), product_transposed(ct, slope, 1, "direct")

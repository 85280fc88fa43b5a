"""Putting a number, or a multiple of z, in place of z."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxseries._core import read, readout
from jaxseries._core.call import Call, Operand, Result
from jaxseries._core.op import Op, linear
from jaxseries._core.overloads import overloaded
from jaxseries._core.truncated import Truncated, data_of
from jaxseries._jax.batches import broadcast_batches, vary_alike
from jaxseries._jax.scan import scan
from jaxseries._kernels.primitives import entrywise, product, product_transposed
from jaxseries._numbers import wide
from jaxseries._numbers.arrays import blocks_of, differentiate, window
from jaxseries._numbers.lengths import next_power_of_two
from jaxseries._numbers.scaling import tilted, times_power_of_two
from jaxseries._numbers.sequences import powers

# Horner's rule runs on blocks of at least this many coefficients, side by side.
_HORNER_BLOCK = 64
_UNROLLED = 16  # So few terms make one fused kernel.
_ZEROS = True, False  # Padding cancels an infinite z.


def _times_powers(x: Array, r: Array) -> Array:
    """Returns x[k] r^k, where r has one term."""
    mantissa, exponent = powers(r, x.shape[-1])
    return times_power_of_two(entrywise(x, mantissa, _ZEROS), exponent)


def _within_floats(function: str, x: Operand, name: str, r: Any) -> tuple[Operand, Any]:
    """Returns x and r. If x is wide and no float holds r = m 2^e, returns x(2^e z) and m."""
    far = read.beyond_floats(function, name, r, data_of(x) if isinstance(x, Truncated) else None)
    if far is None:
        return x, r
    call = Call(function, {"x": x}, exponent=np.where(far.exponent, far.exponent - wide.BIAS, 0))
    return call.run(_tilt, call.length(), call.stored[0]), far.mantissa


_tilt = linear(lambda x, rate, *, n: tilted(x, rate, jnp.zeros_like(rate)))


@overloaded
def evaluate(x: Operand, z: ArrayLike) -> Array:
    """Returns the sum of x[k] z^k, as an array. z broadcasts against the batch.

    Examples:
      >>> print(js.evaluate([1, 2, 3], [0, 1, 2]))
      [ 1.  6. 17.]
    """
    x, z = _within_floats("evaluate", x, "z", z)
    return readout.floats(
        Call("evaluate", {"x": x}, {"z": z}, broadcast=vary_alike).plain(_evaluate)
    )


def _horner(x: Array, z: Array, *, n: int) -> Array:
    """Does not copy x for each point, and takes fewer blocks side by side for more points."""
    terms, rank = x.shape[-1], max(x.ndim, z.ndim)
    x, z = (lax.expand_dims(v, range(rank - v.ndim)) for v in (x, z))
    points = math.prod(m for own, m in zip(x.shape[:-1], z.shape, strict=False) if own == 1)
    points = terms if jax.export.is_symbolic_dim(points) else points
    width = next_power_of_two(max(_HORNER_BLOCK, math.sqrt(terms), points))
    blocks = blocks_of(x, min(terms, width))
    start, z = broadcast_batches(blocks[..., -1], z)

    def run(times: Callable[[Array], Array], start: Array, rest: Array) -> Array:
        columns = jnp.moveaxis(rest, -1, 0)
        options = {"reverse": True, "unroll": terms <= _UNROLLED}
        return scan(lambda y, column: (times(y) + column, None), start, columns, **options)[0]

    sums = run(lambda y: product(y, z, y.shape[-1], "direct", _ZEROS), start, blocks[..., :-1])
    if terms <= width:
        return sums[..., 0]
    # Horner's rule again, in z^width, which may be out of range.
    mantissa, exponent = (v[..., 1] for v in powers(z, 2, width))
    return run(
        lambda y: times_power_of_two(entrywise(y, mantissa, _ZEROS), exponent),
        sums[..., -1],
        sums[..., :-1],
    )


_evaluate = Op(_horner)


@_evaluate.pullback
def _(ct: Array, out: Array, x: Array, z: Array, *, n: int) -> tuple[Array, Array]:
    slope = _evaluate(differentiate(x), z, n=n)
    (x_ct,) = jax.linear_transpose(lambda x: _horner(x, z, n=n), x)(ct)
    (z_ct,) = jax.linear_transpose(lambda z: entrywise(z[..., 0], slope, _ZEROS), z)(ct)
    return x_ct, z_ct


def rescale(x: Operand, r: ArrayLike) -> Result:
    """Returns x(r z). r broadcasts against the batch, and r^k itself never overflows.

    Examples:
      >>> print(js.rescale([1, 1, 1], 2))
      [1. 2. 4.]
    """
    x, r = _within_floats("rescale", x, "r", r)
    call = Call("rescale", {"x": x}, {"r": r})
    return call.run(_rescale, call.length(), call.stored[0])


_rescale = Op(lambda x, r, *, n: _times_powers(x, r))


@_rescale.pullback
def _(ct: Array, out: Array, x: Array, r: Array, *, n: int) -> tuple[Array, Array]:
    slope = window(_rescale(differentiate(x), r, n=n), -1, n)
    return _times_powers(ct, r), product_transposed(ct, slope, 1, "direct")

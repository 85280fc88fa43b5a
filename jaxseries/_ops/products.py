"""Products.

Every function that takes these two keywords gives them the same meaning:

  n: the number of coefficients to return. Array operands then count as polynomials. Without it
    the result has the coefficients that the operands determine.
  method: "auto" gets each coefficient right, at FFT speed where that is safe; "fft" is always
    quasi-linear, but tiny coefficients can be noise; "direct" uses no FFT.
"""

from typing import Any

from jax import Array

from jaxseries._core import checks
from jaxseries._core.call import Call, Operand, Result
from jaxseries._core.op import Op, with_slope
from jaxseries._core.overloads import overloaded
from jaxseries._kernels.primitives import product, product_p, product_transposed
from jaxseries._numbers.arrays import fit

_product = Op.of(product_p)


@_product.pullback
def _(ct: Array, out: Array, x: Array, y: Array, **options: Any) -> tuple[Array, Array]:
    method, start = options["method"], options["start"]
    x_ct = product_transposed(ct, y, x.shape[-1], method, start)
    return x_ct, product_transposed(ct, x, y.shape[-1], method, start)


def times(x: Array, y: Array, *, n: int, method: str, start: int = 0) -> Array:
    """Returns n coefficients of x y, from `start` on."""
    return _product(x, y, n=n, method=method, start=start, cotangents=(False, False))


@overloaded
def mul(x: Operand, y: Operand, *, n: int | None = None, method: str = "auto") -> Result:
    """Returns x y, as long as the shorter operand.

    Examples:
      >>> print(js.mul([1, 1], [1, 2, 1], n=4))
      [1. 3. 3. 1.]
    """
    call = Call("mul", {"x": x, "y": y}, n=n, method=method)
    return call.run(times, call.length(), sum(call.stored) - 1 if all(call.stored) else 0)


@overloaded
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


@overloaded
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

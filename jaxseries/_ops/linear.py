"""Series functions that need no product. Each is linear, and its pullback is its transpose."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxseries._core import checks, read
from jaxseries._core.call import Call, Operand, Result
from jaxseries._core.op import Op, linear
from jaxseries._core.overloads import overloaded
from jaxseries._numbers.arrays import fit, over_degrees, times_degrees, window, with_constant
from jaxseries._numbers.scaling import times_power_of_two
from jaxseries._numbers.sequences import times_factorials, times_rising_factorials


@linear
def part(x: Array, *, n: int, start: int = 0) -> Array:
    """Returns n coefficients from `start` on."""
    return window(x, start, n)


@Op
def restarted(y: Array, first: Array) -> Array:
    """Returns y plus a number, given the new constant term. The derivative stays y's own."""
    return with_constant(y, first)


@restarted.pullback
def _(ct: Array, out: Array, y: Array, first: Array) -> tuple[Array, None]:
    return ct, None


def _termwise(scale: Callable[..., Array]) -> Op:
    return linear(lambda x, *exponent, n, **options: scale(x, *exponent, **options))


@linear
def _add(y: Array, x: Array, *exponent: Array, n: int, sign: int = 1, shift: int = 0) -> Array:
    x = window(times_power_of_two(x, *exponent) if exponent else x, -shift, n)
    return fit(y, n) + x if sign > 0 else fit(y, n) - x


def constant(a: ArrayLike, n: int) -> Array:
    """Returns the n coefficients a, 0, 0, ..., with a's shape as the batch shape.

    Examples:
      >>> print(js.constant(2, 3))
      [2. 0. 0.]
    """
    return Call("constant", {}, {"a": a}).run(part, checks.length("constant", "n", n))


@overloaded
def add(x: Operand, y: Operand) -> Result:
    """Returns x + y, as long as the shorter operand.

    Examples:
      >>> print(js.add([1, 2, 3], [10, 20]))
      [11. 22.]
    """
    call = Call("add", {"x": x, "y": y})
    return call.run(_add, call.length(), max(call.stored))


@overloaded
def sub(x: Operand, y: Operand) -> Result:
    """Returns x - y, as long as the shorter operand.

    Examples:
      >>> print(js.sub([1, 2, 3], [1, 1]))
      [0. 1.]
    """
    call = Call("sub", {"x": x, "y": y})
    return call.run(_add, call.length(), max(call.stored), sign=-1)


@overloaded
def add_scalar(x: Operand, a: ArrayLike) -> Result:
    """Returns x + a. Only the constant term moves; a broadcasts against the batch.

    Examples:
      >>> print(js.add_scalar([1, 2], 10))
      [11.  2.]
    """
    call = Call("add_scalar", {"x": x}, {"a": a})
    return call.run(_add, call.length(), max(call.stored[0], 1))


def add_shifted(
    y: Operand, x: Operand, shift: int = 0, *, sign: int = 1, exponent: ArrayLike = 0
) -> Result:
    """Returns y + sign 2^exponent z^shift x.

    Args:
      y: a series.
      x: the series to shift.
      shift: a static integer, at least 0.
      sign: 1 or -1.
      exponent: an integer, which broadcasts against the batch.

    Returns:
      `min(len(y), len(x) + shift)` coefficients.

    Examples:
      >>> print(js.add_shifted([1, 1, 1], [1, 2], 1, sign=-1, exponent=1))
      [ 1. -1. -3.]
    """
    exponent = read.exponents("add_shifted", exponent)
    call = Call("add_shifted", {"y": y, "x": x}, exponent=exponent)
    shift, sign = checks.count(call.name, "shift", shift), checks.sign(call.name, sign)
    known = call.length(shift)
    stored = max(call.stored[0], call.stored[1] + shift if shift < known else 0)
    return call.run(_add, known, stored, shift=min(shift, known), sign=sign)


@overloaded
def neg(x: Operand) -> Result:
    """Returns -x.

    Examples:
      >>> print(js.neg([1, -2]))
      [-1.  2.]
    """
    call = Call("neg", {"x": x})
    return call.run(_neg, call.length(), call.stored[0])


_neg = _termwise(jnp.negative)


@overloaded
def ldexp(x: Operand, exponent: ArrayLike) -> Result:
    """Returns 2^exponent x, exactly. The integer exponent broadcasts against the batch.

    Examples:
      >>> print(js.ldexp([1, 3], -1))
      [0.5 1.5]
    """
    call = Call("ldexp", {"x": x}, exponent=read.exponents("ldexp", exponent))
    return call.run(_ldexp, call.length(), call.stored[0])


_ldexp = _termwise(times_power_of_two)


@overloaded
def low(x: Operand, k: int) -> Result:
    """Returns the first k coefficients, or all that are known if those are fewer.

    Examples:
      >>> print(js.low([1, 2, 3], 2))
      [1. 2.]
    """
    call = Call("low", {"x": x})
    return call.run(part, min(call.length(), checks.count("low", "k", k)), call.stored[0])


def high(x: Operand, k: int) -> Result:
    """Returns the coefficients from k on.

    Examples:
      >>> print(js.high([1, 2, 3], 1))
      [2. 3.]
    """
    call = Call("high", {"x": x})
    k = min(checks.count("high", "k", k), call.length())
    return call.run(part, call.length() - k, max(call.stored[0] - k, 0), whole=(0,), start=k)


@overloaded
def derivative(
    x: Operand, order: int = 1, *, normalized: bool = False, wrt: int | None = None
) -> Result:
    """Returns the derivative of that order, which has `order` coefficients fewer.

    With `normalized`, it is divided by order!. Either overflows only where the result does. A
    `MultiSeries` needs `wrt`, the number of the variable.

    Examples:
      >>> print(js.derivative([1, 1, 1, 1]))
      [1. 2. 3.]
      >>> print(js.derivative([1, 1, 1, 1, 1], 2, normalized=True))
      [1. 3. 6.]
    """
    call = Call("derivative", {"x": x})
    checks.variable("derivative", wrt, 1)
    order = checks.count("derivative", "order", order)
    known, stored = (max(m - order, 0) for m in (call.length(), call.stored[0]))
    order = order if stored else 0
    options: dict[str, Any] = {"order": order, "normalized": bool(normalized), "endless": call.wide}
    return call.run(_derivative, known, stored, whole=(0,), **options)


@linear
def _derivative(x: Array, *, n: int, order: int, **options: bool) -> Array:
    x = window(x, order, n)
    if order > 1:
        return times_rising_factorials(x, order, **options)
    return times_degrees(x, 1) if order else x


@overloaded
def integral(x: Operand, constant: ArrayLike = 0, *, wrt: int | None = None) -> Result:
    """Returns `constant` plus the integral of x from 0, which has one coefficient more.

    A `MultiSeries` needs `wrt`, the number of the variable.

    Examples:
      >>> print(js.integral([1, 2, 3], 5))
      [5. 1. 1. 1.]
    """
    call = Call("integral", {"x": x}, {"constant": constant})
    checks.variable("integral", wrt, 1)
    return call.run(_integral, call.length() + 1, call.stored[0] + 1)


_integral = linear(lambda x, first, *, n: window(over_degrees(x, 1), -1, n) + fit(first, n))


def derivative_shift(x: Operand, shift: int) -> Result:
    """Returns coefficient k times (shift + k), which is z^(1 - shift) (z^shift x)'.

    Examples:
      >>> print(js.derivative_shift([1, 1, 1], 2))
      [2. 3. 4.]
    """
    call = Call("derivative_shift", {"x": x})
    shift = checks.count(call.name, "shift", shift)
    return call.run(_derivative_shift, call.length(), call.stored[0], shift=shift)


_derivative_shift = _termwise(times_degrees)


def integral_shift(x: Operand, shift: int) -> Result:
    """Returns coefficient k over (shift + k), and 0 where shift + k = 0.

    Examples:
      >>> print(js.integral_shift([7, 1, 1], 0))
      [0.  1.  0.5]
    """
    call = Call("integral_shift", {"x": x})
    shift = checks.count(call.name, "shift", shift)
    return call.run(_integral_shift, call.length(), call.stored[0], shift=shift)


_integral_shift = _termwise(over_degrees)


@overloaded
def to_derivatives(x: Operand) -> Result:
    """Returns coefficient k times k!, the k-th derivative at 0. k! itself never overflows.

    Examples:
      >>> print(js.to_derivatives([1, 1, 1, 1]))
      [1. 1. 2. 6.]
    """
    call = Call("to_derivatives", {"x": x})
    return call.run(_factorials, call.length(), call.stored[0], power=1, endless=call.wide)


@overloaded
def from_derivatives(d: Operand) -> Result:
    """Returns entry k over k!, the series with these derivatives at 0. k! never overflows.

    Examples:
      >>> print(js.from_derivatives([1, 1, 1]))
      [1.  1.  0.5]
    """
    call = Call("from_derivatives", {"d": d})
    return call.run(_factorials, call.length(), call.stored[0], power=-1, endless=call.wide)


_factorials = _termwise(times_factorials)

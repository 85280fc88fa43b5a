"""Products, quotients, exp and log.

Every function here takes two keywords:

  n: the number of coefficients to return. Array operands then count as polynomials. Without it
    the result has the coefficients that the operands determine.
  method: "auto" gets each coefficient right, at FFT speed where that is safe; "fft" is always
    quasi-linear, but tiny coefficients can be noise; "direct" uses no FFT.
"""

import jax.numpy as jnp
from jax import Array

from jaxseries import _checks
from jaxseries._call import Call, Domain, Operand, Result
from jaxseries._rules import arithmetic as rules


def at_or_below(x: Array, edge: float) -> Array:
    """Marks the rows whose constant term is `edge` or, if real, less."""
    return x[..., 0] == edge if jnp.iscomplexobj(x) else x[..., 0] <= edge


_DIVISOR = Domain(
    lambda out, *xs: xs[-1][..., 0] == 0,
    "the divisor's constant term is zero. Cancel the common power of z with js.high first.",
)
_DIVISOR_1P = Domain(
    lambda out, *xs: xs[-1][..., 0] == -1,
    "the constant term is -1, so the divisor's constant term is zero.",
)
_LOG = Domain(
    lambda out, x: at_or_below(x, 0),
    "the constant term is zero or negative. A negative one needs a complex dtype.",
)
_LOG_1P = Domain(
    lambda out, x: at_or_below(x, -1),
    "1 + x has a zero or negative constant term. A negative one needs a complex dtype.",
)


def _shift(call: Call, shift: int) -> int:
    return _checks.count(call.name, "shift", shift)


def _solve_shifted(
    call: Call, rule: rules.Rule, shift: int, domain: Domain | None, **options: int
) -> Result:
    """Applies a function of z^shift x. A shift beyond the length acts like the length."""
    shift = min(_shift(call, shift), max(call.length(), 1))
    return call.solve(rule, shift == 0, shift=shift, domain=None if shift else domain, **options)


def mul(x: Operand, y: Operand, *, n: int | None = None, method: str = "auto") -> Result:
    """Returns x y, as long as the shorter operand.

    Examples:
      >>> print(js.mul([1, 1], [1, 2, 1], n=4))
      [1. 3. 3. 1.]
    """
    call = Call("mul", {"x": x, "y": y}, n=n, method=method)
    return call.run(rules.mul, call.length(), sum(call.stored) - 1 if all(call.stored) else 0)


def sqr(x: Operand, *, n: int | None = None, method: str = "auto") -> Result:
    """Returns x^2.

    Examples:
      >>> print(js.sqr([1, 1, 1]))
      [1. 2. 3.]
    """
    call = Call("sqr", {"x": x}, n=n, method=method)
    return call.run(rules.sqr, call.length(), max(2 * call.stored[0] - 1, 0))


def inv(x: Operand, *, n: int | None = None, method: str = "auto") -> Result:
    """Returns 1 / x. A zero constant term gives inf or NaN.

    Examples:
      >>> print(js.inv([1, -1, -1], n=6))
      [1. 1. 2. 3. 5. 8.]
    """
    return Call("inv", {"x": x}, n=n, method=method).solve(rules.inv, domain=_DIVISOR)


def div(a: Operand, b: Operand, *, n: int | None = None, method: str = "auto") -> Result:
    """Returns a / b, as long as the shorter operand. A zero b[0] gives inf or NaN.

    Examples:
      >>> print(js.div([1, 1], [1, -1], n=4))
      [1. 2. 2. 2.]
    """
    call = Call("div", {"a": a, "b": b}, n=n, method=method)
    stored = max(call.stored[0], 1) if call.gives_series and call.stored[1] == 1 else None
    return call.run(rules.div, call.length(), stored, domain=_DIVISOR)


def log(x: Operand, *, n: int | None = None, method: str = "auto") -> Result:
    """Returns log(x). A constant term that is zero, or real and negative, gives inf or NaN.

    Examples:
      >>> js.log(1 + js.Series.variable(4))
      z - 0.5 z^2 + 0.333333 z^3 + O(z^4)
    """
    return Call("log", {"x": x}, n=n, method=method).solve(rules.log, domain=_LOG)


def exp(x: Operand, *, n: int | None = None, method: str = "auto") -> Result:
    """Returns exp(x). Later coefficients are right even if exp(x[0]) underflows.

    Examples:
      >>> js.exp(js.Series.variable(4))
      1 + z + 0.5 z^2 + 0.166667 z^3 + O(z^4)
    """
    return Call("exp", {"x": x}, n=n, method=method).solve(rules.exp)


def mul1p(
    x: Operand, y: Operand, shift: int = 0, *, n: int | None = None, method: str = "auto"
) -> Result:
    """Returns x (1 + z^shift y), with `min(len(x), len(y) + shift)` coefficients.

    Examples:
      >>> print(js.mul1p([1, 1, 1], [2], 2))
      [1. 1. 3.]
    """
    call = Call("mul1p", {"x": x, "y": y}, n=n, method=method)
    shift = _shift(call, shift)
    known = call.length(shift)
    stored = call.stored[0] + (max(call.stored[1] - 1 + shift, 0) if shift < known else 0)
    return call.run(rules.mul1p, known, stored, shift=min(shift, known))


def div1p(
    a: Operand, b: Operand, shift: int = 0, *, n: int | None = None, method: str = "auto"
) -> Result:
    """Returns a / (1 + z^shift b), with `min(len(a), len(b) + shift)` coefficients.

    Examples:
      >>> print(js.div1p([1], [-1], 2, n=5))
      [1. 0. 1. 0. 1.]
    """
    call = Call("div1p", {"a": a, "b": b}, n=n, method=method)
    shift = _shift(call, shift)
    known = call.length(shift)
    return call.run(
        rules.div1p, known, domain=None if shift else _DIVISOR_1P, shift=min(shift, known)
    )


def inv1p(x: Operand, shift: int = 0, *, n: int | None = None, method: str = "auto") -> Result:
    """Returns z^-shift (1 / (1 + z^shift x) - 1), accurately for tiny x too.

    Examples:
      >>> print(js.inv1p([1, 0, 0], 1))
      [-1.  1. -1.]
    """
    call = Call("inv1p", {"x": x}, n=n, method=method)
    return _solve_shifted(call, rules.inv1p, shift, _DIVISOR_1P)


def log1p(x: Operand, shift: int = 0, *, n: int | None = None, method: str = "auto") -> Result:
    """Returns z^-shift log(1 + z^shift x), accurately for tiny x too.

    Examples:
      >>> print(js.log1p([1, 0], 1))
      [ 1.  -0.5]
    """
    return _solve_shifted(Call("log1p", {"x": x}, n=n, method=method), rules.log1p, shift, _LOG_1P)


def expm1(
    x: Operand, shift: int = 0, *, sign: int = 1, n: int | None = None, method: str = "auto"
) -> Result:
    """Returns z^-shift (exp(sign z^shift x) - 1), accurately for tiny x too. sign is 1 or -1.

    Examples:
      >>> print(js.expm1([1, 0], 1, sign=-1))
      [-1.   0.5]
    """
    call = Call("expm1", {"x": x}, n=n, method=method)
    return _solve_shifted(call, rules.expm1, shift, None, sign=_checks.sign("expm1", sign))


def log1p_exp(x: Operand, shift: int = 0, *, n: int | None = None, method: str = "auto") -> Result:
    """Returns z^-shift log(1 + z^shift exp(x)). With no shift, a large x[0] does not overflow.

    Examples:
      >>> js.log1p_exp(js.Series.variable(3))
      0.693147 + 0.5 z + 0.125 z^2 + O(z^3)
    """
    return _solve_shifted(
        Call("log1p_exp", {"x": x}, n=n, method=method), rules.log1p_exp, shift, None
    )

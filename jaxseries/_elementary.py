"""The trigonometric and hyperbolic functions, their inverses, and erf."""

from typing import Protocol

import jax.numpy as jnp
from jax import Array

from jaxseries._call import Call, Domain, Operand, Result
from jaxseries._rules.elementary import RULES


class _Function(Protocol):
    def __call__(self, x: Operand, *, n: int | None = None, method: str = "auto") -> Result: ...


def _singular(out: Array, x: Array) -> Array:
    return jnp.isfinite(x[..., :2]).all(-1) & ~jnp.isfinite(out[..., :2]).all(-1)


def _define(name: str, example: str, at: int = 0, needs: str | None = None) -> _Function:
    """Returns a public function. `needs` says what its constant term must satisfy."""
    domain = (
        None
        if needs is None
        else Domain(_singular, f"outside the domain: the constant term must {needs}.")
    )

    def function(x: Operand, *, n: int | None = None, method: str = "auto") -> Result:
        return Call(name, {"x": x}, n=n, method=method).solve(RULES[name], domain=domain)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"""Returns {name}(x).{f" The constant term must {needs}." if needs else ""}

    Args:
      x: a series.
      n: the number of coefficients; an array x then counts as a polynomial.
      method: "auto", "fft" or "direct".

    Examples:
      >>> js.{name}(js.Series.variable(4{f", at={at}" if at else ""}))
      {example} + O(z^4)
    """
    return function


_INSIDE = "not be 1 or -1, and if real must lie between them"
_NOT_I = "not be i or -i"

sin = _define("sin", "z - 0.166667 z^3")
cos = _define("cos", "1 - 0.5 z^2")
tan = _define("tan", "z + 0.333333 z^3")
sinh = _define("sinh", "z + 0.166667 z^3")
cosh = _define("cosh", "1 + 0.5 z^2")
tanh = _define("tanh", "z - 0.333333 z^3")
arcsin = _define("arcsin", "z + 0.166667 z^3", needs=_INSIDE)
arccos = _define("arccos", "1.5708 - z - 0.166667 z^3", needs=_INSIDE)
arctan = _define("arctan", "z - 0.333333 z^3", needs=_NOT_I)
arcsinh = _define("arcsinh", "z - 0.166667 z^3", needs=_NOT_I)
arccosh = _define(
    "arccosh",
    "1.31696 + 0.57735 z - 0.19245 z^2 + 0.096225 z^3",
    at=2,
    needs="not be 1 or -1, and if real must exceed 1",
)
arctanh = _define("arctanh", "z + 0.333333 z^3", needs=_INSIDE)
erf = _define("erf", "1.12838 z - 0.376126 z^3")

"""Rules for the trigonometric and hyperbolic functions, their inverses, and erf.

Each function is a value and a slope; the pullback is the transposed product with the slope.
"""

import dataclasses
import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy import special

from jaxseries import _kernels as kernels
from jaxseries._arrays import constant_term, select, with_constant
from jaxseries._kernels import Method, product, product_transposed, quotient
from jaxseries._rules.arithmetic import one, spread_nan
from jaxseries._rules.define import Rule
from jaxseries._rules.linear import over_degrees, times_degrees
from jaxseries._rules.powers import fixed_power

Function = Callable[[Array, int, Method], Array]


def _rule(value: Function, slope: Callable[[Array, Array, int, Method], Array]) -> Rule:
    """Returns the rule for a function, given its slope in terms of the operand and the result."""
    rule = Rule(lambda x, *, n, method: value(x, n, method))
    rule.pullback(
        lambda ct, out, x, *, n, method: (
            product_transposed(ct, slope(x, out, n, method), x.shape[-1], method),
        )
    )
    return rule


def _integrate(first: Array, slope: Array, x: Array, n: int, method: Method) -> Array:
    """Returns the y with y' = slope x' and y[0] = first."""
    return with_constant(over_degrees(product(times_degrees(x, 0), slope, n, method), 0), first)


def _exponentials(t: Array, rates: Array, n: int, method: Method) -> tuple[Array, Array]:
    """Returns exp(rates t) and exp(-rates t), ignoring t's constant term."""
    t = with_constant(t * rates, 0)
    both = kernels.exponential(jnp.stack([t, -t]), n, method, bounded=True)
    return both[0], both[1]


def _even_and_odd(x: Array, circular: bool, n: int, method: Method) -> tuple[Array, Array]:
    """Returns cos(t) and sin(t), or cosh(t) and sinh(t), for t = x - x[0]."""
    if circular and not jnp.iscomplexobj(x):
        t = lax.complex(jnp.zeros_like(x), with_constant(x, 0))
        spiral = kernels.exponential(t, n, method, bounded=True)
        return spiral.real, spiral.imag
    unit = 1j if circular else 1
    up, down = _exponentials(x, unit * one(x), n, method)
    odd = (up - down) / (2 * unit)
    # The mean of the exponentials would cancel for small t.
    return _integrate(constant_term(one(x)), -odd if circular else odd, x, n, method), odd


def _wave(circular: bool, value: Callable[[Array], Array], slope: Callable[[Array], Array]) -> Rule:
    """Returns the rule for sin, cos, sinh or cosh, by its addition theorem."""

    def combine(x: Array, a: Array, b: Array, n: int, method: Method) -> Array:
        even, odd = _even_and_odd(x, circular, n, method)
        return with_constant(a * even + b * odd, constant_term(a))

    def derivative(x: Array, out: Array, n: int, method: Method) -> Array:
        second = -value(x[..., :1]) if circular else value(x[..., :1])
        return combine(x, slope(x[..., :1]), second, n, method)

    return _rule(
        lambda x, n, method: combine(x, value(x[..., :1]), slope(x[..., :1]), n, method), derivative
    )


def _decay(x: Array) -> tuple[Array, Array]:
    """Returns the sign s of x's real part, and exp(-2 s x), which cannot overflow."""
    sign = select(x.real < 0, -jnp.ones_like(x), 1)
    return sign, jnp.exp(-2 * sign * x)


def _sech_squared(x: Array) -> Array:
    far = jnp.abs(x.real) > 1
    decay = _decay(x)[1]
    return select(
        far, 4 * decay / jnp.square(1 + decay), 1 / jnp.square(jnp.cosh(select(far, 0, x)))
    )


def _tanh(x: Array, n: int, method: Method) -> Array:
    """Near 0 uses the addition theorem, which keeps parity; elsewhere s - 2 s e / (1 + e)."""
    first = x[..., :1]
    value, far = jnp.tanh(first), jnp.abs(first.real) > 1
    sign, decay = _decay(first)
    up, down = _exponentials(x, select(far, -2 * sign, 1), n, method)
    even, odd, e = (up + down) / 2, (up - down) / 2, decay * up
    numerator = select(far, -2 * sign * e, _sech_squared(first) * odd)
    denominator = select(far, with_constant(e, 1 + constant_term(e)), even + value * odd)
    return with_constant(quotient(numerator, denominator, n, method), constant_term(value))


def _tan(x: Array, n: int, method: Method) -> Array:
    if jnp.iscomplexobj(x):
        return -1j * _tanh(1j * x, n, method)
    value = jnp.tan(x[..., :1])
    even, odd = _even_and_odd(x, True, n, method)
    y = quotient((1 + value * value) * odd, even - value * odd, n, method)
    return with_constant(y, constant_term(value))


def _tanh_slope(x: Array, out: Array, n: int, method: Method) -> Array:
    return with_constant(-product(out, out, n, method), _sech_squared(constant_term(x)))


def _tan_slope(x: Array, out: Array, n: int, method: Method) -> Array:
    first = constant_term(x)
    secant = _sech_squared(1j * first) if jnp.iscomplexobj(x) else 1 + jnp.square(jnp.tan(first))
    return with_constant(product(out, out, n, method), secant)


def _square(x: Array, n: int, method: Method) -> Array:
    return product(x, x, min(n, 2 * x.shape[-1] - 1), method)


@dataclasses.dataclass(frozen=True)
class _Quadratic:
    """The slope `sign (a + b x^2)^p` of an inverse function, where a and b are 1 or -1."""

    a: int
    b: int
    p: float
    sign: int = 1

    def __call__(self, x: Array, n: int, method: Method) -> Array:
        # Scaling by a power of two is exact, and keeps the square of a large x finite.
        size = lax.stop_gradient(jnp.maximum(jnp.abs(x[..., :1]), 1))
        shrink = lax.reduce_precision(1 / size, jnp.finfo(size.dtype).nexp, 0).astype(x.dtype)
        x = x * shrink
        u, unit = constant_term(x), constant_term(shrink)
        if self.a != self.b:
            first = self.a * (unit - u) * (unit + u)
        else:
            first = (
                (u - 1j * unit) * (u + 1j * unit) if jnp.iscomplexobj(u) else u * u + unit * unit
            )
        y = fixed_power(with_constant(self.b * _square(x, n, method), first), self.p, n, method)
        y = self.sign * y * shrink
        return y * shrink if self.p == -1 else y


def _arccosh_slope(x: Array, n: int, method: Method) -> Array:
    y = _Quadratic(-1, 1, -0.5)(x, n, method)
    first = x[..., :1]
    agreement = y[..., :1] * jnp.sqrt(first - 1) * jnp.sqrt(first + 1)
    return select(agreement.real < 0, -y, y)


def _gaussian(x: Array, n: int, method: Method) -> Array:
    return 2 / math.sqrt(math.pi) * kernels.exponential(-_square(x, n, method), n, method)


def _erf(x: Array) -> Array:
    if not jnp.iscomplexobj(x):
        return special.erf(x)
    # The Faddeeva form cancels near 0, where 30 terms of the Taylor series reach roundoff.
    near = jnp.abs(x) < 1.5
    small, total = select(near, x, 0), jnp.zeros_like(x)
    for k in reversed(range(30)):
        total = total * small * small + (-1) ** k / (math.factorial(k) * (2 * k + 1))
    sign = _decay(x)[0]
    far = sign * (1 - jnp.exp(-x * x) * special.wofz(1j * sign * x))
    return select(near, 2 / math.sqrt(math.pi) * small * total, far)


def _antiderivative(first: Callable[[Array], Array], slope: Function) -> Rule:
    """Returns the rule for a function whose slope is simpler than itself."""

    def value(x: Array, n: int, method: Method) -> Array:
        return spread_nan(_integrate(first(constant_term(x)), slope(x, n, method), x, n, method))

    return _rule(
        value,
        lambda x, out, n, method: select(jnp.isnan(out[..., :1]), jnp.nan, slope(x, n, method)),
    )


RULES = {
    "sin": _wave(True, jnp.sin, jnp.cos),
    "cos": _wave(True, jnp.cos, lambda x: -jnp.sin(x)),
    "sinh": _wave(False, jnp.sinh, jnp.cosh),
    "cosh": _wave(False, jnp.cosh, jnp.sinh),
    "tan": _rule(_tan, _tan_slope),
    "tanh": _rule(_tanh, _tanh_slope),
    "arcsin": _antiderivative(jnp.arcsin, _Quadratic(1, -1, -0.5)),
    "arccos": _antiderivative(jnp.arccos, _Quadratic(1, -1, -0.5, sign=-1)),
    "arctan": _antiderivative(jnp.arctan, _Quadratic(1, 1, -1)),
    "arcsinh": _antiderivative(jnp.arcsinh, _Quadratic(1, 1, -0.5)),
    "arccosh": _antiderivative(jnp.arccosh, _arccosh_slope),
    "arctanh": _antiderivative(jnp.arctanh, _Quadratic(1, -1, -1)),
    "erf": _antiderivative(_erf, _gaussian),
}

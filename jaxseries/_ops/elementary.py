"""The trigonometric and hyperbolic functions, their inverses, softplus and erf.

Each function is a value and a slope; the pullback is the transposed product with the slope.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Protocol

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy import special

from jaxseries._core.call import Call, Operand, Result
from jaxseries._core.domains import Domain
from jaxseries._core.lifting import Lifting, lifted, multiple
from jaxseries._core.op import Op, Scaled, times_slope, with_slope
from jaxseries._core.overloads import overloaded
from jaxseries._kernels.primitives import product, quotient
from jaxseries._numbers import arrays
from jaxseries._numbers.arrays import (
    constant_term,
    differentiate,
    nan_like,
    one,
    select,
    with_constant,
)
from jaxseries._numbers.scaling import exponent_of, power_of_two
from jaxseries._ops import riccati
from jaxseries._ops.exponentials import exponential, liftable_exponential, logarithm
from jaxseries._ops.linear import restarted
from jaxseries._ops.parity import even_and_odd, loses_odd_powers
from jaxseries._ops.powers import root
from jaxseries._ops.quotients import solve_shifted


class _Function(Protocol):
    def __call__(self, x: Operand, *, n: int | None = None, method: str = "auto") -> Result: ...


def _singular(out: Array, x: Array) -> Array:
    return jnp.isfinite(x[..., :2]).all(-1) & ~jnp.isfinite(out[..., :2]).all(-1)


def _define(
    name: str,
    op: Callable[..., Array],
    example: str,
    needs: str = "",
    at: float = 0,
    noisy: Domain | None = None,
) -> _Function:
    """Returns a public function. `needs` says what its constant term must satisfy.

    `noisy` says where it has no result with the method "fft".
    """
    cause = f"outside the domain: the constant term must {needs}."
    domain = Domain(_singular, cause) if needs else None

    def function(x: Operand, *, n: int | None = None, method: str = "auto") -> Result:
        call = Call(name, {"x": x}, n=n, method=method)
        return call.solve(op, domain=noisy if noisy and method == "fft" else domain)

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
    return overloaded(function)


def _integral(first: Array, rate: Array) -> Array:
    """Returns the y with y[0] = first and y' = rate, as long as rate."""
    return with_constant(arrays.over_degrees(arrays.window(rate, -1, rate.shape[-1])), first)


def _exponentials(s: Array, t: Array, n: int, method: str, bounded: bool) -> tuple[Array, Array]:
    both = exponential(jnp.stack([s, t]), n=n, method=method, bounded=bounded)
    return both[0], both[1]


def _cos_and_sin(x: Array, n: int, method: str) -> tuple[Array, Array]:
    """Returns them for x - x[0], where x is real."""
    t = lax.complex(jnp.zeros_like(x), with_constant(x, 0))
    spiral = exponential(t, n=n, method=method, bounded=True)
    return spiral.real, spiral.imag


def _accurate_sinh(x: Array) -> Array:
    """Is `jnp.sinh`, whose complex form is a difference of exponentials, and cancels near 0."""
    return -1j * jnp.sin(1j * x) if jnp.iscomplexobj(x) else jnp.sinh(x)


def _hyperbolic(x: Array, sign: int, n: int, method: str) -> Array:
    """Returns (exp(x) + sign exp(-x)) / 2, but for its constant term."""
    first = x[..., :1]
    # Near 0, the addition theorem keeps parity. Elsewhere it would cancel the smaller exponential.
    far = jnp.abs(first.real) > 1
    s, t = (with_constant(v, select(far, v[..., :1] - math.log(2), 0)[..., 0]) for v in (x, -x))
    up, down = _exponentials(s, t, n, method, bounded=True)
    odd = even_and_odd(s, up, down, first, method)[1]
    # The mean of the exponentials would cancel for small x.
    even = _integral(constant_term(one(x)), product(differentiate(x), odd, n, method))
    a, b = (jnp.cosh(first), _accurate_sinh(first))[::sign]
    return select(far, up + sign * down, a * even + b * odd)


def _circular(x: Array, sign: int, n: int, method: str) -> Array:
    """Returns cos(x) if sign is 1, and sin(x) if it is -1, but for the constant term."""
    if jnp.iscomplexobj(x):
        return _hyperbolic(1j * x, sign, n, method) * (1 if sign > 0 else -1j)
    even, odd = _cos_and_sin(x, n, method)
    a, b = (jnp.cos(x[..., :1]), jnp.sin(x[..., :1]))[::sign]
    return a * even - sign * b * odd


def _wave(first: Callable[[Array], Array], rest: Callable[..., Array], sign: int) -> Op:
    return Op(lambda x, n, method: with_constant(rest(x, sign, n, method), first(constant_term(x))))


_sin, _cos = _wave(jnp.sin, _circular, -1), _wave(jnp.cos, _circular, 1)
_sinh, _cosh = _wave(_accurate_sinh, _hyperbolic, -1), _wave(jnp.cosh, _hyperbolic, 1)
with_slope(_sin)(lambda out, x, **options: _cos(x, **options))
with_slope(_cos)(lambda out, x, **options: -_sin(x, **options))
with_slope(_sinh)(lambda out, x, **options: _cosh(x, **options))
with_slope(_cosh)(lambda out, x, **options: _sinh(x, **options))

sin = _define("sin", _sin, "z - 0.166667 z^3")
cos = _define("cos", _cos, "1 - 0.5 z^2")
sinh = _define("sinh", _sinh, "z + 0.166667 z^3")
cosh = _define("cosh", _cosh, "1 + 0.5 z^2")


def _real_sign(x: Array) -> Array:
    """Returns the sign of x's real part, or 1 at 0."""
    return select(x.real < 0, -jnp.ones_like(x), 1)


def _log_decay(x: Array) -> Array:
    """Returns 2 x or -2 x, whichever has an exponential that cannot overflow."""
    return -2 * _real_sign(x) * x


def _sech_squared(x: Array, size: Array) -> Array:
    """Returns size / cosh(x)^2. The size is 1 unless x is far from 0."""
    far = jnp.abs(x.real) > 1
    decay = jnp.exp(_log_decay(x) + jnp.log(size))
    return select(far, 4 * decay / (1 + decay / size) ** 2, 1 / jnp.cosh(select(far, 0, x)) ** 2)


@Op
def _times_tanh(x: Array, size: Array, n: int, method: str) -> Array:
    """Returns size tanh(x). The size is 1 unless the terms of tanh(x) start by underflowing.

    Near 0 it uses the addition theorem, which keeps parity. Elsewhere it uses
    tanh(x) = s - 2 s e / (1 + e), where s is the sign of x[0] and e = exp(-2 s x).
    """
    first = x[..., :1]
    value, far, sign = jnp.tanh(first), jnp.abs(first.real) > 1, _real_sign(first)
    t = with_constant(x, 0)
    outer = with_constant(-2 * sign * x, constant_term(_log_decay(first) + jnp.log(size)))
    up, down = _exponentials(select(far, outer, t), -t, n, method, bounded=False)
    even, odd, e = (up + down) / 2, (up - down) / 2, up / size
    slope = _sech_squared(first, size)
    numerator = select(far, -2 * sign * up, slope * odd)
    denominator = select(far, with_constant(e, 1 + constant_term(e)), even + value * odd)
    y = quotient(numerator, denominator, n, method)
    given, lost = (x, slope, value, size), loses_odd_powers(t, even, odd, first)
    y = riccati.where_it_cancels(
        y, numerator, riccati.solution, *given, method=method, also=lost, sign=-1
    )
    return with_constant(y, constant_term(size * value))


@_times_tanh.pullback
def _(ct: Array, out: Array, x: Array, size: Array, n: int, method: str) -> tuple[Array, None]:
    # With tanh(x) = c + w, the slope is 1 - c^2 - w (2 c + w). The first w carries the size.
    rest, y = with_constant(out, 0), out / size
    slope = -product(rest, with_constant(y, 2 * constant_term(y)), n, method)
    slope = with_constant(slope, constant_term(_sech_squared(x[..., :1], size)))
    return times_slope(ct, slope, x, method), None


def _larger_tanh(x: Array, _: Array) -> Lifting:
    size = multiple(_log_decay(x[..., :1]))
    return Lifting([x, size], lambda y: y / size, False)


def _tanh(x: Array, n: int, method: str) -> Array:
    return lifted(_times_tanh, _larger_tanh)(x, one(x), n=n, method=method)


@Op
def _real_tan(x: Array, n: int, method: str) -> Array:
    value = jnp.tan(x[..., :1])
    even, odd = _cos_and_sin(x, n, method)
    slope = 1 + value * value
    y = quotient(slope * odd, even - value * odd, n, method)
    given = x, slope, value, one(x)
    y = riccati.where_it_cancels(y, slope * odd, riccati.solution, *given, method=method, sign=1)
    return with_constant(y, constant_term(value))


@with_slope(_real_tan)
def _(out: Array, x: Array, n: int, method: str) -> Array:
    return with_constant(product(out, out, n, method), 1 + jnp.square(jnp.tan(constant_term(x))))


def _tan(x: Array, n: int, method: str) -> Array:
    if jnp.iscomplexobj(x):
        return -1j * _tanh(1j * x, n, method)
    return _real_tan(x, n=n, method=method)


tan = _define("tan", _tan, "z + 0.333333 z^3", noisy=riccati.NOISE)
tanh = _define("tanh", _tanh, "z - 0.333333 z^3", noisy=riccati.NOISE)


@overloaded
def log1p_exp(x: Operand, shift: int = 0, *, n: int | None = None, method: str = "auto") -> Result:
    """Returns z^-shift log(1 + z^shift exp(x)). With no shift, a large x[0] does not overflow.

    Examples:
      >>> js.log1p_exp(js.Series.variable(3))
      0.693147 + 0.5 z + 0.125 z^2 + O(z^3)
    """
    call = Call("log1p_exp", {"x": x}, n=n, method=method)
    domain = riccati.NOISE if method == "fft" else None
    return solve_shifted(call, _log1p_exp, shift, domain, wide=call.wide)


def _log1p_exp(x: Array, *, n: int, method: str, shift: int, wide: bool) -> Array:
    if not shift:
        return _softplus(x, n=n, method=method)
    e = liftable_exponential(x, n=n, method=method, bounded=False, wide=wide)
    return logarithm(e, n=n, method=method, shift=shift)


@Op
def _softplus(x: Array, n: int, method: str) -> Array:
    """Where x starts above 0, it is x + log(1 + exp(-x)).

    Near 0 it is x / 2 + log(2 cosh(x / 2)), which keeps the odd terms that vanish with x[0].
    """
    first = x[..., :1]
    near, flipped = abs(first) < 1, first.real > 0
    t, start = select(near, with_constant(x, 0) / 2, 0), first / 2
    up, down = _exponentials(select(near, t, select(flipped, -x, x)), -t, n, method, bounded=False)
    even, odd = (up + down) / 2, (up - down) / 2
    # The divisor is cosh(x / 2) over its constant term, or 1 + exp(-|x|).
    small = select(near, with_constant(even + jnp.tanh(start) * odd, 0), up)
    y = logarithm(small, n=n, method=method, shift=0)
    constant, lost = y[..., :1], loses_odd_powers(t, even, odd, start)
    # The derivative of that log is (tanh(x / 2) + c) x' / 2, where c is 0 near 0, and else -1 or 1.
    offset = select(near, jnp.tanh(start), -2 * _real_sign(first) * up[..., :1] / (1 + up[..., :1]))
    given = x / 2, _sech_squared(start, one(x)), offset
    y = riccati.where_it_cancels(
        y, small, riccati.integral_of_tanh, *given, method=method, also=lost
    )
    y += select(near | flipped, arrays.fit(x, n) * select(near, 0.5, one(x)), 0)
    # Either may leave the principal branch.
    first = select(near | flipped, jnp.logaddexp(first, jnp.zeros_like(first)), constant)
    return with_constant(y, constant_term(first))


@_softplus.pullback
def _(ct: Array, out: Array, x: Array, n: int, method: str) -> tuple[Array]:
    # The slope is the logistic function (1 + tanh(x / 2)) / 2, whose constant term would cancel.
    start = x[..., :1]
    size = multiple(_log_decay(start / 2))
    decay = jnp.exp(_log_decay(start / 2) + jnp.log(size))
    first = select(start.real < 0, decay, size) / (1 + decay / size)
    logistic = restarted(_times_tanh(x / 2, size, n=n, method=method) / 2, constant_term(first))
    return (times_slope(ct, Scaled(logistic, 1 / size), x, method),)


def _square(x: Array, n: int, method: str) -> Array:
    return product(x, x, min(n, 2 * x.shape[-1] - 1), method)


@dataclasses.dataclass(frozen=True)
class Inverse:
    """A function `first` with the slope `sign / (a + b x^2)`, where a, b and sign are 1 or -1.

    Or, if `branch` is given, with the slope `sign / sqrt(a + b x^2)`. That root is then
    `branch(first(x))`, which settles its sign on a cut.
    """

    first: Callable[[Array], Array]
    a: int
    b: int
    branch: Callable[[Array], Array] | None = None
    sign: int = 1

    def base(self, x: Array, square: Callable[[Array], Array]) -> tuple[Array, Array]:
        """Returns (a + b x^2) s^2 and s, a power of two that keeps it finite for a large x."""
        size = lax.stop_gradient(jnp.maximum(arrays.magnitude(x[..., :1] / 2), 1))
        shrink = power_of_two(-exponent_of(size), size.dtype).astype(x.dtype)
        x = x * shrink
        u, unit = constant_term(x), constant_term(shrink)
        if self.a != self.b:
            first = self.a * (unit - u) * (unit + u)
        else:
            first = (u - 1j * unit) * (u + 1j * unit) if jnp.iscomplexobj(u) else u * u + unit**2
        return with_constant(self.b * square(x), first), shrink

    def _root(self, base: Array, x: Array, n: int, method: str) -> Array:
        assert self.branch is not None
        y = self.sign * root(base, n=n, method=method, p=-0.5)
        if not jnp.iscomplexobj(x):
            return y
        value = self.first(lax.stop_gradient(x[..., :1]))
        # Only the direction matters, and a bounded argument cannot overflow.
        wanted = self.branch(lax.complex(*(jnp.clip(v, -9, 9) for v in (value.real, value.imag))))
        return select(self.sign * (y[..., :1] * wanted).real < 0, -y, y)

    def value(self, x: Array, n: int, method: str) -> Array:
        # The slope may underflow where its product with x' does not.
        base, shrink = self.base(x, lambda v: _square(v, n, method))
        rate = differentiate(x * shrink)
        if self.branch is None:
            rate = quotient(lax.optimization_barrier(rate) * shrink, base, n, method)
        else:
            rate = product(rate, self._root(base, x, n, method), n, method)
        y = _integral(self.first(constant_term(x)), rate)
        return nan_like(y, y)

    def slope(self, out: Array, x: Array, n: int, method: str) -> Scaled:
        base, shrink = self.base(x, lambda v: _square(v, n, method))
        if self.branch is None:
            return Scaled(nan_like(quotient(shrink, base, n, method), out), shrink)
        return Scaled(nan_like(self._root(base, x, n, method), out), shrink)


INVERSES: dict[_Function, Inverse] = {}


def _inverse(name: str, f: Inverse, example: str, needs: str, at: float = 0) -> _Function:
    function = _define(name, with_slope(Op(f.value))(f.slope), example, needs, at)
    INVERSES[function] = f
    return function


_INSIDE = "not be 1 or -1, and if real must lie between them"
_ABOVE = "not be 1 or -1, and if real must exceed 1"
_NOT_I = "not be i or -i"

arcsin = _inverse(
    "arcsin", Inverse(jnp.arcsin, a=1, b=-1, branch=jnp.cos), "z + 0.166667 z^3", _INSIDE
)
arccos = _inverse(
    "arccos",
    Inverse(jnp.arccos, a=1, b=-1, branch=jnp.sin, sign=-1),
    "1.5708 - z - 0.166667 z^3",
    _INSIDE,
)
arctan = _inverse("arctan", Inverse(jnp.arctan, a=1, b=1), "z - 0.333333 z^3", _NOT_I)
arcsinh = _inverse(
    "arcsinh", Inverse(jnp.arcsinh, a=1, b=1, branch=jnp.cosh), "z - 0.166667 z^3", _NOT_I
)
arctanh = _inverse("arctanh", Inverse(jnp.arctanh, a=1, b=-1), "z + 0.333333 z^3", _INSIDE)
arccosh = _inverse(
    "arccosh",
    Inverse(jnp.arccosh, a=-1, b=1, branch=jnp.sinh),
    "0.693147 + 1.33333 z - 1.48148 z^2 + 2.89712 z^3",
    _ABOVE,
    1.25,
)


def _constant_where_flat(x: Array) -> Array:
    """Replaces x by a constant, whose square is finite, where erf is flat to any order."""
    first, far = x[..., :1], 2**20
    flat = jnp.abs(first.real) - jnp.abs(first.imag) > far
    return select(flat, arrays.fit(far * _real_sign(first), x.shape[-1]), x)


def _gaussian(x: Array, n: int, method: str, boost: Array) -> Array:
    """Returns erf'(x) e^boost."""
    t = -_square(x, n, method)
    t = with_constant(t, constant_term(t[..., :1] + boost))
    return 2 / math.sqrt(math.pi) * exponential(t, n=n, method=method, bounded=False)


def _erf(x: Array) -> Array:
    if not jnp.iscomplexobj(x):
        return special.erf(x)
    # The Faddeeva form cancels near 0, where 30 terms of the Taylor series reach roundoff.
    near = jnp.abs(x) < 1.5
    small, total = select(near, x, 0), jnp.zeros_like(x)
    for k in reversed(range(30)):
        total = total * small * small + (-1) ** k / (math.factorial(k) * (2 * k + 1))
    sign = _real_sign(x)
    far = sign * (1 - jnp.exp(-x * x) * special.wofz(1j * sign * x))
    return select(near, 2 / math.sqrt(math.pi) * small * total, far)


@Op
def _erf_op(x: Array, n: int, method: str) -> Array:
    # A slope that is tiny takes over the size of x', lest it underflow before their product.
    x = _constant_where_flat(x)
    rate, first = differentiate(x), x[..., :1]
    size = select((first * first).real > 40, jnp.maximum(jnp.abs(rate[..., :1]), 1), 1)
    bell = _gaussian(x, n, method, jnp.log(size).astype(x.dtype))
    y = _integral(_erf(constant_term(x)), product(rate / size.astype(x.dtype), bell, n, method))
    return nan_like(y, y)


@with_slope(_erf_op)
def _(out: Array, x: Array, n: int, method: str) -> Scaled:
    x = _constant_where_flat(x)
    size = multiple(-jnp.square(x[..., :1]))
    return Scaled(_gaussian(x, n, method, jnp.log(size)), 1 / size)


erf = _define("erf", _erf_op, "1.12838 z - 0.376126 z^3")

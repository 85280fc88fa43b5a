"""The elementwise primitives on wide numbers. Each rule gets the plain function, then operands."""

import functools
import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._numbers import transcendental, wide
from jaxseries._numbers.arrays import select
from jaxseries._numbers.transcendental import exp, log
from jaxseries._numbers.wide import BIAS, Number, Wide, plain

_Plain = Callable[..., Array]
# A number this many bits from 1 has a square that is negligible beside 1, or 1 beside it.
_FAR = 40
_HUGE = 60  # 1 is negligible beside a number with this many bits.


def as_floats(x: Number) -> Array:
    """Rounds to floats, with NaN for a number that would become 0 or inf."""
    if not isinstance(x, Wide):
        return x
    y = plain(x)
    lost = ((y == 0) & (x.mantissa != 0)) | (jnp.isinf(y) & jnp.isfinite(x.mantissa))
    return select(lost, np.nan, y)


def _number(value: complex, like: Wide) -> Wide:
    return wide.of(jnp.asarray(value, like.dtype))


def _aligned(*xs: Wide) -> tuple[list[Array], Array]:
    """Returns the mantissas at the greatest of the exponents, and that exponent."""
    top = functools.reduce(jnp.maximum, (x.exponent for x in xs))
    # A number that is far smaller keeps its sign, and stays apart from 0.
    return [wide.scaled(x.mantissa, jnp.maximum(x.exponent - top, -120)) for x in xs], top


def _ratios(f: _Plain, *xs: Wide) -> Array:
    """Serves a function that a common scale does not change."""
    return f(*_aligned(*xs)[0])


def _homogeneous(f: _Plain, x: Wide) -> Wide:
    return wide.of(f(x.mantissa), x.exponent)


def _extreme(f: _Plain, x: Wide, y: Wide) -> Wide:
    a, b = _aligned(x, y)[0]
    return wide.where((f(a, b) == a) | jnp.isnan(a), x, y)


def _complex(f: _Plain, x: Wide, y: Wide) -> Wide:
    top = jnp.maximum(x.exponent, y.exponent)
    return wide.tidied(f(*(wide.scaled(v.mantissa, v.exponent - top) for v in (x, y))), top)


def _rounded(f: _Plain, x: Wide) -> Wide:
    """Serves `floor` and its like. A large number is whole."""
    e = x.exponent - BIAS
    return wide.where(e > 64, x, wide.of(f(wide.scaled(x.mantissa, jnp.clip(e, -64, 64)))))


def _bounded(f: _Plain, x: Wide) -> Wide:
    """Serves a function that has the same value at a tiny number as at 0."""
    return wide.of(f(plain(x)))


def _odd(f: _Plain, x: Wide) -> Wide:
    """Serves a function that is a multiple of x near 0."""
    shift = select(x.exponent > 0, jnp.minimum(x.exponent - BIAS + 2 * _FAR, 0), 0)
    return wide.shifted(wide.of(f(plain(wide.shifted(x, -shift)))), shift)


def _expm1(f: _Plain, x: Wide) -> Wide:
    v = plain(x)
    return wide.where(v.real > _FAR, exp(v), _odd(f, x))


def _hyperbolic(f: _Plain, x: Wide, odd: bool) -> Wide:
    """Serves sinh and cosh. Far out, the smaller exponential is below roundoff."""
    v = plain(x)
    sign = select(v.real < 0, -jnp.ones_like(v), 1)
    y = exp(sign * v)
    far = wide.tidied(y.mantissa * (sign if odd else 1), y.exponent - 1)
    return wide.where(abs(v.real) > _FAR / 2, far, (_odd if odd else _bounded)(f, x))


def _logarithmic(near: Callable[..., Wide], odd: bool = False) -> Callable[..., Wide]:
    """Serves a function that gains ln 2 for each doubling of a large x."""

    def rule(f: _Plain, x: Wide) -> Wide:
        excess = select(jnp.isfinite(x.mantissa), jnp.maximum(x.exponent - BIAS - _HUGE, 0), 0)
        y = near(f, wide.shifted(x, -excess))
        gain = transcendental.times_ln2(excess, jnp.zeros_like(x.mantissa.real))
        gain = select(odd & jnp.signbit(x.mantissa.real), -gain, gain).astype(x.dtype)
        return wide.where(excess > 0, wide.add(y, wide.of(gain)), y)

    return rule


def _logistic(f: _Plain, x: Wide) -> Wide:
    v = plain(x)
    return wide.where(v.real < -_FAR, exp(v), wide.of(f(v)))


def _erfc(f: _Plain, x: Wide) -> Wide:
    """Where the float would underflow, eight terms of the continued fraction reach roundoff."""
    v = plain(x)
    fraction = functools.reduce(lambda rest, k: v + k / 2 / rest, range(8, 0, -1), v)
    far = wide.div(exp(-v * v), wide.of(math.sqrt(math.pi) * fraction))
    return wide.where(
        v * v * lax.sign(v) > 0.8 * -math.log(jnp.finfo(v.dtype).tiny), far, wide.of(f(v))
    )


def _angle(f: _Plain, y: Wide, x: Wide) -> Wide:
    shift = select((y.exponent > 0) & (x.mantissa > 0), y.exponent - x.exponent + _FAR, 0)
    shift = jnp.minimum(shift, 0)
    return wide.shifted(wide.of(_ratios(f, wide.shifted(y, -shift), x)), shift)


def _cube_root(f: _Plain, x: Wide) -> Wide:
    third, rest = jnp.divmod(x.exponent - BIAS, np.int32(3))
    return wide.tidied(f(wide.scaled(x.mantissa, rest)), third + BIAS)


def _power(f: _Plain, x: Wide, p: Number) -> Wide:
    return transcendental.power(x, plain(p).astype(x.dtype))


def _for(names: str, rule: Callable[..., Number]) -> dict[str, Callable[..., Number]]:
    return dict.fromkeys(names.split(), rule)


FUNCTIONS: dict[str, Callable[..., Number]] = {
    **_for("add add_any", lambda f, x, y: wide.add(x, y)),
    "sub": lambda f, x, y: wide.add(x, wide.neg(y)),
    "mul": lambda f, x, y: wide.mul(x, y),
    "div": lambda f, x, y: wide.div(x, y),
    "square": lambda f, x: wide.mul(x, x),
    **_for("fma fmuladd", lambda f, x, y, z: wide.total([wide.term(x, y), z])),
    "one_minus_square": lambda f, x: wide.mul(
        wide.add(_number(1, x), x), wide.add(_number(1, x), wide.neg(x))
    ),
    **_for("neg conj", lambda f, x: Wide(f(x.mantissa), x.exponent)),
    **_for("abs real imag reduce_precision", _homogeneous),
    "complex": _complex,
    "sign": lambda f, x: wide.of(f(x.mantissa)),
    "is_finite": lambda f, x: f(x.mantissa),
    **_for("eq ne lt le gt ge", _ratios),
    **_for("max min", _extreme),
    "clamp": lambda f, low, x, high: _extreme(jnp.minimum, _extreme(jnp.maximum, x, low), high),
    **_for("floor ceil round", _rounded),
    "sqrt": lambda f, x: transcendental.sqrt(x),
    "rsqrt": lambda f, x: wide.div(_number(1, x), transcendental.sqrt(x)),
    "cbrt": _cube_root,
    "pow": _power,
    "exp": lambda f, x: exp(plain(x)),
    "exp2": lambda f, x: _power(f, wide.of(jnp.full(x.shape, 2, x.dtype)), x),
    "expm1": _expm1,
    "sinh": functools.partial(_hyperbolic, odd=True),
    "cosh": functools.partial(_hyperbolic, odd=False),
    "log": lambda f, x: wide.of(log(x)),
    "log2": lambda f, x: wide.of(log(x) / math.log(2)),
    "log1p": _logarithmic(_odd),
    "asinh": _logarithmic(_odd, odd=True),
    "acosh": _logarithmic(_bounded),
    "logistic": _logistic,
    "erfc": _erfc,
    "atan2": _angle,
    **_for("cos acos cospi acospi", _bounded),
    **_for("sin tan tanh asin atan atanh erf erf_inv sinpi tanpi asinpi atanpi", _odd),
}

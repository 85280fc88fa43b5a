"""Rules for arithmetic and the elementary functions."""

import functools
import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._jax.scan import scan
from jaxseries._kernels.product.binary_powers import drift_correction, fixed_power
from jaxseries._numbers.arrays import finite_part, select
from jaxseries._online import recurrences
from jaxseries._ops import composition, elementary, exponentials, powers, prod, products
from jaxseries._series import Series
from jaxseries._taylor.algebra import RULES, Algebra, Function, at_zero, rule
from jaxseries._taylor.comparison import leading, without_rounded_zeros
from jaxseries._taylor.precautions import deflation, exact, poles
from jaxseries._taylor.reading import outline
from jaxseries._taylor.reading.outline import Step
from jaxseries._taylor.values import (
    Terms,
    Value,
    each_term,
    first,
    packed,
    series,
    stored,
    varies,
    with_head,
)

_UNCORRECTED = 16  # A power up to this one is off by at most so many roundings.


def _elementary(
    name: str, recurrence: Callable[..., list[Array]], checked: bool = False, **fixed: object
) -> Function:
    form = functools.partial(recurrence, **fixed)
    return Function(name, getattr(elementary, name), form, real=True, checked=checked)


def _inverse(name: str, a: int, b: int, p: float) -> Function:
    return _elementary(f"arc{name}", recurrences.inverse, True, of=name, a=a, b=b, p=p)


def _root(op: Callable[..., Value], p: float) -> Function:
    return Function(
        op.__name__, op, functools.partial(recurrences.power, p=p), real=True, checked=True
    )


_sqrt, _rsqrt = _root(powers.sqrt, 0.5), _root(powers.rsqrt, -0.5)
_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "add": lambda algebra, a, b: algebra.add(a, b),
    "add_any": lambda algebra, a, b: algebra.add(a, b),
    "sub": lambda algebra, a, b: algebra.sub(a, b),
    "square": lambda algebra, x: algebra.mul(x, x),
    "one_minus_square": lambda algebra, x: algebra.expand(lambda x: (1 - x) * (1 + x), x),
    "fma": lambda algebra, a, b, c: algebra.add(algebra.mul(a, b), c),
    "fmuladd": lambda algebra, a, b, c: algebra.add(algebra.mul(a, b), c),
    "exp": Function("exp", exponentials.exp, recurrences.exp),
    "expm1": Function("expm1", exponentials.expm1, recurrences.expm1),
    "log": Function("log", exponentials.log, recurrences.log, checked=True),
    "log1p": Function("log1p", exponentials.log1p, recurrences.log1p, checked=True),
    "erf": _elementary("erf", recurrences.erf),
    "sin": _elementary("sin", recurrences.wave, sign=-1, odd=True),
    "cos": _elementary("cos", recurrences.wave, sign=-1, odd=False),
    "sinh": _elementary("sinh", recurrences.wave, sign=1, odd=True),
    "cosh": _elementary("cosh", recurrences.wave, sign=1, odd=False),
    "tan": _elementary("tan", recurrences.tangent, sign=1),
    "tanh": _elementary("tanh", recurrences.tangent, sign=-1),
    "asin": _inverse("sin", 1, -1, -0.5),
    "acos": _inverse("cos", 1, -1, -0.5),
    "atan": _inverse("tan", 1, 1, -1),
    "asinh": _inverse("sinh", 1, 1, -0.5),
    "acosh": _inverse("cosh", -1, 1, -0.5),
    "atanh": _inverse("tanh", 1, -1, -1),
}
RULES.update(
    {name: lambda algebra, step, *xs, f=f: f(algebra, *xs) for name, f in _FUNCTIONS.items()}
)


def _atan2(algebra: Algebra, y: Value, x: Value) -> Value:
    # Rotating the point at z = 0 onto the positive axis leaves an arctan near 0.
    radius = jnp.hypot(first(x), first(y))
    cos, sin = first(x) / radius, first(y) / radius
    across = with_head(
        algebra.sub(algebra.mul(y, cos), algebra.mul(x, sin)), jnp.zeros_like(radius)
    )
    return _FUNCTIONS["atan"](
        algebra,
        algebra.div(across, algebra.add(algebra.mul(x, cos), algebra.mul(y, sin)), cancels=False),
    )


def _plain(f: Callable[..., Array]) -> Callable[..., Value]:
    return lambda algebra, *xs: algebra.expand(f, *xs)


# These are right past the constant term, which the primitive itself supplies.
_UP_TO_A_CONSTANT: dict[str, Callable[..., Value]] = {
    "logistic": _plain(lambda x: lax.tanh(x / 2) / 2),
    "erfc": _plain(lambda x: -lax.erf(x)),
    "exp2": _plain(lambda x: lax.exp(x * math.log(2))),
    "exp2m1": _plain(lambda x: lax.exp(x * math.log(2))),
    "log2p1": _plain(lambda x: lax.log1p(x) / math.log(2)),
    "log2": _plain(lambda x: lax.log(x) / math.log(2)),
    "nextafter": lambda algebra, x, _: x,
    "atan2": _atan2,
    "atan2pi": _plain(lambda y, x: lax.atan2(y, x) / math.pi),
    **{
        f"{f.__name__}pi": _plain(lambda x, f=f: f(math.pi * x))
        for f in (lax.sin, lax.cos, lax.tan)
    },
    **{
        f"{f.__name__}pi": _plain(lambda x, f=f: f(x) / math.pi)
        for f in (lax.asin, lax.acos, lax.atan)
    },
}


@rule(*_UP_TO_A_CONSTANT, any_form=True)
def _(algebra: Algebra, step: Step, *xs: Value) -> Value:
    (head,), y = at_zero(step, *xs), _UP_TO_A_CONSTANT[step.name](algebra, *xs)
    if step.name.startswith("atan2"):  # At the origin, the angle jumps as z leaves 0.
        head = select((first(xs[0]) == 0) & (first(xs[1]) == 0), np.nan, head)
    # Only tanpi can be exactly on a pole of its own.
    return with_head(algebra.spoil(y, jnp.isinf(head)) if step.name == "tanpi" else y, head)


@rule("mul", any_form=True)
def _(algebra: Algebra, step: Step, a: Value, b: Value) -> Value:
    for atom, number, x in zip(step.invars, (a, b), (b, a), strict=True):
        if isinstance(x, Terms) and outline.literal(atom) is not None:  # It needs no gradient.
            return each_term(functools.partial(jnp.multiply, number), x)
    return algebra.mul(a, b)


@rule("div", any_form=True)
def _(algebra: Algebra, step: Step, a: Value, b: Value) -> Value:
    if not varies(b):
        return algebra.div(a, b, step.cancels)
    if not varies(a):
        return exact.where_exact(algebra, a, b, algebra.div(a, b, step.cancels))
    b, a = without_rounded_zeros(algebra, b, a) if step.cancels else (b, a)
    y = exact.where_exact(algebra, a, b, algebra.div(a, b, step.cancels))
    return deflation.stabilized(algebra, a, b, y) if step.near_zero[1] else y


def _cancelling(
    algebra: Algebra, power: Callable[[Algebra, Value], Value], x: Value, p: float
) -> Value:
    return poles.root(algebra, power, without_rounded_zeros(algebra, x)[0], p)


@rule("sqrt", any_form=True)
def _(algebra: Algebra, step: Step, x: Value) -> Value:
    root = functools.partial(_sqrt, cancels=step.cancels)
    return _cancelling(algebra, root, x, 0.5) if step.cancels else root(algebra, x)


@rule("cbrt", any_form=True)
def _(algebra: Algebra, step: Step, x: Value) -> Value:
    """A root takes the branch of its leading coefficient, so that is made positive first."""
    sign = jnp.where(algebra.decide(lambda algebra, x: leading(algebra, x) < 0, x), -1, 1).astype(
        first(x).dtype
    )
    y = algebra.mul(
        _cancelling(
            algebra, lambda algebra, x: algebra.power(x, 1 / 3), algebra.mul(x, sign), 1 / 3
        ),
        sign,
    )
    # The primitive's value is more exact, but its slope is infinite at a zero that has cancelled.
    (exact,) = step.bind(lax.stop_gradient(first(x)))
    return with_head(y, first(y) + lax.stop_gradient(finite_part(exact - first(y))))


@rule("rsqrt", any_form=True)
def _(algebra: Algebra, step: Step, x: Value) -> Value:
    y = _rsqrt(algebra, x)
    if not jnp.iscomplexobj(first(x)):
        return y
    # On the cut, the primitive may take the other branch than 1 / sqrt.
    return algebra.choose((at_zero(step, x)[0] / first(y)).real < 0, each_term(lax.neg, y), y)


def _whole_power(algebra: Algebra, x: Value, p: int) -> Value:
    """Unrolled, so that a low degree stays short, and `taylor` can expand the result again."""
    if p <= 0:
        return algebra.power(x, p) if p else jnp.ones_like(first(x))

    def times(a: tuple[Value, float], b: tuple[Value, float]) -> tuple[Value, float]:
        y, k = algebra.mul(a[0], b[0]), a[1] + b[1]
        if k > _UNCORRECTED:
            factor = drift_correction(*lax.stop_gradient((first(y), first(x))), k)
            y = algebra.mul(y, factor.astype(first(y).dtype))
        return y, k

    return fixed_power((x, 1.0), p, times)[0]


@rule("integer_pow", any_form=True)
def _(algebra: Algebra, step: Step, x: Value) -> Value:
    return _whole_power(algebra, x, step.params["y"])


@rule("even power of a modulus", any_form=True)
def _(algebra: Algebra, step: Step, x: Value) -> Value:
    """Needs no root, so it is smooth where x is 0."""
    p = outline.even_power(step) // 2
    if not jnp.iscomplexobj(first(x)):
        return _whole_power(algebra, x, 2 * p)
    return algebra.expand(lambda x: (jnp.square(x.real) + jnp.square(x.imag)) ** p, x)


@rule("pow", any_form=True)
def _(algebra: Algebra, step: Step, x: Value, p: Value) -> Value:
    if (number := outline.literal(step.invars[1])) is None:
        return algebra.power(without_rounded_zeros(algebra, x)[0] if varies(x) else x, p)
    if number.imag == 0 and number.real.is_integer():
        return _whole_power(algebra, x, int(number.real))
    exponent = number if number.imag else number.real

    def root(algebra: Algebra, x: Value) -> Value:
        return algebra.power(x, exponent, step.cancels)

    return (
        _cancelling(algebra, root, x, number.real)
        if step.cancels and not number.imag
        else root(algebra, x)
    )


@rule("polynomial", any_form=True)
def _(algebra: Algebra, step: Step, x: Value, *terms: Value) -> Value:
    if any(map(varies, terms)) or not algebra.is_whole:
        return functools.reduce(
            lambda y, term: algebra.add(algebra.mul(y, x), term), reversed(terms)
        )
    table = jnp.stack(jnp.broadcast_arrays(*terms), -1)
    return composition.compose(table, packed(x), n=x.known, method=algebra.method)


@rule("reduce_prod", any_form=True)
def _(algebra: Algebra, step: Step, x: Value) -> Value:
    axes = step.params["axes"]
    if not algebra.is_whole and first(x).size:
        return algebra.expand(
            lambda x: lax.reduce(x, np.ones((), x.dtype), lambda a, b: a * b, axes), x
        )
    x = packed(x)
    data = jnp.moveaxis(x.stored, axes, range(len(axes)))
    count = math.prod(data.shape[: len(axes)])
    factors = series(data.reshape(count, *data.shape[len(axes) :]), x.known)
    return prod.prod(factors, method=algebra.method)


@rule("cumprod")
def _(algebra: Algebra, step: Step, x: Series) -> Series:
    axis, n = step.params["axis"], x.known
    factors = jnp.moveaxis(x.stored, axis, 0)
    length = min(n, (stored(x) - 1) * len(factors) + 1)

    def times(total: Array, factor: Array) -> tuple[Array, Array]:
        operands = (algebra.series(v, length) for v in (total, factor))
        total = products.mul(*operands, method=algebra.method).stored
        return total, total

    one = algebra.coefficients(jnp.ones(factors.shape[1:-1], x.dtype), length)
    totals = scan(times, one, factors, reverse=step.params["reverse"])[1]
    return algebra.series(jnp.moveaxis(totals, 0, axis), n)


@rule("cumlogsumexp")
def _(algebra: Algebra, step: Step, x: Series) -> Value:
    axis, reverse = step.params["axis"], step.params["reverse"]

    def running(x: Array) -> Array:
        x = jnp.moveaxis(x, axis, 0)
        nothing = jnp.full(x.shape[1:], -jnp.inf, x.dtype)
        totals = scan(lambda y, v: (jnp.logaddexp(y, v),) * 2, nothing, x, reverse=reverse)[1]
        return jnp.moveaxis(totals, 0, axis)

    return algebra.expand(running, x)

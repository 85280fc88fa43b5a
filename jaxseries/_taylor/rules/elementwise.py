"""Rules for arithmetic and the elementary functions."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._jax.scan import scan
from jaxseries._kernels.product.binary_powers import drift_correction, fixed_power
from jaxseries._numbers.arrays import finite_part, select
from jaxseries._online import recurrences
from jaxseries._ops import composition, elementary, exponentials, linear, powers, prod, products
from jaxseries._series import Series
from jaxseries._taylor import deflation, outline, poles, whole
from jaxseries._taylor.arithmetic import Function, add, choose, div, mul, power, spoil, square, sub
from jaxseries._taylor.comparison import leading, without_rounded_zeros
from jaxseries._taylor.interpreter import RULES, at_zero, expand, rule
from jaxseries._taylor.outline import Step
from jaxseries._taylor.values import (
    EXPANSION,
    Terms,
    Value,
    decided,
    each_term,
    first,
    packed,
    series,
    tape,
    varies,
    with_head,
)

_UNCORRECTED = 16  # A power up to this one is off by at most so many roundings.


def _elementary(name: str, short: Any, checked: bool = False, **fixed: Any) -> Function:
    form = functools.partial(short, **fixed)
    return Function(name, getattr(elementary, name), form, real=True, checked=checked)


def _inverse(name: str, a: int, b: int, p: float) -> Function:
    return _elementary(f"arc{name}", recurrences.inverse, True, of=name, a=a, b=b, p=p)


def _root(op: Any, p: float) -> Function:
    return Function(
        op.__name__, op, functools.partial(recurrences.power, p=p), real=True, checked=True
    )


exp = Function("exp", exponentials.exp, recurrences.exp)
log = Function("log", exponentials.log, recurrences.log, checked=True)
_sqrt, _rsqrt = _root(powers.sqrt, 0.5), _root(powers.rsqrt, -0.5)
_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "add": add,
    "add_any": add,
    "sub": sub,
    "square": square,
    "one_minus_square": lambda x: expand(lambda x: (1 - x) * (1 + x), x),
    "fma": lambda a, b, c: add(mul(a, b), c),
    "fmuladd": lambda a, b, c: add(mul(a, b), c),
    "exp": exp,
    "expm1": Function("expm1", exponentials.expm1, recurrences.expm1),
    "log": log,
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
RULES.update({name: lambda step, *xs, f=f: f(*xs) for name, f in _FUNCTIONS.items()})


def _atan2(y: Value, x: Value) -> Value:
    # Rotating the point at z = 0 onto the positive axis leaves an arctan near 0.
    radius = jnp.hypot(first(x), first(y))
    cos, sin = first(x) / radius, first(y) / radius
    across = with_head(sub(mul(y, cos), mul(x, sin)), jnp.zeros_like(radius))
    return _FUNCTIONS["atan"](div(across, add(mul(x, cos), mul(y, sin)), cancels=False))


def _plain(f: Callable[..., Array]) -> Callable[..., Value]:
    return functools.partial(expand, f)


# These are right past the constant term, which the primitive itself supplies.
_UP_TO_A_CONSTANT: dict[str, Callable[..., Value]] = {
    "logistic": _plain(lambda x: lax.tanh(x / 2) / 2),
    "erfc": _plain(lambda x: -lax.erf(x)),
    "exp2": _plain(lambda x: lax.exp(x * math.log(2))),
    "exp2m1": _plain(lambda x: lax.exp(x * math.log(2))),
    "log2p1": _plain(lambda x: lax.log1p(x) / math.log(2)),
    "log2": _plain(lambda x: lax.log(x) / math.log(2)),
    "nextafter": lambda x, _: x,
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
def _(step: Step, *xs: Value) -> Value:
    (head,), y = at_zero(step, *xs), _UP_TO_A_CONSTANT[step.name](*xs)
    if step.name.startswith("atan2"):  # At the origin, the angle jumps as z leaves 0.
        head = select((first(xs[0]) == 0) & (first(xs[1]) == 0), np.nan, head)
    # Only tanpi can be exactly on a pole of its own.
    return with_head(spoil(y, jnp.isinf(head)) if step.name == "tanpi" else y, head)


@rule("mul", any_form=True)
def _(step: Step, a: Value, b: Value) -> Value:
    for atom, number, x in zip(step.invars, (a, b), (b, a), strict=True):
        if isinstance(x, Terms) and outline.literal(atom) is not None:  # It needs no gradient.
            return each_term(functools.partial(jnp.multiply, number), x)
    return mul(a, b)


@rule("div", any_form=True)
def _(step: Step, a: Value, b: Value) -> Value:
    if not varies(b):
        return div(a, b, step.cancels)
    if not varies(a):
        return whole.vouched(a, b, div(a, b, step.cancels))
    b, a = without_rounded_zeros(b, a) if step.cancels else (b, a)
    y = whole.vouched(a, b, div(a, b, step.cancels))
    return deflation.stabilized(a, b, y) if step.near_zero[1] else y


def _cancelling(power: Callable[[Value], Value], x: Value, p: float) -> Value:
    return poles.root(power, without_rounded_zeros(x)[0], p)


@rule("sqrt", any_form=True)
def _(step: Step, x: Value) -> Value:
    root = functools.partial(_sqrt, cancels=step.cancels)
    return _cancelling(root, x, 0.5) if step.cancels else root(x)


@rule("cbrt", any_form=True)
def _(step: Step, x: Value) -> Value:
    """A root takes the branch of its leading coefficient, so that is made positive first."""
    sign = jnp.where(decided(lambda x: leading(x) < 0, x), -1, 1).astype(first(x).dtype)
    y = mul(_cancelling(functools.partial(power, p=1 / 3), mul(x, sign), 1 / 3), sign)
    # The primitive's value is more exact, but its slope is infinite at a zero that has cancelled.
    (exact,) = step.bind(lax.stop_gradient(first(x)))
    return with_head(y, first(y) + lax.stop_gradient(finite_part(exact - first(y))))


@rule("rsqrt", any_form=True)
def _(step: Step, x: Value) -> Value:
    y = _rsqrt(x)
    if not jnp.iscomplexobj(first(x)):
        return y
    # On the cut, the primitive may take the other branch than 1 / sqrt.
    return choose((at_zero(step, x)[0] / first(y)).real < 0, each_term(lax.neg, y), y)


def _whole_power(x: Value, p: int) -> Value:
    """Unrolled, so that a low degree stays short, and `taylor` can expand the result again."""
    if p <= 0:
        return power(x, p) if p else jnp.ones_like(first(x))

    def times(a: tuple[Value, float], b: tuple[Value, float]) -> tuple[Value, float]:
        y, k = mul(a[0], b[0]), a[1] + b[1]
        if k > _UNCORRECTED:
            factor = drift_correction(*lax.stop_gradient((first(y), first(x))), k)
            y = mul(y, factor.astype(first(y).dtype))
        return y, k

    return fixed_power((x, 1.0), p, times)[0]


@rule("integer_pow", any_form=True)
def _(step: Step, x: Value) -> Value:
    return _whole_power(x, step.params["y"])


@rule("even power of a modulus", any_form=True)
def _(step: Step, x: Value) -> Value:
    """Needs no root, so it is smooth where x is 0."""
    p = outline.even_power(step) // 2
    return expand(lambda x: (jnp.square(x.real) + jnp.square(x.imag)) ** p, x)


@rule("pow", any_form=True)
def _(step: Step, x: Value, p: Value) -> Value:
    if tape() and varies(p):
        return exp(mul(p, log(x) if varies(x) else jnp.log(x)))
    if (number := outline.literal(step.invars[1])) is None:
        return power(without_rounded_zeros(x)[0] if varies(x) else x, p)
    if number.imag == 0 and number.real.is_integer():
        return _whole_power(x, int(number.real))
    exponent = number if number.imag else number.real
    root = functools.partial(power, p=exponent, cancels=step.cancels)
    return _cancelling(root, x, number.real) if step.cancels and not number.imag else root(x)


@rule("polynomial", any_form=True)
def _(step: Step, x: Value, *terms: Value) -> Value:
    if any(map(varies, terms)) or tape():
        return functools.reduce(lambda y, term: add(mul(y, x), term), reversed(terms))
    table = jnp.stack(jnp.broadcast_arrays(*terms), -1)
    return composition.compose(table, packed(x), n=x.known, method=EXPANSION.get().method)


@rule("reduce_prod", any_form=True)
def _(step: Step, x: Value) -> Value:
    axes = step.params["axes"]
    if tape() and first(x).size:
        return expand(lambda x: lax.reduce(x, np.ones((), x.dtype), lambda a, b: a * b, axes), x)
    x = packed(x)
    data = jnp.moveaxis(x.stored, axes, range(len(axes)))
    count = math.prod(data.shape[: len(axes)])
    factors = series(data.reshape(count, *data.shape[len(axes) :]), x.known)
    return prod.prod(factors, method=EXPANSION.get().method)


@rule("cumprod")
def _(step: Step, x: Series) -> Series:
    axis, method = step.params["axis"], EXPANSION.get().method
    factors = jnp.moveaxis(x.stored, axis, 0)
    length = min(x.known, (x.nonzero - 1) * len(factors) + 1)

    def times(total: Array, factor: Array) -> tuple[Array, Array]:
        total = products.mul(total, factor, n=length, method=method)
        return total, total

    one = linear.constant(jnp.ones(factors.shape[1:-1], x.dtype), length)
    totals = scan(times, one, factors, reverse=step.params["reverse"])[1]
    return series(jnp.moveaxis(totals, 0, axis), x.known)


@rule("cumlogsumexp")
def _(step: Step, x: Series) -> Value:
    axis, reverse = step.params["axis"], step.params["reverse"]

    def running(x: Array) -> Array:
        x = jnp.moveaxis(x, axis, 0)
        nothing = jnp.full(x.shape[1:], -jnp.inf, x.dtype)
        totals = scan(lambda y, v: (jnp.logaddexp(y, v),) * 2, nothing, x, reverse=reverse)[1]
        return jnp.moveaxis(totals, 0, axis)

    return expand(running, x)

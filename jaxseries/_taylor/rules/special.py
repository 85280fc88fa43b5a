"""The special functions, by what they mean. JAX's bodies are right as values only."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy import special

from jaxseries._core import jaxprs
from jaxseries._numbers.arrays import select, with_constant
from jaxseries._ops import products
from jaxseries._taylor import tables
from jaxseries._taylor.arithmetic import (
    add,
    choose,
    fixed_point,
    mul,
    primitive_of,
    spoil,
    substitute,
)
from jaxseries._taylor.interpreter import expand, rule
from jaxseries._taylor.outline import Step
from jaxseries._taylor.recognition import means
from jaxseries._taylor.rules.branches import modulus
from jaxseries._taylor.tables import ramp
from jaxseries._taylor.values import EXPANSION, Value, each_term, first, known, varies, with_head

Public = Callable[..., Any]
_ZEROS = 16  # Of 1 / gamma(x), for `poch`.
_NODES = 128  # They give a Bessel function of any argument up to 1.5 times as large.
_ROOT_PI = math.sqrt(math.pi)


def _working(x: Value, result: Any) -> Value:
    """Returns x in the result's dtype, or in at least single precision."""
    dtype = jnp.promote_types(result.dtype, np.float32)
    if dtype == first(x).dtype:
        return x
    return each_term(lambda v: v.astype(dtype), x) if varies(x) else x.astype(dtype)


def _laid_out(x: Value, places: tuple[int | None, ...], batch: tuple[int, ...]) -> Value:
    """Gives an operand the result's batch axes, followed by any axes of its own."""
    own = [a for a, place in enumerate(places) if place is None]
    targets = [len(batch) + own.index(a) if p is None else p for a, p in enumerate(places)]

    def move(v: Array) -> Array:
        shape = *batch, *(v.shape[a] for a in own)
        return lax.broadcast_in_dim(
            lax.transpose(v, np.argsort(targets).tolist()), shape, sorted(targets)
        )

    return each_term(move, x) if varies(x) else move(x)


@rule("function", any_form=True)
def _(step: Step, *xs: Value) -> Any:
    """Applies the meaning of a function that was recognized."""
    assert step.match is not None
    f, static, _, places = step.match
    result = jaxprs.types(step.eqn.outvars)[0]
    shape = result.shape
    operands = (
        _laid_out(_working(x, result), p, shape[: len(shape) - f.axes[1]])
        for x, p in zip(xs, places, strict=True)
    )
    if f.stacks:
        (axis,) = set(range(len(shape))) - set(places[0])
        return f.meaning(lax.broadcasted_iota(np.int32, shape, axis), shape[axis], *operands)
    return f.meaning(functools.partial(f.public, *static), *static, *operands)


def _primitive(*names: str) -> Callable[[Callable[..., Value]], Any]:
    """Registers a meaning for primitives, as `means` does for functions."""

    def register(meaning: Callable[..., Value]) -> Any:
        @rule(*names, any_form=True)
        def _(step: Step, *xs: Value) -> Value:
            result = jaxprs.types(step.eqn.outvars)[0]
            shape = result.shape
            last = (tuple(range(len(shape) - first(x).ndim, len(shape))) for x in xs)
            operands = (
                _laid_out(_working(x, result), p, shape) for x, p in zip(xs, last, strict=True)
            )
            return meaning(lambda *xs: step.bind(*xs)[0], *operands)

        return meaning

    return register


def valued(f: Public, y: Value, *xs: Value) -> Value:
    """Returns y with JAX's own value for a constant term, and all NaN where that is NaN."""
    head = f(*map(first, xs))
    return spoil(with_head(y, head), jnp.isnan(head)) if varies(y) else head


def _only_the_last(name: str, *parameters: Value) -> None:
    if any(map(varies, parameters)):
        raise NotImplementedError(
            f"taylor: {name} has a series only in its last argument, but another depends on z. "
            "Close over the others: jax.grad can still differentiate in them where JAX can."
        )


def _tabled(head: Array, table: Array, x: Value, unit: Array | None = None) -> Value:
    return substitute(
        select(jnp.isnan(head)[..., None], np.nan, with_constant(table, head)), x, unit
    )


# The gamma family.


def _zeta_like(head: Array, factor: Any, s: Any, x: Value) -> Value:
    table, unit = tables.zeta(jnp.full_like(head.real, s), first(x), known(x))
    return _tabled(
        head,
        jnp.concatenate([head[..., None], table * jnp.asarray(factor)[..., None]], -1),
        x,
        unit,
    )


@_primitive("lgamma")
@means(special, "loggamma", exact=True)
def _log_gamma(f: Public, x: Value) -> Value:
    return _zeta_like(f(first(x)), 1, 0, x)


@means(special, "gamma")
def _(f: Public, x: Value) -> Value:
    head = f(first(x))
    return mul(expand(jnp.exp, _zeta_like(jnp.zeros_like(head), 1, 0, x)), head)


@_primitive("digamma")
def _(f: Public, x: Value) -> Value:
    return _zeta_like(f(first(x)), -1, 1, x)


@_primitive("polygamma")
def _(f: Public, m: Value, x: Value) -> Value:
    _only_the_last("polygamma", m)
    m = lax.stop_gradient(m)
    return _zeta_like(f(m, first(x)), (2 * (m % 2) - 1) * jnp.exp(lax.lgamma(m + 2)), m + 1, x)


@means(special, "zeta", arity=2, exact=True)
@_primitive("zeta")
def _(f: Public, s: Value, q: Value) -> Value:
    if not varies(s):
        return _zeta_like(special.zeta(s, first(q)), s, s, q)

    def summed(s: Array, q: Array) -> Array:
        return tables.euler_maclaurin(
            s, q, lambda a: jnp.exp(-s * jnp.log(a)), lambda a: a / (s - 1)
        )

    return valued(special.zeta, expand(summed, s, q), s, q)


def _log_ratio(x: Array, step: Array, n: int) -> Array:
    """Returns log(gamma(x + step) / gamma(x)). For a large x the two logs would cancel."""
    far = lax.stop_gradient(jnp.minimum(x, x + step)) > 100 + 4 * n

    def rest(x: Array) -> Array:
        return jnp.polyval(np.array([-1 / 1680, 1 / 1260, -1 / 360, 1 / 12], x.dtype), x**-2) / x

    y, d = select(far, x, 1), select(far, step, 0)
    stirling = (y + d - 0.5) * jnp.log1p(d / y) - d + d * jnp.log(y) + (rest(y + d) - rest(y))
    return select(far, stirling, lax.lgamma(x + step) - lax.lgamma(x))


@means(special, "betaln", arity=2)
def _(f: Public, a: Value, b: Value) -> Value:
    def log_beta(a: Array, b: Array) -> Array:
        swap = lax.stop_gradient(a > b)
        a, b = select(swap, b, a), select(swap, a, b)
        return lax.lgamma(a) - _log_ratio(b, a, n)

    n = known(a, b)
    return valued(f, expand(log_beta, a, b), a, b)


@means(special, "poch", arity=2)
def _(f: Public, x: Value, m: Value) -> Value:
    """The nearest zeros of 1 / gamma(x) are factors of their own, and not poles of a log."""
    shift, n = select(abs(first(x)) < _ZEROS / 2, _ZEROS, 0).astype(first(x).dtype), known(x, m)

    def poch(x: Array, m: Array) -> Array:
        j = ramp(x, _ZEROS)
        zeros = select(j < shift[..., None], x[..., None] + j, 1).prod(-1)
        return sign * jnp.exp(_log_ratio(x + shift, m - shift, n)) * zeros

    sign = special.gammasgn(first(x) + first(m)) * special.gammasgn(first(x) + shift)
    return expand(poch, x, m)


def _density(a: Array, b: Array | None, x: Array, n: int) -> Array:
    times = functools.partial(products.mul, method=EXPANSION.get().method)
    return tables.density(a, b, -lax.lgamma(a) if b is None else -special.betaln(a, b), x, n, times)


def _incomplete(f: Public, a: Value, b: Value, x: Value, sign: int) -> Value:
    parameters = [a] if b is None else [a, b]
    _only_the_last("an incomplete gamma or beta function", *parameters)
    head = f(*parameters, first(x))
    return _tabled(head, tables.integrated(head, sign * _density(a, b, first(x), known(x) - 1)), x)


_primitive("igamma")(lambda f, a, x: _incomplete(f, a, None, x, 1))
_primitive("igammac")(lambda f, a, x: _incomplete(f, a, None, x, -1))
_primitive("regularized_incomplete_beta")(lambda f, a, b, x: _incomplete(f, a, b, x, 1))


# The error function and its kin.


def inverse(head: Array, rate: Callable[[Value], Value], x: Value) -> Value:
    """Returns the y with this constant term and y' = rate(y) x'."""
    return fixed_point(lambda ys: [primitive_of(head, rate(ys[0]), x)], [head], known(x))[0]


def _inverse_of(factor: float, rate: Callable[[Array], Array]) -> Callable[..., Value]:
    return lambda f, x: inverse(f(first(x)), lambda y: expand(lambda y: factor * rate(y), y), x)


_primitive("erf_inv")(_inverse_of(_ROOT_PI / 2, lambda y: jnp.exp(y * y)))
means(special, "erfcinv")(_inverse_of(-_ROOT_PI / 2, lambda y: jnp.exp(y * y)))
means(special, "ndtri")(_inverse_of(math.sqrt(2 * math.pi), lambda y: jnp.exp(y * y / 2)))
means(special, "ndtri_exp")(_inverse_of(_ROOT_PI / 2**0.5, lambda y: special.erfcx(-y / 2**0.5)))


def _inverse_incomplete(sign: int) -> Callable[..., Value]:
    def meaning(f: Public, *xs: Value) -> Value:
        *parameters, x = xs
        _only_the_last("the inverse of an incomplete gamma or beta function", *parameters)
        a, b = parameters[0], parameters[1] if len(parameters) > 1 else None

        def rate(y: Array) -> Array:
            scale = (
                lax.lgamma(a) + y
                if b is None
                else special.betaln(a, b) - special.xlog1py(b - 1, -y)
            )
            return sign * jnp.exp(scale - special.xlogy(a - 1, y))

        return inverse(f(*parameters, first(x)), functools.partial(expand, rate), x)

    return meaning


means(special, "gammaincinv", arity=2)(_inverse_incomplete(1))
means(special, "gammainccinv", arity=2)(_inverse_incomplete(-1))
means(special, "betaincinv", arity=3)(_inverse_incomplete(1))


@means(special, "erfcx")
def _erfcx(f: Public, x: Value) -> Value:
    left = first(x).real < 0
    right = choose(left, each_term(lax.neg, x), x)
    table, unit = tables.erfcx(f(first(right)), first(right), known(x))

    def reflected(x: Array, y: Array) -> Array:
        return select(left, 2 * jnp.exp(jnp.square(select(left, x, 0))) - y, y)

    return expand(reflected, x, substitute(table, right, unit))


@means(special, "wofz")
def _(f: Public, x: Value) -> Value:
    return _erfcx(lambda u: f(1j * u), each_term(lambda v: -1j * v, x))


@means(special, "dawsn")
def _(f: Public, x: Value) -> Value:
    """It is a multiple of the imaginary part of wofz(x), which is erfcx(-ix)."""
    at, n = first(x), known(x)
    start = lax.complex(_ROOT_PI / 2 * jnp.exp(-at * at), f(at))
    table, unit = tables.erfcx(start, lax.complex(jnp.zeros_like(at), -at), n)
    return substitute((table * np.resize(np.array([1, -1j, -1, 1j], table.dtype), n)).imag, x, unit)


@means(special, "ndtr", exact=True)
def _(f: Public, x: Value) -> Value:
    return with_head(expand(lambda x: lax.erf(x / 2**0.5) / 2, x), f(first(x)))


@means(special, "log_ndtr")
def _(f: Public, x: Value) -> Value:
    def log_ndtr(x: Array) -> Array:
        left = lax.stop_gradient(x) < 0
        low, high = select(left, x, 0), select(left, 0, x)
        tail = jnp.log(special.erfcx(-low / 2**0.5)) - low * low / 2
        return select(left, tail, jnp.log1p(-lax.erfc(high / 2**0.5) / 2))

    return valued(f, expand(log_ndtr, x), x)


@means(special, "fresnel")
def _(f: Public, x: Value) -> list[Value]:
    rates = expand(lambda x: [wave(math.pi / 2 * jnp.square(x)) for wave in (jnp.sin, jnp.cos)], x)
    return [primitive_of(head, rate, x) for head, rate in zip(f(first(x)), rates, strict=True)]


# Quotients whose pole is removable, and their integrals. A division would be noise near it.


def _exprel(x: Array, n: int) -> Array:
    """Returns the table of (e^x - 1) / x."""

    def table(m: int) -> Array:
        return with_constant(tables.running_product(jnp.exp(x), 1 / ramp(x, m, 1)), jnp.expm1(x))

    return tables.over_x(table, x, 1, n)


def _wave(angle: Array, rate: float, quarters: int, m: int) -> Array:
    """Returns the table of sin(angle + rate z + quarters pi / 2) / rate."""
    sin, cos = jnp.sin(angle), jnp.cos(angle)
    cycle = jnp.stack([sin, cos, -sin, -cos], -1)[..., (np.arange(m) + quarters) % 4]
    return cycle * tables.running_product(
        jnp.full((), 1 / rate, angle.dtype), rate / ramp(angle, m, 1)
    )


@means(jnp, "sinc")
def _(f: Public, x: Value) -> Value:
    at = first(x)
    angle = math.pi * (at - 2 * jnp.round(lax.stop_gradient(at.real) / 2))
    table = tables.over_x(functools.partial(_wave, angle, math.pi, 0), at, math.pi, known(x))
    return substitute(table, x)


def _box_cox(logarithm: Callable[[Array], Array]) -> Callable[..., Value]:
    def meaning(f: Public, x: Value, p: Value) -> Value:
        log = expand(logarithm, x)
        u = mul(log, p)
        return mul(log, substitute(_exprel(first(u), known(u)), u))

    return meaning


means(special, "boxcox", arity=2, exact=True)(_box_cox(jnp.log))
means(special, "boxcox1p", arity=2, exact=True)(_box_cox(jnp.log1p))


def _plus_log(head: Array, rate: Array, x: Value) -> Value:
    """Returns the function whose slope is that table plus 1 / x."""
    y = substitute(tables.integrated(head, rate), x)
    return with_head(add(y, expand(lambda x: jnp.log(abs(x)), x)), head)


@means(special, "sici")
def _(f: Public, x: Value) -> list[Value]:
    at, n = first(x), known(x) - 1
    si, ci = f(at)
    sines = tables.over_x(functools.partial(_wave, at, 1, 0), at, 1, n)
    cosines = tables.over_x(
        lambda m: with_constant(_wave(at, 1, 1, m), -2 * jnp.sin(at / 2) ** 2), at, 1, n
    )
    return [substitute(tables.integrated(si, sines), x), _plus_log(ci, cosines, x)]


@means(special, "expi")
def _(f: Public, x: Value) -> Value:
    head, left = f(first(x)), first(x) < 0
    rate = _exprel(select(left, 1, first(x)), known(x) - 1)
    direct = primitive_of(head, expand(lambda x: jnp.exp(x) / x, x), x)
    return choose(left, direct, _plus_log(head, rate, x))


def _spence_slope(x: Array, n: int) -> Array:
    """Returns the table of log(x) / (1 - x), in a unit of x, times that unit."""
    unit, total = lax.stop_gradient(x), 9 * n + 40
    logs = -tables.running_product(jnp.ones_like(x), jnp.repeat((-unit / x)[..., None], total, -1))
    logs = with_constant(logs / jnp.maximum(ramp(x, total), 1), jnp.log(x))
    # Forward steps may lose a factor e^5. Backward ones then gain e^40 in the extra terms.
    gap = (x - 1) / unit
    return tables.deflated(-logs, gap, abs(gap)[..., None] > math.exp(-5 / n), n)


# JAX's own has the derivative 0 at 1.
_spence = jax.custom_jvp(lambda x: special.spence(x))
_spence.defjvps(lambda t, _, x: t * (_spence_slope(x, 1)[..., 0] / lax.stop_gradient(x)))


@means(special, "spence")
def _(f: Public, x: Value) -> Value:
    at = first(x)
    table = tables.integrated(at, _spence_slope(at, known(x) - 1))
    return _tabled(_spence(at), table, x, lax.stop_gradient(at))


@means(special, "expn", arity=2)
def _(f: Public, order: Value, x: Value) -> Value:
    """The derivatives are the lower orders, and below 1 those have a recurrence."""
    if not varies(x):
        return f(first(order), x)
    at, n, order = first(x), known(x), jnp.floor(lax.stop_gradient(first(order)))
    k, unit = ramp(at, n), jnp.clip(lax.stop_gradient(at), jnp.finfo(at.dtype).eps, 1)
    factors = tables.running_product(jnp.ones_like(at), -unit[..., None] / (k + 1))
    higher = factors * f(jnp.maximum(order[..., None] - k, 1), at[..., None])

    def step(last: Array, k: Array, factor: Array, given: Array) -> tuple[Array, Array]:
        new = factor * jnp.exp(-at) - (k - order) / jnp.maximum(k, 1) * unit * last
        return (select(k < order, given, new / select(k < order, 1, at)),) * 2

    table = tables.along(step, jnp.zeros_like(at), k, factors, higher)
    return _tabled(f(order, at), table, x, unit)


# Bessel and hypergeometric functions.


def _scaled_bessel(order: int) -> Callable[..., Value]:
    def meaning(f: Public, x: Value) -> Value:
        size = expand(abs, x)
        at = first(size)
        tiny = at < jnp.finfo(at.dtype).eps
        head = select(tiny, (1 - at) / 2, f(at) / select(tiny, 1, at)) if order else f(at)
        table, unit = tables.decaying_kummer(order + 0.5, head, at, known(x))
        y = substitute(table, size, unit)
        return mul(x, y) if order else y

    return meaning


_primitive("bessel_i0e")(_scaled_bessel(0))
_primitive("bessel_i1e")(_scaled_bessel(1))


def _bessel(kind: str, values: Callable[[int, Array], Array]) -> Callable[..., Value]:
    def meaning(f: Public, order: int, x: Value) -> Value:
        at = first(x)
        table, unit = tables.bessel(
            kind, abs(order), abs(order), values(0, at), values(1, at), at, known(x)
        )
        return substitute(-table if kind in "JY" and order < 0 and order % 2 else table, x, unit)

    return meaning


for _kind, _name in zip("JYIK", ("jn", "yn", "iv", "kn"), strict=True):
    means(special, _name, ordered=True)(_bessel(_kind, vars(special).get(_name)))  # type: ignore[arg-type]
_modified = _bessel("I", lambda order, x: (special.i1 if order else special.i0)(x))
means(special, "i0", exact=True)(lambda f, x: _modified(f, 0, x))
means(jnp, "i0", exact=True)(lambda f, x: _modified(f, 0, x))
means(special, "i1", exact=True)(lambda f, x: _modified(f, 1, x))


@means(special, "bessel_jn", keywords={"v": 1}, stacks=True)
def _(orders: Array, count: int, x: Value) -> Value:
    """The orders 0 and 1 are Bessel's integrals, by the trapezoidal rule."""
    at, sines = first(x), jnp.sin((ramp(first(x), _NODES) + 0.5) * (math.pi / _NODES))
    angles = select(abs(at) < 1.5 * _NODES, at, np.nan)[..., None] * sines
    starts = jnp.cos(angles).mean(-1), (jnp.sin(angles) * sines).mean(-1)
    return substitute(tables.bessel("J", orders, count - 1, *starts, at, known(x))[0], x)


def _hypergeometric(f: Public, *xs: Value) -> Value:
    *tops, bottom, x = xs
    _only_the_last("a hypergeometric function", *tops, bottom)
    return substitute(tables.hypergeometric(tops, bottom, first(x), known(x)), x)


means(special, "hyp1f1", arity=3)(_hypergeometric)
means(special, "hyp2f1", arity=4)(_hypergeometric)
means(jnp, "hypot", arity=2, cancels=True, exact=True)(lambda f, x, y: modulus(x, y))


@means(jax.nn, "squareplus", arity=2, exact=True)
def _(f: Public, x: Value, b: Value) -> Value:
    def squareplus(x: Array, b: Array) -> Array:
        left = lax.stop_gradient(x) < 0
        return select(left, 0, x) + b / (2 * (jnp.hypot(x, jnp.sqrt(b)) + select(left, -x, x)))

    return expand(squareplus, x, b)

"""The product and the recurrences as straight-line code, on one array for each coefficient.

At low order this compiles and runs faster than any loop, and needs no transposes. The functions
return values only: Taylor mode takes their derivatives from the ops.
"""

import functools
import math
from collections.abc import Callable, Iterable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._kernels.zeros import ENDLESS, factored
from jaxseries._numbers.arrays import select

Terms = Sequence[Array]


def _total(terms: Iterable[Array]) -> Array:
    return functools.reduce(lax.add, terms)


def _times(x: Array, number: float) -> Array:
    return x if number == 1 else lax.mul(x, np.asarray(number, x.dtype))


def product(a: Terms, b: Terms, n: int, times: Callable[..., Array] = lax.mul) -> list[Array]:
    """Returns up to n coefficients of a b."""
    return [
        _total(times(a[j], b[k - j]) for j in range(max(k - len(b) + 1, 0), min(k + 1, len(a))))
        for k in range(min(n, len(a) + len(b) - 1))
    ]


def _square_term(x: Terms, k: int) -> Array:
    pairs = [lax.mul(x[j], x[k - j]) for j in range(max(k - len(x) + 1, 0), (k + 1) // 2)]
    twice = [_times(_total(pairs), 2)] if pairs else []
    return _total(twice if k % 2 else [*twice, lax.mul(x[k // 2], x[k // 2])])


def square(x: Terms, n: int) -> list[Array]:
    """Returns up to n coefficients of x^2."""
    return [_square_term(x, k) for k in range(min(n, 2 * len(x) - 1))]


def _zeros(x: Terms) -> Array:
    """Returns how many zeros x starts with."""
    count = jnp.full(x[0].shape, ENDLESS, np.int32)
    for k in reversed(range(len(x))):
        count = select(x[k] != 0, k, count)
    return count


def _shifted(x: Terms, by: Array, most: int, sign: int = 1) -> list[Array]:
    """Returns x over z^(sign by), at its own length, for `by` up to `most`."""
    zero, y = jnp.zeros_like(x[0]), dict(enumerate(x))
    by = lax.optimization_barrier(by)
    for step in (1 << bit for bit in range(most.bit_length())):
        y = {k: select(by & step != 0, y.get(k + sign * step, zero), y[k]) for k in y}
    return lax.optimization_barrier(list(y.values()))


def _undetermined(y: Terms, end: Array, least: int = 0) -> list[Array]:
    return [v if k < least else select(k < end, v, np.nan) for k, v in enumerate(y)]


def quotient(a: Terms, b: Terms, n: int, cancels: bool = False) -> list[Array]:
    """Returns a / b. If it `cancels` their common zeros, it is NaN where undetermined."""
    if cancels:
        most = len(b) - 1
        zeros = jnp.minimum(jnp.minimum(_zeros(a[:most]), _zeros(b)), most)
        a, b = _shifted(a, zeros, most), _shifted(b, zeros, most)
        return _undetermined(quotient(a, b, n), n - zeros, n - most)
    y: list[Array] = []
    for k in range(n):
        rest = [lax.mul(b[j], y[k - j]) for j in range(1, min(k + 1, len(b)))]
        start = a[k] if k < len(a) else lax.neg(rest.pop())
        y.append(lax.div(functools.reduce(lax.sub, rest, start), b[0]))
    return y


def _rates(x: Terms) -> list[Array]:
    return [_times(v, j) for j, v in enumerate(x) if j]


def _next(rates: Terms, slope: Terms, k: int) -> Array:
    """Returns coefficient k of the y with y' = slope x'."""
    terms = (lax.mul(rate, slope[k - 1 - j]) for j, rate in enumerate(rates[:k]))
    return _times(_total(terms), 1 / k)


def _integral(head: Array, rate: Terms, n: int) -> list[Array]:
    """A NaN at the start reaches every coefficient: the rest would be finite garbage."""
    spoilt = jnp.isnan(head)
    return [head, *(select(spoilt, head, _times(v, 1 / k)) for k, v in enumerate(rate[: n - 1], 1))]


def _least(x: Array) -> float:
    """Returns a size whose small multiples cannot underflow."""
    return float(jnp.finfo(x.dtype).tiny) * 2**20


def exp(x: Terms, n: int) -> list[Array]:
    """Returns exp(x). A start that would underflow is split in two factors."""
    low = x[0].real < math.log(_least(x[0]))
    y, rates = [lax.exp(select(low, _times(x[0], 0.5), x[0]))], _rates(x)
    for k in range(1, n):
        y.append(_next(rates, y, k))
    factor = select(low, y[0], 1)
    return [lax.mul(v, factor) for v in y]


def expm1(x: Terms, n: int) -> list[Array]:
    """Returns exp(x) - 1."""
    return [lax.expm1(x[0]), *exp(x, n)[1:]]


def log(x: Terms, n: int) -> list[Array]:
    """Returns log(x)."""
    return _integral(lax.log(x[0]), quotient(_rates(x), x, n - 1), n)


def log1p(x: Terms, n: int) -> list[Array]:
    """Returns log(1 + x)."""
    return _integral(lax.log1p(x[0]), quotient(_rates(x), [x[0] + 1, *x[1:]], n - 1), n)


def power(x: Terms, n: int, p: float, cancels: bool = False) -> list[Array]:
    """Returns x^p for a real x and a small p. Zeros that it `cancels` are as in `quotient`."""
    if cancels:
        count = _zeros(x)
        zeros, start, end = factored(count, jnp.full_like(x[0], p), jnp.full_like(count, n), n)
        y = power(_shifted(x, zeros, len(x) - 1), n, p)
        return _undetermined(_shifted(y, start, n, -1), end)
    parts = math.ceil(abs(p))  # A start that would underflow is split in so many factors.
    if parts > 1:
        edge = _least(x[0]) ** (1 / p)
        low = jnp.abs(x[0]) < edge if p > 0 else jnp.abs(x[0]) > edge
        y = [lax.pow(x[0], select(low, jnp.full_like(x[0], p / parts), p))]
    else:
        y = [lax.sqrt(x[0]) if p == 0.5 else lax.rsqrt(x[0]) if p == -0.5 else x[0] ** p]
    ratios = [lax.div(v, x[0]) for v in x[1:]]
    for k in range(1, n):
        terms = (
            _times(lax.mul(u, y[k - j]), ((p + 1) * j - k) / k) for j, u in enumerate(ratios[:k], 1)
        )
        y.append(_total(terms))
    return (
        [functools.reduce(lax.mul, [select(low, y[0], 1)] * (parts - 1), v) for v in y]
        if parts > 1
        else y
    )


def wave(x: Terms, n: int, sign: int, odd: bool) -> list[Array]:
    """Returns sin or cos if sign is -1, and sinh or cosh if it is 1."""
    s, c = ([f(x[0])] for f in ((lax.sin, lax.cos) if sign < 0 else (lax.sinh, lax.cosh)))
    rates = _rates(x)
    for k in range(1, n):
        s.append(_next(rates, c, k))
        c.append(_times(_next(rates, s, k), sign))
    return s if odd else c


def tangent(x: Terms, n: int, sign: int) -> list[Array]:
    """Returns tan if sign is 1 and tanh if it is -1, from y' = (1 + sign y^2) x'."""
    y, rates = [lax.tan(x[0]) if sign > 0 else lax.tanh(x[0])], _rates(x)
    if sign > 0:
        slope = [1 + y[0] * y[0]]
    else:
        decay = lax.exp(-2 * lax.abs(x[0]))
        slope = [4 * decay / lax.square(1 + decay)]
    for k in range(1, n):
        y.append(_next(rates, slope, k))
        slope += [_times(_square_term(y, k), sign)] if k < n - 1 else []
    return y


def inverse(x: Terms, n: int, f: Callable[[Array], Array], a: int, b: int, p: float) -> list[Array]:
    """Returns f, whose slope is (a + b x^2)^p. x is scaled down first, lest its square overflow."""
    shrink = 1 / jnp.maximum(lax.abs(x[0]), 1)
    u = [lax.mul(v, shrink) for v in x]
    start = a * ((1 - x[0]) * shrink) * ((1 + x[0]) * shrink) if a != b else u[0] ** 2 + shrink**2
    base = [start, *(_times(v, b) for v in square(u, n - 1)[1:])]
    if p == -1:
        rate = [lax.mul(v, shrink) for v in quotient(_rates(u), base, n - 1)]
    else:
        rate = product(_rates(u), power(base, n - 1, p), n - 1)
    return _integral(f(x[0]), [lax.neg(v) for v in rate] if f is lax.acos else rate, n)


def erf(x: Terms, n: int) -> list[Array]:
    """Returns erf(x). Far out, where it is flat to any order, x^2 must not overflow."""
    flat = lax.abs(x[0]) > 2**20
    u = [select(flat, 0 if k else 2**20, v) for k, v in enumerate(x)]
    bell = exp([lax.neg(v) for v in square(u, n - 1)], n - 1)
    rate = product([_times(v, 2 / math.sqrt(math.pi)) for v in _rates(u)], bell, n - 1)
    return _integral(lax.erf(x[0]), rate, n)

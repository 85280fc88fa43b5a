"""The product and the recurrences as straight-line code, on one array for each coefficient.

At low order this compiles and runs faster than any loop, and needs no transposes. The solvers run
the same code, with an `Order` whose one step stands for every degree.
"""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._kernels.functions.zeros import ENDLESS, factored
from jaxseries._numbers.arrays import select

Terms = Sequence[Array]
Times = Callable[[Array, Array], Array]


def _total(terms: Iterable[Array]) -> Array:
    return functools.reduce(lax.add, terms)


def _times(x: Array, number: float) -> Array:
    return x if number == 1 else lax.mul(x, np.asarray(number, x.dtype))


class Order:
    """How many coefficients to compute, and all that depends on the degree of one."""

    def __init__(self, n: int):
        self.n = n

    def shorter(self) -> "Order":
        """Returns the order of a derivative."""
        return Order(self.n - 1)

    def times_degree(self, x: Array, k: int, power: int = 1) -> Array:
        """Returns x times a power of the degree that place k in a list of terms stands for."""
        return _times(x, k**power)

    def inner_terms(self, a: Terms, b: Terms, k: int, times: Times | None = None) -> list[Array]:
        """Returns the terms of coefficient k of a b in which neither factor is a constant term."""
        lags = range(max(k - len(b) + 1, 1), min(k, len(a)))
        return [(times or lax.mul)(a[j], b[k - j]) for j in lags]

    def square(self, x: Terms, k: int) -> Array:
        """Returns coefficient k of x^2."""
        pairs = [lax.mul(x[j], x[k - j]) for j in range(max(k - len(x) + 1, 0), (k + 1) // 2)]
        twice = [_times(_total(pairs), 2)] if pairs else []
        return _total(twice if k % 2 else [*twice, lax.mul(x[k // 2], x[k // 2])])


def _tail(a: Terms, b: Terms, k: int, order: Order, times: Times | None = None) -> list[Array]:
    """Returns the terms of coefficient k of (a - a[0]) b."""
    last = [(times or lax.mul)(a[k], b[0])] if 0 < k < len(a) else []
    return [*order.inner_terms(a, b, k, times), *last]


def product(a: Terms, b: Terms, order: Order, times: Times | None = None) -> list[Array]:
    """Returns a b. `times` is any bilinear function."""
    by = times or lax.mul
    if len(b) == 1:
        return [by(v, b[0]) for v in a[: order.n]]
    return [
        _total([*(by(a[0], v) for v in b[k : k + 1]), *_tail(a, b, k, order, times)])
        for k in range(min(order.n, len(a) + len(b) - 1))
    ]


def square(x: Terms, order: Order) -> list[Array]:
    """Returns x^2."""
    return [order.square(x, k) for k in range(min(order.n, 2 * len(x) - 1))]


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


def quotient(a: Terms, b: Terms, order: Order, cancels: bool = False) -> list[Array]:
    """Returns a / b. If it `cancels` their common zeros, it is NaN where undetermined."""
    if cancels:
        most = len(b) - 1
        zeros = jnp.minimum(jnp.minimum(_zeros(a[:most]), _zeros(b)), most)
        a, b = _shifted(a, zeros, most), _shifted(b, zeros, most)
        return _undetermined(quotient(a, b, order), order.n - zeros, order.n - most)
    return _divided(a, b, [lax.div(a[0], b[0])], order, functools.partial(_tail, order=order))


def _divided(
    a: Terms,
    b: Terms,
    y: list[Array],
    order: Order,
    sums: Callable[[Terms, Terms, int], list[Array]],
) -> list[Array]:
    for k in range(1, order.n):
        rest = sums(b, y, k)
        start = a[k] if k < len(a) else lax.neg(rest.pop())
        y.append(lax.div(functools.reduce(lax.sub, rest, start), b[0]))
    return y


def _rates(x: Terms, order: Order) -> list[Array]:
    """Returns the *rates* z x'. Nothing reads their constant term, which would be 0."""
    return [x[0], *(order.times_degree(x[k], k) for k in range(1, len(x)))]


def _rates_over(x: Terms, b: Terms, order: Order) -> list[Array]:
    """Returns z x' / b."""
    return _divided(_rates(x, order), b, [x[0]], order, order.inner_terms)


def _rates_times(x: Terms, b: Terms, order: Order) -> list[Array]:
    """Returns z x' b."""
    rates = _rates(x, order)
    return [x[0], *(_total(_tail(rates, b, k, order)) for k in range(1, order.n))]


def _next(rates: Terms, slope: Terms, k: int, order: Order) -> Array:
    """Returns coefficient k of the y with y' = slope x'."""
    return order.times_degree(_total(_tail(rates, slope, k, order)), k, -1)


def _integral(head: Array, rates: Terms, order: Order) -> list[Array]:
    """A NaN at the start reaches every coefficient: the rest would be finite garbage."""
    spoilt = jnp.isnan(head)
    return [
        head,
        *(select(spoilt, head, order.times_degree(rates[k], k, -1)) for k in range(1, order.n)),
    ]


def _least(x: Array) -> float:
    """Returns a size whose small multiples cannot underflow."""
    return float(jnp.finfo(x.dtype).tiny) * 2**20


def exp(x: Terms, order: Order) -> list[Array]:
    """Returns exp(x). A start that would underflow is split in two factors."""
    low = x[0].real < math.log(_least(x[0]))
    y, rates = [lax.exp(select(low, _times(x[0], 0.5), x[0]))], _rates(x, order)
    for k in range(1, order.n):
        y.append(_next(rates, y, k, order))
    factor = select(low, y[0], 1)
    return [lax.mul(v, factor) for v in y]


def expm1(x: Terms, order: Order) -> list[Array]:
    """Returns exp(x) - 1."""
    return [lax.expm1(x[0]), *exp(x, order)[1:]]


def log(x: Terms, order: Order) -> list[Array]:
    """Returns log(x)."""
    return _integral(lax.log(x[0]), _rates_over(x, x, order), order)


def log1p(x: Terms, order: Order) -> list[Array]:
    """Returns log(1 + x)."""
    return _integral(lax.log1p(x[0]), _rates_over(x, [x[0] + 1, *x[1:]], order), order)


def power(x: Terms, order: Order, p: Any, cancels: bool = False) -> list[Array]:
    """Returns x^p, from x y' = p x' y. Zeros that it `cancels` are as in `quotient`."""
    if cancels:
        count, n = _zeros(x), order.n
        zeros, start, end = factored(count, jnp.full_like(x[0], p), jnp.full_like(count, n), n)
        y = power(_shifted(x, zeros, len(x) - 1), order, p)
        return _undetermined(_shifted(y, start, n, -1), end)
    # A start that would underflow is split in so many factors.
    parts = math.ceil(abs(p)) if isinstance(p, int | float) else 0
    if parts > 1:
        edge = _least(x[0]) ** (1 / p)
        low = jnp.abs(x[0]) < edge if p > 0 else jnp.abs(x[0]) > edge
        y = [lax.pow(x[0], select(low, jnp.full_like(x[0], p / parts), p))]
    else:
        y = [(lax.sqrt if p > 0 else lax.rsqrt)(x[0]) if parts and abs(p) == 0.5 else x[0] ** p]
    ratios = [x[0], *(lax.div(v, x[0]) for v in x[1:])]
    rates, own = [x[0], *(v * p for v in _rates(ratios, order)[1:])], [x[0]]
    for k in range(1, order.n):
        gain = _total(_tail(rates, y, k, order))
        own.append(functools.reduce(lax.sub, order.inner_terms(ratios, own, k), gain))
        y.append(order.times_degree(own[k], k, -1))
    return (
        [functools.reduce(lax.mul, [select(low, y[0], 1)] * (parts - 1), v) for v in y]
        if parts > 1
        else y
    )


def wave(x: Terms, order: Order, sign: int, odd: bool) -> list[Array]:
    """Returns sin or cos if sign is -1, and sinh or cosh if it is 1."""
    s, c = ([f(x[0])] for f in ((lax.sin, lax.cos) if sign < 0 else (lax.sinh, lax.cosh)))
    rates = _rates(x, order)
    for k in range(1, order.n):
        s.append(_next(rates, c, k, order))
        c.append(_times(_next(rates, s, k, order), sign))
    return s if odd else c


def tangent(x: Terms, order: Order, sign: int) -> list[Array]:
    """Returns tan if sign is 1 and tanh if it is -1, from y' = (1 + sign y^2) x'."""
    y, rates = [lax.tan(x[0]) if sign > 0 else lax.tanh(x[0])], _rates(x, order)
    if sign > 0 and not jnp.iscomplexobj(x[0]):
        slope = [1 + y[0] * y[0]]
    else:
        u = 1j * x[0] if sign > 0 else x[0]
        decay = lax.exp(-2 * select(lax.stop_gradient(u.real) < 0, -u, u))
        slope = [4 * decay / lax.square(1 + decay)]
    for k in range(1, order.n):
        y.append(_next(rates, slope, k, order))
        slope += [_times(order.square(y, k), sign)] if k < order.shorter().n else []
    return y


def inverse(x: Terms, order: Order, of: str, a: int, b: int, p: float) -> list[Array]:
    """Returns the inverse of a function of `lax`, whose slope is (a + b x^2)^p up to a sign."""
    head = getattr(lax, f"a{of}")(x[0])
    size = jnp.maximum(lax.abs(lax.stop_gradient(x[0])), 1)
    shrink = (1 / size).astype(head.dtype)  # Lest the square overflow.
    u = [lax.mul(v, shrink) for v in x]
    start = a * ((1 - x[0]) * shrink) * ((1 + x[0]) * shrink) if a != b else u[0] ** 2 + shrink**2
    base = [start, *(_times(v, b) for v in square(u, order.shorter())[1:])]
    if p == -1:
        return _integral(head, [lax.mul(v, shrink) for v in _rates_over(u, base, order)], order)
    slope = power(base, order.shorter(), p)
    if jnp.iscomplexobj(head):  # The root must take the branch that the value took.
        back = jax.jvp(getattr(lax, of), [head], [slope[0]])[1].real < 0
        slope = [select(back, -v, v) for v in slope]
    elif of == "cos":
        slope = [lax.neg(v) for v in slope]
    return _integral(head, _rates_times(u, slope, order), order)


def erf(x: Terms, order: Order) -> list[Array]:
    """Returns erf(x). Far out, where it is flat to any order, x^2 must not overflow."""
    flat = lax.abs(x[0]) > 2**20
    u = [select(flat, 0 if k else 2**20, v) for k, v in enumerate(x)]
    bell = exp([lax.neg(v) for v in square(u, order.shorter())], order.shorter())
    rates = _rates_times([_times(v, 2 / math.sqrt(math.pi)) for v in u], bell, order)
    return _integral(lax.erf(x[0]), rates, order)

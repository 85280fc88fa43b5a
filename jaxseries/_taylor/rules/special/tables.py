"""Taylor coefficients of special functions at a point, each by a method that is stable there.

A function's differential equation gives a recurrence, but run forward it often amplifies another
solution until nothing else is left. Tables have the degree on a new last axis. Where there is a
unit, they are those of f(x + unit z), which keeps them in range.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jaxseries._jax.jaxprs import with_operands
from jaxseries._jax.scan import scan
from jaxseries._jax.types import PyTree
from jaxseries._numbers.arrays import indices, magnitude, select, window

# Euler and Maclaurin's sum: with these many terms and B(2m) / (2m)!, its error is below roundoff.
_SUMMED = 12
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_REFINEMENTS = 8
_MOST_TERMS = 2**17


def ramp(like: Array, count: int, start: int = 0) -> Array:
    """Returns start, start + 1, ... in the real dtype of `like`."""
    return jnp.arange(start, start + count, dtype=jnp.finfo(like.dtype).dtype)


def along(
    advance: Callable[..., tuple[PyTree, Array]], start: PyTree, *xs: Array, **options: Any
) -> Array:
    """Is `scan` over the last axis, and returns what the steps yield."""
    inputs = [jnp.moveaxis(x, -1, 0) for x in xs]
    return jnp.moveaxis(scan(lambda y, x: advance(y, *x), start, inputs, **options)[1], 0, -1)


def running_product(start: Array, factors: Array) -> Array:
    """Returns start, start factors[0], ... with as many entries as there are factors."""
    start, factors = jnp.broadcast_arrays(start[..., None], factors)
    return along(lambda y, factor: (y * factor, y), start[..., 0].astype(factors.dtype), factors)


def integrated(head: Array, rate: Array) -> Array:
    """Returns the table of a function from that of its slope, which is one shorter."""
    return jnp.concatenate([head[..., None], rate / ramp(rate, rate.shape[-1], 1)], -1)


def euler_maclaurin(
    s: Array, q: Array, power: Callable[[Array], Array], pole: Callable[[Array], Array]
) -> Array:
    """Returns the sum of `power(q + j)`, a multiple of (q + j)^-s. `pole(a)` is a / (s - 1)."""
    a = q + _SUMMED

    def horner(total: Array, item: tuple[Array, Array]) -> tuple[Array, None]:
        m, weight = item
        return weight + total * ((s + 2 * m - 1) / a) * ((s + 2 * m) / a), None

    weights = np.array([b / math.factorial(2 * m) for m, b in enumerate(_BERNOULLI, 1)])
    items = ramp(q, len(weights), 1), weights.astype(jnp.finfo(q.dtype).dtype)
    rest = scan(horner, jnp.zeros_like(s / a), items, reverse=True)[0]
    tail = power(a) * (pole(a) + 0.5 + rest * s / a)
    return scan(lambda y, j: (y + power(q + j), None), tail, ramp(q, _SUMMED), reverse=True)[0]


def zeta(s: Array, x: Array, n: int) -> tuple[Array, Array]:
    """Returns the table of zeta(s, x) / s from degree 1 on, and its unit.

    For s = 0 it is that of log gamma(x). Left of 0, s must be whole.
    """
    left, floor = x.real < 0, jnp.floor(lax.stop_gradient(x.real))
    # The terms on each side of 0 are sums of the usual kind.
    points = jnp.stack(
        [select(left, x - floor, x), select(left, floor + 1 - x, 1), select(left, 1 - x, 1)]
    )
    sizes = abs(lax.stop_gradient(points))
    unit = select(left, jnp.minimum(sizes[0], sizes[1]), sizes[0])
    k = ramp(x, n - 1, 1)
    s = s[..., None]
    h = select(left | (indices(sizes, -sizes.ndim) == 0), unit, 1)

    def pole(a: Array) -> Array:
        return select(s + k == 1, -a * jnp.log(a), a / select(s + k == 1, 1, s + k - 1))

    right, near, far = euler_maclaurin(
        s + k, points[..., None], lambda q: q**-s * (h[..., None] / q) ** k, pole
    )
    sign = 1 - 2 * (lax.stop_gradient(s.real + k) % 2)
    sums = select(left[..., None], right + sign * near - sign * far, right)
    return running_product(-jnp.ones_like(x.real), -(s + k) / (k + 1)) * sums, unit


def _ratios(
    previous: Callable[[Array, Array], Array], last: Array, count: int, total: int
) -> Array:
    """Returns r[k] = previous(k, r[k + 1]) for k < count, starting from r[total]."""
    return along(lambda r, k: (previous(k, r),) * 2, last, ramp(last, total), reverse=True)[
        ..., :count
    ]


def erfcx(head: Array, x: Array, n: int) -> tuple[Array, Array]:
    """Returns the table of erfcx in the right half plane, and its unit.

    Near the imaginary axis, the continued fraction for the ratios of its terms hardly converges. So
    it starts from the ratios that vary smoothly with the degree, which a few iterations find.
    """
    total = 2 * n + 100
    weight = ramp(x, _REFINEMENTS + 1, total + 2)

    def refine(r: Array, _: None) -> tuple[Array, None]:
        v, s = x[..., None] - weight * (jnp.roll(r, -1, -1) - r) / 2, jnp.sqrt(2 * weight)
        if not jnp.iscomplexobj(x):
            return -2 / (v + jnp.hypot(v, s)), None
        return -2 / (v + jnp.sqrt(v + 1j * s) * jnp.sqrt(v - 1j * s)), None

    last = scan(refine, jnp.zeros_like(x[..., None] * weight), length=_REFINEMENTS)[0][..., 0]
    ratios = _ratios(lambda k, r: 2 / ((k + 2) * r - 2 * x), last, n, total)
    unit = jnp.maximum(abs(lax.stop_gradient(x)), 1)
    return running_product(head, ratios * unit[..., None]), unit


def decaying_kummer(a: float, head: Array, x: Array, n: int) -> tuple[Array, Array]:
    """Returns the table of 1F1(a, 2a, -2x) for x >= 0, scaled to `head`, and its unit."""
    unit = jnp.maximum(lax.stop_gradient(x) / n, 1)
    ratios = _ratios(
        lambda k, r: (k + a) / (k + 2 * a + 2 * x * (1 - r)), jnp.zeros_like(x), n, 3 * n + 100
    )
    return running_product(head, -2 * unit[..., None] * ratios / ramp(x, n, 1)), unit


def deflated(table: Array, x: Array, forward: Array, n: int) -> Array:
    """Returns n coefficients of table / (x + z), where the table's function is 0 at z = -x.

    Those that are marked `forward` come from the earlier ones, and the others from the later.
    """
    forward = jnp.broadcast_to(forward, table.shape)
    zeros = jnp.zeros_like(table[..., 0])

    def up(y: Array, term: Array, used: Array) -> tuple[Array, Array]:
        return (select(used, (term - y) / select(used, x, 1), 0),) * 2

    def down(y: Array, term: Array, used: Array) -> tuple[Array, Array]:
        return (select(used, 0, term - x * y),) * 2

    later = along(down, zeros, window(table, 1, table.shape[-1]), forward, reverse=True)
    return along(up, zeros, table[..., :n], forward[..., :n]) + later[..., :n]


def over_x(table: Callable[[int], Array], x: Array, rate: float, n: int) -> Array:
    """Returns the table of f(x) / x, for an f with f(0) = 0 whose terms fall like rate^k / k!."""
    total = 2 * n + 40
    forward = ramp(x, total, 1) <= rate * abs(lax.stop_gradient(x))[..., None]
    return deflated(table(total), x, forward, n)


def bessel(
    kind: str, order: Array | int, most: int, zeroth: Array, first: Array, x: Array, n: int
) -> tuple[Array, Array]:
    """Returns the table of J, Y, I or K, and its unit, from the values for the orders 0 and 1.

    A derivative is half the sum or the difference of the two neighbouring orders. The order is
    `most`, or for J and I at most that.
    """
    count, sign = most + n + 1, 1 if kind in "IK" else -1
    m, size = ramp(x, count), abs(lax.stop_gradient(x))
    if kind in "JI":  # They fall with the order, where only their ratios are stable.
        # Where J oscillates, upward steps are stable.
        reach = abs(lax.stop_gradient(x.real if kind == "J" else x.imag))
        total = 2 * count + 250

        def previous(k: Array, r: Array) -> Array:
            return select(k + 1 < reach, 0, x / (2 * (k + 1) + sign * x * r))

        ratios = _ratios(previous, jnp.zeros_like(x), count, total)

        def step(pair: tuple[Array, Array], k: Array, r: Array) -> tuple[PyTree, Array]:
            upward = k + 1 < reach
            new = select(k == 0, first, sign * (pair[0] - 2 * k / select(upward, x, 1) * pair[1]))
            return (pair[1], select(upward, new, r * pair[1])), pair[1]

        values = along(step, (zeroth, zeroth), m, ratios)
        shrink = jnp.ones_like(m)
        unit = jnp.ones_like(size)
    else:  # They grow with the order, so each is held times the product of these factors.
        shrink, unit = 1 / jnp.maximum(2 * m / size[..., None], 1), jnp.minimum(size, 1)

        def climb(pair: tuple[Array, Array], k: Array, own: Array) -> tuple[PyTree, Array]:
            factor = 1 / jnp.maximum(2 * (k + 1) / size, 1)
            new = select(
                k == 0, first * factor, 2 * k * factor / x * pair[1] + sign * factor * own * pair[0]
            )
            return (pair[1], new), pair[1]

        values = along(climb, (zeroth, zeroth), m, shrink)
    above = unit[..., None] / select(m + 1 < count, window(shrink, 1, count), 1)
    above, below = above * select(m == 0, 2, 1).astype(m.dtype), unit[..., None] * shrink

    wanted = m == jnp.asarray(order)[..., None]

    def differentiate(values: Array, k: Array) -> tuple[Array, Array]:
        rate = window(values, -1, count) * below + sign * window(values, 1, count) * above
        rate = select(m + k + 1 < count, rate / (2 * k), 0)
        return -rate if kind == "K" else rate, select(wanted, values, 0).sum(-1)

    table = along(differentiate, values, ramp(x, n, 1))
    return table / shrink[..., : most + 1].prod(-1, keepdims=True), unit


def _binomials(p: Array, x: Array, n: int, sign: int) -> tuple[Array, Array]:
    """Returns the table of (x + sign z)^p as a table and the log of a factor."""
    k, edge = ramp(x, n), math.log(jnp.finfo(x.dtype).tiny) / 2
    small = lax.stop_gradient((x == 0) | (jnp.minimum(p, n) * jnp.log(x) < edge))
    base = select(small, 1, x)
    table = running_product(
        jnp.ones_like(x), sign * (p[..., None] - k) / ((k + 1) * base[..., None])
    )
    powers = select(small[..., None] & (table != 0), p[..., None] - k, 0)
    return table * select(powers == 0, 1, x[..., None]) ** powers, p * jnp.log(base)


def density(
    a: Array, b: Array | None, log_scale: Array, x: Array, n: int, times: Callable[..., Array]
) -> Array:
    """Returns the table of x^(a-1) (1-x)^(b-1), or of x^(a-1) e^-x, times e^log_scale.

    The product of the two factors cancels near a sharp peak, and the recurrence is unstable where
    the exponents are whole. The recurrence is taken where it is within the product's rounding.
    """
    k = ramp(x, n)
    u, log_u = _binomials(a - 1, x, n, 1)
    v, log_v = (
        (running_product(jnp.ones_like(x), -1 / (k + 1)), -x)
        if b is None
        else _binomials(b - 1, 1 - x, n, -1)
    )
    product, bound = times(jnp.stack([u, abs(u)]), jnp.stack([v, abs(v)]))
    # (p0 + p1 z + p2 z^2) y' = (q0 + q1 z) y.
    p0, p1, p2, q0, q1 = (
        (x, 1, 0, a - 1 - x, -1)
        if b is None
        else (x * (1 - x), 1 - 2 * x, -1, (a - 1) * (1 - x) - (b - 1) * x, 2 - a - b)
    )

    def step(
        pair: tuple[Array, Array], k: Array, rival: Array, noise: Array
    ) -> tuple[PyTree, Array]:
        old, new = pair
        regular = (k > 0) & (lax.stop_gradient(p0) != 0)
        y = ((q0 - p1 * (k - 1)) * new + (q1 - p2 * (k - 2)) * old) / select(regular, p0 * k, 1)
        y = select(regular & (lax.stop_gradient(abs(y - rival) - noise) <= 0), y, rival)
        return (new, y), y

    zeros = jnp.zeros_like(x)
    table = along(step, (zeros, zeros), k, product, 8 * jnp.finfo(x.dtype).eps * bound)
    return table * jnp.exp(log_scale + log_u + log_v)[..., None]


def _summed(x: Array, bottom: Array, *tops: Array) -> tuple[Array, Array]:
    """Returns a hypergeometric series, and the sum of its terms' sizes. NaN if it is too slow."""
    eps = jnp.finfo(x.dtype).eps

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        j, term, bound, total, mass, _ = state
        common = x / ((bottom + j) * (j + 1))
        term = term * math.prod(top + j for top in tops) * common
        # A series that ends still has a derivative in its parameters, so the bound does not end.
        ratio = math.prod(jnp.maximum(abs(top + j), 1) for top in tops) * abs(common)
        bound, mass = bound * ratio, mass + abs(term)
        slowest = jnp.maximum(ratio, abs(x)) if len(tops) > 1 else ratio
        done = (bound <= eps * mass * (1 - slowest)) & ((bottom + j).real > 0)
        return j + 1, term, bound, total + term, mass, done | ~jnp.isfinite(bound)

    one, real = jnp.ones_like(x), jnp.ones_like(x.real)
    start: tuple[Array, ...] = jnp.zeros((), real.dtype), one, real, one, real, real < 0
    _, term, _, total, mass, done = lax.while_loop(
        lambda s: (s[0] < _MOST_TERMS) & ~s[-1].all(), step, start
    )
    return select(done | (term == 0), total, np.nan), mass


_series = jax.custom_jvp(_summed)


@functools.partial(_series.defjvp, symbolic_zeros=True)
def _(xs: tuple[Array, ...], ts: PyTree) -> PyTree:
    """Each partial derivative is a factor, so that reverse mode never meets the loop."""
    x, bottom, *tops = xs

    def partial(i: int) -> Array:
        if i == 0:
            return math.prod(tops) / bottom * _series(x, bottom + 1, *(top + 1 for top in tops))[0]
        return jax.jvp(with_operands(_summed, xs, [i]), [xs[i]], [jnp.ones_like(xs[i])])[1][0]

    out = _series(*xs)
    change = sum(partial(i) * t for i, t in enumerate(ts) if not isinstance(t, SymbolicZero))
    return out, (change, jnp.zeros_like(out[1]))


def hypergeometric(tops: list[Array], bottom: Array, x: Array, n: int) -> Array:
    """Returns the table of 1F1 or 2F1. Each derivative is another, which is summed on its own.

    Left of 0, Kummer's or Pfaff's transformation keeps the terms from cancelling.
    """
    k, x = ramp(x, n), x[..., None]
    *others, last = (top[..., None] + k for top in tops)
    c, left = bottom[..., None] + k, lax.stop_gradient(x.real) < 0
    rates, far = math.prod(others, start=last) / (c * (k + 1)), select(left, x, 0)
    if others:
        point, rates = select(left, far / (far - 1), x), rates / (1 - far)
        root = (1 - far) ** (-tops[0][..., None] / 2)
    else:
        point, root = select(left, -x, x), jnp.exp(far / 2)
    total, mass = _series(*jnp.broadcast_arrays(point, c, *others, select(left, c - last, last)))
    size = magnitude(lax.stop_gradient(total))
    nearby = jnp.maximum(size, jnp.maximum(window(size, -1, n), window(size, 1, n)))
    total = select(mass * jnp.finfo(x.dtype).eps ** 0.5 > nearby, np.nan, total)
    factors = running_product(root[..., 0], rates)
    # Past the degree of a polynomial, the series may diverge.
    ended = (rates == 0).cumsum(-1) > (rates == 0)
    return factors * (select(ended & ~jnp.isfinite(total), 0, total) * root)

"""Functions with a removable singularity, and their integrals. A division would be noise there."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy import special

from jaxseries._numbers.arrays import select, with_constant
from jaxseries._taylor.algebra import Algebra
from jaxseries._taylor.comparison import leading
from jaxseries._taylor.reading.recognition import Public, means
from jaxseries._taylor.rules.special import tables
from jaxseries._taylor.rules.special.common import tabled
from jaxseries._taylor.rules.special.tables import ramp
from jaxseries._taylor.values import Value, first, known, varies, with_head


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
def _(algebra: Algebra, f: Public, x: Value) -> Value:
    at = first(x)
    angle = math.pi * (at - 2 * jnp.round(lax.stop_gradient(at.real) / 2))
    table = tables.over_x(functools.partial(_wave, angle, math.pi, 0), at, math.pi, known(x))
    return algebra.substitute(table, x)


def _box_cox(logarithm: Callable[[Array], Array]) -> Callable[..., Value]:
    def meaning(algebra: Algebra, f: Public, x: Value, p: Value) -> Value:
        log = algebra.expand(logarithm, x)
        u = algebra.mul(log, p)
        return algebra.mul(log, algebra.substitute(_exprel(first(u), known(u)), u))

    return meaning


means(special, "boxcox", arity=2, exact=True)(_box_cox(jnp.log))
means(special, "boxcox1p", arity=2, exact=True)(_box_cox(jnp.log1p))


def _times_log(logarithm: Callable[[Array], Array], edge: float) -> Callable[..., Value]:
    def meaning(algebra: Algebra, f: Public, x: Value, y: Value) -> Value:
        """A factor that is 0 throughout cancels a log outside its domain. No other is guarded."""
        outside = first(y) == edge if jnp.iscomplexobj(first(y)) else first(y) <= edge
        idle = outside & (
            algebra.decide(lambda algebra, x: leading(algebra, x) == 0, x) if varies(x) else x == 0
        )
        log = algebra.expand(lambda y: logarithm(select(idle, 1, y)), y)
        return with_head(algebra.mul(x, log), f(first(x), first(y)))

    return meaning


means(special, "xlogy", arity=2, exact=True)(_times_log(jnp.log, 0))
means(special, "xlog1py", arity=2, exact=True)(_times_log(jnp.log1p, -1))


def _plus_log(algebra: Algebra, head: Array, rate: Array, x: Value) -> Value:
    """Returns the function whose slope is that table plus 1 / x."""
    y = algebra.substitute(tables.integrated(head, rate), x)
    return with_head(algebra.add(y, algebra.expand(lambda x: jnp.log(abs(x)), x)), head)


@means(special, "sici")
def _(algebra: Algebra, f: Public, x: Value) -> list[Value]:
    at, n = first(x), known(x) - 1
    si, ci = f(at)
    sines = tables.over_x(functools.partial(_wave, at, 1, 0), at, 1, n)
    cosines = tables.over_x(
        lambda m: with_constant(_wave(at, 1, 1, m), -2 * jnp.sin(at / 2) ** 2), at, 1, n
    )
    return [algebra.substitute(tables.integrated(si, sines), x), _plus_log(algebra, ci, cosines, x)]


@means(special, "expi")
def _(algebra: Algebra, f: Public, x: Value) -> Value:
    head, left = f(first(x)), first(x) < 0
    rate = _exprel(select(left, 1, first(x)), known(x) - 1)
    direct = algebra.antiderivative(head, algebra.expand(lambda x: jnp.exp(x) / x, x), x)
    return algebra.choose(left, direct, _plus_log(algebra, head, rate, x))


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
def _(algebra: Algebra, f: Public, x: Value) -> Value:
    at = first(x)
    table = tables.integrated(at, _spence_slope(at, known(x) - 1))
    return tabled(algebra, _spence(at), table, x, lax.stop_gradient(at))


@means(special, "expn", arity=2)
def _(algebra: Algebra, f: Public, order: Value, x: Value) -> Value:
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
    return tabled(algebra, f(order, at), table, x, unit)

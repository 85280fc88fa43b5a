"""Sums of wide products, term by term. They are right on any input."""

import functools
import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._kernels.division import divided
from jaxseries._kernels.loops import loop
from jaxseries._kernels.plan.settings import Plan
from jaxseries._kernels.slices import entry, put, take
from jaxseries._numbers import wide
from jaxseries._numbers.arrays import window
from jaxseries._numbers.lengths import round_up
from jaxseries._numbers.wide import Wide, each

# Terms per step of the inner loops of a recurrence. With more, XLA runs a step as many kernels.
_GROUP = 4


class Weights(NamedTuple):
    """Gives the term x[j] y[i] the factor `lag j - place i`. None stands for 0."""

    lag: Array
    place: Array | None

    def of(self, j: Array, i: Array) -> Array:
        """Returns the factor."""
        weight = self.lag * j.astype(self.lag.dtype)
        return weight if self.place is None else weight - self.place * i.astype(weight.dtype)


def _term(x: Wide, y: Wide, weights: Weights | None, j: Array, i: Array) -> Wide:
    # The weight comes last. In x[j], its rounding would be the same in every sum, and add up.
    t = wide.term(x, y)
    return t if weights is None else Wide(t.mantissa * weights.of(j, i), t.exponent)


def _added(total: Wide, terms: list[Wide]) -> Wide:
    """Adds terms to a total, which it leaves untidy."""
    top = functools.reduce(lax.max, (t.exponent for t in (total, *terms)))
    parts = (wide.scaled(t.mantissa, t.exponent - top) for t in (total, *terms))
    return Wide(functools.reduce(lax.add, parts), top)


def add_middle_product(
    total: Wide,
    x: Wide,
    y: Wide,
    plan: Plan,
    weights: Weights | None = None,
    at: tuple[Array | int, Array | int] = (0, 0),
) -> Wide:
    """Adds the middle of x y to an untidy total: y has len(x) - 1 more terms than that.

    `at` has the lag of x's first term and the index of the total's first, for the weights.
    """
    terms, count = x.shape[-1], total.shape[-1]
    span = math.gcd(terms, 2 * plan.sums.span) if terms > 2 * plan.sums.span else terms
    k = at[1] + lax.iota(np.int32, count)

    def step(group: Array | int, total: Wide) -> Wide:
        first = group * span
        a = each(lambda v: take(v, first, span), x)
        b = each(lambda v: take(v, terms - span - first, count + span - 1), y)
        lags = (jnp.asarray(at[0] + first + j, np.int32) for j in range(span))
        return _added(
            total,
            [
                _term(a[..., j : j + 1], b[..., span - 1 - j :][..., :count], weights, lag, k - lag)
                for j, lag in enumerate(lags)
            ],
        )

    return loop(0, terms // span, step, total)


def forward_substitution(
    taps: Wide, past: Wide, rhs: Wide, weights: Weights | None, first: Array | int, plan: Plan
) -> Wide:
    """Solves taps[0] y[k] = rhs[k] + the sum of taps[j] y[k - j], for k from `first` on.

    With weights, the left side is k times that. `past` has the last terms before, one for each tap.
    """
    lags = taps.shape[-1] - 1
    span = lags if lags <= _GROUP or not plan.device.cheap_loops else _GROUP
    depth = round_up(lags, span)
    lead = taps[..., 0]
    # The batch goes on the minor axes, and y overwrites rhs in place.
    taps = each(lambda v: jnp.moveaxis(window(v, 1, depth), -1, 0), taps)
    past = each(lambda v: window(v, v.shape[-1] - depth, depth), past)
    y = each(lambda a, b: jnp.moveaxis(jnp.concatenate([a, b], -1), -1, 0), past, rhs)

    def step(place: Array, y: Wide) -> Wide:
        k = (first + place).astype(np.int32)

        def history(group: Array | int, total: Wide) -> Wide:
            start = depth - (group + 1) * span  # The newest come last, to shorten the chain.
            a = each(lambda v: take(v, start, span, 0), taps)
            b = each(lambda v: take(v, place + group * span, span, 0), y)
            lag = jnp.asarray(start + span, np.int32)
            if plan.device.cheap_loops:
                pairs = ((a[span - 1 - j], b[j], lag - j) for j in range(span))
                return _added(total, [_term(u, v, weights, j, k - j) for u, v, j in pairs])
            j = lag - lax.broadcasted_iota(np.int32, b.shape, 0)
            return _added(total, [wide.summed(_term(a[::-1], b, weights, j, k - j), [0])])

        total = loop(0, depth // span, history, each(lambda v: entry(v, place + depth), y))
        factor = 1 if weights is None else jnp.maximum(k, 1).astype(lead.dtype)
        exponent = total.exponent - lead.exponent + wide.BIAS
        value = wide.tidied(divided(total.mantissa, lead.mantissa * factor, plan), exponent)
        return each(lambda v, new: put(v, new[None], place + depth, 0), y, value)

    y = loop(jnp.zeros((), int), rhs.shape[-1], step, y)
    return each(lambda v: jnp.moveaxis(v[depth:], 0, -1), y)

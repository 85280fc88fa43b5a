"""Random chains of ops, with their derivatives, against mpmath: no wrong number, and no false NaN.

The chains run outside `jit`, so each op compiles once and serves them all. The reference carries
three times as many terms as the library, and so has the true value of a coefficient that the
library's terms do not determine.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
from absl.testing import absltest, parameterized

import jaxseries as js
from tests import reference as ref
from tests.ops.exact import FUNCTIONS
from tests.sampling import by_scope, draw, generator, sampled

N, LONG = 12, 36
SLACK = 1000  # An error may be this many times what rounding after each op leads to.
NEGLIGIBLE = 1e-14  # A coefficient that unknown terms move by less than this must be finite.
STEP = mp.mpf(10) ** -30  # Of the reference's differences.


class Link(NamedTuple):
    """An op on a series x, the parameter t and a number c from -1 to 1, and its exact form."""

    call: Callable
    exact: Callable
    positive: bool = False  # The constant term of x must be.
    estimates: bool = False  # It may keep a coefficient that unknown terms move by 1e-8.
    cancels: bool = False  # It multiplies x by z and cancels that zero, which costs the last term.


def polynomial(*terms):
    """Returns a series that stores all its terms, so that each op has one program."""
    return js.Series(jnp.zeros(N).at[: len(terms)].set(jnp.array(terms)))


def times_z(x):
    return polynomial(0.0, 1.0) * x


def scaled(x, factor):
    return [factor * v for v in x]


def function(name, positive=False):
    return Link(
        lambda x, t, c: getattr(js, name)(x),
        lambda x, t, c: FUNCTIONS[name].exact(x, LONG),
        positive,
    )


def exactly(name, *xs):
    return FUNCTIONS[name].exact(*(ref.pad(x, LONG) for x in xs), LONG)


def power(x, p):
    return ref.power(x, p, LONG, x[0] ** p)


LINKS = {
    "add": Link(lambda x, t, c: x + polynomial(c, t), lambda x, t, c: exactly("add", x, [c, t])),
    "scale": Link(lambda x, t, c: x * (t * c), lambda x, t, c: scaled(x, t * c)),
    "mul": Link(
        lambda x, t, c: x * polynomial(1.0, c, t), lambda x, t, c: ref.mul(x, [1, c, t], LONG)
    ),
    "div": Link(
        lambda x, t, c: polynomial(t, c) / x, lambda x, t, c: ref.div([t, c], x, LONG), True
    ),
    "cancel": Link(
        lambda x, t, c: js.expm1(times_z(x)) / (t * polynomial(0.0, 1.0, c)),
        lambda x, t, c: ref.div(exactly("expm1", [0, *x])[1:], [t, t * c], LONG),
        cancels=True,
    ),
    "cancel in the divisor": Link(
        lambda x, t, c: polynomial(0.0, t) / js.sin(times_z(x)),
        lambda x, t, c: ref.div([t], exactly("sin", [0, *x])[1:], LONG),
        positive=True,
        cancels=True,
    ),
    "root of zeros": Link(
        lambda x, t, c: js.sqrt(times_z(times_z(x))) + t,
        lambda x, t, c: [t, *power(x, 0.5)[:-1]],
        positive=True,
        cancels=True,
    ),
    "pow": Link(lambda x, t, c: x ** (3 * t * c), lambda x, t, c: power(x, 3 * t * c), True),
    "whole power": Link(
        lambda x, t, c: x**5,
        lambda x, t, c: functools.reduce(lambda y, _: ref.mul(y, x, LONG), range(4), x),
    ),
    "series power": Link(
        lambda x, t, c: x ** polynomial(t, c),
        lambda x, t, c: exactly("pow/series", x, [t, c]),
        True,
    ),
    "compose": Link(
        lambda x, t, c: x(t * polynomial(0.0, 1.0, c)),
        lambda x, t, c: ref.compose(x, [0, t, t * c], LONG),
    ),
    "recenter": Link(
        lambda x, t, c: js.recenter(x, t * c**3 / 100),
        lambda x, t, c: ref.compose(x, [t * c**3 / 100, 1], LONG),
        estimates=True,
    ),
    "rescale": Link(
        lambda x, t, c: js.rescale(x, t * c),
        lambda x, t, c: [v * (t * c) ** k for k, v in enumerate(x)],
    ),
    "revert": Link(
        lambda x, t, c: js.revert(times_z(x)) + t,
        lambda x, t, c: [t, *ref.revert([0, *x], 2 * N)[1:], *[0] * (LONG - 2 * N)],
        True,
    ),
    **{name: function(name, positive=True) for name in ("log", "sqrt", "rsqrt", "inv")},
    **{name: function(name) for name in ("exp", "sin", "tanh", "sinh", "arctan", "log1p_exp")},
}


def start(t, rate, n):
    """Returns the terms of the first series, which has a tail."""
    return [t + 0.5, *(t * rate**k / k for k in range(1, n))]


class Chain:
    """Draws a chain that stays in its ops' domains, and knows its exact results."""

    def __init__(self, rng, names):
        self.rng, self.t, self.rate = rng, rng.uniform(0.5, 1), rng.uniform(-0.8, 0.8)
        self.links, x = [], start(mp.mpf(self.t), mp.mpf(self.rate), LONG)
        # How many coefficients the library's terms determine, of the value and of its derivative.
        self.determined = self.differentiable = N
        for name in rng.choice(names, 5):
            link, c = LINKS[name], rng.uniform(0.2, 1) * rng.choice([-1, 1])
            if link.positive and x[0] < 0.2:
                continue
            y = link.exact(x, mp.mpf(self.t), mp.mpf(c))
            # A recentred series must converge well at its new centre, for the reference's sake.
            if abs(y[0]) > 4 or any(abs(v) > 100 * 4**k for k, v in enumerate(y)):
                continue
            self.links.append((str(name), float(c)))
            self.determined = self.count(link, x, y, c, self.determined)
            self.differentiable = self.count(link, x, y, c, self.differentiable)
            self.differentiable = max(self.differentiable - 2 * link.estimates, 0)
            x = y

    def count(self, link, x, y, c, known):
        """Returns how many terms of y stay as they are if those of x from `known` on change."""
        known -= 3 * (link.estimates and known < N)  # It leaves out the last terms before a NaN.
        if known <= 0:
            return 0
        sizes = [max(abs(v) for v in x[max(k - 2, 0) : k + 1]) for k in range(LONG)]
        other = [*x[:known], *(s * self.rng.uniform(2, 3) for s in sizes[known:])]
        moved = link.exact(other, mp.mpf(self.t), mp.mpf(c))
        same = [abs(a - b) <= NEGLIGIBLE * abs(b) for a, b in zip(moved, y, strict=True)]
        return min([*same, False].index(False), known - link.cancels)

    def run(self, t, wide):
        x = js.Series(jnp.stack(start(t, self.rate, N)))
        x = js.wide(x) if wide else x
        for name, c in self.links:
            x = LINKS[name].call(x, t, c)
        return x.coeffs

    def exact(self, seed=None):
        """Returns the value and the derivative. With a seed, each op's result is off by a bit."""

        def at(t):
            rng, x = np.random.default_rng(seed), start(t, mp.mpf(self.rate), LONG)

            def rounded(x, size):
                # The error changes with t, since the derivative has rounding errors of its own.
                errors = rng.normal(size=(len(x), 2)) * size * (seed is not None)
                pairs = zip(x, errors, strict=True)
                return [v * (1 + STEP * (a + b * (t - self.t))) for v, (a, b) in pairs]

            for name, c in self.links:
                x = LINKS[name].exact(rounded(x, 1), t, mp.mpf(c))
                x = rounded(x, 1e6 if LINKS[name].estimates else 1)
            return np.array(x[:N])

        value = at(mp.mpf(self.t))
        return np.array([value, (at(self.t + STEP**2) - value) / STEP**2])


class ChainTest(parameterized.TestCase):
    def check(self, chain, wide):
        f, t = functools.partial(chain.run, wide=wide), jnp.float64(chain.t)
        value, forward = jax.jvp(f, (t,), (jnp.ones_like(t),))
        (reverse,) = jax.vmap(jax.vjp(f, t)[1])(jnp.eye(N))
        exact = chain.exact()
        spread = np.max([abs(chain.exact(seed) - exact) for seed in range(2)], 0) / STEP
        bounds = SLACK * np.finfo(float).eps * (spread + abs(exact)).astype(float)
        for what, order, actual, finite in (
            ("value", 0, f(t), chain.determined),
            ("value under a derivative", 0, value, chain.determined),
            ("forward derivative", 1, forward, chain.differentiable),
            ("reverse derivative", 1, reverse, chain.differentiable),
        ):
            expected = exact[order].astype(float)
            message = (
                f"The {what} of {chain.links} at {chain.t}, {chain.rate}: {actual}, {expected}"
            )
            self.assertTrue(np.isfinite(actual[:finite]).all(), f"A false NaN. {message}")
            self.assertFalse((abs(actual - expected) > bounds[order]).any(), f"Wrong. {message}")

    @sampled({"plain": False, "wide": True}, quick=0, always=["plain"])
    def test_right_or_nan_and_nan_only_where_undetermined(self, wide):
        counts = {"quick": 0, "ci": 0} if wide else {"quick": 0, "ci": 4}
        always = ["scale", "cancel"] + ([] if wide else by_scope(quick=[], ci=["recenter"]))
        names, rng = draw(list(LINKS), f"links {wide}", **counts, always=always), generator(wide)
        with mp.workdps(120):
            for _ in range(by_scope(quick=5, ci=5 if wide else 30, everything=500)):
                self.check(Chain(rng, names), wide)


if __name__ == "__main__":
    absltest.main()

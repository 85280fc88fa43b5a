"""Loops that converge, custom rules, and functions that an equation defines."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest
from jax import lax
from jax.experimental import checkify
from jax.experimental.ode import odeint

import jaxseries as js
from jaxseries import testing
from tests.sampling import sampled, slow

KEPLER = [1, 0.841471, 0.454649, -0.052264, -0.403817]
LOG = [math.log(2), 1 / 2, -1 / 8]
EXP = np.array([1 / math.factorial(k) for k in range(30)])


def coefficients(f, x, n):
    return jax.jit(lambda x: js.taylor_coefficients(f, x, n))(x)


def step(e, y):
    return 1 + e * jnp.sin(y)


def by_residual(e, tolerance=1e-12):
    return lax.while_loop(lambda y: abs(y - step(e, y)) > tolerance, lambda y: step(e, y), 1.0)


def by_flag(e):
    def body(state):
        return step(e, state[0]), jnp.allclose(step(e, state[0]), state[0]), state[2] + 1

    return lax.while_loop(lambda s: ~s[1] & (s[2] < 50), body, (1.0, False, 0))[0]


def until_equal(e):
    return lax.while_loop(lambda s: s[0] != s[1], lambda s: (step(e, s[0]), s[0]), (1.0, 0.0))[0]


def by_newton(e):
    def body(state):
        change = (state[0] - step(e, state[0])) / (1 - e * jnp.cos(state[0]))
        return state[0] - change, abs(change)

    return lax.while_loop(lambda s: s[1] > 1e-4, body, (1.0, jnp.inf))[0]


def bisect(f, tolerance=1e-15):
    def body(ends):
        middle = (ends[0] + ends[1]) / 2
        return jnp.where(f(middle) < 0, middle, ends[0]), jnp.where(f(middle) < 0, ends[1], middle)

    return lax.while_loop(lambda ends: ends[1] - ends[0] > tolerance, body, (0.0, 2.0))[1]


def by_custom_root(e):
    return lax.custom_root(
        lambda y: y - step(e, y), 1.0, lambda f, _: bisect(f), lambda g, y: y / g(1.0)
    )


def halved(x, threshold):
    return lax.while_loop(lambda y: abs(y) > threshold, lambda y: y / 2, x)


def log_by_roots(x, scale):
    """Takes roots until x is near 1. An integer `scale` counts them, and a float one doubles."""
    counts = isinstance(scale, int)
    y, scale = lax.while_loop(
        lambda s: abs(s[0] - 1) > 1e-3,
        lambda s: (jnp.sqrt(s[0]), s[1] + 1 if counts else 2 * s[1]),
        (x, scale),
    )
    return jnp.log(y) * (2.0**scale if counts else scale)


def with_vjp(body, slope):
    f = jax.custom_vjp(body)
    f.defvjp(lambda x: (f(x), x), lambda x, ct: (slope(x, ct),))
    return f


def own_exp(x):
    """A function of JAX's itself would be trusted, and not checked."""
    return jnp.exp(x)


def tabled_exp(x):
    return jnp.exp(jnp.round(64 * x) / 64)


def by_a_loop(x, ct):
    """Pulls a cotangent back through exp, to an absolute tolerance."""
    goal = ct * jnp.exp(x)
    return lax.while_loop(lambda y: abs(y - goal) > 1e-3, lambda y: (y + goal) / 2, 0 * goal)


class LoopTest(testing.TestCase):
    @sampled(
        [
            by_residual,
            by_flag,
            until_equal,
            by_newton,
            by_custom_root,
            lambda e: jax.vmap(by_residual)(e + jnp.array([0, 0.5]))[0],
        ],
        quick=0,
        always=[0, 4],
    )
    def test_keplers_equation(self, f):
        self.assert_close(coefficients(f, 0.0, 5), KEPLER, atol=1e-6)

    @slow
    def test_a_loop_and_custom_root_agree_at_order_60(self):
        loop, root = coefficients(lambda e: (by_residual(e), by_custom_root(e)), 0.1, 60)
        np.testing.assert_allclose(loop, root, 1e-8)

    @slow
    def test_custom_root_under_vmap(self):
        y = coefficients(jax.vmap(by_custom_root), np.array([0.0, 0.1]), 40)
        self.assert_close(y[0, :5], KEPLER, atol=1e-6)

    @slow
    def test_gradient_of_custom_root(self):
        slope = jax.jit(jax.jacrev(lambda e: js.taylor_coefficients(by_custom_root, e, 4)))(0.0)
        self.assert_close(slope, np.arange(1, 5) * KEPLER[1:], atol=1e-5)

    def test_a_sum_that_stops_at_a_small_term(self):
        def exp(x):
            def body(state):
                total, term, k = state
                return total + term * x / k, term * x / k, k + 1

            return lax.while_loop(lambda s: abs(s[1]) > 1e-17, body, (1.0, 1.0, 1.0))[0]

        np.testing.assert_allclose(coefficients(exp, 0.0, 30), EXP, 1e-14)

    def test_counts_and_thresholds_are_left_as_they_are(self):
        def f(t):
            counted = lax.while_loop(
                lambda s: (s[0] < 5) & (s[1] < 3), lambda s: (s[0] / 2, s[1] + 1), (t, 0)
            )
            return counted[0], lax.while_loop(lambda y: abs(y) > 0.5, lambda y: y / 2, 3 + t)

        self.assert_close(coefficients(f, 0.0, 3), ([0, 1 / 8, 0], [3 / 8, 1 / 8, 0]))

    @sampled(
        {
            "a count that is used": (functools.partial(log_by_roots, scale=0), 2.0, LOG),
            "a count in disguise": (functools.partial(log_by_roots, scale=1.0), 2.0, LOG),
            "a small threshold": (lambda t: halved(t, 1e-9) * 2**30, 1.0, [1, 1, 0]),
            "a value that is small already": (lambda t: halved(t, 0.01), 0.0, [0, 1, 0]),
            "a threshold near a fixed point": (
                lambda t: lax.while_loop(lambda y: y < 0.99 * t, lambda y: (y + t) / 2, 0.0),
                1.0,
                [127 / 128, 127 / 128, 0],
            ),
            "a large tolerance": (
                lambda t: lax.while_loop(
                    lambda y: abs(y * y - 1e12 * t) > 1, lambda y: (y + 1e12 * t / y) / 2, 1e6
                ),
                1.0,
                [1e6, 5e5, -1.25e5],
            ),
        },
        quick=0,
    )
    def test_a_loop_is_judged_by_what_it_does(self, f, x0, exact):
        self.assert_close(coefficients(f, x0, 3), np.array(exact, float), rtol=1e-9, atol=1e-15)

    @slow
    def test_an_adaptive_integrator_is_left_as_it_is(self):
        def f(rate):
            return odeint(lambda y, _: rate * y, 1.0, jnp.arange(2.0))[1]

        self.assert_close(coefficients(f, 1.0, 3), np.e * EXP[:3], rtol=1e-5)

    def test_bisection_points_to_custom_root(self):
        with self.assertRaisesRegex(NotImplementedError, "custom_root"):
            js.taylor_coefficients(lambda e: bisect(lambda y: y - step(e, y)), 0.0, 3)

        def terms(tolerance):
            return js.taylor_coefficients(
                lambda e: bisect(lambda y: y - step(e, y), tolerance), 0.0, 3
            )

        error, y = jax.jit(checkify.checkify(terms))(1e-9)
        self.assertTrue(np.isnan(y[1:]).all())
        self.assertIn("custom_root", error.get())


class RuleTest(testing.TestCase):
    @sampled(
        {
            "an exact body": (own_exp, lambda x, ct: ct * jnp.exp(x), EXP[:4]),
            "clipping": (lambda x: x, lambda x, ct: jnp.clip(ct, -0.1, 0.1), [0, 1, 0, 0]),
            "reversal": (lambda x: x, lambda x, ct: -ct, [0, 1, 0, 0]),
            "a table": (
                lambda x: jnp.cos(jnp.round(64 * x) / 64),
                lambda x, ct: -ct * jnp.sin(x),
                [1, 0, np.nan, np.nan],
            ),
            "an exact body that clips": (
                own_exp,
                lambda x, ct: jnp.clip(ct * jnp.exp(x), -0.1, 0.1),
                EXP[:4],
            ),
            "an exact body with a loop for its rule": (own_exp, by_a_loop, EXP[:4]),
            "a table that clips": (
                tabled_exp,
                lambda x, ct: jnp.clip(ct * jnp.exp(x), -0.1, 0.1),
                [1, np.nan, np.nan, np.nan],
            ),
            "a table with a loop for its rule": (tabled_exp, by_a_loop, [1, *[np.nan] * 3]),
            "a short polynomial": (
                lambda x: 1 + x + x * x / 2,
                lambda x, ct: ct * jnp.exp(x),
                [1, 1, 0.5, np.nan],
            ),
        },
        quick=1,
    )
    def test_a_custom_vjp_is_checked_against_its_body(self, body, slope, exact):
        np.testing.assert_allclose(coefficients(with_vjp(body, slope), 0.0, 4), exact, 1e-14)

    @slow
    def test_a_rule_that_clips_is_checked_in_a_solver_beside_a_constant(self):
        def solution(body):
            f = jax.custom_vjp(lambda rates, x: rates.sum() * body(x))
            f.defvjp(
                lambda rates, x: (f(rates, x), x),
                lambda x, ct: (None, jnp.clip(ct * jnp.exp(x), -0.1, 0.1)),
            )
            return js.ode(lambda x, t: f(jnp.ones(4) / 4, x), np.zeros(3), 4)[0]

        self.assert_close(solution(own_exp), [0, 1, 1 / 2, 1 / 3])
        np.testing.assert_array_equal(solution(tabled_exp), [0, 1, np.nan, np.nan])

    @slow
    def test_a_custom_jvp_with_a_wrong_slope_is_reported(self):
        f = jax.custom_jvp(lambda x: x * x)
        f.defjvps(lambda t, y, x: t * x)
        error, y = checkify.checkify(lambda x: js.taylor_coefficients(f, x, 3))(1.0)
        np.testing.assert_array_equal(y, [1, np.nan, np.nan])
        self.assertIn("disagrees with its body", error.get())

    @sampled(
        {
            "a counted loop": lambda e: lax.fori_loop(0, 30, lambda _, y: 1 + e * y, 1 + 0 * e),
            "a loop that starts at its limit": lambda e: lax.while_loop(
                lambda y: abs(y - 1 - e * y) > 1e-9, lambda y: 1 + e * y, 1 - e
            ),
        },
        quick=0,
        ci=1,
    )
    def test_a_custom_jvp_is_checked_against_a_loop(self, body):
        """Each body is 1 / (1 - e), whose slope is its square."""

        def terms(factor):
            f = jax.custom_jvp(body)
            f.defjvps(lambda t, y, e: factor * t * y * y)
            return js.taylor_coefficients(f, 0.0, 3)

        self.assert_close(terms(1), [1, 1, 1])
        np.testing.assert_array_equal(terms(-1), [1, np.nan, np.nan])

    @slow
    def test_the_rule_is_the_meaning(self):
        exp = jax.custom_jvp(lambda x: 1 + x + x * x / 2)
        exp.defjvps(lambda t, y, x: t * y)
        with jax.checking_leaks():
            self.assert_close(coefficients(jax.vmap(exp), np.zeros(1), 30)[0], EXP)

    @slow
    def test_rules_that_call_each_other(self):
        sin, cos = jax.custom_jvp(lambda x: x), jax.custom_jvp(lambda x: 1 + 0 * x)
        sin.defjvps(lambda t, y, x: t * cos(x))
        cos.defjvps(lambda t, y, x: -t * sin(x))
        self.assert_close(coefficients(sin, 0.0, 30), EXP * np.resize([0, 1, 0, -1], 30))

    @slow
    def test_a_matvec_that_is_not_linear_in_its_parameter(self):
        def f(t):
            return jax.scipy.sparse.linalg.cg(lambda v: jnp.exp(-t) * v, jnp.ones(2), tol=1e-14)[0]

        self.assert_close(coefficients(f, 0.0, 6), np.tile(EXP[:6], (2, 1)))


if __name__ == "__main__":
    absltest.main()

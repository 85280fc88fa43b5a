"""Derivatives are right beside a term that underflows, and a gradient at such a term is NaN."""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
from absl.testing import absltest
from jax.experimental import checkify
from scipy import stats

import jaxseries as js
from jaxseries import Series, testing
from tests import reference
from tests.ops.exact import FUNCTIONS
from tests.sampling import sampled, slow

N = 12
# In float32, each function of a + b z has terms that fit, although the first of its slope does not.
FAINT_SLOPES = {
    "exp": ("exp", -110, 1e5),
    "erf": ("erf", 10.9, -1e5),
    "tanh": ("tanh", 56, -5e4),
    "tanh below 0": ("tanh", -56, 5e4),
    "log1p_exp": ("log1p_exp", -110, 1e5),
    "log1p_exp above 0": ("log1p_exp", 110, -1e5),
    "arctan": ("arctan", 1e21, 1e21),
    "arcsinh": ("arcsinh", 1e24, 1),
    "sqrt": ("sqrt", 1e30, 1e4),
    "rsqrt": ("rsqrt", 1e28, 1e28),
    "a negative power": ("pow/negative", -1e11, 1e11),
}


def line(a, b, n=N):
    return Series(jnp.stack([a, b]).astype(np.float32), n)


def poisson(rate, n=41):
    return js.exp(line(-rate, rate, n))


class BesideAnUnderflowTest(testing.TestCase):
    @sampled(FAINT_SLOPES, quick=1)
    def test_the_derivative_of_each_log(self, name, a, b):
        call, _, exact = FUNCTIONS[name]

        def logs(t):
            return call(line(a + t * a, b + 2 * t * b)).slog()[1]

        with mp.workprec(2000):
            step = mp.mpf(2) ** -600
            y, moved = (
                exact(reference.pad([a * (1 + t), b * (1 + 2 * t)], N), N)
                for t in (mp.mpf(0), step)
            )
            expected = np.array([float((v / u - 1) / step) for u, v in zip(y, moved, strict=True)])
            held = np.array([abs(u) > 1e-35 for u in y])
        held &= abs(expected) > 1e-3
        self.assertTrue(held.any())
        for found in jax.jit(lambda t: (jax.jacfwd(logs)(t), jax.jacrev(logs)(t)))(np.float32(0)):
            np.testing.assert_allclose(found[held], expected[held], rtol=2e-4)

    @slow
    def test_the_second_derivatives_of_a_power_of_a_large_base(self):
        def f(v):
            return js.pow(line(v[0] * 1e12, 1, 2), v[1]).log_coefficient(0)

        hessian = jax.jit(jax.hessian(f))(np.float32([1, -2.5]))
        np.testing.assert_allclose(hessian, [[2.5, 1], [1, 0]], atol=1e-3)

    def test_the_higher_derivatives_of_the_log_of_a_tiny_coefficient(self):
        def f(a):
            return (a * Series([1e-300, 1e300])).log_coefficient([0, 1])

        third = jax.jit(jax.jacfwd(jax.hessian(f)))(1.0)
        np.testing.assert_allclose(third, [2, 2])


class AtAnUnderflowTest(testing.TestCase):
    @sampled(
        {
            "in the first terms": lambda a: poisson(100 * a).log_coefficient(2),
            "in every term": lambda a: poisson(1000 * a).log_coefficient(2),
            "of a power": lambda a: (line(a / 2, 0.5) ** 1000).log_coefficient(2),
            "an overflow": lambda a: js.inv(line(a, -1e10)).log_coefficient(4),
            "in slog": lambda a: poisson(100 * a).slog()[1][2],
        },
        quick=1,
    )
    def test_the_gradient_of_the_log_is_nan(self, f):
        value, gradient = jax.jit(jax.value_and_grad(f))(np.float32(1))
        self.assertTrue(np.isinf(value))
        self.assertTrue(np.isnan(gradient))

    def test_checkify_names_the_cause(self):
        read = checkify.checkify(lambda x: Series(x).log_coefficient(1))
        self.assertIn("js.wide", read(np.float32([1e-30, 0, 1]))[0].get())
        self.assertIsNone(read(np.float32([1, 0, 1]))[0].get())

    @slow
    def test_it_spoils_no_mixture_that_gives_it_no_weight(self):
        def mixture(a):
            logs = poisson(2 * a).log_coefficient(2)
            for rate in (100, 1000):
                logs = jnp.logaddexp(logs, poisson(a * rate).log_coefficient(2))
            return logs

        def derivatives(a):
            slope = jax.grad(mixture)
            return mixture(a), jax.jacfwd(mixture)(a), slope(a), jax.jacfwd(slope)(a)

        found = jax.jit(derivatives)(np.float32(2))
        np.testing.assert_allclose(found, [stats.poisson.logpmf(2, 4), -1, -1, -0.5], rtol=1e-5)

    @slow
    def test_a_quotient_that_is_exactly_zero_is_no_underflow(self):
        def last(a):
            z = Series.variable(4)
            return js.exp(z)(a * z / (1 - z)).coefficient(3)

        self.assert_close(jax.jit(jax.grad(last))(0.0), 1)

    def test_slog_of_a_nan_has_no_derivative(self):
        def logs(a):
            return (a * Series([1.0, np.nan])).slog()[1]

        for mode in (jax.jacfwd, jax.jacrev):
            np.testing.assert_array_equal(jax.jit(mode(logs))(2.0), [0.5, np.nan])


if __name__ == "__main__":
    absltest.main()

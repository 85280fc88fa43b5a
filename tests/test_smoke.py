"""One short pass through every part of the library, against closed forms.

CI runs this file again on other versions of JAX, and with JAX's upgrade flags on. So it avoids
the derivative of a `lax.scan`, which JAX itself lacks under those flags.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest
from jax.experimental import checkify
from scipy import special, stats

import jaxseries as js
from benchmarks.rule_catalog import with_vjp
from jaxseries import autograd, testing
from tests.sampling import slow


@slow
class SmokeTest(testing.TestCase):
    def test_a_chain_of_ops_in_every_mode(self):
        def f(a):  # The series is (1 - a z)^-1.5, and this term 35/16 a^3.
            x = 1 - a * js.Series.variable(6)
            return (js.exp(js.log(x) / 2) / (x * x)).coefficient(3)

        def modes(a):
            return f(a), jax.grad(jax.checkpoint(f))(a), jax.jacfwd(f)(a), jax.hessian(f)(a)

        a = np.array([0.5, -2])
        expected = tuple(35 / 16 * v for v in (a**3, 3 * a**2, 3 * a**2, 6 * a))
        self.assert_close(jax.jit(jax.vmap(modes))(a), expected)

    def test_each_term_of_a_long_product_and_quotient(self):
        k = np.arange(10_000)
        x = 0.97**k
        square = js.mul(x, x)
        self.assert_close(square, (k + 1) * x, rtol=1e-9, atol=0)
        self.assert_close(js.div(square, np.ones(len(k)))[:20], np.diff(square[:20], prepend=0))

    def test_a_law_whose_first_term_underflows(self):
        exact = stats.poisson.pmf(np.arange(2000), 1000)
        self.assert_close(js.exp([-1000, 1000], n=2000), exact, rtol=1e-10, atol=1e-280)

    def test_composition_and_reversion(self):
        catalan = [0, *(math.comb(2 * k, k) / (k + 1) for k in range(19))]
        self.assert_close(js.revert([0, 1, -1], n=20), catalan)

    def test_a_wide_series_and_its_gradient(self):
        def f(rate):
            return js.exp(rate * (js.wide(js.Series.variable(6)) - 1)).log_coefficient(5)

        expected = stats.poisson.logpmf(5, 2000), 5 / 2000 - 1
        self.assert_close(jax.jit(jax.value_and_grad(f))(2000.0), expected)

    def test_a_long_chain_of_wide_arithmetic_finishes(self):
        def geometric_sum(x):
            total = x
            for _ in range(30):
                total = total * x * x + x
            return total

        def as_ops_and_as_one_function(x):
            return geometric_sum(x).to_array(), js.taylor(geometric_sum, x).to_array()

        x = 0.9 + 0.1j
        found = jax.jit(as_ops_and_as_one_function)(js.wide(js.Series([x])))
        self.assert_close(found, ([x * (1 - x**62) / (1 - x**2)],) * 2)

    def test_checkify_names_a_cause(self):
        error, _ = jax.jit(checkify.checkify(jax.grad(lambda x: js.log(x).sum())))(-np.ones(3))
        self.assertIn("jaxseries.log", error.get())

    def test_taylor_mode_knows_the_functions_of_jax(self):
        def f(t):
            looped = jax.lax.fori_loop(0, 3, lambda _, y: y * (1 + t), 1.0)
            return looped, jax.nn.softplus(t), jnp.sinc(t / np.pi), jax.scipy.special.i0(2 * t)

        expected = (
            [1, 3, 3, 1, 0],
            [math.log(2), 1 / 2, 1 / 8, 0, -1 / 192],
            [1, 0, -1 / 6, 0, 1 / 120],
            [1, 0, 1, 0, 1 / 4],
        )
        actual = jax.jit(lambda t: js.taylor_coefficients(f, t, 5))(0.0)
        self.assert_close(actual, expected, atol=1e-15)

    def test_the_solvers_and_their_gradients(self):
        def both(a):
            trees = js.root(lambda y, z: y - a * z * jnp.exp(y), 0.0, 6)
            return trees, js.ode(lambda x, t: a * x, 1.0, 6)

        k = np.arange(6.0)
        exact = np.append(0, k[1:] ** (k[1:] - 1)) / special.factorial(k), 1 / special.factorial(k)
        found = jax.jit(lambda a: (both(a), jax.jacrev(both)(a)))(1.0)
        self.assert_close(found, (exact, tuple(k * y for y in exact)))

    def test_autograd(self):
        def f(x):
            return js.tensor.norm2(autograd.tap("square", js.sqr(x)))

        x = jnp.array([1.0, 2])
        self.assert_close(autograd.tapped_grad(f)(x), (17, {"square": [2, 8]}))
        self.assert_close(autograd.backward(f, autograd.Variable(x))[1][0].grad, [36, 16])
        names = [node.name for node in autograd.graph(lambda x: js.exp(x), x).nodes]
        self.assertEqual(names, ["args[0]", "exp"])

    def test_the_gradient_checker(self):
        x = np.linspace(0.1, 1, 4)
        self.assert_gradients(with_vjp(jnp.sin, lambda g, x: g * jnp.cos(x)), x)
        with self.assertRaisesRegex(AssertionError, "ratio of 1.001"):
            self.assert_gradients(with_vjp(jnp.sin, lambda g, x: 1.001 * g * jnp.cos(x)), x)


if __name__ == "__main__":
    absltest.main()

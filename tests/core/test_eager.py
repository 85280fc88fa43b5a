"""Outside `jit`, new lengths and new numbers reuse programs, and give the same results."""

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest
from scipy import special, stats

import jaxseries as js
from jaxseries import testing
from jaxseries._core import eager
from tests.op_table import OPS, SERIES_OPS, with_gradient
from tests.sampling import sampled


class LengthTest(testing.TestCase):
    def test_rounding_adds_at_most_a_quarter_to_quadratic_work(self):
        n = np.arange(1, 2**14)
        rounded = np.array([eager.rounded(int(k)) for k in n])
        self.assertTrue((rounded >= n).all())
        self.assertLessEqual(((rounded / n) ** 2).max(), 1.25)
        self.assertLen(set(rounded[n > 2**13]), 9)

    def test_nearby_lengths_compile_nothing(self):
        js.exp([-3.0, 3.0], n=1000)
        with self.assert_no_recompiles():
            laws = {n: js.exp([-3.0, 3.0], n=n) for n in range(961, 1025)}
        for n, law in laws.items():
            self.assertIsInstance(law, jax.Array)
            self.assert_close(law, stats.poisson.pmf(np.arange(n), 3), rtol=1e-11, atol=1e-290)

    def test_nor_do_they_in_a_series_expression(self):
        def f(n):
            return ((1 + js.Series(np.ones(n))) * js.Series([1.0, -1], n) - 0.5).to_array()

        f(97)
        with self.assert_no_recompiles():
            y = f(103)
        self.assert_close(y, np.pad([1.5, -1], (0, 101)))

    @sampled(SERIES_OPS, quick=0, ci=8, always=["derivative", "high", "evaluate"])
    def test_padding_changes_no_result(self, op):
        # Shifted, log1p_exp has a singularity at |z| < 1, and so huge terms.
        args = [a / 50 if op is OPS["log1p_exp/shifted"] else a for a in op.arguments(n=73)]
        f = with_gradient(op.call)
        self.assert_close(f(*args), jax.jit(f)(*args), rtol=1e-9, atol=1e-12)

    def test_keeps_the_device_and_a_weak_type(self):
        device = jax.devices("cpu")[1]
        y = js.neg(jax.device_put(np.ones(99), device))
        self.assertEqual((y.devices(), y.committed), ({device}, True))
        self.assertFalse(js.neg(jnp.ones(99)).committed)
        self.assertEqual(js.add(jnp.full(99, 1.0), np.ones(99, np.float32)).dtype, np.float32)

    def test_padding_is_no_implicit_transfer(self):
        x = jax.device_put(np.ones(99))
        with jax.transfer_guard("disallow"):
            y = js.sqr(x)
        self.assert_close(y, np.arange(1.0, 100))

    def test_jit_keeps_the_exact_length(self):
        self.assertNotIn("104", str(jax.make_jaxpr(lambda: js.exp(np.ones(99)))()))


class NumberTest(testing.TestCase):
    def test_a_new_exponent_compiles_nothing(self):
        x, exponents = jnp.ones(2), (0.4, -1.0, 0.5, 0.0, 2.0, 7.0, -2.5)
        js.pow(x, 0.3, n=12)
        with self.assert_no_recompiles():
            powers = [js.pow(x, p, n=12) for p in exponents]
        for p, y in zip(exponents, powers, strict=True):
            self.assert_close(y, np.cumprod([1, *((p - k) / (k + 1) for k in range(11))]))

    def test_nor_does_a_new_constant(self):
        def f(a):
            return js.exp(a * js.Series([0.0, 1], 6) / (2 * a) + a) ** (1 / a)

        f(0.3)
        with self.assert_no_recompiles():
            y = f(0.7)
        self.assert_close(y.coeffs, np.e / 1.4 ** np.arange(6) / special.factorial(np.arange(6)))

    @sampled([0, 1, 2, 3, 4, 5, -1, -2, 0.5, -0.5, 3.0, 2.5], quick=2)
    def test_a_static_exponent_gives_the_same_value_and_gradient(self, p):
        x = np.array([0.7, 0.3, -0.2, 0.1])
        static = jax.jit(with_gradient(lambda x: js.pow(x, p)))
        self.assert_close(static(x), with_gradient(js.pow, 0)(x, np.float64(p)), atol=1e-14)


if __name__ == "__main__":
    absltest.main()

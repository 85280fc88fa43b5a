"""The default method gets every coefficient right, on inputs where an FFT does not."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
from absl.testing import absltest, parameterized
from scipy import special, stats

import jaxseries as js
from benchmarks import families
from jaxseries import testing
from tests import reference as ref
from tests.sampling import by_scope, sampled, slow

# The references are quadratic. Both lengths are past the one where "auto" starts to use FFTs.
N = by_scope(quick=10_000, ci=20_000, everything=2**16)
SHAPES = families.shapes(N)
every_shape = sampled(SHAPES, quick=6)


class Case(testing.TestCase):
    def assert_each_right(self, actual, exact, rtol=1e-9, least=1e-280):
        """Checks relative errors, signs and exact zeros."""
        actual, exact = np.asarray(actual), np.asarray(exact)
        large = np.abs(exact) > least
        self.assertTrue(large.any())
        self.assertLess(float(np.abs(actual[large] / exact[large] - 1).max()), rtol)
        self.assertFalse(np.any(np.sign(actual) * np.sign(exact) < 0))
        self.assertFalse(actual[exact == 0].any())


class FamiliesTest(Case):
    @every_shape
    def test_product(self, x):
        y = np.roll(x, -3)
        y[-3:] = 0
        self.assert_each_right(js.mul(x, y), ref.long_mul(x, y, N))

    @every_shape
    def test_compound_poisson(self, sizes):
        x = families.compound_poisson(sizes, 20)
        self.assert_each_right(js.exp(x), ref.long_exp(x, N))

    @parameterized.product(mean=(0.1, 500), shape=("light tail", "lognormal", "power law"))
    def test_compound_poisson_means(self, mean, shape):
        x = families.compound_poisson(SHAPES[shape], mean)
        self.assert_each_right(js.exp(x), ref.long_exp(x, N))

    @every_shape
    @slow
    def test_renewal(self, sizes):
        x = families.renewal(sizes)
        self.assert_each_right(js.inv(x), ref.long_inv(x, N))

    @sampled(["light tail", "power law", "geometric decay", "every third"], quick=0)
    def test_compound_negative_binomial(self, shape):
        x = families.renewal(SHAPES[shape])
        self.assert_each_right(js.pow(x, -3.5), ref.long_pow(x, -3.5, N))

    @sampled(["lognormal", "power law", "geometric decay", "two bumps"], quick=0)
    def test_gradient_of_the_log_of_a_tail_coefficient(self, shape):
        x = families.compound_poisson(SHAPES[shape], 20)
        law = ref.long_exp(x, N)
        k = int(np.flatnonzero(law > 1e-200)[-1])
        exact = np.pad(law[k::-1] / law[k], (0, N - 1 - k))
        gradient = jax.grad(lambda x: jnp.log(js.exp(x)[k]))(x)
        self.assert_each_right(gradient, exact, least=1e-280 / law[k])

    @slow
    def test_single_precision(self):
        for shape in ("flat", "power law", "lognormal", "bell"):
            x = SHAPES[shape].astype(np.float32)
            exact = np.convolve(x.astype(float), x.astype(float))[:N]
            self.assert_each_right(js.sqr(x), exact, 1e-4, least=1e-30)

    @slow
    def test_the_fft_method_would_fail(self):
        x = SHAPES["geometric decay"]
        with self.assertRaises(AssertionError):
            self.assert_each_right(js.mul(x, x, method="fft"), ref.long_mul(x, x, N))

    @slow
    def test_a_multiple_pole_is_as_good_as_the_recurrence(self):
        k = np.arange(N)
        denominator = np.pad([1.0, -4, 6, -4, 1], (0, N - 5))
        exact = (k + 1) * (k + 2) * (k + 3) // 6
        self.assert_each_right(js.inv(denominator), exact, 1e-15)
        self.assert_each_right(js.inv(denominator[:5], n=N), exact, 1e-15)

    @slow
    def test_a_bad_row_leaves_the_others_alone(self):
        good = families.compound_poisson(SHAPES["lognormal"], 20)
        bad = np.where(np.arange(N) == 5000, np.nan, good)
        laws = jax.jit(jax.vmap(js.exp))(np.stack([good, bad]))
        exact = ref.long_exp(good, N)
        self.assert_each_right(laws[0], exact)
        self.assert_each_right(laws[1, :5000], exact[:5000])
        self.assertTrue(np.isnan(laws[1, 5000:]).all())


class RangeTest(Case):
    @sampled([(1000.0, 2000), (8000.0, N)], quick=0, always=[0])
    def test_exp_with_a_constant_term_that_underflows(self, mean, n):
        exact = stats.poisson.pmf(np.arange(n), mean)
        law = js.exp([-mean, mean], n=n)
        self.assert_each_right(law[exact > 0], exact[exact > 0])
        k = int(mean) + 50
        slope = jax.grad(lambda m: jnp.log(js.exp(jnp.stack([-m, m]), n=n)[k]))(mean)
        self.assert_close(slope, k / mean - 1, rtol=1e-9)

    @slow
    def test_pow_with_a_constant_term_that_underflows(self):
        k = np.arange(4000)
        exact = stats.nbinom.pmf(k, 2000.5, 0.5)
        law = js.pow([2, -1], -2000.5, n=len(k))
        self.assert_each_right(law[exact > 0], exact[exact > 0])
        slope = jax.grad(lambda r: jnp.log(js.pow([2, -1], -r, n=len(k))[2100]))(2000.5)
        self.assert_close(slope, special.psi(4100.5) - special.psi(2000.5) - np.log(2), rtol=1e-9)

    @sampled([2000, N], quick=0)
    def test_overflow_leaves_earlier_coefficients_intact(self, n):
        y = js.inv(np.pad([1.0, -2], (0, n - 2)))
        self.assert_close(y[:1024], 2.0 ** np.arange(1024), rtol=1e-12)
        self.assertFalse(np.isfinite(y[1024:]).any())
        y = js.exp(np.pad([0.0, 1000], (0, n - 2)))
        exact = [float(mpmath.mpf(1000) ** k / mpmath.factorial(k)) for k in range(330)]
        self.assert_close(y[:330], exact, rtol=1e-12)
        slope = jax.grad(lambda x: js.exp(x)[100])(np.pad([0.0, 1000], (0, n - 2)))
        self.assert_close(slope[:101], exact[100::-1], rtol=1e-12)
        self.assertFalse(slope[101:].any())


if __name__ == "__main__":
    absltest.main()

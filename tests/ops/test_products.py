"""Long products."""

import functools
import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest
from jax.experimental import checkify
from scipy import stats

import jaxseries as js
from jaxseries import testing
from tests.sampling import by_scope, generator, sampled, slow


def poisson_binomial(p):
    return js.prod(jnp.stack([1 - p, p], -1), n=len(p) + 1)


class ProductTest(testing.TestCase):
    def test_tails_of_a_long_product(self):
        count = by_scope(quick=300, ci=1500, everything=10**5)
        exact = stats.binom.pmf(np.arange(count + 1), count, 0.25)
        law = np.asarray(poisson_binomial(jnp.full(count, 0.25)))
        self.assert_close(law[exact > 1e-280], exact[exact > 1e-280], rtol=1e-9)
        self.assertGreaterEqual(law.min(), 0)

    def test_gradient_where_a_probability_is_0_or_1(self):
        gradient = jax.grad(lambda p: poisson_binomial(p)[2])(jnp.array([0.0, 1.0, 0.25]))
        self.assert_close(gradient, [0.5, 0.25, 1])

    @sampled([64, 1000, 243], quick=0, ci=1, always=[0])
    def test_sorted_roots_on_a_circle(self, m):
        roots = np.exp(2j * np.pi * np.arange(m) / m)
        orders = np.stack(
            [roots, np.sort_complex(roots), np.random.default_rng(0).permutation(roots)], -1
        )
        y = js.prod(np.stack([-orders, np.ones((m, 3))], -1), n=m + 1)
        self.assert_close(y, np.tile([-1 + 0j, *[0] * (m - 1), 1], (3, 1)), atol=1e-11)

    @slow
    def test_sorted_real_factors(self):
        cosines = np.cos(np.pi * (np.arange(64) + 0.5) / 64)
        pairs = js.prod(np.stack([np.ones(64), -2 * cosines, np.ones(64)], -1), n=129)
        self.assert_close(pairs, [1, *[0] * 127, 1], atol=1e-12)
        line = js.prod(np.stack([-cosines, np.ones(64)], -1), n=65)
        chebyshev = np.polynomial.chebyshev.cheb2poly(np.eye(65)[64]) / 2**63
        self.assert_close(line[::2], chebyshev[::2], rtol=1e-12)

    @slow
    def test_real_factors_in_any_order(self):
        cosines = np.cos(np.pi * (np.arange(243) + 0.5) / 243)
        factors = np.stack([np.ones(243), -2 * cosines, np.ones(243)], -1)
        by_thirds = np.arange(243).reshape(3, 81).T.ravel()
        orders = by_thirds, np.random.default_rng(0).permutation(243)
        y = js.prod(np.stack([factors[order] for order in orders], 1), n=487)
        self.assert_close(y, np.tile([1.0, *[0] * 485, 1], (2, 1)), atol=1e-10)

    def test_tiny_and_huge_factors_in_any_order(self):
        sizes = np.array([1e-200, 1e-200, 1e200, 1e200])
        factors = sizes[:, None] * np.array([[1, 1], [1, 2], [1, 1], [1, 3]])
        orders = np.array(list(itertools.permutations(range(4))))
        y, pull_back = jax.vjp(lambda x: js.prod(x, 1, n=5), factors[orders])
        self.assert_close(y, np.tile([1.0, 7, 17, 17, 6], (24, 1)))
        # The sum of the coefficients is the product of the factors at z = 1: 2 * 3 * 2 * 4.
        slopes = 48 / factors.sum(-1, keepdims=True).repeat(2, -1)
        self.assert_close(pull_back(jnp.ones_like(y))[0] / slopes[orders], np.ones((24, 4, 2)))

    @sampled([7, 27, 729], quick=0, ci=3)
    def test_sizes_that_cancel_only_in_the_whole_product(self, count):
        rng = generator(count)
        octaves = rng.uniform(-1, 1, (30, count)) * rng.choice([1, 10, 60], (30, 1))
        # These repeat at the tree's stride, and each is too near 1 to gain a whole octave alone.
        octaves[0] = np.resize([-0.9, 0.9, 0], count)
        sizes = 2 ** (octaves - octaves.mean(-1, keepdims=True))
        factors = np.float32(np.stack([sizes, sizes * rng.uniform(0.1, 1, sizes.shape)], -1))
        exact = [
            functools.reduce(lambda y, f: np.convolve(y, f)[:5], row / row[:, :1])
            * 2 ** np.log2(row[:, 0]).sum()
            for row in factors.astype(float)
        ]
        np.testing.assert_allclose(js.prod(factors, 1, n=5), exact, rtol=1e-4)

    @slow
    def test_noise_is_nan(self):
        factors = np.float32(np.c_[np.ones(300), np.random.default_rng(0).normal(0, 0.6, (300, 3))])
        error, y = checkify.checkify(lambda x: js.prod(x, n=901))(factors)
        exact = functools.reduce(np.convolve, factors.astype(np.longdouble)).astype(float)
        finite = np.isfinite(y)
        self.assertIn("rounding noise", error.get())
        self.assertTrue(finite[:100].all())
        scale = np.maximum.accumulate(abs(exact)).clip(1e-30)
        np.testing.assert_array_less(abs(y - exact)[finite], 1e-2 * scale[finite])

    def test_memory_is_n_log_n(self):
        residuals = self.residual_bytes(poisson_binomial, jax.ShapeDtypeStruct((10**5,), float))
        self.assertLess(residuals, 8 * 10**5 * 2 * math.log2(10**5))

    def test_axes_and_no_factors(self):
        x = self.random_series(3, batch=(2, 2))
        self.assert_close(js.prod(x, 1), js.mul(x[:, 0], x[:, 1]))
        self.assert_close(js.prod(x, -2), js.prod(js.Series(x), -1).coeffs)
        self.assert_close(js.prod(np.ones((0, 3))), [1, 0, 0])


if __name__ == "__main__":
    absltest.main()

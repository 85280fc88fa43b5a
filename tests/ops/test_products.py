"""Long products."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest
from scipy import stats

import jaxseries as js
from jaxseries import testing
from tests import EXHAUSTIVE


def poisson_binomial(p):
    return js.prod(jnp.stack([1 - p, p], -1), n=len(p) + 1)


class ProductTest(testing.TestCase):
    def test_tails_of_a_long_product(self):
        count = 10**5 if EXHAUSTIVE else 1500
        exact = stats.binom.pmf(np.arange(count + 1), count, 0.25)
        law = np.asarray(poisson_binomial(jnp.full(count, 0.25)))
        self.assert_close(law[exact > 1e-280], exact[exact > 1e-280], rtol=1e-9)
        self.assertGreaterEqual(law.min(), 0)

    def test_gradient_where_a_probability_is_0_or_1(self):
        gradient = jax.grad(lambda p: poisson_binomial(p)[2])(jnp.array([0.0, 1.0, 0.25]))
        self.assert_close(gradient, [0.5, 0.25, 1])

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

"""Pade approximants."""

import mpmath
import numpy as np
from absl.testing import absltest, parameterized
from scipy import special

import jaxseries as js
from jaxseries import testing


class PadeTest(testing.TestCase):
    def test_pade_against_mpmath(self):
        x = 1 / special.factorial(np.arange(10))
        with mpmath.workdps(40):
            exact = mpmath.pade([mpmath.mpf(c) for c in x], 5, 4)
        self.assert_close(js.pade(x, 5, 4), tuple(np.array(v, float) for v in exact), rtol=1e-11)

    @parameterized.parameters(
        (np.ones(5), 2, 2),
        (0.1 ** np.arange(5), 2, 2),
        ([1, 0, -0.5], 1, 1),
        ([1, 1e-17, -0.5], 1, 1),
    )
    def test_a_degenerate_table_is_not_finite(self, x, p, q):
        self.assertFalse(np.isfinite(js.pade(x, p, q)[1]).any())

    def test_high_degrees_match_the_series(self):
        x = np.asarray(self.random_series(241))
        numerator, denominator = map(np.asarray, js.pade(x, 100, 140))
        self.assert_close(np.convolve(x, denominator)[:241], np.pad(numerator, (0, 140)), atol=1e-9)


if __name__ == "__main__":
    absltest.main()

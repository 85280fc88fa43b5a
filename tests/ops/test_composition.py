"""Composition and reversion."""

import math
from fractions import Fraction

import mpmath
import numpy as np
from absl.testing import absltest
from scipy import stats

import jaxseries as js
from jaxseries import testing
from tests import reference as ref
from tests.sampling import by_scope, sampled, slow

N = 64


def fractions(x):
    return [Fraction(float(c)) for c in x]


class CompositionTest(testing.TestCase):
    @sampled({"real": float, "complex": complex}, quick=0, always=["real"])
    def test_against_exact_arithmetic(self, dtype):
        f, g = (np.array(self.random_series(N, dtype=dtype, decay=0.5)) for _ in range(2))
        g[:2] = 0, 1
        with mpmath.workdps(50):
            exact_f, exact_g = ([mpmath.mpmathify(c) for c in v] for v in (f, g))
            composed = np.array(ref.compose(exact_f, exact_g, N), dtype)
            reverted = np.array(ref.revert(exact_g, N), dtype)
        self.assert_close(js.compose(f, g), composed, rtol=1e-11, atol=1e-15)
        self.assert_close(js.revert(g), reverted, rtol=1e-11)

    def test_positive_coefficients_are_each_right(self):
        # A Poisson law, thinned by a coin, is Poisson again.
        k = np.arange(1500)
        thinned = js.compose(stats.poisson.pmf(k, 100), [0.5, 0.5], n=400)
        self.assert_close(thinned, stats.poisson.pmf(k[:400], 50), rtol=1e-10)

    def test_reversion_gives_the_catalan_numbers(self):
        n = by_scope(quick=N, ci=1024)
        catalan = [float(Fraction(math.comb(2 * k, k), (k + 1) * 4**k)) for k in range(n - 1)]
        self.assert_close(js.revert([0, 1, -0.25], n=n)[1:], catalan, rtol=1e-11)

    def test_reversion_of_large_terms(self):
        self.assert_close(js.revert([0, 1e100, 1e290], n=5), [0, 1e-100, -1e-10, 2e80, -5e170])

    @sampled({"Horner": 6, "giant steps": 16, "wider steps": 40}, quick=0, always=["giant steps"])
    def test_a_tiny_last_term_meets_a_tiny_slope(self, degree):
        """For c (a + b z)^d, the first partial sums hold c b, which no float does."""
        f = np.append(np.zeros(degree), 2.0**-700)
        a = 2.0 ** (1440 // degree)
        exact = [2.0**740, degree * 2.0 ** (740 - 960)]
        self.assert_close(js.compose(f, [a, a * 2.0**-960], n=2), exact, rtol=1e-14, atol=0)

    @sampled({"Horner": 8, "giant steps": 16, "wider steps": 40}, quick=0)
    def test_a_huge_late_term_leaves_the_early_ones_alone(self, degree):
        """The high powers of that term would overflow, but they are past the end."""
        f = np.append(np.zeros(degree), 2.0**-660)
        a, b, c = 2.0 ** (480 // degree), 2.0**-660, 2.0**300
        slope = degree * 2.0**-180 / a
        exact = [2.0**-180, slope * b, 0, slope * c]
        self.assert_close(js.compose(f, [a, b, 0, c], n=4), exact, rtol=1e-14, atol=0)

    @slow
    def test_the_terms_of_the_inner_series_add_up_to_an_overflow(self):
        self.assert_close(js.compose([1e10, 0], [1e308, 1e308]), [1e10, 0])

    @slow
    def test_no_zero_cancels_a_root_in_the_inner_series(self):
        """1 + sqrt(z)^2 has the slope 1, and not 0."""
        np.testing.assert_array_equal(
            js.compose([1, 0, 1], js.sqrt([0, 1, 0])), [1, np.nan, np.nan]
        )

    @slow
    def test_recenter(self):
        x = self.random_series(N, decay=0.5)
        exact = ref.compose(fractions(x), [Fraction(1, 4), 1], N)
        self.assert_close(js.recenter(x, 0.25), list(map(float, exact)), rtol=1e-11)


if __name__ == "__main__":
    absltest.main()

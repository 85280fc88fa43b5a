"""Pade approximants."""

import jax
import mpmath
import numpy as np
from absl.testing import absltest, parameterized
from jax.experimental import checkify
from scipy import special

import jaxseries as js
from jaxseries import testing
from tests.sampling import sampled, slow


class PadeTest(testing.TestCase):
    def test_pade_against_mpmath(self):
        x = 1 / special.factorial(np.arange(10))
        with mpmath.workdps(40):
            exact = mpmath.pade([mpmath.mpf(c) for c in x], 5, 4)
        self.assert_close(js.pade(x, 5, 4), tuple(np.array(v, float) for v in exact), rtol=1e-11)

    @parameterized.parameters(np.float32, np.float64)
    def test_each_degenerate_row_is_reduced(self, dtype):
        rows = [
            (0.5 ** np.arange(5), [1, 0, 0], [1, -0.5, 0]),
            (0.1 ** np.arange(5), [1, 0, 0], [1, -0.1, 0]),
            ([1, 2, 0, 0, 0], [1, 2, 0], [1, 0, 0]),
            ([0, 1, 1, 1, 1], [0, 1, 0], [1, -1, 0]),
            ([0, 0, 0, 1, 1], [0, 0, 0], [1, 0, 0]),
            ([0, 0, 0, 0, 0], [0, 0, 0], [1, 0, 0]),
            ([1, 1, 1, 1, 2], [1, 0, 0], [1, -1, 0]),  # No approximant fits the last term.
            ([1, 0, 1, 0, 2], [1, 0, -1], [1, 0, -2]),  # Regular.
        ]
        x, *expected = (np.array(column, dtype) for column in zip(*rows, strict=True))
        self.assert_close(js.pade(x, 2, 2), tuple(expected), atol=1e-7)

        # In geometric series, rounding leaves noise in the dropped degrees unless they are cleared.
        ratios = np.linspace(0.1, 0.9, len(rows))[:, None]
        for part in js.pade((ratios ** np.arange(5)).astype(dtype), 2, 2):
            self.assertFalse(np.asarray(part)[:, 2].any())

    def test_a_rounded_zero_counts_as_one(self):
        self.assert_close(js.pade([1, 1e-17, -0.5], 1, 1), (np.eye(2)[0],) * 2)

    def test_rational_functions_come_back_in_lowest_terms(self):
        rng = np.random.default_rng(0)
        kept = np.arange(9) <= rng.integers(0, 5, (2, 50, 1))
        a, b = rng.uniform(0.2, 1, kept.shape) * rng.choice([-1, 1], kept.shape) * kept
        b[:, 0] = 1
        self.assert_close(js.pade(js.div(a, b, n=17), 8, 8), (a, b), rtol=1e-7, atol=1e-7)

    @sampled([(np.float64, 10, 1e-14), (np.float32, 10, 1e-6), (float, 30, 1e-14)], quick=0)
    def test_an_ill_conditioned_table_is_usable(self, dtype, degree, tolerance):
        k = np.arange(2 * degree + 1)
        a, b = js.pade(((-1.0) ** k / (k + 1)).astype(dtype), degree, degree)
        self.assertAlmostEqual(a.sum() / b.sum(), np.log(2), delta=tolerance)
        poles = np.roots(b[::-1])  # All on the cut: none is spurious.
        self.assertTrue(np.isreal(poles).all() and (poles.real < -1).all())

    @slow
    def test_a_reduced_row_has_a_derivative_only_within_its_degrees(self):
        def value(x):
            a, b = js.pade(x, 2, 2)
            return a.sum() / b.sum()

        x, k = 0.5 ** np.arange(5), np.arange(5.0)
        along = jax.jit(lambda t: jax.jvp(value, (x,), (t,))[1])
        self.assert_close(along(2 * k * x), 4)  # The derivative of 1 / (1 - r) at r = 1/2.
        self.assertTrue(np.isnan(along((-0.6) ** k)))
        error, gradient = checkify.checkify(jax.grad(value))(x)
        self.assertTrue(np.isnan(gradient).any())
        self.assertIn("lower p and q", error.get())

    def test_a_nan_is_not_dropped(self):
        self.assertTrue(np.isnan(js.pade([1, 1, 1, 1, np.nan], 2, 2)[1][1:]).all())

    @slow
    def test_high_degrees_match_the_series(self):
        x = np.asarray(self.random_series(241))
        numerator, denominator = map(np.asarray, js.pade(x, 100, 140))
        self.assert_close(np.convolve(x, denominator)[:241], np.pad(numerator, (0, 140)), atol=1e-9)


if __name__ == "__main__":
    absltest.main()

"""Long solves with "fft", where a CPU takes a few rows of a batch at a time."""

import numpy as np
from absl.testing import absltest, parameterized
from scipy import signal

from jaxseries import testing
from tests.kernels.plans import PLANS, Kernels

PLAN = PLANS["cpu"].changed(
    solve={"max_padded_length": 0, "min_rows_per_group": 3, "max_taps_in_groups": 100}
)


def _rows(batch, terms, seed):
    x = np.random.default_rng(seed).uniform(-0.5, 0.5, (*batch, terms)) / np.arange(1, terms + 1)
    x[..., 0] = 1
    return x


class GroupsTest(testing.TestCase):
    @parameterized.named_parameters(("one_group", (3,)), ("overlapping_groups", (7, 1)))
    def test_quotients_agree_with_scipy(self, batch):
        a, b = _rows(batch, 90, 0), _rows(batch, 30, 1)
        actual = Kernels(PLAN, "fft").div(a, b)
        for row in np.ndindex(batch):
            expected = signal.lfilter([1], b[row], a[row])
            np.testing.assert_allclose(actual[row], expected, rtol=0, atol=1e-14)

    def test_exponentials_solve_their_equation(self):
        x, degrees = _rows((7,), 60, 2), np.arange(60)
        for exponent, y in zip(x, Kernels(PLAN, "fft").exp(x), strict=True):
            expected = np.convolve(degrees * exponent, y)[:60]
            np.testing.assert_allclose(degrees * y, expected, rtol=0, atol=1e-12)
            self.assertAlmostEqual(y[0], np.e, places=14)

    def test_a_nan_stays_in_its_row(self):
        a, b = _rows((3,), 90, 0), _rows((3,), 30, 1)
        clean = Kernels(PLAN, "fft").div(a, b)
        b[1, 20] = np.nan
        spoilt = Kernels(PLAN, "fft").div(a, b)
        np.testing.assert_array_equal(spoilt[::2], clean[::2])
        self.assertTrue(np.isnan(spoilt[1, 20:]).all())


if __name__ == "__main__":
    absltest.main()

"""Derivatives of high order."""

import math
from fractions import Fraction

import jax
import numpy as np
from absl.testing import absltest, parameterized

import jaxseries as js
from jaxseries import testing
from tests.sampling import slow


class DerivativeTest(testing.TestCase):
    @parameterized.parameters(
        (400, True, np.float64, 1e-300, 4000),
        (400, True, np.float32, 1e-37, 470),
        (200, False, np.float64, 1e-300, 2000),
        (5000, True, np.complex128, 1e-100, 5300),
        (7, False, np.float32, 1.0, 300),
    )
    def test_overflows_only_where_the_result_does(self, order, normalized, dtype, value, n):
        x, info = np.full(n, value, dtype), np.finfo(dtype)
        factor = math.comb if normalized else math.perm
        exact = [Fraction(float(x[0].real)) * factor(k, order) for k in range(order, n)]
        expected = [float(v) if v <= float(info.max) else np.inf for v in exact]
        actual = js.derivative(x, order, normalized=normalized)
        np.testing.assert_allclose(actual.real, expected, rtol=4 * math.sqrt(order) * info.eps)

    def test_small_whole_numbers_are_exact(self):
        actual = js.derivative(np.ones(40), 7, normalized=True)
        self.assertEqual(actual.tolist(), [math.comb(k, 7) for k in range(7, 40)])

    @slow
    def test_zeros_stay_zeros_and_get_a_gradient(self):
        x = np.eye(3000)[400]
        self.assert_close(js.derivative(x, 400, normalized=True), np.eye(2600)[0], atol=0)
        self.assert_close(jax.grad(lambda x: js.derivative(x, 400, normalized=True)[0])(0 * x), x)

    def test_lengths(self):
        s = js.Series([1, 1, 1], 10)
        self.assert_close(js.derivative(s, 0), s)
        for order, lengths in ((2, (8, 1)), (5, (5, 0)), (10**12, (0, 0))):
            d = js.derivative(s, order)
            self.assertEqual((d.known, d.nonzero), lengths)
        with self.assertRaisesRegex(ValueError, "order=-1"):
            js.derivative(s, -1)


if __name__ == "__main__":
    absltest.main()

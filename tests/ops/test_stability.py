"""Well-conditioned problems on which the quickest algorithm would return rounding noise."""

from unittest import mock

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
from absl.testing import absltest
from jax.experimental import checkify
from scipy import stats

import jaxseries as js
from jaxseries import testing
from jaxseries._ops import riccati
from tests import reference
from tests.ops.exact import FUNCTIONS
from tests.sampling import sampled, slow

TOLERANCE = {32: 3e-4, 64: 1e-9}
# The recurrence for their exponentials is unstable: in float32 from about term 60 on.
CUBICS = {np.float32: [0, -7.4, 3.2, 0.7], np.float64: [0, -7.6, 1.2, 0.2]}
LENGTHS = {np.float32: 90, np.float64: 330}


def exactly(name, x, n):
    with mp.workprec(400):
        terms = [mp.mpmathify(c) for c in reference.pad(x.tolist(), n)]
        return np.array(FUNCTIONS[name].exact(terms, n), complex)


def geometric(first, ratio, n, dtype):
    return (first * ratio ** np.arange(n)).astype(dtype)


class StabilityTest(testing.TestCase):
    def assert_right(self, actual, exact, slack=1):
        """An error counts against a term and its two neighbours, as some series oscillate."""
        size = abs(exact)
        size[1:-1] = np.maximum(size[1:-1], np.sqrt(size[:-2]) * np.sqrt(size[2:]))
        bound = slack * TOLERANCE[np.finfo(actual.dtype).bits]
        np.testing.assert_array_less(abs(np.asarray(actual) - exact), bound * size + 1e-300)


class TangentTest(StabilityTest):
    @sampled(
        {
            "tanh": ("tanh", 1, 1, -0.9, 300, np.float64),
            "tanh near 0": ("tanh", 0.5, 0.5, 0.9, 120, np.float32),
            "tanh of a short series": ("tanh", 0.9, 1, -0.9, 60, np.float32),
            "complex tan": ("tan", 1j, 1j, 0.9, 200, np.complex128),
            "softplus": ("log1p_exp", -0.8, -0.9, 0.95, 1000, np.float64),
            "softplus below 0": ("log1p_exp", -0.87, -2.6, 1.0, 100, np.float32),
        },
        quick=1,
        ci=6,
    )
    def test_of_a_series_with_a_pole(self, name, constant, residue, ratio, n, dtype):
        x = geometric(residue, ratio, n, dtype)
        x[0] = constant
        self.assert_right(getattr(js, name)(x), exactly(name, x, n), slack=3)

    @slow
    def test_real_tan_of_a_comb_with_imaginary_poles(self):
        x = np.zeros(400)
        x[1::2] = geometric(2, -0.81, 200, float)
        y = js.tan(x)
        np.testing.assert_array_equal(y[::2], 0)
        self.assert_right(y[1::2], exactly("tan", x, 400)[1::2])

    @sampled(
        [(name, dtype) for name in ("tan", "tanh", "log1p_exp") for dtype in (float, complex)],
        quick=0,
        ci=3,
    )
    def test_the_equation_is_right_in_every_row(self, name, dtype):
        self.enter_context(mock.patch.dict(riccati._MOST_CANCELLATION, {64: 0.0}))
        jax.clear_caches()
        self.addCleanup(jax.clear_caches)
        x = np.tile(geometric(0.4 + 0.3j if dtype is complex else 0.4, 0.8, 12, dtype), (6, 1))
        x[:, 0] += [-9, -2, -0.4, 0.3, 2, 30]
        if (name, dtype) == ("tan", complex):
            x *= 1j
        for row, y in zip(x, getattr(js, name)(x), strict=True):
            self.assert_right(y, exactly(name, row, 12))

    @slow
    def test_wide_rows_and_gradients(self):
        x = np.stack([geometric(1, -0.9, 200, float), reference.pad([0.3, 1.0], 200)])
        exact = [exactly("tanh", row, 200) for row in x]
        for y in (jax.vmap(js.tanh)(x), js.tanh(js.wide(x)).to_array()):
            self.assert_right(y[0], exact[0])
            self.assert_right(y[1], exact[1])
        # A stretch of z multiplies term k by its k-th power.
        slope = jax.grad(lambda r: js.tanh(js.rescale(x[0], r))[199])(1.0)
        self.assert_close(slope, 199 * exact[0][199].real, rtol=1e-8, atol=0)

    @sampled(["tanh", "log1p_exp"], quick=0, ci=2)
    def test_fft_gives_nan_and_names_the_cause(self, name):
        x = np.stack([geometric(0.9, 1.0, 900, float), geometric(0.1, 0.5, 900, float)])
        error, y = checkify.checkify(lambda x: getattr(js, name)(x, method="fft"))(x)
        self.assertTrue(jnp.isnan(y[0, 1:]).all())
        self.assert_close(y[1], exactly(name, x[1], 900).real, atol=1e-13)
        self.assertIn("rounding noise", error.get())


class ExponentialTest(StabilityTest):
    @sampled([np.float64, np.float32], quick=1, ci=2)
    def test_of_a_cubic(self, dtype):
        x, n = np.array(CUBICS[dtype], dtype), LENGTHS[dtype]
        self.assert_right(js.exp(x, n=n), exactly("exp", x, n), slack=10)

    @slow
    def test_of_a_wide_cubic(self):
        x = np.array(CUBICS[np.float64])
        y = js.exp(js.wide(js.Series(x, 330))).to_array()
        self.assert_right(y, exactly("exp", x, 330), slack=10)

    @sampled(["cosh", "sinh"], quick=0, ci=1)
    def test_functions_that_are_made_of_it(self, name):
        x = np.array([150, *CUBICS[np.float64][1:]])
        self.assert_right(getattr(js, name)(x, n=330), exactly(name, x, 330), slack=10)

    @sampled([1, 1024], quick=0, ci=2)
    def test_other_rows_are_left_alone(self, copies):
        rows = np.float32([[3, *CUBICS[np.float32][1:]], [-200, 90, 5, 1], [0, 2, -0.1, 1]])
        y = js.exp(np.tile(rows, (copies, 1)), n=90)
        self.assert_right(y[0], exactly("exp", rows[0], 90), slack=10)
        stable = js.exp(np.tile(rows[[1, 1, 2]], (copies, 1)), n=90)
        np.testing.assert_array_equal(y[1:3], stable[1:3])

    @slow
    def test_random_polynomials(self):
        n, x = 250, np.random.default_rng(0).normal(size=(200, 5)) * 6
        exact = np.stack([exactly("exp", row, n).real for row in x])
        sensitivity = abs(exact) + js.mul(abs(exact), abs(x), n=n, method="direct")
        np.testing.assert_array_less(abs(js.exp(x, n=n) - exact), 1e-8 * sensitivity + 1e-280)


class PowerTest(StabilityTest):
    @sampled([-2000.0, 2000.5], quick=0, ci=2)
    def test_one_that_is_close_to_such_an_exponential_is_right_or_nan(self, p):
        x = np.array(CUBICS[np.float32], np.float32) / np.float32(p)
        x[0] = 1
        error, y = checkify.checkify(lambda x: js.pow(x, p, n=90))(x)
        with mp.workprec(400):
            terms = [mp.mpf(c) for c in reference.pad(x.tolist(), 90)]
            exact = np.array(reference.power(terms, mp.mpf(p), 90, mp.mpf(1)), float)
        self.assertTrue(jnp.isfinite(y[:30]).all())
        self.assert_right(jnp.where(jnp.isnan(y), exact.astype(y.dtype), y), exact, slack=10)
        self.assertIn("rounding errors", error.get())

    @sampled([(2.5, float), (1.2, float), (0.9, float), (0.9, np.float32)], quick=0, ci=4)
    def test_one_of_a_poisson_law_is_right_or_nan(self, p, dtype):
        x = stats.poisson.pmf(np.arange(100), 20).astype(dtype)
        with mp.workprec(800):
            terms = [mp.mpf(c) for c in x.tolist()]
            exact = np.array(reference.power(terms, mp.mpf(p), 100, terms[0] ** p), float)
        for y in (jax.jit(lambda x: js.pow(x, p))(x), js.pow(js.wide(x), p).to_array()):
            self.assertTrue(jnp.isfinite(y[:6]).all())
            self.assert_right(jnp.where(jnp.isnan(y), exact.astype(dtype), y), exact, slack=100)


class RangeTest(StabilityTest):
    @slow
    def test_compose_with_an_outer_series_that_falls_to_the_least_float(self):
        f = np.float32([4.9**k / float(mp.factorial(k)) for k in range(57)])
        g = np.float32([5.2, 0.071, 0.19])
        with mp.workprec(200):
            exact = reference.compose(*([mp.mpf(float(c)) for c in v] for v in (f, g)), 70)
        self.assert_right(js.compose(f, g, n=70), np.array(exact, float))

    @slow
    def test_a_tiny_term_of_a_base_beside_a_huge_one(self):
        x = np.float32([2.5e33, -4e-8, 1, 1, 1, 1, 1, 1])
        self.assert_close(js.pow(x, 0.98)[1], -8.420307e-9, rtol=1e-4, atol=0)


if __name__ == "__main__":
    absltest.main()

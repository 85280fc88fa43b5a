"""Roots and powers."""

import math
from fractions import Fraction

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
from absl.testing import absltest
from jax.experimental import checkify
from scipy import special, stats

import jaxseries as js
from jaxseries import testing
from tests import reference as ref
from tests.sampling import sampled, slow, trials

_checked_power = jax.jit(checkify.checkify(lambda x, p: js.pow(x, p, n=130)))


class PowerTest(testing.TestCase):
    @sampled([(20,), (20.0,), (np.array(20.0),)], quick=1)
    def test_a_whole_power_of_a_polynomial_ends_in_zeros(self, p):
        exact = [1]
        for _ in range(20):
            exact = ref.mul(exact, [Fraction(1, 64), 3, 2], 100)
        self.assert_close(js.pow([1 / 64, 3, 2], p, n=100), list(map(float, exact)), rtol=1e-13)

    @slow
    @trials(quick=1, ci=20, everything=200)
    def test_past_its_peak_a_fractional_power_is_right_or_nan(self, rng):
        x, p = rng.uniform(0.1, 1, 4), rng.uniform(0, 40)
        error, y = _checked_power(x, p)
        with mp.workdps(300):
            base = list(map(mp.mpf, x))
            exact = np.array(ref.power(base, mp.mpf(p), 130, base[0] ** mp.mpf(p)), float)
        finite = np.isfinite(y)
        neighbours = np.sqrt(abs(np.roll(exact, 1)) * abs(np.roll(exact, -1)))
        scale = np.maximum(abs(exact), np.r_[0, neighbours[1:-1], 0])
        np.testing.assert_array_less(abs(y - exact)[finite], 1e-5 * scale[finite])
        self.assertTrue(finite[: int(1.5 * p) + 2].all())
        self.assertEqual("past its peak" in (error.get() or ""), not finite.all())

    @slow
    def test_a_series_exponent_that_is_constant_in_some_rows(self):
        def f(p):
            return (js.Series([0.01, 1], 13) ** js.Series(p)).coeffs

        p = np.pad([[3.0, 0], [0, 1]], [(0, 0), (0, 11)])
        log = ref.log([0.01, 1], 13, math.log(0.01))
        cube = ref.pad([1e-6, 3e-4, 3e-2, 1], 13)
        y, slope = jax.jvp(f, (p,), (np.broadcast_to(np.eye(13)[1], p.shape),))
        self.assert_close(y, [cube, ref.exp([0, *log], 13, 1)], atol=0)
        self.assert_close(slope[0], ref.mul(cube, [0, *log], 13), rtol=1e-9)

    @slow
    def test_a_probability_of_zero_to_a_series(self):
        def sum_of_powers(law, order):
            return (law ** (order + js.Series.variable(4))).sum().to_array()

        law, k = np.array([0, 0.25, 0.75]), np.arange(5)[:, None]
        terms = (law[1:] ** 2 * np.log(law[1:]) ** k).sum(-1)
        self.assert_close(sum_of_powers(law, 2.0), terms[:4] / special.factorial(range(4)))
        for mode in (jax.jacfwd, jax.jacrev):
            in_law, in_order = jax.jit(mode(sum_of_powers, (0, 1)))(law, 2.0)
            self.assert_close(in_law[:, 0], np.zeros(4))
            self.assert_close(in_order, terms[1:] / special.factorial(range(4)))

    @slow
    def test_a_base_with_no_log_to_a_constant_series(self):
        exponents = js.Series([[3.0, 0], [0, 0], [3, 1], [0.5, 0], [0, 1]])
        y = (np.array([-2, 0, -2, -2, 0]) ** exponents).to_array()
        self.assert_close(y[:2], [[-8, 0], [1, 0]])
        self.assertTrue(np.isnan(y[2:]).all())

    @slow
    def test_a_power_of_zero_has_no_slope_in_its_exponent(self):
        slopes = jax.jit(jax.jacfwd(lambda p: js.pow([[0.0], [2.0]], p)))(2.5)
        self.assert_close(slopes, [[0], [2**2.5 * math.log(2)]])

    def test_each_row_has_its_own_exponent(self):
        expected = special.binom([[2], [0.5], [-1.5]], np.arange(5))
        self.assert_close(js.pow([1, 1], [2, 0.5, -1.5], n=5), expected)

    @sampled([js.pow, lambda x, p: js.taylor(lambda v: v**p, x)], quick=1)
    def test_squaring_does_not_amplify_rounding(self, power):
        law = jax.jit(power, static_argnums=1)(np.float32([1 - 2**-14, 2**-14, *[0] * 148]), 10**6)
        exact = stats.binom.pmf(np.arange(150), 10**6, 2**-14)
        self.assert_close(law, np.float32(exact), rtol=3e-5)

    @sampled(
        [
            (np.float32, 2**31 + 1),
            (np.float32, np.int32(2**24 + 1)),
            (np.float32, -(2**24) - 1),
            (np.float64, 10**30 + 1),
            (np.float64, Fraction(2**60 + 1)),
            (np.float64, np.array([2**60 + 1])),
        ],
        quick=1,
    )
    def test_an_odd_exponent_stays_odd(self, dtype, p):
        self.assert_close(js.pow(np.array([-1, 0], dtype), p).ravel(), [-1, 0], rtol=0)
        self.assert_close(js.pow(np.array([1j, 0]), p)[..., 0].sum(), 1j ** (int(np.sum(p)) % 4))

    def test_a_traced_whole_exponent(self):
        y = jax.jit(js.pow)(np.float32([[-1, 0, 0], [0, 1, 0]]), np.int32(2**24 + 1))
        self.assert_close(y, [[-1, 0, 0], [0, 0, 0]], rtol=0)

    @slow
    def test_a_short_base_at_a_million_terms(self):
        # The root of (1 - z)(1.5 - 0.5 z) falls like -k^-1.5 / (2 sqrt(pi)).
        y = js.pow([1.5, -2, 0.5], 0.5, n=10**6 + 1)
        self.assert_close(y[-1], -1e-9 / (2 * math.sqrt(math.pi)), rtol=1e-5)

    def test_gradient_of_a_whole_power_with_no_constant_term(self):
        gradient = jax.grad(lambda x: js.pow(x, 2.0).sum())(jnp.array([0.0, 2, 1]))
        self.assert_close(gradient, [6, 4, 0])


if __name__ == "__main__":
    absltest.main()

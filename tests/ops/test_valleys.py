"""A solve whose coefficients underflow, and then climb, is right or NaN."""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
from absl.testing import absltest
from jax.experimental import checkify
from scipy import special

import jaxseries as js
from jaxseries import testing
from tests import reference
from tests.ops.exact import FUNCTIONS
from tests.sampling import sampled, slow

# Below these, a coefficient may lose digits.
LEAST = {np.float32: 1e-29, np.float64: 1e-279}


def polynomial(terms, dtype=np.float32):
    x = np.zeros(max(terms) + 1, dtype)
    x[list(terms)] = list(terms.values())
    return x


def exactly(f, x, n):
    """Returns n coefficients of a function of the polynomial x, rounded to float64."""
    with mp.workprec(200):
        return np.array(f([mp.mpf(c) for c in reference.pad(x.tolist(), n)], n), float)


def power(p):
    return (
        lambda x, n: js.pow(x, p, n=n),
        lambda x, n: reference.power(x, mp.mpf(p), n, x[0] ** p),
    )


def named(name):
    return lambda x, n: getattr(js, name)(x, n=n), FUNCTIONS[name].exact


TINY_OVER = (
    lambda x, n: js.div(polynomial({2: 2.0**-100}), x, n=n),
    lambda x, n: reference.div([0, 0, mp.ldexp(1, -100)], x, n),
)
# Each is a function, its exact form, an operand and a length.
LIFTED = {
    "a compound Poisson law": (*named("exp"), polynomial({0: -71, 1: 1, 40: 70}), 500),
    "in float64": (*named("exp"), polynomial({0: -500, 1: 1e-3, 40: 500}, np.float64), 500),
    "a negative binomial law": (*power(-50.5), polynomial({0: 4, 1: -0.01, 40: -2.99}), 500),
    "a quotient": (*TINY_OVER, polynomial({0: 1, 1: -0.01, 20: -10}), 500),
    "over a small divisor": (*TINY_OVER, polynomial({0: 1e-3, 1: -1e-23, 4: -1e7}), 8),
    "an inverse": (*named("inv"), polynomial({0: 1, 1: -1e-20, 4: -1e10}), 8),
    "a log": (*named("log"), polynomial({0: 1, 1: -1e-20, 4: -1e15}), 8),
}
# These climb too high for the lift that their valleys need.
TOO_HIGH = {
    name: (*named(name), polynomial({0: 1, 1: -1e-20, 4: -1e30}), 8)
    for name in ("inv", "exp", "log", "sqrt")
}


class ValleyTest(testing.TestCase):
    def assert_right(self, y, expected, where=True):
        held = (abs(expected) > LEAST[y.dtype.type]) & where
        self.assertTrue(held.any())
        rtol = 1e-4 if y.dtype == np.float32 else 1e-10
        np.testing.assert_allclose(np.asarray(y)[held], expected[held], rtol=rtol)

    @sampled(LIFTED, quick=1)
    def test_a_lift_makes_it_right(self, f, exact, x, n):
        self.assert_right(f(x, n), exactly(exact, x, n))

    @sampled({"few": 3, "many": 1100}, quick=0)
    def test_in_one_row_of_a_batch(self, rows):
        x, plain = polynomial({0: 1, 1: -1e-20, 4: -1e10}), polynomial({0: 2, 1: -1, 4: 0.25})
        y = js.inv(np.stack([*[plain] * (rows - 1), x]), n=8)
        self.assert_right(y[-1], exactly(FUNCTIONS["inv"].exact, x, 8))
        self.assert_right(y[0], exactly(FUNCTIONS["inv"].exact, plain, 8))

    @slow
    def test_a_long_solve_with_few_taps(self):
        x = polynomial({0: 1, 1: -1e-20, 4: -1e10})
        self.assert_right(js.inv(x, n=2**16)[:8], exactly(FUNCTIONS["inv"].exact, x, 8))

    @slow
    def test_a_long_quotient_whose_first_term_underflows(self):
        a = polynomial({0: 1e-30, 1: 1e-27, 2**20: 0})
        y = js.div(a, np.float32([1e10, -1e14]), n=len(a))
        np.testing.assert_allclose(y[5], 1e-20 + 1e-21, rtol=1e-5)

    @slow
    def test_the_derivative_of_a_law(self):
        def law(rate):
            x = jnp.float32(polynomial({0: -70, 40: 70})) + rate * polynomial({0: -1, 1: 1, 40: 0})
            return js.exp(x, n=500)

        y = exactly(FUNCTIONS["exp"].exact, polynomial({0: -71, 1: 1, 40: 70}), 500)
        expected = np.diff(-y, prepend=0)  # The slope is (z - 1) y.
        apart = abs(expected) > y / 10
        for mode in (jax.jacfwd, jax.jacrev):
            self.assert_right(jax.jit(mode(law))(np.float32(1)), expected, apart)

    @sampled(TOO_HIGH, quick=1)
    def test_what_no_lift_can_save_is_nan_and_has_a_cause(self, f, exact, x, n):
        error, y = checkify.checkify(lambda x: f(x, n))(x)
        expected = exactly(exact, x, n)
        self.assertTrue(np.isfinite(y[:5]).all())
        self.assert_right(y, expected, ~np.isnan(y))
        self.assertIn("js.wide", error.get())
        self.assert_right(f(js.wide(js.Series(x, n)), n).to_array(), expected)

    @slow
    def test_a_complex_log_keeps_the_sign_of_its_zero(self):
        x = np.array([complex(4, -0.0), 1j, 1])
        self.assertTrue(np.signbit(js.log(x)[0].imag))

    @slow
    def test_an_overflow_and_cancelled_zeros_are_no_error(self):
        for f, x in (
            (lambda x: js.inv(x, n=8), [1, -1e10, 1e10]),
            (lambda x: js.div(x, x), [0, 1, 1]),
            (js.sqrt, [0, 0, 1, 1]),
        ):
            error, y = checkify.checkify(f)(np.float32(x))
            self.assertTrue(np.isnan(y).any())
            self.assertIsNone(error.get())

    @slow
    def test_a_steep_rise_from_far_below_the_range_is_right_or_not_finite(self):
        rng, k = np.random.default_rng(0), np.arange(100)
        rate = rng.uniform(800, 3000, (200, 1))
        slope = rate * 2**2 ** rng.uniform(2, 9, rate.shape)
        y = js.exp(np.hstack([-rate, slope]), n=len(k))
        logs = k * np.log(slope) - rate - special.gammaln(k + 1)
        self.assert_right(y, np.exp(logs.clip(max=709)), np.isfinite(y))


if __name__ == "__main__":
    absltest.main()

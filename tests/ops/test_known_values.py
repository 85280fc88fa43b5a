"""Kinds of fault that series libraries are known for. Values are exact, or from mpmath."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized

import jaxseries as js
from jaxseries import testing
from tests.sampling import sampled, slow


def square_with_a_rule():
    f = jax.custom_vjp(jnp.square)
    f.defvjp(lambda x: (f(x), x), lambda x, g: (2 * x * g,))
    return f


def followed_by(head, count):
    return np.concatenate([head, np.ones(count)])


EXPM1 = [0, *(1 / math.factorial(k) for k in range(1, 12))]

CASES = {
    "integers": (lambda: js.inv([3, 1, 0]), [1 / 3, -1 / 9, 1 / 27]),
    "no cap on length": (lambda: js.inv([1, -1], n=20), [1] * 20),
    "log": (lambda: js.log([1, 1 / 2, 1 / 3, 0]), [0, 1 / 2, 5 / 24, -1 / 8]),
    "small terms": (lambda: js.sqr([1, 1e10, 1e20]), [1, 2e10, 3e20]),
    "small terms, long": (lambda: js.sqr(followed_by([1, 1e10, 1e20], 10**5))[:3], [1, 2e10, 3e20]),
    "NaN": (lambda: js.mul([1, 1, 1, np.nan], [1, 1, 1, 1]), [1, 2, 3, np.nan]),
    "NaN, long": (
        lambda: js.mul(followed_by([1, 1, 1, np.nan], 10**5), np.ones(10**5 + 4))[:4],
        [1, 2, 3, np.nan],
    ),
    "tiny probability": (lambda: js.prod(np.full((80, 2), 0.5), n=81)[0], 8.2718061255303e-25),
    "far tail": (lambda: js.exp([-5, 5], n=100_000)[150], 8.2629443903102e-161),
    "underflow": (lambda: js.exp([-1000, 1000], n=2000)[1000], 0.012614611348721),
    "underflow in a power": (lambda: js.pow([0.5, 0.5], 5000.0, n=5001)[2500], 0.011283227495480),
    "negative whole power": (lambda: js.pow([2, 1], -3.0, n=4), [1 / 8, -3 / 16, 3 / 16, -5 / 32]),
    "no constant term": (lambda: js.pow([0, 2, 1], 2.0, n=5), [0, 0, 4, 4, 1]),
    "negative base": (lambda: js.pow([-2, 1], 3.0, n=4), [-8, 12, -6, 1]),
    "square of a huge term": (lambda: js.arctan([1e200, 1e200, 0])[1:], [1e-200, -1e-200]),
    "on a cut": (lambda: js.arcsin([3 + 0j, 1, 0])[1:], [1j / 8**0.5, -1.5j / 8**1.5]),
    "descending coefficients": (lambda: js.inv(np.poly1d([1, 2]), n=3), [1 / 2, -1 / 4, 1 / 8]),
    "late terms of a reversion": (lambda: js.revert(EXPM1)[10:], [-1 / 10, 1 / 11]),
    "Hessian": (lambda: jax.hessian(lambda x: js.sqr(x)[0])(jnp.array([3.0])), [[2]]),
    "custom rule": (lambda: js.taylor_coefficients(square_with_a_rule(), 3.0, 3), [9, 6, 1]),
}


class KnownValuesTest(testing.TestCase):
    @sampled(CASES, quick=3, always=["NaN", "underflow in a power"])
    def test_value(self, compute, expected):
        self.assert_close(compute(), expected, rtol=1e-12)

    @parameterized.parameters(
        ([2, 1], -3.0, [1 / 8, -3 / 16, 3 / 16, -5 / 32]),
        ([-2, 1], -1.0, [-1 / 2, -1 / 4, -1 / 8, -1 / 16]),
        ([0, 2], 2.0, [0, 0, 4, 0]),
        ([0, 2], 0.0, [1, 0, 0, 0]),
        ([-2, 1], 3.0, [-8, 12, -6, 1]),
    )
    def test_traced_powers(self, x, p, expected):
        self.assert_close(js.pow(x, jnp.asarray(p), n=4), expected, rtol=1e-13)

    @slow
    def test_single_precision(self):
        law = js.exp(np.float32([-120, 120]), n=200)
        self.assert_close(law[120], 0.036393, rtol=1e-4)
        terms = js.from_derivatives(np.float32(10.0 ** np.arange(37)))
        self.assert_close(terms[36], 2.68822e-6, rtol=1e-5)
        exp = js.exp(np.float32([0, 1]), n=2000)
        self.assert_close(js.compose(exp, np.float32([0, 100]), n=2000)[20], 4.110318e21, rtol=1e-5)

    def test_unknown_terms_are_not_shown_as_known(self):
        np.testing.assert_array_equal(js.sqrt([0, 0, 4, 4, 0, 0]), [0, 2, 1, -1 / 4, 1 / 8, np.nan])
        z = js.Series.variable(8)
        catalan = (1 - js.sqrt(1 - 4 * z)) / (2 * z)
        np.testing.assert_allclose(catalan.to_array(), [1, 1, 2, 5, 14, 42, 132, np.nan], 1e-14)
        self.assertEqual(((0.7 + 0.3 * z) ** 3).coefficient(5), 0)

    def test_gradient_checks(self):
        self.assert_gradients(jnp.square, jnp.bfloat16(1.5))
        with self.assertRaisesRegex(AssertionError, "value is not finite"):
            self.assert_gradients(jnp.sqrt, -1.0)


if __name__ == "__main__":
    absltest.main()

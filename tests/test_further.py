"""Powers, elementary functions, composition, long products and approximants."""

import math
from fractions import Fraction

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
from absl.testing import absltest, parameterized
from scipy import special, stats

import jaxseries as js
from jaxseries import testing
from tests import EXHAUSTIVE, sample
from tests import reference as ref

N = 64


def cauchy(f, x, n=N, radius=0.25, points=256):
    """Returns the coefficients of f(x(z)) from its values on a circle, to 30 digits."""
    with mpmath.workdps(150):
        roots = mpmath.unitroots(points)
        x = [mpmath.mpmathify(c) for c in x]
        values = [f(sum(c * (radius * w) ** j for j, c in enumerate(x))) for w in roots]
        sums = (
            mpmath.fdot(values, [roots[-j * k % points] for j in range(points)]) for k in range(n)
        )
        out = np.array([complex(s / points / mpmath.mpf(radius) ** k) for k, s in enumerate(sums)])
    return out if any(isinstance(c, mpmath.mpc) for c in x) else out.real


FUNCTIONS = (
    "sqrt",
    "erf",
    *(a + f + h for a in ("", "arc") for f in ("sin", "cos", "tan") for h in ("", "h")),
)


class ElementaryTest(testing.TestCase):
    def assert_accurate(self, actual, exact):
        """A coefficient may be small by cancellation, so its neighbours set the scale."""
        size = np.abs(np.pad(exact, 1))
        scale = np.maximum.reduce([size[:-2], size[1:-1], size[2:]])
        self.assertLess((np.abs(np.asarray(actual) - exact) / scale).max(), 1e-11)

    @parameterized.product(name=sample(FUNCTIONS, 3), imaginary=(0, 0.3j))
    def test_against_mpmath(self, name, imaginary):
        x = np.array([1.8 if name == "arccosh" else 0.4, 0.5, 0.25]) + imaginary
        exact = cauchy(getattr(mpmath, name.replace("arc", "a")), x)
        self.assert_accurate(getattr(js, name)(x, n=N), exact)

    @parameterized.parameters(-0.5, 2.5, -7, 0.3 + 1j)
    def test_powers_against_mpmath(self, p):
        x = np.array([0.8, 0.5, 0.25], type(p + 0.0))
        self.assert_accurate(js.pow(x, p, n=N), cauchy(lambda v: v**p, x))

    @parameterized.parameters(30, -30)
    def test_tanh_keeps_its_tiny_coefficients(self, at):
        self.assert_close(js.tanh([at, 1], n=8), cauchy(mpmath.tanh, [at, 1], 8), rtol=1e-12)

    def test_large_constant_terms(self):
        self.assert_close(js.tanh([1000, 1], n=8), [1] + [0] * 7)
        self.assert_close(jax.grad(lambda x: js.tanh(x, n=8).sum())(jnp.array([1000.0, 1])), [0, 0])
        self.assert_close(js.log1p_exp([1000, 1, 0]), [1000, 1, 0])
        self.assert_close(js.arcsinh([1e200, 1e200, 0])[1:], [1, -0.5])
        self.assert_close(js.erf([10, 1], n=8), cauchy(mpmath.erf, [10, 1], 8), rtol=1e-12)

    def test_parity_gives_exact_zeros(self):
        for f in (js.sin, js.tan, js.tanh, js.arctan, js.erf):
            self.assertFalse(f([0, 1], n=8)[::2].any(), f.__name__)

    @parameterized.parameters(sample(["fft", "auto"], 2))
    def test_identities_at_length(self, method):
        x = self.random_series(9000, constant=0.3) * 0.3 / (1 + np.arange(9000)) ** 2
        self.assert_close(js.arctan(js.tan(x, method=method), method=method), x, atol=1e-14)


class PowerTest(testing.TestCase):
    @parameterized.parameters((20,), (20.0,), (np.array(20.0),))
    def test_a_whole_power_of_a_polynomial_ends_in_zeros(self, p):
        exact = [1]
        for _ in range(20):
            exact = ref.mul(exact, [Fraction(1, 64), 3, 2], 100)
        self.assert_close(js.pow([1 / 64, 3, 2], p, n=100), list(map(float, exact)), rtol=1e-13)

    def test_each_row_has_its_own_exponent(self):
        expected = special.binom([[2], [0.5], [-1.5]], np.arange(5))
        self.assert_close(js.pow([1, 1], [2, 0.5, -1.5], n=5), expected)

    def test_a_short_base_at_a_million_terms(self):
        # The root of (1 - z)(1.5 - 0.5 z) falls like -k^-1.5 / (2 sqrt(pi)).
        y = js.pow([1.5, -2, 0.5], 0.5, n=10**6 + 1)
        self.assert_close(y[-1], -1e-9 / (2 * math.sqrt(math.pi)), rtol=1e-5)

    def test_gradient_of_a_whole_power_with_no_constant_term(self):
        gradient = jax.grad(lambda x: js.pow(x, 2.0).sum())(jnp.array([0.0, 2, 1]))
        self.assert_close(gradient, [6, 4, 0])


def fractions(x):
    return [Fraction(float(c)) for c in x]


class CompositionTest(testing.TestCase):
    @parameterized.parameters(float, complex)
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
        n = 1024 if EXHAUSTIVE else 200
        catalan = [float(Fraction(math.comb(2 * k, k), (k + 1) * 4**k)) for k in range(n - 1)]
        self.assert_close(js.revert([0, 1, -0.25], n=n)[1:], catalan, rtol=1e-11)

    def test_recenter(self):
        x = self.random_series(N, decay=0.5)
        exact = ref.compose(fractions(x), [Fraction(1, 4), 1], N)
        self.assert_close(js.recenter(x, 0.25), list(map(float, exact)), rtol=1e-11)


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


class PolynomialTest(testing.TestCase):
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

    def test_evaluate(self):
        x = self.random_series(200)
        z = np.array([0, 0.9, -1.1, 0.5j])
        self.assert_close(js.evaluate(x, z), np.polyval(np.asarray(x)[::-1], z))
        self.assert_close(jax.grad(js.evaluate, (0, 1))(x, 0.0), (np.eye(200)[0], x[1]))
        self.assert_close(jax.hessian(js.evaluate, 1)(x, 0.0), 2 * x[2])

    def test_no_overflow_on_the_way(self):
        x = np.eye(201)[200] * 1e-300
        self.assert_close(js.rescale(x, 100.0)[200], 1e100)
        self.assert_close(js.to_derivatives(x)[200], float(Fraction(1e-300) * math.factorial(200)))
        self.assert_close(js.from_derivatives(js.to_derivatives(x)), x)


if __name__ == "__main__":
    absltest.main()

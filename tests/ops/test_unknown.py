"""What a series' unknown terms could change is NaN, in values and in derivatives, and no more."""

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest
from jax.experimental import checkify
from scipy import special, stats

import jaxseries as js
from jaxseries import Series, testing
from tests.sampling import sampled, slow, trials

N, Z = 60, Series.variable
_recenter = jax.jit(lambda x, a: js.recenter(Series(x), a).coeffs)


def in_both_modes(f, x):
    return jax.jit(lambda x: (jax.jacfwd(f)(x), jax.jacrev(f)(x)))(x)


class TailTest(testing.TestCase):
    @trials(quick=30, ci=200, everything=2000)
    def test_recentring_is_right_or_nan(self, rng):
        """The series are positive, with any growth, curvature and gaps."""
        j, k = np.arange(12.0 * N)[:, None], np.arange(N)
        rate, power, period = 10 ** rng.uniform(-1, 1), rng.uniform(-3, 3), rng.choice([1, 1, 2, 7])
        logs = j * np.log(rate) + power * np.log1p(j) - rng.choice([0, 1]) * special.gammaln(j + 1)
        logs = np.where(j % period == 0, logs, -np.inf)
        a = 10 ** rng.uniform(-3, -0.3) / rate
        terms = np.exp(logs + (j - k).clip(0) * np.log(a) + np.log(special.comb(j, k).clip(1)))
        terms *= j >= k
        exact, tail = terms.sum(0), terms[N:].sum(0)
        y = np.asarray(_recenter(np.exp(logs[:N, 0]), a))
        finite = np.isfinite(y)
        np.testing.assert_allclose(y[finite], exact[finite], rtol=1e-7)
        self.assertTrue(finite[np.logical_and.accumulate(tail < 1e-20 * exact)].all())

    @slow
    def test_what_counts_as_a_polynomial(self):
        square, expected = Series([0, 0, 1.0]), [9, 6, 1]
        self.assert_close(js.recenter(square, 3, polynomial=True).coeffs, expected)
        self.assert_close(js.compose(square, 3 + Z(3), polynomial=True).coeffs, expected)
        self.assert_close(js.recenter(square.coeffs, 3), expected)
        self.assert_close(js.recenter(Series(square.stored, 4), 3).stored, expected)
        error, y = checkify.checkify(js.recenter)(square, 3.0)
        self.assertTrue(np.isnan(y.coeffs).all())
        self.assertIn("polynomial=True", error.get())

    @sampled({"plain": lambda s: s, "wide": js.wide}, quick=0, ci=1)
    def test_thinning_onto_a_comb(self, form):
        law = js.exp(5 * (form(Z(N)) - 1))(0.5 + Z(N) ** 3 / 2).coeffs
        exact = np.kron(stats.poisson.pmf(np.arange(N // 3), 2.5), [1, 0, 0])
        self.assert_close(law, exact, atol=0)


@slow
class DerivativeTest(testing.TestCase):
    def check(self, found, expected):
        for derivative in found:
            np.testing.assert_allclose(derivative, expected, atol=1e-14)

    def test_in_a_constant_term_of_zero(self):
        def f(p):
            return js.exp(Z(4))(p[0] + p[1] * Z(4)).coeffs

        expected = [[1, 0], [1, 1], [1 / 2, 1], [np.nan, 1 / 2]]
        self.check(in_both_modes(f, jnp.array([0.0, 1])), expected)

    def test_each_order_beside_a_moving_zero_loses_a_term(self):
        def sinc(a):
            return (js.sin(a + Z(6)) / (a + Z(6))).coeffs

        self.check(in_both_modes(sinc, 0.0), [0, -1 / 3, 0, 1 / 30, np.nan, np.nan])
        self.check(in_both_modes(jax.jacrev(sinc), 0.0), [-1 / 3, 0, 1 / 10, *[np.nan] * 3])
        error, _ = checkify.checkify(jax.grad(lambda a: sinc(a)[4]))(0.0)
        self.assertIn("zeros have cancelled", error.get())

    @sampled(
        {
            "quotient": (lambda a: js.expm1(a * Z(4)) / Z(4), [1, 1, 1 / 2, np.nan]),
            "root": (lambda a: js.sqrt(a * Z(4) ** 2 + Z(4) ** 3), [0, 1 / 2, -1 / 4, np.nan]),
        },
        quick=0,
    )
    def test_an_undetermined_coefficient_has_none(self, f, expected):
        self.check(in_both_modes(lambda a: f(a).coeffs, 1.0), expected)
        self.assertIn("do not determine", checkify.checkify(f(1.0).coefficient)(3)[0].get())

    def test_debug_nans_sees_none_in_an_ordinary_gradient(self):
        def f(a):
            return js.exp(Z(4))(a * Z(4)).coefficient(2) + js.div([1], jnp.stack([1, -a]), n=4)[3]

        with jax.debug_nans():
            self.assert_close(jax.grad(f)(1.0), 4)

    def test_a_log_that_is_nan_has_none(self):
        def logs(a):
            return (a * Series([1.0, -1, 0])).log_coefficient([0, 1, 2])

        self.check(in_both_modes(logs, 2.0), [1 / 2, np.nan, 0])


if __name__ == "__main__":
    absltest.main()

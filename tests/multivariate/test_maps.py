"""Derivatives, evaluation, composition and reversion in several variables, against fractions."""

import math
from fractions import Fraction

import jax
import numpy as np
from absl.testing import absltest, parameterized
from jax.experimental import checkify

import jaxseries as js
from tests.multivariate.reference import Polynomial, assert_right, drawn, exponents
from tests.sampling import sampled, slow, trials


class CalculusTest(parameterized.TestCase):
    @sampled([(0, 1), (1, 2), (2, 4), (1, 0)], quick=1)
    @trials(1, 2)
    def test_derivative_and_integral(self, wrt, order, rng):
        s = drawn(rng, 3, 4)
        lower = np.array(exponents(3, 4 - order))
        factors = [math.perm(k + order, order) for k in lower[:, wrt]]
        expected = s.coefficient(lower + order * np.eye(3, dtype=int)[wrt]) * np.array(factors)
        np.testing.assert_array_equal(js.derivative(s, order, wrt=wrt).coeffs, expected)
        normalized = js.derivative(s, order, wrt=wrt, normalized=True)
        np.testing.assert_allclose(normalized.coeffs, expected / math.factorial(order), rtol=1e-15)
        area = js.integral(s, 7, wrt=wrt)
        np.testing.assert_allclose(js.derivative(area, wrt=wrt).coeffs, s.coeffs, rtol=1e-15)
        rest = area.coeffs[area.exponents[:, wrt] == 0]
        np.testing.assert_array_equal(rest, [7] + [0] * (len(rest) - 1))

    def test_derivatives_at_the_point(self):
        s = js.MultiSeries(np.ones(35), 3)
        factorials = [math.prod(map(math.factorial, e)) for e in exponents(3, 4)]
        np.testing.assert_array_equal(js.to_derivatives(s).coeffs, factorials)
        np.testing.assert_allclose(js.from_derivatives(s).coeffs * np.array(factorials), 1)


class CompositionTest(parameterized.TestCase):
    @sampled([(1, 0), (1, 12), (3, 4)], quick=1)
    @trials(1, 3)
    def test_values_at_points(self, variables, order, rng):
        s, points = drawn(rng, variables, order, batch=(2,)), rng.normal(size=(3, 1, variables))
        found = s(points)
        self.assertEqual(found.shape, (2, 3, 1))
        for i, j in np.ndindex(2, 3):
            exact, at = Polynomial.of(s[i]), list(map(Fraction, points[j, 0]))
            size = abs(exact)(*map(abs, at))
            self.assertLessEqual(abs(found[i, j, 0] - float(exact(*at))), 1e-14 * size)

    @slow
    def test_many_points_take_little_memory(self):
        z, points = (
            js.variables(np.zeros(4), order=8),
            np.linspace(-1, 1, 120_012).reshape(3, -1, 4),
        )
        s = js.stack([(1 + z.sum()) ** 8, z[0] * z[3]])
        compiled = jax.jit(lambda s, points: s(points)).lower(s, points).compile()
        expected = (1 + points.sum(-1)) ** 8, points[..., 0] * points[..., 3]
        np.testing.assert_allclose(compiled(s, points), expected, rtol=1e-12, atol=1e-9)
        self.assertLess(compiled.memory_analysis().temp_size_in_bytes, 2**25)

    @sampled(
        [(2, 3, 2, 3), (3, 2, 2, 4), (2, 4, 3, 2), (2, 0, 1, 2), (1, 2, 2, 0), (2, 7, 2, 7)],
        quick=1,
        ci=3,
    )
    @trials(1, 3)
    def test_maps(self, variables, order, inner_variables, inner_order, rng):
        s = drawn(rng, variables, order, batch=(2,), spread=3)
        m = drawn(rng, inner_variables, inner_order, batch=(variables,), spread=3)
        outer, inner = Polynomial.of(s[1]), [Polynomial.of(x) for x in m]
        assert_right(s(m)[1], outer(*inner).floats(), abs(outer)(*map(abs, inner)).floats())

    @trials(1, 3)
    def test_along_a_curve(self, rng):
        s, curve = drawn(rng, 2, 3), js.Series(rng.normal(size=(2, 3)), known=8)
        exact = Polynomial.of(s)(*(Polynomial.of(js.MultiSeries(c, 1)) for c in curve.coeffs))
        self.assertEqual(s(curve).known, 8)
        np.testing.assert_allclose(s(curve).coeffs, exact.floats(), atol=1e-13)

    @slow
    def test_along_a_wide_curve(self):
        x, y = js.variables([0.0, 0.0], order=2)
        curve = js.wide(js.Series([[0, 1e200, 0], [0, 1e300, 0]]))
        self.assertAlmostEqual((x * y)(curve).log_coefficient(2), 500 * math.log(10))

    @slow
    def test_in_a_series_of_one_variable(self):
        x, y = js.variables([0.0, 0.0], order=4)
        geometric = js.Series(np.ones(4))
        np.testing.assert_array_equal(geometric(x + y).coeffs, [1, 1, 1, 1, 2, 1, 1, 3, 3, 1])
        self.assertTrue(np.isnan(geometric(0.9 + x).coeffs).all())
        found = js.compose([0, 0, 1], 3 + x * y)
        np.testing.assert_array_equal(found.coeffs, ((3 + x * y) ** 2).coeffs)


class ReversionTest(parameterized.TestCase):
    def test_a_shear_has_a_polynomial_inverse(self):
        x, y = js.variables([0.0, 0.0], order=4)
        found = js.revert(js.stack([2 * y, x + y * y]))
        np.testing.assert_array_equal(found.coeffs, js.stack([y - x * x / 4, x / 2]).coeffs)

    @sampled([(1, 6), (2, 1), (3, 4)], quick=0, ci=2)
    @trials(1, 3)
    def test_it_undoes_each_map_of_a_batch(self, variables, order, rng):
        identity = js.variables(np.zeros((2, variables)), order=order)
        m = drawn(rng, variables, order, 0, (variables, 2)) / 2 + 2 * identity
        inverse = js.revert(m)
        exact = Polynomial.of(m[0, 1])(*map(Polynomial.of, inverse[:, 1]))
        np.testing.assert_allclose(exact.floats(), identity[0, 1].coeffs, atol=1e-14)
        np.testing.assert_allclose(inverse(m).coeffs, identity.coeffs, atol=1e-14)

    @slow
    def test_units_do_not_matter(self):
        x, y = js.variables([0.0, 0.0], order=3)
        m, units = js.stack([1e-30 * x + y + x * y, x + y + x * x]), np.array([2.0**120, 1])
        expected = js.revert(m)(js.stack([x, y]) / units)
        np.testing.assert_allclose(js.revert(m * units).coeffs, expected.coeffs, rtol=1e-13)

    @slow
    def test_no_inverse_is_loud(self):
        x, y = js.variables([0.0, 0.0], order=2)
        revert = jax.jit(checkify.checkify(js.revert))
        for m in ([x + 1, y], [x, x * y], [0.1 * x + 0.3 * y, 0.7 * x + 2.1 * y]):
            error, found = revert(js.stack(m))
            self.assertIn("no inverse", error.get())
            self.assertTrue(np.isnan(found.coeffs).all())


if __name__ == "__main__":
    absltest.main()

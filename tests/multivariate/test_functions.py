"""Arithmetic and elementary functions in several variables, against fractions and mpmath."""

import math
from fractions import Fraction

import jax
import mpmath
import numpy as np
from absl.testing import absltest, parameterized
from jax.experimental import checkify

import jaxseries as js
from tests import reference
from tests.multivariate.reference import Polynomial, applied, assert_right, drawn, exponents
from tests.sampling import sampled, slow, trials

# The function, its mpmath form, and the interval of its constant terms.
FUNCTIONS = {
    name: (getattr(js, name), getattr(mpmath, name.replace("arc", "a")), ends)
    for names, ends in {
        "arcsinh arctan cos cosh erf exp expm1 sin sinh tanh": (-3, 3),
        "arccos arcsin arctanh log1p tan": (-0.9, 0.9),
        "arccosh log sqrt": (1.1, 9),
    }.items()
    for name in names.split()
} | {
    "inv": (js.inv, lambda x: 1 / x, (-3, -0.1)),
    "inv1p": (js.inv1p, lambda x: -x / (1 + x), (-1e-9, 1e-9)),
    "log1p_exp": (js.log1p_exp, lambda x: mpmath.log1p(mpmath.exp(x)), (-9, 9)),
    "rsqrt": (js.rsqrt, lambda x: x**-0.5, (0.1, 3)),
    "sqr": (js.sqr, lambda x: x * x, (-3, 3)),
    "power of two": (lambda x: 2**x, lambda x: 2**x, (-3, 3)),
    "traced power": (
        jax.jit(lambda x: x ** (1.75 + 0 * x.coeffs[0].real)),
        lambda x: x**1.75,
        (1, 3),
    ),
}
FUNCTIONS |= {
    f"power {p}": (lambda x, p=p: x**p, lambda x, p=p: x**p, (0.5, 2))
    for p in (-12, -3, -1.5, 0.25, 2.5, 20.5)
}
SIZES = [(1, 0), (1, 30), (2, 9), (3, 4), (5, 3), (12, 1)]


def binomial(p):
    return lambda at, order: [mpmath.binomial(p, k) * at ** (p - k) for k in range(order + 1)]


def exponential(at, order):
    return [mpmath.exp(at) / mpmath.factorial(k) for k in range(order + 1)]


def arctangent(at, order):
    with mpmath.workdps(200):
        later = [((-1) ** k / (at + 1j) ** k).imag / k for k in range(1, order + 1)]
    return [mpmath.atan(at), *later]


class ArithmeticTest(parameterized.TestCase):
    @sampled(SIZES, quick=1, ci=2)
    @trials(2, 5)
    def test_products_and_quotients(self, variables, order, rng):
        a, b = (drawn(rng, variables, order, at, spread=2) for at in (None, 1.5))
        x, y = Polynomial.of(a), Polynomial.of(b)
        assert_right(a * b, (x * y).floats(), (abs(x) * abs(y)).floats(), 20)
        table = [(-1) ** k * Fraction(2, 3) ** (k + 1) for k in range(order + 1)]
        sizes = abs(x) * abs(y).in_table(list(map(abs, table)))
        assert_right(a / b, (x * y.in_table(table)).floats(), sizes.floats())

    @slow
    def test_multinomial_coefficients_at_a_size_that_users_bring(self):
        s = js.variables(np.zeros(6), order=10).sum()
        rows = s.exponents.tolist()
        counts = [math.factorial(sum(e)) // math.prod(map(math.factorial, e)) for e in rows]
        np.testing.assert_array_equal((1 / (1 - s)).coeffs, counts)
        np.testing.assert_allclose(js.to_derivatives(js.exp(s)).coeffs, 1, rtol=1e-14)

    @sampled([(), (0,), (1,), (3, 7)], quick=1)
    @trials(1, 1)
    def test_a_batch_is_its_rows(self, *batch, rng):
        a, b = drawn(rng, 2, 3, batch=batch), drawn(rng, 2, 3, 2.0)
        found = a * b / (b + 1)
        self.assertEqual(found.shape, batch)
        for i in np.ndindex(batch):
            row = js.MultiSeries(np.asarray(a.coeffs)[i], 2) * b / (b + 1)
            np.testing.assert_allclose(np.asarray(found.coeffs)[i], row.coeffs, atol=1e-14)

    @trials(1, 3)
    def test_matrix_products_and_prod(self, rng):
        a, b = drawn(rng, 2, 3, batch=(2, 3)), drawn(rng, 2, 3, batch=(3,))
        weights, v = rng.normal(size=(2, 3)), [Polynomial.of(s) for s in b]
        for found, row in ((a @ b)[1], map(Polynomial.of, a[1])), ((weights @ b)[0], weights[0]):
            total = sum((y * x for x, y in zip(row, v, strict=True)), v[0] * 0)
            np.testing.assert_allclose(found.coeffs, total.floats(), atol=1e-14)
        np.testing.assert_allclose(js.prod(b).coeffs, (v[0] * v[1] * v[2]).floats(), atol=1e-14)

    @sampled({"static": lambda x, p: x**p, "traced": jax.jit(js.pow)}, quick=1)
    def test_a_whole_power_is_exact_at_any_constant_term(self, power):
        x, y = js.variables([0.0, 0.0], order=10)
        for at, p in ((0, 0), (0, 3), (3, 2), (-2, 4), (1, 9)):
            base = at + x + 3 * y * y * (p < 9)
            exact = math.prod([Polynomial.of(base)] * p, start=Polynomial.of(1 + 0 * x))
            assert_right(power(base, p), exact.floats(), abs(exact).floats())

    def test_a_series_as_the_exponent(self):
        x, y = js.variables([2.0, 3.0], order=2)
        log = math.log(2)
        expected = [8, 12, 8 * log, 6, 4 + 12 * log, 4 * log**2]
        np.testing.assert_allclose((x**y).coeffs, expected, rtol=1e-14)
        np.testing.assert_array_equal((0**y).coeffs, 0)


class ElementaryTest(parameterized.TestCase):
    def compare(self, f, exact, ends, dtype, rng):
        at = rng.uniform(*ends) * (
            np.exp(1j * rng.uniform(-0.3, 0.3)) if dtype is np.complex128 else 1
        )
        x = drawn(rng, 3, 4, at, dtype=dtype, spread=jax.numpy.finfo(dtype).precision / 4)
        y = f(x)
        self.assertEqual(y.dtype, dtype)
        # A table's entry may be near a zero of its own, and is then right beside its neighbours.
        expected, sizes = applied(exact, x)
        nearby = applied(exact, x + dtype(0.01))[1]
        assert_right(y, expected, np.maximum(sizes, nearby))

    @sampled(FUNCTIONS, quick=1, ci=6, always=["exp"])
    @trials(2, 4, 20)
    def test_real(self, f, exact, ends, rng):
        self.compare(f, exact, ends, np.float64, rng)

    @sampled(FUNCTIONS, quick=1, ci=4)
    @trials(2, 4, 20)
    def test_complex(self, f, exact, ends, rng):
        self.compare(f, exact, ends, np.complex128, rng)

    @sampled(FUNCTIONS, quick=0, ci=4)
    @trials(2, 4, 20)
    def test_single_precision(self, f, exact, ends, rng):
        self.compare(f, exact, ends, np.float32, rng)

    @sampled(["sin", "tan", "sinh", "tanh", "erf", "arcsin", "arctan", "arcsinh"], quick=0, ci=2)
    def test_an_odd_function_has_no_even_terms(self, name):
        x, y = js.variables([0.0, 0.0], order=7)
        found = getattr(js, name)(x / 3 + y + x * x * y)
        np.testing.assert_array_equal(found.coeffs[found.exponents.sum(-1) % 2 == 0], 0)

    @sampled(["sqrt", "log", "arcsin", "arccos", "arccosh", "arctanh"], quick=0, ci=2)
    def test_a_cut_has_the_branch_of_one_variable(self, name):
        f = getattr(js, name)
        for at in (complex(-2, 0.0), complex(-2, -0.0)):
            found = f(js.variables([at], order=4)[0]).coeffs
            np.testing.assert_allclose(found, f(js.Series.variable(5, at)).coeffs, rtol=1e-13)


class StabilityTest(parameterized.TestCase):
    """At a high order, the Taylor series of these functions would be sums of huge terms."""

    @sampled(["arctan", "arcsinh", "tanh", "log1p_exp", "power 2.5", "traced power"], quick=0, ci=2)
    def test_against_mpmath(self, name):
        f, exact, _ = FUNCTIONS[name]
        x = js.MultiSeries(np.pad([1.0, 0.9, 0.3], (0, 38)), 1)
        expected = abs(wanted := applied(exact, x)[0])
        sizes = np.maximum(expected, np.pad(np.sqrt(expected[:-2] * expected[2:]), 1))
        assert_right(f(x), wanted, sizes, roundings=10_000)


def power_by_mpmath(coeffs, p):
    """Returns the coefficients of a power in one variable."""
    with mpmath.workdps(150):
        x = [mpmath.mpf(float(c)) for c in coeffs]
        return np.array(reference.power(x, p, len(x), x[0] ** p), float)


class NoiseTest(parameterized.TestCase):
    """A recurrence may be unstable at a high order, although its problem is well conditioned."""

    def assert_right_or_nan(self, found, exact, right_up_to):
        kept = ~np.isnan(found)
        self.assertTrue(kept[:right_up_to].all())
        np.testing.assert_allclose(found[kept], exact[kept], rtol=1e-7)

    @sampled(
        {
            "fixed": lambda x: x**7.5,
            "traced": lambda x: jax.jit(js.pow)(x, 7.5),
            "series": lambda x: x ** (7.5 + 0 * x),
        },
        quick=0,
        ci=1,
    )
    def test_a_power_past_its_peak_is_right_or_nan(self, power):
        quartic, (i, j) = np.pad([1, 2, 1.5, 0.5, 0.1], (0, 41)), np.array(exponents(2, 45)).T
        # The base is that quartic of x + y / 1024.
        of_sum = np.array(list(map(math.comb, (i + j).tolist(), j.tolist()))) * 1024.0**-j
        error, found = checkify.checkify(power)(js.MultiSeries(quartic[i + j] * of_sum, 2))
        self.assertIn("rounding errors", error.get())
        exact = power_by_mpmath(quartic, 7.5)[i + j] * of_sum
        self.assert_right_or_nan(found.coeffs, exact, np.sum(i + j < 20))

    @slow
    def test_a_slope_is_right_or_nan(self):
        hump = np.array([3**k / math.factorial(k) for k in range(61)])
        slope = jax.jacfwd(lambda a: ((js.MultiSeries(hump, 1) + a) ** 3.5).coeffs)(0.0)
        self.assert_right_or_nan(slope, 3.5 * power_by_mpmath(hump, 2.5), 30)

    @slow
    def test_an_unstable_exponential_is_right_or_nan(self):
        x = np.pad([0, -7.6, 1.2, 0.2], (0, 327))
        with mpmath.workdps(150):
            exact = reference.exp(list(map(mpmath.mpf, x[:4])), len(x), mpmath.mpf(1))
        found = js.exp(js.MultiSeries(x, 1)).coeffs
        self.assert_right_or_nan(found, np.array(exact, float), 100)

    @slow
    def test_a_coefficient_that_cancels_is_no_noise(self):
        # Along the first axis the base is a perfect square, and so the power is a cubic.
        x, y = js.variables(np.array([[0.7, 0], [1.3, 0], [0.31, 0]], np.float32), order=12)
        for unit in 1, 1e-3:
            self.assertTrue(np.isfinite(((x * x + (unit * y) ** 2) ** 1.5).coeffs).all())
        dense = drawn(np.random.default_rng(0), 4, 8, 2.0, (200,), np.float32)
        self.assertTrue(np.isfinite((dense**2.5).coeffs).all())

    @sampled(
        {
            "traced root": lambda x: jax.jit(js.pow)(x * x, 0.5),
            "series exponent": lambda x: x ** (5 + 0 * x) / x**4,
            "exp of a log": lambda x: js.exp(js.log(x)),
        },
        quick=0,
        ci=1,
    )
    def test_a_polynomial_result_is_no_noise(self, identity):
        x, y = js.variables([0.0, 0.0], order=50)
        line = 0.7 + 0.1 * x + 0.03 * y
        np.testing.assert_allclose(identity(line).coeffs, line.coeffs, atol=1e-14)


class RangeTest(parameterized.TestCase):
    """A coefficient in range is right, although others on the way to it are not."""

    @sampled(
        {
            "exp of distant units": (js.exp, exponential, 0, 1e-120, 1e70),
            "exp that underflows": (js.exp, exponential, -900, 1e60, 1),
            "softplus that underflows": (js.log1p_exp, exponential, -900, 1e60, 1),
            "inverse of distant units": (js.inv, binomial(-1), 1, 1e-120, 1e70),
            "inverse that overflows": (js.inv, binomial(-1), 1e-100, 1e-100, 1e-160),
            "power that underflows": (lambda x: x**-2, binomial(-2), 1e200, 1e260, 1e230),
            "root of distant units": (js.sqrt, binomial(0.5), 1, 1e-120, 1e70),
            "power of a tiny base": (lambda x: x**2.5, binomial(2.5), 1e-100, 1e-100, 1e-110),
            "power of a huge base": (lambda x: x**1.5, binomial(1.5), 1e150, 1e150, 1e140),
            "arctan of a huge argument": (js.arctan, arctangent, 1e100, 1e100, 1e90),
            "whole power of a huge base": (lambda x: x**9, binomial(9), 1e30, 1e30, 1e-40),
            "table of distant units": (js.sin, None, 1, 1e-120, 1e70),
        },
        quick=1,
        ci=4,
    )
    def test_functions(self, f, table, at, *slopes):
        x = js.MultiSeries(np.pad([at, *slopes], (0, 12)), 2)
        assert_right(f(x), *applied(mpmath.sin, x, table), roundings=2000)

    @sampled(
        FUNCTIONS
        | {
            "power 7": (lambda x: x**7, lambda x: x**7, (-1, 1)),
            "series exponent": (lambda x: x**x, lambda x: x**x, (0.5, 2)),
        },
        quick=0,
        ci=2,
    )
    @trials(1, 2)
    def test_the_square_of_one_variable_underflows(self, f, exact, ends, rng):
        """The term in x^2 y^2 is in range. So the units of x must not make it wrong."""
        dtype, units = [(np.float64, [1e-170, 1e60]), (np.float32, [1e-20, 1e7])][rng.integers(2)]
        x = drawn(rng, 2, 4, rng.uniform(*ends)).coeffs.at[1:3].set(rng.uniform(0.5, 1, 2))
        scales = [float(mpmath.fprod(map(mpmath.power, units, e))) for e in exponents(2, 4)]
        x = np.asarray(x * np.array(scales), dtype)
        x = js.MultiSeries(np.where(abs(x) < np.finfo(dtype).tiny, 0, x), 2)
        assert_right(f(x), *applied(exact, x), roundings=2000)

    @slow
    def test_a_coefficient_that_no_units_can_save_is_nan(self):
        x, y = js.variables([0.0, 0.0], order=4)
        error, found = checkify.checkify(js.arcsin)(1e-200 * x + 1e100 * y + x**4)
        self.assertIn("range of floats", error.get())
        terms = found.coefficient([[2, 1], [1, 2], [4, 0], [0, 2]])
        np.testing.assert_allclose(terms, [np.nan, 0.5, 1, 0])

    @slow
    def test_a_tiny_slope_leaves_the_gradient_as_it_is(self):
        def cubic_term(coeffs):
            return js.tan(js.MultiSeries(coeffs, 1)).coefficient([3])

        found = jax.grad(cubic_term)(np.array([0.5, 1e-200, 0, 0]))
        np.testing.assert_allclose(found[3], math.cos(0.5) ** -2)

    @slow
    def test_single_precision_beyond_the_range_of_factorials(self):
        x = js.variables(np.zeros(1, np.float32), order=45)[0] * 16
        k = np.arange(46)
        exact = [(i % 2) * (-1) ** (i // 2) * 16**i / math.factorial(i) for i in k.tolist()]
        np.testing.assert_allclose(js.sin(x).coeffs, exact, rtol=1e-5)
        np.testing.assert_allclose(js.to_derivatives(js.exp(x / 4)).coeffs, 4.0**k, rtol=1e-5)

    @slow
    def test_an_overflow_reaches_no_other_coefficient_or_gradient(self):
        def low_term(a):
            x, y = js.variables([0.0, 0.0], order=4)
            return (js.exp(a * x + 1e200 * y) * (1 + x)).coefficient([2, 0])

        np.testing.assert_allclose(jax.value_and_grad(low_term)(3.0), (7.5, 4))


class DomainTest(parameterized.TestCase):
    @sampled(["log", "sqrt", "inv", "arcsin"], quick=0, ci=2)
    def test_a_row_that_is_masked_out_has_no_gradient(self, name):
        def total(at):
            y = getattr(js, name)(js.variables(at[:, None], order=2)[0])
            return js.where([False, True], y, 0).coeffs.sum()

        slopes = jax.grad(total)(np.array([-2.0 * (name != "inv"), 0.5]))
        self.assertEqual(slopes[0], 0)
        self.assertTrue(np.isfinite(slopes[1]))

    @sampled(
        {
            "div": (lambda x: x / x, 0, "divisor's constant term is zero"),
            "inv": (js.inv, 0, "pole"),
            "log": (js.log, -1, "zero or negative"),
            "log1p": (js.log1p, -1, "zero or negative"),
            "sqrt": (js.sqrt, -1, "domain"),
            "sqrt at zero": (js.sqrt, 0, "branch point"),
            "power at zero": (lambda x: x**2.5, 0, "branch point"),
            "arcsin": (js.arcsin, 2, "domain"),
            "arctanh": (js.arctanh, 2, "domain"),
            "arctanh at its pole": (js.arctanh, 1, "domain"),
        },
        quick=1,
        ci=4,
    )
    def test_outside_is_loud_in_its_own_row(self, f, at, cause):
        checked = jax.jit(checkify.checkify(lambda at: f(js.variables(at, order=3)[0]).coeffs))
        error, found = checked(np.array([[at, 0], [0.5, 0]]))
        self.assertIn(cause, error.get())
        self.assertFalse(
            np.isfinite(found[0, [exponents(2, 3).index((k, 0)) for k in (1, 2)]]).any()
        )
        self.assertTrue(np.isfinite(found[1]).all())
        self.assertIsNone(checked(np.full((2, 2), 0.5))[0].get())


if __name__ == "__main__":
    absltest.main()

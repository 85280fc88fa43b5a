"""Leading zeros cancel, row by row, and what that leaves undetermined is NaN."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax.experimental import checkify

import jaxseries as js
from jaxseries import Series, testing
from tests import reference as ref
from tests.sampling import sampled, slow


def draw(rng, zeros, stored, dtype=float):
    x = rng.uniform(-0.3, 0.3, stored) / (1 + np.arange(stored)) ** 2
    x = x * np.exp(2j * np.pi * rng.random(stored)) if dtype is complex else x
    x[0] += 1
    return np.pad(x, (zeros, 0))[:stored]


def determined(f, operands, n, rng):
    """Returns f of the operands where any way of continuing them gives the same, or else NaN."""
    first, second = (
        np.array(f(*([*ref.pad(x, m), *rng.uniform(1, 2, 2 * n)] for x, m in operands), n))
        for _ in range(2)
    )
    return np.where(np.logical_and.accumulate(first == second), first, np.nan)


def valuation(x):
    return int(np.flatnonzero(x)[0])


def quotient(a, b, n):
    v = valuation(b)
    return [np.nan] * n if valuation(a) < v else ref.div(a[v:], b[v:], n)


def catalan(rate, n=8, method="auto"):
    z = Series.variable(n)
    return js.div(1 - js.sqrt(1 - 4 * rate * z, method=method), 2 * rate * z, method=method)


class ValueTest(testing.TestCase):
    def same(self, actual, expected):
        actual = np.asarray(actual)
        np.testing.assert_allclose(
            np.where(np.isinf(actual), np.nan, actual), expected, 1e-11, 1e-14
        )

    # 300 rows take the branch for large batches, and 67 terms are padded outside jit.
    @sampled(
        [
            ((7, 7), (7, 7), 25, float),
            ((67, 67), (5, 67), 25, float),
            ((12, 14), (9, 9), 300, complex),
            ((4, 10), (12, 12), 25, float),
            ((9, 9), (6, 6), 300, float),
        ],
        quick=0,
        always=[0, 2],
    )
    def test_quotients(self, first, second, rows, dtype):
        rng, n = np.random.default_rng(0), min(first[1], second[1])
        zeros = itertools.islice(itertools.cycle(itertools.product(range(4), repeat=2)), rows)
        pairs = [(draw(rng, u, first[0], dtype), draw(rng, v, second[0])) for u, v in zeros]
        a, b = zip(*pairs, strict=True)
        expected = [
            determined(quotient, [(x, first[1]), (y, second[1])], n, rng)
            for x, y in zip(a, b, strict=True)
        ]
        self.same((Series(a, first[1]) / Series(b, second[1])).to_array(), expected)

    def test_polynomials_leave_nothing_undetermined(self):
        self.same(js.div([0, 0, 1], [0, 0, 1, -1], n=5), np.ones(5))
        self.same(js.div([0, 0, 0, 0, 2, 2], [0, 0, 0, 0, 1], n=2), [2, 2])
        self.same(js.div([0], [0, 1], n=2), [0, 0])
        self.same(js.sqrt([0, 0, 0, 0, 1, 2, 1], n=4), [0, 0, 1, 1])
        self.same(js.sqrt([0, 0], n=4), np.zeros(4))
        self.same(js.div(Series([0, 1], 9), Series([0, 1, -1], 9), n=8).to_array(), np.ones(8))

    @sampled([(9, 9, 12, float), (7, 67, 12, complex), (10, 10, 300, float)], quick=0, always=[0])
    def test_powers(self, stored, n, rows, dtype):
        rng = np.random.default_rng(1)
        cases = [
            (2, 0.5),
            (3, 1 / 3),
            (6, 1 / 3),
            (2, 1.5),
            (4, 0.25),
            (0, -0.7),
            (5, 0.6),
            (4, 9.5),
        ]
        cases = list(itertools.islice(itertools.cycle([*cases, (1, 2.0), (3, 0.0)]), rows))
        x = [draw(rng, v, stored, dtype) for v, _ in cases]

        def expected(x, v, p):
            def power(x, n):
                return ref.pad(ref.shifted(ref.power(x[v:], p, n, x[v] ** p), round(v * p)), n)

            return determined(power, [(x, n)], n, rng)

        actual = js.pow(Series(x, n), np.array([p for _, p in cases])).to_array()
        self.same(actual, [expected(row, *case) for row, case in zip(x, cases, strict=True)])

    def test_static_exponents_and_single_precision(self):
        x = np.float32([0, 0, 0, 8, 24, 24, 8])
        expected = [0, 2, 2, 0, 0, np.nan, np.nan]
        np.testing.assert_allclose(jax.jit(lambda x: js.pow(x, 1 / 3))(x), expected, atol=1e-6)

    def test_all_known_coefficients_are_zero(self):
        self.same(js.sqrt(np.zeros(5)), [0, 0, 0, np.nan, np.nan])
        self.same(js.div(np.zeros(3), [0, 1, 1]), [0, 0, np.nan])

    def test_a_root_takes_the_branch_of_its_leading_coefficient(self):
        self.same(js.sqrt([0, 0, -4 + 0j], n=3), [0, 2j, 0])

    def test_a_tiny_leading_coefficient_is_no_zero(self):
        self.same(js.div([0, 1e-300, 0], [0, 1e-300, 1e-300]), [1, -1, np.nan])

    def test_cancels_again(self):
        self.same(
            ((catalan(1.0, 6) - 1) / Series.variable(6)).coeffs, [1, 2, 5, 14, np.nan, np.nan]
        )

    @slow
    def test_an_undetermined_tail_stays_put_in_a_reversion_by_fft(self):
        y = js.revert([0, 1, -0.25, *[0] * 695, np.nan, np.nan], method="fft")
        self.same(y[:4], [0, 1, 1 / 4, 1 / 8])
        np.testing.assert_array_equal(np.flatnonzero(np.isnan(y)), [698, 699])

    def test_nearby_lengths_share_a_program(self):
        js.div(np.arange(99.0), np.arange(99.0))
        with self.assert_no_recompiles():
            y = js.div(np.arange(98.0), np.arange(98.0))
        self.same(y, [1, *[0] * 96, np.nan])

    @parameterized.parameters(
        (lambda x: js.div(np.ones(4), x), [0, 1], "pole"),
        (lambda x: js.div(np.zeros(4), x), [0, 0], "no coefficient is left"),
        (js.inv, [0, 1], "pole"),
        (js.rsqrt, [0, 0, 1], "pole"),
        (js.rsqrt, [0, 1], "branch point"),
        (js.sqrt, [0, 1], "branch point"),
        (js.sqrt, [0, 0, -1], "negative"),
        (lambda x: js.pow(x, -2), [0, 1], "pole"),
        (lambda x: js.pow(x, np.array(0.4)), [0, 0, 1], "branch point"),
    )
    def test_checkify_says_which(self, f, start, cause):
        x = np.array([ref.pad(start, 4), [1.0, 1, 1, 1]])
        error, y = checkify.checkify(f)(x)
        self.assertIn(cause, error.get())
        self.assertEqual(np.isfinite(y).all(-1).tolist(), [False, True])

    @slow
    def test_an_undetermined_tail_is_no_error(self):
        error, _ = checkify.checkify(lambda: js.sqrt(catalan(1.0) * Series([0, 0, 1], 8)))()
        self.assertIsNone(error.get())


class GradientTest(testing.TestCase):
    @slow
    def test_every_determined_coefficient_has_its_derivatives(self):
        k = np.arange(7)
        numbers = np.array([math.comb(2 * j, j) / (j + 1) for j in k])

        def f(rate):
            return catalan(rate).coefficient(k)

        modes = jax.jacfwd(f), jax.jacrev(f), jax.hessian(f), jax.jacrev(jax.jacrev(f))
        expected = [k * numbers] * 2 + [k * (k - 1) * numbers] * 2
        self.assert_close(jax.jit(lambda: [mode(1.0) for mode in modes])(), expected, atol=1e-10)

    @slow
    def test_a_common_zero_may_move(self):
        def sinc(at):
            x = Series.variable(8, at)
            return (js.sin(x) / x).coefficient(np.arange(3))

        def modes():
            expanded = js.to_derivatives(js.taylor_coefficients(sinc, 0.0, 3))
            second = js.taylor_coefficients(jax.jacrev(sinc), 0.0, 2)[:, 1]
            return jax.jacrev(sinc)(0.0), jax.hessian(sinc)(0.0), second, *expanded.T[1:]

        slope, curvature = np.array([0, -1 / 3, 0]), np.array([-1 / 3, 0, 1 / 10])
        expected = slope, curvature, curvature, slope, curvature
        self.assert_close(jax.jit(modes)(), expected, atol=1e-14)

    @slow
    def test_a_root_in_every_mode(self):
        def f(a):  # It is sqrt(a) z + z^2 / (2 sqrt(a)) + O(z^3).
            return js.sqrt(jnp.stack([0, 0, a, 1]))[:3]

        def modes():
            expanded = js.to_derivatives(js.taylor_coefficients(f, 1.0, 3))
            return jax.jacfwd(f)(1.0), jax.hessian(f)(1.0), *expanded.T[1:]

        expected = np.array([0, 1 / 2, -1 / 4]), np.array([0, -1 / 4, 3 / 8])
        self.assert_close(jax.jit(modes)(), expected * 2)

    @slow
    def test_the_last_coefficients_of_polynomials(self):
        def f(a, b, pad):
            return js.div(jnp.pad(a, (pad, 0)), jnp.pad(b, (pad, 0)), n=4)

        a, b = self.random_series(5), self.random_series(6, constant=2)
        self.assert_close(*(jax.jacrev(f, (0, 1))(a, b, pad) for pad in (2, 0)), atol=1e-14)

    def test_there_is_none_at_a_pole_or_in_the_exponent(self):
        at_pole = jax.grad(lambda *xs: js.div(*xs)[0], (0, 1))(jnp.ones(3), jnp.arange(3.0))
        self.assertFalse(any(np.isfinite(g).all() for g in at_pole))
        x_ct, p_ct = jax.grad(lambda x, p: js.pow(x, p)[1], (0, 1))(jnp.array([0.0, 0, 4]), 0.5)
        np.testing.assert_array_equal([*x_ct, p_ct], [0, 0, 0.25, np.nan])

    @sampled([("fft", 600), ("auto", 5000)], quick=0, ci=1)
    def test_the_next_ops_are_not_spoilt(self, method, n):
        def f(rate, y):
            y = js.exp(y * rate, method=method)
            y = js.mul(js.sqr(y, method=method), 1 / (1 - Series.variable(y.known)), method=method)
            return y.coefficient(n - 2)

        def both(rate):
            y = catalan(rate, n, method)
            return f(rate, y), f(rate, Series(jnp.nan_to_num(y.coeffs)))

        self.assert_close(*jax.jit(jax.jacrev(both))(0.25), rtol=1e-9)


if __name__ == "__main__":
    absltest.main()

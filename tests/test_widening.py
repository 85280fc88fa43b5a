"""Wide series as users meet them: known values, derivatives and transformations."""

import math
import pickle
import re
from fractions import Fraction

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
from absl.testing import absltest, parameterized
from jax.experimental import checkify
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from scipy import special, stats

import jaxseries as js
from jaxseries import Series, autograd, testing
from tests import reference as ref
from tests.kernels.plans import as_on
from tests.kernels.test_accelerator import lowered
from tests.sampling import by_scope, sampled, slow, very_slow


def variable(n, at=0.0):
    return js.wide(Series.variable(n, at))


def claims(rate, n=5001):
    z = variable(n)
    return js.exp(rate * (z / 2 + z**2 / 2 - 1))


def poisson(rate, n=6):
    """Its terms are out of range at a rate of 2000."""
    return js.exp(rate * (variable(n, jnp.zeros_like(rate)) - 1))


def logs(values):
    return np.array([float(mp.log(abs(v))) if v else -np.inf for v in values])


class ValuesTest(testing.TestCase):
    @slow
    def test_a_compound_poisson_law_and_its_gradient(self):
        value, slope = jax.jvp(lambda r: claims(r).log_coefficient([425, 5000]), [5.0], [1.0])
        self.assert_close(value, [-718.10277849891, -14701.16313722], rtol=1e-12)
        self.assert_close(slope, [43.7445523616, 506.843833357], rtol=1e-11)

    @slow
    def test_a_catalan_number(self):
        z = variable(100_002)
        value = ((1 - js.sqrt(1 - 4 * z)) / (2 * z)).log_coefficient([100_000, 100_001])
        np.testing.assert_allclose(value, [138611.594347599, np.nan], rtol=0, atol=1e-9)

    @slow
    def test_the_partitions_of_a_million(self):
        x = np.zeros(10**6 + 1)
        for d in range(1, len(x)):
            x[d::d] += 1 / d
        self.assertAlmostEqual(js.exp(js.wide(x)).log_coefficient(10**6), 2549.34810593798, 9)

    @very_slow
    def test_an_integer_hidden_markov_model(self):
        def likelihood(mean, p):
            def after(counts, at, n):
                s = variable(n, at)
                if not counts:
                    return js.exp(mean * (s - 1))
                *earlier, y = counts
                a = js.derivative(after(earlier, at * (1 - p), n + y), y, normalized=True)
                return (s * p) ** y * js.rescale(a, 1 - p)

            return after([400, 420, 390], 1.0, 1).log_coefficient(0)

        found = jax.jit(jax.value_and_grad(likelihood, (0, 1)))(1000.0, 0.4)
        self.assert_close(found, (-12.526130208785, (0.0056196655179, 13.568339077147)), rtol=1e-9)

    @sampled([np.float32, np.float64], quick=0, ci=1)
    def test_the_promise_at_length(self, dtype):
        n = 2**17
        k, q, mean = np.unique(np.linspace(0, n - 1, 200).astype(int)), dtype(0.3), dtype(0.7 * n)

        def laws(q, mean):
            z = variable(n, jnp.zeros_like(q))
            law = js.exp(mean * (z - 1))
            tilted = js.rescale(js.from_derivatives(1 / (1 - z)), mean) * js.exp(0 * z - mean)
            ys = law, tilted, ((1 - q) + q * z) ** n, js.sqr(law), (1 - q * z) ** -1000.5
            return [y.log_coefficient(k) for y in ys]

        with jax.enable_x64(dtype == np.float64):
            found = jax.jit(laws)(q, mean)
        with mp.workdps(40):
            rest, q, mean = (mp.mpf(float(v)) for v in (1 - q, q, mean))
            exact = [
                *[lambda k: mp.exp(-mean) * mean**k / mp.factorial(k)] * 2,
                lambda k: mp.binomial(n, k) * q**k * rest ** (n - k),
                lambda k: mp.exp(-2 * mean) * (2 * mean) ** k / mp.factorial(k),
                lambda k: mp.binomial(k + 999.5, k) * q**k,
            ]
            exact = [logs(map(f, k.tolist())) for f in exact]
        promise = 1e-9 if dtype == np.float64 else 1e-3
        np.testing.assert_allclose(found, exact, rtol=np.finfo(dtype).eps, atol=promise)

    @slow
    def test_a_whole_power_past_its_degree(self):
        counts = [1]
        for _ in range(300):
            counts = np.convolve(np.array(counts, object), np.array([500, 0, 30, 2], object))
        found = js.pow(js.wide(Series([500, 0, 30, 2], 1000)), 300).slog()[1]
        np.testing.assert_allclose(found, logs([*counts, *[0] * 99]), rtol=0, atol=1e-9)

    @slow
    def test_constant_terms_far_out(self):
        x = variable(3, -1e6)
        self.assert_close(js.log(js.exp(x)), x, rtol=1e-14, atol=1e-14)
        self.assert_close(js.cosh(x).slog()[1], 1e6 - np.log([2, 2, 4]), rtol=1e-15)

    @slow
    def test_an_inf_or_nan_spoils_only_later_terms_of_its_row(self):
        x = np.ones((2, 200))
        x[0, 150] = np.nan
        x = js.rescale(js.wide(x), 1e-30)
        for y in (x * x, 1 / x, js.exp(x)):
            np.testing.assert_array_equal(np.argwhere(np.isnan(y.slog()[1]))[:, 1], range(150, 200))

    @slow
    def test_taylor(self):
        def f(t):
            v = jnp.exp(2000 * (t - 1)) * jnp.arange(1.0, 4)
            v = jnp.linalg.solve(jnp.eye(3) / 2, jnp.ones((3, 3)) @ jnp.cumsum(v))
            return jax.lax.cond(t < 1, lambda: v.at[np.array([0, 0])].add(v[1])[0], lambda: t)

        expected = stats.poisson.logpmf(np.arange(50), 2000) + np.log(60)
        self.assert_close(js.taylor(f, variable(50)).slog()[1], expected, rtol=1e-13)


class InterfaceTest(testing.TestCase):
    def test_reading(self):
        s = js.wide(Series([2.0, 0, -4], 5))
        for t in (s, Series(s.stored, 5)):
            np.testing.assert_array_equal(t.slog()[0], [1, 0, -1, 0, 0])
            self.assert_close(
                t.slog()[1], np.array([np.log(2), -np.inf, np.log(4), -np.inf, -np.inf])
            )
            np.testing.assert_allclose(t.log_coefficient([0, 2, 4]), [np.log(2), np.nan, -np.inf])
            self.assertTrue(np.isnan(jax.jit(t.log_coefficient)(5)))
            with self.assertRaisesRegex(IndexError, "log_coefficient: got k=5"):
                t.log_coefficient(5)
        self.assertEqual(
            (s.to_array().tolist(), s(2.0), s.coefficient(2)), ([2, 0, -4, 0, 0], -14, -4)
        )

    @slow
    def test_reading_without_jit(self):
        with jax.disable_jit():
            s = js.from_log([-2000.0, 0])
            self.assertEqual((s.log_coefficient(0).round(9), s.coefficient(1)), (-2000, 1))

    @slow
    def test_floats_are_rounded_once_at_the_end(self):
        s = js.from_log([-2000, 0, 2000.0])
        self.assertEqual(s.coeffs.tolist(), [0, 1, np.inf])
        self.assertAlmostEqual(
            js.from_log([-np.inf, -np.inf, 1000])(1e-200), 1.970071114017e34, -23
        )

    @slow
    def test_constants_beyond_the_floats(self):
        huge, tiny, s = 10**400, Fraction(1, 10**400), js.wide([1, 10**400])
        found = [
            js.high(s / huge, 1),
            js.high(js.mul(s, [tiny, 0]), 1),
            js.high(js.rescale(s, tiny), 1),
            js.low(js.add_scalar(s, huge), 1) * tiny,
            js.low(js.stack([s, huge])[1], 1) * tiny,
        ]
        self.assert_close([y.coeffs for y in found], [[1]] * 5)
        self.assert_close(s(tiny), 2)
        with jax.enable_x64(False):
            self.assert_close((js.wide([1e60]) * 1e-60).coeffs, np.float32([1]))

    def test_complex_signs(self):
        s = js.from_log([[900.0, -np.inf]], sign=np.array([[1j], [-1]]))
        self.assert_close(s.slog()[0], np.array([[1j, 0], [-1, 0]]))
        self.assert_close(s.log_coefficient(0), 900 + np.array([0.5j, 1j]) * np.pi)
        with self.assertRaisesRegex(TypeError, "returns the sign first"):
            js.from_log(*s.slog())

    def test_input_beyond_the_range_of_its_floats(self):
        exact = [math.factorial(300), Fraction(1, 10**500), 0, 0.5]
        with jax.enable_x64(False):
            found = js.wide(exact).slog()[1], js.wide(np.array([1e-300, -1e300j])).slog()[1]
        np.testing.assert_allclose(
            found[0],
            [special.gammaln(301), *np.log(10) * np.array([-500, -np.inf]), np.log(0.5)],
            1e-6,
        )
        np.testing.assert_allclose(found[1], np.log([1e-300, 1e300]), 1e-6)

    def test_as_an_array_of_series(self):
        size = -2000 + np.arange(12.0).reshape(2, 3, 2)
        s = js.from_log(size)
        self.assert_close(s.T.reshape(6)[1:3].slog()[1], size.swapaxes(0, 1).reshape(6, 2)[1:3])
        self.assert_close(s.sum(1).slog()[1], special.logsumexp(size, 1))
        self.assert_close((np.ones(2) @ s).slog()[1], special.logsumexp(size, 0))
        self.assertTrue(np.isnan(jax.jit(lambda i: s[i].slog()[1])(2)).all())
        self.assert_close(pickle.loads(pickle.dumps(s)), s, rtol=0)

    @slow
    def test_a_plain_operand_gains_the_range_too(self):
        y = js.pow(Series([1e-200, 1.0], 4), js.wide(Series([-1.0], 4)))
        self.assert_close(y.slog()[1], np.log(1e200) * np.arange(1, 5), rtol=1e-13)

    @slow
    def test_checkify_names_the_cause(self):
        for f, cause in ((js.log, "zero or negative"), (js.sqrt, "branch point")):
            self.assertIn(cause, checkify.checkify(f)(variable(3))[0].get())
        self.assertIsNone(checkify.checkify(js.log)(js.from_log([-2000.0, 0]))[0].get())

    def test_nothing_else_drops_the_range_silently(self):
        tiny = js.from_log([-2000.0, -3000])
        with self.assertRaises(AssertionError):
            self.assert_close(tiny, 2 * tiny)
        with self.assertRaisesRegex(TypeError, "from_log"):
            autograd.Variable(tiny)

    def test_a_plain_program_has_nothing_wide(self):
        jaxpr = jax.make_jaxpr(jax.grad(lambda x: js.exp(Series(x)).log_coefficient(3)))(np.ones(4))
        self.assertNotIn("series_wide", str(jaxpr))


class DerivativesTest(testing.TestCase):
    """Zeros have no size of their own, but may have derivatives."""

    def check(self, f, naive, x, hessian=False):
        with mp.workdps(60):
            orders = np.eye(len(x), dtype=int)
            orders = orders[:, None] + orders if hessian else orders
            expected = np.apply_along_axis(
                lambda order: float(mp.diff(lambda *x: mp.log(naive(x)), x, order.tolist())),
                -1,
                orders,
            )
        modes = (
            [jax.hessian, lambda f: jax.jacrev(jax.grad(f))] if hessian else [jax.grad, jax.jacfwd]
        )
        for mode in by_scope(quick=modes[:1], ci=modes[:1], everything=modes):
            self.assert_close(jax.jit(mode(f))(np.array(x)), expected, rtol=1e-9, atol=1e-9)

    @sampled([False, True], quick=0, always=[0])
    def test_in_a_comb(self, hessian):
        def f(x):
            y = js.exp(js.wide(Series(x, 502))) * Series([1.0, 2], 502)
            return y.log_coefficient(501)

        def naive(x):
            y = ref.exp(list(x), 502, mp.exp(x[0]))
            return y[501] + 2 * y[500]

        self.check(f, naive, [-3000.0, 0, 3], hessian)

    @parameterized.parameters(False, True)
    @slow
    def test_in_a_weight_of_zero(self, hessian):
        def f(x):
            law = poisson(jnp.array(2000.0))
            y = x[0] * law + (x[1] - 1) * (x[0] * law) + js.sqr(x[0] * variable(6)) * law
            return (y + poisson(jnp.array(2001.0))).log_coefficient(5)

        def naive(x):
            def term(rate, k):
                return mp.exp(-rate) * mp.mpf(rate) ** k / mp.factorial(k)

            return x[0] * x[1] * term(2000, 5) + x[0] ** 2 * term(2000, 3) + term(2001, 5)

        self.check(f, naive, [0.0, 1], hessian)

    @slow
    def test_padding_changes_no_derivative(self):
        def f(theta, length):
            x = jnp.pad(jnp.array([-1.0, 0, 1]), (0, length - 3)) * theta[0]
            y = js.exp(js.wide(Series(x.at[1].set(theta[1]), 602))) * Series([1.0, 2], 602)
            return y.log_coefficient(601)

        found = [jax.jit(jax.grad(f), static_argnums=1)(np.array([3.0, 0]), m) for m in (3, 602)]
        self.assert_close(*found, rtol=1e-9)

    def test_an_unused_zero_or_nan_spoils_no_gradient(self):
        x = jnp.array([2.0, 0, np.nan])
        for s in (Series, js.wide):
            self.assert_close(jax.grad(lambda x, s=s: s(x).slog()[1][0])(x), [0.5, 0, 0])

    @slow
    def test_the_checker_takes_it(self):
        self.assert_gradients(lambda rate: poisson(rate).log_coefficient(5), 2000.0)


class TransformationsTest(testing.TestCase):
    rates = np.linspace(1000, 4500, 8)

    def check(self, found, count=1):
        rates = count * self.rates
        expected = stats.poisson.logpmf(5, rates), count * (5 / rates - 1)
        self.assert_close(found, expected, rtol=1e-12)

    @staticmethod
    def both(rates):
        value, pull = jax.vjp(lambda r: poisson(r).log_coefficient(5), rates)
        return value, *pull(jnp.ones_like(value))

    @slow
    def test_vmap_under_strict_settings(self):
        with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
            self.check(jax.vmap(self.both)(self.rates))

    @slow
    def test_scan_and_checkpoint(self):
        def f(rate):
            step = jax.checkpoint(lambda s, _: (s * poisson(rate), None))
            return jax.lax.scan(step, poisson(rate), length=2)[0].log_coefficient(5)

        self.check(jax.jit(jax.vmap(jax.value_and_grad(f)))(self.rates), 3)

    @sampled(["explicit", "manual", "auto"], quick=0)
    def test_sharding(self, kind):
        mesh = jax.make_mesh(
            (4,), ("i",), (AxisType.Auto if kind == "auto" else AxisType.Explicit,)
        )
        f = jax.shard_map(self.both, mesh=mesh, in_specs=P("i"), out_specs=P("i"))
        with jax.set_mesh(mesh):
            rates = jax.device_put(self.rates, NamedSharding(mesh, P("i")))
            found = jax.jit(f if kind == "manual" else self.both)(rates)
        self.check(found)

    @slow
    def test_a_symbolic_batch(self):
        shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b"), float)
        self.check(jax.export.export(jax.jit(self.both))(shape).call(self.rates))

    @slow
    def test_the_programs_of_other_devices(self):
        def f(x):
            return js.sqr(js.exp(js.from_log(x))).slog()[1]

        x = -special.gammaln(np.arange(1.0, 2101))
        for platform in ("cuda", "tpu"):
            self.assert_close(as_on(platform, f, x), f(x), rtol=1e-12)
        self.assertNotRegex(lowered("tpu", f, x), r"\.fft|triangular|bitcast.*64>|complex<f64")

    @parameterized.parameters("tpu", "cuda")
    @slow
    def test_float32_needs_no_64_bit_type(self, platform):
        f = jax.grad(lambda x: (js.exp(js.wide(x)) ** 2.5).log_coefficient(2099))
        with jax.enable_x64(False):
            text = lowered(platform, f, np.ones(2100, np.float32))
        self.assertEmpty(re.findall(r"%.* = .*-> .*tensor<[^>]*(?:f64|i64)>", text)[:3])


if __name__ == "__main__":
    absltest.main()

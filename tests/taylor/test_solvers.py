"""`ode` and `root`: known series, what they take and return, and how they fail."""

import functools
import math
from fractions import Fraction

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
from absl.testing import absltest, parameterized
from jax.experimental import checkify

import jaxseries as js
from jaxseries import testing
from jaxseries._taylor.solvers import equation
from tests import reference as ref
from tests.sampling import sampled, slow, trials


def trees(y, z):
    return y - z * jnp.exp(y)


def lorenz(x, t):
    return jnp.stack([10 * (x[1] - x[0]), x[0] * (28 - x[2]) - x[1], x[0] * x[1] - 8 / 3 * x[2]])


def exact_lorenz(start, n):
    x, y, z = ([Fraction(v)] for v in start)
    for k in range(1, n):
        xz, xy = (sum(a * b for a, b in zip(x, v[::-1], strict=True)) for v in (z, y))
        rates = 10 * (y[-1] - x[-1]), 28 * x[-1] - xz - y[-1], xy - Fraction(8, 3) * z[-1]
        x, y, z = ([*v, rate / k] for v, rate in zip((x, y, z), rates, strict=True))
    return np.array([x, y, z], float)


@jax.jit
def solve_both(p):
    def value(y):
        return functools.reduce(lambda total, c: total * y + c, p[::-1])

    return js.root(lambda y, z: y - z * value(y), 0, 9), js.ode(lambda x, t: value(x) + t, 0, 9)


def message(f, *args):
    return str(jax.jit(checkify.checkify(f))(*args)[0].get())


class ValuesTest(testing.TestCase):
    def test_trees(self):
        exact = [0, *(k ** (k - 1) / math.factorial(k) for k in range(1, 30))]
        self.assert_close(js.root(trees, 0.3, 30), exact, rtol=1e-14)

    @slow
    def test_keplers_equation(self):
        """By Lagrange's inversion, for a batch that f takes entry by entry."""
        anomalies = np.array([1.0, 2.0, 1000.0])
        found = js.root(lambda y, z: y - anomalies - z * jnp.sin(y), anomalies + 0.2, 7)
        for row, m in zip(found, anomalies, strict=True):
            exact = [
                mp.diff(lambda x, k=k: mp.sin(x) ** k, m, k - 1) / mp.fac(k) for k in range(1, 7)
            ]
            self.assert_close(row, np.array([m, *exact], float), rtol=1e-12)

    @sampled([1, 5, 300], quick=0, always=[2])
    def test_lorenz(self, rows):
        """300 rows go through in groups, and a NaN must not stay behind for the next."""
        starts = np.random.default_rng(0).uniform(1, 2, (rows + 1, 3))
        starts[0] = np.nan
        found = jax.vmap(lambda x: js.ode(lorenz, x, 40))(starts)
        self.assertTrue(np.isnan(found[0]).all() and np.isfinite(found[1:]).all())
        self.assert_close(found[-1], exact_lorenz(starts[-1], 40), rtol=1e-10)

    @trials(quick=10, ci=25, everything=500)
    def test_polynomial_equations(self, rng):
        """The solutions of y = z p(y), and of x' = p(x) + t, in exact arithmetic."""
        p = rng.integers(0, 10, 4).tolist()
        y = x = [Fraction(0)] * 9
        for _ in range(9):
            y = [0, *ref.compose(p, y, 8)]
            x = [0, *(Fraction(c + (k == 2), k) for k, c in enumerate(ref.compose(p, x, 8), 1))]
        self.assert_close(np.array(solve_both(np.array(p, float))), np.array([y, x], float))

    def test_the_time_of_the_start(self):
        found = js.ode(lambda x, t: x / t, 6.0, 4, t0=np.array(2.0))
        self.assert_close(found, [6, 3, 0, 0], atol=1e-16)

    def test_polynomial_factors(self):
        """Fibonacci's numbers, from the logarithmic derivative of 1 / (1 - t - t^2)."""
        found = js.ode(lambda x, t: x * (1 + 2 * t) / (1 - t - t**2), np.ones(2), 70)
        exact = [round(mp.fibonacci(k)) for k in range(1, 71)]
        self.assert_close(found, np.array([exact] * 2, float), rtol=1e-13)

    @slow
    def test_zeros_cancel_in_the_variable(self):
        sine_integral = [0, 1, 0, -1 / 18, 0, 1 / 600]
        self.assert_close(js.ode(lambda x, t: jnp.sin(t) / t, 0, 6), sine_integral)
        found = js.root(lambda y, z: y * (jnp.expm1(z) / z) - 1, 2.0, 5)
        self.assert_close(found, [1, -1 / 2, 1 / 12, 0, -1 / 720], atol=1e-16)

    def test_a_system_in_a_pytree(self):
        """a = 1 + z b^2 and b = a, with b's equation first: Catalan's numbers."""

        def f(y, z):
            return {"a": y["b"].sum() - y["a"], "b": (y["a"] - 1 - z * y["b"] @ y["b"])[None]}

        found = js.root(f, {"a": 3, "b": np.zeros(1)}, 6)
        self.assert_close(found, {"a": [1, 1, 2, 5, 14, 42.0], "b": [[1, 1, 2, 5, 14, 42.0]]})

    @slow
    def test_complex_unknowns(self):
        turn = [1j**k / math.factorial(k) for k in range(6)]
        self.assert_close(js.ode(lambda x, t: 1j * x * abs(x), 1.0, 6), turn, atol=1e-15)
        found = js.root(lambda y, z: 2 * y + y.conj() * (1 + z) - 1j, 0.0, 5)
        self.assert_close(found, [1j] * 5)

    def test_series_give_series(self):
        found = js.root(trees, js.Series.variable(2), 4)
        self.assertEqual(found.known, 4)
        self.assert_close(found.coeffs, [0, 1, 1, 1.5])

    @parameterized.parameters(0, 1, 2)
    def test_few_terms(self, n):
        self.assert_close(js.ode(lambda x, t: 2 * x, 1.0, n), np.array([1.0, 2])[:n])
        self.assert_close(js.root(trees, 0.5, n), np.array([0.0, 1])[:n])

    def test_lists_stand_for_arrays(self):
        found = js.ode(lambda x, t: [x[1], -x[0]], [0, 1], 3)
        self.assert_close(found, np.array([[0, 1, 0], [1, 0, -0.5]]))

    @sampled([np.float32, jnp.bfloat16, np.complex64], quick=0)
    def test_keeps_the_dtype(self, dtype):
        x = js.ode(lambda x, t: x + t, np.ones((), dtype), 3)
        y = js.root(trees, np.zeros((), dtype), 3)
        self.assert_close((x, y), (np.array([1, 1, 1], dtype), np.array([0, 1, 1], dtype)))

    def test_a_second_call_compiles_nothing(self):
        js.ode(lorenz, np.ones(3), 5)
        with jax.log_compiles(), self.assertLogs("jax") as logs:
            js.ode(lambda x, t: lorenz(x, t), np.zeros(3), 5)
            jax.jit(lambda: 1)()  # To show that compilations are logged.
        self.assertLen([line for line in logs.output if "Compiling" in line], 1)

    @slow
    def test_a_custom_rule_compiles_once_until_it_changes(self):
        settings = {"slope": 1.0}

        def f(x, t):
            table = jax.custom_jvp(lambda x: jnp.round(x))
            table.defjvps(lambda dx, y, x: settings["slope"] * dx)
            return jax.nn.relu(table(x))

        self.assert_close(js.ode(f, 1.0, 3), [1, 1, 0.5])
        compiled = equation._compiled.cache_info().misses
        js.ode(f, 1.0, 3)
        self.assertEqual(equation._compiled.cache_info().misses, compiled)
        settings["slope"] = 2.0
        self.assert_close(js.ode(f, 1.0, 3), [1, 1, 1.0])

    def test_stop_gradient_leaves_the_equation_as_it_is(self):
        found = js.root(lambda y, z: y + jax.lax.stop_gradient(y * y) - 2 - z, 1.2, 3)
        self.assert_close(found, [1, 1 / 3, -1 / 27])

    @sampled([(jnp.arctan, 3.0, 0.0), (jnp.log, 5.0, 1.0)], quick=1)
    def test_steps_that_overshoot_are_damped(self, f, guess, exact):
        self.assert_close(js.root(lambda y, z: f(y) - z, guess, 2), [exact, 1.0], atol=1e-15)

    @slow
    def test_the_program_does_not_grow(self):
        def size(n):
            return len(jax.jit(lambda y: js.root(trees, y, n)).lower(0.0).as_text().splitlines())

        self.assertEqual(size(10), size(60))
        self.assertEqual(size(100), size(2000))
        self.assertAlmostEqual(size(4000) / size(30000), 1, delta=0.02)


class LongTest(testing.TestCase):
    def assert_terms(self, found, exact, rtol=1e-11):
        ks = np.linspace(1, found.shape[-1] - 1, 200).astype(int)
        self.assert_close(found[ks], np.array([exact(int(k)) for k in ks], found.dtype), rtol=rtol)

    @sampled([2**14, 40_000], quick=0, ci=1)
    def test_trees(self, n):
        found = js.root(lambda y, z: y - z * jnp.exp(y - 1), 0.0, n)
        self.assert_terms(found, lambda k: mp.mpf(k) ** (k - 1) / mp.fac(k) / mp.e**k)

    @slow
    def test_rows_that_an_fft_cannot_certify(self):
        """Ternary trees: flat, and decaying through 250 decades, with zeros between the terms."""
        rates = np.array([4 / 27, 2 / 27])
        found = jax.vmap(lambda r: js.root(lambda y, z: y - 1 - r * z**3 * y**3, 1.0, 2500))(rates)
        for row, r in zip(found, rates, strict=True):
            self.assert_terms(
                row,
                lambda k, r=r: (
                    (k % 3 == 0)
                    * mp.binomial(k, k // 3)
                    / (2 * (k // 3) + 1)
                    * mp.mpf(r) ** (k // 3)
                ),
            )

    @slow
    def test_a_comb_keeps_its_zeros(self):
        found = js.ode(lambda x, t: t * x * x, 1.0, 2200)  # 1 / (1 - z^2 / 2)
        self.assert_terms(found[:2000], lambda k: (1 - k % 2) * 2 ** (-k / 2))

    @slow
    def test_a_complex_gradient(self):
        def last(x0):
            return js.ode(lambda x, t: x * x, x0, 3000)[-1]

        x0 = np.exp(0.5j)
        found = jax.jit(jax.value_and_grad(last, holomorphic=True))(x0)
        self.assert_close(found, (x0**3000, 3000 * x0**2999), rtol=1e-10)

    @slow
    def test_a_wide_start(self, n=1500):
        """k^(k - 1) a^k / k!, and its derivative, far beyond the floats."""

        def last(a):
            y = js.root(lambda y, z: y - a * z * jnp.exp(y), js.wide([0.0]), n + 1)
            return y.log_coefficient(n)

        exact = (n - 1) * math.log(n) - math.lgamma(n + 1) + n * math.log(50)
        self.assert_close(jax.jit(jax.value_and_grad(last))(50.0), (exact, n / 50), rtol=1e-12)

    @slow
    def test_a_wide_variable(self):
        found = js.ode(lambda x, t: jnp.exp(t), js.wide([0.0]), 301).log_coefficient(300)
        self.assert_close(found, -math.lgamma(301))


class FailuresTest(testing.TestCase):
    @parameterized.parameters(js.ode, js.root)
    def test_mismatches(self, solve):
        name = solve.__name__
        with self.assertRaisesRegex(TypeError, f"{name}: f returns the pytree structure .*stack"):
            solve(lambda x, t: (x[1], x[0]), np.ones(2), 3)
        with self.assertRaisesRegex(ValueError, rf"{name}: .* \(\) for .0\['a'\], .* \(2,\)"):
            solve(lambda x, t: {"a": x["a"].sum()}, {"a": np.ones(2)}, 3)
        with self.assertRaisesRegex(ValueError, "no unknown"):
            solve(lambda x, t: x, (), 3)
        with self.assertRaisesRegex(TypeError, "n is traced"):
            jax.jit(lambda n: solve(lambda x, t: x, 1.0, n))(3)

    @sampled(
        {
            "a double root": (lambda y: y * y - 2 * y + 1, 1.2, "is singular at"),
            "a flat guess": (lambda y: y * y - 1, 0.0, "is singular at"),
            "no root": (lambda y: y * y + 1, 0.5, "did not converge"),
            "a double root at 0": (lambda y: y * y, 0.1, "is singular at"),
            "a double root to rounding": (lambda y: jnp.cos(y) + 1, np.pi, "is singular at"),
            "a triple root": (lambda y: y**3 - 3 * y**2 + 3 * y - 1, 2.0, "singular"),
            "a cycle": (lambda y: y**3 - 2 * y + 2, 0.0, "did not converge"),
            "outside the domain": (jnp.log, -1.0, "did not converge"),
            "a matrix of rank 1 to rounding": (
                lambda y: np.outer([0.1, 0.3], [0.7, 1.1]) @ y,
                np.zeros(2),
                "is singular at",
            ),
        },
        quick=0,
        always=["a double root", "no root"],
    )
    def test_no_simple_root(self, f, guess, cause):
        error, y = jax.jit(checkify.checkify(lambda y: js.root(lambda y, z: f(y) - z, y, 4)))(guess)
        self.assertTrue(np.isnan(y).all())
        self.assertIn(cause, str(error.get()))

    @sampled(
        [
            (lambda y: y * y - 1e-40, 1e-19, 1e-20),
            (lambda y: jnp.cos(y + np.pi / 2), 0.0, 0.0),
            (lambda y: 1e30 * jnp.log(y) - 1e30, 1.0, np.e),
            (lambda y: (y + 1e6) - 1e6 - 0.1, 0.0, 0.1),
            (lambda y: jnp.stack([y[0] - 2, y[0] * y[1] - 2e-30]), np.ones(2), [2, 1e-30]),
        ],
        quick=1,
    )
    def test_simple_roots_at_any_scale(self, f, guess, exact):
        found = js.root(lambda y, z: f(y) - z, guess, 2)[..., 0]
        self.assert_close(found, np.array(exact, float), rtol=1e-8, atol=1e-15 * (exact == 0))

    def test_a_failure_stays_in_its_row(self):
        def solve(a):
            return js.root(lambda y, z: y * y - a - z, jnp.ones_like(a), 3)

        a = np.array([0.0, 4, -2])
        for found in (solve(a), jax.vmap(solve)(a)):
            self.assert_close(found[1], [2, 1 / 4, -1 / 64])
            self.assertTrue(np.isnan(found[::2]).all())
        self.assertIn("did not converge", message(jax.vmap(solve), a[1:]))
        self.assertEqual(message(jax.vmap(solve), a[1] + np.arange(2)), "None")

    def test_a_start_with_no_series(self):
        self.assertIn("no power series", message(lambda x: js.ode(lambda x, t: x**0.5, x, 4), 0.0))
        moving = js.Series.variable(3, at=1)
        self.assertIn(
            "more than a constant", message(lambda x: js.ode(lambda x, t: x, x, 4), moving)
        )


if __name__ == "__main__":
    absltest.main()

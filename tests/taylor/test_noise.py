"""Where a singularity near the point or a steep growth cancels, a coefficient is right or NaN."""

import math

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
from absl.testing import absltest
from jax.experimental import checkify
from jax.scipy import special

import jaxseries as js
from jaxseries import testing
from tests.faults.rows import exact
from tests.sampling import generator, sampled, slow

# Each is a function of t and of the module that has the elementary functions.
STABLE = {
    "sin t / t": lambda t, m: m.sin(t) / t,
    "a double pole": lambda t, m: (1 - m.cos(t)) / t**2,
    "an exact quotient": lambda t, m: (t**3 + 2 * t) / t,
}
TRUE_POLES = {
    "cos t / t": lambda t, m: m.cos(t) / t,
    "a weak pole": lambda t, m: (m.sin(t) + 1e-9) / t,
}
NOISY = {
    "t / expm1 t": lambda t, m: t / m.expm1(t),
    "a difference of poles": lambda t, m: 1 / t - 1 / m.sin(t) + 1,
    "a product with a pole": lambda t, m: m.sin(t) * t**-1,
    "the exp of a log": lambda t, m: m.exp(2 * m.log(t)) + 1,
    "the root of a square": lambda t, m: m.sqrt(m.sin(t) ** 2),
}
STEEP = {
    "a product of exponentials": lambda t, m: m.exp(30 * t) * m.exp(-30 * t),
    "a quotient of them": lambda t, m: m.exp(30 * t) / m.exp(29 * t),
    "powers of a constant": lambda t, m: 2 ** (40 * t) * 2 ** (-40 * t),
    "a sharp softplus": lambda t, m: m.log1p(m.exp(30 * t)),
    "the log of cosh": lambda t, m: m.log(m.cosh(30 * t)),
    "the arcsinh of sinh": lambda t, m: (mp.asinh if m is mp else m.arcsinh)(m.sinh(30 * t)),
    "the root of an exponential": lambda t, m: m.sqrt(m.exp(30 * t)),
    "the log of a high power": lambda t, m: m.log((1 + t * t) ** 20),
    "the log of two bells": lambda t, m: m.log(m.exp(-50 * t * t) + m.exp(-50 * (t - 0.1) ** 2)),
}


def sinc(t):
    return jnp.sinc(t / np.pi)


def triangle(t):
    return jnp.array([[t, 0], [t, 1]])


# In each pair, the first is the second in disguise, and has a singularity at or near 0.
DISGUISED = {
    "arccos": (lambda t: jnp.arccos(jnp.cos(t)), lambda t: t),
    "an angle": (lambda t: jnp.angle(jnp.expm1(1j * t)), lambda t: (np.pi + t) / 2),
    "tan of arctan": (lambda t: jnp.tan(jnp.arctan(100 * t)), lambda t: 100 * t),
    "gammainc": (lambda t: special.gammainc(0.5, t * t), special.erf),
    "a solve": (lambda t: jnp.linalg.solve(triangle(t), jnp.stack([jnp.sin(t), t]))[0], sinc),
    "an inverse": (lambda t: jnp.linalg.inv(triangle(t))[0, 0] * jnp.sin(t), sinc),
    "cholesky": (lambda t: jnp.linalg.cholesky(jnp.sin(t) ** 2 * jnp.eye(2))[0, 0], jnp.sin),
    "eigenvalues that nearly cross": (
        lambda t: (jnp.linalg.eigvalsh(jnp.array([[2 * t, 0.01], [0.01, 0]])) ** 2).sum(),
        lambda t: 4 * t * t + 2e-4,
    ),
    "poles in a dot product": (
        lambda t: jnp.stack([1 / t, 1 / (t + t * t)]) @ np.array([1, -1]),
        lambda t: 1 / (1 + t),
    ),
    "an op": (lambda t: js.div(jnp.sin(t)[None], t[None])[0], sinc),
    "a solver": (lambda t: js.root(lambda y, z: y * t - jnp.sin(t) - z, 1.0, 2)[0], sinc),
    "custom_root": (
        lambda t: jax.lax.custom_root(
            lambda y: y * t - jnp.sin(t), 1.0, lambda f, y: y - f(y) / t, lambda g, y: y / g(1.0)
        ),
        sinc,
    ),
}
N = 12


def points(label):
    return 10 ** generator(label).uniform(-4, -0.5, 8)


def references(f, xs, n=N):
    return np.stack([exact(lambda t: f(t, mp), float(x), n) for x in xs])


def expanded(f, n=N):
    return lambda x: js.taylor_coefficients(lambda t: f(t, jnp), x, n)


class NoiseTest(testing.TestCase):
    def assert_right_or_nan(self, actual, expected):
        wrong = abs(actual - expected) > 1e-3 * abs(expected).max(-1, keepdims=True)
        self.assertFalse((wrong & np.isfinite(actual)).any(), (actual, expected))

    @sampled(STABLE | TRUE_POLES, quick=1)
    def test_quotients_by_short_polynomials_keep_their_numbers(self, f):
        xs = points("stable") / 4
        actual, expected = jax.jit(expanded(f))(xs), references(f, xs)
        largest = abs(expected).max(-1, keepdims=True)
        self.assert_close(actual / largest, expected / largest, rtol=0, atol=1e-6)

    @sampled(
        {
            f"{name} {t.__name__}": (f, t)
            for name, f in NOISY.items()
            for t in (np.float32, np.float64)
        },
        quick=1,
        ci=4,
    )
    def test_noise_is_nan(self, f, dtype):
        xs = np.geomspace(1e-4, 1, 13).astype(dtype)
        actual = np.asarray(jax.jit(expanded(f))(xs))
        self.assert_right_or_nan(actual, references(f, xs))
        self.assertTrue(np.isfinite(actual[-1, :6]).all())

    @sampled(DISGUISED, quick=1, ci=4)
    def test_in_any_function_that_has_a_singularity(self, f, plain):
        actual = np.asarray(jax.jit(lambda x: js.taylor_coefficients(f, x, N))(0.01))
        self.assert_right_or_nan(actual, js.taylor_coefficients(plain, 0.01, N))
        self.assertTrue(np.isfinite(actual[:3]).all())

    @sampled(STEEP, quick=1, ci=3)
    def test_so_is_what_a_steep_growth_leaves(self, f):
        xs = np.float32([0.5, 0.75, 1])
        actual = np.asarray(jax.jit(expanded(f, 20))(xs))
        self.assert_right_or_nan(actual, references(f, xs, 20))
        self.assertTrue(np.isfinite(actual[:, :2]).all())

    @slow
    def test_half_precision_has_its_noise_too(self):
        actual = np.asarray(expanded(NOISY["t / expm1 t"], 8)(jnp.bfloat16(0.125)), float)
        self.assert_close(actual[:2], [0.939, -0.479], rtol=0.05)
        self.assertTrue(np.isnan(actual[3:]).all())

    @slow
    def test_a_filter_that_rings_keeps_its_numbers(self):
        poles = [0.9 * np.exp(0.6j), 0.7 * np.exp(0.9j)]
        feedback = np.poly([*poles, *np.conj(poles)]).real.astype(np.float32).tolist()

        def response(t, m):
            return (1 + t) ** 4 / sum(c * t**k for k, c in enumerate(feedback))

        expected = references(response, [0], 60)[0]
        actual = np.asarray(expanded(response, 60)(np.float32(0)), float)
        self.assert_close(actual, expected, rtol=0, atol=1e-4 * abs(expected).max())

    @slow
    def test_whole_numbers_that_are_exact_are_no_noise(self):
        def terms(power, n):
            return js.taylor_coefficients(lambda t: t / (1 - t) ** power, np.float32(0), n)

        np.testing.assert_array_equal(terms(3, 1000), [math.comb(k + 1, 2) for k in range(1000)])
        too_large = np.array([math.comb(k + 4, 5) for k in range(100)])
        self.assert_right_or_nan(np.asarray(terms(6, 100)), too_large)

    @slow
    def test_a_wide_series_measures_its_noise_beyond_the_range_of_floats(self):
        orders = js.taylor(lambda t: 1 / (2 - jnp.exp(t)), js.wide(np.eye(2100)[1]))
        self.assert_close(orders.log_coefficient(2099), -np.log(2) - 2100 * np.log(np.log(2)))

    @slow
    def test_a_side_effect_happens_once_and_hides_no_noise(self):
        seen = []

        def f(t, m):
            jax.debug.callback(seen.append, t)
            return t / m.expm1(t)

        actual = np.asarray(expanded(f)(1e-3))
        jax.effects_barrier()
        self.assertEqual(seen, [1e-3])
        self.assert_right_or_nan(actual, references(NOISY["t / expm1 t"], [1e-3])[0])

    @sampled({name: (STABLE | NOISY)[name] for name in ("sin t / t", "t / expm1 t")}, quick=0, ci=1)
    def test_derivatives_too(self, f):
        xs = points("derivatives")
        slopes = np.asarray(jax.jit(jax.vmap(jax.jacrev(expanded(f))))(xs))
        self.assert_right_or_nan(slopes, references(f, xs, N + 1)[:, 1:] * np.arange(1, N + 1))
        self.assertTrue(np.isfinite(slopes[:, 0]).all())

    @slow
    def test_a_parameter_that_brings_the_pole_back(self):
        def terms(a):
            return js.taylor_coefficients(lambda t: (jnp.sin(t) + a) / t, 0.01, 3)

        self.assert_close(jax.jit(jax.jacfwd(terms))(0.0), [1e2, -1e4, 1e6])

    @slow
    def test_checkify_names_the_noise(self):
        error, _ = jax.jit(checkify.checkify(expanded(NOISY["t / expm1 t"])))(1e-3)
        self.assertIn("rounding noise has drowned", error.get())

    @slow
    def test_a_solver_measures_its_noise(self):
        found = np.asarray(js.ode(lambda x, t: x / t, 1e-3, N, t0=1e-3))
        self.assert_right_or_nan(found, np.array([1e-3, 1] + [0] * (N - 2)))
        self.assertTrue(np.isfinite(found[:4]).all())


if __name__ == "__main__":
    absltest.main()

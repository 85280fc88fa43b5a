"""Special functions beyond the sweep: at high order, differentiated, batched and in float32."""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
from absl.testing import absltest
from jax.scipy import special, stats

import jaxseries as js
from jaxseries import testing
from tests.sampling import sampled, slow
from tests.taylor.sweep.check import sides
from tests.taylor.sweep.scalars import lower, ndtri


def coefficients(f, x, n):
    return jax.jit(lambda x: js.taylor_coefficients(f, x, n))(x)


def exact(f, x, n):
    return next(sides(lambda z: f(x + z), 0, n)).real


FUNCTIONS = {
    "gammaln": (special.gammaln, mp.loggamma, [0.4, 7.0]),
    "erfcx": (special.erfcx, lambda x: mp.exp(x * x) * mp.erfc(x), [0.3, -1.0, 6.0]),
    "i0": (special.i0, lambda x: mp.besseli(0, x), [0.3, 0.0, -9.0]),
    "dawsn": (
        special.dawsn,
        lambda x: mp.sqrt(mp.pi) / 2 * mp.exp(-x * x) * mp.erfi(x),
        [0.3, 5.0, 13.0],
    ),
    "hyp1f1": (
        lambda x: special.hyp1f1(1.5, 2.7, x),
        lambda x: mp.hyp1f1(1.5, 2.7, x),
        [0.3, 0.0, -20.0],
    ),
    "sinc": (jnp.sinc, mp.sincpi, [0.3, 0.0, 2.5]),
    "gammainc": (lambda x: special.gammainc(3.0, x), lambda x: lower(3, x), [0.3, 0.0, 20.0]),
    "ndtri": (special.ndtri, ndtri, [0.3, 0.5]),
    "i1e": (special.i1e, lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), [0.3, -30.0]),
    "spence": (special.spence, lambda x: mp.polylog(2, 1 - x), [0.3, 1.0, 0.52]),
    "expn": (lambda x: special.expn(3, x), lambda x: mp.expint(3, x), [0.3, 9.0]),
    "expi": (special.expi, mp.ei, [0.3, 20.0, -3.0]),
    "log_ndtr": (special.log_ndtr, lambda x: mp.log(mp.ncdf(x)), [0.3, -25.0]),
    "betainc": (
        lambda x: special.betainc(2.5, 3.0, x),
        lambda x: mp.betainc(2.5, 3, 0, x, True),
        [0.3, 0.9],
    ),
    "hyp2f1": (
        lambda x: special.hyp2f1(0.5, 1.2, 2.3, x),
        lambda x: mp.hyp2f1(0.5, 1.2, 2.3, x),
        [0.3, 0.0, -0.7],
    ),
    "polygamma": (lambda x: special.polygamma(2, x), lambda x: mp.polygamma(2, x), [0.4, -2.3]),
    "boxcox": (lambda p: special.boxcox(2.5, p), lambda p: mp.powm1(2.5, p) / p, [0.3, 0.0]),
    "si": (lambda x: special.sici(x)[0], mp.si, [0.3, 0.0, 9.0]),
}
if hasattr(special, "jn"):
    FUNCTIONS["jn"] = lambda x: special.jn(11, x), lambda x: mp.besselj(11, x), [0.3, 0.0, 14.0]
    FUNCTIONS["yn"] = lambda x: special.yn(2, x), lambda x: mp.bessely(2, x), [0.7, 14.0]


class SpecialTest(testing.TestCase):
    def assert_terms(self, actual, expected, rtol):
        """Compares each coefficient against its own size, or its neighbours'."""
        size = np.abs(expected)
        size[..., 1:-1] = np.maximum(size[..., 1:-1], np.sqrt(size[..., :-2] * size[..., 2:]))
        error = np.abs(actual - expected) / (size + 1e-200)
        self.assertLess(error[..., 1:-1].max(), rtol)

    @sampled(FUNCTIONS, quick=0, ci=5)
    def test_at_order_50(self, f, reference, points):
        expected = np.array([exact(reference, x, 51) for x in points])
        self.assert_terms(coefficients(f, np.array(points), 51), expected, 1e-9)

    @sampled(FUNCTIONS, quick=0, ci=5, always=["gammaln"])
    def test_of_a_series_in_float32(self, f, reference, points):
        def inner(z):
            return np.float32(points[0]) + z * (0.5 + z / 4)

        actual = coefficients(lambda z: f(inner(z)), np.float32(0), 7)
        self.assertEqual(actual.dtype, np.float32)
        self.assert_terms(
            actual, exact(lambda z: reference(points[0] + z * (0.5 + z / 4)), 0, 7), 2e-4
        )

    @sampled(FUNCTIONS, quick=0, ci=2)
    def test_derivatives_shift_the_coefficients(self, f, reference, points):
        def terms(x):
            return js.taylor_coefficients(f, x, 5)

        def modes(x):
            nested = js.taylor_coefficients(terms, x, 2)[:, 1]
            return terms(x), jax.jacrev(terms)(x), nested

        value, *slopes = jax.jit(jax.vmap(modes))(np.array(points))
        for slope in slopes:
            self.assert_close(slope[:, :4], value[:, 1:] * np.arange(1, 5), rtol=1e-8, atol=1e-13)

    @sampled(
        [
            (lambda a, x: special.hyp1f1(a, 2.7, x), lambda a, x: mp.hyp1f1(a, 2.7, x), -2.0),
            (
                lambda a, x: stats.gamma.logpdf(x, a),
                lambda a, x: (a - 1) * mp.log(x) - x - mp.loggamma(a),
                1.0,
            ),
            (special.gammainc, lower, 3.0),
            (special.zeta, mp.zeta, 2.5),
            (
                lambda a, x: special.hyp2f1(0.5, a, 2.3, -x),
                lambda a, x: mp.hyp2f1(0.5, a, 2.3, -x),
                1.2,
            ),
        ],
        quick=0,
    )
    def test_gradient_in_a_parameter(self, f, reference, a):
        def slope(x):
            return (reference(a + mp.mpf(1e-12), x) - reference(a - mp.mpf(1e-12), x)) / 2e-12

        actual = jax.jit(jax.jacrev(lambda a: js.taylor_coefficients(lambda x: f(a, x), 0.4, 6)))(a)
        self.assert_close(actual, exact(slope, 0.4, 6), rtol=1e-7)

    @slow
    def test_known_values(self):
        y = coefficients(special.gammaln, 1.0, 301)
        self.assert_close(y[np.array([1, 2, 300])], [-np.euler_gamma, np.pi**2 / 12, 1 / 300])

        def others():
            return (
                js.taylor_coefficients(lambda t: special.xlogy(t, 2), 0.0, 3),
                js.taylor_coefficients(
                    lambda t: special.logsumexp(jnp.arange(2.0), b=jnp.stack([1, t])), 0.0, 4
                ),
                js.taylor_coefficients(lambda t: special.owens_t(0.8, t), 1.0, 4),
                js.taylor_coefficients(lambda x: jnp.hypot(x, 4e-9), 3e-9, 4),
                js.taylor_coefficients(special.log_ndtr, -25.0, 9)[8:],
            )

        expected = (
            [0, 0.693147, 0],
            [0, 2.718282, -3.694528, 6.695179],
            [0.0834863, 0.0419606, -0.0344077, 0.0143337],
            [5e-9, 0.6, 6.4e7, -7.68e15],
            [7.313458e-13],
        )
        for actual, values in zip(jax.jit(others)(), expected, strict=True):
            np.testing.assert_allclose(actual, values, 3e-6, 1e-15 * (values[0] == 0))

    @slow
    def test_a_large_point_and_slope_in_float32(self):
        actual = coefficients(lambda t: special.gammaln(1e6 * (1 + t)), np.float32(0), 12)
        self.assert_terms(actual, exact(lambda t: mp.loggamma(1e6 * (1 + t)), 0, 12), 1e-5)

    @sampled(
        {
            "boxcox": special.boxcox,
            "hyp1f1": lambda a, x: special.hyp1f1(a, 2.7, x),
            "betaln": special.betaln,
            "hypot": jnp.hypot,
            "truncnorm": lambda a, x: stats.truncnorm.cdf(x, scale=a + 1, b=2, a=-1),
            "unary": lambda a, x: (
                a * special.dawsn(x)
                + special.spence(x) * special.i0(x)
                + jnp.sinc(x)
                + special.ndtri(x)
            ),
            "expn": lambda a, x: special.expn(jnp.round(5 * a), x),
        },
        quick=0,
        ci=2,
    )
    def test_vmap_may_put_the_batch_anywhere(self, f):
        a, x = jnp.asarray(np.random.default_rng(0).uniform(0.2, 0.8, (2, 3, 3)))
        pairs = [
            (lambda x: jax.vmap(f, (0, 1))(a, x), lambda x: f(a, x.T)),
            (
                lambda x: jax.vmap(jax.vmap(f, (None, 0)), (0, None))(a[0], x[0]),
                lambda x: f(a[0][:, None], x[0]),
            ),
        ]
        mapped, plain = coefficients(
            lambda x: tuple(zip(*((g(x), h(x)) for g, h in pairs), strict=True)), x, 7
        )
        self.assert_close(mapped, plain)

    @sampled([jnp.hypot, special.boxcox, special.betaln, special.zeta], quick=0, ci=1)
    def test_one_array_as_both_operands(self, f):
        def forms(x):
            one_by_one = jnp.array([[f(x[i, j], x[j, i]) for j in range(2)] for i in range(2)])
            return one_by_one, f(x, x.T), jax.vmap(f, (0, 1))(x, x)

        expected, *others = coefficients(forms, np.array([[1.3, 1.5], [1.7, 1.9]]), 3)
        self.assert_close(others, [expected] * 2)

    def test_a_function_of_the_same_name_is_not_mistaken(self):
        def spence(x):
            return jnp.where(x > 0, x * x, x)

        self.assert_close(js.taylor_coefficients(spence, 1.0, 4), [1, 2, 1, 0])

    def test_refusals(self):
        with self.assertRaisesRegex(NotImplementedError, "only in its last argument"):
            js.taylor_coefficients(lambda a: special.gammainc(a, 1.0), 2.0, 3)
        with self.assertRaisesRegex(NotImplementedError, "derivative of JAX's sinc"):
            js.taylor_coefficients(jax.grad(jnp.sinc), 0.3, 12)

    @slow
    def test_the_program_does_not_grow_with_the_order(self):
        def size(n):
            def f(x):
                return (
                    special.gammaln(x)
                    + special.erfinv(x)
                    + special.i0e(x)
                    + special.gammainc(2.5, x)
                )

            return len(
                str(jax.make_jaxpr(lambda x: js.taylor_coefficients(f, x, n))(0.5)).splitlines()
            )

        self.assertLess(size(1000), 1.2 * size(40))


if __name__ == "__main__":
    absltest.main()

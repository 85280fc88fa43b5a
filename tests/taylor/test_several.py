"""`taylor` and `ode` in several variables, against JAX's nested derivatives and closed forms."""

import functools
import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest
from jax import lax
from jax.experimental import checkify
from jax.scipy import linalg, special, stats

import jaxseries as js
from benchmarks.rule_catalog import with_vjp
from jaxseries import testing
from tests.multivariate.reference import exponents
from tests.sampling import sampled, slow, very_slow
from tests.taylor.sweep.check import Scalar
from tests.taylor.test_sweep import CASES


def by_nested_derivatives(f, at, order):
    """Returns the coefficients of f, a function of a vector, from `jax.jacfwd`."""
    tensors = [f]
    for _ in range(order):
        tensors.append(jax.jacfwd(tensors[-1]))
    values = jax.jit(lambda at: [tensor(at) for tensor in tensors])(at)
    terms = (
        np.asarray(values[sum(e)])[..., *np.repeat(range(len(at)), e)]
        / math.prod(map(math.factorial, e))
        for e in exponents(len(at), order)
    )
    return np.stack(list(terms), -1)


def expansion(f, at, order=3):
    return js.taylor(f, js.variables(at, order=order)).coeffs


def matrix(v):
    return jnp.outer(v, v)[:2, 1:] + jnp.array([[3.0, 1], [0.5, 2]]) + v[0] * jnp.eye(2)


def symmetric(v):
    return matrix(v) @ matrix(v).T


@jax.custom_jvp
def rough_exp(x):
    return lax.stop_gradient(jnp.exp(x))


rough_exp.defjvps(lambda t, y, x: t * rough_exp(x))

SMOOTH = {
    "elementary": lambda v: jnp.sin(v[0] * v[1]) / jnp.sqrt(1 + v @ v) + v[2] ** v[0],
    "special": lambda v: special.gammaln(v.sum()) * special.erfinv(v[0] * v[1]) + special.i0(v[2]),
    "away from kinks": lambda v: (
        jnp.sort(abs(v - 0.45)) * jnp.where(v[0] > v[1], v[2], v.max() ** 2)
    ),
    "products of entries": lambda v: jnp.cumprod(v) * v.prod() + jnp.polyval(v, v[0]),
    "convolution": lambda v: jnp.convolve(v, v * v),
    "scan": lambda v: lax.scan(lambda c, x: (jnp.tanh(c * x + v[0]), c), 1.0, v)[1],
    "cond": lambda v: lax.cond(v[0] > 0, lambda: v * v[1], lambda: jnp.ones(3)),
    "while": lambda v: lax.while_loop(lambda x: x < 5, lambda x: x * (1 + v[1]) + v[2], v[0]),
    "complex": lambda v: abs(jnp.fft.fft(jnp.exp(1j * v))) + jnp.angle(v[0] + 1j * v[1]),
    "solve": lambda v: jnp.linalg.solve(matrix(v), v[:2]) * jnp.linalg.det(matrix(v)),
    "cholesky": lambda v: jnp.linalg.cholesky(symmetric(v)),
    "qr": lambda v: jnp.concatenate(jnp.linalg.qr(matrix(v))),
    "lu": lambda v: jnp.concatenate(linalg.lu(matrix(v))[1:]),
    "eigh": lambda v: jnp.linalg.eigh(symmetric(v))[1] ** 2 * jnp.linalg.eigvalsh(symmetric(v)),
    "svd": lambda v: jnp.linalg.svd(matrix(v), compute_uv=False),
    "pinv": lambda v: jnp.linalg.pinv(jnp.stack([v, v * v + 1])),
    "tridiagonal": lambda v: lax.linalg.tridiagonal_solve(
        v.at[0].set(0), 3 + v, v.at[2].set(0), v[:, None]
    ),
    "custom_jvp": lambda v: rough_exp(v[0] * v[1]) * v[2],
    "this library": lambda v: js.exp(v) + js.div(v, v[::-1]) + js.pow(v, 1.5) + js.log(v),
    "several variables inside": lambda v: (
        (lambda s: js.exp(s) / js.sqrt(s) + js.sin(s))(js.MultiSeries(v, 2)).coeffs
    ),
    "root": lambda v: js.root(lambda y, z: y**3 + v[0] * y - v[1] - z * v[2], 0.5, 2),
}
AT = np.array([0.3, 0.5, 0.7])

# At the origin, each has the series of the second function.
SMOOTH_AT_A_TIE = {
    "softplus": (
        lambda v: jax.nn.softplus(v[0] - v[1]),
        lambda v: jnp.log(1 + jnp.exp(v[0] - v[1])),
    ),
    "logsumexp": (jax.nn.logsumexp, lambda v: jnp.log(jnp.exp(v).sum())),
    "the median of a Cauchy law": (
        lambda v: stats.cauchy.logcdf(v[0] - v[1]),
        lambda v: jnp.log(0.5 + jnp.arctan(v[0] - v[1]) / np.pi),
    ),
    "no variance": (
        lambda v: jax.nn.standardize(v, epsilon=1),
        lambda v: (v - v.mean()) / jnp.sqrt(v.var() + 1),
    ),
    "a frozen maximum": (
        lambda v: jnp.log(jnp.exp(v - lax.stop_gradient(v.max())).sum()),
        lambda v: jnp.log(jnp.exp(v).sum()),
    ),
    "a square": (lambda v: abs(v[0] + v[1]) ** 2, lambda v: (v[0] + v[1]) ** 2),
    "a definite sign": (lambda v: abs(v @ v), lambda v: v @ v),
    "a clipped distance": (lambda v: jnp.maximum((v * v).sum(), 0), lambda v: v @ v),
    "a kink that is only compared": (lambda v: jnp.where(abs(v) < 1, v * v, abs(v)), jnp.square),
    "a kink that loses": (lambda v: v[0] / jnp.maximum(abs(v[1]), 0.5), lambda v: 2 * v[0]),
    "a settled and": (lambda v: jnp.where((v[0] > 0) & (v[1] > 1), 1, v[2]), lambda v: v[2]),
    "beside a tie in a sort": (lambda v: jnp.sort(v + np.array([0, 0, 1]))[2], lambda v: 1 + v[2]),
    "equal series": (lambda v: jax.nn.relu(v - 1).max() + v[0], lambda v: v[0]),
    "missing data": (
        lambda v: jnp.nansum(jnp.where(v > -1, v, 0) * np.array([1, np.nan, 2])),
        lambda v: v[0] + 2 * v[2],
    ),
    "hypot": (lambda v: jnp.hypot(1 + v[0], 1 + v[1]), lambda v: ((1 + v[:2]) ** 2).sum() ** 0.5),
}


def in_wedge(v):
    return (v[1] < v[0]) & (v[0] < 1.001 * v[1])


def wedge(v):
    return jax.nn.relu(v[0] - v[1]) * jax.nn.relu(1.001 * v[1] - v[0])


KINKS = {
    "a wedge": wedge,
    "a horn": lambda v: jnp.where((v[0] ** 2 < v[1]) & (v[1] < 2 * v[0] ** 2), 1.0, 0),
    "a wedge in an index": lambda v: jnp.array([1.0, 2])[in_wedge(v).astype(int)],
    "a wedge in a count": lambda v: lax.scan(lambda c, _: (c + in_wedge(v), None), 0, v)[0] // 2,
    "a wedge in a branch": lambda v: lax.cond(in_wedge(v), lambda: 1, lambda: 2),
    "a wedge in a loop": lambda v: lax.while_loop(
        lambda x: in_wedge(v) & (x < 2), lambda x: x + 1, v[2]
    ),
    "a wedge compared again": lambda v: jnp.where(jnp.where(in_wedge(v), 1.0, 0) > 0.5, 1, v[2]),
    "a wedge compared to 0": lambda v: jnp.where(wedge(v) == 0, 1, v[2]),
    "a wedge beside NaN": lambda v: jnp.nan_to_num(jnp.log(jnp.where(in_wedge(v), 2.0, -1))),
    "a tie that breaks beyond the order": lambda v: jnp.sign(v.prod() * v[0] ** 2),
    "median": jnp.median,
    "the upper end of a law": lambda v: stats.truncnorm.cdf(2 + v[0] - v[1], -1, 2),
    "the end of a density": lambda v: stats.truncnorm.logpdf(2 + v[0] - v[1], -1, 2) > -9,
    "the second largest": lambda v: lax.top_k(v, 2)[0][1],
    "abs": lambda v: abs(v[0]),
    "maximum": lambda v: jnp.maximum(v[0], v[1]),
    "where": lambda v: jnp.where(v[1] > 0, v[1], 0),
    "an even kink": lambda v: abs(v[0] * v[1]),
    "two kinks": lambda v: abs(v[0]) * abs(v[1]),
    "one octant": lambda v: jnp.where((v[0] > 0) & (v[1] < 0) & (v[2] > 0), 1.0, 0),
    "a narrow cone": lambda v: jnp.maximum(v[0] ** 2, 1e-9 * v[1] ** 2),
    "a faint kink": lambda v: 1e-30 * abs(v[0]) + v[1],
    "a late kink": lambda v: abs(v[0]) ** 3 + jnp.exp(v[1]),
    "floor": lambda v: jnp.floor(v[0] + v[2]),
    "argmax": lambda v: jnp.argmax(v),
    "cond": lambda v: lax.cond(v[0] > v[1], jnp.sin, jnp.cos, v[2]),
    "in a scan": lambda v: lax.scan(lambda c, x: (c + jax.nn.relu(x), None), 0.0, v)[0],
    "a norm": jnp.linalg.norm,
    "a pole": lambda v: v[0] / v[1],
    "a hidden pole": lambda v: jnp.nan_to_num(v[0] / v[1]),
}


class TaylorTest(testing.TestCase):
    @sampled(SMOOTH, quick=0, ci=2, always=["scan"])
    def test_against_nested_derivatives(self, f):
        found = jax.jit(functools.partial(expansion, f))(AT)
        self.assert_close(found, by_nested_derivatives(f, AT, 3), rtol=1e-9, atol=1e-10)

    @sampled(list(CASES), quick=0, ci=4)
    def test_every_function_has_the_series_of_each_line(self, key):
        f, at = CASES[key].function_and_point()
        rng = np.random.default_rng(0)
        if not isinstance(CASES[key], Scalar):
            at = rng.normal(size=at.shape)
        slopes, direction = rng.normal(size=(2, *at.shape)), rng.normal(size=2)

        def both(at):
            def g(v):
                return f(at + v[0] * slopes[0] + v[1] * slopes[1])

            line = direction * js.Series.variable(4)
            return js.taylor(g, js.variables([0.0, 0], order=3))(line), js.taylor(g, line)

        found, expected = (np.asarray(y.coeffs) for y in jax.jit(both)(at))
        size = abs(np.nan_to_num(expected, posinf=0, neginf=0)).max(initial=0)
        finite = np.isfinite(expected).all(-1)
        tolerance = 1e-6 if key == "nn.dot_product_attention" else 1e-10  # Its softmax is float32.
        self.assert_close(found[finite], expected[finite], rtol=1e-8, atol=tolerance * size)

    @sampled(SMOOTH_AT_A_TIE, quick=0, ci=1)
    def test_a_smooth_function_is_right_however_it_is_written(self, f, smooth):
        found = jax.jit(functools.partial(expansion, f))(np.zeros(3))
        self.assert_close(found, by_nested_derivatives(smooth, np.zeros(3), 3), atol=1e-14)

    @sampled(KINKS, quick=0, ci=2, always=["a wedge"])
    def test_a_kink_is_nan_in_its_own_row(self, f):
        checked = jax.jit(checkify.checkify(jax.vmap(functools.partial(expansion, f))))
        error, (at_the_kink, beside) = checked(np.stack([0 * AT, AT * 0.9]))
        self.assertIn("jaxseries.", error.get())
        self.assertTrue(np.isnan(at_the_kink[1:]).all())
        self.assertTrue(np.isfinite(beside).all())

    @slow
    def test_a_jump_in_any_one_orthant_is_seen(self):
        def in_orthant(signs):
            return expansion(lambda v: (signs * v > 0).all(), np.zeros(10), 1)

        every = np.array(list(itertools.product([-1.0, 1], repeat=10)))
        self.assertTrue(np.isnan(jax.jit(jax.vmap(in_orthant))(every)).all())

    @sampled(
        {
            "where": lambda u: jnp.where((u > 0) & (u < 9), u, 0),
            "indicator": lambda u: jnp.where(u > 0, 1.0, 0) * u,
            "interp": lambda u: jnp.interp(u, jnp.array([-2.0, 0, 2]), jnp.array([0.0, 0, 2])),
            "sort": lambda u: jnp.sort(jnp.stack([u, 0 * u]), 0)[1],
        },
        quick=0,
        ci=1,
    )
    def test_a_kink_leaves_the_other_entries_alone(self, ramp):
        found = expansion(ramp, np.array([-1.0, 0, 1]), 1)
        np.testing.assert_array_equal(found, [[0, 0, 0, 0], [np.nan] * 4, [1, 0, 0, 1]])

    @slow
    def test_a_kink_in_a_sharded_batch(self):
        def f(v):
            return jnp.where(v[0] > 0, jnp.maximum(v[0], v[1]), abs(v[1]))

        at = np.array([[0.0, 1], [1, 2], [-1, -3], [2, 2]])
        with jax.set_mesh(jax.make_mesh((4,), ("rows",), (jax.sharding.AxisType.Explicit,))):
            found = jax.jit(lambda at: expansion(f, at, 1))(jax.device_put(at, jax.P("rows")))
        np.testing.assert_array_equal(found, [[np.nan] * 3, [2, 0, 1], [3, 0, -1], [np.nan] * 3])

    @slow
    def test_the_cause_of_a_kink_is_named(self):
        error, _ = checkify.checkify(functools.partial(expansion, wedge))(np.zeros(2))
        self.assertIn("equal at this point", error.get())

    @slow
    def test_eigenvalues_that_cross_have_no_series(self):
        found = expansion(lambda v: jnp.linalg.eigvalsh(v[np.array([[0, 1], [1, 2]])]), 0 * AT)
        self.assertTrue(np.isnan(found[:, 1:]).all())

    @slow
    def test_rounding_is_not_taken_for_a_kink(self):
        def softplus(v):
            return jax.nn.softplus(v[0] - v[1])

        single = expansion(softplus, np.zeros(2, np.float32), 5)
        self.assert_close(single, expansion(softplus, np.zeros(2), 5).astype(np.float32), atol=1e-6)
        clipped = expansion(lambda v: jnp.minimum(1, jnp.sin(v[0]) ** 2 + jnp.cos(v[0]) ** 2), AT)
        self.assert_close(clipped, np.eye(20)[0], atol=1e-14)

    @slow
    def test_a_side_effect_happens_once(self):
        seen = []
        expansion(lambda v: (jax.debug.callback(seen.append, v[0]), abs(v))[1], AT)
        jax.effects_barrier()
        self.assertEqual(seen, [AT[0]])

    @slow
    def test_a_kink_has_no_gradient(self):
        slope = jax.jit(jax.grad(lambda at: expansion(lambda v: abs(v[0]) * v[1], at)[0]))
        self.assertTrue(np.isnan(slope(np.array([0.0, 2]))).any())
        self.assert_close(slope(np.array([-3.0, 2])), [-2, 3])

    @slow
    def test_noise_is_nan(self):
        found = expansion(lambda v: jnp.sin(v[0]) / v[0] * jnp.exp(v[1]), np.array([1e-3, 0]), 8)
        exact = expansion(lambda v: jnp.sinc(v[0] / np.pi) * jnp.exp(v[1]), np.array([1e-3, 0]), 8)
        kept = np.isfinite(found)
        self.assertTrue(kept[:6].all() and not kept[-9:].any())
        self.assert_close(found[kept], exact[kept], atol=1e-3)

    @very_slow
    def test_a_loop_that_converges_has_the_series_of_its_limit(self):
        def root(v):
            a = v[0] + v[1] ** 2
            return lax.while_loop(lambda x: abs(x * x - a) > 1e-6, lambda x: (x + a / x) / 2, 1.0)

        at = np.array([2.0, 1])
        expected = by_nested_derivatives(lambda v: jnp.sqrt(v[0] + v[1] ** 2), at, 3)
        self.assert_close(expansion(root, at), expected, rtol=1e-12, atol=1e-15)

    @slow
    def test_a_custom_vjp_is_checked_against_its_body(self):
        right, wrong = (with_vjp(lambda x: x**3, lambda g, x, c=c: c * g * x * x) for c in (3, 4))
        self.assert_close(expansion(right, AT), expansion(lambda x: x**3, AT))
        self.assertTrue(np.isnan(expansion(wrong, AT)[..., 1:]).all())

    def test_pytrees_constants_and_orders(self):
        x, y = js.variables([1.0, 2.0], order=3)
        found = js.taylor(lambda d: {"y": d["a"] * d["b"], "c": 5}, {"a": x, "b": js.low(y, 3)})
        self.assert_close(found, {"y": js.low(x * y, 3), "c": js.low(5 + 0 * x, 3)})
        self.assert_close(js.taylor(jnp.exp, js.low(x, 1)).coeffs, [math.e])

    @slow
    def test_a_rule_of_the_user_gets_a_multi_series(self):
        cube_p = jax.extend.core.Primitive("cube")
        cube_p.def_abstract_eval(lambda x: x)
        js.register_taylor_rule(cube_p, lambda x: x * js.sqr(x))
        self.assert_close(expansion(cube_p.bind, AT), expansion(lambda v: v**3, AT))


class JetTransportTest(testing.TestCase):
    @slow
    def test_a_flow_and_its_gradient_in_closed_form(self):
        """x' = a x^2 and y' = x y give x0 / (1 - a x0 t), and y0 times that base to the -1/a."""

        def flow(a):
            return js.ode(
                lambda v, t: v[0] * v * jnp.stack([a, 1]), js.variables([0.5, 2], order=3), 5
            )

        def exact(a, v):
            k = jnp.arange(5)
            rising = jnp.cumprod(jnp.append(1, (1 + a * k[:-1]) / k[1:]))
            powers = jnp.stack([v[0] ** i for i in range(5)])
            return jnp.stack([v[0] * a**k * powers, v[1] * rising * powers])

        def expected(a):
            return by_nested_derivatives(functools.partial(exact, a), np.array([0.5, 2]), 3)

        found = jax.jit(flow)(0.7)
        self.assertEqual((found.shape, found.order), ((2, 5), 3))
        self.assert_close(found.coeffs, expected(0.7), atol=1e-14)
        slope = jax.jit(jax.grad(lambda a: flow(a).coeffs.sum()))(0.7)
        self.assert_close(
            slope, (expected(0.7 + 1e-5) - expected(0.7 - 1e-5)).sum() / 2e-5, rtol=1e-8
        )

    @slow
    def test_a_start_with_constants_and_a_time(self):
        (k,) = js.variables([2.0], order=2)
        x, _ = js.ode(lambda v, t: (v[1] * v[0] * t, 0 * v[1]), (1.0, k), 3, t0=1)
        self.assert_close(x, js.stack([1 + 0 * k, k, (k + k * k) / 2]))

    @very_slow
    def test_a_quotient_that_might_cancel(self):
        def flow(rate):
            return js.ode(lambda x, t: rate(x), js.variables([1.0], order=2), 3)

        expected = flow(lambda x: jnp.sinc(x / np.pi))
        self.assert_close(flow(lambda x: jnp.sin(x) / x), expected, rtol=1e-11)

    @sampled(
        {
            "tanh": (jnp.tanh, 0.0),
            "arctan": (jnp.arctan, 1.0),
            "softplus": (jax.nn.softplus, 0.0),
            "sinc": (jnp.sinc, 0.0),
            "erfcx": (special.erfcx, 0.0),
        },
        quick=0,
        ci=1,
    )
    def test_a_threshold_between_equal_formulas_is_no_kink(self, f, at):
        def flow(at):
            return js.ode(lambda x, t: f(x), js.variables(at, order=1), 3).coeffs

        checked = jax.jit(checkify.checkify(flow))
        (error, found), (_, beside) = (checked(np.array([x])) for x in (at, at + 1e-9))
        error.throw()
        self.assert_close(found, beside, rtol=0, atol=1e-7)

    @slow
    def test_a_kink_at_the_start_is_nan(self):
        flow = jax.jit(lambda at: js.ode(lambda v, t: abs(v[::-1]), js.variables(at, order=2), 3))
        self.assertTrue(np.isnan(flow(np.array([1.0, 0]))[0, 1].coeffs).all())
        self.assert_close(flow(np.array([1.0, -2]))[0, 1].coeffs, [2, 0, -1, 0, 0, 0])

    @slow
    def test_in_one_variable_the_start_decides_a_tie_before_time_does(self):
        def flow(z):
            return js.ode(lambda v, t: abs(v[::-1]), jnp.stack([1, -z]), 2)[0, 1]

        self.assert_close(js.taylor_coefficients(flow, 0.0, 2), [0, 1])


if __name__ == "__main__":
    absltest.main()

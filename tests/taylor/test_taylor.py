"""Taylor mode, against mpmath and nested `jax.jvp`."""

import math
from unittest import mock

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax
from jax.experimental import checkify
from jax.scipy import special

import jaxseries as js
from jaxseries import testing
from jaxseries._taylor.reading import recognition
from tests.sampling import by_scope, sampled, slow


def derivative(f):
    return lambda v: jax.jvp(f, (v,), (jnp.ones_like(v),))[1]


def nested(f, x0, n):
    """Returns n coefficients of f(x0 + z) by repeated forward mode."""
    terms = []
    for k in range(n):
        terms.append(jax.tree.map(lambda y, k=k: y / math.factorial(k), f(x0)))
        f = derivative(f)
    return jax.tree.map(lambda *ys: jnp.stack(ys, -1), *terms)


A = np.random.default_rng(0).normal(size=(3, 3))
V = np.array([0.3, -0.7, 1.1])


def matrix(x):
    return A + 4 * jnp.eye(3) + jnp.sin(x * A)


def vector(x):
    return jnp.sin(x * V) + V


FUNCTIONS = {
    "powers": lambda x: x**3 + x**-2 + x**2.5 + 2.0**x + x**x + jnp.square(x) + lax.rsqrt(x),
    "exponentials": lambda x: (
        jnp.exp2(x) * jnp.expm1(x) + jnp.log1p(x) * jnp.log2(x) + jnp.log10(x)
    ),
    "inverses": lambda x: (
        jnp.arcsin(x) * jnp.arccos(x) + jnp.arctanh(x) + jnp.arccosh(2 + x) + jnp.arcsinh(x)
    ),
    "others": lambda x: jnp.cbrt(-x) + jnp.arctan2(x, -x * x) + special.erfc(x) + jnp.hypot(x, 2.0),
    "branches": lambda x: jnp.abs(vector(x)) * jnp.sign(vector(x)) + jnp.clip(vector(x), -0.5, x),
    "where": lambda x: jnp.where(vector(x) > 0, jnp.maximum(vector(x), x), jnp.minimum(x, V)) % 0.4,
    "shapes": lambda x: jnp.pad(jnp.stack([vector(x), V]).T[::-1].ravel(), 1, constant_values=x)[
        1::2
    ],
    "indexing": lambda x: (
        vector(x).at[np.array([0, 0])].add(x * x).at[2].set(1.0)[np.array([2, 0])]
    ),
    "sort": lambda x: jnp.sort(vector(x)) * lax.top_k(vector(x), 1)[0],
    "reductions": lambda x: vector(x).sum() * vector(x).prod() + vector(x).max() + vector(x).std(),
    "cumulative": lambda x: jnp.cumsum(vector(x)) * jnp.cumprod(vector(x)) + lax.cummax(vector(x)),
    "products": lambda x: matrix(x) @ matrix(x) @ V + A @ vector(x),
    "convolution": lambda x: jnp.convolve(vector(x), vector(2 * x)) + jnp.convolve(vector(x), V),
    "solve": lambda x: jnp.linalg.solve(matrix(x), vector(x)) + jnp.linalg.solve(A, vector(x)),
    "inv": lambda x: jnp.linalg.inv(matrix(x)),
    "triangular": lambda x: jax.scipy.linalg.solve_triangular(matrix(x), vector(x), trans=1),
    "activations": lambda x: (
        jax.nn.softplus(x) * jax.nn.gelu(x) + jax.nn.gelu(x, False) + jax.nn.relu(x)
    ),
    "more activations": lambda x: jax.nn.silu(x) + jax.nn.elu(-x) + jax.nn.log_sigmoid(x),
    "softmax": lambda x: jax.nn.softmax(vector(x)) * special.logsumexp(vector(x)),
    "calls": lambda x: jax.jit(jax.checkpoint(jnp.tan))(x),
    "scan": lambda x: lax.scan(lambda c, v: (c * x + v, c * v), 1.0, vector(x), reverse=True),
    "fori_loop": lambda x: lax.fori_loop(0, 3, lambda i, c: (c[1] * x + i, c[0]), (1.0, 2.0)),
    "while_loop": lambda x: lax.while_loop(lambda c: c < 5, lambda c: c * (1 + x), x),
    "batched while_loop": lambda x: jax.vmap(
        lambda v: lax.while_loop(lambda c: c < 5, lambda c: c * (1 + x), v)
    )(2 + V),
    "cond": lambda x: (
        lax.cond(x > 0, jnp.sin, lambda v: 1.0, x) + lax.cond(x < 0, jnp.sin, lambda v: 1.0, x)
    ),
    "complex": lambda x: (
        jnp.abs(jnp.exp(1j * x) + x) * jnp.fft.fft(vector(x)).conj() + (x + 2j).imag
    ),
    "gradient": jax.grad(lambda x: jnp.tanh(matrix(x) @ V).sum()),
    "polynomials": lambda x: (
        jnp.polyval(vector(x), x) * jnp.polyval(V, x) + special.ndtr(x) * jnp.sinc(x)
    ),
    "series ops": lambda x: js.log(js.sqrt(js.div(js.exp(vector(x)), vector(x)))),
    "composition": lambda x: js.compose(vector(x), vector(2 * x)),
    "tensor ops": lambda x: js.tensor.norm(js.tensor.softmax_as(vector(x), (1,))),
}

UNARY = (
    jnp.sin,
    jnp.cos,
    jnp.tanh,
    jnp.arctan,
    special.erf,
    jax.nn.sigmoid,
    jnp.square,
    jnp.abs,
    lambda v: jnp.log(2 + v * v),
)
BINARY = (jnp.add, jnp.subtract, jnp.multiply, jnp.maximum, lambda a, b: a / (2 + b * b))


def random_expression(rng, depth):
    if depth == 0:
        a, b = rng.normal(size=2)
        return lambda x: a * x + b
    outer, join = rng.choice(UNARY), rng.choice(BINARY)
    left, right = random_expression(rng, depth - 1), random_expression(rng, rng.integers(depth))
    return lambda x: outer(join(left(x), right(x)))


class ValueTest(testing.TestCase):
    def check(self, f, n=4, x0=0.4):
        actual = jax.jit(lambda x: js.taylor_coefficients(f, x, n))(x0)
        self.assert_close(actual, jax.jit(lambda x: nested(f, x, n))(x0), rtol=1e-9, atol=1e-12)

    @sampled(
        FUNCTIONS, quick=2, ci=6, always=["powers", "exponentials", "inverses", "products", "scan"]
    )
    def test_against_nested_jvp(self, f):
        self.check(f, by_scope(quick=3, ci=4))

    @parameterized.parameters(
        "sinpi", "cospi", "tanpi", "asinpi", "acospi", "atanpi", "exp2m1", "log2p1"
    )
    @absltest.skipUnless(hasattr(lax, "sinpi"), "Older JAX lacks these primitives.")
    def test_newer_primitives(self, name):
        self.check(getattr(lax, name))

    @sampled(range(40), quick=1, ci=5)
    def test_random_expressions(self, seed):
        self.check(random_expression(np.random.default_rng(seed), 3))

    @sampled(
        [
            (lambda x, m: m.exp(m.sin(x)) / (1 + x * x), 0.3),
            (lambda x, m: m.tan(x) * m.log1p(x) + m.sqrt(2 + m.cosh(x)), 0.3),
            (lambda x, m: x**x * m.tanh(x), 1.5 + 0.5j),
        ],
        quick=0,
        always=[0],
    )
    def test_against_mpmath_at_order_30(self, f, x0):
        with mpmath.workdps(30):
            exact = np.array(mpmath.taylor(lambda x: f(x, mpmath), x0, 30), type(x0))
        self.assert_close(js.taylor_coefficients(lambda x: f(x, jnp), x0, 31), exact, rtol=1e-10)

    @sampled(
        [
            (special.ndtr, mpmath.ncdf, -3.0),
            (special.log_ndtr, lambda x: mpmath.log(mpmath.ncdf(x)), 0.0),
            (jnp.sinc, mpmath.sincpi, 0.01),
            (jnp.sinc, mpmath.sincpi, 2.5),
            (jnp.sinc, mpmath.sincpi, 0.0),
            (lambda x: jnp.hypot(x, 1.0), lambda x: mpmath.hypot(x, 1), 1.0),
            (lambda x: jnp.ldexp(x * x, 3), lambda x: 8 * x * x, 0.4),
        ],
        quick=0,
        always=[5],
    )
    def test_functions_whose_body_would_mislead(self, f, exact, x0):
        with mpmath.workdps(30):
            exact = np.array(mpmath.taylor(exact, x0, 11), float)
        self.assert_close(js.taylor_coefficients(f, x0, 12), exact, rtol=1e-9, atol=1e-15)

    @slow
    def test_sinc_is_known_by_what_it_computes(self):
        batched = js.taylor_coefficients(jax.vmap(jnp.sinc), np.zeros(2), 12)
        self.assert_close(batched[1], js.taylor_coefficients(jnp.sinc, 0.0, 12), atol=1e-15)

        @jax.jit
        def sinc(x):
            return jnp.sin(x) / x

        with mpmath.workdps(30):
            exact = np.array(mpmath.taylor(mpmath.sinc, 2, 3), float)
        self.assert_close(js.taylor_coefficients(sinc, 2.0, 4), exact)

    def test_a_custom_jvp_around_a_callback(self):
        exp = jax.custom_jvp(lambda x: jax.pure_callback(np.exp, x, x))
        exp.defjvps(lambda t, y, x: t * y)
        terms, slopes = jax.jvp(lambda x: js.taylor_coefficients(exp, x, 4), (0.0,), (1.0,))
        self.assert_close((terms, slopes), ([1, 1, 1 / 2, 1 / 6],) * 2)

    @sampled(
        [
            (lambda x: x**2.0, [0, 0, 1, 0, 0]),
            (jax.nn.softplus, [math.log(2), 1 / 2, 1 / 8, 0, -1 / 192]),
            (lambda x: special.logsumexp(jnp.stack([x, -x])), [math.log(2), 0, 1 / 2, 0, -1 / 12]),
            (lambda x: jnp.prod(x + jnp.arange(3.0)), [0, 2, 3, 1, 0]),
            (lambda x: 7.0, [7, 0, 0, 0, 0]),
        ],
        quick=2,
    )
    def test_at_zero(self, f, expected):
        self.assert_close(js.taylor_coefficients(f, 0.0, 5), expected, atol=1e-15)


ELEMENTARY = """
    exp expm1 log log1p sqrt rsqrt erf sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh
""".split()  # noqa: SIM905


class ShortSeriesTest(testing.TestCase):
    """Short series have code of their own, which must give what the ops do."""

    @sampled(
        {
            "quotient": (lambda x: jnp.sin(x) / x, lambda x: js.sin(x) / x),
            **{f"power {p}": (lambda x, p=p: x**p,) * 2 for p in (2.5, -3, 0.25)},
            **{
                f: (getattr(lax, f), getattr(js, f"arc{f[1:]}" if f[0] == "a" else f))
                for f in ELEMENTARY
            },
        },
        quick=1,
    )
    def test_against_the_ops(self, f, op):
        x = np.random.default_rng(0).normal(size=(12, 6))
        x[:, 0] = 0.4, -0.7, 1.6, 0, 0, 25, 1e-130, 1e200, -720, 1, np.nan, 0
        x[4, :2], x[7], x[8, 1], x[11, 1:4] = 0, x[7] * [1, *[1e199] * 5], 1e9, 0
        actual, expected = jax.jit(lambda x: (js.taylor(f, x), op(js.Series(x)).to_array()))(x)
        numbers = np.isfinite(expected).all(-1) | np.isfinite(actual).all(-1)
        numbers[[0, 1, 2, 3, 4, 11]] |= np.isfinite(expected[[0, 1, 2, 3, 4, 11], 1])
        np.testing.assert_allclose(actual[numbers], expected[numbers], 1e-11, 1e-300)

    def test_checkify_names_the_cause(self):
        error, _ = checkify.checkify(lambda x: js.taylor_coefficients(jnp.log, x, 3))(-1.0)
        self.assertIn("jaxseries.log: the constant term is zero or negative", error.get())

    def test_an_overflow_in_an_unused_tail_spoils_no_gradient(self):
        def second(x):
            return js.taylor_coefficients(lambda t: x * (1 / t), x, 9)[1]

        self.assert_close(jax.jit(jax.grad(second))(np.float32(1e-6)), np.float32(1e12))


class InterfaceTest(testing.TestCase):
    def test_pytrees_and_lengths(self):
        out = js.taylor(
            lambda p, y: {"sum": p["a"] + y, "all": [p["a"] * y]}, {"a": [1, 1, 0]}, np.ones((2, 4))
        )
        self.assert_close(out, {"sum": [[2, 2, 1]] * 2, "all": [np.array([[1.0, 2, 2]] * 2)]})
        for n in (0, 1):
            self.assert_close(js.taylor_coefficients(jnp.exp, 0, n), np.ones(n))

    def test_low_degrees_stay_short(self):
        y = js.taylor(lambda x: (jnp.exp(V) * x) @ (x * V) + x**3, js.Series.variable(10**6))
        self.assertEqual((y.known, y.nonzero), (10**6, 4))

    @slow
    def test_the_program_does_not_grow_with_the_order(self):
        def size(n):
            f = jax.jit(lambda x: js.taylor_coefficients(lambda v: jnp.exp(jnp.sin(v)), x, n))
            return len(f.lower(0.5).as_text().splitlines())

        self.assertLess(size(1000), 2 * size(32))

    def test_transformations_of_closed_over_parameters(self):
        def third(a):
            return js.taylor_coefficients(lambda x: jnp.exp(a * x), 0.0, 4)[3]

        a = jnp.array([1.0, 2.0])
        self.assert_close(jax.vmap(jax.grad(third))(a), a**2 / 2)
        self.assert_close(jax.jit(jax.vmap(jax.hessian(third)))(a), a)

    def test_the_gradient_of_a_batch_of_points(self):
        def slopes(a, xs):
            return jax.vmap(lambda x: js.taylor_coefficients(lambda t: jnp.exp(a * t), x, 3))(xs)

        xs = np.array([0.0, 1.0])
        found = jax.jit(jax.grad(lambda a: slopes(a, xs)[:, 1].sum()))(2.0)
        self.assert_close(found, ((1 + 2 * xs) * np.exp(2 * xs)).sum())

    @sampled(["scan", "products", "solve", "branches", "reductions", "cond"], quick=1, ci=3)
    def test_gradient_shifts_the_coefficients(self, name):
        def total(x, n):
            return sum(
                y.reshape(-1, n).sum(0)
                for y in jax.tree.leaves(js.taylor_coefficients(FUNCTIONS[name], x, n))
            )

        value, slope = jax.jit(lambda x: (total(x, 3), jax.jacrev(total)(x, 3)))(0.4)
        self.assert_close(slope[:2], value[1:] * np.array([1, 2]), atol=1e-12)

    @slow
    def test_composes_with_itself(self):
        def f(x):
            y = jnp.exp(x) / jnp.sqrt(1 + x * x)
            return jnp.sin(x) * y + jnp.arctan(x) * jnp.tanh(x)

        inner = js.taylor_coefficients(lambda x: js.taylor_coefficients(f, x, 3)[2], 0.4, 3)
        self.assert_close(inner, js.taylor_coefficients(f, 0.4, 5)[2:] * np.array([1, 3, 6]))

    def test_two_variables(self):
        n = by_scope(quick=12, ci=256)

        def in_y(x):
            return js.taylor_coefficients(lambda y: 1 / (1 - x / 2 - y / 2), 0.0, n)

        exact = [[math.comb(i + j, i) / 2 ** (i + j) for i in range(n)] for j in range(n)]
        np.testing.assert_allclose(
            jax.jit(lambda: js.taylor_coefficients(in_y, 0.0, n))(), exact, 1e-13
        )

    @slow
    def test_sharded_points(self):
        def f(x):
            return jnp.hypot(x, 1.0) * special.gammainc(2.0, x) / jnp.sin(x)

        x = np.linspace(0.1, 0.9, 8)
        expected = jax.jit(lambda x: js.taylor_coefficients(f, x, 3))(x)
        with jax.set_mesh(
            jax.make_mesh((4,), ("i",), axis_types=(jax.sharding.AxisType.Explicit,))
        ):
            y = jax.jit(lambda x: js.taylor_coefficients(f, x, 3))(jax.device_put(x, jax.P("i")))
        self.assertEqual(y.sharding.spec[0], "i")
        np.testing.assert_allclose(y, expected, 1e-12)

    @slow
    def test_method(self):
        def program(method):
            def f(x):
                return jnp.exp(x @ x)

            return (
                jax.jit(lambda x: js.taylor(f, x, method=method))
                .lower(np.ones((2, 2, 5000)))
                .as_text()
            )

        self.assertNotIn("stablehlo.fft", program("direct"))
        self.assertIn("stablehlo.fft", program("fft"))
        with self.assertRaisesRegex(ValueError, "taylor: got method='fast'"):
            js.taylor(jnp.exp, [1, 1], method="fast")

    def test_a_missing_rule_is_named_and_can_be_added(self):
        cube = jax.extend.core.Primitive("cube")
        cube.def_abstract_eval(lambda x: x)
        with self.assertRaisesRegex(NotImplementedError, "'cube'.*register_taylor_rule"):
            js.taylor_coefficients(cube.bind, 1.0, 3)
        js.register_taylor_rule(cube, lambda x: x**3)
        self.assert_close(js.taylor_coefficients(cube.bind, 1.0, 3), [1, 3, 3])

    @slow
    def test_endless_custom_rules_are_refused(self):
        def chain(k):
            f = jax.custom_jvp(lambda x: jnp.polyval(jnp.array([k + 2.0, 1]), x) + k)
            f.defjvps(lambda t, y, x: t * chain(k + 1)(x))
            return f

        self.assert_close(js.taylor_coefficients(chain(0), 0.0, 3), [1, 2, 1.5])
        with self.assertRaisesRegex(NotImplementedError, "keeps calling others"):
            js.taylor_coefficients(chain(0), 0.0, 30)

    def test_a_jax_that_hides_its_functions_is_refused(self):
        recognition.check_itself.cache_clear()
        with (
            mock.patch.object(recognition, "_callers", return_value=[]),
            self.assertRaisesRegex(NotImplementedError, "hides which of its functions"),
        ):
            js.taylor_coefficients(special.log_ndtr, 0.0, 3)

    @slow
    def test_derivatives_of_jaxs_functions_pass_no_guard_in_silence(self):
        self.assertTrue(np.isnan(js.taylor_coefficients(jax.grad(special.i1e), 0.0, 3)[1:]).all())
        with self.assertRaisesRegex(NotImplementedError, "derivative of JAX's"):
            js.taylor_coefficients(derivative(jnp.sinc), 0.5, 6)

    @slow
    def test_an_approximation_that_is_not_recognized_is_refused(self):
        """JAX traces `spence` of a single entry to another form."""
        with self.assertRaisesRegex(NotImplementedError, "spence"):
            js.taylor_coefficients(special.spence, np.array([0.4]), 12)

    @slow
    def test_debug_nans_sees_only_the_result(self):
        def slope(x):
            return js.taylor_coefficients(lambda t: jnp.sin(t) / t, x, 3)[1]

        with jax.debug_nans(True):
            slopes = jax.grad(slope)(0.0), jax.grad(jax.jit(slope))(0.0)
            with self.assertRaises(FloatingPointError):
                js.taylor_coefficients(jnp.log, -1.0, 3)
        self.assert_close(slopes, (-1 / 3, -1 / 3))

    def test_constants_need_no_rule(self):
        self.assert_close(js.taylor_coefficients(lambda x: x * special.gamma(4.0), 0.0, 2), [0, 6])


if __name__ == "__main__":
    absltest.main()

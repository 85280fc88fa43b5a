"""Properties of the kernels on random coefficient envelopes, with tiny blocks forced."""

import functools

import hypothesis
import jax
import numpy as np
from absl.testing import absltest, parameterized
from hypothesis import strategies as st
from jax.extend import core

import jaxseries as js
from jaxseries import testing
from jaxseries._jaxprs import equations
from jaxseries._kernels import Method, plan, solve
from tests import EXHAUSTIVE, plans, sample
from tests import reference as ref

N = 203
PLANS = {"cpu": plans.TINY_CPU, "accelerator": plans.TINY_ACCELERATOR}
both_plans = parameterized.parameters(*PLANS)
seeded = hypothesis.settings(
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=400 if EXHAUSTIVE else 60,
    suppress_health_check=list(hypothesis.HealthCheck),
)


@st.composite
def envelopes(draw, n=N, span=60):
    """Draws positive coefficients whose log is piecewise linear, with runs and combs of zeros."""
    knots = draw(st.lists(st.floats(-span, 0), min_size=2, max_size=6))
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    k = np.arange(n)
    x = np.exp(np.interp(k, np.linspace(0, n - 1, len(knots)), knots))
    x *= rng.uniform(draw(st.sampled_from([0.0, 0.5, 1.0])), 1, n)
    x *= k % draw(st.sampled_from([1, 1, 1, 2, 3, 7])) == 0
    start = draw(st.integers(0, n))
    x[start : start + draw(st.sampled_from([0, 0, 5, 50, n]))] = 0
    return x


def with_signs(x, seed, dtype=float):
    turns = np.random.default_rng(seed).random(len(x))
    return x * (np.exp(2j * np.pi * turns) if dtype is complex else np.sign(turns - 0.5))


class PromiseTest(testing.TestCase):
    def assert_promise(self, actual, exact, magnitudes, tolerance=1e-10):
        excess = np.abs(np.asarray(actual) - exact) - tolerance * magnitudes
        self.assertLessEqual(excess.max(), 1e-290, f"at coefficient {excess.argmax()}")

    @parameterized.product(name=list(PLANS), dtype=sample([float, complex], 2))
    @seeded
    @hypothesis.given(x=envelopes(), y=envelopes(), signed=st.booleans())
    def test_product_and_its_pullback(self, name, dtype, x, y, signed):
        if signed or dtype is complex:
            x, y = with_signs(x, 1, dtype), with_signs(y, 2, dtype)
        product, gradient = product_and_pullback(x, y, Method("auto", PLANS[name]))
        exact, magnitudes = ref.long_mul(x, y, N), ref.long_mul(abs(x), abs(y), N)
        self.assert_promise(product, exact, magnitudes)
        self.assert_promise(gradient[::-1], exact, magnitudes)

    @seeded
    @hypothesis.given(x=envelopes(span=20), y=envelopes(span=20))
    def test_product_in_single_precision(self, x, y):
        x, y = x.astype(np.float32), y.astype(np.float32)
        exact = ref.long_mul(x, y, N)
        self.assert_promise(js.mul(x, y, method=plans.tiny()), exact, exact + 1e-33, 1e-4)

    @both_plans
    @seeded
    @hypothesis.given(x=envelopes())
    def test_positive_solves(self, name, x):
        method, denominator = Method("auto", PLANS[name]), np.concatenate([[1], -x[1:]])
        for actual, exact in (
            (js.exp(x, method=method), ref.long_exp(x, N)),
            (js.inv(denominator, method=method), ref.long_inv(denominator, N)),
            (js.rsqrt(denominator, method=method), ref.long_pow(denominator, -0.5, N)),
        ):
            self.assert_promise(actual, exact, exact, 1e-9)

    @seeded
    @hypothesis.given(a=envelopes(), b=envelopes())
    def test_every_sum_in_a_signed_division(self, a, b):
        a, b = with_signs(a, 1), with_signs(np.concatenate([[1], b[1:]]), 2)
        y = np.asarray(js.div(a, b, method=plans.tiny()))
        self.assert_promise(ref.long_mul(y, b, N), a, ref.long_mul(abs(y), abs(b), N))

    @both_plans
    @seeded
    @hypothesis.given(x=envelopes(), k=st.integers(1, N - 1), bad=st.sampled_from([np.nan, np.inf]))
    def test_a_nan_leaves_earlier_coefficients_alone(self, name, x, k, bad):
        method, spoiled = Method("auto", PLANS[name]), np.where(np.arange(N) == k, bad, x)
        for f in (js.exp, functools.partial(js.mul, x + 1)):
            actual = f(spoiled, method=method)
            self.assert_close(actual[:k], f(x, method=method)[:k], rtol=1e-9, atol=1e-290)
            self.assertFalse(np.isfinite(actual[k]))


@functools.partial(jax.jit, static_argnums=2)
def product_and_pullback(x, y, method):
    product, pull = jax.vjp(lambda x: js.mul(x, y, method=method), x)
    return product, pull(x[::-1])[0]


class ShapesTest(testing.TestCase):
    @parameterized.product(
        name=sample(PLANS, 2),
        method=("auto", "fft", "direct"),
        lengths=sample([(150, 23, 190), (97, 97, 97), (11, 140, 61), (40, 50, 120)], 4),
    )
    def test_uneven_lengths(self, name, method, lengths):
        *stored, n = lengths
        a, b = (np.asarray(self.random_series(m, constant=3, decay=0.95)) for m in stored)
        options = {"n": n, "method": Method(method, PLANS[name])}
        self.assert_close(js.mul(a, b, **options), np.array(ref.mul(a, b, n), float), atol=1e-13)
        self.assert_close(js.div(a, b, **options), np.array(ref.div(a, b, n)), atol=1e-12)

    @parameterized.parameters((2500, 2500, 2500), (5000, 3100, 7000))
    def test_chunks_that_do_not_align_with_tiles(self, *lengths):
        a, b = (np.asarray(self.random_series(m, constant=300)) for m in lengths[:2])
        n = lengths[2]
        product = np.convolve(a, b)[:n]
        self.assert_close(js.mul(a, b, n=n, method="direct"), product, atol=1e-9)
        quotient = js.div(product, b, n=n, method="direct")
        self.assert_close(quotient, np.pad(a, (0, n - len(a))), atol=1e-9)

    @parameterized.parameters((5, 7), (20, 300), (100, 20), (300, 3))
    def test_batches_on_the_real_plan(self, n, rows):
        x = self.random_series(n, batch=(rows,), constant=2, decay=0.7)
        columns = list(np.asarray(x).T)
        for actual, expected in (
            (js.sqr(x), ref.mul(columns, columns, n)),
            (js.exp(x), ref.exp(columns, n, np.exp(columns[0]))),
            (js.sqrt(x), ref.power(columns, 0.5, n, np.sqrt(columns[0]))),
        ):
            self.assert_close(actual, np.stack(expected, -1), atol=1e-13)


def counted_steps(jaxpr):
    """Adds up the steps of the loops whose length is static."""
    total = 0
    for eqn in getattr(jaxpr, "jaxpr", jaxpr).eqns:
        inner = max(map(counted_steps, core.jaxprs_in_params(eqn.params)), default=0)
        total += eqn.params["length"] * max(inner, 1) if eqn.primitive.name == "scan" else inner
    return total


class AcceleratorPlanTest(testing.TestCase):
    @parameterized.product(taps=(2, 9, 1000, 2**20), method=("auto", "fft", "direct"))
    def test_a_long_solve_takes_few_steps(self, taps, method):
        a, b = (jax.ShapeDtypeStruct((m,), np.float32) for m in (2**20, taps))
        kernel = functools.partial(solve.divide, length=2**20, method=method, plan=plan.ACCELERATOR)
        jaxpr = jax.make_jaxpr(kernel)(a, b)
        (step,) = (e for e in equations(jaxpr) if e.primitive.name == "triangular_solve")
        self.assertLessEqual(2**20 / step.outvars[0].aval.size, 1000)
        self.assertLessEqual(counted_steps(jaxpr), 2000)

    def test_the_lowering_platform_chooses_the_plan(self):
        divide = jax.jit(lambda b: js.inv(b, n=5000))
        for platform, dense in (("cpu", False), ("cuda", True), ("tpu", True)):
            text = jax.export.export(divide, platforms=[platform])(np.ones(3)).mlir_module()
            self.assertEqual("triangular_solve" in text, dense)


if __name__ == "__main__":
    absltest.main()

"""Properties of the kernels on random coefficient envelopes, with tiny blocks forced."""

import functools
import itertools

import numpy as np
from absl.testing import absltest
from scipy import signal

import jaxseries as js
from jaxseries import testing
from tests import reference as ref
from tests.kernels.plans import PLANS, Kernels, random_plan
from tests.sampling import sampled, slow, trials

N = 203
each_plan = sampled(list(PLANS), quick=0, always=["cpu"])
many_inputs = trials(quick=60, ci=150, everything=2000)


def envelope(rng, span=60):
    """Draws positive coefficients whose log is piecewise linear, with runs and combs of zeros."""
    knots = rng.uniform(-span, 0, rng.integers(2, 7)) * rng.choice([0, 0.1, 1, 1])
    knots = np.where(rng.random(len(knots)) < 0.3, rng.choice([0, -span], len(knots)), knots)
    k = np.arange(N)
    x = np.exp(np.interp(k, np.linspace(0, N - 1, len(knots)), knots))
    x *= rng.uniform(rng.choice([0, 0.5, 1]), 1, N)
    x *= k % rng.choice([1, 1, 1, 2, 3, 7]) == 0
    start = rng.choice([0, 1, *rng.integers(N, size=6)])
    x[start : start + rng.choice([0, 0, 5, 50, N])] = 0
    return x


def with_signs(x, rng, dtype=float):
    turns = rng.random(len(x))
    return x * (np.exp(2j * np.pi * turns) if dtype is complex else np.sign(turns - 0.5))


class PromiseTest(testing.TestCase):
    def assert_promise(self, actual, exact, magnitudes, tolerance=1e-10):
        excess = np.abs(np.asarray(actual) - exact) - tolerance * magnitudes
        self.assertLessEqual(excess.max(), 1e-290, f"at coefficient {excess.argmax()}")

    @sampled(
        {f"{name} {t.__name__}": (name, t) for name in PLANS for t in (float, complex)},
        quick=0,
        always=["cpu float", "gpu float"],
    )
    @many_inputs
    def test_product_and_its_late_part(self, name, dtype, rng):
        x, y = envelope(rng), envelope(rng)
        if rng.random() < 0.5 or dtype is complex:
            x, y = with_signs(x, rng, dtype), with_signs(y, rng, dtype)
        kernels = Kernels(PLANS[name])
        exact, magnitudes = ref.long_mul(x, y, N), ref.long_mul(abs(x), abs(y), N)
        self.assert_promise(kernels.mul(x, y), exact, magnitudes)
        late = kernels.mul(x, y, n=N - 77, start=77, cotangents=(True, False))
        self.assert_promise(late, exact[77:], magnitudes[77:])

    @each_plan
    @many_inputs
    def test_product_in_single_precision(self, name, rng):
        x, y = (envelope(rng, span=20).astype(np.float32) for _ in range(2))
        exact = ref.long_mul(x, y, N)
        self.assert_promise(Kernels(PLANS[name]).mul(x, y), exact, exact + 1e-33, 1e-4)

    @sampled(
        [
            ("cpu", np.float64, 0),
            ("tpu", np.float32, 77),
            ("gpu", np.complex128, 0),
            ("cpu", np.float32, 77),
        ],
        quick=0,
        ci=2,
        always=[0],
    )
    @many_inputs
    def test_matrices(self, name, dtype, start, rng):
        entries = [envelope(rng, span=20) for _ in range(4)]
        kind = complex if dtype is np.complex128 else float
        x = np.array([with_signs(entries[i % 4], rng, kind) for i in range(6)], dtype).reshape(
            2, 3, N
        )
        y = np.array([entries[i // 2 % 4] for i in range(9)], dtype).reshape(3, 3, N)
        exact, magnitudes = (
            ref.long_matmul(*v, N)[..., start:] for v in ((x, y), (abs(x), abs(y)))
        )
        actual = Kernels(PLANS[name]).matmul(x, y, N - start, start)
        self.assert_promise(actual, exact, magnitudes, 1e-4 if dtype is np.float32 else 1e-10)

    @each_plan
    @many_inputs
    def test_positive_solves(self, name, rng):
        self.check_solves(Kernels(PLANS[name]), envelope(rng))

    @sampled(range(9), quick=0, ci=2)
    @many_inputs
    def test_random_cutoffs(self, seed, rng):
        x, y = envelope(rng), envelope(rng)
        kernels, exact = Kernels(random_plan(seed)), ref.long_mul(x, y[: 60 + 5 * seed], N)
        self.assert_promise(
            kernels.mul(x, y[: 60 + 5 * seed], n=N - seed, start=seed), *[exact[seed:]] * 2
        )
        self.check_solves(kernels, x)

    def test_more_near_lags_than_a_tile_of_direct_sums(self):
        plan = PLANS["cpu"].changed(solve={"near_lags": 2 * PLANS["cpu"].sums.tile})
        denominator = np.append(1, -0.4 * 0.5 ** np.arange(1, N))
        exact = ref.long_inv(denominator, N)
        self.assert_promise(Kernels(plan, "fft").inv(denominator), exact, np.ones(N), 1e-14)

    def check_solves(self, kernels, x):
        denominator = np.concatenate([[1], -x[1:]])
        for actual, exact in (
            (kernels.exp(x), ref.long_exp(x, N)),
            (kernels.inv(denominator), ref.long_inv(denominator, N)),
            (kernels.rsqrt(denominator), ref.long_pow(denominator, -0.5, N)),
        ):
            self.assert_promise(actual, exact, exact, 1e-9)

    @each_plan
    @many_inputs
    def test_every_sum_in_a_signed_division(self, name, rng):
        a, b = (with_signs(x, rng) for x in (envelope(rng), np.append(1, envelope(rng)[1:])))
        y = np.asarray(Kernels(PLANS[name]).div(a, b))
        self.assert_promise(ref.long_mul(y, b, N), a, ref.long_mul(abs(y), abs(b), N))

    @each_plan
    @many_inputs
    def test_a_nan_leaves_earlier_coefficients_alone(self, name, rng):
        x, k, bad = envelope(rng), rng.integers(1, N), rng.choice([np.nan, np.inf])
        kernels, spoiled = Kernels(PLANS[name]), np.where(np.arange(N) == k, bad, x)
        for f in (kernels.exp, functools.partial(kernels.mul, x + 1)):
            actual = f(spoiled)
            self.assert_close(actual[:k], f(x)[:k], rtol=1e-9, atol=1e-290)
            self.assertFalse(np.isfinite(actual[k]))


class ShapesTest(testing.TestCase):
    @sampled(
        itertools.product(
            PLANS,
            ("auto", "fft", "direct"),
            [(150, 23, 190), (97, 97, 97), (11, 140, 61), (40, 50, 120)],
        ),
        quick=0,
        ci=6,
        always=[4],
    )
    def test_uneven_lengths(self, name, method, lengths):
        *stored, n = lengths
        a, b = (np.asarray(self.random_series(m, constant=3, decay=0.95)) for m in stored)
        kernels = Kernels(PLANS[name], method)
        self.assert_close(kernels.mul(a, b, n=n), np.array(ref.mul(a, b, n), float), atol=1e-13)
        self.assert_close(kernels.div(a, b, n=n), np.array(ref.div(a, b, n)), atol=1e-12)

    @sampled([(2500, 2500, 2500), (9000, 8300, 11000)], quick=1)
    def test_chunks_that_do_not_align_with_tiles(self, *lengths):
        a, b = (np.asarray(self.random_series(m, constant=300)) for m in lengths[:2])
        n = lengths[2]
        product = np.convolve(a, b)[:n]
        self.assert_close(js.mul(a, b, n=n, method="direct"), product, atol=1e-9)
        quotient = js.div(product, b, n=n, method="direct")
        self.assert_close(quotient, np.pad(a, (0, n - len(a))), atol=1e-9)

    @sampled(
        [(11, 343, float), (4, 343, complex), (37, 343, float), (20, 343, float), (250, 13, float)],
        quick=0,
    )
    def test_many_rows_are_like_few(self, n, count, dtype):
        """Large batches take paths of their own. The last group of their rows is ragged."""
        x = np.array(self.random_series(n, batch=(3, count), constant=2, decay=0.7), dtype)
        x[0, 1:5] *= np.array([1e200, 1e-200, 3e-3, -1])[:, None]
        x[0, 5, 0], x[0, 6, 3], x[2, -2, 2] = -800, np.nan, np.inf
        rows = np.s_[[0] * 8 + [2] * 3, [*range(8), -3, -2, -1]]
        for f in (js.inv, js.log, js.exp, js.sqrt, lambda x: js.mul(x, 1 / (1 + abs(x)))):
            few, many = np.asarray(f(x[rows])), np.asarray(f(x))[rows]
            finite = np.isfinite(few)
            np.testing.assert_array_equal(np.isfinite(many), finite)
            self.assert_close(many[finite], few[finite], rtol=1e-9, atol=1e-290)

    @slow
    def test_a_large_batch_of_filters(self):
        """Their rows run in groups, and the last group is ragged."""
        a = np.array(self.random_series(600, batch=(3, 7), constant=1000))
        b = np.array(self.random_series(50_000, batch=(3, 7)))
        a[1, 2, 300] = np.nan
        exact = [signal.lfilter([1], a[i], b[i]) for i in np.ndindex(3, 7)]
        actual = np.asarray(js.div(b, a, n=b.shape[-1], method="fft")).reshape(21, -1)
        np.testing.assert_array_equal(np.isnan(actual[:, -1]), np.arange(21) == 9)
        self.assertTrue(np.isfinite(actual[9, :300]).all())
        self.assert_close(np.delete(actual, 9, 0), np.delete(exact, 9, 0), atol=1e-15)

    @sampled([(5, 7), (20, 300), (100, 20), (300, 3)], quick=0, always=[1])
    def test_batches_on_the_real_plan(self, n, rows):
        x = self.random_series(n, batch=(rows,), constant=2, decay=0.7)
        columns = list(np.asarray(x).T)
        for actual, expected in (
            (js.sqr(x), ref.mul(columns, columns, n)),
            (js.exp(x), ref.exp(columns, n, np.exp(columns[0]))),
            (js.sqrt(x), ref.power(columns, 0.5, n, np.sqrt(columns[0]))),
        ):
            self.assert_close(actual, np.stack(expected, -1), atol=1e-13)


if __name__ == "__main__":
    absltest.main()

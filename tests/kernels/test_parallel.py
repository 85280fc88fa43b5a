"""The GPU's solves of few steps. Ordinary input passes their test, and all that passes is right."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest
from scipy import signal, stats

from benchmarks import families
from benchmarks.timing import operand
from jaxseries import testing
from jaxseries._kernels.fft.certificate import PROMISE
from jaxseries._kernels.plan.platforms import CPU, GPU
from jaxseries._kernels.solve import choose, parallel
from jaxseries._kernels.solve.equation import Equation
from tests import reference as ref
from tests.sampling import generator, sampled

N = 5000
# With these triangles, N terms take five of Newton's steps and two segments.
PLAN = GPU.changed(solve={"max_triangle": 256}, parallel={"blocks_per_segment": 16})
IMPULSE, DEGREES = np.eye(1, N)[0], np.arange(N)
DTYPES = np.float32, np.float64, np.complex64, np.complex128
KINDS = "quotient", "integral", "exponential", "power"


def equation(kind, x, r):
    """Returns that of r / x, log(x) but for its constant, exp(x) or x^(-1/2)."""
    one, lead = jnp.ones_like(x[..., :1]), x[..., :1]
    first, r = {
        "quotient": (r[..., :1] / lead, r),
        "integral": (0 * one, x),
        "exponential": (jnp.exp(lead), x[..., :0]),
        "power": (lead**-0.5, -0.5 * one),
    }[kind]
    return Equation(kind, first, one, x, r)


def _give_up(r, method, plan):
    return jnp.full_like(r.rhs, np.nan)


SOLVERS = {
    "attempt": functools.partial(parallel.solve, plan=PLAN, safely=_give_up),
    "gpu": functools.partial(choose.solve_once, plan=PLAN),
    "cpu": functools.partial(choose.solve_once, plan=CPU),
}


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _solve(solver, kind, method, x, r):
    return SOLVERS[solver](equation(kind, x, r), N, method)


def solve(solver, kind, x, r=IMPULSE, method="auto"):
    """The solver "attempt" gives NaN for a row that fails its test."""
    with jax.enable_x64(np.finfo(x.dtype).bits == 64):
        return np.asarray(_solve(solver, kind, method, x, r.astype(x.dtype)))


def turned(x, dtype):
    """Returns x in this dtype, and for a complex one as a series in i z."""
    is_complex = np.issubdtype(dtype, np.complexfloating)
    return (x * np.array([1, 1j, -1, -1j])[DEGREES[: len(x)] % 4] if is_complex else x).astype(
        dtype
    )


def padded(x, length=N):
    return np.pad(np.asarray(x, float), (0, length - len(x)))


def exact_solution(kind, x):
    """Returns the solution for a real x, in extended precision."""
    x = np.trim_zeros(x.astype(np.longdouble), "b")
    if kind == "integral":
        return ref.long_mul(x * DEGREES[: len(x)], ref.long_inv(x, N), N) / np.maximum(DEGREES, 1)
    power = functools.partial(ref.long_pow, p=-0.5)
    return {"quotient": ref.long_inv, "exponential": ref.long_exp, "power": power}[kind](x, n=N)


class ParallelTestCase(testing.TestCase):
    def assert_each_right(self, actual, exact):
        info = np.finfo(actual.dtype)
        rtol, least = (3 * PROMISE[32], 1e-30) if info.bits == 32 else (1e-9, 1e-280)
        self.assert_close(actual, turned(exact, actual.dtype), rtol=rtol, atol=least)

    def assert_as_accurate_as_the_cpu(self, x, *rs):
        """For an ill-conditioned quotient, whose error is many roundings by any method.

        Of several dividends it compares the worst errors, since one may be small by chance.
        """
        exact = signal.lfilter([1], x.astype(np.clongdouble), np.array(rs).astype(x.dtype))
        gpu, cpu = (
            abs(np.array([solve(name, "quotient", x, r) for r in rs]) - exact).max()
            for name in ("gpu", "cpu")
        )
        self.assertLessEqual(gpu, 10 * cpu + PROMISE[np.finfo(x.dtype).bits] * abs(exact).max())


def law(kind, sizes):
    return (
        families.compound_poisson(sizes, 20) if kind == "exponential" else families.renewal(sizes)
    )


class NewtonTest(ParallelTestCase):
    @sampled(itertools.product(KINDS, DTYPES), quick=0, ci=2, always=[8])
    def test_ordinary_laws_pass_and_all_that_pass_are_right(self, kind, dtype):
        ordinary = "flat", "power law", "every third", "multiples of 7"
        for name, sizes in (families.shapes(N) | families.gapped(N)).items():
            x = law(kind, sizes).astype(np.finfo(dtype).dtype)
            actual = solve("attempt", kind, turned(x, dtype))
            with self.subTest(name):
                if name in ordinary or not np.isnan(actual[1:]).all():
                    self.assert_each_right(actual, exact_solution(kind, x))

    @sampled(itertools.product(KINDS, DTYPES), quick=0, ci=2)
    def test_the_others_are_solved_again(self, kind, dtype):
        """They are one batch, in which some rows pass."""
        real = np.finfo(dtype).dtype
        rows = [law(kind, sizes).astype(real) for sizes in families.shapes(N).values()]
        batch = np.array([turned(x, dtype) for x in rows])
        solved = solve("gpu", kind, batch, np.broadcast_to(IMPULSE, batch.shape))
        for x, actual in zip(rows, solved, strict=True):
            self.assert_each_right(actual, exact_solution(kind, x))

    @sampled(DTYPES, quick=0, ci=1)
    def test_padded_filters(self, dtype):
        noises = generator("noise").normal(size=(8, N))
        # In float32, rounding leaves no digit of so many terms with a triple pole.
        pole = np.poly([1] * (2 if np.finfo(dtype).bits == 32 else 3))
        for x in (pole, [1, -1], *(signal.butter(*v)[1] for v in ((4, 0.2), (6, 0.25)))):
            for rs in ([IMPULSE], noises, [np.roll(IMPULSE, 2000)]):
                dividends = (turned(r, dtype) for r in rs)
                self.assert_as_accurate_as_the_cpu(turned(padded(x), dtype), *dividends)

    @sampled([np.float64, np.complex128], quick=0, ci=1)
    def test_a_padded_poisson_law(self, dtype):
        actual = solve("gpu", "exponential", turned(padded([-600, 600]), dtype))
        self.assert_each_right(actual, stats.poisson.pmf(DEGREES, 600))

    def test_a_nan_or_an_overflow_spoils_nothing_before_it(self):
        x, r = operand(N), operand(N, seed=1)
        clean = solve("cpu", "quotient", x, r)
        for k, bad in itertools.product((1, 100, 3000, N - 1), (np.nan, np.inf)):
            for operands in (
                (np.where(k == DEGREES, bad, x), r),
                (x, np.where(k == DEGREES, bad, r)),
            ):
                actual = solve("gpu", "quotient", *operands)
                self.assert_close(actual[:k], clean[:k], atol=1e-15)
                self.assertFalse(np.isfinite(actual[k:]).any())
        actual = solve("gpu", "quotient", padded([1, -1.25]))
        self.assert_each_right(actual[:3000], 1.25 ** DEGREES[:3000])
        self.assertFalse(np.isfinite(actual[3200:]).any())

    @sampled([(k, taps) for k in ("quotient", "power") for taps in (30, 700, N)], quick=0, ci=2)
    def test_signed_terms_pass_with_either_method(self, kind, taps):
        x = operand(taps) if kind == "quotient" else np.convolve(operand(taps - 1), [1, -1])
        r = generator("noise").normal(size=N)
        exact = signal.lfilter([1], x, r) if kind == "quotient" else exact_solution(kind, x)
        for method in ("auto", "fft"):
            actual = solve("attempt", kind, x, r, method)
            self.assert_close(actual, exact.astype(float), atol=1e-12 * abs(exact).max())

    @sampled(["quotient", "exponential"], quick=0, ci=1)
    def test_fft_is_right_against_the_largest_term(self, kind):
        hard = padded([1, -3, 3, -1] if kind == "quotient" else [-600, 600])
        for x in (hard, *(law(kind, sizes) for sizes in families.shapes(N).values())):
            exact = exact_solution(kind, x).astype(float)
            actual = solve("gpu", kind, x, method="fft")
            self.assert_close(actual, exact, atol=1e-12 * exact.max(), rtol=0)


class ScanTest(ParallelTestCase):
    @sampled(DTYPES, quick=0, ci=2, always=[0])
    def test_filters_pass(self, dtype):
        noise = turned(generator("noise").normal(size=N), dtype)
        cutoffs = [(2, 0.02), (4, 0.2), (8, 0.3)] + [(4, 0.02), (8, 0.1)] * (
            np.finfo(dtype).bits == 64
        )
        for order, cutoff in cutoffs:
            x = turned(padded(signal.butter(order, cutoff)[1], 9), dtype)
            for r in (IMPULSE, noise):
                np.testing.assert_array_equal(np.isnan(solve("attempt", "quotient", x, r)), False)
                self.assert_as_accurate_as_the_cpu(x, r)

    def test_whole_numbers_stay_exact_up_to_an_overflow(self):
        cubic = solve("attempt", "quotient", padded([1, -3, 3, -1], 9))
        np.testing.assert_array_equal(cubic, (DEGREES + 1) * (DEGREES + 2) / 2)
        for start in (0, 3900):
            actual = solve("attempt", "quotient", padded([1, -2], 9), np.roll(IMPULSE, start))
            np.testing.assert_array_equal(actual[:start], 0)
            np.testing.assert_array_equal(actual[start:][:1024], 2.0 ** np.arange(1024))
            self.assertFalse(np.isfinite(actual[start + 1024 :]).any())

    def test_a_nan_spoils_nothing_before_it(self):
        x, r = operand(9), operand(N, seed=1)
        for k in (1, 127, 128, 3000):
            actual = solve("attempt", "quotient", x, np.where(k == DEGREES, np.nan, r))
            self.assert_close(actual[:k], signal.lfilter([1], x, r)[:k], atol=1e-15)
            np.testing.assert_array_equal(actual[k:], np.nan)

    @sampled(itertools.product(KINDS[1:], DTYPES), quick=0, ci=3, always=[9])
    def test_the_other_equations_pass(self, kind, dtype):
        mean = 60 if np.finfo(dtype).bits == 32 else 600
        rows = [[1, -1], [1, 0, 0, -0.99], [1, -0.5, -0.25, 0, 0, 0, 0, 0, -0.125]]
        for x in [[-mean, mean], [-3, 1, 0, 2]] if kind == "exponential" else rows:
            x = padded(x, 9).astype(np.finfo(dtype).dtype)
            self.assert_each_right(
                solve("attempt", kind, turned(x, dtype)), exact_solution(kind, x)
            )


if __name__ == "__main__":
    absltest.main()

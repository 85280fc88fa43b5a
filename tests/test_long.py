"""No index, count or offset wraps around, at any length up to 2^30.

Such series take gigabytes. So the programs are only lowered, and `ranges.py` bounds their integers.
"""

import functools
import itertools
import math
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax

import jaxseries as js
from jaxseries import testing
from jaxseries._kernels.functions import power, zeros
from tests import ranges
from tests.op_table import SERIES_OPS, ops, with_pullback
from tests.sampling import generator, sampled, trials, very_slow
from tests.wide.test_ops import CALLS

LONGEST = 2**30
PLATFORMS = "cpu", "cuda", "tpu"
# The table's calls of these need more terms than their operands have, so 2^30 is refused.
TOO_LONG = "div/zeros", "pow/zeros", "expm1/shifted"
OPS = ops(lambda name, op: set(op.kinds) & set("sSze") and name not in TOO_LONG, SERIES_OPS)
KERNELS = "mul", "div", "exp", "pow"


def series(*shape):
    return jax.ShapeDtypeStruct(shape, np.float32)


def operands(op, *shape):
    return [series(*shape[:-1]) if kind == "c" else series(*shape) for kind in op.kinds]


def wraps(f, *specs, platform="cpu", x64=False):
    with jax.enable_x64(x64):
        return ranges.wraps(jax.jit(f).trace(*specs).lower(lowering_platforms=(platform,)))


class IndexTest(parameterized.TestCase):
    def assert_no_wraps(self, f, *specs, **options):
        self.assertEmpty(wraps(f, *specs, **options))

    @sampled(
        {
            f"{name} {platform} {method} {'x64' if x64 else 'x32'}": (name, platform, method, x64)
            for name, platform, method, x64 in itertools.product(
                KERNELS, PLATFORMS, ("auto", "fft", "direct"), (False, True)
            )
        },
        quick=0,
        ci=8,
        always=["mul cpu auto x32", "div cpu auto x64"],
    )
    def test_each_kernel_and_its_pullback(self, name, platform, method, x64):
        f = with_pullback(functools.partial(OPS[name].call, method=method))
        self.assert_no_wraps(f, *operands(OPS[name], LONGEST), platform=platform, x64=x64)

    @sampled(OPS, quick=0, ci=4, always=["derivative/high", "rescale"])
    def test_each_op_and_its_pullback(self, op):
        rng = generator(self._testMethodName)
        options = {"platform": rng.choice(PLATFORMS).item(), "x64": rng.random() < 0.5}
        self.assert_no_wraps(with_pullback(op.call), *operands(op, LONGEST), **options)

    @sampled(list(itertools.product(KERNELS, PLATFORMS)), quick=0, ci=3)
    def test_other_lengths_batches_and_short_operands(self, name, platform):
        rng = generator(self._testMethodName)
        n, rows = (
            int(2 ** rng.uniform(24, 29 if name == "div" else 29.9)),
            rng.choice([1, 3, 100]).item(),
        )
        taps = rng.choice([2, 9, 1000, 10**6, n]).item()
        *others, last = operands(OPS[name], rows, n)
        specs = [series(rows, taps), last] if name == "pow" else [*others, series(rows, taps)]
        f = with_pullback(functools.partial(OPS[name].call, n=n))
        self.assert_no_wraps(f, *specs, platform=platform)

    @sampled(list(itertools.product((*KERNELS, "log", "rescale"), PLATFORMS)), quick=0, ci=2)
    def test_wide_series(self, name, platform):
        def f(*xs):
            args = (js.wide(x) if x.ndim else x for x in xs)
            return CALLS.get(name, OPS[name].call)(*args).slog()[1]

        self.assert_no_wraps(with_pullback(f), *operands(OPS[name], LONGEST), platform=platform)

    @sampled(list(itertools.product(("ode", "root"), PLATFORMS)), quick=0, ci=1)
    def test_the_solvers(self, name, platform):
        def f(x):
            return getattr(js, name)(lambda y, z: y - z * jnp.exp(y), x, LONGEST)

        self.assert_no_wraps(f, series(), platform=platform)

    @very_slow
    def test_a_sparse_product_of_2_to_the_26_terms(self):
        """It needs 8 GB."""
        n = 2**26
        sparse = jnp.zeros(n, np.float32).at[n // 10 :: n // 10].set(1)
        y = jax.jit(js.mul)(jnp.ones(n, np.float32), sparse)
        np.testing.assert_allclose(y[np.array([n // 4, n // 2 + 9, n - 1])], [2, 5, 10], 1e-4)


def count_in_a_loop(x):
    return lax.fori_loop(0, 32, lambda _, total: total + (x != 0).sum(dtype=np.int32), np.int32(0))


# Each overflows at 2^30 terms, and not at 2^20.
FAULTY = {
    "a product with a count": lambda x: 32 * (x != 0).sum(dtype=np.int32),
    "a sum of degrees": lambda x: lax.iota(np.int32, len(x)) + np.int32(len(x) + 1),
    "a total that a loop builds": count_in_a_loop,
    "a branch": lambda x: lax.cond(x[0] > 0, lambda: 4 * x.argmax(), lambda: np.int32(0)),
    "a shift": lambda x: lax.iota(np.int32, len(x)) << 2,
}


class AnalysisTest(parameterized.TestCase):
    @parameterized.named_parameters(*FAULTY.items())
    def test_sees_a_planted_overflow(self, f):
        self.assertNotEmpty(wraps(f, series(LONGEST)))
        self.assertEmpty(wraps(f, series(2**20)))


class FloatCountTest(testing.TestCase):
    """Beyond 2^24, a count is rounded when it meets a float32 exponent."""

    first_degree = staticmethod(jax.jit(zeros.first_degree, static_argnums=2))

    @trials(quick=5, ci=50)
    def test_the_first_degree_of_a_root(self, rng):
        counts = rng.integers(1, 2 ** rng.integers(2, 31, 100), dtype=np.int32)
        powers = [Fraction(*map(int, v)) for v in rng.integers(1, 11, (100, 2))]
        whole, degree = self.first_degree(np.float32(powers), counts, LONGEST)
        for p, count, *found in zip(powers, counts.tolist(), whole, degree, strict=True):
            if p * count <= LONGEST:
                self.assertEqual(found, [(p * count).denominator == 1, math.ceil(p * count)])
            else:
                self.assertEqual(found[1], LONGEST)

    @parameterized.parameters(5, 2**24 + 1, 2**26 + 3, LONGEST)
    def test_a_power_below_the_length_does_not_vanish(self, n):
        self.assertFalse(power.reaches(jnp.float32(n - 1), n))
        self.assertTrue(power.reaches(jnp.float32(math.ceil(1.001 * n)), n))


class LimitTest(parameterized.TestCase):
    @parameterized.parameters(js.Series, js.neg, js.wide, lambda x: js.mul(x, x, n=3))
    def test_a_longer_array_is_refused(self, f):
        with self.assertRaisesRegex(ValueError, r"1073741825 coefficients. Pass at most 2\*\*30"):
            jax.eval_shape(f, series(LONGEST + 1))

    def test_a_longer_series_on_the_way_is_refused(self):
        with self.assertRaisesRegex(ValueError, r"on the way.*2\*\*30"):
            jax.eval_shape(lambda x: js.expm1(x, 2**29), series(LONGEST))


if __name__ == "__main__":
    absltest.main()

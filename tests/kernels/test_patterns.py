"""Combs, sparse series and bells keep the promise, and stay clear of the quadratic sums."""

import math
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized

import jaxseries as js
from benchmarks import families
from jaxseries import testing
from jaxseries._kernels import loops
from jaxseries._kernels.fft import certificate, tilt
from jaxseries._kernels.plan import platforms
from jaxseries._kernels.product import sparse
from jaxseries._kernels.sums import combs, tiles
from tests import reference as ref
from tests.kernels.plans import PLANS, Kernels
from tests.sampling import sampled, slow

N = 2000
K = np.arange(N)
PLAN = PLANS["cpu"].changed(
    sums={"chunk": 32, "tile": 32},
    fft={"cached_block": 512},
    solve={"max_blocks_of_one_level": 8, "max_level_ratio": 8},
)


def bell(centre, width):
    x = np.exp(-0.5 * ((K - centre) / width) ** 2)
    return np.where(x > 1e-250, x, 0)


_FLAT = np.random.default_rng(0).uniform(0.1, 1, N)
PATTERNS = {
    **{f"multiples of {d}": _FLAT * (K % d == 0) for d in (2, 3, 100)},
    "odd": _FLAT * (K % 2 == 1),
    "squares": _FLAT * (np.sqrt(K) % 1 == 0),
    "bell": bell(900, 100),
    "comb of a bell": bell(900, 100) * (K % 2 == 0),
}


class WorkTest(testing.TestCase):
    """Counts the dense direct sums in a run, against those of the recurrence."""

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.terms, chunk = [], tiles.TileSums._chunk_sums

        def counted(sums, taps, *rest):
            size = sums.tile * sums.chunk
            live = 0 if taps.support is None else taps.support.terms
            jax.debug.callback(lambda live: cls.terms.append(0 if live else size), live)
            return chunk(sums, taps, *rest)

        cls.enterClassContext(mock.patch.object(tiles.TileSums, "_chunk_sums", counted))
        jax.clear_caches()
        cls.addClassCleanup(jax.clear_caches)

    def setUp(self):
        super().setUp()
        self.terms.clear()

    def assert_quick_and_right(self, actual, exact, bound, most=0.15):
        jax.effects_barrier()
        work = sum(self.terms) / (N * N / 2)
        self.terms.clear()
        self.assertLessEqual((abs(actual - exact) - bound).max(), 1e-280)
        self.assertLess(work, most)

    def test_products(self):
        signs = np.random.default_rng(1).choice([-1, 1], N)
        for name, x in (PATTERNS | {"two residues": _FLAT * np.isin(K % 7, (0, 3))}).items():
            for y in (x, signs * x):
                with self.subTest(name, signed=y is not x):
                    actual, bound = Kernels(PLAN).mul(x, y), 1e-10 * ref.long_mul(x, x, N)
                    self.assert_quick_and_right(actual, ref.long_mul(x, y, N), bound)

    @slow
    def test_a_bell_on_a_plan_with_no_sparse_sums(self):
        x, kernels = PATTERNS["bell"], Kernels(PLAN.changed(sums={"sparsity": 0}))
        exact = ref.long_mul(x, x, N)
        self.assert_quick_and_right(kernels.mul(x, x), exact, 1e-10 * exact)

    @parameterized.parameters(4, 5)
    def test_a_steep_power_law_and_its_mirror_image(self, power):
        """Such products are the pullbacks of ordinary ones."""
        x = _FLAT * (K + 1.0) ** -power
        exact = ref.long_mul(x, x[::-1], N)
        self.assert_quick_and_right(Kernels(PLAN).mul(x, x[::-1]), exact, 1e-10 * exact, 0.012)

    @sampled([np.float32, np.float64], quick=0)
    def test_a_sparse_product_needs_no_direct_sum(self, dtype):
        rng = np.random.default_rng(0)
        x, y = (rng.normal(size=(2, N)) ** 9 * (rng.random((2, N)) < 0.03)).astype(dtype)
        bound = certificate.PROMISE[np.finfo(dtype).bits] * ref.long_mul(abs(x), abs(y), N)
        for pairs in (32, 0):
            plan = PLAN.changed(sums={"min_terms_for_pairs": 0, "pairs_per_output": pairs})
            actual = Kernels(plan).mul(x, y)
            jax.effects_barrier()
            self.assertLessEqual((abs(actual - ref.long_mul(x, y, N)) - bound).max(), 0)
            self.assertEqual(bool(self.terms), not pairs)

    @slow
    def test_quotients(self):
        for name, x in PATTERNS.items():
            b = families.renewal(x / x.sum())
            for a in np.array([K == 0, K < 2], float):
                with self.subTest(name, terms=a.sum()):
                    exact = ref.long_mul(a, ref.long_inv(b, N), N)
                    self.assert_quick_and_right(Kernels(PLAN).div(a, b), exact, 1e-9 * exact)

    def test_the_count_sees_the_quadratic_case(self):
        x = _FLAT * 1e-9 ** (K % 3 > 0)
        exact = ref.long_mul(x, x, N)
        with self.assertRaisesRegex(AssertionError, "not less than 0.15"):
            self.assert_quick_and_right(Kernels(PLAN).mul(x, x), exact, 1e-10 * exact)


class SparseTest(testing.TestCase):
    @parameterized.parameters((40, 40, 0, 40), (7, 90, 0, 96), (33, 70, 32, 70), (50, 50, 98, 1))
    def test_pairs_give_the_product_of_finite_parts(self, m, n, start, length):
        rng = np.random.default_rng(m)
        product = jax.jit(lambda x, y: sparse.product(x, y, start, length))
        for densities in ((0.2, 0.2), (1, 1), (0, 0.5), (0.5, 0), (0.1, 1)):
            x, y = (
                (rng.integers(-9, 9, k) + 1j * rng.integers(-9, 9, k)) * (rng.random(k) < d)
                for k, d in zip((m, n), densities, strict=True)
            )
            x[3] = y[5] = 0
            exact = np.convolve(x, y)[start : start + length]
            x[3], y[5] = np.nan, np.inf
            np.testing.assert_array_equal(product(x, y), exact)


class GrowthRateTest(testing.TestCase):
    @parameterized.parameters(-0.2, 0.01, 0.3)
    def test_a_geometric_series_has_its_rate(self, rate):
        x = np.exp(rate * K) * (K + 1.0) ** -1.5
        self.assertAlmostEqual(float(tilt.growth_rate(x, 8)), rate, delta=2e-3)

    @parameterized.parameters((0, 100), (500, 60), (900, 100))
    def test_a_bell_has_none(self, centre, width):
        self.assertEqual(float(tilt.growth_rate(bell(centre, width), 8)), 0)


class PeriodTest(testing.TestCase):
    @parameterized.parameters(platforms.CPU, platforms.GPU)
    def test_it_is_the_greatest_common_divisor(self, device):
        rng = np.random.default_rng(0)
        offsets = np.int32(rng.integers(0, 2**12, (200, 3)) * rng.integers(1, 2**17, (200, 1)))
        actual = combs.period(offsets, np.full(200, 2**30, np.int32), device)
        self.assertEqual(actual.tolist(), [math.gcd(*row) for row in offsets.tolist()])

    def test_two_series_that_arrive_in_blocks(self):
        rng, k = np.random.default_rng(0), np.arange(48)
        periods, offsets = rng.integers(1, 9, (2, 2, 60, 1))
        live = ((k - offsets) % periods == 0) & (rng.random((2, 60, 48)) < 0.3)
        lattice = combs.Lattice.empty((60,))
        for start in (0, 16, 32):
            block = live[..., start : start + 16]
            lattice = lattice.including(block, jnp.asarray(start), platforms.CPU)
        terms = np.array([np.convolve(a, b) for a, b in zip(*live.astype(int), strict=True)])
        misses = np.asarray(lattice.misses(jnp.asarray(0), 95))
        self.assertFalse(terms[misses].any())
        shared = np.gcd(*periods)
        between = ((np.arange(95) - offsets.sum(0)) % shared > 0) & terms.any(-1, keepdims=True)
        self.assertTrue(misses[between].all())


class RealPlanTest(testing.TestCase):
    @slow
    def test_every_family_against_direct_sums(self):
        n = 30_000
        for name, x in (families.bells(n) | families.gapped(n)).items():
            for op, xs in ((js.mul, (x, x[::-1])), (js.pow, (families.renewal(x), -0.5))):
                with self.subTest(name, op=op.__name__):
                    exact = op(*xs, method="direct")
                    self.assert_close(op(*xs), exact, rtol=1e-9, atol=1e-280)


class HintTest(testing.TestCase):
    def test_a_rare_step_stays_in_its_loop(self):
        def f(x, wanted):
            return loops.once_if(wanted, lambda y: y + jnp.sin(x), x)

        text = jax.jit(f).lower(np.ones(9999), False).compile().as_text()
        self.assertIn("sine", text)
        self.assertNotIn("sin", text[text.index("ENTRY") :])


if __name__ == "__main__":
    absltest.main()

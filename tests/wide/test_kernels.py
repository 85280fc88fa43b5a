"""The wide kernels with tiny tiles, against long double sums of exactly scaled terms."""

import functools

import jax
import numpy as np
from absl.testing import absltest, parameterized
from scipy import special

from jaxseries._numbers import wide
from jaxseries._wide import product, solve
from tests.kernels.plans import PLANS
from tests.sampling import by_scope, generator, sampled

N = 300
K = np.arange(N)


def envelope(rng):
    """Returns the log2 of magnitudes: smooth, but for a random kind of fault."""
    size = sum(
        rng.choice([0, 0, 1]) * rng.normal() * shape
        for shape in (50 * K, special.gammaln(K + 1), 30 * np.sqrt(K), 9 * np.log1p(K), K**2 / 300)
    )
    start, kind = rng.integers(N), rng.integers(8)
    faults = [
        np.where(K % 3 == 1, -np.inf, 0),
        np.where((start <= K) & (start + 70 > K) & (K > 0), -np.inf, 0),
        np.where(start < K, -np.inf, 0),
        rng.normal(0, 2000, N),
        np.where(start == K, 5000, 0),
    ]
    return size + 20 * K + rng.normal(0, 1e5) + (faults[kind] if kind < len(faults) else 0)


def draw(rng, dtype, signed=False):
    size = envelope(rng)
    mantissa = np.where(size > -np.inf, 1 + np.nan_to_num(size, neginf=0) % 1, 0)
    if signed:
        mantissa = mantissa * np.exp(1j * np.pi * rng.random(N)) ** 2
        mantissa = mantissa if np.issubdtype(dtype, np.complexfloating) else mantissa.real
    exponent = np.floor(np.nan_to_num(size, neginf=0)).astype(np.int32)
    return wide.of(mantissa.astype(dtype), exponent + wide.BIAS)


def residuals(x, y, out, weights=None):
    """Returns the errors of out as the sums of x[j] y[k - j], over the sums of magnitudes."""
    x, y, out = jax.tree.map(np.asarray, (x, y, out))
    j, i = K[:, None], K - K[:, None]
    terms = x.mantissa[j].astype(np.clongdouble) * np.where(i >= 0, y.mantissa[i], 0)
    exponents = np.where(terms != 0, x.exponent[j].astype(int) + y.exponent[i] - wide.BIAS, 0)
    top = np.maximum(exponents.max(0), out.exponent)
    terms = terms * np.exp2((exponents - top).astype(np.longdouble))
    factors = [1] if weights is None else weights(j, i)
    value = out.mantissa * np.exp2((out.exponent - top).astype(np.longdouble))
    size = (abs(terms) * sum(map(abs, factors))).sum(0)
    return abs((terms * sum(factors)).sum(0) - value) / np.where(size > 0, size, 1e-300)


@functools.cache
def kernel(f, platform, **options):
    plan = PLANS[platform].changed(wide={"direct": 4, "min_fft": 16, "ratio": 4})
    return jax.jit(functools.partial(f, method="auto", plan=plan, **{"n": N, **options}))


CASES = [("cpu", np.float64), ("cpu", np.float32), ("tpu", np.complex64), ("gpu", np.complex128)]


class PromiseTest(parameterized.TestCase):
    def each_draw(self, dtype, errors):
        promise, rng = (
            1e-10 if np.finfo(dtype).bits == 64 else 1e-4,
            generator(self._testMethodName),
        )
        with jax.enable_x64(promise < 1e-9):
            for trial in range(by_scope(quick=20, ci=100, everything=1000)):
                found = errors(*(draw(rng, dtype, trial % 2) for _ in range(2)))
                self.assertLess(found.max(), promise, f"trial {trial}, term {found.argmax()}")

    @sampled(CASES, quick=0, ci=1, always=[0])
    def test_product(self, platform, dtype):
        self.each_draw(
            dtype, lambda x, y: residuals(x, y, kernel(product.convolve, platform)(x, y))
        )

    @sampled(CASES, quick=0, ci=1, always=[0])
    def test_quotient(self, platform, dtype):
        self.each_draw(dtype, lambda a, b: residuals(b, kernel(solve.divide, platform)(a, b), a))

    @parameterized.parameters(np.nan, np.inf)
    def test_a_bad_term_spoils_a_quotient_from_there_on(self, bad):
        ones, divide = wide.of(np.ones(N)), kernel(solve.divide, "cpu")
        spoilt = wide.of(np.where(K == 150, bad, 1))
        for y in (divide(spoilt, ones), divide(ones, spoilt)):
            np.testing.assert_array_equal(np.isfinite(y.mantissa), K < 150)

    @sampled(CASES, quick=0, ci=2)
    def test_power(self, platform, dtype):
        def errors(x, _):
            x = wide.where(K == 0, wide.each(abs, x), x)
            p, bits = np.array([-1.75], dtype), np.int32([0])
            y = kernel(solve.raise_to, platform, kind="other")(x, p, bits)
            return residuals(x, y, wide.zeros([N], dtype), lambda j, i: (p * j, -i))

        self.each_draw(dtype, errors)


if __name__ == "__main__":
    absltest.main()

"""The core functions against exact arithmetic."""

import itertools

import mpmath
import numpy as np
from absl.testing import absltest, parameterized
from scipy import signal

import jaxseries as js
from benchmarks import families
from jaxseries import testing
from tests import reference as ref
from tests.sampling import draw, sampled


def lengths(longest, label):
    """Returns the longest, and a draw of the lengths at and between the changes of algorithm."""
    changes = [n for n in (0, 1, 8, 9, 33) if n < longest]
    between = [n for n in range(2, longest) if n not in changes]
    drawn = draw(changes, label, quick=1) + draw(between, label, quick=0, ci=2)
    return [*drawn, longest]


def log1p(x, shift):
    n = len(x) + shift
    return ref.log(ref.one_plus(x, shift, n), n, 0)[shift:]


class ExactTest(testing.TestCase):
    def check(self, f, exact, count, longest, tolerance, constant=None):
        """Compares on uniform coefficients: the error is over max(1, |exact|)."""

        def at_length(n):
            rng = np.random.default_rng(n)
            xs = rng.uniform(-1, 1, (count, n))
            if constant is not None:
                xs[:, :1] = constant
            actual = np.asarray(f(*xs))
            self.assertEqual(actual.shape, (n,))
            with mpmath.workprec(300):
                wanted = exact(*([mpmath.mpf(c) for c in x] for x in xs), n) if n else []
                errors = [abs(a - e) / max(1, abs(e)) for a, e in zip(actual, wanted, strict=True)]
            self.assertLessEqual(max(errors, default=0), tolerance)

        self.sweep_lengths(at_length, lengths(longest, self._testMethodName))

    def test_mul(self):
        self.check(js.mul, ref.mul, 2, 128, 1e-14)

    def test_sqr(self):
        self.check(js.sqr, lambda x, n: ref.mul(x, x, n), 1, 128, 1e-14)

    def test_mul1p(self):
        def exact(x, y, n):
            return ref.mul(x, ref.one_plus(y, 2, n), n)

        self.check(lambda x, y: js.mul1p(x, y, 2), exact, 2, 128, 1e-14)

    @sampled(itertools.product((1, -1), (0, 2)), quick=2)
    def test_add_shifted(self, sign, shift):
        for e in (-1, 0, 1):
            self.check(
                lambda y, x, e=e: js.add_shifted(y, x, shift, sign=sign, exponent=e),
                lambda y, x, n, e=e: [
                    a + sign * 2.0**e * b for a, b in zip(y, ref.shifted(x, shift), strict=False)
                ],
                2,
                32,
                1e-14,
            )

    def test_scalars(self):
        for a in (0.3, -0.3):
            self.check(
                lambda x, a=a: js.add_scalar(x, a),
                lambda x, n, a=a: [x[0] + a, *x[1:]],
                1,
                32,
                1e-14,
            )
        for e in range(-3, 4):
            self.check(
                lambda x, e=e: js.ldexp(x, e), lambda x, n, e=e: [c * 2.0**e for c in x], 1, 32, 0
            )

    @sampled(range(4), quick=1, always=[0])
    def test_shifted_calculus(self, s):
        def times(x, n):
            return [c * (s + k) for k, c in enumerate(x)]

        def over(x, n):
            return [c / (s + k) if s + k else 0 for k, c in enumerate(x)]

        self.check(lambda x: js.derivative_shift(x, s), times, 1, 32, 1e-14)
        self.check(lambda x: js.integral_shift(x, s), over, 1, 32, 1e-14)

    def test_inv(self):
        self.check(js.inv, lambda x, n: ref.div([1], x, n), 1, 32, 1e-9)

    def test_div(self):
        self.check(js.div, ref.div, 2, 8, 1e-7)

    def test_log(self):
        self.check(js.log, lambda x, n: ref.log(x, n, 0), 1, 32, 1e-10, constant=1)

    def test_exp(self):
        self.check(js.exp, lambda x, n: ref.exp(x, n, mpmath.exp(x[0])), 1, 32, 1e-10)

    @sampled((1, 2, 3), quick=1, ci=2)
    def test_shifted_solves(self, s):
        def inverse(x, n):
            return ref.div([1], ref.one_plus(x, s, n + s), n + s)[s:]

        def quotient(a, b, n):
            return ref.div(a, ref.one_plus(b, s, n), n)

        def softplus(x, n):
            return log1p(ref.exp(x, n, mpmath.exp(x[0])), s)

        self.check(lambda x: js.inv1p(x, s), inverse, 1, 32, 1e-9)
        self.check(lambda a, b: js.div1p(a, b, s), quotient, 2, 32, 1e-10)
        self.check(lambda x: js.log1p(x, s), lambda x, n: log1p(x, s), 1, 32, 1e-10)
        self.check(lambda x: js.log1p_exp(x, s), softplus, 1, 16, 1e-7)

    @sampled(itertools.product((1, 2, 3), (1, -1)), quick=1, ci=3)
    def test_expm1(self, s, sign):
        def exact(x, n):
            return ref.exp(ref.shifted([sign * c for c in x], s), n + s, mpmath.mpf(1))[s:]

        self.check(lambda x: js.expm1(x, s, sign=sign), exact, 1, 32, 1e-10)

    @parameterized.product(shift=(0, 1), case=((js.log1p, 1), (js.expm1, 1), (js.inv1p, -1)))
    def test_tiny_operands_keep_their_digits(self, shift, case):
        x = 1e-30 * self.random_series(9)
        self.assert_close(case[0](x, shift), case[1] * x, rtol=1e-14)


N = 4096
CLAIMS = families.compound_poisson(families.shapes(N)["lognormal"], 20)


class StabilityTest(testing.TestCase):
    """Inputs that break Newton's iteration. The error is over the largest coefficient."""

    @parameterized.named_parameters(
        ("double pole", js.inv, [1, -2, 1], 1e-9),
        ("triple pole", js.inv, [1, -3, 3, -1], 2e-6),
        ("Butterworth", js.inv, signal.butter(8, 0.1)[1], 4e-10),
        ("compound Poisson", js.exp, CLAIMS, 1e-13),
        ("Poisson", js.exp, [-600, 600], 1e-13),
    )
    def test_fft_method(self, f, x, tolerance):
        exact = (ref.long_inv if f is js.inv else ref.long_exp)(x, N)
        padded = np.pad(np.asarray(x, float), (0, N - len(x)))
        for actual in (f(padded, method="fft"), f(x, n=N, method="fft")):
            self.assertLess(
                np.abs(np.asarray(actual) - exact).max() / np.abs(exact).max(), tolerance
            )


if __name__ == "__main__":
    absltest.main()

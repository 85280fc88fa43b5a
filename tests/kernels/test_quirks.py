"""What real GPUs and TPUs do differently from a CPU, each emulated here."""

import functools
import itertools
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax
from jax.extend.core import primitives
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir
from scipy import signal

import jaxseries as js
from jaxseries import testing
from jaxseries._kernels.compose import brent_kung
from jaxseries._kernels.division import divided
from jaxseries._kernels.plan.platforms import GPU, TPU
from jaxseries._numbers.scaling import times_power_of_two
from tests import reference as ref
from tests.kernels.plans import Kernels, as_on
from tests.sampling import generator, sampled, slow


def _divide_by_reciprocal(context, a, b):
    """Is the lowering of `lax.div` on a GPU whose float32 division rounds twice."""
    (result,) = context.avals_out

    def rough(a, b):
        return a * lax.optimization_barrier(lax.integer_pow(b, -1))

    def broadcast(*xs):
        return [jnp.broadcast_to(x, result.shape) for x in xs]

    if result.dtype == np.float32:
        return mlir.lower_fun(rough, multiple_results=False)(context, a, b)
    operands = mlir.lower_fun(broadcast)(context.replace(avals_out=[result] * 2), a, b)
    return [stablehlo.divide(*operands)]


# No other test lowers for this platform, which gets the GPU's plan.
ROUGH = "rocm"
mlir.register_lowering(primitives.div_p, _divide_by_reciprocal, ROUGH)
# A CPU's compiler crashes on a GPU's form of the cumulative sums and maxima.
for _primitive, _join in ((primitives.cumsum_p, lax.add), (primitives.cummax_p, lax.max)):
    _scan = functools.partial(lax.associative_scan, _join)
    mlir.register_lowering(_primitive, mlir.lower_fun(_scan, multiple_results=False), ROUGH)

# Its product with its rounded reciprocal is not 1.
A = np.float32(3185.1714)
# Each has the series 1 or 2 + O(z), if a / a is exactly 1.
CANCELLING = {
    "constant": (lambda a, z: ((a + z) / a - 1) / z * a, 1),
    "later term": (lambda a, z: (((a + a * z + z * z) / a - 1) / z - 1) / z * a, 1),
    "series": (lambda a, z: ((a + z) / (a - z) - 1) / z * a, 2),
}


def variable(n):
    return js.Series(np.eye(1, n, 1, np.float32)[0])


class DivisionTest(testing.TestCase):
    def test_the_emulation_is_off(self):
        self.assertNotEqual(as_on(ROUGH, lax.div, A, A), 1)

    def test_quotients_are_exact_where_they_can_be_and_else_rounded(self):
        rng = generator("division")
        b, whole = rng.integers(1, 2**12, (2, 10_000)) * 2.0 ** rng.integers(-30, 30, (2, 10_000))
        a = np.float32([*(whole * b), *rng.normal(size=10_000), 0, -0.0, np.inf, 1, 1])
        b = np.float32([*b, *rng.normal(size=10_000), 3, 3, 3, 0, np.inf])
        actual = as_on(ROUGH, lambda a, b: divided(a, b, GPU), a, b)
        with np.errstate(divide="ignore"):
            np.testing.assert_array_equal(actual.view(np.int32), (a / b).view(np.int32))

    @parameterized.parameters(*CANCELLING)
    def test_zeros_cancel_in_a_series(self, name):
        f, expected = CANCELLING[name]
        for make in (lambda z: z, js.wide):
            first = as_on(ROUGH, lambda a, make=make: f(a, make(variable(5))).coeffs[0], A)
            self.assert_close(first, np.float32(expected))

    @sampled([("constant", 4), ("series", 40)], quick=1)
    def test_zeros_cancel_in_taylor_mode(self, name, n):
        f, expected = CANCELLING[name]

        def first(a):
            return js.taylor_coefficients(functools.partial(f, a), np.float32(0), n)[0]

        self.assert_close(as_on(ROUGH, first, A), np.float32(expected))

    @sampled([("constant", ()), ("later term", ()), ("series", (1024,))], quick=3)
    def test_zeros_cancel_where_a_cpu_might_use_a_reciprocal(self, name, batch):
        """XLA does for a divisor that it knows, and a large batch does for its later terms."""
        f, expected = CANCELLING[name]
        first = jax.jit(lambda: f(jnp.full(batch, A), variable(5)).coeffs[..., 0])()
        self.assert_close(first, np.full(batch, expected, np.float32))

    @sampled(itertools.product((np.float32, np.float64), (1, 2, 12, 100), (3, 1024)), quick=2, ci=6)
    def test_a_known_divisor_divides_itself_exactly(self, dtype, taps, rows):
        b = np.full(taps, 49 if dtype == np.float64 else A, dtype)
        self.assertNotEqual(b[0] * (1 / b[0]), 1)
        quotient = jax.jit(lambda a: js.div(a, b, n=taps + 1))(np.tile(b, (rows, 1)))
        np.testing.assert_array_equal(quotient, np.tile(np.eye(1, taps + 1), (rows, 1)))


class PatchedTest(testing.TestCase):
    def patch(self, module, name, new):
        self.enter_context(mock.patch.object(module, name, new))
        jax.clear_caches()
        self.addCleanup(jax.clear_caches)

    @slow
    def test_a_triangular_solve_that_inverts_blocks(self):
        substitute = functools.partial(lax.linalg.triangular_solve, left_side=True, lower=True)

        def by_inverses(matrix, rhs, **_):
            y = jnp.zeros_like(rhs)
            for start in range(0, len(rhs), 64):
                rows = slice(start, start + 64)
                inverse = substitute(matrix[rows, rows], jnp.eye(64, dtype=rhs.dtype))
                y = y.at[rows].set(inverse @ (rhs[rows] - matrix[rows] @ y))
            return y

        self.patch(lax.linalg, "triangular_solve", by_inverses)
        k = np.arange(1024)
        rhs = np.float32([k == 0, np.where(k == 40, np.nan, k == 0)])
        cubic = np.float32([[1, -3, 3, -1]] * 2)
        exact = np.float32([(k + 1) * (k + 2) / 2] * 2)
        exact[1, 40:] = np.nan
        np.testing.assert_array_equal(Kernels(GPU).div(rhs, cubic), exact)
        trusting = Kernels(GPU.changed(device={"substitutes": True})).div(rhs, cubic)
        self.assertGreater(abs(trusting[0] / exact[0] - 1).max(), 1e-2)

        # In a long solve, both Newton's start and the safe path have triangles.
        butterworth, impulse = signal.butter(6, 0.03)[1], np.eye(1, 3000)[0]
        plan = GPU.changed(solve={"max_triangle": 128})
        actual = Kernels(plan).div(impulse, np.pad(butterworth, (0, 600)))
        exact = signal.lfilter([1], butterworth, impulse.astype(np.longdouble)).astype(float)
        self.assert_close(actual, exact, atol=1e-6 * abs(exact).max(), rtol=0)

    def test_an_inverse_fft_that_is_not_scaled(self):
        fft = lax.fft

        def unscaled(x, kind, lengths):
            return fft(x, kind, lengths) * (lengths[0] if kind == lax.FftType.IFFT else 1)

        self.patch(lax, "fft", unscaled)
        x = np.asarray(self.random_series(300, decay=1))
        exact = ref.long_mul(x, x, 300).astype(float)
        self.assert_close(Kernels(GPU, "fft").mul(x, x), exact, atol=1e-12)
        self.assert_close(Kernels(GPU, "fft").mul(1j * x, 1j * x), -exact + 0j, atol=1e-12)
        trusting = Kernels(GPU.changed(device={"scales_inverse_fft": True}), "fft")
        self.assertGreater(abs(trusting.mul(x, x)).max(), 100 * abs(exact).max())

    def test_a_composition_where_float64_has_the_range_of_float32(self):
        def narrowly(x, exponent):
            y = times_power_of_two(x, exponent)
            return jnp.where(abs(y) > np.finfo(np.float32).max, np.inf, y)

        def composed(plan):
            f = functools.partial(brent_kung.substitute, n=3, method="auto", plan=plan)
            return jax.jit(f)(jnp.array([1.0, 2, 3]), jnp.array([2.0, 1]))

        self.patch(brent_kung, "times_power_of_two", narrowly)
        self.assert_close(composed(TPU), [17, 14, 3])
        self.assertFalse(np.isfinite(composed(GPU)).any())


if __name__ == "__main__":
    absltest.main()

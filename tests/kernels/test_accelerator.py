"""The GPU and TPU plans, as far as a CPU can show them."""

import re
import sys
from unittest import mock

import jax
import numpy as np
from absl.testing import absltest
from jax import lax
from scipy import signal, stats

import jaxseries as js
from benchmarks import families
from jaxseries import testing
from jaxseries._kernels import loops
from jaxseries._kernels.plan import platforms
from tests import reference as ref
from tests.kernels.plans import Kernels, as_on
from tests.op_table import OPS, ops, with_gradient
from tests.sampling import by_scope, sampled, slow
from tests.taylor import programs

PLANS = {"cuda": platforms.GPU, "tpu": platforms.TPU}
each_platform = sampled(list(PLANS), quick=1)


def lowered(platform, f, *args):
    return jax.jit(f).trace(*args).lower(lowering_platforms=(platform,)).as_text()


class ProgramsTest(testing.TestCase):
    @sampled(ops(lambda name, op: op.solves or name == "pade"), quick=0, ci=3, always=["div"])
    def test_they_give_the_same_numbers(self, op):
        # Shifted, log1p_exp has a singularity at |z| < 1: the terms must not grow for long.
        args = op.arguments(n=12 if op is OPS["log1p_exp/shifted"] else 40, batch=(2,))
        f = jax.jit(by_scope(quick=op.call, ci=with_gradient(op.call)))
        cuda = op is not OPS["prod"]  # A CPU's compiler crashes on the `cumsum` of a GPU.
        # Most ops differ between the plans only in their kernels.
        tpu = not cuda or op in (OPS["div"], OPS["exp"], OPS["pow"], OPS["pade"])
        for platform in ["cuda"] * cuda + ["tpu"] * tpu:
            self.assert_close(as_on(platform, f, *args), f(*args), rtol=1e-8, atol=1e-8)

    @sampled(OPS, quick=2)
    def test_exports_without_64_bits_or_callbacks(self, op):
        n = 5000 if op in (OPS["mul"], OPS["div"], OPS["pow"]) else 40
        args = op.arguments(n=n, dtype=np.float32)
        with jax.enable_x64(False):
            exported = jax.export.export(jax.jit(with_gradient(op.call)), platforms=PLANS)(*args)
        self.assertNotEmpty(exported.serialize())
        text = exported.mlir_module()
        self.assertEmpty(re.findall(r"tensor<[^>]*f64|custom_call @\w*(?:callback|lapack)", text))
        for line in re.findall(r"stablehlo.(?:dot_general|convolution).*", text):
            self.assertIn("HIGHEST", line)

    @sampled(OPS, quick=1, ci=10, always=["pade", "rescale"])
    def test_a_tpu_gets_nothing_that_it_lacks_or_expands_unstably(self, op):
        args = op.arguments(n=5000 if op in (OPS["mul"], OPS["div"]) else 100)
        unwanted = r"\.fft|triangular_solve|custom_call|reduce_precision|bitcast.*64>"
        if op not in (OPS["sin"], OPS["cos"], OPS["tan"]):
            unwanted += "|complex<f64"
        self.assertEmpty(re.findall(unwanted, lowered("tpu", with_gradient(op.call), *args)))

    @slow
    def test_the_solvers_suit_a_tpu(self):
        with jax.enable_x64(False):
            text = lowered("tpu", lambda x: programs.solvers(x, 3000), np.ones((5, 2), np.float32))
        self.assertEmpty(re.findall(r"\.fft|triangular_solve|custom_call|tensor<[^>]*f64", text))

    def test_the_lowering_platform_chooses_the_plan(self):
        for platform, used in (("cpu", {"fft"}), ("cuda", {"fft", "triangular"}), ("tpu", set())):
            text = lowered(platform, lambda x: js.inv(x, method="fft"), np.ones(20_000))
            found = set(re.findall(r"stablehlo\.(fft|triangular)", text))
            # Before JAX 0.12 the CPU has triangles too, but they are LAPACK calls.
            self.assertEqual(found, used)


class AccuracyTest(testing.TestCase):
    """The plans with their real block sizes. `test_promise.py` has them with tiny ones."""

    def assert_each_right(self, actual, exact, rtol=1e-9, least=1e-280):
        self.assert_close(actual, np.asarray(exact, actual.dtype), rtol=rtol, atol=least)

    @sampled(list(PLANS), quick=0, ci=1)
    def test_every_family(self, platform):
        n, kernels = 9000, Kernels(PLANS[platform])
        shapes = np.array(list(families.shapes(n).values()))
        for x, actual in zip(shapes, kernels.mul(shapes, shapes), strict=True):
            self.assert_each_right(actual, ref.long_mul(x, x, n))
        xs = np.array([families.compound_poisson(sizes, 20) for sizes in shapes])
        for x, actual in zip(xs, kernels.exp(xs), strict=True):
            self.assert_each_right(actual, ref.long_exp(x, n))

    @each_platform
    def test_multiple_poles_and_a_nan(self, platform):
        kernels, k = Kernels(PLANS[platform]), np.arange(2048)
        impulse = (k == 0).astype(np.float32)
        cubic = kernels.div(impulse, np.float32([1, -3, 3, -1]))
        self.assert_each_right(cubic, (k + 1) * (k + 2) / 2, 1e-6)
        spoiled = kernels.div(np.where(k == 40, np.nan, impulse), np.float32([1, -3, 3, -1]))
        np.testing.assert_array_equal(spoiled, np.where(k < 40, cubic, np.nan))
        quartic = np.poly([0.9] * 4)
        exact = signal.lfilter([1], quartic, impulse.astype(np.longdouble))
        self.assert_each_right(kernels.div(impulse.astype(float), quartic), exact, 1e-6)

    @sampled([(p, m) for p in PLANS for m in ("fft", "auto")], quick=0, ci=2)
    def test_an_underflowing_constant_term(self, platform, method):
        means = np.array([3.0, 1000.0, 1e9])
        x = np.stack([-means, means], -1)
        laws = as_on(platform, lambda x: js.exp(x, n=1200, method=method), x)
        self.assert_close(laws, stats.poisson.pmf(np.arange(1200), means[:, None]), atol=1e-13)

    @slow
    def test_whole_powers(self):
        x, k = np.array([0.5, 0.5]), np.arange(40)
        for p in (5, 31):
            actual = as_on("cuda", lambda x, p=p: js.pow(x, p, n=40, method="fft"), x)
            self.assert_close(actual, stats.binom.pmf(k, p, 0.5), atol=1e-15)
        p = np.array([0.0, 1, 31])
        actual = as_on("cuda", lambda x, p: js.pow(x, p, n=40, method="fft"), x, p)
        self.assert_close(actual, stats.binom.pmf(k, p[:, None], 0.5), atol=1e-15)


class WaitsTest(testing.TestCase):
    @sampled(["mul", "inv", "exp", "rsqrt"], quick=0, ci=1)
    def test_ordinary_input_makes_few(self, name):
        """Counts, in a run, the branches and the tests of the loops of unknown count."""
        waits, while_loop, cond = [], lax.while_loop, lax.cond

        def wait():
            jax.debug.callback(lambda: waits.append(1))

        def counted_loop(test, body, state):
            if sys._getframe(1).f_code is loops.loop.__code__:  # A GPU's have known counts.
                return while_loop(test, body, state)
            return while_loop(lambda state: (wait(), test(state))[1], body, state)

        self.enter_context(mock.patch.object(lax, "while_loop", counted_loop))
        self.enter_context(mock.patch.object(lax, "cond", lambda *xs: (wait(), cond(*xs))[1]))
        jax.clear_caches()
        self.addCleanup(jax.clear_caches)
        sizes, kernels = families.shapes(2**17)["power law"], Kernels(platforms.GPU)
        operands = {"mul": [sizes, sizes], "exp": [families.compound_poisson(sizes, 20)]}
        getattr(kernels, name)(*operands.get(name, [families.renewal(sizes)]))
        jax.effects_barrier()
        self.assertBetween(len(waits), 1, 20)


if __name__ == "__main__":
    absltest.main()

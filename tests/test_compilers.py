"""XLA's own GPU or TPU compiler, with no device. JAXSERIES_COMPILER names it; see devices.md."""

import functools
import os

import jax
import numpy as np
from absl.testing import absltest, parameterized

import jaxseries as js
from benchmarks import counts, hlo, offline
from tests.multivariate.table import CALLS as MULTIVARIATE
from tests.multivariate.table import on_arrays
from tests.op_table import OPS, TENSOR_OPS, ops, with_gradient
from tests.sampling import sampled, very_slow
from tests.taylor import programs

TARGET = os.environ.get("JAXSERIES_COMPILER")
on_gpu = absltest.skipUnless(TARGET == "gpu", "Only a GPU's programs can be counted.")
DTYPES = (np.float32, np.float64, np.complex64)
SOLVES = "div", "log", "exp", "sqrt", "pow"
LONG_SHAPES = {"2^20": 700, "64 x 2^16": 700, "2^27": 1300, "9 taps into 2^24": 600}
MOST_LAUNCHES = LONG_SHAPES | {"16384 x 32": 12}


def compile_for(f, *shapes, dtype=np.float32, **options):
    return offline.compile_for(TARGET, f, *shapes, dtype=dtype, **options)


def cases():
    """Yields each op short and long, alone and batched, with the dtypes in turn."""
    for i, (name, op) in enumerate(ops(lambda _, op: op.differentiable).items()):
        forms = [(40, (3,)), (3000, ())] if op.solves else [(40, (3,))]
        for j, (n, batch) in enumerate(forms):
            dtype = DTYPES[(i + j) % (2 + op.complex_ok)]
            yield f"{name} {n}", (op, n, batch, dtype)


@absltest.skipUnless(TARGET, "Set JAXSERIES_COMPILER to gpu or tpu, where that is installed.")
class CompilerTest(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        offline.prepare()
        jax.config.update("jax_disable_most_optimizations", False)

    @sampled(dict(cases()), quick=0, ci=2, always=["pade 40", "rescale 40", "pow 40", "mul 3000"])
    def test_an_op_and_its_gradient_compile(self, op, n, batch, dtype):
        f = functools.partial(op.call, method="fft") if op.solves and batch else op.call
        shapes = (x.shape for x in op.arguments(n=n, batch=batch))
        batched = jax.vmap(f) if op in TENSOR_OPS.values() else f
        compiled = compile_for(with_gradient(batched), *shapes, dtype=dtype)
        self.assertGreater(compiled.memory_analysis().output_size_in_bytes, 0)

    @sampled(
        {f"{name} {shape}": (name, shape) for name in SOLVES for shape in MOST_LAUNCHES},
        quick=0,
        ci=1,
        always=["div 2^20", "exp 16384 x 32", "div 9 taps into 2^24"],
    )
    def test_a_solve_is_shallow_and_lean(self, name, shape):
        compiled = compile_for(*counts.program(name, shape, "auto"))
        self.assertLessEqual(counts.temporaries(compiled, shape), 24)
        if TARGET == "gpu":
            found = hlo.count(compiled.as_text())
            self.assertLessEqual(found.launches, MOST_LAUNCHES[shape])
            self.assertLessEqual(found.waits, 20)
            if shape == "16384 x 32":
                self.assertLessEqual(counts.over_result(found.traffic, shape), 16)

    @on_gpu
    @sampled([(name, shape) for name in SOLVES for shape in LONG_SHAPES], quick=0, ci=1)
    def test_a_gradient_takes_about_one_more_solve(self, name, shape):
        value, both = (
            hlo.count(compile_for(*counts.program(name, shape, "auto", gradient)).as_text())
            for gradient in (False, True)
        )
        self.assertLessEqual(both.launches, 2.5 * value.launches)

    @parameterized.parameters(
        ("exp", "4096 x 256", "auto", False, np.float32),
        ("div", "4096 x 256", "auto", True, np.complex64),
        ("mul", "2^20", "auto", False, np.float64),
        ("exp", "2^27", "fft", True, np.float64),
    )
    def test_is_lean(self, name, shape, method, gradient, dtype):
        compiled = compile_for(*counts.program(name, shape, method, gradient), dtype=dtype)
        self.assertLessEqual(counts.temporaries(compiled, shape, dtype), 48 if gradient else 24)
        if TARGET == "gpu":
            found = hlo.count(compiled.as_text())
            self.assertLessEqual(found.waits, 20)
            # A loop that copied a whole series at each step would be far above this.
            self.assertLessEqual(counts.over_result(found.traffic, shape, dtype), 2000)
            if not gradient:
                self.assertLessEqual(counts.over_recurrence(found, shape), 16)

    @sampled([("exp", "auto"), ("div", "fft"), ("mul", "auto")], quick=1, ci=1)
    def test_sharded_rows_need_no_collective(self, name, method):
        f = functools.partial(OPS[name].call, method=method)
        compiled = compile_for(f, *[(8, 3000)] * len(OPS[name].kinds), devices=4)
        self.assertNotRegex(compiled.as_text(), hlo.COLLECTIVES)

    @sampled(zip(DTYPES, (2100, 2100, 200), strict=True), quick=1, ci=1)
    def test_a_wide_series_and_its_gradient_compile(self, dtype, n):
        f = jax.grad(lambda x: js.exp(js.wide(x)).log_coefficient(n - 1).real.sum())
        compiled = compile_for(f, (2, n), dtype=dtype)
        self.assertEqual("f64[" in compiled.as_text(), dtype == np.float64)

    @very_slow
    def test_taylor_mode_compiles(self):
        self.assertGreater(
            compile_for(programs.everything, (3,)).memory_analysis().output_size_in_bytes, 0
        )

    @sampled([(3000, np.float32), (20, np.complex64), (20, np.float64)], quick=1, ci=1)
    def test_the_solvers_compile(self, n, dtype):
        compiled = compile_for(functools.partial(programs.solvers, n=n), (5, 2), dtype=dtype)
        self.assertEqual("f64[" in compiled.as_text(), dtype == np.float64)

    @sampled(MULTIVARIATE, quick=0, ci=1, always=["exp"])
    def test_several_variables_compile(self, call):
        compiled = compile_for(with_gradient(on_arrays(call)), (4, 21), (4, 21))
        self.assertNotIn("f64[", compiled.as_text())

    @on_gpu
    def test_the_mandelbrot_example_fits_an_h100(self):
        # JAX takes three quarters of a GPU's memory by default.
        self.assertLess(counts.mandelbrot_bytes(27), 0.75 * 80e9)

    @on_gpu
    def test_the_counts_of_known_programs(self):
        def ten_times(step):
            def f(a):
                a = jax.lax.fori_loop(0, 10, lambda _, a: step(a), a)
                return jax.lax.while_loop(lambda a: a[0, 0] > 0, lambda a: a - 1, a)

            return hlo.count(compile_for(f, (256, 256)).as_text())

        found = ten_times(lambda a: a * a + a)
        self.assertEqual((found.waits, found.arithmetic), (1, 20 * 256**2))
        self.assertBetween(found.launches, 10, 25)  # The counter may take one of its own.
        self.assertBetween(found.traffic / (4 * 256**2), 20, 23)  # And the operand is copied.
        # These launches are too small to count for more than their overhead.
        self.assertAlmostEqual(found.seconds, found.launches * 4e-6 + 20e-6)
        found = ten_times(lambda a: jax.numpy.matmul(a, a, precision="highest"))
        self.assertBetween(found.arithmetic / (10 * 2 * 256**3), 1, 1.02)  # Some sums are split.
        # Four passes of an FFT, each of which reads and writes 1 GiB.
        fft = compile_for(jax.numpy.fft.fft, (2**27,), dtype=np.complex64)
        self.assertBetween(hlo.count(fft.as_text()).seconds / (8 * 2**30 / 2.7e12), 1, 1.01)


if __name__ == "__main__":
    absltest.main()

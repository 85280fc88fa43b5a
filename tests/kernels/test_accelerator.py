"""The accelerator plan, as far as a CPU can show it."""

import functools
import re

import jax
import numpy as np
from absl.testing import absltest, parameterized

import jaxseries as js
from jaxseries import testing
from jaxseries._core.jaxprs import equations
from jaxseries._kernels import plan, solve
from tests import EXHAUSTIVE
from tests.op_table import OPS, TYPICAL, only, with_gradient


class AcceleratorTest(testing.TestCase):
    @only(*TYPICAL, table={name: op for name, op in OPS.items() if op.solves})
    def test_its_programs_give_the_same_numbers(self, op):
        # Shifted, log1p_exp has a singularity at |z| < 1: the terms must not grow for long.
        args = op.arguments(n=12 if op is OPS["log1p_exp/shifted"] else 40, batch=(2,))
        f = jax.jit(with_gradient(op.call) if EXHAUSTIVE else op.call)
        anywhere = [jax.export.DisabledSafetyCheck.platform()]
        exported = jax.export.export(f, platforms=["cuda"], disabled_checks=anywhere)(*args)
        self.assert_close(exported.call(*args), f(*args), rtol=1e-8, atol=1e-8)

    @only(*TYPICAL)
    def test_exports_without_64_bits_or_callbacks(self, op):
        n = 5000 if EXHAUSTIVE or op in (OPS["div"], OPS["exp"]) else 40
        args = op.arguments(n=n, dtype=np.float32)
        for platform in ("cuda", "tpu"):
            with jax.enable_x64(False):
                f = jax.jit(with_gradient(op.call))
                exported = jax.export.export(f, platforms=[platform])(*args)
            self.assertNotEmpty(exported.serialize())
            text = exported.mlir_module()
            self.assertEmpty(
                re.findall(r"tensor<[^>]*f64|custom_call @\w*(?:callback|lapack)", text)
            )
            for line in re.findall(r"stablehlo.(?:dot_general|convolution).*", text):
                self.assertIn("HIGHEST", line)

    @parameterized.product(taps=(2, 9, 1000, 2**20), method=("auto", "fft", "direct"))
    def test_a_long_solve_takes_few_steps(self, taps, method):
        a, b = (jax.ShapeDtypeStruct((m,), np.float32) for m in (2**20, taps))
        kernel = functools.partial(solve.divide, n=2**20, method=method, plan=plan.ACCELERATOR)
        jaxpr = jax.make_jaxpr(kernel)(a, b)
        (step,) = (e for e in equations(jaxpr) if e.primitive.name == "triangular_solve")
        self.assertLessEqual(2**20 / step.outvars[0].aval.size, 1000)

    def test_the_lowering_platform_chooses_the_plan(self):
        divide = jax.jit(lambda b: js.inv(b, n=5000))
        for platform, dense in (("cpu", False), ("cuda", True), ("tpu", True)):
            text = jax.export.export(divide, platforms=[platform])(np.ones(3)).mlir_module()
            self.assertEqual("triangular_solve" in text, dense)


if __name__ == "__main__":
    absltest.main()

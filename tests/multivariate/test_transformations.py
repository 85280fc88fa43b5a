"""Every function of a MultiSeries under every transformation."""

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest
from jax import lax
from jax.sharding import AxisType, NamedSharding

import jaxseries as js
from benchmarks import hlo
from jaxseries import testing
from jaxseries._kernels.plan import platforms
from tests.multivariate.reference import drawn
from tests.multivariate.table import CALLS, on_arrays
from tests.op_table import loss
from tests.sampling import generator, sampled, slow

FUNCTIONS = {name: on_arrays(call) for name, call in CALLS.items()}
# Each of these has a kernel, or a pullback, of its own.
OWN_RULES = """
    mul div exp log sqrt sin arcsin pow/array pow/noise compose compose/polynomial evaluate revert
"""
TYPICAL = {name: FUNCTIONS[name] for name in OWN_RULES.split()}


def arguments(batch=(), dtype=np.float64):
    rng = generator("several variables")
    return [np.asarray(drawn(rng, 2, 3, at, batch, dtype).coeffs) for at in (0.4, 0.6)]


def with_gradient(f):
    return jax.value_and_grad(loss(f), (0, 1))


class TransformationTest(testing.TestCase):
    def test_the_table_has_every_function_that_takes_one(self):
        overloaded = {name for name in js.__all__ if hasattr(getattr(js, name), "__wrapped__")}
        self.assertContainsSubset(overloaded - {"root", "taylor_coefficients", "variables"}, CALLS)

    @sampled(FUNCTIONS, quick=1, ci=5)
    def test_traces_under_every_transformation(self, call):
        x, y = arguments()
        f = loss(lambda x: call(x, y))

        def looped(x):
            return lax.scan(lambda c, _: (c + f(c), f(c)), x, length=2)[1].sum()

        def modes(x):
            return (
                jax.vmap(jax.grad(f), -1, -1)(jnp.stack([x, x], -1))[..., 0],
                jax.grad(jax.checkpoint(f))(x),
                jax.grad(looped)(x),
                jax.jvp(jax.grad(f), (x,), (x,))[1],
            )

        with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
            for result in jax.eval_shape(modes, x):
                self.assertEqual((result.shape, result.dtype), (x.shape, x.dtype))
        self.assertIn("custom_vjp", str(jax.make_jaxpr(call)(x, y)))

    @sampled(FUNCTIONS, quick=0, ci=3)
    def test_gradients(self, f):
        self.assert_gradients(f, *arguments())

    @sampled(TYPICAL, quick=0, ci=0)
    def test_complex_gradients_to_second_order(self, f):
        self.assert_gradients(f, *arguments(dtype=np.complex128), order=2)

    @sampled(FUNCTIONS, quick=0, ci=2)
    def test_vmap_with_an_unmapped_operand(self, f):
        (xs, _), (_, y) = arguments((3,)), arguments()
        one = jax.jit(with_gradient(f))
        with jax.checking_leaks():
            mapped = jax.jit(jax.vmap(with_gradient(f), (0, None)))(xs, y)
        expected = jax.tree.map(lambda *rows: np.stack(rows), *(one(x, y) for x in xs))
        self.assert_close(mapped, expected, rtol=1e-11, atol=1e-11)

    @slow
    def test_a_hessian_in_closed_form(self):
        def f(a):  # The series is (1 - a x - y)^-1.5, and this term 105/16 a^2.
            x, y = js.variables([0.0, 0.0], order=3)
            base = 1 - a * x - y
            return (js.exp(js.log(base) / 2) / (base * base)).coefficient([2, 1])

        self.assert_close(jax.jit(jax.hessian(f))(0.7), 105 / 8)

    def test_a_scan_carries_one(self):
        def iterate(a):
            x, y = js.variables([0.0, 0.0], order=3)
            return lax.scan(lambda s, _: (s * (a + y), None), x, length=3)[0].coefficient([1, 1])

        self.assert_close(jax.value_and_grad(iterate)(2.0), (12.0, 12.0))

    @sampled(
        {
            f"{name} {kind}": (f, kind)
            for name, f in TYPICAL.items()
            for kind in ("auto", "explicit", "manual")
        },
        quick=0,
        ci=2,
    )
    def test_sharded_rows(self, f, kind):
        mesh = jax.make_mesh(
            (4,), ("rows",), (AxisType.Auto if kind == "auto" else AxisType.Explicit,)
        )
        xs, plain = arguments((8,)), jax.vmap(with_gradient(f))
        rows = jax.device_put(xs, NamedSharding(mesh, jax.P("rows")))
        sharded = jax.shard_map(plain, out_specs=jax.P("rows")) if kind == "manual" else plain
        with jax.set_mesh(mesh):
            compiled = jax.jit(sharded).lower(*rows).compile()
            found = compiled(*rows)
        self.assert_close(found, jax.jit(plain)(*xs), rtol=1e-11, atol=1e-11)
        # With automatic axes, a kernel that has other batch axes too may share one flag.
        self.assertNotRegex(compiled.as_text(), "all-gather" if kind == "auto" else hlo.COLLECTIVES)

    @sampled(FUNCTIONS, quick=1, ci=4)
    def test_exports_for_accelerators_with_any_batch(self, f):
        x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 10"), np.float32)
        export = jax.export.export(jax.jit(jax.vmap(with_gradient(f))), platforms=["tpu", "cuda"])
        with jax.enable_x64(False):
            self.assertNotRegex(export(x, x).mlir_module(), r"[<x]f64>")

    def test_single_precision_exports_with_any_batch_while_x64_is_on(self):
        x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 10"), np.float32)
        exported = jax.export.export(jax.jit(FUNCTIONS["mul"]))(x, x)
        xs = arguments((3,), np.float32)
        self.assert_close(exported.call(*xs), FUNCTIONS["mul"](*xs), atol=1e-6)

    @sampled(TYPICAL, quick=0, ci=1)
    def test_the_plan_of_a_gpu_gives_the_same(self, f):
        xs = arguments((20,), np.float32)
        expected = jax.jit(jax.vmap(with_gradient(f)))(*xs)
        self.addCleanup(jax.clear_caches)
        jax.clear_caches()
        with absltest.mock.patch.object(platforms, "CPU", platforms.GPU):
            self.assert_close(
                jax.jit(jax.vmap(with_gradient(f)))(*xs), expected, rtol=1e-3, atol=1e-3
            )


if __name__ == "__main__":
    absltest.main()

"""Every op under every transformation."""

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest
from jax import lax

import jaxseries as js
from jaxseries import testing
from tests import EXHAUSTIVE, needs_scan
from tests.op_table import (
    OPS,
    SERIES_OPS,
    SOLVERS,
    TENSOR_OPS,
    TYPICAL,
    loss,
    only,
    some,
    with_gradient,
)

every_op, typical_ops = only(*OPS), only(*TYPICAL)


class TableTest(absltest.TestCase):
    def test_lists_every_public_op(self):
        others = {"Series", "autograd", "tensor", "register_taylor_rule"}
        others |= {"wide", "from_log"}  # test_wide.py takes the table through these.
        self.assertSameElements(
            {name.split("/")[0] for name in SERIES_OPS}, set(js.__all__) - others
        )
        self.assertSameElements(TENSOR_OPS, js.tensor.__all__)


class OpsTest(testing.TestCase):
    def near(self, actual, expected, tolerance=1e-11):
        self.assert_close(actual, expected, rtol=tolerance, atol=tolerance)

    def compare_with_the_naive_form(self, op, dtype):
        args = op.arguments(dtype=dtype)
        with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
            actual = jax.jit(with_gradient(op.call))(*args)
        self.near(actual, jax.jit(with_gradient(op.naive))(*args))

    @every_op
    def test_real_value_and_gradient(self, op):
        self.compare_with_the_naive_form(op, np.float64)

    @only("div", "pow", "norm", table={name: op for name, op in OPS.items() if op.complex_ok})
    def test_complex_value_and_gradient(self, op):
        self.compare_with_the_naive_form(op, np.complex128)

    @every_op
    def test_small_residuals(self, op):
        self.assertLessEqual(self.residual_bytes(op.call, *op.arguments(n=1000)), 10 * 8000)

    @only("mul", "exp", "compose", "softmax_as")
    def test_eager_vmap_leaks_and_recompiles(self, op):
        batch = op.arguments(batch=(2,))
        rows_ = [[a[i] for a in batch] for i in range(2)]
        with self.assert_no_leaks():
            expected = jax.tree.map(lambda *v: np.stack(v), *(op.call(*row) for row in rows_))
        # Like `jax.grad`, Taylor mode traces its function on every call that is not jitted.
        traces = op in map(OPS.get, ("taylor", "taylor_coefficients", *SOLVERS))
        warm = jax.jit(op.call) if traces else op.call
        warm(*rows_[0])
        with self.assert_no_recompiles():
            warm(*rows_[1])
        self.near(jax.vmap(op.call, in_axes=-1)(*(jnp.moveaxis(a, 0, -1) for a in batch)), expected)

    @only("div")
    def test_second_order_matches_the_naive_form(self, op):
        args = op.arguments()

        def second(call):
            gradient = jax.grad(loss(call), tuple(range(len(args))))
            return jax.jit(lambda *xs: jax.jvp(gradient, xs, op.arguments(seed=1))[1])(*args)

        self.near(second(op.call), second(op.naive), 1e-9)

    @some("exp", "norm")
    def test_gradients_to_second_order(self, op):
        self.assert_gradients(op.call, *op.arguments(), order=2)

    @typical_ops
    def test_devices_agree_in_single_precision(self, op):
        accelerators = [d for d in jax.devices() if d.platform != "cpu"]
        thorough = bool(accelerators) or (EXHAUSTIVE and op in map(OPS.get, TYPICAL))
        dtypes = (np.float32, np.complex64) if op.complex_ok and thorough else (np.float32,)
        for dtype in dtypes:
            args = op.arguments(dtype=dtype)
            self.assert_devices_agree(
                op.call, *args, devices=accelerators or jax.devices()[1:2], check_grad=thorough
            )
            wide = op.call(*(a.astype(np.result_type(dtype, np.float64)) for a in args))
            narrow = jax.tree.map(
                lambda y: y.astype(np.complex64 if jnp.iscomplexobj(y) else np.float32), wide
            )
            self.near(op.call(*args), narrow, 2e-4)

    # The values of sin and norm call other ops, whose rules a scan strips on JAX 0.10.
    @some("mul", "sin", "norm")
    @needs_scan
    def test_higher_modes_match_the_naive_form(self, op):
        x, *rest = op.arguments()

        def modes(call):
            f = loss(lambda x: call(x, *rest))

            def looped(x):
                return lax.scan(lambda c, _: (c + 0.01 * f(c), f(c)), x, length=2)[1].sum()

            def along(g):
                return lambda x: jax.grad(g)(x).sum()

            return (
                jax.jacfwd(lambda x: call(x, *rest))(x),
                jax.hessian(f)(x),
                jax.grad(along(along(f)))(x),
                jax.grad(jax.checkpoint(f))(x),
                jax.hessian(looped)(x),
                jax.grad(along(looped))(x),
            )

        self.near(jax.jit(lambda: modes(op.call))(), jax.jit(lambda: modes(op.naive))(), 1e-7)

    @only("sin", "tanh", "div")
    @needs_scan
    def test_a_scan_differentiated_in_another_argument_first(self, op):
        x, *rest = op.arguments()
        f = loss(lambda x: op.call(x, *rest))

        def looped(a, x):
            return lax.scan(lambda c, s: (c + a * f(s * x), None), 0.0, np.ones(2))[0]

        self.near(jax.jit(jax.grad(jax.grad(looped), 1))(1.0, x), 2 * jax.jit(jax.grad(f))(x))

    @some("mul", "log", "pow", "revert", "softmax_as")
    def test_without_jit_and_with_unmapped_operands(self, op):
        first, *rest = op.arguments()
        with jax.disable_jit(), jax.debug_nans():
            plain = with_gradient(op.call)(first, *rest)
        mapped = jax.vmap(with_gradient(op.call), (0, *[None] * len(rest)))(first[None], *rest)
        self.near(jax.tree.map(lambda y: y[0], mapped), plain)


if __name__ == "__main__":
    absltest.main()

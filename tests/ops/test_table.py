"""Every op under every transformation."""

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest
from jax import lax

import jaxseries as js
from jaxseries import testing
from tests.op_table import OPS, SERIES_OPS, SOLVERS, TENSOR_OPS, loss, ops, with_gradient
from tests.sampling import by_scope, generator, sampled

COMPLEX = ops(lambda _, op: op.complex_ok)
# Every CI run checks the second derivatives of these, which each have a rule of their own.
OWN_RULES = "div", "div/zeros", "exp", "pow", "compose", "revert", "evaluate", "pade", "norm"
# The costliest checks draw from one op for each kernel and each kind of rule.
_TYPICAL = "mul div log exp pow sin tanh compose rescale norm softmax_as"
TYPICAL = {name: OPS[name] for name in _TYPICAL.split()}


class TableTest(absltest.TestCase):
    def test_lists_every_public_op(self):
        others = {"Series", "autograd", "tensor", "register_taylor_rule"}
        others |= {"MultiSeries", "variables"}  # multivariate/ has a table of its own.
        others |= {"wide", "from_log"}  # wide/test_ops.py takes the table through these.
        self.assertSameElements(
            {name.split("/")[0] for name in SERIES_OPS}, set(js.__all__) - others
        )
        self.assertSameElements(TENSOR_OPS, js.tensor.__all__)


class OpsTest(testing.TestCase):
    def near(self, actual, expected, tolerance=1e-11):
        self.assert_close(actual, expected, rtol=tolerance, atol=tolerance)

    def compare_with_the_naive_form(self, op, dtype):
        ours, naive = jax.jit(with_gradient(op.call)), jax.jit(with_gradient(op.naive))
        rng = generator(self._testMethodName)
        for _ in range(by_scope(quick=5, ci=10, everything=500)):
            args = op.arguments(dtype=dtype, seed=rng)
            with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
                actual = ours(*args)
            self.near(actual, naive(*args))

    @sampled(OPS, quick=len(OPS))
    def test_real_value_and_gradient(self, op):
        self.compare_with_the_naive_form(op, np.float64)

    @sampled(COMPLEX, quick=0, ci=12, always=["div", "norm", "norm2", "dot", "softmax_as"])
    def test_complex_value_and_gradient(self, op):
        self.compare_with_the_naive_form(op, np.complex128)

    @sampled(OPS, quick=10)
    def test_small_residuals(self, op):
        self.assertLessEqual(self.residual_bytes(op.call, *op.arguments(n=1000)), 10 * 8000)

    @sampled(OPS, quick=3)
    def test_traces_under_every_transformation(self, op):
        """Most faults of a transformation show here, with nothing to compile."""
        x, *rest = op.arguments()
        f = loss(lambda x: op.call(x, *rest))

        def looped(x):
            return lax.scan(lambda c, _: (c + f(c), f(c)), x, length=2)[1].sum()

        def modes(x):
            return {
                "vmap": jax.vmap(jax.grad(f), -1, -1)(jnp.stack([x, x], -1))[..., 0],
                "checkpoint": jax.grad(jax.checkpoint(f))(x),
                "scan": jax.grad(looped)(x),
                "forward over reverse": jax.jvp(jax.grad(f), (x,), (x,))[1],
            }

        for name, y in jax.eval_shape(modes, x).items():
            self.assertEqual((y.shape, y.dtype), (x.shape, x.dtype), name)

    @sampled(OPS, quick=1, ci=4, always=["mul"])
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

    @sampled(OPS, quick=0, ci=4, always=by_scope(quick=["div", "compose"], ci=OWN_RULES))
    def test_second_order_matches_the_naive_form(self, op):
        args = op.arguments()

        def second(call):
            gradient = jax.grad(loss(call), tuple(range(len(args))))
            return jax.jit(lambda *xs: jax.jvp(gradient, xs, op.arguments(seed=1))[1])(*args)

        self.near(second(op.call), second(op.naive), 1e-9)

    @sampled(TYPICAL, quick=0, ci=2)
    def test_gradients_to_second_order(self, op):
        self.assert_gradients(op.call, *op.arguments(), order=2)

    @sampled(OPS, quick=1, ci=4)
    def test_devices_agree_in_single_precision(self, op):
        accelerators = [d for d in jax.devices() if d.platform != "cpu"]
        thorough = bool(accelerators) or by_scope(quick=False, ci=True)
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

    @sampled(TYPICAL, quick=0, ci=2)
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

    # The value of sin calls other ops, whose rules a scan strips on JAX 0.10.
    @sampled(OPS, quick=0, ci=3, always=["sin"])
    def test_a_scan_differentiated_in_another_argument_first(self, op):
        x, *rest = op.arguments()
        f = loss(lambda x: op.call(x, *rest))

        def looped(a, x):
            return lax.scan(lambda c, s: (c + a * f(s * x), None), 0.0, np.ones(2))[0]

        self.near(jax.jit(jax.grad(jax.grad(looped), 1))(1.0, x), 2 * jax.jit(jax.grad(f))(x))

    @sampled(TYPICAL, quick=0, ci=4, always=["mul"])
    def test_without_jit_and_with_unmapped_operands(self, op):
        first, *rest = op.arguments()
        with jax.disable_jit(), jax.debug_nans():
            plain = with_gradient(op.call)(first, *rest)
        mapped = jax.vmap(with_gradient(op.call), (0, *[None] * len(rest)))(first[None], *rest)
        self.near(jax.tree.map(lambda y: y[0], mapped), plain)


if __name__ == "__main__":
    absltest.main()

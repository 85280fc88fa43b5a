"""What `ops/test_table.py` does not cover of the tensor ops."""

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized

from jaxseries import tensor, testing
from tests.op_table import TENSOR_OPS
from tests.sampling import sampled, slow

WITH_SHAPE = (
    tensor.moddims,
    tensor.tile_as,
    tensor.sum_as,
    tensor.max_as,
    tensor.argmax_as,
    tensor.softmax_as,
)


class TensorTest(testing.TestCase):
    @sampled(TENSOR_OPS, quick=1)
    def test_gradient_along_a_direction_in_single_precision(self, op):
        args = op.arguments(dtype=np.float32)
        value, pull = jax.vjp(op.call, *args)
        direction = self.random_series(value.size, dtype=np.float32).reshape(value.shape)
        estimate = self.estimate_gradient(lambda args: op.call(*args), args, direction, step=1e-3)
        self.assert_close(pull(direction), estimate, rtol=1e-3, atol=1e-3)

    @parameterized.parameters(
        ((2, 3), (4, 9)), ((1, 3), (4, 3)), ((3,), (2, 6)), ((), (2, 2)), ((2, 3), (0, 3))
    )
    def test_tile_and_sum_are_adjoint(self, small, large):
        rng = np.random.default_rng(0)
        x, y = (rng.integers(-9, 9, shape).astype(float) for shape in (small, large))
        self.assertEqual(
            tensor.dot(tensor.tile_as(x, large), y), tensor.dot(x, tensor.sum_as(y, small))
        )

    @parameterized.parameters("flat", "moddims", "tile_as", "sum_as", "constant_as", "as_scalar")
    def test_shape_ops_keep_no_residuals(self, name):
        self.assertEqual(
            self.residual_bytes(TENSOR_OPS[name].call, *TENSOR_OPS[name].arguments()), 0
        )

    @parameterized.product(f=WITH_SHAPE, shape=((), (0, 3)))
    def test_scalar_and_empty_shapes(self, f, shape):
        value, pull = jax.vjp(lambda x: f(x, shape), jnp.ones(shape))
        self.assert_close(value, np.ones(shape))
        constant = f in (tensor.argmax_as, tensor.softmax_as)
        self.assert_close(pull(value)[0], np.full(shape, 0.0 if constant else 1.0))

    @parameterized.parameters(
        (1e200, float), (1e-200, float), (1e30, np.float32), (1e200j, complex)
    )
    def test_norm_neither_overflows_nor_underflows(self, unit, dtype):
        value, gradient = jax.value_and_grad(tensor.norm)(np.array([3 * unit, 4 * unit], dtype))
        self.assert_close(value, 5 * abs(unit))
        self.assert_close(
            gradient, (np.array([0.6, 0.8]) * np.conj(unit) / abs(unit)).astype(dtype)
        )

    @slow
    def test_norm_at_zero(self):
        self.assert_close(jax.value_and_grad(tensor.norm)(np.zeros(2)), (0, [0, 0]))
        self.assertTrue(np.isfinite(jax.hessian(tensor.norm)(np.zeros(2))).all())
        self.assert_close(tensor.norm(np.zeros((0, 2))), 0)
        self.assert_close(tensor.norm([np.inf, 1]), np.inf)

    def test_softmax_of_extreme_entries(self):
        value, pull = jax.vjp(
            lambda x: tensor.softmax_as(x, (1,)), jnp.array([1e4, -1e4, -np.inf, 1e4])
        )
        self.assert_close(value, [0.5, 0, 0, 0.5])
        self.assert_close(pull(jnp.array([1.0, 2, 3, 0]))[0], [0.25, 0, 0, -0.25])

    def test_ties_share_the_gradient(self):
        x = jnp.array([[2.0, 2, 1], [0, 3, 1]])
        gradient = jax.grad(lambda x: tensor.max_as(x, (2, 1)).sum())(x)
        self.assert_close(gradient, [[0.5, 0.5, 0], [0, 1, 0]])
        self.assert_close(tensor.argmax_as(x, (2, 1)), gradient)

    @parameterized.parameters(*WITH_SHAPE)
    def test_a_misfit_shows_both_shapes(self, f):
        with self.assertRaisesRegex(ValueError, rf"{f.__name__}: .*\(4, 3\) and \(3, 2\).* must"):
            f(np.ones((4, 3)), (3, 2))

    @parameterized.parameters(
        (lambda: tensor.dot(np.ones(2), np.ones((2, 1))), ValueError, r"\(2,\) and \(2, 1\)"),
        (lambda: tensor.as_scalar([1, 2]), ValueError, "one element"),
        (lambda: tensor.scale([1, 2], [1, 2]), ValueError, "one element"),
        (lambda: tensor.flat([1], order="A"), ValueError, "order='A'"),
        (lambda: tensor.max_as([1j], (1,)), TypeError, "complex"),
        (lambda: tensor.tile_as([1], (1.5,)), TypeError, "Python ints"),
    )
    def test_other_errors(self, call, error, pattern):
        with self.assertRaisesRegex(error, pattern):
            call()


if __name__ == "__main__":
    absltest.main()

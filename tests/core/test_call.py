"""The rules that every series function follows: lengths, batches, types and errors."""

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized

import jaxseries as js
from jaxseries import testing
from tests.op_table import SERIES_OPS, TENSOR_OPS, ops, with_pullback
from tests.sampling import sampled, slow


def shape_of(f, *shapes, **options):
    specs = (jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes)
    return jax.eval_shape(lambda *xs: f(*xs, **options), *specs).shape


SAME_LENGTH = ops(
    lambda name, op: op.kinds[0] != "c" and name not in ("pade", "evaluate", "integral", "stack"),
    SERIES_OPS,
)


class LengthTest(testing.TestCase):
    @parameterized.parameters(js.add, js.sub, js.mul, js.div, js.compose)
    def test_the_shorter_operand_decides(self, f):
        self.assertEqual(shape_of(f, (4, 1, 7), (3, 5)), (4, 3, 5))
        self.assertEqual(shape_of(f, (5,), (7,)), (5,))

    @parameterized.parameters(js.mul1p, js.div1p, js.add_shifted)
    def test_a_shift_adds_known_terms(self, f):
        for shift, n in ((0, 3), (2, 5), (10**12, 9)):
            self.assertEqual(shape_of(f, (9,), (3,), shift=shift), (n,))

    @sampled(SAME_LENGTH, quick=4, ci=12)
    def test_empty_series_and_empty_batches(self, op):
        self.assertEqual(op.call(*op.arguments(n=0)).shape, (0,))
        self.assertEqual(op.call(*op.arguments(batch=(0,))).shape[0], 0)

    @sampled(ops(lambda name, op: op.solves and name != "pow/series"), quick=2, ci=12)
    def test_n_treats_arrays_as_polynomials(self, op):
        short = op.arguments(n=3)
        padded = [jnp.pad(x, (0, 2)) if x.ndim else x for x in short]
        self.assert_close(op.call(*short, n=5), op.call(*padded), atol=1e-13)

    def test_an_empty_polynomial_is_zero(self):
        self.assert_close(js.exp([], n=3), [1, 0, 0])
        self.assert_close(js.mul([], [1, 2], n=2), [0, 0])
        self.assert_close(js.integral([], 2), [2])
        self.assert_close(js.evaluate([], 2), 0)

    @parameterized.parameters((js.log1p, 1), (js.expm1, 1), (js.inv1p, -1))
    def test_a_huge_shift_costs_nothing(self, f, sign):
        self.assert_close(f([1, 2], 10**15), [sign, 2 * sign])

    @slow
    def test_a_short_operand_is_not_padded(self):
        def gradient(a, b):
            return jax.grad(lambda b: js.div(a, b, n=10**5).sum())(b)

        compiled = jax.jit(gradient).lower(np.ones(10**5), np.ones(1000)).compile()
        self.assertLess(compiled.memory_analysis().temp_size_in_bytes, 8e6)


class TypeTest(testing.TestCase):
    @parameterized.parameters(
        (np.float32, np.float64, np.float64),
        (np.float32, np.complex64, np.complex64),
        (np.float64, np.complex64, np.complex128),
        (np.int32, np.float32, np.float32),
        (np.int8, bool, np.float64),
        (np.float16, np.float16, np.float16),
        (jnp.bfloat16, jnp.bfloat16, jnp.bfloat16),
    )
    def test_promotion(self, a, b, result):
        self.assert_close(js.mul(np.ones(3, a), np.ones(3, b)), np.array([1, 2, 3], result))

    def test_scalars_are_weak(self):
        x = np.ones(2, np.float32)
        self.assertEqual(js.add_scalar(x, 1.5).dtype, np.float32)
        self.assertEqual(js.pow(x, 1.5).dtype, np.float32)
        self.assertEqual(js.rescale(x, 1j).dtype, np.complex64)

    def test_narrow_floats_compute_in_single_precision(self):
        self.assert_close(js.sqr(np.ones(600, jnp.bfloat16))[511], 512, rtol=0)

    def test_gradients_keep_each_operands_type_and_shape(self):
        x, y = np.ones(3, np.float32), np.ones((2, 3), np.complex128)
        gradients = jax.grad(lambda x, y: js.mul(x, y).real.sum(), (0, 1))(x, y)
        self.assert_close(gradients, (np.float32([6, 4, 2]), y * [3, 2, 1]))

    def test_large_integers_without_x64(self):
        with jax.enable_x64(False):
            self.assert_close(js.neg([2**40, 10**30]), np.float32([-(2.0**40), -1e30]))

    def test_ldexp_is_exact_at_any_exponent(self):
        self.assert_close(js.ldexp([3 * 2.0**-1000], 2000), [3 * 2.0**1000], rtol=0)


class ErrorTest(testing.TestCase):
    @parameterized.parameters(
        (lambda: js.exp(1.0), ValueError, r"exp: x is 0-d \(1.0\).*js.constant"),
        (lambda: js.mul(np.ones((2, 3)), np.ones((4, 3))), ValueError, r"mul: .*\(2,\) and \(4,\)"),
        (lambda: js.inv([1], n=-1), ValueError, "inv: got n=-1. Pass"),
        (lambda: js.inv([1], n=2.0), TypeError, "inv: got n=2.0. Pass"),
        (lambda: js.inv([1], n=2**30 + 1), ValueError, r"inv: got n=1073741825. Pass n <= 2\*\*30"),
        (lambda: jax.jit(lambda n: js.inv([1], n=n))(3), TypeError, "inv: n is traced.*static"),
        (lambda: js.log1p([1], -2), ValueError, "log1p: got shift=-2"),
        (lambda: jax.jit(js.log1p)(np.ones(1), 2), TypeError, "log1p: shift is traced"),
        (lambda: js.sqr([1], method="newton"), ValueError, "sqr: got method='newton'.*'fft'"),
        (lambda: js.sqr([1], method=None), ValueError, "sqr: got method=None"),
        (lambda: js.expm1([1], sign=0), ValueError, "expm1: got sign=0"),
        (lambda: js.ldexp([1], 0.5), TypeError, "ldexp: got exponent=0.5"),
        (lambda: js.neg("abc"), TypeError, "neg: got x of type str"),
        (lambda: js.neg([[1, 2], [3]]), TypeError, "neg: x is not a rectangular"),
        (lambda: js.exp(js.Series([1, 2]), n=3), ValueError, "exp: got n=3.*only 2"),
        (lambda: js.prod([1, 2]), ValueError, "prod: got axis=0"),
        (lambda: js.pade([1, 2], 1, 1), ValueError, "pade: .*need 3"),
    )
    def test_message(self, call, error, pattern):
        with self.assertRaisesRegex(error, pattern):
            call()


class ExportTest(testing.TestCase):
    @sampled(SERIES_OPS, quick=2)
    def test_every_op_exports_with_a_symbolic_batch(self, op):
        args = op.arguments(batch=(3,))
        specs = jax.export.symbolic_args_specs(args, "b, ...")
        exported = jax.export.export(jax.jit(with_pullback(op.call)))(*specs)
        self.assertEqual({str(y.shape[0]) for y in exported.out_avals}, {"b"})

    @sampled(SERIES_OPS, quick=0, ci=5, always=["exp"])
    def test_a_symbolic_batch(self, op):
        self.check(with_pullback(op.call), op.arguments(batch=(3,)))

    @sampled(
        ["mul", "div", "log", "exp", "pow", "tanh", "compose", "prod", "evaluate"], quick=0, ci=2
    )
    def test_a_symbolic_batch_of_300_terms(self, name):
        op = SERIES_OPS[name]
        self.check(with_pullback(op.call), op.arguments(n=300, batch=(3,)))

    @sampled(TENSOR_OPS, quick=1)
    def test_a_symbolic_batch_under_vmap(self, op):
        self.check(jax.vmap(with_pullback(op.call)), op.arguments(batch=(3,)))

    @slow
    def test_a_symbolic_batch_of_long_series_and_in_a_shape(self):
        def f(x):
            return js.tensor.sum_as(js.inv(js.sqr(x)), (x.shape[0], 1))

        self.check(f, [self.random_series(9000, batch=(2,), constant=2, decay=0.5)])

    def check(self, f, args):
        specs = jax.export.symbolic_args_specs(tuple(args), "b, ...")
        exported = jax.export.deserialize(jax.export.export(jax.jit(f))(*specs).serialize())
        self.assert_close(exported.call(*args), jax.jit(f)(*args), rtol=1e-8, atol=1e-10)


if __name__ == "__main__":
    absltest.main()

"""The `Series` type."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized

import jaxseries as js
from jaxseries import Series, testing
from tests import needs_scan, sample
from tests.op_table import SERIES_OPS, rows

Z = Series.variable(4)
WRAPPABLE = rows(
    SERIES_OPS,
    lambda name, op: op.kinds[0] in "sS" and name not in ("prod", "pow/series", "evaluate"),
)


class SeriesTest(testing.TestCase):
    def test_attributes(self):
        s = Series(np.ones((2, 3), np.float32), known=10)
        self.assertEqual((s.known, s.nonzero, s.batch_shape, s.dtype), (10, 3, (2,), np.float32))
        self.assertEqual(s.to_array().shape, (2, 10))
        self.assertLen(jax.tree.leaves(s), 1)
        self.assert_close(pickle.loads(pickle.dumps(s)), s)
        with self.assertRaises(AttributeError):
            s.known = 3
        with self.assertRaisesRegex(ValueError, "known=1 with 2 stored"):
            Series([1, 2], known=1)

    @parameterized.parameters(
        (lambda z: 2 + z - 1, [1, 1, 0, 0]),
        (lambda z: 1 - (-z), [1, 1, 0, 0]),
        (lambda z: np.float64(2) * z * z / 4, [0, 0, 0.5, 0]),
        (lambda z: 1 / (1 - z), [1, 1, 1, 1]),
        (lambda z: (1 + z) ** 2, [1, 2, 1, 0]),
        (lambda z: (1 + z) ** -1, [1, -1, 1, -1]),
        (lambda z: np.e**z, [1, 1, 1 / 2, 1 / 6]),
        (lambda z: (1 + z) ** z, [1, 0, 1, -1 / 2]),
        (lambda z: np.array([1, 2]) * z + jnp.array([3, 4]), [[3, 1, 0, 0], [4, 2, 0, 0]]),
        (lambda z: jnp.array([1.0, 2.0]) / (1 + z), [[1, -1, 1, -1], [2, -2, 2, -2]]),
    )
    def test_operators(self, f, expected):
        self.assert_close(f(Z).to_array(), expected)

    def test_constants_are_weak(self):
        self.assertEqual((2.5 * Series(np.ones(2, np.float32)) + 1).dtype, np.float32)

    def test_zeros_take_no_memory(self):
        z = Series.variable(2**30)
        s = js.derivative((1 + z) ** 3 * z / 2 - 1)
        self.assertEqual((s.known, s.nonzero), (2**30 - 1, 4))
        self.assert_close(s(1.0), 10)

    @parameterized.named_parameters(*sample(WRAPPABLE, 3))
    def test_functions_agree_with_arrays(self, op):
        for stored in (1, 3):
            short = [Series(x, 5) if x.ndim else x for x in op.arguments(n=stored)]
            padded = [x.to_array() if isinstance(x, Series) else x for x in short]
            if op is SERIES_OPS["pade"]:
                short = [Series(x) for x in op.arguments()]
                self.assertEqual([s.known for s in op.call(*short)], [5, 5])
            else:
                self.assert_close(op.call(*short), Series(op.call(*padded)), atol=1e-13)

    def test_any_series_operand_gives_a_series(self):
        self.assert_close(js.mul([1, 1, 1], Z), Series([0, 1, 1]))

    @parameterized.parameters(
        (Series([1, 0.5], 3), "1 + 0.5 z + O(z^3)"),
        (Series([0, -1, 0, -2]), "-z - 2 z^3 + O(z^4)"),
        (Series([]), "O(1)"),
        (Series([1j]), "(0+1j) + O(z)"),
    )
    def test_repr(self, s, text):
        self.assertEqual(repr(s), text)

    @needs_scan
    def test_scan_vmap_and_grad(self):
        def power(at):
            z = Series.variable(4, at)
            start = Series((0 * z + 1).to_array())
            return jax.lax.scan(lambda s, _: (s * z, None), start, length=3)[0]

        self.assert_close(
            jax.vmap(power)(jnp.array([1.0, 2.0])), Series([[1, 3, 3, 1], [8, 12, 6, 1]])
        )
        self.assert_close(jax.grad(lambda at: power(at).coeffs[1])(2.0), 12)
        self.assert_close(jax.grad(lambda s: (s * s)(1.0))(1 + Z), Series([4, 4], 4))


if __name__ == "__main__":
    absltest.main()

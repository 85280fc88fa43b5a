"""The `Series` type."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax.experimental import checkify

import jaxseries as js
from jaxseries import Series, testing
from tests.op_table import SERIES_OPS, ops
from tests.sampling import sampled, slow

Z = Series.variable(4)
ON_ARRAYS = ("prod", "pow/series", "evaluate", "stack", "stack/matmul", "div/zeros", "pow/zeros")
WRAPPABLE = ops(lambda name, op: op.kinds[0] in "sSe" and name not in ON_ARRAYS, SERIES_OPS)
DATA = np.arange(72.0).reshape(2, 3, 4, 3)


class SeriesTest(testing.TestCase):
    def test_attributes(self):
        s = Series(np.ones((2, 3), np.float32), known=10)
        self.assertEqual((s.known, s.nonzero, s.shape, s.dtype), (10, 3, (2,), np.float32))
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

    def test_coeffs_has_the_known_coefficients_and_stored_the_stored(self):
        self.assert_close((Z.coeffs, Z.stored), ([0, 1, 0, 0], [0, 1]))
        with self.assertRaisesRegex(TypeError, "to_array"):
            np.asarray(Z)

    @parameterized.parameters(
        (lambda: (js.stack([1 + Z, Z]), 1 + Z), [True, False]),
        (lambda: (Z, Series([0, 1, 0, 0, 5])), True),  # The last term is not known in both.
        (lambda: (Z, Series([0, 1, 0, 5])), False),
        (lambda: (np.array([2, 3]), 2 + 0 * Z), [True, False]),
        (lambda: (Series([np.nan]), Series([np.nan])), False),
        (lambda: (js.wide([10**400, 0]), 10**400), True),
        (lambda: (js.wide([10**400, 0]), 10**401), False),
        (lambda: (Z, None), False),
    )
    def test_equality(self, operands, expected):
        x, y = operands()
        np.testing.assert_array_equal(x == y, np.array(expected), strict=True)
        np.testing.assert_array_equal(x != y, ~np.array(expected), strict=True)

    @parameterized.parameters(
        (jax.jacfwd(lambda p: p[0] * Z), jnp.ones(3)),
        (jax.jacrev(lambda s: s * 2), Z),
        (jax.vmap(lambda a: a * Z, out_axes=-1), jnp.ones(3)),
        (lambda a: jax.jvp(lambda a: js.wide(a * Z), (a,), (a,))[1], 1.0),
    )
    def test_a_new_last_axis_is_not_read_as_coefficients(self, f, x):
        s = f(x)
        self.assertStartsWith(repr(s), "Series(")
        for read in (Series.to_array, lambda s: s.coefficient(0), lambda s: s.shape, js.exp):
            with self.assertRaisesRegex(ValueError, "to_array"):
                read(s)

    def test_constants_are_weak(self):
        self.assertEqual((2.5 * Series(np.ones(2, np.float32)) + 1).dtype, np.float32)

    def test_zeros_take_no_memory(self):
        z = Series.variable(2**30)
        s = js.derivative((1 + z) ** 3 * z / 2 - 1)
        self.assertEqual((s.known, s.nonzero), (2**30 - 1, 4))
        self.assert_close(s(1.0), 10)

    @sampled(WRAPPABLE, quick=3, ci=15)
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

    @slow
    def test_scan_vmap_and_grad(self):
        def power(at):
            z = Series.variable(4, at)
            start = Series((0 * z + 1).to_array())
            return jax.lax.scan(lambda s, _: (s * z, None), start, length=3)[0]

        self.assert_close(
            jax.vmap(power)(jnp.array([1.0, 2.0])), Series([[1, 3, 3, 1], [8, 12, 6, 1]])
        )
        self.assert_close(jax.grad(lambda at: power(at).coefficient(1))(2.0), 12)
        self.assert_close(jax.grad(lambda s: (s * s)(1.0))(1 + Z), Series([4, 4], 4))

    def test_a_series_argument_composes(self):
        self.assert_close((1 / (1 - Z))(2 * Z), Series([1, 2, 4, 8]))


class CoefficientTest(testing.TestCase):
    def test_stored_zero_and_unknown(self):
        s = Series([[1.0, 2], [3, 4]], 2**30)
        self.assert_close(s.coefficient(1), [2, 4])
        self.assert_close(s.coefficient([[0, 2**30 - 1]]), [[[1, 0]], [[3, 0]]])
        self.assertEqual(s.coefficient([]).shape, (2, 0))
        self.assert_close(Series([], 2).coefficient(1), 0)

    @parameterized.parameters(-1, 4, 2**32, 2**70, ([0, 4],), (np.uint8([200]),), (range(5),))
    def test_an_unknown_one_raises(self, k):
        for read in (Z.coefficient, lambda k: jax.jit(lambda z: z.coefficient(k))(Z)):
            with self.assertRaisesRegex(IndexError, "4 known"):
                read(k)

    @parameterized.parameters(1.0, True, "1", slice(2))
    def test_k_is_an_integer(self, k):
        with self.assertRaisesRegex(TypeError, "integer"):
            Z.coefficient(k)

    @parameterized.parameters(
        (np.int64([-1, 1, 299, 300, 2**32 + 1]), [np.nan, 2, 0, np.nan, np.nan]),
        (np.int8([-1, 1, 127]), [np.nan, 2, 0]),
        (np.uint32([1, 2**32 - 1]), [2, np.nan]),
    )
    def test_a_traced_k(self, k, expected):
        s = Series([1.0, 2], 300)
        for transform in (jax.jit, jax.vmap):
            np.testing.assert_array_equal(transform(s.coefficient)(k), expected)
        gradient = jax.jit(jax.grad(lambda s, k: jnp.nansum(s.coefficient(k))))(s, k)
        self.assert_close(gradient, Series([0, 1], 300))


class ArrayTest(testing.TestCase):
    @parameterized.parameters(
        (lambda a: a[1],),
        (lambda a: a[-1, ::-2],),
        (lambda a: a[..., 1],),
        (lambda a: a[None, ..., None],),
        (lambda a: a[[1, 0], :, [2, 3]],),
        (lambda a: a[:, np.array([True, False, True])],),
        (lambda a: a[1, 2, 3][...],),
        (lambda a: a[[]],),
        (lambda a: a[5:],),
        (lambda a: a.sum(),),
        (lambda a: a.sum(-1),),
        (lambda a: a.sum((0, -2)),),
        (lambda a: a.reshape((4, -1)),),
        (lambda a: a.reshape(6, 4).reshape(-1),),
        (lambda a: a.T,),
        (lambda a: sum(a),),
    )
    def test_is_numpy_on_each_coefficient(self, f):
        expected = Series(np.stack([f(DATA[..., k]) for k in range(3)], -1), 7)
        for g in (f, jax.jit(f)):
            actual = g(Series(DATA, 7))
            self.assert_close(actual, expected)
            self.assertEqual(actual.nonzero, 3)

    def test_shape(self):
        s = Series(DATA)
        self.assertEqual((s.shape, s.ndim, len(s), Z.shape, Z.ndim), ((2, 3, 4), 3, 2, (), 0))
        self.assertTrue(Z and s[:0])

    @parameterized.parameters(2, ((0, -4),), ([0, 2],), ((0, 0, 0, 0),), 0.5)
    def test_an_index_is_never_clamped(self, index):
        with self.assertRaisesRegex(IndexError, "batch shape"):
            Series(DATA)[index]

    def test_a_traced_index(self):
        rows = jax.jit(jax.vmap(lambda i: Series(DATA)[i, 0, 0]))(np.array([-1, 2, 2**32]))
        np.testing.assert_array_equal(rows.coeffs, [DATA[1, 0, 0], *np.full((2, 3), np.nan)])

    @sampled({"plain": lambda s: s, "wide": js.wide}, quick=0, always=["plain"])
    def test_a_missing_row_is_nan_in_every_known_coefficient(self, form):
        def row(a, i):
            return form(js.stack([a * Z, 1 + Z]))[i].coeffs

        both = jax.jit(checkify.checkify(lambda i: (row(2.0, i), jax.jacfwd(row)(2.0, i))))
        error, found = both(7)
        self.assertIn("traced index", error.get())
        np.testing.assert_array_equal(found, np.full((2, 4), np.nan))
        error, found = both(-2)
        self.assertIsNone(error.get())
        self.assert_close(found, ([0, 2, 0, 0], [0, 1, 0, 0]))

    @parameterized.parameters(
        (IndexError, lambda: Z[1]),
        (IndexError, lambda: Z[:2]),
        (TypeError, lambda: len(Z)),
        (TypeError, lambda: iter(Z)),
        (TypeError, lambda: Series([Z, Z])),
        (ValueError, lambda: Z.sum(-1)),
    )
    def test_coefficients_are_no_axis(self, error, f):
        with self.assertRaisesRegex(error, "coefficient"):
            f()


if __name__ == "__main__":
    absltest.main()

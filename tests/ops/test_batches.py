"""`stack`, `where` and `@`."""

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

import jaxseries as js
from jaxseries import Series, testing
from tests import reference as ref
from tests.sampling import sampled, slow

Z = Series.variable(6)


def naive_matmul(x, y, n):
    """`jnp.matmul` of each pair of coefficients."""
    pairs = jax.vmap(jax.vmap(jnp.matmul, (None, -1), -1), (-1, None), -2)(x, y)
    degrees = np.add.outer(np.arange(x.shape[-1]), np.arange(y.shape[-1]))
    return jnp.zeros((*pairs.shape[:-2], n), pairs.dtype).at[..., degrees].add(pairs, mode="drop")


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape)


class StackTest(testing.TestCase):
    def test_mixes_lengths_and_pads_nothing(self):
        s = js.stack([Series([1, 2, 3], 10**9), Series([4], 10**8), 5])
        self.assertEqual(s.known, 10**8)
        self.assert_close(s.stored, [[1, 2, 3], [4, 0, 0], [5, 0, 0]])
        self.assert_close(js.stack([Series([1, 2, 3]), Series([4], 2)]).stored, [[1, 2], [4, 0]])

    def test_arrays_beside_a_series_are_constants(self):
        s = js.stack((x for x in (Z, np.array([7, 8]))), axis=-1)
        self.assert_close(s.stored, [[[0, 1], [7, 0]], [[0, 1], [8, 0]]])
        self.assert_close(js.where([1, 0], np.array([7, 8]), Z).stored, [[7, 0], [0, 1]])

    def test_arrays_alone_are_series(self):
        self.assert_close(js.stack([[1, 2, 3], [4, 5], 6]), [[1, 2], [4, 5], [6, 0]])
        self.assert_close(js.where([True, False], [1, 2], 3), [[1, 2], [3, 0]])

    def test_a_matrix_with_a_row_of_numbers(self):
        expected = Series([[[1, 0], [0, 1]], [[2, 0], [3, 0]]], 6)
        for row in ([2, 3], js.stack([2, 3]), js.where([True, False], 2, 3)):
            self.assert_close(js.stack([[1, Z], row]), expected)

    def test_constants_are_weak(self):
        z = Series(np.float32([0, 1]))
        for s in (js.stack([z, 1, 2.5]), js.where(True, 1, z), js.stack([z, js.stack([1, 2.5])])):
            self.assertEqual(s.dtype, z.dtype)

    def test_where_keeps_a_nan_out(self):
        def f(a):
            return js.where(a > 0, js.log(Series.variable(3, a)), a).coefficient(0).sum()

        self.assert_close(jax.grad(f)(jnp.array([2.0, -1.0])), [0.5, 1])

    @parameterized.parameters(
        (lambda: js.stack([]), "no series"),
        (lambda: js.stack([Z, Z], 1), "axis=1"),
        (lambda: js.stack([Z * np.ones(2), Z * np.ones(3)]), "do not broadcast"),
        (lambda: js.where(True, [Z, Z], Z), "js.stack"),
        (lambda: js.where(Z, Z, Z), "Series in condition"),
        (lambda: Z @ Z, "matrices or vectors"),
        (lambda: np.ones((2, 3)) @ (Z * np.ones(2)), r"\(2, 3\) and \(2,\)"),
    )
    def test_errors(self, f, message):
        with self.assertRaisesRegex((TypeError, ValueError), message):
            f()


class MatmulTest(testing.TestCase):
    # Each algorithm, and each way that NumPy reads the shapes.
    @sampled(
        [
            ((3, 2), (3, 3), 4),
            ((2, 3, 4), (3, 2), 10**9),
            ((3, 1), (2, 3, 4, 5), 5),
            ((2, 1, 8, 9, 3), (3, 9, 8, 40), 41),
            ((9, 8, 5), (8, 9, 5), 6),
            ((2, 0, 3), (0, 2, 3), 3),
            ((2, 4, 4, 300), (2, 4, 5, 280), 400),
        ],
        quick=0,
        always=[1, 4],
    )
    def test_against_numpy(self, first, second, known):
        x, y = normal(0, *first), normal(1, *second) * (1 + 1j)
        n = min(known, first[-1] + second[-1] - 1)

        def modes(f, x, y):
            out, pull = jax.vjp(f, x, y)
            return out, pull(out), jax.jvp(f, (x, y), (x * x, y * y))[1]

        run = jax.jit(modes, static_argnums=0)
        actual = run(lambda x, y: (Series(x, known) @ Series(y, known)).stored, x, y)
        expected = run(lambda x, y: naive_matmul(x, y, n), x, y)
        self.assert_close(actual, expected, rtol=1e-9, atol=1e-9)

    def test_constants_on_either_side(self):
        a, x = np.arange(6).reshape(2, 3), normal(0, 3, 2, 4)
        for left in (a, jnp.asarray(a), a.tolist()):
            self.assert_close(left @ Series(x, 9), Series(np.einsum("ik,kjn->ijn", a, x), 9))
        self.assert_close(Series(x, 9) @ a, Series(np.einsum("ikn,kj->ijn", x, a), 9))

    def test_vmap_copies_no_unmapped_matrix(self):
        f = jax.jit(jax.vmap(lambda a, x: a @ Series(x), (None, 0)))
        a, x = normal(0, 200, 200), normal(1, 100, 200, 2)
        compiled = f.lower(a, x).compile()
        self.assert_close(compiled(a, x).stored, a @ x, atol=1e-12)
        self.assertLess(compiled.memory_analysis().temp_size_in_bytes, 10 * a.nbytes)

    @sampled([(2, 5), (9, 5), (4, 300)], quick=0, always=[0])
    def test_an_undetermined_tail_spoils_nothing(self, size, n):
        x = normal(0, size, size, n)
        spoilt = x.copy()
        spoilt[0, 1, -1] = np.nan

        @jax.jit
        def results(x):
            def f(a, x):
                y = a @ Series(x) @ Series(x)
                return y.coefficient(n - 2).sum(), y.stored

            return jax.grad(f, (0, 1), has_aux=True)(x[..., 0], x)

        (gradient, y), (expected, clean) = results(spoilt), results(x)
        self.assert_close(
            (gradient, y[..., :-1]), (expected, clean[..., :-1]), rtol=1e-8, atol=1e-9
        )
        self.assertTrue(np.isnan(y[..., -1]).all())

    @slow
    def test_each_coefficient_of_long_series_is_right(self):
        k, rng = np.arange(3000), np.random.default_rng(0)
        shapes = (
            0.9**k,
            1.01**k,
            (1.0 + k) ** -3,
            np.exp(-(((k - 900) / 50) ** 2)),
            k % 3 == 0,
            0 * k,
        )
        x, y = (np.array(shapes)[rng.integers(6, size=(3, 3))] for _ in range(2))
        exact = ref.long_matmul(x, y, len(k)).astype(float)
        np.testing.assert_allclose((Series(x) @ Series(y)).stored, exact, 1e-10, 1e-280)

    @slow
    def test_a_transfer_matrix_in_a_scan(self):
        def paths(weight):
            step = js.stack([js.stack([1, weight * Z]), js.stack([1, 0])])
            start = Series((np.array([1.0, 0]) + 0 * Z).to_array())
            return jax.lax.scan(lambda v, _: (v @ step, None), start, length=7)[0].sum()

        # Words of 7 bits with k ones, no two of them adjacent.
        self.assert_close(paths(1.0), Series([1, 7, 15, 10, 1, 0]))
        self.assert_close(jax.hessian(lambda w: paths(w).coefficient(3))(1.0), 60)

    @sampled(
        [(P("a"), P(None, "b")), (P(None, "a"), P("a")), (P("a"), P(None, "a")), (P(), P("b"))],
        quick=1,
    )
    def test_sharded_rows_columns_and_sums(self, *specs):
        def f(x, y):
            s = Series(x) @ Series(y)
            return js.where(True, s.T, 1).reshape(4, 4).sum(0).coefficient([1, 2]).sum()

        args, f = (normal(0, 4, 4, 3), normal(1, 4, 4, 3)), jax.jit(jax.value_and_grad(f, (0, 1)))
        expected = f(*args)
        for kind in (AxisType.Auto, AxisType.Explicit):
            mesh = jax.make_mesh((2, 2), ("a", "b"), (kind,) * 2, devices=jax.devices("cpu"))
            with jax.set_mesh(mesh):
                actual = f(*jax.device_put(args, specs))
            self.assert_close(actual, expected)


if __name__ == "__main__":
    absltest.main()

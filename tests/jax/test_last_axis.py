"""A new last axis is told from a batch, even where their shapes are the same."""

import pickle
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized

import jaxseries as js
from jaxseries import Series
from jaxseries._jax import last_axis

X = np.array([1.0, 2, 5])
ROWS = np.outer(X, X) + np.arange(3)


def quadratic(x):
    return Series(x[0] * x)


def scaled(a):
    return Series(a * X)


class LastAxisTest(parameterized.TestCase):
    @parameterized.named_parameters(
        ("jacfwd", jax.jacfwd(quadratic)),
        ("jacrev", jax.jacrev(quadratic)),
        ("hessian", jax.hessian(quadratic)),
        ("hessian in a matrix", lambda x: jax.hessian(lambda m: quadratic(m[1]))(ROWS[:2])),
        ("under jit", jax.jit(jax.jacfwd(quadratic))),
        ("through jit", lambda x: jax.jit(lambda s: s)(jax.jacrev(quadratic)(x))),
        ("under vmap", lambda x: jax.vmap(jax.jacfwd(quadratic))(np.stack([x, x]))),
        ("with has_aux", lambda x: jax.jacfwd(lambda x: (quadratic(x), x), has_aux=True)(x)[0]),
        ("in a dict", lambda x: jax.jacrev(lambda x: {"a": x, "s": quadratic(x)})(x)["s"]),
        ("of a dict", lambda x: jax.jacfwd(lambda p: quadratic(p["x"]))({"x": x})),
        ("pickled", lambda x: pickle.loads(pickle.dumps(jax.jacfwd(quadratic)(x)))),
        ("out_axes of -1", jax.vmap(scaled, out_axes=-1)),
        ("out_axes of 1", jax.vmap(scaled, out_axes=1)),
        ("wide", jax.vmap(lambda a: js.wide(scaled(a)), out_axes=-1)),
        ("one of two", lambda x: jax.vmap(lambda a: (a, scaled(a)), out_axes=(0, -1))(x)[1]),
    )
    def test_reading_it_raises(self, f):
        s = f(X)
        for read in (Series.to_array, lambda s: s.coefficient(0), js.exp):
            with self.assertRaisesRegex(ValueError, "to_array"):
                read(s)

    @parameterized.named_parameters(
        ("vmap", lambda: jax.vmap(Series)(ROWS)),
        ("out_axes of -2", lambda: jax.vmap(Series, out_axes=-2)(ROWS)),
        ("unmapped", lambda: jax.vmap(lambda a: Series(ROWS), out_axes=None)(X)),
        ("one of two", lambda: jax.vmap(lambda x: (x, Series(x)), out_axes=(-1, 0))(ROWS)[1]),
        (
            "beside None",
            lambda: jax.vmap(lambda x: ([None, Series(x)], None), 0, (0, -1))(ROWS)[0][1],
        ),
        (
            "a Series of axes",
            lambda: jax.vmap(Series, 0, jax.tree.map(lambda _: 0, Series(X)))(ROWS),
        ),
        ("jacfwd in a number", lambda: jax.jacfwd(lambda a: Series(a * ROWS))(1.0)),
        ("jacrev in a number", lambda: jax.jacrev(lambda a: Series(a * ROWS))(1.0)),
        ("jacfwd in a Series", lambda: jax.jacfwd(lambda s: ROWS @ s.coeffs)(Series(X))),
        ("jacrev in a Series", lambda: jax.jacrev(lambda s: ROWS @ s.coeffs)(Series(X))),
        ("has_aux", lambda: jax.jacfwd(lambda x: (x, Series(ROWS)), has_aux=True)(X)[1]),
        ("scan", lambda: jax.lax.map(Series, ROWS)),
        ("stacked", lambda: jax.tree.map(lambda *rows: jnp.stack(rows), *Series(ROWS))),
    )
    def test_a_square_batch_is_read(self, f):
        np.testing.assert_array_equal(f().coeffs, ROWS)

    def test_a_jax_that_has_renamed_its_functions_is_refused(self):
        last_axis._knows_this_jax.cache_clear()
        self.addCleanup(last_axis._knows_this_jax.cache_clear)
        with mock.patch.object(last_axis, "_is_of_jax", return_value=False):
            with self.assertRaisesRegex(NotImplementedError, "to_array"):
                jax.jacfwd(quadratic)(X)
            np.testing.assert_array_equal(jax.vmap(Series)(ROWS[:2]).coeffs, ROWS[:2])

    def test_the_leaf_is_the_jacobian(self):
        (leaf,) = jax.tree.leaves(jax.jacfwd(quadratic)(X))
        np.testing.assert_array_equal(leaf, [[2, 0, 0], [2, 1, 0], [5, 0, 1]])

    def test_mapping_over_the_new_axis_gives_series_again(self):
        last = jax.vmap(Series, out_axes=-1)(ROWS)
        np.testing.assert_array_equal(jax.vmap(Series.to_array, in_axes=-1)(last), ROWS)


if __name__ == "__main__":
    absltest.main()

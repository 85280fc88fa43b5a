"""Checkpoints."""

import io

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized

import jaxseries as js
from jaxseries import autograd, testing
from jaxseries.autograd import Variable


def persistable(tree):
    return jax.tree.map(
        lambda x: Variable(x, persistable=True), tree, is_leaf=lambda x: isinstance(x, js.Series)
    )


def through_a_file(tree):
    file = io.BytesIO()
    np.savez(file, **autograd.state(tree))
    file.seek(0)
    return np.load(file)


class StateTest(testing.TestCase):
    @parameterized.parameters(
        lambda i: np.float32([1, i]),
        lambda i: jnp.bfloat16([0.1, i]),
        lambda i: jnp.bfloat16(i),
        lambda i: jnp.float8_e4m3fn([0.1, i]),
        lambda i: jax.random.key(i),
        lambda i: jax.random.split(jax.random.key(i, impl="rbg")),
        lambda i: jax.random.PRNGKey(i),
        lambda i: js.Series([1.0, i], 9),
        lambda i: js.Series(jnp.bfloat16([0.1, i]), 9),
    )
    def test_survives_a_file(self, make):
        saved = through_a_file({"a": persistable(make(3)), "b": Variable(3.0)})
        tree = autograd.load_state({"a": persistable(make(0)), "b": Variable(0.0)}, saved)
        self.assert_close(autograd.values(tree), {"a": make(3), "b": 0})
        self.assertEqual(tree["a"].value.dtype, make(0).dtype)

    def test_bfloat16_loads_into_other_dtypes(self):
        saved = through_a_file(persistable([jnp.bfloat16([1.5, -3])]))
        for dtype in (np.float16, np.float32):
            (w,) = autograd.load_state(persistable([np.zeros(2, dtype)]), saved)
            self.assert_close(w.value, np.array([1.5, -3], dtype))

    def test_a_key_is_a_constant_that_can_be_assigned(self):
        key, w = persistable([jax.random.key(0), 2.0])
        _, (key, w) = autograd.backward(lambda key, w: w * jax.random.normal(key), key, w)
        self.assert_close(w.grad, jax.random.normal(jax.random.key(0)))
        self.assert_close(autograd.assign(key, jax.random.key(1)).value, jax.random.key(1))

    def test_the_names_that_savez_reserves(self):
        values = {"file": 1.0, "allow_pickle": 2.0}
        blank = persistable(dict.fromkeys(values, 0.0))
        for saved in (through_a_file(persistable(values)), values):
            self.assert_close(autograd.values(autograd.load_state(blank, saved)), values)

    def test_keeps_the_sharding(self):
        sharding = jax.NamedSharding(jax.make_mesh((2,), ("rows",)), jax.P("rows"))
        data = jax.device_put(np.zeros((2, 3)), sharding)
        tree = persistable([data, js.Series(data)])
        loaded = autograd.load_state(tree, {"0": np.ones((2, 3)), "1": np.ones((2, 3))})
        self.assertEqual([x.sharding for x in jax.tree.leaves(loaded)], [sharding] * 2)

    @parameterized.parameters(
        (np.int64(2**40), np.int32), (np.float64(1.5), np.int32), (np.float64(1e300), np.float32)
    )
    def test_refuses_what_the_dtype_cannot_hold(self, saved, dtype):
        with jax.enable_x64(False), self.assertRaisesRegex(ValueError, "cannot"):
            autograd.load_state(persistable([dtype(0)]), {"0": saved})

    def test_the_format_is_fixed(self):
        tree = persistable({"a": [js.Series([1, 2], 9)], "b": {"key": jax.random.key(7), "w": 3}})
        self.assert_close(autograd.state(tree), {"a/0": [1, 2], "b/key": [0, 7], "b/w": 3})

    @parameterized.parameters(
        ({"a": 1.0}, ValueError, "lacks.*b/0"),
        ({"a": 1.0, "b/0": [1.0]}, ValueError, "shape"),
        ({"a": 1.0, "b/0": np.zeros((), "V1")}, TypeError, "lost its dtype"),
    )
    def test_errors(self, saved, error, pattern):
        with self.assertRaisesRegex(error, pattern):
            autograd.load_state(persistable({"a": 1.0, "b": [1.0]}), saved)


if __name__ == "__main__":
    absltest.main()

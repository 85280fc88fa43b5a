"""An absltest suite for your own derivative rule, and for a small layer that uses it."""

import chex
import jax
import jax.numpy as jnp
from absl.testing import absltest, parameterized

from jaxseries import testing


@jax.custom_vjp
def softplus(x):
    return jnp.logaddexp(x, 0)


softplus.defvjp(lambda x: (softplus(x), x), lambda x, g: (g * jax.nn.sigmoid(x),))


def layer(params, x):
    return softplus(x @ params["w"] + params["b"])


def shaped(*shape):
    return jax.ShapeDtypeStruct(shape, jnp.float32)


PARAMS = {"w": shaped(3, 5), "b": shaped(5)}


class SoftplusTest(testing.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_values(self):
        self.assert_close(self.variant(softplus)(jnp.array([0.0, 100.0])), [0.69314718, 100])

    @parameterized.parameters(jnp.float32, jnp.bfloat16)
    def test_gradients(self, dtype):
        self.assert_gradients(softplus, jnp.array([-3, 0.5, 8], dtype), order=2)

    def test_keeps_only_its_input(self):
        self.assertEqual(self.residual_bytes(softplus, shaped(1000)), 4000)

    @absltest.expectedFailure  # Known to be broken: a bare custom_vjp has no forward mode.
    def test_forward_mode(self):
        self.assert_close(jax.jacfwd(softplus)(0.0), 0.5)


class LayerTest(testing.TestCase):
    def test_gradients(self):
        self.assert_gradients(layer, PARAMS, shaped(4, 3))

    def test_devices_agree(self):  # Skips itself if there is no accelerator.
        self.assert_devices_agree(layer, PARAMS, shaped(4, 3))

    def test_compiles_once_and_leaks_nothing(self):
        params, x = {"w": jnp.ones((3, 5)), "b": jnp.zeros(5)}, self.random_series(3)
        step = jax.jit(layer)
        with self.assert_no_leaks():
            step(params, x)
        with self.assert_no_recompiles():
            step(params, x)


if __name__ == "__main__":
    absltest.main()

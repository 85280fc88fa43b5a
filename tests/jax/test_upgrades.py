"""The tools that read jaxprs see the same program with JAX's upgrade flags on."""

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax

import jaxseries as js
from jaxseries import autograd, testing

FLAGS = {"loops": ("jax_scan3", "jax_remat3"), "rules": ("jax_custom_vjp3", "jax_custom_jvp3")}


def cube(x):
    square = jax.custom_vjp(jnp.square)
    square.defvjp(lambda x: (x * x, x), lambda x, ct: (2 * x * ct,))
    return x * square(x)


def program(x):
    """Returns 4 x^5 + 3 x, by every construct that the flags change."""

    def step(carry, a):
        inner = lax.fori_loop(0, 2, lambda _, c: c + x / 2, 0 * x)
        return autograd.tap("carry", jax.checkpoint(lambda c: c * a * x)(carry)), inner

    carry, ys = lax.scan(step, cube(x), jnp.array([1.0, 4.0]))
    return carry + ys.sum() + jax.nn.relu(x)


class UpgradeTest(testing.TestCase):
    @parameterized.named_parameters(*FLAGS.items())
    def test_taylor_taps_and_ops_with_loops(self, *flags):
        for flag in set(flags) & set(jax.config.values):  # JAX 0.10 has no jax_custom_jvp3.
            self.addCleanup(jax.config.update, flag, jax.config.values[flag])
            jax.config.update(flag, True)
        series = js.taylor_coefficients(program, 1.0, 7)
        self.assert_close(series, np.array([7.0, 23, 40, 40, 20, 4, 0]))
        self.assert_close(jax.grad(js.evaluate, 1)(js.compose([0, 0, 1], [1, 1], n=3), 2.0), 6)
        value, taps = autograd.tapped_grad(program)(2.0)
        self.assert_close((value, taps["carry"]), (134.0, np.array([8.0, 1])))


if __name__ == "__main__":
    absltest.main()

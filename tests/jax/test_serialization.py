"""`jax.export` and Flax serialize the library's pytrees."""

import subprocess
import sys

import jax
import jax.numpy as jnp
from absl.testing import absltest
from flax import serialization

import jaxseries as js
from jaxseries import autograd, testing
from tests.sampling import sampled


def tree():
    z = js.Series.variable(4)
    return {"plain": 1 + z, "wide": js.wide([10**400, 1]), "held": autograd.Variable(z, grad=2 * z)}


class SerializationTest(testing.TestCase):
    def test_an_export(self):
        data = jax.export.export(jax.jit(lambda tree: tree))(tree()).serialize()
        self.assert_close(jax.export.deserialize(data).call(tree()), tree())

    def test_a_flax_state(self):
        blank = jax.tree.map(jnp.zeros_like, tree())
        self.assert_close(serialization.from_bytes(blank, serialization.to_bytes(tree())), tree())

    def test_a_flax_state_of_another_kind(self):
        for saved in (js.Series([1.0, 2, 3]), js.wide([1.0, 2])):
            with self.assertRaisesRegex(ValueError, "target like"):
                serialization.from_bytes(js.Series([1.0, 2]), serialization.to_bytes(saved))

    @sampled(["flax.serialization, jaxseries", "jaxseries, flax.serialization"], quick=0)
    def test_either_may_be_imported_first(self, modules):
        code = f"import {modules}; print(len(flax.serialization.to_bytes(jaxseries.Series([1.0]))))"
        self.assertGreater(int(subprocess.check_output([sys.executable, "-c", code])), 4)


if __name__ == "__main__":
    absltest.main()

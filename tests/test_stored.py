"""What users stored with any release opens whole. The files in stored/ must never change."""

import pathlib
import pickle

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest

import jaxseries as js
from jaxseries import autograd, testing
from tests.autograd.test_state import persistable

STORED = pathlib.Path(__file__).with_name("stored")


class FormatsTest(testing.TestCase):
    def test_state_format_1(self):
        expected = {
            "layer": [jnp.float32([[1.5, -2], [0.25, 3]]), jnp.bfloat16([1.5, -2, 0.1])],
            "taps": js.Series([1.0, -0.5], 8),
            "step": jnp.array(7),
            "z": jnp.complex64(1 + 2j),
        }
        with np.load(STORED / "state_format_1.npz") as saved:
            tree = autograd.load_state(persistable(jax.tree.map(jnp.zeros_like, expected)), saved)
        self.assert_close(autograd.values(tree), expected)

    def test_a_pickled_series(self):
        s = pickle.loads((STORED / "series.pickle").read_bytes())
        self.assert_close(s, js.Series(np.float32([[1.5, -2], [0.25, 3]]), 8), rtol=0)
        self.assert_close((s + s).coefficient(1), np.float32([-4, 6]))

    def test_a_pickled_wide_series(self):
        s = pickle.loads((STORED / "wide_series.pickle").read_bytes())
        self.assert_close(js.ldexp(s, 5000).to_array(), np.float32([1.5, 0, -3, *[0] * 5]), rtol=0)

    def test_a_pickled_multi_series(self):
        s = pickle.loads((STORED / "multi_series.pickle").read_bytes())
        self.assert_close(s, js.variables(np.float32([1.5, -2]), order=2), rtol=0)


if __name__ == "__main__":
    absltest.main()

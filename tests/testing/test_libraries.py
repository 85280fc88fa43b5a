"""`assert_gradients` on code that is not ours. The `sweep` benchmark has all of it."""

import numpy as np
from absl.testing import absltest

from benchmarks import library_catalog as catalog
from benchmarks.library_faults import FAULTS
from jaxseries import testing
from tests.sampling import sampled

# Each of these needs one of the checker's allowances.
DELICATE = [
    ("jax.nn.gelu", "float64", "to 30"),
    ("jax.nn.standardize", "bfloat16", "1e2 to 1e6"),
    ("jax.numpy.fmod", "float32", "1e-8 to 1e-2"),
    ("jax.numpy.sinc", "float32", "1e-8 to 1e-2"),
    ("jax.scipy.stats.gamma.pdf", "bfloat16", "1e-8 to 1e-2"),
]


def catalog_sample(count=40):
    """Returns checks from all over the catalog, but for special functions, which compile long."""
    rng = np.random.default_rng(0)
    names = [n for n in catalog.FUNCTIONS if n not in FAULTS and "scipy.s" not in n]
    return [
        (str(name), str(rng.choice(catalog.DTYPES)), str(rng.choice(list(catalog.RANGES))))
        for name in rng.choice(names, count, replace=False)
    ]


class LibraryTest(testing.TestCase):
    @sampled([*DELICATE, *catalog_sample()], quick=0, ci=6, always=[0])
    def test_no_false_alarm(self, name, dtype, span):
        kind, message = catalog.outcome(name, dtype, span)
        if kind == "no value":
            self.skipTest(message)
        self.assertEqual(kind, "passed", message)


if __name__ == "__main__":
    absltest.main()

"""The test suite. Importing it configures JAX, under pytest and absltest alike."""

import os

import jax
from absl.testing import absltest

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_num_cpu_devices", 4)

# The sweeps over lengths and over every op, which take several times as long.
EXHAUSTIVE = os.environ.get("JAXSERIES_EXHAUSTIVE") == "1"
# The searches for wrong numbers, over more inputs and functions than CI has time for.
DEEP = os.environ.get("JAXSERIES_DEEP") == "1"
# Tests spend their time in the compiler, so a quick run asks less of it, in subprocesses too.
jax.config.update("jax_disable_most_optimizations", not EXHAUSTIVE)
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = str(not EXHAUSTIVE)

slow = absltest.skipUnless(EXHAUSTIVE, "Only an exhaustive run has time for this.")


def sample(cases, every):
    """Returns all the cases, or in a quick run one in so many."""
    return list(cases)[:: 1 if EXHAUSTIVE else every]


# With this flag on, JAX's own scan has no reverse mode and no vmap, and under jit loses its carry.
SCAN3 = jax.config.values["jax_scan3"]
needs_scan = absltest.skipIf(SCAN3, "lax.scan is unfinished in jax_scan3.")

"""The test suite. Importing it configures JAX, under pytest and absltest alike."""

import os

import jax

from tests.sampling import SCOPE

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_num_cpu_devices", 4)

# Tests spend their time in the compiler, so a quick run asks less of it, in subprocesses too.
jax.config.update("jax_disable_most_optimizations", SCOPE == "quick")
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = str(SCOPE == "quick")

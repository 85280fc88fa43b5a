"""The test suite. Importing it configures JAX, under pytest and absltest alike."""

import os

import jax

from jaxseries._kernels.plan import platforms
from tests.sampling import SCOPE

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_num_cpu_devices", 4)

# Tests spend their time in the compiler, so a quick run asks less of it, in subprocesses too.
jax.config.update("jax_disable_most_optimizations", SCOPE == "quick")
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = str(SCOPE == "quick")

# With JAXSERIES_PLAN set to GPU or TPU, the CPU runs every kernel as that device would.
if plan := os.environ.get("JAXSERIES_PLAN"):
    platforms.CPU = platforms.SHARDED_CPU = getattr(platforms, plan)

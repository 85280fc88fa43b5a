"""Keeps XLA from fusing a wide number's whole history into the kernel that reads it.

One wide sum or product is dozens of operations. Fused, they are compiled again for each reader. And
on a CPU, the kernel of a long chain of sums and products may never finish.
"""

import numpy as np
from jax import lax

from jaxseries._jax.types import PyTree
from jaxseries._kernels.loops import once_if
from jaxseries._kernels.plan.settings import Plan
from jaxseries._numbers.wide import Number, Wide, each

# The most sums and products in a row that are left to fuse. Twice as many complex ones can hang.
LONGEST_CHAIN = 8


def materialized(x: Number, plan: Plan) -> PyTree:
    """Returns x. If it is wide, it is written to memory before anything reads it."""
    if not isinstance(x, Wide):
        return x
    if plan.device.honors_barriers:
        return lax.optimization_barrier(x)
    # Nothing fuses across a loop, even one that takes no step. The barrier hides that from the
    # passes that would remove the loop, which come before those that fuse.
    never = lax.optimization_barrier(np.False_)
    return once_if(never, lambda x: each(lax.neg, x), x)

"""An FFT product in which the early coefficients are as accurate as the late ones.

An FFT errs in proportion to the largest terms of its blocks, and a series changes fastest near its
start: a power law falls as far from degree 100 to 1,000 as from 100,000 to a million. So the
outputs are cut into *segments*, each many times as long as all before it, and each segment is made
from blocks in proportion to its own degrees.
"""

import operator

import jax.numpy as jnp
from jax import Array

from jaxseries._kernels.fft.certificate import Certifier, Estimate
from jaxseries._kernels.plan.settings import Plan
from jaxseries._kernels.product.block_fft import BlockProduct
from jaxseries._kernels.product.certified import with_heads
from jaxseries._numbers.arrays import indices, select, window
from jaxseries._numbers.lengths import ceil_div, next_fft_length


def block_for(end: int, plan: Plan) -> int:
    """Returns the length of a block in the segment with this end."""
    return next_fft_length(ceil_div(end, plan.parallel.blocks_per_segment))


def product(x: Array, y: Array, first: int, certifier: Certifier, plan: Plan) -> Estimate:
    """Returns x y for finite rows, to the length of y, with zeros before the degree `first`."""
    n, head = len(y), plan.fft.head
    plan = plan.changed(fft={"blocks_for_auto": plan.parallel.blocks_per_segment})
    parts: list[BlockProduct] = []
    end = n
    while end > first:
        # The first two blocks hold the product of the operands' starts. A finer segment gets them.
        start = max(2 * block_for(end, plan), first)
        parts.insert(0, BlockProduct(x[:end], y[:end], start, end - start, plan, certifier))
        end = start
    values = window(jnp.concatenate([part.values for part in parts]), -first, n)
    shortfall = window(jnp.concatenate([part.shortfall() for part in parts]), -first, n)
    padded = [window(v, -head, head + n) for v in (x, y)]
    whole = with_heads(Estimate(values, shortfall), padded, 0, operator.mul, head)
    return Estimate(*(select(indices(v) < first, 0, v) for v in whole))

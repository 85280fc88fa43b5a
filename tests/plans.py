"""Plans with tiny blocks, so that every fast path runs on a few hundred terms."""

import dataclasses

from jaxseries._kernels import Method, plan

_SMALL = {
    "unrolled": 2,
    "slices": 2,
    "stepwise": (0, 0),
    "direct": (4, 4),
    "direct_total": 8,
    "tile": 8,
    "head": 2,
    "base": (4, 4),
    "near": 8,
    "radix": 4,
}
TINY_CPU = dataclasses.replace(
    plan.CPU, **_SMALL, chunk=16, phases=2, blocks=(5, 6), group=3, longest_block=64
)
TINY_ACCELERATOR = dataclasses.replace(plan.ACCELERATOR, **_SMALL, blocks=(1, 6))


def tiny(name="auto"):
    return Method(name, TINY_CPU)


def accelerator(name="auto"):
    return Method(name, plan.ACCELERATOR)

"""The plan for each platform."""

import jax

from jaxseries._jax.primitives import Target
from jaxseries._kernels.plan.settings import (
    Device,
    DirectSums,
    LongSolves,
    MultivariateTiles,
    ParallelSolves,
    Plan,
    ShortSeries,
    Transforms,
)

CPU = Plan()
if jax.__version_info__ < (0, 12):
    # This XLA runs each step of a loop as separate kernels, so the steps must be larger.
    CPU = CPU.changed(
        device={
            "shares_calls": hasattr(jax, "Inline"),
            "honors_barriers": jax.__version_info__ >= (0, 11, 1),
        },
        short={"min_lanes": 256, "lane_entries": 0},
        sums={"tile": 512, "span": 16, "chunk": 1024, "sparsity": 32, "pairs_per_output": 0},
        solve={"min_triangle": 64, "max_triangle": 64, "max_taps_in_groups": 0},
        online={"terms_per_step": 4, "lane_entries": 2**15},
    )

# For a batch that XLA partitions in a way that the kernel cannot know.
SHARDED_CPU = CPU.changed(device={"rows_in_turn": False, "shares_calls": False})

# Chosen from the counts of the compiled programs, and not timed on a device.
GPU = Plan(
    device=Device(
        cheap_loops=False,
        host_waits=True,
        substitutes=False,
        scales_inverse_fft=False,
        rounds_division=False,
        fft_error_is_known=False,
        shares_calls=False,
        rows_in_turn=False,
        step_entries=2**20,
    ),
    short=ShortSeries(max_stepwise=0, max_stepwise_in_lanes=0),
    sums=DirectSums(tile=1024, span=32, chunk=1024),
    fft=Transforms(
        max_direct_terms_for_fft=32,
        max_direct_terms_for_auto=256,
        max_direct_length=1024,
        blocks_for_fft=1,
        cached_block=2**30,
        max_blocks_at_once=2**30,
        blocks_per_group=2**30,
    ),
    solve=LongSolves(
        max_triangle=2048,
        triangles=1,
        near_lags=128,
        max_blocks_of_one_level=64,
        max_level_ratio=64,
    ),
    parallel=ParallelSolves(is_used=True, max_straight_line=64),
    multivariate=MultivariateTiles(tiles_of_a_product=1, tiles_per_degree=1, max_chunks=2**16),
)

# A TPU runs its loops on the chip, so short recurrences go a few coefficients at a time.
TPU = GPU.changed(
    device={"host_waits": False, "has_libraries": False, "narrow_float64": True},
    short={"max_stepwise": 64, "max_stepwise_in_lanes": 64},
    fft={"max_direct_terms_for_fft": 256},
    solve={"max_triangle": 128, "triangle_per_tap": 4, "triangle_per_varying_tap": 4},
    parallel={"is_used": False, "max_straight_line": 0},
)


def plan_for(target: Target, each_device_alone: bool = False) -> Plan:
    """Returns the plan for a primitive that is being lowered."""
    if target.platform == "cpu":
        return CPU if target.devices == 1 or each_device_alone else SHARDED_CPU
    return TPU if target.platform == "tpu" else GPU

"""Plans with tiny blocks, so that every fast path runs on a few hundred terms."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np

from jaxseries._kernels.functions import exponential, power, quotient
from jaxseries._kernels.plan import platforms, settings
from jaxseries._kernels.product import choose, matrix


def _tiny(plan):
    return plan.changed(
        short={"max_unrolled": 2, "max_shifts": 2, "max_stepwise": 0, "max_stepwise_in_lanes": 0},
        sums={"tile": 8, "chunk": 8},
        fft={
            "max_direct_terms_for_fft": 4,
            "max_direct_terms_for_auto": 4,
            "max_direct_length": 8,
            "min_matrix_terms": 0,
            "blocks_for_auto": 6,
            "head": 2,
        },
        solve={
            "near_lags": 8,
            "near_lags_in_groups": 4,
            "max_blocks_of_one_level": 4,
            "max_level_ratio": 4,
            "min_triangle": 4,
            "max_triangle": 4,
        },
    )


_ACCELERATOR = {"device": {"step_entries": 0}, "sums": {"span": 2}}
PLANS = {
    "cpu": _tiny(platforms.CPU).changed(
        sums={"span": 4, "max_terms_without_bells": 20},
        fft={
            "blocks_for_fft": 5,
            "max_blocks_at_once": 3,
            "blocks_per_group": 3,
            "cached_block": 64,
        },
    ),
    "gpu": _tiny(platforms.GPU).changed(
        **_ACCELERATOR,
        parallel={
            "max_triangles": 2,
            "max_blocks": 2,
            "chunk": 8,
            "block": 2,
            "min_start": 16,
            "blocks_per_segment": 8,
        },
    ),
    "tpu": _tiny(platforms.TPU).changed(**_ACCELERATOR),
}


def random_plan(seed):
    """Returns a CPU plan with each cutoff drawn at random, so that every path meets every other."""
    choose = functools.partial(_choose, np.random.default_rng(seed))
    span = choose(2, 4, 8)
    triangle = span * choose(1, 2)
    return PLANS["cpu"].changed(
        device={
            "rows_in_turn": choose(True, False),
            "shares_calls": platforms.CPU.device.shares_calls and seed % 2 == 0,
        },
        sums={
            "tile": choose(8, 16, 32),
            "span": span,
            "chunk": choose(8, 32, 40),
            "max_terms_without_bells": choose(20, 1000),
            "sparsity": choose(1, 5),
            "min_terms_for_pairs": choose(0, 1000),
            "max_terms_without_matmul": choose(20, 1000),
            "matmul_chunk": choose(16, 64),
        },
        fft={
            "max_direct_length": choose(8, 30, 120),
            "blocks_for_fft": choose(1, 5),
            "blocks_for_auto": choose(3, 16),
            "max_blocks_at_once": choose(2, 100),
            "blocks_per_group": 2,
            "cached_block": choose(8, 64),
            "head": choose(2, 3, 4),
            "min_unrolled_block": 1 if seed % 3 else 1000,
        },
        solve={
            "max_padded_length": choose(0, 1000),
            "pairs_per_step": choose(1, 2, 4),
            "min_triangle": triangle,
            "max_triangle": triangle,
            "near_lags": choose(8, 16),
            "max_blocks_of_one_level": choose(2, 50),
            "max_level_ratio": choose(2, 5),
        },
    )


def _choose(rng, *options):
    return options[rng.integers(len(options))]


def compiled_as_on(platform, f, *args):
    """Returns the program that is lowered for another platform, to be run on the CPU."""
    anywhere = [jax.export.DisabledSafetyCheck.platform()]
    exported = jax.export.export(jax.jit(f), platforms=[platform], disabled_checks=anywhere)
    return jax.jit(exported(*args).call)


def as_on(platform, f, *args):
    return compiled_as_on(platform, f, *args)(*args)


@functools.cache
def _jitted(kernel, options):
    return jax.jit(functools.partial(kernel, **dict(options)))


@dataclasses.dataclass(frozen=True)
class Kernels:
    """The kernels on one plan. Operands count as polynomials."""

    plan: settings.Plan
    method: str = "auto"

    def _run(self, kernel, *xs, n=None, **options):
        options |= {"n": n or xs[0].shape[-1], "method": self.method, "plan": self.plan}
        with jax.enable_x64(jnp.finfo(xs[0].dtype).bits == 64):
            return np.asarray(_jitted(kernel, tuple(options.items()))(*xs))

    def mul(self, x, y, **options):
        return self._run(choose.convolve, x, y, **options)

    def matmul(self, x, y, n, start=0):
        options = {"axes": (1,), "n": n, "start": start, "cotangents": (False, False)}
        kernel = _jitted(matrix.contract, (*options.items(), ("plan", self.plan)))
        with jax.enable_x64(jnp.finfo(x.dtype).bits == 64):
            return np.asarray(kernel(x[:, :, None], y[None]))[:, 0]

    def div(self, a, b, **options):
        return self._run(quotient.divide, a, b, **options)

    def inv(self, x):
        return self.div(np.eye(1, len(x), dtype=x.dtype)[0], x)

    def exp(self, x):
        return self._run(exponential.exponentiate, x, bounded=True)

    def rsqrt(self, x):
        return self._run(power.raise_to, x, np.array([-0.5]), np.int32([0]), kind="rsqrt")

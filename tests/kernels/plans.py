"""Plans with tiny blocks, so that every fast path runs on a few hundred terms."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np

from jaxseries._kernels import matrix, plan, product, solve

_SMALL = {
    "unrolled": 2,
    "slices": 2,
    "stepwise": (0, 0),
    "direct": (4, 4),
    "direct_total": 8,
    "shared_transforms": 0,
    "tile": 8,
    "head": 2,
    "near": 8,
    "radix": (4, 4),
}
_CPU = {**_SMALL, "chunk": 8, "blocks": (5, 6), "group": (3, 3), "longest_block": 64}
_DEVICE = {
    **_SMALL,
    "room": 0,
    "span": 2,
    "chunk": 8,
    "blocks": (1, 6),
    "base": (4, 4),
    "segments": 3,
}
PLANS = {
    "cpu": dataclasses.replace(plan.CPU, **_CPU, span=4, base=(4, 4), tilted=20),
    "gpu": dataclasses.replace(plan.GPU, **_DEVICE),
    "tpu": dataclasses.replace(plan.TPU, **_DEVICE),
}


def random_plan(seed):
    """Returns a CPU plan with each cutoff drawn at random, so that every path meets every other."""
    choose = functools.partial(_choose, np.random.default_rng(seed))
    span = choose(2, 4, 8)
    return dataclasses.replace(
        PLANS["cpu"],
        map_rows=choose(True, False),
        shared=plan.CPU.shared and seed % 2 == 0,
        alike=(choose(0, 1000), 2**20),
        direct_total=choose(8, 30),
        tile=choose(8, 16, 32),
        span=span,
        chunk=choose(8, 32, 40),
        blocks=(choose(1, 5), choose(3, 16)),
        group=(choose(2, 100), 2),
        written=choose(1, 1000),
        pairs=choose(0, 1, 4),
        tilted=choose(20, 1000),
        sparse=choose(1, 5),
        longest_block=choose(8, 64),
        head=choose(2, 3, 4),
        base=(span * choose(1, 2),) * 2,
        near=choose(8, 16),
        radix=(choose(2, 50), choose(2, 5)),
        matrix=(choose(20, 1000), choose(16, 64)),
        listed=(choose(0, 1000), 32),
    )


def _choose(rng, *options):
    return options[rng.integers(len(options))]


@functools.cache
def _jitted(kernel, options):
    return jax.jit(functools.partial(kernel, **dict(options)))


@dataclasses.dataclass(frozen=True)
class Kernels:
    """The kernels on one plan. Operands count as polynomials."""

    plan: plan.Plan
    method: str = "auto"

    def _run(self, kernel, *xs, n=None, **options):
        options |= {"n": n or xs[0].shape[-1], "method": self.method, "plan": self.plan}
        with jax.enable_x64(jnp.finfo(xs[0].dtype).bits == 64):
            return np.asarray(_jitted(kernel, tuple(options.items()))(*xs))

    def mul(self, x, y, **options):
        return self._run(product.convolve, x, y, **options)

    def matmul(self, x, y, n, start=0):
        options = {"axes": (1,), "n": n, "start": start, "cotangents": (False, False)}
        kernel = _jitted(matrix.contract, (*options.items(), ("plan", self.plan)))
        with jax.enable_x64(jnp.finfo(x.dtype).bits == 64):
            return np.asarray(kernel(x[:, :, None], y[None]))[:, 0]

    def div(self, a, b, **options):
        return self._run(solve.divide, a, b, **options)

    def inv(self, x):
        return self.div(np.eye(1, len(x), dtype=x.dtype)[0], x)

    def exp(self, x):
        return self._run(solve.exponentiate, x, bounded=True)

    def rsqrt(self, x):
        return self._run(solve.raise_to, x, np.array([-0.5]), np.int32([0]), kind="rsqrt")

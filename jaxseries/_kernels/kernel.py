"""Makes a function of arrays and a plan into a kernel, with its batching and its sharding.

The operands of a kernel share their batch shape and their dtype, and count as polynomials. It takes
its derivative from the op that wraps it.
"""

import functools
from collections.abc import Callable, Hashable, Sequence

import jax.numpy as jnp
from jax import Array, lax
from jax.core import ShapedArray
from jax.extend.core import Primitive

from jaxseries._jax.batches import broadcast_batches, mapped_axis_first
from jaxseries._jax.primitives import Lowering, Target, define
from jaxseries._jax.sharding import sharded_rows
from jaxseries._kernels.plan.platforms import plan_for
from jaxseries._kernels.plan.settings import Plan

# The longest series whose indices fit in 32 bits, with all the padding that a kernel adds. It is a
# little above the limit for users, since a derivative or a cancelled zero may need more terms.
LONGEST = 2**30 + 2**20
# Gets the plan, the lengths of the operands and the result, and the method. It says whether the
# kernel has loops whose counts depend on the data.
HasOpenLoops = Callable[[Plan, Sequence[int], str], bool]


def like_the_first(*xs: ShapedArray, n: int, **_: object) -> ShapedArray:
    """Returns the type of n coefficients for each row of the first operand."""
    return xs[0].update(shape=(*xs[0].shape[:-1], n), weak_type=False)


def define_kernel(
    name: str,
    function: Callable[..., Array],
    has_open_loops: HasOpenLoops | None = None,
    result_type: Callable[..., ShapedArray] = like_the_first,
    batch: Callable[..., Array] | None = None,
) -> Primitive:
    """Returns the primitive for a function, which gets its operands, its parameters and a plan."""

    def checked_type(*xs: ShapedArray, **params: Hashable) -> ShapedArray:
        out = result_type(*xs, **params)
        if (length := max(x.shape[-1] for x in (*xs, out))) > LONGEST:
            raise ValueError(
                f"jaxseries: this call needs a series of {length} coefficients on the way, and the "
                "limit is 2**30. Lower n or the shift, or pass a shorter divisor."
            )
        return out

    def as_more_rows(xs: Sequence[Array], axes: Sequence[int | None], **params: Hashable) -> Array:
        return primitive.bind(*broadcast_batches(*mapped_axis_first(xs, axes)), **params)

    def lower(target: Target, **params: Hashable) -> Lowering:
        (out,), lengths = target.results, [a.shape[-1] for a in (*target.operands, *target.results)]
        # Each device runs such loops on its own rows, where it can tell which those are.
        is_open = has_open_loops and has_open_loops(
            plan_for(target), lengths, str(params.get("method"))
        )
        rows = sharded_rows(target) if is_open and out.size else None
        plan = plan_for(target, each_device_alone=rows is not None)

        def run(*xs: Array) -> Array:
            if out.size == 0:
                return jnp.zeros(out.shape, out.dtype)
            if max(x.shape[-1] for x in xs) > plan.short.max_stepwise_in_lanes:
                xs = lax.optimization_barrier(xs)  # Or XLA folds constant operands, very slowly.
            return function(*xs, plan=plan, **params)

        x64 = jnp.finfo(target.operands[0].dtype).bits == 64
        return Lowering(functools.partial(rows.by_device, run) if rows else run, x64)

    primitive = define(name, checked_type, batch or as_more_rows, lower)
    return primitive

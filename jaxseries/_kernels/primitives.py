"""Makes each kernel a JAX primitive.

A primitive is opaque until it is lowered. It then sees the whole batch and the platform, and
may use loops with data-dependent bounds, which JAX could not transpose.

Operands share their batch shape and dtype, and count as polynomials. A primitive takes its
derivative from the op that wraps it.
"""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import AxisType

from jaxseries._kernels import plan as plans
from jaxseries._kernels import sharding, solve, tail, valleys, zeros
from jaxseries._kernels.product import convolve
from jaxseries._numbers import arrays
from jaxseries._numbers.arrays import broadcast_batches, fit, reverse
from jaxseries._numbers.casts import with_casts

# The longest series whose indices fit in 32 bits, with all the padding that a kernel adds. It is a
# little above the limit for users, since a derivative or a cancelled zero may need more terms.
LONGEST = 2**30 + 2**20


def _like_the_first(*xs: Any, n: int, **_: Any) -> Any:
    return xs[0].update(shape=(*xs[0].shape[:-1], n), weak_type=False)


def define(
    name: str,
    kernel: Callable[..., Array],
    loops: Callable[..., bool] | None = None,
    result_type: Callable[..., Any] = _like_the_first,
) -> Primitive:
    """Returns the primitive for a kernel.

    `loops(plan, lengths, method)` says whether it has loops whose counts depend on the data.
    """
    primitive = Primitive(name)

    @functools.partial(jax.jit, static_argnums=0)
    def compiled(params: tuple[tuple[str, Any], ...], *xs: Array) -> Array:
        return primitive.bind(*xs, **dict(params))

    def run(*xs: Array, **params: Any) -> Array:
        with jax.disable_jit(False):
            return compiled(tuple(params.items()), *xs)

    @with_casts
    def batch(_: Any, xs: Sequence[Array], axes: Sequence[int | None], **params: Any) -> Any:
        moved = (x if a is None else jnp.moveaxis(x, a, 0) for x, a in zip(xs, axes, strict=True))
        out = primitive.bind(*broadcast_batches(*moved), **params)
        return out, None if all(a is None for a in axes) else 0

    def checked_type(*xs: Any, **params: Any) -> Any:
        out = result_type(*xs, **params)
        if (length := max(x.shape[-1] for x in (*xs, out))) > LONGEST:
            raise ValueError(
                f"jaxseries: this call needs a series of {length} coefficients on the way, and the "
                "limit is 2**30. Lower n or the shift, or pass a shorter divisor."
            )
        return out

    primitive.def_abstract_eval(checked_type)
    primitive.def_impl(run)
    batching.fancy_primitive_batchers[primitive] = batch
    for platform in (None, "cpu", "tpu"):
        lower = functools.partial(_lower, kernel, loops, platform)
        mlir.register_lowering(primitive, lower, platform)
    return primitive


def _plan(platform: str | None) -> plans.Plan:
    return {"cpu": plans.CPU, "tpu": plans.TPU, None: plans.GPU}[platform]


def _lower(
    kernel: Callable[..., Array],
    loops: Any,
    platform: str | None,
    ctx: Any,
    *xs: Any,
    **params: Any,
) -> Any:
    (out,), plan = ctx.avals_out, _plan(platform)
    lengths = [a.shape[-1] for a in (*ctx.avals_in, out)]
    looped = loops and loops(plan, lengths, params["method"])
    rows = sharding.rows_of(ctx) if looped and out.size else None
    if plan.map_rows and sharding.devices(ctx) > 1 and not rows:
        plan = plans.SHARDED_CPU

    def run(*xs: Array) -> Array:
        if out.size == 0:
            return jnp.zeros(out.shape, out.dtype)
        if max(x.shape[-1] for x in xs) > plan.stepwise[1]:
            xs = lax.optimization_barrier(xs)  # Or XLA folds constant operands, very slowly.
        return kernel(*xs, plan=plan, **params)

    f = functools.partial(sharding.by_device, run, *rows) if rows else run
    return _traced(lambda *xs: [f(*xs)], jnp.finfo(ctx.avals_in[0].dtype).bits == 64, ctx, *xs)


def lowered(
    program: Callable[..., Sequence[Array]], x64: bool, platform: str | None, ctx: Any, *xs: Any
) -> Any:
    """Lowers a function of arrays and a plan, which may call kernels."""
    plan = _plan(platform)
    plan = plans.SHARDED_CPU if plan.map_rows and sharding.devices(ctx) > 1 else plan
    return _traced(functools.partial(program, plan=plan), x64, ctx, *xs)


def _traced(f: Callable[..., Sequence[Array]], x64: bool, ctx: Any, *xs: Any) -> Any:
    with contextlib.ExitStack() as scope:
        # Trace the kernel the same way whatever the caller's settings: with indices no wider than
        # the data, and with no mesh in its types, so that XLA propagates the sharding.
        scope.enter_context(jax.enable_x64(x64))
        scope.enter_context(jax.numpy_rank_promotion("allow"))
        scope.enter_context(jax.numpy_dtype_promotion("standard"))
        scope.enter_context(jax.disable_jit(False))
        mesh = jax.sharding.get_abstract_mesh()
        if mesh.explicit_axes:
            automatic = mesh.update_axis_types(dict.fromkeys(mesh.explicit_axes, AxisType.Auto))
            scope.enter_context(jax.sharding.use_abstract_mesh(automatic))
        plain = [
            [jax.core.ShapedArray(a.shape, a.dtype) for a in v]
            for v in (ctx.avals_in, ctx.avals_out)
        ]
        return mlir.lower_fun(f)(ctx.replace(avals_in=plain[0], avals_out=plain[1]), *xs)


def _long(plan: plans.Plan, lengths: Sequence[int], method: str) -> bool:
    return max(lengths) > plan.direct_total and method != "fft"


def _all_long(plan: plans.Plan, lengths: Sequence[int], method: str) -> bool:
    return _long(plan, lengths, method) and min(lengths) > plan.slices


def _quotient_loops(plan: plans.Plan, lengths: Sequence[int], method: str) -> bool:
    """Says whether a quotient has a loop of unknown count. Its divisor is the second operand."""
    return _long(plan, lengths, method) or valleys.can_matter(lengths[1], method)


product_p = define("series_product", convolve, _all_long)
quotient_p = define("series_quotient", solve.divide, _quotient_loops)
integral_p = define("series_integral", solve.integrate, _quotient_loops)
exponential_p = define("series_exponential", solve.exponentiate, lambda *_: True)
power_p = define("series_power", zeros.raise_to, lambda *_: True)
cancelling_p = define("series_cancelling_quotient", zeros.divide, _quotient_loops)
cancelled_p = define("series_cancelled_quotient", zeros.divide_linearly, _quotient_loops)
shift_p = define("series_shift", zeros.shift)
_zeros_p = define(
    "series_zeros",
    zeros.count,
    result_type=lambda x: _like_the_first(x, n=1).update(dtype=np.dtype(np.int32)),
)
tail_p = define(
    "series_tail",
    tail.matters,
    lambda *_: True,
    lambda y, *_, **__: y.update(dtype=np.dtype(bool), weak_type=False),
)


def product(
    x: Array, y: Array, n: int, method: str, cancel: tuple[bool, bool] = (False, False)
) -> Array:
    """Returns n coefficients of x y. `cancel` marks operands whose zeros cancel inf and NaN."""
    return product_p.bind(x, y, n=n, method=method, start=0, cotangents=cancel)


def entrywise(x: Array, y: Array, cancel: tuple[bool, bool] = (False, False)) -> Array:
    """Multiplies entry by entry, with `cancel` as in `product`. A zero cotangent cancels too."""
    x, y = broadcast_batches(x[..., None], y[..., None])
    return product(x, y, 1, "direct", cancel)[..., 0]


def product_transposed(ct: Array, y: Array, n: int, method: str, start: int = 0) -> Array:
    """Returns the cotangent of the n coefficients of x in x y.

    A zero in either operand cancels an inf or NaN in the other. So a coefficient that is not used
    spoils no derivative, and an unknown cotangent none in a parameter that does not move its term.
    """
    options = {"start": start + ct.shape[-1] - n, "cotangents": (True, True)}
    return reverse(product_p.bind(reverse(ct), y, n=n, method=method, **options))


def quotient(a: Array, b: Array, n: int, method: str) -> Array:
    """Returns n coefficients of a / b."""
    return quotient_p.bind(a, b, n=n, method=method, cotangent=False)


def integral_by_quotient(a: Array, b: Array, first: Array, *, n: int, method: str) -> Array:
    """Is `integral_p` in terms of other kernels, for coefficients that are not plain floats."""
    y = arrays.over_degrees(quotient(arrays.times_degrees(a), b, n, method))
    return arrays.nan_like(arrays.with_constant(y, arrays.constant_term(first)), first)


def quotient_transposed(ct: Array, b: Array, method: str) -> Array:
    """Returns the cotangent of a in a / b, as long as ct."""
    return reverse(quotient_p.bind(reverse(ct), b, n=ct.shape[-1], method=method, cotangent=True))


def cancelled_transposed(ct: Array, b: Array, n: int, method: str, late: bool = False) -> Array:
    """Returns the cotangent of the n coefficients of r in `zeros.divide_linearly`."""
    return reverse(cancelled_p.bind(reverse(ct), b, n=n, method=method, late=not late))


def shifted(x: Array, start: Array, n: int, end: Array | None = None) -> Array:
    """Returns n coefficients of each row from `start` on, with zeros from `end` on."""
    return shift_p.bind(x, start, jnp.full_like(start, n) if end is None else end, n=n)


def leading_zeros(x: Array) -> Array:
    """Returns how many zeros each row starts with, on a last axis of length 1."""
    return _zeros_p.bind(lax.stop_gradient(x))


def all_zero(x: Array) -> Array:
    """Marks the rows of zeros. This is one kernel to compile, where XLA makes four of `all`."""
    return leading_zeros(x) == zeros.ENDLESS


def _transpose_product(ct: Array, *xs: Any, method: str, start: int, **_: Any) -> Any:
    i = int(ad.is_undefined_primal(xs[1]))
    result = product_transposed(ct, xs[1 - i], xs[i].aval.shape[-1], method, start)
    return (None, result) if i else (result, None)


def _transpose_quotient(ct: Array, a: Any, b: Array, *, method: str, **_: Any) -> Any:
    return fit(quotient_transposed(ct, b, method), a.aval.shape[-1]), None


def _transpose_cancelled(ct: Array, r: Any, b: Array, *, n: int, **params: Any) -> Any:
    return cancelled_transposed(ct, b, r.aval.shape[-1], **params), None


def _transpose_shift(ct: Array, x: Any, start: Array, end: Array, **_: Any) -> Any:
    n = x.aval.shape[-1]
    # A later start leaves nothing anyway, and its sum with the end might not fit in 32 bits.
    return shifted(ct, -start, n, jnp.minimum(start, n - 1) + end), None, None


def set_transpose(primitive: Primitive, rule: Callable[..., Any]) -> None:
    """Registers a transpose rule, which gets no symbolic zero."""
    ad.primitive_transposes[primitive] = lambda ct, *xs, **params: (
        [None] * len(xs) if isinstance(ct, ad.Zero) else with_casts(rule)(ct, *xs, **params)
    )


set_transpose(product_p, _transpose_product)
set_transpose(quotient_p, _transpose_quotient)
set_transpose(cancelled_p, _transpose_cancelled)
set_transpose(shift_p, _transpose_shift)
ad.defjvp(shift_p, lambda t, x, *bounds, n: shift_p.bind(t, *bounds, n=n), None, None)

"""Makes each kernel a JAX primitive.

A primitive is opaque until it is lowered. It then sees the whole batch and the platform, and
may use loops with data-dependent bounds, which JAX could not transpose.

Operands share their batch shape and dtype, and count as polynomials.
"""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import AxisType

from jaxseries._arrays import (
    broadcast_batches,
    constant_term,
    degrees,
    fit,
    reverse,
    select,
    with_constant,
)
from jaxseries._kernels import plan as plans
from jaxseries._kernels import solve
from jaxseries._kernels.plan import Method
from jaxseries._kernels.product import convolve


def _define(name: str, kernel: Callable[..., Array]) -> Primitive:
    """Returns a primitive with every rule but its derivatives."""
    primitive = Primitive(name)

    def result_type(*xs: Any, length: int, **_: Any) -> Any:
        return xs[0].update(shape=(*xs[0].shape[:-1], length), weak_type=False)

    @functools.partial(jax.jit, static_argnums=0)
    def compiled(params: tuple[tuple[str, Any], ...], *xs: Array) -> Array:
        return primitive.bind(*xs, **dict(params))

    def run(*xs: Array, **params: Any) -> Array:
        with jax.disable_jit(False):
            return compiled(tuple(params.items()), *xs)

    def batch(xs: Sequence[Array], axes: Sequence[int | None], **params: Any) -> tuple[Array, int]:
        moved = (x if a is None else jnp.moveaxis(x, a, 0) for x, a in zip(xs, axes, strict=True))
        return primitive.bind(*broadcast_batches(*moved), **params), 0

    primitive.def_abstract_eval(result_type)
    primitive.def_impl(run)
    batching.primitive_batchers[primitive] = batch
    mlir.register_lowering(primitive, functools.partial(_lower, kernel, False))
    mlir.register_lowering(primitive, functools.partial(_lower, kernel, True), platform="cpu")
    return primitive


def _lower(
    kernel: Callable[..., Array], cpu: bool, ctx: Any, *xs: Any, method: Method, **params: Any
) -> Any:
    # Inside shard_map the context has no device count, and each device sees only its own rows.
    sharded = getattr(ctx.module_context.axis_context, "num_devices", 1) > 1
    plan = method.plan or (
        plans.ACCELERATOR if not cpu else plans.SHARDED_CPU if sharded else plans.CPU
    )
    (out,) = ctx.avals_out

    def run(*xs: Array) -> Array:
        if out.size == 0:
            return jnp.zeros(out.shape, out.dtype)
        if max(x.shape[-1] for x in xs) > plan.stepwise[1]:
            xs = lax.optimization_barrier(xs)  # Or XLA folds constant operands, very slowly.
        return kernel(*xs, method=method.name, plan=plan, **params)

    with contextlib.ExitStack() as scope:
        # Trace the kernel the same way whatever the caller's settings: with indices no wider than
        # the data, and with no mesh in its types, so that XLA propagates the sharding.
        scope.enter_context(jax.enable_x64(jnp.finfo(out.dtype).bits == 64))
        scope.enter_context(jax.numpy_rank_promotion("allow"))
        scope.enter_context(jax.numpy_dtype_promotion("standard"))
        scope.enter_context(jax.disable_jit(False))
        mesh = jax.sharding.get_abstract_mesh()
        if mesh.explicit_axes:
            automatic = mesh.update_axis_types(dict.fromkeys(mesh.explicit_axes, AxisType.Auto))
            scope.enter_context(jax.sharding.use_abstract_mesh(automatic))
        plain = [jax.core.ShapedArray(a.shape, a.dtype) for a in (*ctx.avals_in, out)]
        ctx = ctx.replace(avals_in=plain[:-1], avals_out=plain[-1:])
        return mlir.lower_fun(run, multiple_results=False)(ctx, *xs)


_product = _define("series_product", convolve)
_quotient = _define("series_quotient", solve.divide)
_exponential = _define("series_exponential", solve.exponentiate)
_power = _define("series_power", solve.raise_to)


def product(x: Array, y: Array, n: int, method: Method, start: int = 0) -> Array:
    """Returns n coefficients of x y, from `start` on."""
    return _product.bind(x, y, start=start, length=n, cotangent=False, method=method)


def product_transposed(ct: Array, y: Array, n: int, method: Method, start: int = 0) -> Array:
    """Returns the cotangent of the n coefficients of x in `product(x, y, ..., start)`."""
    start += ct.shape[-1] - n
    return reverse(
        _product.bind(reverse(ct), y, start=start, length=n, cotangent=True, method=method)
    )


def quotient(a: Array, b: Array, n: int, method: Method) -> Array:
    """Returns n coefficients of a / b."""
    return _quotient.bind(a, b, length=n, method=method)


def quotient_transposed(ct: Array, b: Array, method: Method) -> Array:
    """Returns the cotangent of a in `quotient(a, b, ...)`, as long as ct."""
    return reverse(quotient(reverse(ct), b, ct.shape[-1], method))


def exponential(x: Array, n: int, method: Method, bounded: bool = False) -> Array:
    """Returns n coefficients of exp(x). `bounded` says that exp(x[0]) needs no rescaling."""
    return _exponential.bind(x, length=n, bounded=bounded, method=method)


def power(x: Array, p: Array, n: int, method: Method, kind: str = "any") -> Array:
    """Returns n coefficients of x^p. p has x's batch shape; `solve.raise_to` explains `kind`."""
    return _power.bind(x, p[..., None], length=n, kind=kind, method=method)


def logarithm(x: Array, n: int, method: Method) -> Array:
    """Returns n coefficients of log(x), as the integral of x' / x."""
    first = jnp.log(constant_term(x))
    y = quotient(degrees(x) * x, x, n, method)
    y = with_constant(y / with_constant(degrees(y), 1), first)
    return select(jnp.isnan(first)[..., None], jnp.nan, y)


def power_slope(x: Array, p: Array, n: int, method: Method) -> Array:
    """Returns p x^(p - 1), which is 0 for p = 0 even where x has no inverse."""
    lower = select((p == 0) & (constant_term(x) == 0), 0, p - 1)
    return p[..., None] * power(x, lower, n, method)


# The rules below serve derivatives of pullbacks, and the places where JAX inlines an op's own rule.


def _transpose_product(ct: Any, x: Any, y: Any, *, start: int, method: Method, **_: Any) -> Any:
    linear, other = (x, y) if ad.is_undefined_primal(x) else (y, x)
    result = None
    if not isinstance(ct, ad.Zero):
        result = product_transposed(ct, other, linear.aval.shape[-1], method, start)
    return (result, None) if linear is x else (None, result)


def _transpose_quotient(ct: Any, a: Any, b: Array, *, length: int, method: Method) -> Any:
    if isinstance(ct, ad.Zero):
        return None, None
    return fit(quotient_transposed(ct, b, method), a.aval.shape[-1]), None


def _power_base_tangent(
    t: Array, y: Array, x: Array, p: Array, *, length: int, method: Method, **_: Any
) -> Array:
    return product(t, power_slope(x, p[..., 0], length, method), length, method)


def _power_exponent_tangent(
    t: Array, y: Array, x: Array, p: Array, *, length: int, method: Method, **_: Any
) -> Array:
    return t * product(y, logarithm(x, length, method), length, method)


ad.defjvp(
    _product,
    lambda t, x, y, **params: _product.bind(t, y, **params),
    lambda t, x, y, **params: _product.bind(x, t, **params),
)
ad.defjvp2(
    _quotient,
    lambda t, y, a, b, *, length, method: quotient(t, b, length, method),
    lambda t, y, a, b, *, length, method: (
        -quotient(product(t, y, length, method), b, length, method)
    ),
)
ad.defjvp2(_exponential, lambda t, y, x, *, length, method, bounded: product(t, y, length, method))
ad.defjvp2(_power, _power_base_tangent, _power_exponent_tangent)
ad.primitive_transposes[_product] = _transpose_product
ad.primitive_transposes[_quotient] = _transpose_quotient

"""Defines a primitive whose program is only chosen when it is lowered.

Until then, JAX treats it as one step. So its program sees the whole batch and the platform, and may
hold loops whose counts depend on the data, which JAX could neither transpose nor batch well.
"""

import contextlib
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, cast

import jax
from jax import Array
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import AxisType

from jaxseries._jax.casts import with_casts

Results = Array | Sequence[Array]


class Target(NamedTuple):
    """What a primitive is being lowered for.

    Attributes:
      platform: "cpu", "tpu", or None for any other, which is taken to be a GPU.
      devices: among how many XLA partitions the program. Inside `shard_map`, that is one.
      operands: their types.
      results: theirs.
    """

    platform: str | None
    devices: int
    operands: Sequence[ShapedArray]
    results: Sequence[ShapedArray]


class Lowering(NamedTuple):
    """The function that a primitive stands for, and whether it needs `jax_enable_x64`."""

    function: Callable[..., Results]
    x64: bool


def define(
    name: str,
    result_type: Callable[..., ShapedArray | Sequence[ShapedArray]],
    batch: Callable[..., Results],
    lower: Callable[..., Lowering],
    multiple_results: bool = False,
) -> Primitive:
    """Returns a new primitive. Each function below also gets its parameters, as keywords.

    Args:
      name: as jaxprs show it.
      result_type: gets the types of the operands.
      batch: gets the operands under `vmap`, and the mapped axis of each, which may be None for all
        but one. Its results have that axis first.
      lower: gets the `Target`.
      multiple_results: whether the primitive gives a list of arrays.
    """
    primitive = Primitive(name)
    primitive.multiple_results = multiple_results

    @functools.partial(jax.jit, static_argnums=0)
    def compiled(params: tuple[tuple[str, Hashable], ...], *xs: Array) -> Results:
        return primitive.bind(*xs, **dict(params))

    def run_now(*xs: Array, **params: Hashable) -> Results:
        with jax.disable_jit(False):
            return compiled(tuple(params.items()), *xs)

    @with_casts
    def batched(
        _: object, xs: Sequence[Array], axes: Sequence[int | None], /, **params: Hashable
    ) -> tuple[Results, int | list[int | None] | None]:
        axis = None if all(a is None for a in axes) else 0
        out = primitive.bind(*xs, **params) if axis is None else batch(xs, axes, **params)
        return out, [axis] * len(out) if multiple_results else axis

    primitive.def_abstract_eval(result_type)
    primitive.def_impl(run_now)
    batching.fancy_primitive_batchers[primitive] = batched
    for platform in (None, "cpu", "tpu"):
        rule = functools.partial(_lower, lower, platform, multiple_results)
        mlir.register_lowering(primitive, rule, platform)
    return primitive


def _lower(
    lower: Callable[..., Lowering],
    platform: str | None,
    multiple_results: bool,
    context: mlir.LoweringRuleContext,
    *operands: object,
    **params: Hashable,
) -> Any:
    """Traces the primitive's function the same way, whatever the caller's settings are."""
    devices = getattr(context.module_context.axis_context, "num_devices", 1)
    types = [cast(Sequence[ShapedArray], v) for v in (context.avals_in, context.avals_out)]
    function, x64 = lower(Target(platform, devices, *types), **params)
    if any(jax.export.is_symbolic_dim(size) for a in types[0] for size in a.shape):
        x64 |= jax.config.jax_enable_x64  # The integers that hold such sizes must keep their type.
    with contextlib.ExitStack() as scope:
        # Indices are no wider than the data. A program may also switch x64 on around one call.
        scope.enter_context(jax.enable_x64(x64))
        scope.enter_context(jax.numpy_rank_promotion("allow"))
        scope.enter_context(jax.numpy_dtype_promotion("standard"))
        scope.enter_context(jax.disable_jit(False))
        # With no mesh in the types, XLA works out how each array is sharded.
        mesh = jax.sharding.get_abstract_mesh()
        if mesh.explicit_axes:
            automatic = mesh.update_axis_types(dict.fromkeys(mesh.explicit_axes, AxisType.Auto))
            scope.enter_context(jax.sharding.use_abstract_mesh(automatic))
        inputs, outputs = ([ShapedArray(a.shape, a.dtype) for a in side] for side in types)
        context = context.replace(avals_in=inputs, avals_out=outputs)
        return mlir.lower_fun(function, multiple_results)(context, *operands)


def set_transpose(primitive: Primitive, rule: Callable[..., Sequence[Array | None]]) -> None:
    """Registers the transpose of a linear primitive. The rule never gets a symbolic zero."""

    def transpose(ct: Array | ad.Zero, *xs: object, **params: Hashable) -> Sequence[Array | None]:
        return [None] * len(xs) if isinstance(ct, ad.Zero) else with_casts(rule)(ct, *xs, **params)

    ad.primitive_transposes[primitive] = transpose


def bilinear_transpose(
    operands: Sequence[Array | ad.UndefinedPrimal], pull: Callable[[Array, ShapedArray], Array]
) -> tuple[Array | None, Array | None]:
    """Transposes a commutative product. `pull` gets the known operand, and the other one's type."""
    x, y = operands
    if isinstance(x, ad.UndefinedPrimal):
        return pull(cast(Array, y), cast(ShapedArray, x.aval)), None
    return None, pull(x, cast(ShapedArray, y.aval))

"""Domain checks that only `checkify` sees. JAX has no public way to do this.

`checkify.debug_check` is an effect. It takes every enclosing jit off its fast dispatch path, and
`jax.export` refuses to serialize it. Clearing a jaxpr's effects does not last, since `vmap` works
them out again. So the check is bound with a stand-in for its error, which has no effect. This
leans on how `checkify` stores an error, and no other module does.

With no effect, the check is dead code to `grad`, and is lost in `vmap`. An identity primitive
beside it survives both, and binds it again.
"""

import functools
from collections.abc import Callable, Hashable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental import checkify
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxseries._jax.types import PyTree

_guard, _guard_derivative = Primitive("series_guard"), Primitive("series_guard_derivative")


def guard(x: Array, outside: Array, message: str, in_pullback: bool = True) -> Array:
    """Returns x. Under `checkify`, reports the message if any of `outside` is true.

    To report it `in_pullback` too, a gradient keeps one flag from the forward pass.
    """
    failed = outside.any()
    _report(failed, message)
    return _guard.bind(x, failed, message=message, in_pullback=in_pullback)


def guard_derivative(t: Array, rows: Array, message: str) -> Array:
    """Returns a tangent or a cotangent. Under `checkify`, reports a NaN in it in these rows.

    A pullback guards both its cotangents, as forward mode runs it from the other end.
    """
    _report((jnp.isnan(t) & rows).any(), message)
    return _guard_derivative.bind(t, jnp.broadcast_to(rows, t.shape), message=message)


def _report(failed: Array, message: str) -> None:
    _check().bind(failed, err_tree=jax.tree.structure(_StandIn(message)), debug=True)


@functools.cache
def _check() -> Primitive:
    return jax.make_jaxpr(lambda ok: checkify.debug_check(ok, ""))(np.True_).eqns[-1].primitive


class _StandIn(str):
    """A message, as a pytree of one flag that unflattens to a `checkify.Error`."""


def _error(message: str, leaves: PyTree) -> PyTree:
    (failed,) = leaves
    if isinstance(failed, jax.core.ShapedArray) or failed.ndim:  # For the effects, or for vmap.
        return checkify.init_error
    return checkify.checkify(lambda ok: checkify.check(ok, message))(~failed)[0]


def _batch(
    _: object, xs: Sequence[Array], axes: Sequence[int | None], *, message: str, in_pullback: bool
) -> tuple[Array, int | None]:
    return guard(xs[0], xs[1], message, in_pullback), axes[0]


def _batch_derivative(
    _: object, xs: Sequence[Array], axes: Sequence[int | None], message: str
) -> tuple[Array, int | None]:
    t, rows = (x if a is None else jnp.moveaxis(x, a, 0) for x, a in zip(xs, axes, strict=True))
    axis = None if all(a is None for a in axes) else 0
    t, rows = jnp.broadcast_arrays(t, rows)
    return guard_derivative(t, rows, message), axis


def _define(
    primitive: Primitive, again: Callable[..., Array], batch: Callable[..., PyTree]
) -> None:
    """Makes a primitive the identity. Where it is batched or transposed, it checks `again`."""

    def tangent(t: Array, x: Array, marks: Array, **params: Hashable) -> Array:
        return primitive.bind(t, marks, **params) if params.get("in_pullback", True) else t

    primitive.def_impl(lambda x, marks, **_: x)
    primitive.def_abstract_eval(lambda x, marks, **_: x)
    mlir.register_lowering(primitive, lambda ctx, x, marks, **_: [x])
    batching.fancy_primitive_batchers[primitive] = batch
    ad.defjvp(primitive, tangent, None)
    ad.primitive_transposes[primitive] = lambda ct, x, marks, **params: (
        ct if isinstance(ct, ad.Zero) else again(ct, marks, **params),
        None,
    )


jax.tree_util.register_pytree_node(_StandIn, lambda message: ([0], str(message)), _error)
_define(_guard, guard, _batch)
_define(_guard_derivative, guard_derivative, _batch_derivative)

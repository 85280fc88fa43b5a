"""Domain checks that only `checkify` sees. JAX has no public way to do this.

`checkify.debug_check` is an effect. It takes every enclosing jit off its fast dispatch path, and
`jax.export` refuses to serialize it. Clearing a jaxpr's effects does not last, since `vmap` works
them out again. So the check is bound with a stand-in for its error, which has no effect. This
leans on how `checkify` stores an error, and no other module does.

With no effect, the check is dead code to `grad`, and is lost in `vmap`. An identity primitive
beside it survives both, and binds it again.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.experimental import checkify
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

_guard = Primitive("series_guard")


def guard(x: Array, outside: Array, message: str) -> Array:
    """Returns x. Under `checkify`, reports the message if any of `outside` is true."""
    failed = outside.any()
    _check().bind(failed, err_tree=jax.tree.structure(_StandIn(message)), debug=True)
    return _guard.bind(x, failed, message=message)


@functools.cache
def _check() -> Primitive:
    return jax.make_jaxpr(lambda ok: checkify.debug_check(ok, ""))(np.True_).eqns[-1].primitive


class _StandIn(str):
    """A message, as a pytree of one flag that unflattens to a `checkify.Error`."""


def _error(message: str, leaves: Any) -> Any:
    (failed,) = leaves
    if isinstance(failed, jax.core.ShapedArray) or failed.ndim:  # For the effects, or for vmap.
        return checkify.init_error
    return checkify.checkify(lambda ok: checkify.check(ok, message))(~failed)[0]


def _batch(_: Any, xs: Sequence[Array], axes: Sequence[int | None], message: str) -> Any:
    return guard(xs[0], xs[1], message), axes[0]


def _transpose(ct: Any, x: Any, failed: Array, message: str) -> Any:
    return (ct if isinstance(ct, ad.Zero) else guard(ct, failed, message)), None


jax.tree_util.register_pytree_node(_StandIn, lambda message: ([0], str(message)), _error)
_guard.def_impl(lambda x, failed, message: x)
_guard.def_abstract_eval(lambda x, failed, message: x)
mlir.register_lowering(_guard, lambda ctx, x, failed, message: [x])
batching.fancy_primitive_batchers[_guard] = _batch
ad.defjvp(_guard, lambda t, x, failed, message: _guard.bind(t, failed, message=message), None)
ad.primitive_transposes[_guard] = _transpose

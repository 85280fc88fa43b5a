"""Domain checks that only `checkify` sees.

`checkify.debug_check` itself is an effect. It would take every enclosing jit off its fast
dispatch path, keep dead code alive, and make `jax.export` refuse to serialize. So the check
travels as the body of an identity primitive with no effects, which `checkify` enters as it
would any call.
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


class _Guard(Primitive):
    def bind(self, *args: Any, subfuns: Sequence[Any] = (), **params: Any) -> Any:
        if subfuns:  # checkify has rewritten the body, and wants it called.
            return subfuns[0].call_wrapped(*args)
        return super().bind(*args, **params)


guard_p = _Guard("series_guard")
guard_p.multiple_results = True


@functools.cache
def _body(message: str) -> Any:
    def check(x: Array, inside: Array) -> Array:
        checkify.debug_check(inside, message)
        return x

    # Neither equation depends on x's type, so one body serves every call.
    return jax.make_jaxpr(check)(np.float32(0), np.True_)


def guard(x: Array, outside: Array, message: str) -> Array:
    """Returns x. Under `checkify`, reports the message if any of `outside` is true."""
    return guard_p.bind(x, ~outside.any(), call_jaxpr=_body(message))[0]


def _batch(args: Sequence[Array], axes: Sequence[int | None], **params: Any) -> Any:
    return guard_p.bind(args[0], args[1].all(), **params), axes[:1]


guard_p.def_impl(lambda x, inside, **_: [x])
guard_p.def_abstract_eval(lambda x, inside, **_: [x])
mlir.register_lowering(guard_p, lambda ctx, x, inside, **_: [x])
batching.primitive_batchers[guard_p] = _batch
ad.primitive_jvps[guard_p] = lambda args, tangents, **p: (guard_p.bind(*args, **p), tangents[:1])
ad.primitive_transposes[guard_p] = lambda cts, x, inside, **_: (cts[0], None)

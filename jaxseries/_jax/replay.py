"""Runs a jaxpr again when a primitive that holds it is lowered.

Arrays have no sharding in their types there, so the jaxpr's calls and loops must be traced anew.
"""

import functools
from collections.abc import Sequence
from typing import TypeVar, cast

import jax
import jax.numpy as jnp
from jax import Array
from jax.core import ShapedArray
from jax.extend.core import JaxprEqn

from jaxseries._jax import jaxprs
from jaxseries._jax.interpreter import Interpreter
from jaxseries._jax.types import Jaxpr

V = TypeVar("V")
# Their results are their operands, with at most another type.
_IDENTITIES = {"copy", "device_put", "name", "pvary", "reshard", "sharding_constraint"}
_IDENTITIES |= {"series_guard", "series_guard_derivative", "stop_gradient"}


def bind(eqn: JaxprEqn, operands: Sequence[object], **changes: object) -> list[Array]:
    """Applies an equation's primitive, with no sharding, and with any changed parameters."""
    changes |= dict.fromkeys(eqn.params.keys() & {"sharding", "out_sharding"})
    params = eqn.primitive.get_bind_params(eqn.params | changes)
    out = eqn.primitive.bind(*operands, **params)
    return list(out) if eqn.primitive.multiple_results else [out]


def linear_solver(eqn: JaxprEqn, xs: Sequence[V]) -> tuple[Jaxpr, list[V]]:
    """Returns the jaxpr that a `custom_linear_solve` runs, and its operands."""
    lengths = eqn.params["const_lengths"]
    start = lengths.matvec + lengths.vecmat
    return eqn.params["jaxprs"].solve, [*xs[start : start + lengths.solve], *xs[sum(lengths) :]]


class Replay(Interpreter[V]):
    """Leaves out all that only matters before lowering: types, checks and derivative rules."""

    def equation(self, eqn: JaxprEqn, operands: list[V]) -> Sequence[V]:
        name = eqn.primitive.name
        if name in _IDENTITIES or name == "check":
            return operands[: len(eqn.outvars)]
        if name not in jaxprs.CALLS:
            operands = list(map(self.typed, operands, jaxprs.types(eqn.invars)))
        return super().equation(eqn, operands)

    def typed(self, x: V, like: ShapedArray) -> V:
        """Gives an operand its dtype in the jaxpr. A Python number has none of its own."""
        return x if jaxprs.is_key(x) else cast(V, jnp.asarray(x, like.dtype))

    def primitive(self, eqn: JaxprEqn, operands: list[V]) -> Sequence[V]:
        if eqn.primitive.name == "custom_linear_solve":
            solver, operands = linear_solver(eqn, operands)
            return self.run(solver, *operands)
        return cast(list[V], bind(eqn, operands))


def without_sharding(jaxpr: Jaxpr) -> Jaxpr:
    """Returns the jaxpr with no sharding in its types, and no calls."""
    likes = (jax.ShapeDtypeStruct(v.shape, v.dtype) for v in jaxprs.operand_types(jaxpr))
    return jax.make_jaxpr(functools.partial(Replay[Array]().run, jaxpr))(*likes)

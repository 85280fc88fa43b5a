"""Reads jaxprs, the same way on every supported JAX."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, Self, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import ShapedArray
from jax.extend import core
from jax.interpreters import partial_eval

from jaxseries._jax.types import Atom, Jaxpr, Shaped
from jaxseries._jax.upgrades import without_upgrades

V = TypeVar("V")
# Primitives that only call a jaxpr, and the parameter that holds it.
CALLS = {
    "jit": "jaxpr",
    "remat2": "jaxpr",
    "closed_call": "call_jaxpr",
    "core_call": "call_jaxpr",
    "eval_jaxpr": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
}


def parts(jaxpr: Jaxpr) -> tuple[core.Jaxpr, Sequence[Array]]:
    """Returns the open jaxpr and the constants of an open or a closed one."""
    return getattr(jaxpr, "jaxpr", jaxpr), getattr(jaxpr, "consts", ())


def opened(jaxpr: Jaxpr) -> core.Jaxpr:
    """Returns the open jaxpr, as it would be without JAX's upgrade flags."""
    return without_upgrades(parts(jaxpr)[0])


def sliced(jaxpr: Jaxpr, results: Sequence[bool]) -> tuple[Jaxpr, list[bool]]:
    """Returns the part of a jaxpr that gives these results, and which operands that uses."""
    jaxpr, consts = parts(jaxpr)
    used = partial_eval.dce_jaxpr(jaxpr, results)[1]
    return core.ClosedJaxpr(partial_eval.dce_jaxpr(jaxpr, results, True)[0], consts), used


def callee(eqn: core.JaxprEqn) -> Jaxpr:
    """Returns the jaxpr that one of the `CALLS` calls."""
    return eqn.params[CALLS[eqn.primitive.name]]


def bind(eqn: core.JaxprEqn, operands: Sequence[object]) -> list[Array]:
    """Applies an equation's primitive to other operands."""
    with eqn.ctx.manager:
        out = eqn.primitive.bind(*operands, **eqn.primitive.get_bind_params(eqn.params))
    return list(out) if eqn.primitive.multiple_results else [out]


def replaced(values: Sequence[V], places: Sequence[int], others: Sequence[V]) -> list[V]:
    """Returns the values with others at these places."""
    given = dict(zip(places, others, strict=True))
    return [given.get(i, x) for i, x in enumerate(values)]


def with_operands(
    f: Callable[..., V], operands: Sequence[object], places: Sequence[int]
) -> Callable[..., V]:
    """Returns f as a function of the operands at these places, with the others fixed."""
    return lambda *inputs: f(*replaced(operands, places, inputs))


def own_equations(jaxpr: Jaxpr) -> Sequence[core.JaxprEqn]:
    """Returns the equations that `interpret` meets."""
    return opened(jaxpr).eqns


def equations(jaxpr: Jaxpr) -> Iterator[core.JaxprEqn]:
    """Yields every equation, those of nested jaxprs too."""
    for eqn in own_equations(jaxpr):
        yield from with_nested(eqn)


def with_nested(eqn: core.JaxprEqn) -> Iterator[core.JaxprEqn]:
    """Yields an equation and all those inside it."""
    yield eqn
    for inner in core.jaxprs_in_params(eqn.params):
        yield from equations(inner)


@dataclasses.dataclass(frozen=True)
class Scan(Generic[V]):
    """A scan equation, with its operands split by role."""

    body: Jaxpr
    consts: list[V]
    carry: list[V]
    xs: list[V]
    options: dict[str, Any]  # Keywords for `lax.scan`.

    @classmethod
    def of(cls, eqn: core.JaxprEqn, operands: Sequence[V]) -> "Scan[V]":
        """Splits the operands."""
        params = eqn.params
        if "num_consts" in params:
            consts, carry = params["num_consts"], params["num_carry"]
        else:
            consts, carry, _ = map(len, params["ft_in"].unpack())
        xs, end = list(operands), consts + carry
        options = {key: params[key] for key in ("length", "reverse", "unroll")}
        return cls(params["jaxpr"], xs[:consts], xs[consts:end], xs[end:], options)


@dataclasses.dataclass(frozen=True)
class While(Generic[V]):
    """A while equation, with its operands split by role."""

    test: Jaxpr
    body: Jaxpr
    test_consts: list[V]
    consts: list[V]
    start: list[V]

    @classmethod
    def of(cls, eqn: core.JaxprEqn, operands: Sequence[V]) -> Self:
        """Splits the operands."""
        params, xs = eqn.params, list(operands)
        i, j = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
        return cls(params["cond_jaxpr"], params["body_jaxpr"], xs[:i], xs[i:j], xs[j:])


def vmaps_around(eqn: core.JaxprEqn) -> int:
    """Counts the calls of `vmap` between an equation and the jaxpr that holds it.

    `vmap(scan(f))` and `scan(vmap(f))` give the same equations, but for the names that profilers
    show. JAX offers no other way to tell them apart.
    """
    return str(eqn.source_info.name_stack).count("vmap(")


def types(variables: Sequence[Atom]) -> list[ShapedArray]:
    """Returns the array types of an equation's operands or results."""
    return [cast(ShapedArray, v.aval) for v in variables]


def operand_types(jaxpr: Jaxpr) -> list[ShapedArray]:
    """Returns the array types of a jaxpr's operands."""
    return types(parts(jaxpr)[0].invars)


def result_types(jaxpr: Jaxpr) -> list[ShapedArray]:
    """Returns the array types of a jaxpr's results."""
    return types(parts(jaxpr)[0].outvars)


def dtype(variable: Atom) -> np.dtype:
    """Returns the dtype of an equation's operand or result, if it has one."""
    return getattr(variable.aval, "dtype", np.dtype(bool))


def has_64_bits(jaxpr: Jaxpr, more: Sequence[ShapedArray] = ()) -> bool:
    """Says whether a jaxpr, or any of `more` types, needs `jax_enable_x64`."""
    inner = [v for eqn in equations(jaxpr) for v in (*eqn.invars, *eqn.outvars)]
    dtypes = {str(getattr(a, "dtype", None)) for a in (*more, *types(inner))}
    return not dtypes.isdisjoint(("float64", "complex128", "int64", "uint64"))


def is_inexact(x: object) -> bool:
    """Says whether x has a floating or complex dtype."""
    return hasattr(x, "dtype") and bool(jnp.issubdtype(x.dtype, jnp.inexact))


def is_key(x: object) -> bool:
    """Says whether x is a typed PRNG key."""
    return hasattr(x, "dtype") and bool(jnp.issubdtype(x.dtype, jax.dtypes.prng_key))


def nbytes(aval: Shaped) -> int:
    """Returns the size of an array of this type."""
    return math.prod(aval.shape) * aval.dtype.itemsize


def result_bytes(jaxpr: Jaxpr) -> int:
    """Returns the total size of a jaxpr's distinct results."""
    results = {v for v in parts(jaxpr)[0].outvars if isinstance(v, core.Var)}
    return sum(map(nbytes, types(list(results))))


# A library op is a jit whose name has this prefix, which is how `autograd.graph` knows one.
OP_PREFIX = "jaxseries."

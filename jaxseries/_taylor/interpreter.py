"""The interpreter. A value that depends on z is a `Series`; any other stays a plain array."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax.numpy as jnp
from jax import Array
from jax.extend import core

from jaxseries._core import jaxprs
from jaxseries._numbers.arrays import constant_term, fit
from jaxseries._series import Series

Value: TypeAlias = Any  # A Series or an array.
Rule = Callable[..., Any]  # Gets the equation, then its operands.

RULES: dict[str, Rule] = {}
USER_RULES: dict[core.Primitive, Rule] = {}


def rule(*names: str) -> Callable[[Rule], Rule]:
    """Registers a rule for the primitives with these names."""

    def register(f: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, f))
        return f

    return register


def varies(x: Value) -> bool:
    """Says whether x depends on z."""
    return isinstance(x, Series)


def known(*xs: Value) -> int:
    """Returns the number of known coefficients, given at least one Series."""
    return min(x.known for x in xs if varies(x))


def first(x: Value) -> Array:
    """Returns the value at z = 0."""
    return constant_term(x.coeffs) if varies(x) else x


def coefficients(x: Value, length: int | None = None) -> Array:
    """Returns the stored coefficients, or this many."""
    data = x.coeffs if varies(x) else jnp.asarray(x)[..., None]
    return data if length is None else fit(data, length)


def series(data: Array, n: int) -> Series:
    """Wraps coefficients."""
    return Series.tree_unflatten(n, [data])


def lift(x: Value, n: int) -> Series:
    """Returns x as a Series."""
    return x if varies(x) else series(coefficients(x), n)


def stored(*xs: Value) -> int:
    """Returns the longest stored length."""
    return max(x.nonzero if varies(x) else 1 for x in xs)


@rule("stop_gradient", "floor", "ceil", "round")
def at_zero(eqn: core.JaxprEqn, *xs: Value) -> list[Array]:
    """Applies the primitive to the constant terms alone."""
    return jaxprs.bind(eqn, [first(x) for x in xs])


def _settle(x: Value, aval: Any) -> Value:
    """Gives a result its equation's type, and turns a constant Series into an array."""
    if not varies(x):
        return x
    data = coefficients(x, max(x.nonzero, 1)).astype(aval.dtype)
    data = jnp.broadcast_to(data, (*aval.shape, data.shape[-1]))
    return constant_term(data) if data.shape[-1] == 1 else series(data, x.known)


def handle(eqn: core.JaxprEqn, xs: list[Value]) -> Sequence[Value]:
    """Applies one equation."""
    if not any(map(varies, xs)) or not any(jaxprs.is_inexact(v.aval) for v in eqn.outvars):
        return at_zero(eqn, *xs)
    apply = USER_RULES.get(eqn.primitive) or RULES.get(eqn.primitive.name)
    if apply is None:
        raise NotImplementedError(
            f"taylor: there is no rule for the primitive {eqn.primitive.name!r}. Write the "
            "function with other operations, or add one with "
            "jaxseries.register_taylor_rule(primitive, rule)."
        )
    operands = (
        x if varies(x) else jnp.asarray(x, aval.dtype)
        for x, aval in zip(xs, jaxprs.types(eqn.invars), strict=True)
    )
    out = apply(eqn, *operands)
    out = out if isinstance(out, list | tuple) else [out]
    return [_settle(y, v.aval) for y, v in zip(out, eqn.outvars, strict=True)]


def run(jaxpr: Any, *xs: Value) -> list[Value]:
    """Runs a jaxpr on Series and arrays."""
    return jaxprs.interpret(jaxpr, xs, handle)

"""Reading and re-running jaxprs, the same way on every supported JAX."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend import core
from jax.interpreters import partial_eval

from jaxseries._core.upgrades import classic
from jaxseries._numbers.arrays import zeros_of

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

Handler = Callable[[core.JaxprEqn, list[Any]], Sequence[Any]]


def parts(jaxpr: Any) -> tuple[Any, Sequence[Any]]:
    """Returns the open jaxpr and the constants of an open or a closed one."""
    return getattr(jaxpr, "jaxpr", jaxpr), getattr(jaxpr, "consts", ())


def opened(jaxpr: Any) -> Any:
    """Returns the open jaxpr, in its classic form."""
    return classic(parts(jaxpr)[0])


def sliced(jaxpr: Any, results: Sequence[bool]) -> tuple[Any, list[bool]]:
    """Returns the part of a jaxpr that gives these results, and which operands that uses."""
    jaxpr, consts = parts(jaxpr)
    used = partial_eval.dce_jaxpr(jaxpr, results)[1]
    return core.ClosedJaxpr(partial_eval.dce_jaxpr(jaxpr, results, True)[0], consts), used


def callee(eqn: core.JaxprEqn) -> Any:
    """Returns the jaxpr that one of the `CALLS` calls."""
    return eqn.params[CALLS[eqn.primitive.name]]


def bind(eqn: core.JaxprEqn, operands: Sequence[Any]) -> list[Any]:
    """Applies an equation's primitive to other operands."""
    with eqn.ctx.manager:
        out = eqn.primitive.bind(*operands, **eqn.primitive.get_bind_params(eqn.params))
    return list(out) if eqn.primitive.multiple_results else [out]


def replaced(values: Sequence[Any], places: Sequence[int], others: Sequence[Any]) -> list[Any]:
    """Returns the values with others at these places."""
    given = dict(zip(places, others, strict=True))
    return [given.get(i, x) for i, x in enumerate(values)]


def with_operands(
    f: Callable[..., Any], operands: Sequence[Any], places: Sequence[int]
) -> Callable[..., Any]:
    """Returns f as a function of the operands at these places, with the others fixed."""
    return lambda *inputs: f(*replaced(operands, places, inputs))


def switch(
    eqn: core.JaxprEqn, index: Array, branches: Sequence[Callable[..., Any]], *operands: Any
) -> Any:
    """Applies a `cond` with other branches. One that chooses by platform still does."""
    platforms = eqn.params.get("branches_platforms")
    if not platforms:
        return lax.switch(index, branches, *operands)
    pairs = zip(platforms, branches, strict=True)
    named = {name: branch for names, branch in pairs for name in names or ["default"]}
    return lax.platform_dependent(*operands, **named)


def derivative(eqn: core.JaxprEqn, moving: Sequence[int]) -> Any:
    """Returns the jaxpr of an equation's forward derivative in the operands at these places.

    It gets all the operands and then their tangents, and gives the tangent of each float result.
    """

    def push(operands: list[Array], tangents: list[Array]) -> list[Array]:
        apply = with_operands(lambda *xs: bind(eqn, xs), operands, moving)
        return list(filter(is_inexact, jax.jvp(apply, [operands[i] for i in moving], tangents)[1]))

    likes = types(eqn.invars)
    return jax.make_jaxpr(push)(likes, [likes[i] for i in moving])


def pullback(eqn: core.JaxprEqn, moving: Sequence[int]) -> Any:
    """Is `derivative` in reverse mode, which a `custom_vjp` needs.

    It gets the operands and a cotangent for each float result, and gives those of the operands.
    """

    def pull(operands: list[Array], cotangents: list[Array]) -> Any:
        apply = with_operands(lambda *xs: list(filter(is_inexact, bind(eqn, xs))), operands, moving)
        return jax.vjp(apply, *(operands[i] for i in moving))[1](cotangents)

    return jax.make_jaxpr(pull)(types(eqn.invars), list(filter(is_inexact, types(eqn.outvars))))


def transposed(pull: Any, count: int) -> Any | None:
    """Turns a `pullback` with so many operands into a `derivative`.

    That is None if JAX cannot transpose it, because it is not linear or has a `while_loop`.
    """

    def push(operands: list[Array], tangents: list[Array]) -> Any:
        def back(cotangents: list[Array]) -> list[Array]:
            return interpret(pull, [*operands, *cotangents], bind)

        return jax.linear_transpose(back, list(map(zeros_of, pull.in_avals[count:])))(tangents)[0]

    try:
        return jax.make_jaxpr(push)(list(pull.in_avals[:count]), list(pull.out_avals))
    except (AssertionError, NotImplementedError, TypeError, ValueError):
        return None  # JAX has no test for linearity, and each primitive objects in its own way.


def interpret(
    jaxpr: Any,
    operands: Sequence[Any],
    handle: Handler,
    constant: Callable[[Any], Any] = lambda c: c,
) -> list[Any]:
    """Runs a jaxpr with `handle` in place of each primitive, and `constant` on its constants."""
    jaxpr, consts = parts(jaxpr)
    jaxpr = classic(jaxpr)
    values = dict(zip(jaxpr.constvars, map(constant, consts), strict=True))
    values.update(zip(jaxpr.invars, operands, strict=True))

    def read(atom: Any) -> Any:
        return constant(atom.val) if isinstance(atom, core.Literal) else values[atom]

    for eqn in jaxpr.eqns:
        values.update(zip(eqn.outvars, handle(eqn, [read(a) for a in eqn.invars]), strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def own_equations(jaxpr: Any) -> Sequence[core.JaxprEqn]:
    """Returns the equations that `interpret` meets."""
    return opened(jaxpr).eqns


def equations(jaxpr: Any) -> Iterator[core.JaxprEqn]:
    """Yields every equation, those of nested jaxprs too."""
    for eqn in own_equations(jaxpr):
        yield from with_nested(eqn)


def with_nested(eqn: core.JaxprEqn) -> Iterator[core.JaxprEqn]:
    """Yields an equation and all those inside it."""
    yield eqn
    for inner in core.jaxprs_in_params(eqn.params):
        yield from equations(inner)


class Scan(NamedTuple):
    """A scan equation, with its operands split by role."""

    body: Any
    consts: list[Any]
    carry: list[Any]
    xs: list[Any]
    options: dict[str, Any]  # Keywords for `lax.scan`.

    @classmethod
    def of(cls, eqn: core.JaxprEqn, operands: Sequence[Any]) -> "Scan":
        """Splits the operands."""
        params = eqn.params
        if "num_consts" in params:
            consts, carry = params["num_consts"], params["num_carry"]
        else:
            consts, carry, _ = map(len, params["ft_in"].unpack())
        groups = operands[:consts], operands[consts : consts + carry], operands[consts + carry :]
        options = {key: params[key] for key in ("length", "reverse", "unroll")}
        return cls(params["jaxpr"], list(groups[0]), list(groups[1]), list(groups[2]), options)


def vmaps_around(eqn: core.JaxprEqn) -> int:
    """Counts the calls of `vmap` between an equation and the jaxpr that holds it.

    `vmap(scan(f))` and `scan(vmap(f))` give the same equations, but for the names that profilers
    show. JAX offers no other way to tell them apart.
    """
    return str(eqn.source_info.name_stack).count("vmap(")


def types(variables: Sequence[Any]) -> list[Any]:
    """Returns the array types of an equation's operands or results."""
    return [v.aval for v in variables]


def dtype(variable: Any) -> Any:
    """Returns the dtype of an equation's operand or result, if it has one."""
    return getattr(variable.aval, "dtype", bool)


def has_64_bits(jaxpr: Any, more: Sequence[Any] = ()) -> bool:
    """Says whether a jaxpr, or any of `more` types, needs `jax_enable_x64`."""
    inner = [v for eqn in equations(jaxpr) for v in (*eqn.invars, *eqn.outvars)]
    dtypes = {str(getattr(a, "dtype", None)) for a in (*more, *types(inner))}
    return not dtypes.isdisjoint(("float64", "complex128", "int64", "uint64"))


def is_inexact(x: Any) -> bool:
    """Says whether x has a floating or complex dtype."""
    return hasattr(x, "dtype") and bool(jnp.issubdtype(x.dtype, jnp.inexact))


def is_key(x: Any) -> bool:
    """Says whether x is a typed PRNG key."""
    return hasattr(x, "dtype") and bool(jnp.issubdtype(x.dtype, jax.dtypes.prng_key))


def nbytes(aval: Any) -> int:
    """Returns the size of an array of this type."""
    return math.prod(aval.shape) * aval.dtype.itemsize


def result_bytes(jaxpr: Any) -> int:
    """Returns the total size of a jaxpr's distinct results."""
    results = {v for v in parts(jaxpr)[0].outvars if isinstance(v, core.Var)}
    return sum(nbytes(v.aval) for v in results)

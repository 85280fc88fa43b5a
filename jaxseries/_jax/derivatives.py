"""Traces the derivatives of one equation, by whichever rule JAX has for it."""

from collections.abc import Sequence

import jax
from jax import Array
from jax.extend import core

from jaxseries._jax.batches import zeros_of
from jaxseries._jax.interpreter import interpret
from jaxseries._jax.jaxprs import bind, is_inexact, types, with_operands
from jaxseries._jax.types import Jaxpr, PyTree


def derivative(eqn: core.JaxprEqn, moving: Sequence[int]) -> Jaxpr:
    """Returns the jaxpr of an equation's forward derivative in the operands at these places.

    It gets all the operands and then their tangents, and gives the tangent of each float result.
    """

    def push(operands: list[Array], tangents: list[Array]) -> list[Array]:
        apply = with_operands(lambda *xs: bind(eqn, xs), operands, moving)
        return list(filter(is_inexact, jax.jvp(apply, [operands[i] for i in moving], tangents)[1]))

    likes = types(eqn.invars)
    return jax.make_jaxpr(push)(likes, [likes[i] for i in moving])


def pullback(eqn: core.JaxprEqn, moving: Sequence[int]) -> Jaxpr:
    """Is `derivative` in reverse mode, which a `custom_vjp` needs.

    It gets the operands and a cotangent for each float result, and gives those of the operands.
    """

    def pull(operands: list[Array], cotangents: list[Array]) -> PyTree:
        apply = with_operands(lambda *xs: list(filter(is_inexact, bind(eqn, xs))), operands, moving)
        return jax.vjp(apply, *(operands[i] for i in moving))[1](cotangents)

    return jax.make_jaxpr(pull)(types(eqn.invars), list(filter(is_inexact, types(eqn.outvars))))


def transposed(pull: Jaxpr, count: int) -> Jaxpr | None:
    """Turns a `pullback` with so many operands into a `derivative`.

    That is None if JAX cannot transpose it, because it is not linear or has a `while_loop`.
    """

    def push(operands: list[Array], tangents: list[Array]) -> PyTree:
        def back(cotangents: list[Array]) -> list[Array]:
            return interpret(pull, [*operands, *cotangents], bind)

        return jax.linear_transpose(back, list(map(zeros_of, pull.in_avals[count:])))(tangents)[0]

    try:
        return jax.make_jaxpr(push)(list(pull.in_avals[:count]), list(pull.out_avals))
    except (AssertionError, NotImplementedError, TypeError, ValueError):
        return None  # JAX has no test for linearity, and each primitive objects in its own way.

"""Functions with a `custom_jvp`.

Expanding the body is quickest. But a body that only approximates the value, as JAX's special
functions do, has wrong high derivatives. Then the rule is integrated instead: y' = jvp(x, x').
"""

import contextlib
import operator
from collections.abc import Sequence
from typing import Any

import jax
from jax import Array
from jax.extend.core import ClosedJaxpr, JaxprEqn
from jax.interpreters import partial_eval

from jaxseries._core import jaxprs
from jaxseries._numbers.scan import scan
from jaxseries._ops.linear import derivative, integral
from jaxseries._taylor.interpreter import (
    Value,
    at_zero,
    coefficients,
    first,
    handle,
    known,
    lift,
    rule,
    run,
    series,
    varies,
)

_APPROXIMATIONS = {"polynomial", "polyval", "bitcast_convert_type", "while"}


# Rules may call other such functions, and those the first again, at a cost that doubles each time.
_DEEPEST = 4


def _is_approximate(body: Any) -> bool:
    return any(
        (eqn.params["name"] if eqn.primitive.name == "jit" else eqn.primitive.name)
        in _APPROXIMATIONS
        for eqn in jaxprs.equations(body)
    )


@rule("custom_jvp_call")
def _custom_jvp(eqn: JaxprEqn, *xs: Value, depth: int = 0) -> list[Value]:
    if not _is_approximate(jaxprs.callee(eqn)):
        with contextlib.suppress(NotImplementedError):  # The rule may need only known primitives.
            return run(jaxprs.callee(eqn), *xs)
    if depth == _DEEPEST:
        raise NotImplementedError(
            f"taylor: {jaxprs.callee(eqn).debug_info.func_src_info} has a custom_jvp that keeps "
            f"calling others. Ask for at most {_DEEPEST + 1} coefficients, or use other operations."
        )
    return _integrate_rule(eqn, *xs, depth=depth)


def _cut(x: Value, n: int) -> Value:
    """Returns n coefficients of x."""
    if not varies(x) or min(x.nonzero, n) <= 1:
        return first(x)
    return series(x.coeffs[..., :n], n)


@rule("call_hi_primitive")
def _integrate_rule(eqn: JaxprEqn, *xs: Value, depth: int = 0) -> list[Value]:
    n, heads = known(*xs), at_zero(eqn, *xs)
    moving = [i for i, x in enumerate(xs) if varies(x)]
    floats = [j for j, y in enumerate(heads) if jaxprs.is_inexact(y)]

    def push(operands: list[Array], tangents: list[Array]) -> list[Array]:
        apply = jaxprs.with_operands(lambda *xs: jaxprs.bind(eqn, xs), operands, moving)
        out = jax.jvp(apply, [operands[i] for i in moving], tangents)[1]
        return [out[j] for j in floats]

    jaxpr, consts = jaxprs.parts(
        jax.make_jaxpr(push)(list(map(first, xs)), [first(xs[i]) for i in moving])
    )
    jaxpr = partial_eval.dce_jaxpr_consts(jaxpr, [True] * len(floats), True)[0]
    operands = [_cut(x, n - 1) for x in xs]
    slopes = [_cut(derivative(xs[i]), n - 1) for i in moving]
    needs_itself = False

    def is_this_call(other: JaxprEqn, args: list[Value]) -> bool:
        return (
            other.primitive.name == eqn.primitive.name == "custom_jvp_call"
            and len(args) == len(operands)
            and all(map(operator.is_, args, operands))
            and str(jaxprs.callee(other)) == str(jaxprs.callee(eqn))
        )

    def improve(ys: list[Value]) -> list[Value]:
        """One step of Picard's iteration, which gets one more coefficient right."""

        def visit(other: JaxprEqn, args: list[Value]) -> Sequence[Value]:
            nonlocal needs_itself
            if is_this_call(other, args):
                needs_itself = True
                return [_cut(y, n - 1) for y in ys]
            if other.primitive.name == "custom_jvp_call" and any(map(varies, args)):
                return _custom_jvp(other, *args, depth=depth + 1)
            if other.primitive.name == "jit":
                return jaxprs.interpret(jaxprs.callee(other), args, visit)
            return handle(other, args)

        out = list(heads)
        rates = jaxprs.interpret(ClosedJaxpr(jaxpr, consts), [*operands, *slopes], visit)
        for j, rate in zip(floats, rates, strict=True):
            out[j] = series(coefficients(integral(lift(rate, n - 1), heads[j]), n), n)
        return out

    ys = improve(heads)
    return (
        scan(lambda ys, _: (improve(ys), None), ys, length=max(n - 2, 0))[0] if needs_itself else ys
    )

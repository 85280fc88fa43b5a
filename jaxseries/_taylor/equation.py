"""What the solvers do around their work: read the start, trace and check f, and compile."""

import dataclasses
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import ClosedJaxpr

from jaxseries._core import checks, jaxprs, read
from jaxseries._core.op import OP_PREFIX
from jaxseries._core.truncated import data_of, is_wide
from jaxseries._core.widely import widely
from jaxseries._numbers import wide
from jaxseries._numbers.arrays import fit, vary_alike, zeros_of
from jaxseries._taylor.interpreter import run
from jaxseries._taylor.values import (
    EXPANSION,
    SPARE,
    Expansion,
    Value,
    each_term,
    expanding,
    is_operand,
    series,
    setting,
    varies,
)

# For each trace of an f that JAX still holds, the compiled solvers. A second call compiles nothing.
_COMPILED: weakref.WeakKeyDictionary[Any, dict[Any, Any]] = weakref.WeakKeyDictionary()


@dataclasses.dataclass(frozen=True)
class Equation:
    """The open jaxpr of f, whose operands are the unknowns and then the variable."""

    jaxpr: Any

    @property
    def unknowns(self) -> list[Any]:
        """Their types."""
        return jaxprs.types(self.jaxpr.invars[:-1])

    def of_unknowns(self, data: Any, n: int) -> Callable[[list[Value]], list[Value]]:
        """Returns f, given what it closes over and the coefficients of the variable."""
        consts, variable = data

        def typed(y: Value, like: Any) -> Value:
            cast = functools.partial(jnp.asarray, dtype=like.dtype)
            return each_term(cast, y) if varies(y) else cast(y)

        def f(xs: list[Value]) -> list[Value]:
            ys = run(ClosedJaxpr(self.jaxpr, consts), *xs, series(variable, n + SPARE))
            return list(map(typed, ys, self.unknowns))

        return f


def _trace(name: str, f: Any, key: str, start: Any, likes: Sequence[Any], variable: Any) -> Any:
    """Returns f's jaxpr, if its results are like the unknowns."""
    structure: Any
    (entries, structure), leaves = jax.tree.flatten_with_path(start, is_operand), list(likes)
    jaxpr, shapes = jax.make_jaxpr(f, return_shape=True)(structure.unflatten(leaves), variable)
    found: Any = jax.tree.structure(shapes)
    if found != structure:
        if found == jax.tree.structure(start):  # A list stands for an array.

            def stacked(*args: Any) -> Any:
                return structure.unflatten(map(jnp.asarray, structure.flatten_up_to(f(*args))))

            return _trace(name, stacked, key, structure.unflatten(leaves), likes, variable)
        raise TypeError(
            f"{name}: f returns the pytree structure {found}, but {key} has "
            f"{structure}. Return one like {key}; jnp.stack makes an array of several values."
        )
    for (path, _), like, result in zip(entries, likes, jaxpr.out_avals, strict=True):
        if result.shape != like.shape:
            where = jax.tree_util.keystr(path)
            raise ValueError(
                f"{name}: f returns the shape {result.shape} for {key}{where}, which has the shape "
                f"{like.shape}. Return one value for each unknown, or use jax.vmap for a batch."
            )
    return jaxpr


def _compiled(name: str, solver: Any, jaxpr: Any, n: int) -> Callable[..., list[Array]]:
    source = weakref.ref(jaxpr)

    def op(consts: Any, variable: Array, starts: Sequence[Array]) -> list[Array]:
        with expanding("auto"):
            # A copy, since the rule of a derivative holds it, and the original holds f's values.
            copy = ClosedJaxpr(jaxprs.parts(source())[0], list(map(jax.typeof, consts)))
            f = Equation(jaxprs.parts(copy)[0])
            return [fit(y, n) for y in solver(f, (consts, variable), starts, max(n, 3))]

    op.__name__ = op.__qualname__ = OP_PREFIX + name
    forced = jax.disable_jit(False)(jax.jit(op))
    return _COMPILED.setdefault(jaxpr, {}).setdefault((name, n), forced)


@jax.numpy_dtype_promotion("standard")
def _read(name: str, key: str, leaves: Sequence[Any], at: Any) -> list[Any]:
    """Returns the coefficients of the variable and the starts. Bare numbers follow the arrays."""
    values = [data_of(x) if varies(x) else read.numbers(name, key, x) for x in leaves]
    real = jnp.finfo(checks.common_dtype(values)).dtype

    def typed(x: Any) -> Array:
        own = jaxprs.is_inexact(x) and not getattr(x, "weak_type", False)
        return jnp.asarray(x, jnp.result_type(x) if own else checks.common_dtype([real.type(0), x]))

    at = jnp.asarray(at, checks.common_dtype([checks.working_dtype(real).type(0), at]))
    starts = (v if varies(x) else typed(v)[..., None] for x, v in zip(leaves, values, strict=True))
    return [jnp.stack([at, jnp.ones_like(at)], -1), *starts]


def _fitted(
    trace: Callable[..., Any], at: Array, heads: Sequence[Array]
) -> tuple[Any, list[Array]]:
    """Traces f until the unknowns have the types that it gives them: wider, complex or sharded."""
    with setting(EXPANSION, Expansion("auto")):
        jaxpr = trace(heads, at)
    with jax.numpy_dtype_promotion("standard"):
        dtypes = map(jnp.result_type, heads, jaxpr.out_avals)
        types = (v.update(dtype=d) for v, d in zip(jaxpr.out_avals, dtypes, strict=True))
        wider = list(map(jnp.add, heads, map(zeros_of, types)))
    given = [at, *heads]
    new = vary_alike(at, *wider, *jaxprs.parts(jaxpr)[1])[: len(given)]
    same = list(map(jax.typeof, new)) == list(map(jax.typeof, given))
    return (jaxpr, given) if same else _fitted(trace, new[0], new[1:])


def _like(x: Array, head: Array) -> Array:
    """Gives coefficients the type of a constant term."""
    x = fit(x, max(x.shape[-1], 1)).astype(head.dtype)
    return x - zeros_of(head)[..., None]  # Unlike a sum, this keeps the sign of a zero.


def _narrowed(y: Array, start: Array) -> Array:
    """Returns to half precision, unless f has made the result wider."""
    return y.astype(start.dtype) if y.dtype == checks.working_dtype(start.dtype) else y


def solve(name: str, solver: Any, f: Any, key: str, start: Any, at: Any, n: int) -> Any:
    """Applies `solver(equation, data, starts, n)`, where the variable is `at` + z."""
    n, (leaves, structure) = checks.length(name, "n", n), jax.tree.flatten(start, is_operand)
    if not leaves or any(varies(x) and not x.known for x in leaves):
        raise ValueError(f"{name}: got {key}={start!r}, with no unknown. Pass one or more.")
    operands = _read(name, key, leaves, at)
    given = [fit(wide.mantissa(x), 1)[..., 0] for x in operands]
    at, *heads = (x.astype(checks.working_dtype(x.dtype)) for x in given)
    jaxpr, likes = _fitted(functools.partial(_trace, name, f, key, start), at, heads)

    def plain(*xs: Array) -> list[Array]:
        variable, *starts = map(_like, xs, likes)
        ys = _compiled(name, solver, jaxpr, n)(list(jaxprs.parts(jaxpr)[1]), variable, starts)
        return list(map(_narrowed, ys, given[1:]))

    ys = widely(plain, operands) if any(map(is_wide, leaves)) else plain(*operands)
    ys = [series(y, n) for y in ys] if any(map(varies, leaves)) else ys
    return jax.tree.unflatten(structure, ys)

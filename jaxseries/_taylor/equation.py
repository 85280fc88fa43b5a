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
from jaxseries._core.trees import is_number_list
from jaxseries._core.truncated import data_of, is_wide
from jaxseries._core.widely import widely
from jaxseries._numbers import wide
from jaxseries._numbers.arrays import fit
from jaxseries._series import Series
from jaxseries._taylor.interpreter import run
from jaxseries._taylor.values import (
    EXPANSION,
    SPARE,
    Expansion,
    Value,
    each_term,
    expanding,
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


def _is_leaf(x: Any) -> bool:
    return isinstance(x, Series) or is_number_list(x)


def _trace(name: str, f: Any, key: str, start: Any, likes: Sequence[Any], variable: Any) -> Any:
    """Returns f's jaxpr, if its results are like the unknowns."""
    structure: Any
    (entries, structure), leaves = jax.tree.flatten_with_path(start, _is_leaf), list(likes)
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
            f = Equation(jaxprs.parts(source())[0])
            return [fit(y, n) for y in solver(f, (consts, variable), starts, max(n, 3))]

    op.__name__ = op.__qualname__ = OP_PREFIX + name
    forced = jax.disable_jit(False)(jax.jit(op))
    return _COMPILED.setdefault(jaxpr, {}).setdefault((name, n), forced)


def solve(name: str, solver: Any, f: Any, key: str, start: Any, at: Any, n: int) -> Any:
    """Applies `solver(equation, data, starts, n)`, where the variable is `at` + z."""
    n, (leaves, structure) = checks.length(name, "n", n), jax.tree.flatten(start, _is_leaf)
    if not leaves:
        raise ValueError(
            f"{name}: got {key}={start!r}, with no unknown. Pass an array or a pytree."
        )
    values = [data_of(x) if varies(x) else read.numbers(name, key, x) for x in leaves]
    with jax.numpy_dtype_promotion("standard"):
        real = jnp.finfo(checks.common_dtype(values)).dtype
        kinds = [jnp.result_type(wide.mantissa(x)) for x in values]
        typed = [jaxprs.is_inexact(x) and not getattr(x, "weak_type", False) for x in values]
        dtypes = [
            kind if own else jnp.result_type(real, 1j if kind.kind == "c" else 1.0)
            for kind, own in zip(kinds, typed, strict=True)
        ]
        at = jnp.asarray(at, checks.common_dtype([jnp.zeros((), checks.working_dtype(real)), at]))
    shapes = [x.shape if varies(x) else jnp.shape(v) for x, v in zip(leaves, values, strict=True)]
    while True:  # f may make the unknowns complex, or wider.
        likes = list(map(jax.ShapeDtypeStruct, shapes, map(checks.working_dtype, dtypes)))
        with setting(EXPANSION, Expansion("auto")):
            jaxpr = _trace(name, f, key, start, likes, at)
        with jax.numpy_dtype_promotion("standard"):
            wider = list(map(jnp.result_type, likes, jaxpr.out_avals))
        if wider == [like.dtype for like in likes]:
            break
        dtypes = wider

    def plain(variable: Array, *starts: Array) -> list[Array]:
        starts = tuple(
            fit(x, max(x.shape[-1], 1)).astype(d) for x, d in zip(starts, wider, strict=True)
        )
        ys = _compiled(name, solver, jaxpr, n)(list(jaxprs.parts(jaxpr)[1]), variable, starts)
        return [y.astype(dtype) for y, dtype in zip(ys, dtypes, strict=True)]

    starts = [
        v if varies(x) else jnp.asarray(v, dtype)[..., None]
        for x, v, dtype in zip(leaves, values, wider, strict=True)
    ]
    operands = [jnp.stack([at, jnp.ones_like(at)], -1), *starts]
    ys = widely(plain, operands) if any(map(is_wide, leaves)) else plain(*operands)
    return jax.tree.unflatten(
        structure, [series(y, n) for y in ys] if any(map(varies, leaves)) else ys
    )

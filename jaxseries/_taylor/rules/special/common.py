"""What the meanings of functions share: laying out operands, and using tables."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import ShapedArray

from jaxseries._jax import jaxprs
from jaxseries._numbers.arrays import select, with_constant
from jaxseries._taylor.algebra import Algebra, Rule, rule
from jaxseries._taylor.reading.outline import Step
from jaxseries._taylor.reading.recognition import Public
from jaxseries._taylor.values import Value, each_term, first, known, varies, with_head


def _laid_out(x: Value, places: tuple[int | None, ...], result: ShapedArray, rank: int) -> Value:
    """Gives an operand the result's first axes, then any of its own, and at least float32."""
    own = [a for a, place in enumerate(places) if place is None]
    targets = [rank + own.index(a) if p is None else p for a, p in enumerate(places)]
    sharding = None if own or not any(result.sharding.spec) else result.sharding

    def move(v: Array) -> Array:
        shape = *result.shape[:rank], *(v.shape[a] for a in own)
        v = lax.transpose(v, np.argsort(targets).tolist())
        v = v.astype(jnp.promote_types(result.dtype, np.float32))
        return lax.broadcast_in_dim(v, shape, sorted(targets), out_sharding=sharding)

    return each_term(move, x) if varies(x) else move(x)


@rule("function", any_form=True)
def _(algebra: Algebra, step: Step, *xs: Value) -> Value:
    """Applies the meaning of a function that was recognized."""
    assert step.match is not None
    f, static, _, places = step.match
    result = jaxprs.types(step.eqn.outvars)[0]
    shape = result.shape
    rank = len(shape) - f.axes[1]
    operands = (_laid_out(x, p, result, rank) for x, p in zip(xs, places, strict=True))
    if f.stacks:
        (axis,) = set(range(len(shape))) - set(places[0])
        return f.meaning(
            algebra, lax.broadcasted_iota(np.int32, shape, axis), shape[axis], *operands
        )
    return f.meaning(algebra, functools.partial(f.public, *static), *static, *operands)


def primitive(*names: str) -> Callable[[Rule], Rule]:
    """Registers a meaning for primitives, as `means` does for functions."""

    def register(meaning: Rule) -> Rule:
        @rule(*names, any_form=True)
        def _(algebra: Algebra, step: Step, *xs: Value) -> Value:
            result = jaxprs.types(step.eqn.outvars)[0]
            rank = result.ndim
            operands = (
                _laid_out(x, tuple(range(rank - first(x).ndim, rank)), result, rank) for x in xs
            )
            return meaning(algebra, lambda *xs: step.bind(*xs)[0], *operands)

        return meaning

    return register


def valued(algebra: Algebra, f: Public, y: Value, *xs: Value) -> Value:
    """Returns y with JAX's own value for a constant term, and all NaN where that is NaN."""
    head = f(*map(first, xs))
    return algebra.spoil(with_head(y, head), jnp.isnan(head)) if varies(y) else head


def only_the_last(name: str, *parameters: Value) -> None:
    """Refuses parameters that depend on z."""
    if any(map(varies, parameters)):
        raise NotImplementedError(
            f"taylor: {name} has a series only in its last argument, but another depends on z. "
            "Close over the others: jax.grad can still differentiate in them where JAX can."
        )


def tabled(
    algebra: Algebra, head: Array, table: Array, x: Value, unit: Array | None = None
) -> Value:
    """Is `substitute` with this constant term, and all NaN where that is NaN."""
    return algebra.substitute(
        select(jnp.isnan(head)[..., None], np.nan, with_constant(table, head)), x, unit
    )


def inverse(algebra: Algebra, head: Array, rate: Callable[[Array], Array], x: Value) -> Value:
    """Returns the y with this constant term and y' = rate(y) x'."""

    def improve(algebra: Algebra, ys: list[Value]) -> list[Value]:
        return [algebra.antiderivative(head, algebra.expand(rate, *ys), x)]

    return algebra.fixed_point(improve, [head], known(x))[0]

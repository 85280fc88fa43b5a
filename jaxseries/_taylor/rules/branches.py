"""Rules that choose between values. They take the branch that holds near z = 0.

Two sides touch if the first coefficient that differs has even degree: then one is the larger on
both sides of 0. At a real kink, the constant terms decide alone.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from jaxseries._core import jaxprs
from jaxseries._numbers.arrays import finite_part, indices, select
from jaxseries._numbers.scan import scan
from jaxseries._series import Series
from jaxseries._taylor import outline
from jaxseries._taylor.arithmetic import choose, sub
from jaxseries._taylor.interpreter import at_zero, expand, rule
from jaxseries._taylor.outline import Step
from jaxseries._taylor.recognition import means
from jaxseries._taylor.rules.linear import affine
from jaxseries._taylor.values import (
    EXPANSION,
    Value,
    decided,
    each_term,
    first,
    leading,
    series,
    stored,
    terms_of,
    varies,
)


def _touch(a: Value, b: Value) -> Array:
    """Returns a number with the sign of a - b where they touch, and 0 where they cross."""
    if stored(a, b) <= 2 or jnp.iscomplexobj(first(a)):
        return jnp.zeros((), np.float32)
    return leading(sub(a, b), even=True)


@rule("lt", "le", "gt", "ge", any_form=True)
def _(step: Step, a: Value, b: Value) -> Array:
    (plain,) = at_zero(step, a, b)
    if stored(a, b) <= 2:
        return plain
    touch = _touch(a, b)
    touching = (first(a) == first(b)) & (touch != 0)
    return jnp.where(touching, touch > 0 if step.name.startswith("g") else touch < 0, plain)


@rule("eq", "ne", any_form=True)
def _(step: Step, a: Value, b: Value) -> Array:
    """Series that differ are equal at z = 0 at most. So a guard for that one point is passed by."""
    if a is b or any(np.isinf(outline.literal(v) or 0) for v in step.invars):
        return at_zero(step, a, b)[0]
    EXPANSION.get().may_jump = True
    gap = sub(a, b)
    same = (leading(gap) == 0) & ~jnp.isnan(terms_of(gap, 2)[1])  # NaN there means no series.
    equal = (first(a) == first(b)) & (same | jnp.isinf(first(a)))
    return equal if step.name == "eq" else ~equal


# At a kink the first operand counts as the larger, abs(x) is x, and sign(x) is 1. Then a smooth
# function that is written with them, as softplus is, gets its right series there too.
@rule("max", "min", any_form=True)
def _(step: Step, a: Value, b: Value) -> Value:
    a, b, sign = (a, b, 1) if step.name == "max" else (b, a, -1)

    def wins(a: Value, b: Value) -> Array:
        ahead = (at_zero(step, a, b)[0] == first(a)) | jnp.isnan(first(a))
        if stored(a, b) > 2:
            ahead &= (first(a) != first(b)) | (sign * _touch(a, b) >= 0)
        return ahead

    return choose(decided(wins, a, b), a, b)


@rule("clamp", any_form=True)
def _(step: Step, low: Value, x: Value, high: Value) -> Value:
    def clamp(low: Array, x: Array, high: Array) -> Array:
        x = jnp.where(x < low, low, x)
        return jnp.where(x > high, high, x)

    return expand(clamp, low, x, high)


def _modulus(real: Value, imag: Value) -> Value:
    """Returns the root of the sum of two squares, which are scaled to stay in range."""

    def root(x: Array, y: Array) -> Array:
        sizes = abs(lax.stop_gradient(x)), abs(lax.stop_gradient(y))
        size, swap = jnp.maximum(*sizes), sizes[0] < sizes[1]
        usual = (size > 0) & jnp.isfinite(size)
        size = select(usual, size, 1)
        large, small = abs(select(swap, y, x)) / size, jnp.square(select(swap, x, y) / size)
        whole = jnp.sqrt(jnp.square(large) + small)
        # The root alone would lose the small one's share of the high coefficients.
        return select(usual, large + small / select(usual, whole + large, 1), whole) * size

    return expand(root, real, imag)


means(jnp, "hypot", arity=2, cancels=True, exact=True)(lambda f, x, y: _modulus(x, y))


@means(jax.nn, "squareplus", arity=2, exact=True)
def _(f: Any, x: Value, b: Value) -> Value:
    def squareplus(x: Array, b: Array) -> Array:
        left = lax.stop_gradient(x) < 0
        return select(left, 0, x) + b / (2 * (jnp.hypot(x, jnp.sqrt(b)) + select(left, -x, x)))

    return expand(squareplus, x, b)


def _is_negative(x: Value) -> Array:
    return (first(x) < 0) | ((first(x) == 0) & (_touch(x, jnp.zeros((), first(x).dtype)) < 0))


@rule("abs", any_form=True)
def _absolute(step: Step, x: Value) -> Value:
    """Returns |x| for real z."""
    if jnp.iscomplexobj(first(x)):
        return _modulus(each_term(jnp.real, x), each_term(jnp.imag, x))
    return choose(decided(_is_negative, x), each_term(lax.neg, x), x)


@rule("sign", any_form=True)
def _(step: Step, x: Value) -> Value:
    if jnp.iscomplexobj(first(x)):
        return expand(lambda x: x / abs(x), x)
    EXPANSION.get().may_jump = True
    crosses, below = decided(lambda x: ((first(x) == 0) & (leading(x) != 0), _is_negative(x)), x)
    return select(crosses, select(below, -1, 1).astype(first(x).dtype), at_zero(step, x)[0])


def _winners(x: Series, axes: tuple[int, ...], sign: int) -> Array:
    """Returns x's constant terms, with the worst value for those that tie but lose nearby."""
    data = sign * lax.stop_gradient(x.stored)
    sides = tuple(a + 1 for a in axes)

    def narrow(best: Array, item: tuple[Array, Array]) -> tuple[Array, None]:
        term, flip = item
        terms = select(best, jnp.stack([term, flip * term]), -np.inf)
        return best & (terms == terms.max(sides, keepdims=True, initial=-np.inf)), None

    head = data[..., 0]
    tied = head == head.max(axes, keepdims=True, initial=-np.inf)
    flips = np.resize(np.array([-1, 1], x.dtype), x.nonzero - 1)
    tails = jnp.moveaxis(finite_part(data[..., 1:]), -1, 0)
    both = scan(narrow, jnp.stack([tied, tied]), (tails, flips))[0].all(0)
    return sign * select(tied & ~both & both.any(axes, keepdims=True), -np.inf, head)


def _ranks(x: Series, axis: int) -> Array:
    """Returns keys that order x along an axis as it is near z = 0. They tie only at kinks."""
    data = jnp.moveaxis(lax.stop_gradient(x.stored), axis, -2)

    def gaps(order: Array) -> tuple[Array, Array]:
        """Says which neighbours differ at z = 0, and how the others touch."""
        rows = jnp.take_along_axis(data, order[..., None], -2)
        low, high = rows[..., :-1, :], rows[..., 1:, :]
        apart = low[..., 0] != high[..., 0]
        return apart, select(apart, 0, leading(series(high - low, x.known), even=True))

    def swap(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        order, touch, parity = state
        pairs = (touch < 0) & (indices(touch) % 2 == parity)
        left, right = (jnp.pad(pairs, [(0, 0)] * (pairs.ndim - 1) + [p]) for p in ((0, 1), (1, 0)))
        order = select(left, jnp.roll(order, -1, -1), select(right, jnp.roll(order, 1, -1), order))
        return order, gaps(order)[1], 1 - parity

    order = jnp.argsort(data[..., 0], -1, dtype=np.int32)
    apart, touch = gaps(order)
    order, touch, _ = lax.while_loop(lambda s: (s[1] < 0).any(), swap, (order, touch, jnp.int32(0)))
    steps = jnp.pad(apart | (touch != 0), [(0, 0)] * (apart.ndim - 1) + [(1, 0)])
    ranks = steps.cumsum(-1, np.int32).astype(x.dtype)
    return jnp.moveaxis(jnp.take_along_axis(ranks, jnp.argsort(order), -1), -1, axis)


def _may_touch(x: Value) -> bool:
    """Half precision is left out, as it could not hold the ranks."""
    return stored(x) > 2 and x.dtype in (np.float32, np.float64) and 0 not in x.shape


@rule("reduce_max", "reduce_min", "argmax", "argmin")
def _(step: Step, x: Series) -> list[Value]:
    axes, sign = tuple(step.params["axes"]), 1 if "max" in step.name else -1
    return affine(step, x, keys=[_winners(x, axes, sign)] if _may_touch(x) else ())


@rule("top_k", "cummax", "cummin")
def _(step: Step, x: Series) -> list[Value]:
    axis = step.params.get("axis", x.ndim - 1)
    return affine(step, x, keys=[_ranks(x, axis)] if _may_touch(x) else ())


@rule("sort")
def _(step: Step, *xs: Value) -> list[Value]:
    axis, count = step.params["dimension"], step.params["num_keys"]
    if not any(map(_may_touch, xs[:count])):
        return affine(step, *xs)
    keys = [_ranks(x, axis) if _may_touch(x) else first(x) for x in xs[:count]]
    places = lax.broadcasted_iota(np.int32, keys[0].shape, axis)
    take = functools.partial(
        jnp.take_along_axis, indices=lax.sort((*keys, places), axis, num_keys=count)[-1], axis=axis
    )
    return [each_term(take, x) if varies(x) else take(x) for x in xs]


@rule("reduce", any_form=True)
def _(step: Step, *xs: Value) -> list[Value]:
    """Applies the reducer to halves."""
    axes, count = step.params["dimensions"], len(xs) // 2
    shape = jaxprs.types(step.eqn.outvars)[0].shape
    join = jax.vmap(jaxpr_as_fun(ClosedJaxpr(*jaxprs.parts(step.params["jaxpr"]))))

    def reduce(*xs: Array) -> list[Array]:
        rows = [
            jnp.moveaxis(x, axes, range(len(axes))).reshape(-1, math.prod(shape))
            for x in xs[:count]
        ]
        rows = [
            jnp.concatenate([jnp.full((1, x.shape[1]), start), x])
            for x, start in zip(rows, xs[count:], strict=True)
        ]
        while half := len(rows[0]) // 2:
            joined = jax.vmap(join)(*(x[i : 2 * half : 2] for i in (0, 1) for x in rows))
            rows = [jnp.concatenate([y, x[2 * half :]]) for x, y in zip(rows, joined, strict=True)]
        return [x.reshape(shape) for x in rows]

    return expand(reduce, *xs)

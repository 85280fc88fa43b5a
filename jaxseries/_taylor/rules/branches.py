"""Rules that choose entry by entry. Each takes the branch that holds for small z > 0."""

import operator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._jax import jaxprs
from jaxseries._kernels.functions.zeros import ENDLESS
from jaxseries._numbers.arrays import indices, select
from jaxseries._taylor.algebra import Algebra, at_zero, rule
from jaxseries._taylor.comparison import difference, is_undetermined, leading
from jaxseries._taylor.precautions.runs import Marks
from jaxseries._taylor.reading import outline
from jaxseries._taylor.reading.outline import Step
from jaxseries._taylor.reading.recognition import Public, means
from jaxseries._taylor.rules.linear import affine
from jaxseries._taylor.values import Value, coefficients, each_term, first, varies, with_head


@rule("eq", "ne", "lt", "le", "gt", "ge", any_form=True)
def _(algebra: Algebra, step: Step, a: Value, b: Value) -> Array:
    if a is b or any(np.isinf(outline.literal(v) or 0) for v in step.invars):
        return at_zero(step, a, b)[0]  # It is `isnan` or `isinf`, which each run answers alone.
    gap = difference(algebra, a, b)
    answer = getattr(operator, step.name)(gap, 0)
    if step.name in ("eq", "ne"):  # What has no series is not equal to one that has.
        return answer
    return algebra.runs.in_doubt(is_undetermined(algebra, gap, a, b), answer)


@rule("is_finite", any_form=True)
def _(algebra: Algebra, step: Step, x: Value) -> list[Array]:
    return at_zero(step, x)


@rule("signbit", any_form=True)
def _(algebra: Algebra, step: Step, x: Value) -> Array:
    """Only a constant has a signed zero."""
    return algebra.expand(lambda x: (x < 0) | ((x == 0) & jnp.signbit(lax.stop_gradient(x))), x)


@rule("max", "min", any_form=True)
def _(algebra: Algebra, step: Step, a: Value, b: Value) -> Value:
    def first_wins(algebra: Algebra, a: Value, b: Value) -> Array:
        gap = difference(algebra, a, b) if step.name == "max" else difference(algebra, b, a)
        # If a NaN hides the order, the result is the operand that has it.
        wins = select(jnp.isnan(gap), _has_nan_first(a, b), gap >= 0)
        if algebra.runs.keep_track_of(Marks.SIDES):  # Either operand's rounding may count.
            wins = algebra.runs.in_doubt(gap == 0, wins)
        return lax.optimization_barrier(wins)  # Or XLA computes it again for each coefficient.

    return algebra.choose(algebra.decide(first_wins, a, b), a, b)


def _has_nan_first(a: Value, b: Value) -> Array:
    """Says whether a has a NaN no later than b has, given that one of them has."""
    if not (varies(a) and varies(b)):
        return ~jnp.isnan(b) if varies(a) else jnp.isnan(a)

    def count(x: Value) -> Array:
        data = coefficients(x)
        return select(jnp.isnan(data), indices(data), ENDLESS).min(-1)

    return count(a) <= count(b)


@rule("clamp", any_form=True)
def _(algebra: Algebra, step: Step, low: Value, x: Value, high: Value) -> Value:
    return algebra.expand(lambda low, x, high: jnp.minimum(jnp.maximum(x, low), high), low, x, high)


def _modulus(algebra: Algebra, real: Value, imag: Value) -> Value:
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

    return algebra.expand(root, real, imag)


means(jnp, "hypot", arity=2, cancels=True, exact=True)(
    lambda algebra, f, x, y: _modulus(algebra, x, y)
)


@means(jax.nn, "squareplus", arity=2, exact=True)
def _(algebra: Algebra, f: Public, x: Value, b: Value) -> Value:
    def squareplus(x: Array, b: Array) -> Array:
        left = lax.stop_gradient(x) < 0
        return select(left, 0, x) + b / (2 * (jnp.hypot(x, jnp.sqrt(b)) + select(left, -x, x)))

    return algebra.expand(squareplus, x, b)


@rule("abs", any_form=True)
def _(algebra: Algebra, step: Step, x: Value) -> Value:
    """Returns |x| for real z."""
    if jnp.iscomplexobj(first(x)):
        return _modulus(algebra, each_term(jnp.real, x), each_term(jnp.imag, x))
    return algebra.choose(
        algebra.decide(lambda algebra, x: leading(algebra, x) < 0, x), each_term(lax.neg, x), x
    )


def _side(algebra: Algebra, x: Value, edge: Array) -> Array:
    """Returns 1 where x is above the edge, -1 below it, 0 on it, and NaN if that is not known."""

    def code(algebra: Algebra, x: Value, edge: Array) -> Array:
        gap = difference(algebra, x, edge)
        return select(jnp.isnan(gap), 2, jnp.sign(gap)).astype(np.int8)

    side = algebra.decide(code, x, edge).astype(edge.dtype)
    return select(side == 2, np.nan, side)


@rule("sign", any_form=True)
def _(algebra: Algebra, step: Step, x: Value) -> Value:
    if jnp.iscomplexobj(first(x)):
        return algebra.expand(lambda x: select(x == 0, 0, x / abs(select(x == 0, 1, x))), x)
    return _side(algebra, x, jnp.zeros((), first(x).dtype))


def off_the_edge(algebra: Algebra, x: Value, offset: float = 0) -> Array:
    """Returns a number on x's side of the nearest edge. The edges are integers plus the offset."""
    head = algebra.runs.of_first_run(lax.stop_gradient(first(x)))
    edge = jnp.round(head - offset) + offset
    has_fractions = abs(head) < 0.25 / jnp.finfo(head.dtype).eps
    return select(has_fractions, edge + _side(algebra, x, edge) / 4, head)


@rule("floor", "ceil", "round", any_form=True)
def _(algebra: Algebra, step: Step, x: Value) -> list[Array]:
    return step.bind(off_the_edge(algebra, x, 0.5 if step.name == "round" else 0))


@rule("convert_element_type", any_form=True)
def _(algebra: Algebra, step: Step, x: Value) -> Value:
    result = jaxprs.dtype(step.eqn.outvars[0])
    if jnp.issubdtype(result, jnp.inexact):
        return each_term(step.bind, x)
    if result == np.bool_:
        return leading(algebra, x) != 0
    return step.bind(off_the_edge(algebra, each_term(jnp.real, x)))


@rule("rem", any_form=True)
def _(algebra: Algebra, step: Step, a: Value, b: Value) -> Value:
    """Takes the remainder at z = 0. If that leaves its range at once, it wraps around."""

    def wrapped(rest: Array, a: Array, b: Array) -> Array:
        sign = jnp.sign(lax.stop_gradient(a))  # Beside a = 0, the remainder is a.
        rest = select(sign * rest < 0, rest + sign * abs(b), rest)
        return select(abs(rest) >= abs(b), rest - sign * abs(b), rest)

    # Both runs must subtract the same multiple.
    shared = (with_head(x, algebra.runs.of_first_run(first(x))) for x in (a, b))
    return algebra.expand(wrapped, *affine(algebra, step, *shared), a, b)

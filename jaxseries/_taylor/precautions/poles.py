"""What a step gives at a zero of its operand: a pole, or a root whose zeros cancel."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxseries._core.unknown import depending_on
from jaxseries._jax import jaxprs
from jaxseries._jax.casts import with_casts
from jaxseries._numbers.arrays import select
from jaxseries._ops import products, quotients
from jaxseries._series import Series
from jaxseries._taylor.algebra import Algebra
from jaxseries._taylor.comparison import leading
from jaxseries._taylor.nesting import expanding
from jaxseries._taylor.precautions.runs import Marks
from jaxseries._taylor.reading.outline import Step
from jaxseries._taylor.values import Value, first, varies, with_coefficients, with_head

# The steps that are infinite at a zero, and which operand has it.
_POLES = {"div": 1, "integer_pow": 0, "log": 0, "pow": 0, "rsqrt": 0, "triangular_solve": 0}


def marked(algebra: Algebra, step: Step, xs: Sequence[Value], y: Value) -> Value:
    """Makes a pole at z = 0 finite in the second run of `noise`, as it is for z > 0.

    f may test for inf or NaN, and so hide the pole. The two runs then disagree, and the result is
    NaN. A quotient also gets the sign of its infinity from z > 0.
    """
    place = _POLES.get(step.name)
    if place is None or not algebra.runs.keep_track_of(Marks.POLES):
        return y
    if not varies(xs[place]) or step.params.get("y", -1) >= 0:
        return y
    x, head = xs[place], first(y)
    if step.name == "triangular_solve":
        pole = ~jnp.isfinite(head) & jnp.isfinite(first(x)).all((-2, -1), keepdims=True)
        return algebra.runs.in_second_run(pole, 1, y)

    def signs(algebra: Algebra, x: Value, above: Value) -> tuple[Array, Array]:
        """Says whether x moves, and whether the infinity is negative."""
        lead = leading(algebra, x)
        odd = step.name == "div" or step.params.get("y", 0) % 2 == 1
        return lead != 0, odd & ((lead.real < 0) != (leading(algebra, above).real < 0))

    moves, negative = algebra.decide(signs, x, xs[0] if step.name == "div" else jnp.ones_like(head))
    pole = jnp.isinf(head) & (first(x) == 0) & moves
    if step.name != "log" and not jnp.iscomplexobj(head):
        y = with_head(y, select(pole, select(negative, -np.inf, np.inf).astype(head.dtype), head))
    return algebra.runs.in_second_run(pole, 1, y)


def doubted(algebra: Algebra, xs: Sequence[Value], y: Value) -> Value:
    """Makes a result NaN in the second run of `noise`, if the runs disagree on a condition."""
    if (
        not algebra.is_whole
        or not algebra.runs.keep_track_of(Marks.POLES)
        or not jaxprs.is_inexact(first(y))
    ):
        return y
    for x in xs:
        is_condition = not varies(x) and getattr(x, "dtype", None) == np.bool_
        if is_condition and jnp.shape(x) in ((), first(y).shape):
            y = algebra.runs.in_second_run(
                x != algebra.runs.of_first_run(jnp.asarray(x)), np.nan, y
            )
    return y


def root(algebra: Algebra, power: Callable[[Algebra, Value], Value], x: Value, p: float) -> Value:
    """Returns `power(algebra, x)`: x^p with its zeros cancelled. Its derivative lets them move.

    The op's own derivative holds the zeros where they are. But those of |a + z| move with a.
    """
    if not algebra.is_whole:
        return power(algebra, x)
    # JAX may call the rule later, when any traced value that it closes over would be gone.
    algebra, n = algebra.bare(), x.known

    @jax.custom_jvp
    def raised(x: Value) -> Value:
        with expanding(algebra):
            return power(algebra, x)

    @raised.defjvp
    @with_casts
    def _(xs: Sequence[Value], ts: Sequence[Value]) -> tuple[Value, Value]:
        y = raised(*xs)
        with expanding(algebra):
            data = _root_tangent(
                algebra,
                algebra.as_series(y, n),
                algebra.as_series(xs[0], n),
                algebra.as_series(ts[0], n),
                p,
            )
        return y, with_coefficients(y, data)

    return raised(x)


def _root_tangent(algebra: Algebra, y: Series, x: Series, change: Series, p: float) -> Array:
    """Returns p x^(p-1) change. Below p = 1 that power has a pole, which the change must cancel."""
    method = algebra.method
    lower = root(algebra, lambda algebra, x: algebra.power(x, p - 1), x, p - 1) if p > 1 else y

    def scaled(v: Series) -> Array:
        product = products.mul(algebra.as_series(lower, x.known), v, method=method)
        if p > 1:
            return p * product.stored
        # What v moves in the product may lie beyond its known terms, which then all stand still.
        return p * depending_on(quotients.div(product, x, method=method).stored, v.stored)

    return jax.jvp(scaled, (x,), (change,))[1]

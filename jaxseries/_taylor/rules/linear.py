"""Rules for the linear and multilinear primitives."""

import functools
import math
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._jax import jaxprs
from jaxseries._jax.scan import scan
from jaxseries._numbers.arrays import select
from jaxseries._taylor.algebra import Algebra, at_zero, rule
from jaxseries._taylor.reading.outline import Step
from jaxseries._taylor.values import (
    Value,
    each_term,
    first,
    varies,
)

# Linear in their one operand.
_LINEAR = """
    broadcast_in_dim conj copy cumsum device_put fft imag name neg pvary
    real reduce_precision reduce_sum reduce_window_sum reshape reshard rev sharding_constraint slice
    split squeeze stage tile transpose unstack
""".split()  # noqa: SIM905
# Affine in their float operands.
_AFFINE = """
    complex concatenate dynamic_slice dynamic_update_slice gather optimization_barrier pad scatter
    scatter-add scatter-sub select_n series_guard series_guard_derivative series_ldexp
    series_nan_backward series_pade_imbalance series_shift stack tap
""".split()  # noqa: SIM905
# A product of matrices is thin if its terms take at most so many times the memory of its operands.
_THIN = 4


@rule(*_LINEAR, any_form=True)
def _(algebra: Algebra, step: Step, *xs: Value) -> list[Value]:
    return each_term(step.bind, xs[0]) if len(xs) == 1 else affine(algebra, step, *xs)


@rule("unchanged", any_form=True)
def _(algebra: Algebra, step: Step, x: Value) -> Value:
    """The step is a choice whose outcome is certain, such as the modulus of a square."""
    return x


@rule("stop_gradient", any_form=True)
def _(algebra: Algebra, step: Step, x: Value) -> Value:
    """Only a solver's equation gets here. Anywhere else, this gives the constant term."""
    return x


@rule(*_AFFINE, any_form=True)
def affine(
    algebra: Algebra, step: Step, *xs: Value, keys: Mapping[int, Array] | None = None
) -> list[Value]:
    """The primitive's own derivative maps every coefficient but the first.

    Where it chooses among entries, `keys` stand in for the operands at some places, and say which.
    """
    moving = [i for i, x in enumerate(xs) if varies(x)]
    points, heads = [(keys or {}).get(i, first(x)) for i, x in enumerate(xs)], at_zero(step, *xs)
    floats = [j for j, y in enumerate(heads) if jaxprs.is_inexact(y)]
    apply = jaxprs.with_operands(step.bind, points, moving)

    def push(*tangents: Array) -> list[Array]:
        ys = jax.jvp(apply, [points[i] for i in moving], list(tangents))[1]
        return [ys[j] for j in floats]

    if keys:  # The constant terms must come from the same entries, for their derivatives.
        (chosen,) = push(*(first(xs[i]) for i in moving))
        fixed = lax.stop_gradient(chosen)
        heads = [lax.stop_gradient(heads[0]) + select(jnp.isfinite(fixed), chosen - fixed, 0)]
    ys = algebra.linear(push, [heads[j] for j in floats], *(xs[i] for i in moving))
    given = dict(zip(floats, ys, strict=True))
    return [given.get(j, y) for j, y in enumerate(heads)]


def _matrices(step: Step, side: int, x: Array) -> Array:
    """Lays an operand of a `dot_general` out as a stack of matrices."""
    inner, batch = (axes[side] for axes in step.params["dimension_numbers"])
    own = [i for i in range(x.ndim) if i not in (*inner, *batch)]
    groups = (own, inner)[:: -1 if side else 1]
    data = x.astype(jaxprs.dtype(step.eqn.outvars[0])).transpose(*batch, *groups[0], *groups[1])
    sizes = (math.prod(x.shape[i] for i in group) for group in groups)
    return data.reshape(*data.shape[: len(batch)], *sizes)


def _is_thin(step: Step, a: Value, b: Value) -> bool:
    """Says whether a `dot_general` has about as many terms as its operands have entries."""
    inner = math.prod(first(a).shape[i] for i in step.params["dimension_numbers"][0][0])
    sizes = jaxprs.types(step.eqn.outvars)[0].size * inner, first(a).size + first(b).size
    return not any(map(jax.export.is_symbolic_dim, sizes)) and sizes[0] <= _THIN * sizes[1]


@rule("dot_general", "conv_general_dilated", "series_product", "series_contraction", any_form=True)
@rule("multivariate_product", any_form=True)
def _(algebra: Algebra, step: Step, a: Value, b: Value) -> Value:
    def times(x: Array, y: Array) -> Array:
        return step.bind(x, y)[0]

    if not varies(a):
        return each_term(lambda y: times(a, y), b)
    if not varies(b):
        return each_term(lambda x: times(x, b), a)
    if step.name == "dot_general" and algebra.prefers_matmul(a, b, _is_thin(step, a, b)):
        a, b = (each_term(functools.partial(_matrices, step, i), x) for i, x in enumerate((a, b)))
        shape = jaxprs.types(step.eqn.outvars)[0].shape
        return each_term(lambda v: v.reshape(shape), algebra.matmul(a, b))
    return algebra.bilinear(times, a, b)


@rule("scatter-mul")
def _(algebra: Algebra, step: Step, x: Value, where: Array, factors: Value) -> Value:
    """Sorts the factors by their places, and multiplies each run of them by doubling."""
    head, size = first(x), first(factors).size

    def spread(values: Array) -> Array:
        zeros, p = jnp.zeros(head.shape, np.int32), step.params
        return lax.scatter_add(zeros, where, values, p["dimension_numbers"], mode=p["mode"])

    numbers = jnp.arange(1, head.size + 1, dtype=np.int32).reshape(head.shape)
    like = jax.ShapeDtypeStruct(first(factors).shape, np.int32)
    places = jax.linear_transpose(spread, like)(numbers)[0].ravel() - 1  # Or -1, if it is dropped.
    order = jnp.argsort(places)
    places, i = places[order], jnp.arange(size, dtype=np.int32)
    last = select((places >= 0) & (places != jnp.append(places[1:], -1)), places, head.size)

    def double(run: Array, lag: Array) -> tuple[Array, None]:
        return run * select((i >= lag) & (places[i - lag] == places), run[i - lag], 1), None

    def multiply(x: Array, factors: Array) -> Array:
        lags = 1 << np.arange(max(size - 1, 0).bit_length(), dtype=np.int32)
        runs = scan(double, factors.ravel()[order], lags)[0]
        return x * jnp.ones(x.size, x.dtype).at[last].set(runs, mode="drop").reshape(x.shape)

    return algebra.expand(multiply, x, factors) if size else x

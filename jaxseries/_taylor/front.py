"""The public functions of Taylor mode."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive

from jaxseries._core import checks, read
from jaxseries._core.truncated import data_of, is_wide
from jaxseries._jax.batches import batched_like
from jaxseries._jax.casts import with_casts
from jaxseries._jax.debugging import as_one_step
from jaxseries._jax.trees import is_number_list
from jaxseries._jax.types import PyTree
from jaxseries._multivariate import call
from jaxseries._multivariate.series import MultiSeries, wrapped
from jaxseries._numbers.arrays import fit
from jaxseries._ops import linear
from jaxseries._series import Series
from jaxseries._taylor import expansion, nesting
from jaxseries._taylor.algebra import USER_RULES, on_series
from jaxseries._taylor.algebras.whole import WholeSeries
from jaxseries._taylor.solvers.equation import forget_solvers
from jaxseries._taylor.values import (
    Terms,
    Value,
    first,
    is_operand,
    series,
    varies,
)
from jaxseries._wide.primitive import widely


def _traced(
    f: Callable[..., PyTree], xs: list[Value], n: int, method: str
) -> tuple[expansion.Job, PyTree]:
    """Returns the job of expanding `f(xs)` to n degrees, and the structure of its result."""
    outer = nesting.outer()
    algebra = WholeSeries(method, length=n, wide_one=outer.wide_one if outer else None)
    with nesting.tracing(nesting.Outer(n, algebra.wide_one)):
        jaxpr, shapes = jax.make_jaxpr(f, return_shape=True)(list(map(first, xs)))
    return expansion.Job(jaxpr, algebra, outer), jax.tree.structure(shapes)


@with_casts
def _expand(f: Callable[..., PyTree], xs: list[Value], n: int, method: str, exact: bool) -> PyTree:
    """Returns n coefficients of each leaf of `f(xs)`, as Series. `exact` xs are polynomials."""
    job, structure = _traced(f, xs, n, method)
    expand = expansion.of_polynomials if exact else expansion.of_series
    return jax.tree.unflatten(
        structure, [Series(y, n) for y in as_one_step(lambda: expand(job, xs))]
    )


@with_casts
def _in_several_variables(f: Callable[..., PyTree], xs: list[PyTree], method: str) -> PyTree:
    """Returns each leaf of `f(xs)` as a `MultiSeries`."""
    if not all(isinstance(x, MultiSeries) for x in xs):
        raise TypeError(
            "taylor: got a Series or an array beside a MultiSeries. Pass only MultiSeries, and let "
            "f close over any constants."
        )
    monomials = call.operands("taylor", {f"operand {i}": x for i, x in enumerate(xs)}).monomials
    xs = [linear.low(x, monomials.order + 1) if x.order > monomials.order else x for x in xs]
    job, structure = _traced(f, xs, monomials.order + 1, method)
    ys = as_one_step(lambda: expansion.of_multi_series(job, xs))
    return jax.tree.unflatten(structure, [wrapped(y, monomials) for y in ys])


def _arrays(tree: PyTree) -> PyTree:
    return jax.tree.map(Series.to_array, tree, is_leaf=varies)


def taylor(f: Callable[..., PyTree], *xs: PyTree, method: str = "auto") -> PyTree:
    """Returns the series of `f(*xs)`, for an ordinary JAX function f.

    It is the series that f has for small z > 0, which decides every comparison and branch. In
    several variables, the result is NaN where a choice depends on the direction, as at a kink.

    Args:
      f: gets arrays shaped like `x[..., 0]`. It may close over traced values.
      *xs: series, or pytrees of them. If one is a `MultiSeries`, all must be.
      method: "auto", "fft" or "direct".

    Returns:
      f's pytree, with a last axis on each leaf that is as long as the shortest operand. The
      leaves are `Series` or `MultiSeries` if any operand is.

    Examples:
      >>> js.taylor(lambda x, y: jnp.sin(x) * y, js.Series.variable(4), [1, 1, 0, 0])
      z + z^2 - 0.166667 z^3 + O(z^4)
    """
    leaves, structure = jax.tree.flatten(xs, is_leaf=is_operand)
    if not leaves:
        raise ValueError("taylor: got no series. Pass at least one after f.")
    method = checks.method("taylor", method)

    def of_leaves(xs: list[Array]) -> PyTree:
        return f(*jax.tree.unflatten(structure, xs))

    if any(isinstance(x, MultiSeries) for x in leaves):
        return _in_several_variables(of_leaves, leaves, method)
    operands = [
        x if varies(x) else Series(read.coefficients("taylor", "an operand", x)) for x in leaves
    ]
    n = min(x.known for x in operands)

    def plain(*data: Array) -> PyTree:
        given = [series(fit(v, max(v.shape[-1], 1)), n) for v in data]
        return _expand(of_leaves, given, n, method, False)

    def widened(one: Array, *data: Array) -> PyTree:
        # As if nested: a wide step is costly too.
        with nesting.tracing(nesting.Outer(wide_one=one)):
            return plain(*data)

    if any(map(is_wide, operands)):
        return widely(widened, [np.ones((), np.float32), *map(data_of, operands)])
    out = plain(*(x.stored for x in operands))
    return out if any(map(varies, leaves)) else _arrays(out)


@with_casts
def taylor_coefficients(
    f: Callable[[PyTree], PyTree], x0: PyTree, n: int, *, method: str = "auto"
) -> PyTree:
    """Returns n coefficients of f(x0 + z), on a new last axis of each leaf of f's result.

    x0 is an array or a pytree of them, and z is added to every entry.

    Examples:
      >>> print(js.taylor_coefficients(lambda x: 1 / (1 - x), 0.5, 4))
      [ 2.  4.  8. 16.]
    """
    name = "taylor_coefficients"
    n, method = checks.length(name, "n", n), checks.method(name, method)
    leaves, structure = jax.tree.flatten(x0, is_leaf=is_number_list)
    points = [read.numbers(name, "x0", x) for x in leaves]
    points = [jnp.asarray(x, checks.common_dtype([x])) for x in points]
    lines = [Terms((x, batched_like(jnp.ones_like(x), lax.stop_gradient(x))), n) for x in points]
    return _arrays(_expand(lambda xs: f(jax.tree.unflatten(structure, xs)), lines, n, method, True))


def register_taylor_rule(primitive: Primitive, rule: Callable[..., Value]) -> None:
    """Teaches `taylor` a primitive, or replaces its rule. Call it before any jit traces that.

    Args:
      primitive: such as `jax.lax.lgamma_p`.
      rule: called as `rule(*operands, **params)`. An operand that depends on z is a `Series`
        or a `MultiSeries`, whose batch shape is the operand's shape; the others are arrays. It
        returns a series or an array, or a list of them for a primitive with several results.

    Examples:
      >>> twice_p = jax.extend.core.Primitive("twice")
      >>> _ = twice_p.def_abstract_eval(lambda x: x)
      >>> js.register_taylor_rule(twice_p, lambda x: 2 * x)
      >>> print(js.taylor_coefficients(twice_p.bind, 1.0, 3))
      [2. 2. 0.]
    """
    if not isinstance(primitive, Primitive):
        raise TypeError(
            f"register_taylor_rule: got {primitive!r}. Pass a primitive, such as jax.lax.lgamma_p."
        )
    USER_RULES[primitive] = on_series(lambda algebra, step, *xs: rule(*xs, **step.params))
    forget_solvers()

"""The series of a function that a differential or an implicit equation defines."""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._core import read
from jaxseries._jax import jaxprs
from jaxseries._jax.batches import zeros_of
from jaxseries._jax.casts import with_casts
from jaxseries._jax.guard import guard
from jaxseries._jax.types import PyTree
from jaxseries._multivariate.series import MultiSeries
from jaxseries._numbers.arrays import select
from jaxseries._series import Series
from jaxseries._taylor.algebra import Algebra
from jaxseries._taylor.algebras.streams import record
from jaxseries._taylor.front import taylor
from jaxseries._taylor.precautions import noise
from jaxseries._taylor.solvers import newton, online, singular
from jaxseries._taylor.solvers.equation import Data, Equation, for_equations, solve
from jaxseries._taylor.values import Terms, first, is_operand

_NO_SERIES = (
    "jaxseries.{}: f has no power series at the start. It has a pole or a branch point there, or "
    "a 0/0 or a root of 0 that does not lead to one solution."
)
_NOT_CONSTANT = "jaxseries.ode: a Series in x0 has more than a constant term."


@with_casts
def ode(f: Callable[[PyTree, Array], PyTree], x0: PyTree, n: int, *, t0: PyTree = 0) -> PyTree:
    """Returns n coefficients in z of x(t0 + z), where x' = f(x, t) and x(t0) = x0.

    Args:
      f: any function that `taylor` can expand. It returns a pytree with the shapes of x0.
      x0: an array or a pytree of them. A constant `Series` gives `Series` results, and a wide one
        wide results. With a `MultiSeries`, each leaf of the result is one too: the flow as a series
        in the start, with the powers of time as its last batch axis.
      n: the length of a new last axis on each leaf.
      t0: the time of the start.

    Examples:
      >>> print(js.ode(lambda x, t: x**2 + t, 1.0, 4).round(4))
      [1.     1.     1.5    1.3333]
    """
    leaves, structure = jax.tree.flatten(x0, is_operand)
    t0 = read.numbers("ode", "t0", t0)
    places = [i for i, x in enumerate(leaves) if isinstance(x, MultiSeries)]
    if not places:
        return solve("ode", _ode, f, "x0", x0, t0, n)
    if any(isinstance(x, Series) for x in leaves):
        raise TypeError("ode: got a Series beside a MultiSeries in x0. Pass constants as arrays.")

    def flow(*starts: Array) -> PyTree:
        start = jax.tree.unflatten(structure, jaxprs.replaced(leaves, places, starts))
        return solve("ode", _regular_ode, f, "x0", start, t0, n)

    return taylor(flow, *(leaves[i] for i in places))


@with_casts
def root(f: Callable[[PyTree, Array], PyTree], y0: PyTree, n: int) -> PyTree:
    """Returns n coefficients of the series y with f(y, z) = 0.

    They are NaN if the Jacobian of f in y is singular at z = 0, or the guess does not converge.

    Args:
      f: any function that `taylor` can expand. It returns a pytree with the shapes of y0.
      y0: a guess of y(0), which Newton's iteration refines: an array or a pytree of them. A
        `Series` stands for its constant term and gives `Series` results, wide ones if it is wide.
      n: the length of a new last axis on each leaf.

    Examples:
      >>> print(js.root(lambda y, z: y - 1 - z * y**2, 1.0, 6))  # Catalan's numbers
      [ 1.  1.  2.  5. 14. 42.]
    """
    if any(isinstance(y, MultiSeries) for y in jax.tree.leaves(y0, is_operand)):
        raise TypeError(
            "root: got a MultiSeries in y0, which is only a guess. For a root as a series in some "
            "parameters, call js.taylor on a function that finds it from them."
        )
    return solve("root", _root, f, "y0", y0, 0.0, n)


def _checked(name: str, ys: Sequence[Array]) -> list[Array]:
    """A singularity shows by the third coefficient. Later ones may only have overflowed."""
    lost = (jnp.isfinite(y[..., :1]) & ~jnp.isfinite(y[..., :3]) for y in ys)
    return [guard(y, flags, _NO_SERIES.format(name)) for y, flags in zip(ys, lost, strict=True)]


def _ode(f: Equation, data: Data, starts: Sequence[Array], n: int, removable: bool) -> list[Array]:
    def attempt(algebra: Algebra, args: PyTree, answers: PyTree) -> PyTree:
        data, heads = args
        program = record(algebra, f.of_unknowns(data, n), heads, n, answers)
        return program, *online.integrated(program, heads, n)

    def usual(args: PyTree) -> list[Array]:
        return online.settled("ode", attempt, args, n, f.needs)

    def at_a_singularity(args: PyTree, _: PyTree) -> list[Array]:
        return singular.solve(f, args[0], args[1], n, is_ode=True)

    args = data, [x[..., 0] for x in starts]
    removable &= f.vectors.size <= singular.MOST_UNKNOWNS
    ys = singular.where_needed(usual, at_a_singularity, args) if removable else usual(args)
    for i, x in enumerate(starts):
        if x.shape[-1] > 1:
            moving = (x[..., 1:] != 0).any(-1, keepdims=True)
            ys[i] = guard(select(moving, np.nan, ys[i]), moving, _NOT_CONSTANT)
    return _checked("ode", ys)


def _regular_ode(f: Equation, data: Data, starts: Sequence[Array], n: int, _: bool) -> list[Array]:
    """Expects no 0/0 at the start, since no zeros cancel in several variables."""
    return _ode(f, data, starts, n, removable=False)


def _root(f: Equation, data: Data, starts: Sequence[Array], n: int, removable: bool) -> list[Array]:
    vectors = f.vectors

    def correct(inverted: Array, residuals: list[Array]) -> list[Array]:
        return vectors.split(-newton.apply(inverted, vectors.joined(residuals)))

    def attempt(algebra: Algebra, args: PyTree, answers: PyTree) -> PyTree:
        (data, y), k = args, jnp.int32(1)
        heads = vectors.split(
            first(noise.disturbed(algebra, Terms((y,), 1)))
        )  # It has been rounded too.
        program = record(algebra, f.of_unknowns(data, n), heads, n, answers)
        carry, sums = jax.tree.map(zeros_of, (program.carry, program.sums))

        def linear(y: Array) -> Array:
            out = program.step(program.consts, k, carry, sums, vectors.split(y)).out
            return vectors.joined(out[0])

        inverted = newton.inverse(newton.jacobian(linear, jnp.zeros_like(y))[1])
        # The branch that holds near z = 0 may not be the one that has this root.
        miss = newton.apply(inverted, vectors.joined(program.heads))
        inverted = select(newton.is_small(miss, y, vectors.eps)[..., None], inverted, np.nan)
        return program, *online.implicit(program, heads, n, correct, inverted)

    def at_zero(data: Data, y: Array) -> Array:
        return vectors.joined(
            record(for_equations(n), f.of_unknowns(data, 3), vectors.split(y), 3).heads
        )

    def usual(args: PyTree) -> list[Array]:
        data, guess = args
        y = newton.refine(functools.partial(at_zero, data), guess, vectors.eps)
        return online.settled("root", attempt, (data, y), n, f.needs)

    def at_a_singularity(args: PyTree, failed: Sequence[Array]) -> list[Array]:
        """Newton's iteration has stopped at once, or has come close to the singularity.

        If it got lost in the noise around that, the best place to look is 0.
        """
        data, guess = args
        y = vectors.joined([v[..., 0] for v in failed])
        stopped = ~(abs(at_zero(*lax.stop_gradient(args))) > 0)
        y = select(jnp.isfinite(y), y, select(stopped, guess, 0))
        y = select(newton.is_small(y[..., None], guess[..., None], vectors.eps)[..., 0], 0, y)
        return singular.solve(f, data, vectors.split(y), n, is_ode=False)

    args = data, vectors.joined([x[..., 0] for x in starts])
    removable &= vectors.size <= singular.MOST_UNKNOWNS
    ys = singular.where_needed(usual, at_a_singularity, args) if removable else usual(args)
    return _checked("root", ys)

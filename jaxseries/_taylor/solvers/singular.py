"""Solves an equation whose f has a 0/0, or a root of 0, at the start.

A stream cannot cancel zeros, since that takes coefficients which are not there yet. Here the
coefficients so far are read as a polynomial, and f of that is expanded whole, with its zeros
cancelled. Newton's iteration then finds the next coefficient. f may depend on it too, as y'/t does.
That takes an expansion for each coefficient, so it runs only where `online` has failed.

The coefficients are real vectors, as `Vectors` lays them out, with the degree on the first axis.
"""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental import checkify

from jaxseries._jax import jaxprs, tangents
from jaxseries._jax.batches import anywhere, vary_alike
from jaxseries._jax.scan import scan
from jaxseries._jax.tangents import Tangent
from jaxseries._jax.types import PyTree
from jaxseries._numbers.arrays import count_nans, finite_part, fit, select
from jaxseries._taylor.nesting import expanding
from jaxseries._taylor.precautions import noise
from jaxseries._taylor.precautions.runs import ONE_RUN, Runs, twice
from jaxseries._taylor.solvers import newton
from jaxseries._taylor.solvers.equation import Data, Equation, for_equations, has_failed
from jaxseries._taylor.values import coefficients, series

# Each coefficient takes a dense Jacobian, so there is a limit to the size of a vector.
MOST_UNKNOWNS = 64
_NEWTON_STEPS = 20
_LEAST_TERMS = 6


def _degrees(y: Array) -> Array:
    return lax.broadcasted_iota(np.int32, y.shape, 0)


def _padded(y: Array, length: int) -> Array:
    return jnp.pad(y, [(0, length - len(y))] + [(0, 0)] * (y.ndim - 1))


def _size(v: Array) -> Array:
    return abs(v).max(-1, keepdims=True)


class _Residual:
    """The series that must vanish. Its coefficient k determines that of the unknown."""

    def __init__(self, f: Equation, data: Data, n: int, is_ode: bool):
        self._f, self._data, self._n, self._is_ode = f, data, n, is_ode
        # Zeros that cancel may be those of a tail that starts at degree n.
        self._length = 2 * (n + 1 + f.needs.spare)

    def _rates(self, y: Array, runs: Runs) -> list[Array]:
        xs = jax.vmap(self._f.vectors.split, out_axes=-1)(y)
        f = self._f.of_unknowns(self._data, self._length)
        ys = f(for_equations(self._n, runs), [series(x, self._length) for x in xs])
        return [coefficients(v, self._n) for v in ys]

    def __call__(self, y: Array, measured: bool = False) -> Array:
        """Reads y as a polynomial. If `measured`, the result is NaN where it is noise."""
        with expanding(for_equations(self._n)):
            if measured:
                needs, name = self._f.needs, "ode" if self._is_ode else "root"
                both = twice(functools.partial(self._rates, y), marks=needs.marks)
                rates = [noise.checked(name, v, self._n, needs.unstable) for v in both]
            else:
                rates = self._rates(y, ONE_RUN)
        values = jax.vmap(self._f.vectors.joined, -1)(rates)
        if not self._is_ode:
            return values
        own = y[1 : self._n]
        misses = own - values[:-1] / (_degrees(own) + 1).astype(y.dtype)
        return jnp.concatenate([jnp.zeros_like(y[:1]), misses])


def _next_coefficient(residual: _Residual, y: Array, k: Array, eps: float) -> Array:
    """Returns y with coefficient k, which is 0 so far."""
    size = y.shape[-1]
    directions = np.vstack([np.zeros(size), np.eye(size)]).astype(y.dtype)

    def miss(term: Array) -> Array:
        """A bare 0/0 is NaN while its unknown is still all zeros. Then a next term helps."""

        def with_next(following: Array) -> Array:
            trial = select(_degrees(y) == k, term, select(_degrees(y) == k + 1, following, y))
            return residual(trial)[k]

        plain, helped = jax.vmap(with_next)(jnp.array([0, 1], y.dtype))
        return select(jnp.isfinite(plain), plain, helped)

    def advance(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        term, _, count = state
        scale = jnp.maximum(_size(term), _size(y[k - 1]))
        h = eps**0.25 * select(scale > 0, scale, 1)
        # A trial may well be outside f's domain, so what `checkify` finds in it is dropped.
        trials = jax.vmap(lambda direction: miss(term + h * direction))
        misses = checkify.checkify(trials)(directions)[1]
        slopes = jnp.moveaxis((misses[1:] - misses[0]) / h, 0, -1)
        # A step in one unknown may leave f's domain. In an `ode`, f is then taken to ignore it.
        slopes = select(jnp.isfinite(slopes), slopes, np.eye(size, dtype=y.dtype))
        step = newton.apply(newton.inverse(slopes), misses[0])
        return term - step, (_size(step) > eps**0.75 * _size(term)).any(), count + 1

    going = jnp.isfinite(y[0]).any()
    start = jnp.zeros_like(y[0]), going, jnp.int32(0)
    term = lax.while_loop(lambda s: anywhere(s[1]) & (s[2] < _NEWTON_STEPS), advance, start)[0]
    return select(_degrees(y) == k, term, y)


def _filled_in(residual: _Residual, y: Array, eps: float) -> Array:
    """Fills in all but the constant term of y, and stops early if all rows have failed."""

    def going(state: tuple[Array, Array]) -> Array:
        y, k = state
        return anywhere(jnp.isfinite(y[k - 1]).all(-1)) & (k < len(y))

    def advance(state: tuple[Array, Array]) -> tuple[Array, Array]:
        return _next_coefficient(residual, *state, eps), state[1] + 1

    return lax.while_loop(going, advance, (y, jnp.int32(1)))[0]


def _is_unsolved(residual: _Residual, y: Array, eps: float) -> Array:
    """Marks the coefficients from the first that is NaN, or all if the equation does not hold.

    It must hold whatever follows y. If it does not, as for x' = sqrt(x), there are other solutions.
    """
    longer = _padded(y, len(y) + len(y) % 2 + 1)
    longer = select(_degrees(longer) == len(longer) - 1, 1, longer)  # An even power, for a root.
    misses = _size(residual(longer, measured=True))
    sizes = lax.cummax(_size(finite_part(jnp.concatenate([y[1:], y[-1:]]))), 0)
    allowed = eps**0.5 * jnp.maximum(sizes, _size(y[:1]))
    false = (misses > allowed).any(0) & (_degrees(misses) > 0)
    return (false | ~(misses <= allowed) | ~jnp.isfinite(_size(y))).cumsum(0) > 0


def _substituted(linear: Callable[[Array], Array], rhs: Array) -> Array:
    """Solves a linear system in which each coefficient depends on itself and on earlier ones."""

    def step(y: Array, k: Array) -> tuple[Array, None]:
        def alone(term: Array) -> Array:
            return linear(select(_degrees(y) == k, term, 0))[k]

        block = newton.jacobian(alone, jnp.zeros_like(rhs[0]))[1]
        term = newton.apply(newton.inverse(block), rhs[k] - linear(y)[k])
        return select(_degrees(y) == k, term, y), None

    return scan(step, jnp.zeros_like(rhs), jnp.arange(len(rhs), dtype=np.int32))[0]


def solve(f: Equation, data: Data, heads: Sequence[Array], n: int, is_ode: bool) -> list[Array]:
    """Returns n coefficients of the solution with these constant terms, or NaN."""
    length, eps = max(n, _LEAST_TERMS), f.vectors.eps
    residual, head = _Residual(f, data, length, is_ode), f.vectors.joined(heads)
    start = _padded(head[None], length)

    def equations(y: Array) -> Array:
        """An `ode` fixes the constant terms by its start."""
        return residual(y) + select(_degrees(y) == 0, y - start, 0) if is_ode else residual(y)

    y = lax.custom_root(equations, start, lambda _, y: _filled_in(residual, y, eps), _substituted)
    unsolved = lax.stop_gradient(_is_unsolved(residual, lax.stop_gradient(y), eps))
    y = y * select(unsolved, np.nan, 1).astype(y.dtype)
    return [fit(v, n) for v in jax.vmap(f.vectors.split, out_axes=-1)(y)]


def where_needed(
    usual: Callable[..., list[Array]], singular: Callable[..., list[Array]], operands: PyTree
) -> list[Array]:
    """Returns `usual(operands)` or, if that has failed, `singular(operands, its results)`.

    The derivative of the one that is not taken may be NaN, so it is kept from the operands.
    """
    args, structure = jax.tree.flatten(operands)

    def repaired(failed: Array, ys: list[Array], args: Sequence[Array]) -> list[Array]:
        def repair() -> list[Array]:
            found = singular(jax.tree.unflatten(structure, args), lax.stop_gradient(ys))
            better = failed & (count_nans(found) < count_nans(ys))
            return [select(better, *pair) for pair in zip(found, ys, strict=True)]

        return lax.cond(anywhere(failed), repair, lambda: ys)

    @jax.custom_jvp
    def either(*args: Array) -> list[Array]:
        ys = usual(jax.tree.unflatten(structure, args))
        return repaired(has_failed(ys), ys, args)

    @functools.partial(either.defjvp, symbolic_zeros=True)
    @expanding(for_equations(1))
    def _(args: Sequence[Array], ts: Sequence[Tangent]) -> PyTree:
        failed = has_failed(usual(jax.tree.unflatten(structure, lax.stop_gradient(args))))

        live = tangents.moving(ts)
        moving = [args[i] for i in live]
        # In a `shard_map`, the gradient of what all devices share is a sum over them. That would
        # wait for ever in a branch that only some take, so there a failure stays NaN.
        shared = any(vary_alike(x, failed)[0] is not x for x in moving)

        def only_if(taken: Array, moving: Sequence[Array]) -> list[Array]:
            gated = [x if shared else select(taken, x, lax.stop_gradient(x)) for x in moving]
            return jaxprs.replaced(args, live, gated)

        def gated(*moving: Array) -> list[Array]:
            ys = usual(jax.tree.unflatten(structure, only_if(~failed, moving)))
            return ys if shared else repaired(failed, ys, only_if(failed, moving))

        return jax.jvp(gated, moving, [ts[i] for i in live])

    return either(*args)

"""The product and the solve, one coefficient at a time, for coefficients of any bilinear algebra.

The other kernels need coefficients that are numbers. These serve matrices and nested series.
"""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxseries._jax.scan import scan
from jaxseries._jax.types import PyTree
from jaxseries._numbers.arrays import fit, indices, select


def convolve(times: Callable[[Array, Array], Array], a: Array, b: Array, length: int) -> Array:
    """Returns the coefficients `sum_i times(a_i, b_(k-i))`, looping over the shorter operand."""
    if a.shape[-1] > b.shape[-1]:
        return convolve(lambda y, x: times(x, y), b, a, length)

    def terms(a_i: Array) -> Array:
        return jax.vmap(functools.partial(times, a_i), in_axes=-1)(b)

    def step(pending: Array, a_i: Array) -> tuple[Array, Array]:
        total = pending + terms(a_i)
        return jnp.concatenate([total[1:], jnp.zeros_like(total[:1])]), total[0]

    like = jax.eval_shape(terms, a[..., 0])
    pending, done = scan(step, jnp.zeros(like.shape, like.dtype), jnp.moveaxis(a, -1, 0))
    return jnp.moveaxis(jnp.concatenate([done, pending[:-1]])[:length], 0, -1)


def solve(
    start: PyTree,
    taps: PyTree,
    rhs: PyTree,
    n: int,
    times: Callable[..., PyTree],
    solve: Callable[..., PyTree],
) -> PyTree:
    """Solves `y_k = solve(rhs_k - sum_(j>=1) times(taps_j, y_(k-j), j, k), k)` from y_0 = start.

    start, taps and rhs may be pytrees; the last two have their coefficients on the last axis.
    """
    taps = jax.tree.map(lambda a: jnp.moveaxis(a, -1, 0)[1:], taps)
    lags = jnp.arange(1, len(jax.tree.leaves(taps)[0]) + 1, dtype=jnp.int32)

    def step(recent: PyTree, inputs: tuple[PyTree, Array]) -> tuple[PyTree, PyTree]:
        rhs_k, k = inputs
        terms = jax.vmap(times, (0, 0, 0, None))(taps, recent, lags, k)
        y = solve(jax.tree.map(lambda r, t: r - sum_of_first(k, t), rhs_k, terms), k)
        return jax.tree.map(lambda new, old: _prepend(new, old)[: len(lags)], y, recent), y

    recent = jax.tree.map(lambda y: jnp.moveaxis(fit(y[..., None], len(lags)), -1, 0), start)
    later = jax.tree.map(lambda r: jnp.moveaxis(fit(r, n), -1, 0)[1:], rhs)
    rest = scan(step, recent, (later, jnp.arange(1, n, dtype=jnp.int32)))[1]
    return jax.tree.map(lambda y, r: jnp.moveaxis(_prepend(y, r), 0, -1), start, rest)


def _prepend(first: Array, rest: Array) -> Array:
    return jnp.concatenate([first[None], rest])


def unfold(advance: Callable[..., Sequence[Array]], starts: Sequence[Array], n: int) -> list[Array]:
    """Returns n coefficients of each unknown, where `advance(k, *histories)` gives the k-th.

    A history has the degree on its first axis, and zeros from k on.
    """

    def step(histories: list[Array], k: Array) -> tuple[list[Array], None]:
        pairs = zip(histories, advance(k, *histories), strict=True)
        return [lax.dynamic_update_index_in_dim(h, y, k, 0) for h, y in pairs], None

    histories = [jnp.moveaxis(fit(y[..., None], n), -1, 0) for y in starts]
    ends = scan(step, histories, jnp.arange(1, n, dtype=jnp.int32))[0]
    return [jnp.moveaxis(h, 0, -1) for h in ends]


def cross(times: Callable[[Array, Array], Array], a: Array, history: Array, k: Array) -> Array:
    """Returns `sum_(j=1..k) times(a[j], history[k - j])`, with the degree on the first axis."""
    lags = jnp.arange(1, len(a), dtype=jnp.int32)
    terms = jax.vmap(times)(a[1:], history[jnp.maximum(k - lags, 0)])
    return sum_of_first(k, terms)


def sum_of_first(count: Array, terms: Array) -> Array:
    """Adds up a traced number of the terms, which lie along the first axis."""
    return select(indices(terms, -terms.ndim) < count, terms, 0).sum(0)

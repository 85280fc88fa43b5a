"""Determinants and exponentials of matrices. JAX divides by pivots, and uses a Padé approximant."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._jax.scan import scan
from jaxseries._numbers.arrays import indices, magnitude, select
from jaxseries._numbers.linalg import dot
from jaxseries._taylor.algebra import Algebra
from jaxseries._taylor.reading.recognition import Public, means
from jaxseries._taylor.values import Value, first, known, stored

# A block this large is expanded by minors, with no division. So a rank may be short by as much.
_MINORS = 8
# For a norm up to 1, so many terms of the exponential's series reach roundoff.
_TERMS = 19
_SQUARINGS = 32


def _pivoting(a: Array) -> tuple[Array, Array, Array]:
    """Returns T, P and s with det(a) = s det(T a P), where T a P is upper triangular.

    Pivots are complete, so the small ones come last.
    """
    size, rows, columns = a.shape[-1], indices(a, -2), indices(a)

    def step(state: tuple[Array, ...], _: None) -> tuple[tuple[Array, ...], tuple[Array, Array]]:
        a, t, left = state
        best = select(left, magnitude(a), -1).reshape(*a.shape[:-2], size * size).argmax(-1)
        row, column = jnp.divmod(best.astype(np.int32), size)
        on_row, on_column = rows == row[..., None, None], columns == column[..., None, None]
        below = select(on_column & left & ~on_row, a, 0).sum(-1, keepdims=True)
        pivot = select(on_row & on_column, a, 0).sum((-2, -1), keepdims=True)
        factors = below / select(pivot == 0, 1, pivot)
        a, t = (x - factors * select(on_row, x, 0).sum(-2, keepdims=True) for x in (a, t))
        return (a, t, left & ~on_row & ~on_column), (row, column)

    start: tuple[Array, ...] = a, (rows == columns) + jnp.zeros_like(a), jnp.ones_like(a, bool)
    (_, t, _), orders = scan(step, start, length=size)
    p, q = (jnp.moveaxis(order, 0, -1) for order in orders)
    swaps = sum(((v[..., None] > v[..., None, :]) & (rows < columns)).sum((-2, -1)) for v in (p, q))
    return jnp.take_along_axis(t, p[..., None], -2), q, jnp.asarray(1 - swaps % 2 * 2, a.dtype)


@functools.cache
def _cofactors(size: int) -> tuple[np.ndarray, np.ndarray]:
    """For each row, set of columns and column: the minor that is left, and its sign."""
    layers = [list(itertools.combinations(range(size), k)) for k in range(size + 1)]
    rests, signs = np.zeros((2, size, max(map(len, layers)), size), np.int32)
    for k, layer in enumerate(layers[1:]):
        for (i, chosen), place in itertools.product(enumerate(layer), range(k + 1)):
            rests[k, i, chosen[place]] = layers[k].index(chosen[:place] + chosen[place + 1 :])
            signs[k, i, chosen[place]] = (-1) ** (k + place)
    return rests, signs


def _by_minors(a: Array) -> Array:
    rests, signs = _cofactors(a.shape[-1])

    def step(minors: Array, item: tuple[Array, ...]) -> tuple[Array, None]:
        row, rest, sign = item
        return (row[..., None, :] * sign * minors[..., rest]).sum(-1), None

    start = jnp.ones((*a.shape[:-2], rests.shape[1]), a.dtype)
    return scan(step, start, (jnp.moveaxis(a, -2, 0), rests, signs.astype(a.dtype)))[0][..., 0]


def _determinant(a: Array) -> Array:
    t, order, sign = _pivoting(lax.stop_gradient(a))
    a, lead = jnp.take_along_axis(dot(t, a), order[..., None, :], -1), a.shape[-1] - _MINORS
    if lead <= 0:
        return sign * _by_minors(a)
    corner, right, below = a[..., :lead, :lead], a[..., :lead, lead:], a[..., lead:, :lead]
    rest = a[..., lead:, lead:] - dot(below, jnp.linalg.solve(corner, right))
    phase, size = jnp.linalg.slogdet(corner)
    pivots = abs(jnp.diagonal(lax.stop_gradient(corner), 0, -2, -1))
    singular = pivots[..., -1] <= a.shape[-1] * jnp.finfo(a.dtype).eps * pivots[..., 0]
    return select(singular, np.nan, sign) * phase * jnp.exp(size) * _by_minors(rest)


@means(jnp.linalg, "det", axes=(2, 0), exact=True)
def _(algebra: Algebra, _: Public, a: Value) -> Value:
    n, size = known(a), first(a).shape[-1]
    y = algebra.expand(_determinant, a) if size else jnp.ones(first(a).shape[:-2], first(a).dtype)
    return algebra.series(algebra.coefficients(y, min(n, (stored(a) - 1) * size + 1)), n)


@means(jnp.linalg, "pinv", axes=(2, 2), exact=True)
def _(algebra: Algebra, f: Public, a: Value) -> Value:
    """Integrates Golub and Pereyra's derivative. Where the rank changes, there is no series."""
    head, n = f(first(a)), known(a)

    def rate(a: Array, change: Array, p: Array) -> Array:
        left = dot(p, dot(p.mT.conj(), change.mT.conj()))
        right = dot(dot(change.mT.conj(), p.mT.conj()), p)
        return left - dot(dot(left, a), p) + right - dot(p, dot(a, right)) - dot(dot(p, change), p)

    def improve(algebra: Algebra, ps: list[Value]) -> list[Value]:
        return [algebra.integral(head, algebra.expand(rate, a, algebra.slope(a), *ps), n)]

    (p,) = algebra.fixed_point(improve, [head], n)
    sizes = [algebra.series(abs(algebra.coefficients(x)), n) for x in (a, p)]
    both = (
        algebra.coefficients(algebra.expand(lambda a, p: dot(dot(a, p), a), *xs), n)
        for xs in ((a, p), sizes)
    )
    again, bound = lax.stop_gradient(tuple(both))
    miss = abs(again - algebra.coefficients(a, n)).max((-3, -2)) > jnp.finfo(
        head.dtype
    ).eps ** 0.5 * bound.max((-3, -2))
    return algebra.series(
        select(
            miss.any(-1)[..., None, None, None] & (algebra.degrees(p.stored) > 0), np.nan, p.stored
        ),
        n,
    )


def _exponential(a: Array, n: int) -> Array:
    """Scales by the constant term alone. Coefficient k needs k more terms of the series."""
    norm = abs(lax.stop_gradient(a)).sum(-1, keepdims=True).max(-2, keepdims=True, initial=1)
    halvings = jnp.ceil(jnp.log2(norm))
    small = a * select(
        halvings > _SQUARINGS, np.nan, jnp.ldexp(jnp.ones_like(norm), -halvings.astype(np.int32))
    )
    eye = (indices(a) == indices(a, -2)).astype(a.dtype)

    def horner(y: Array, k: Array) -> tuple[Array, None]:
        return eye + dot(small, y) / k, None

    def square(y: Array, i: Array) -> tuple[Array, None]:
        needed = i < halvings
        return lax.cond(needed.any(), lambda y: select(needed, dot(y, y), y), lambda y: y, y), None

    y = scan(horner, eye, np.arange(n + _TERMS - 1, 0, -1).astype(a.dtype))[0]
    return scan(square, y, np.arange(_SQUARINGS, dtype=norm.dtype))[0]


@means(jax.scipy.linalg, "expm", axes=(2, 2))
def _(algebra: Algebra, _: Public, a: Value) -> Value:
    return algebra.expand(_exponential, a, n=known(a))


@means(jax.scipy.linalg, "expm_frechet", arity=2, axes=(2, 2))
def _frechet(algebra: Algebra, _: Public, a: Value, direction: Value) -> list[Value]:
    def both(a: Array, direction: Array) -> list[Array]:
        size = abs(lax.stop_gradient(direction)).max((-2, -1), keepdims=True, initial=1)
        rows = [a, direction / size], [jnp.zeros_like(a), a]
        y = _exponential(jnp.block(list(rows)), n + 1)[..., : a.shape[-1], :]
        return [y[..., : a.shape[-1]], y[..., a.shape[-1] :] * size]

    n = known(a, direction)
    return algebra.expand(both, a, direction)


means(jax.scipy.linalg, "expm_frechet", arity=2, axes=(2, 2), keywords={"compute_expm": False})(
    lambda *xs: _frechet(*xs)[1]
)
means(jax.scipy.linalg, "eigh_tridiagonal", refusal="bisects. Use jnp.linalg.eigvalsh.")(None)

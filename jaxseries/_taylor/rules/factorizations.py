"""Rules for matrix factorizations, one coefficient at a time.

Each is a bilinear equation, such as L U = A. Its coefficient k is linear in the factors' newest
terms, with a matrix that the factorization at z = 0 has already solved.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._numbers.arrays import indices, select, with_constant
from jaxseries._numbers.linalg import dot
from jaxseries._online.bilinear import unfold
from jaxseries._series import Series
from jaxseries._taylor.algebra import Algebra, Rule, at_zero, rule
from jaxseries._taylor.reading.outline import Step
from jaxseries._taylor.values import Value, first, with_head

# Values this many roundings of the largest one apart, for each row, count as equal.
_ROUNDINGS = 4


def _factorization(name: str) -> Callable[[Rule], Rule]:
    """Registers a rule. Both `runs` get the same matrix at z = 0, and so its pivots and signs."""

    def register(f: Rule) -> Rule:
        rule(name)(
            lambda algebra, step, a: f(
                algebra, step, with_head(a, algebra.runs.of_first_run(first(a)))
            )
        )
        return f

    return register


def _h(a: Array) -> Array:
    return a.mT.conj()


def _terms(algebra: Algebra, a: Series, length: int | None = None) -> Array:
    return jnp.moveaxis(algebra.coefficients(a, length), -1, 0)


def _diagonal(a: Array) -> Array:
    return indices(a) == indices(a, -2)


def _hermitian(a: Array, lower: bool = True) -> Array:
    """Returns the matrix that one triangle of `a` stands for."""
    a = a if lower else _h(a)
    return select(_diagonal(a), a.real.astype(a.dtype), jnp.tril(a) + _h(jnp.tril(a)))


def _over(b: Array, a: Array, **options: Any) -> Array:
    """Returns b times the inverse of a triangular matrix."""
    return lax.linalg.triangular_solve(a, b, **options)


@_factorization("cholesky")
def _(algebra: Algebra, step: Step, a: Series) -> Series:
    start, terms = jnp.tril(at_zero(step, a)[0]), _hermitian(_terms(algebra, a, a.known))

    def advance(k: Array, factors: Array) -> list[Array]:
        rest = terms[k] - algebra.cross(lambda x, y: dot(x, _h(y)), factors, factors, k)
        rest = _over(rest, start, lower=True, transpose_a=True, conjugate_a=True)
        rest = _over(rest, start, lower=True, left_side=True)
        return [dot(start, select(_diagonal(rest), rest / 2, jnp.tril(rest)))]

    return algebra.series(unfold(advance, [start], len(terms))[0], a.known)


@_factorization("lu")
def _(algebra: Algebra, step: Step, a: Series) -> list[Value]:
    start, pivots, order = at_zero(step, a)
    terms, size = _terms(algebra, a, a.known), min(a.shape[-2:])
    back = jnp.argsort(order)[..., None]
    push = jax.linearize(lambda x: step.bind(x)[0], first(a))[1]

    def times(x: Array, y: Array) -> Array:
        return dot(jnp.tril(x, -1)[..., :size], jnp.triu(y)[..., :size, :])

    def advance(k: Array, both: Array) -> list[Array]:
        return [push(terms[k] - jnp.take_along_axis(algebra.cross(times, both, both, k), back, -2))]

    return [algebra.series(unfold(advance, [start], len(terms))[0], a.known), pivots, order]


def _completed(thin: Array, whole: Array) -> Array:
    """Adds the columns that only complete a basis. They are not unique, so they have no series."""
    rest = whole[..., thin.shape[-2] :]
    unknown = jnp.full((*rest.shape, thin.shape[-1]), np.nan, rest.dtype)
    return jnp.concatenate([thin, with_constant(unknown, rest)], -2)


@_factorization("qr")
def _(algebra: Algebra, step: Step, a: Series) -> list[Value]:
    whole, padded, *order = at_zero(step, a)
    terms, size = _terms(algebra, a, a.known), min(a.shape[-2:])
    terms = jnp.take_along_axis(terms, order[0][None, ..., None, :], -1) if order else terms
    q, r = whole[..., :size], padded[..., :size, :]

    def advance(k: Array, qs: Array, rs: Array) -> list[Array]:
        stretch = dot(q, algebra.cross(lambda x, y: dot(_h(x), y), qs, qs, k)) / -2
        rest = terms[k] - algebra.cross(dot, qs, rs, k) - dot(stretch, r)
        free = _over(rest[..., :size], r[..., :size])
        inner = dot(_h(q), free)
        turn = jnp.tril(inner) - _h(jnp.tril(inner))
        change = free + dot(q, select(_diagonal(turn), turn / 2, turn) - inner)
        return [change + stretch, jnp.triu(dot(_h(q), rest - dot(change, r)))]

    qs, rs = unfold(advance, [q, r], len(terms))
    rs = jnp.pad(
        rs, [(0, m - own) for m, own in zip((*padded.shape, len(terms)), rs.shape, strict=True)]
    )
    return [algebra.series(_completed(qs, whole), a.known), algebra.series(rs, a.known), *order]


def _eigenpairs(
    algebra: Algebra,
    times: Callable[[Array, Array], Array],
    terms: Array,
    spectrum: Array,
    basis: Array,
    dual: Array,
    count: int,
    n: int,
) -> list[Array]:
    """Solves A v = w v for the first `count` eigenpairs of A[0]. A repeated one gives NaN.

    `dual` is the left inverse of the `basis`. What that does not span has the eigenvalue 0.
    """
    values, vectors = spectrum[..., :count], basis[..., :count]
    gaps = (values[..., None, :] - spectrum[..., None]).astype(basis.dtype)
    own = _diagonal(gaps)
    noise = _ROUNDINGS * count * jnp.finfo(basis.dtype).eps * abs(spectrum).max(-1, initial=0)
    close = ~own & (abs(gaps) <= noise[..., None, None])
    inverse = 1 / select(own | close, 1, gaps)

    def advance(k: Array, ws: Array, vs: Array) -> list[Array]:
        rest = algebra.cross(times, terms, vs, k)
        rest -= algebra.cross(lambda v, w: v * w[..., None, :], vs, ws, k)
        inner = dot(dual, rest)
        change = dot(basis, select(own, 0, inner * inverse))
        if basis.shape[-2] > basis.shape[-1]:
            change += (rest - dot(basis, inner)) / select(values == 0, 1, values)[..., None, :]
        # The vectors keep their lengths.
        growth = algebra.cross(lambda x, y: (x.conj() * y).real.sum(-2), vs, vs, k) / 2
        growth += (vectors.conj() * change).real.sum(-2)
        new = jnp.diagonal(inner, 0, -2, -1)
        return [new if jnp.iscomplexobj(ws) else new.real, change - vectors * growth[..., None, :]]

    ws, vs = unfold(advance, [values, vectors], algebra.coefficients(values, n).shape[-1])
    repeated = close.any(-2)[..., None] & (indices(ws) > 0)
    return [select(repeated, np.nan, ws), select(repeated[..., None, :, :], np.nan, vs)]


@_factorization("eigh")
def _(algebra: Algebra, step: Step, a: Series) -> list[Series]:
    p, terms = step.params, _hermitian(_terms(algebra, a), step.params["lower"])
    v, w = lax.linalg.eigh(terms[0], symmetrize_input=False, sort_eigenvalues=p["sort_eigenvalues"])
    ws, vs = _eigenpairs(algebra, dot, terms, w, v, _h(v), a.shape[-1], a.known)
    part = slice(*p["subset_by_index"] or (None,))
    return [algebra.series(y[..., part, :], a.known) for y in (vs, ws)]


@_factorization("eig")
def _(algebra: Algebra, step: Step, a: Series) -> list[Value]:
    if any(step.live[1:]):
        raise NotImplementedError(
            "taylor: the eigenvectors of 'eig' have no fixed phase, and so no series. Use "
            "eigvals, or eigh for a Hermitian matrix."
        )
    options = {"compute_left_eigenvectors": False, "enable_eigvec_derivs": True}
    w, v = lax.linalg.eig(first(a), **options)  # type: ignore[arg-type]
    terms, dual = _terms(algebra, a).astype(v.dtype), jnp.linalg.inv(v)
    ws, _ = _eigenpairs(algebra, dot, terms, w, v, dual, a.shape[-1], a.known)
    return [algebra.series(ws, a.known), *at_zero(step, a)[1:]]


@_factorization("svd")
def _(algebra: Algebra, step: Step, a: Series) -> list[Series]:
    """The singular values are the positive eigenvalues of [[0, A], [A^H, 0]]."""
    p, rows = step.params, a.shape[-2]
    u, s, vh = lax.linalg.svd(first(a), full_matrices=False)
    plus, minus = (jnp.concatenate([u, sign * _h(vh)], -2) / 2**0.5 for sign in (1, -1))
    basis, spectrum = jnp.concatenate([plus, minus], -1), jnp.concatenate([s, -s], -1)

    def times(a: Array, x: Array) -> Array:
        return jnp.concatenate([dot(a, x[..., rows:, :]), dot(_h(a), x[..., :rows, :])], -2)

    values, both = _eigenpairs(
        algebra, times, _terms(algebra, a), spectrum, basis, _h(basis), s.shape[-1], a.known
    )
    part = slice(*p["subset_by_index"] or (None,))
    left, right = jnp.split(both[..., part, :] * 2**0.5, [rows], -3)
    if p["compute_uv"] and p["full_matrices"] and rows != a.shape[-1]:
        _, u, vh = step.bind(lax.stop_gradient(first(a)))
        left, right = _completed(left, u), _completed(right, _h(vh))
    out = values[..., part, :], left, right.swapaxes(-2, -3).conj()
    return [algebra.series(y, a.known) for y in out[: len(step.live)]]

"""Rules for composition and reversion, by Brent and Kung's baby steps and giant steps."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._arrays import (
    HIGHEST,
    ceil_div,
    finite_part,
    fit,
    select,
    window,
    with_constant,
)
from jaxseries._kernels import Method, product, product_transposed
from jaxseries._rules.arithmetic import one
from jaxseries._rules.define import Rule
from jaxseries._rules.linear import differentiate

# Newton's iteration for the reversion runs at lengths this far apart, down to the shortest.
_STAGE_RATIO, _SHORTEST_STAGE = 8, 160


class _Substitution:
    """The linear map from the `terms` coefficients of f to n of f(g), and its transpose.

    With m about sqrt(terms), f(g) is a polynomial in g^m whose coefficients are combinations of
    1, g, ..., g^(m-1): 2m products, one matrix product, and m n numbers of memory.
    """

    def __init__(self, g: Array, terms: int, n: int, method: Method):
        self.terms, self.n, self.method = terms, n, method
        self.width = math.isqrt(terms - 1) + 1
        self.rows = ceil_div(terms, self.width)
        length = min(n, (g.shape[-1] - 1) * self.width + 1)
        self.giant, self.babies = lax.scan(
            lambda power, _: (product(power, g, length, method), power),
            fit(one(g), length),
            length=self.width,
        )

    def __call__(self, f: Array) -> Array:
        table = fit(f, self.rows * self.width).reshape(*f.shape[:-1], self.rows, self.width)
        parts = jnp.einsum("...rw,w...k->r...k", table, self.babies, precision=HIGHEST)

        def horner(total: Array, part: Array) -> tuple[Array, None]:
            return product(total, self.giant, self.n, self.method) + fit(part, self.n), None

        return lax.scan(horner, fit(parts[-1], self.n), parts[:-1], reverse=True)[0]

    def transposed(self, ct: Array) -> Array:
        """Returns the inner products of ct with the powers of g: the power projection."""
        length = self.giant.shape[-1]

        def step(ct: Array, _: None) -> tuple[Array, Array]:
            return product_transposed(ct, self.giant, self.n, self.method), fit(ct, length)

        parts = lax.scan(step, ct, length=self.rows)[1]
        table = jnp.einsum("r...k,w...k->...rw", parts, self.babies, precision=HIGHEST)
        return fit(table.reshape(*ct.shape[:-1], self.rows * self.width), self.terms)


def _compose(f: Array, g: Array, n: int, method: Method) -> Array:
    """Returns f(g). If g[0] is 0, a non-finite f[k] leaves the coefficients before k alone."""
    y = _Substitution(g, f.shape[-1], n, method)(finite_part(f))
    index = lax.broadcasted_iota(np.int32, f.shape, f.ndim - 1)
    first_bad = select(jnp.isfinite(f), np.int32(2**30), select(g[..., :1] == 0, index, 0))
    k = lax.broadcasted_iota(np.int32, y.shape, y.ndim - 1)
    return y * select(k >= first_bad.min(-1, keepdims=True), jnp.nan, jnp.ones_like(y))


@Rule
def compose(f: Array, g: Array, *, n: int, method: Method) -> Array:
    return _compose(f, g, n, method)


@compose.pullback
def _(ct: Array, out: Array, f: Array, g: Array, *, n: int, method: Method) -> tuple[Array, Array]:
    substitute = _Substitution(g, f.shape[-1], n, method)
    slope = substitute(differentiate(f))
    return substitute.transposed(ct), product_transposed(ct, slope, g.shape[-1], method)


def recenter(x: Array, a: Array, *, n: int, method: Method) -> Array:
    """Returns x(a + z), by composition."""
    return compose(x, jnp.stack([a, jnp.ones_like(a)], -1), n=n, method=method)


def _newton(f: Array, g: Array, valid: int, n: int, method: Method) -> Array:
    """Extends the first `valid` coefficients of the reversion to n.

    A step takes v right coefficients to 2v - 2 or more. It corrects with the whole residual,
    not just its new half, so that earlier rounding errors are removed and not amplified.
    """
    lengths = []
    while valid < n:
        valid = min(max(2 * valid - 2, 3), n)
        lengths.append(valid)
    f = f[..., :n]
    k = lax.broadcasted_iota(np.int32, (1,) * (g.ndim - 1) + (n,), g.ndim - 1)

    def step(g: Array, length: Array) -> tuple[Array, None]:
        residual = _compose(f, g, n, method)
        residual = select(k < length, select(k == 1, residual - 1, residual), 0)
        return select(k < length, g - product(residual, differentiate(g), n, method), 0), None

    return lax.scan(step, fit(g, n), jnp.asarray(lengths, np.int32))[0]


@Rule
def revert(f: Array, *, n: int, method: Method) -> Array:
    f = fit(f, max(f.shape[-1], 2))
    stages = [n]
    while stages[-1] > _SHORTEST_STAGE:
        stages.append(ceil_div(stages[-1], _STAGE_RATIO) + 2)
    g, valid = window(1 / f[..., 1:2], -1, 2), 2
    for length in reversed(stages):
        g, valid = _newton(with_constant(f, 0), g, valid, length, method), length
    return select((f[..., :1] != 0) | ((f[..., 1:2] == 0) & (n > 1)), jnp.nan, g)


@revert.pullback
def _(ct: Array, out: Array, f: Array, *, n: int, method: Method) -> tuple[Array]:
    # From f(g) = z: dg = -g' df(g). The constant term of f is pinned at 0.
    ct = product_transposed(ct, differentiate(out), n, method)
    return (with_constant(-_Substitution(out, f.shape[-1], n, method).transposed(ct), 0),)

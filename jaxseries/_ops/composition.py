"""Composition and reversion, by Brent and Kung's baby steps and giant steps."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxseries._core.call import Call, Domain, Operand, Result
from jaxseries._core.op import Op
from jaxseries._kernels.primitives import product, product_transposed
from jaxseries._numbers import arrays
from jaxseries._numbers.arrays import ceil_div, differentiate, fit, one, select, with_constant
from jaxseries._numbers.scan import scan

# Newton's iteration for the reversion runs at lengths this far apart, down to the shortest.
_STAGE_RATIO, _SHORTEST_STAGE = 8, 160
_INVERTIBLE = Domain(
    lambda out, f: jnp.isnan(out[..., 0]),
    "the series has no inverse: it needs a zero constant term and a linear term that is not zero.",
)


class _Substitution:
    """The linear map from the `terms` coefficients of f to n of f(g), and its transpose.

    With m about sqrt(terms), f(g) is a polynomial in g^m whose coefficients are combinations of
    1, g, ..., g^(m-1): 2m products, one matrix product, and m n numbers of memory.
    """

    def __init__(self, g: Array, terms: int, n: int, method: str):
        self.terms, self.n, self.method = terms, n, method
        self.width = math.isqrt(terms - 1) + 1
        self.rows = ceil_div(terms, self.width)
        length = min(n, (g.shape[-1] - 1) * self.width + 1)
        self.giant, self.babies = scan(
            lambda y, _: (product(y, g, length, method), y), fit(one(g), length), length=self.width
        )

    def __call__(self, f: Array) -> Array:
        table = arrays.blocks_of(fit(f, self.terms), self.width)
        parts = jnp.einsum("...rw,w...k->r...k", table, self.babies, precision="highest")

        def horner(total: Array, part: Array) -> tuple[Array, None]:
            return product(total, self.giant, self.n, self.method) + fit(part, self.n), None

        return scan(horner, fit(parts[-1], self.n), parts[:-1], reverse=True)[0]

    def transposed(self, ct: Array) -> Array:
        """Returns the inner products of ct with the powers of g: the power projection."""
        length = self.giant.shape[-1]

        def step(ct: Array, _: None) -> tuple[Array, Array]:
            return product_transposed(ct, self.giant, self.n, self.method), fit(ct, length)

        parts = scan(step, ct, length=self.rows)[1]
        table = jnp.einsum("r...k,w...k->...rw", parts, self.babies, precision="highest")
        return fit(table.reshape(*ct.shape[:-1], self.rows * self.width), self.terms)


def compose(f: Operand, g: Operand, *, n: int | None = None, method: str = "auto") -> Result:
    """Returns f(g(z)), as long as the shorter operand, in O(sqrt(len(f))) products.

    Where g's constant term is not 0, f counts as a polynomial.

    Examples:
      >>> print(js.compose([0, 1, 1], [0, 2, 1], n=5))
      [0. 2. 5. 4. 1.]
    """
    call = Call("compose", {"f": f, "g": g}, n=n, method=method)
    degree = max(call.stored[0] - 1, 0) * max(call.stored[1] - 1, 0)
    return call.run(_compose, call.length(), degree + 1, whole=(0,))


def _substitute(f: Array, g: Array, n: int, method: str) -> Array:
    """Returns f(g). If g[0] is 0, a non-finite f[k] leaves the coefficients before k alone."""
    y = _Substitution(g, f.shape[-1], n, method)(arrays.finite_part(f))
    index = lax.broadcasted_iota(np.int32, f.shape, f.ndim - 1)
    first_bad = select(jnp.isfinite(f), np.int32(2**30), select(g[..., :1] == 0, index, 0))
    k = lax.broadcasted_iota(np.int32, y.shape, y.ndim - 1)
    return y * select(k >= first_bad.min(-1, keepdims=True), jnp.nan, jnp.ones_like(y))


_compose = Op(_substitute)


@_compose.pullback
def _(ct: Array, out: Array, f: Array, g: Array, *, n: int, method: str) -> tuple[Array, Array]:
    substitute = _Substitution(g, f.shape[-1], n, method)
    slope = substitute(differentiate(f))
    return substitute.transposed(ct), product_transposed(ct, slope, g.shape[-1], method)


def recenter(x: Operand, a: ArrayLike, *, n: int | None = None, method: str = "auto") -> Result:
    """Returns the polynomial x(a + z). a broadcasts against the batch.

    Examples:
      >>> print(js.recenter([0, 0, 1], 3))
      [9. 6. 1.]
    """
    call = Call("recenter", {"x": x}, {"a": a}, n=n, method=method)
    return call.run(_recenter, call.length(), call.stored[0], whole=(0,))


def _recenter(x: Array, a: Array, *, n: int, method: str) -> Array:
    return _compose(x, jnp.concatenate([a, one(a)], -1), n=n, method=method)


def revert(f: Operand, *, n: int | None = None, method: str = "auto") -> Result:
    """Returns the g with f(g(z)) = z, in O(sqrt(n)) products.

    The result is NaN unless f[0] = 0 and f[1] != 0. The gradient in f[0] is 0.

    Examples:
      >>> print(js.revert([0, 1, -1], n=6))
      [ 0.  1.  1.  2.  5. 14.]
    """
    call = Call("revert", {"f": f}, n=n, method=method)
    return call.run(_revert, call.length(), domain=_INVERTIBLE)


def _newton(f: Array, g: Array, valid: int, n: int, method: str) -> Array:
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
        residual = _substitute(f, g, n, method)
        residual = select(k < length, select(k == 1, residual - 1, residual), 0)
        return select(k < length, g - product(residual, differentiate(g), n, method), 0), None

    return scan(step, fit(g, n), jnp.asarray(lengths, np.int32))[0]


@Op
def _revert(f: Array, *, n: int, method: str) -> Array:
    f = fit(f, max(f.shape[-1], 2))
    stages = [n]
    while stages[-1] > _SHORTEST_STAGE:
        stages.append(ceil_div(stages[-1], _STAGE_RATIO) + 2)
    g, valid = arrays.window(1 / f[..., 1:2], -1, 2), 2
    for length in reversed(stages):
        g, valid = _newton(with_constant(f, 0), g, valid, length, method), length
    return select((f[..., :1] != 0) | ((f[..., 1:2] == 0) & (n > 1)), jnp.nan, g)


@_revert.pullback
def _(ct: Array, out: Array, f: Array, *, n: int, method: str) -> tuple[Array]:
    # From f(g) = z: dg = -g' df(g). The constant term of f is pinned at 0.
    ct = product_transposed(ct, differentiate(out), n, method)
    return (with_constant(-_Substitution(out, f.shape[-1], n, method).transposed(ct), 0),)

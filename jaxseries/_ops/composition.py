"""Composition and reversion."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxseries._core.call import Call, Domain, Operand, Result
from jaxseries._core.op import Op
from jaxseries._kernels.primitives import product, product_transposed
from jaxseries._kernels.substitution import project_p, substitute_p
from jaxseries._numbers import arrays
from jaxseries._numbers.arrays import (
    ceil_div,
    degrees,
    differentiate,
    finite_part,
    fit,
    magnitude,
    one,
    select,
    with_constant,
)
from jaxseries._numbers.scaling import tilted
from jaxseries._numbers.scan import scan

# Newton's iteration for the reversion runs at lengths this far apart, down to the shortest.
_STAGE_RATIO, _SHORTEST_STAGE = 8, 160
_INVERTIBLE = Domain(
    lambda out, f: jnp.isnan(out[..., 0]),
    "the series has no inverse: it needs a zero constant term and a linear term that is not zero.",
)


def compose(f: Operand, g: Operand, *, n: int | None = None, method: str = "auto") -> Result:
    """Returns f(g(z)), as long as the shorter operand.

    Where g's constant term is not 0, f counts as a polynomial.

    Examples:
      >>> print(js.compose([0, 1, 1], [0, 2, 1], n=5))
      [0. 2. 5. 4. 1.]
    """
    call = Call("compose", {"f": f, "g": g}, n=n, method=method)
    degree = max(call.stored[0] - 1, 0) * max(call.stored[1] - 1, 0)
    return call.run(_compose, call.length(), degree + 1, whole=(0,))


_compose, _project = Op.of(substitute_p), Op.of(project_p)


@_compose.pullback
def _(ct: Array, out: Array, f: Array, g: Array, *, n: int, method: str) -> tuple[Array, Array]:
    slope = substitute_p.bind(differentiate(f), g, n=n, method=method)
    f_ct = project_p.bind(ct, g, n=f.shape[-1], method=method)
    return f_ct, product_transposed(ct, slope, g.shape[-1], method)


@_project.pullback
def _(ct: Array, out: Array, c: Array, g: Array, *, n: int, method: str) -> tuple[Array, Array]:
    c_ct, slope = (
        substitute_p.bind(f, g, n=c.shape[-1], method=method) for f in (ct, differentiate(ct))
    )
    return c_ct, product_transposed(c, slope, g.shape[-1], method, cotangent=True)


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
    """Returns the g with f(g(z)) = z.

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
        residual = substitute_p.bind(f, g, n=n, method=method)
        residual = select(k < length, select(k == 1, residual - 1, residual), 0)
        # The residual starts with a zero, which keeps an overflow in g from moving up by one.
        change = product(residual, differentiate(g), n, method, (True, False))
        return select((k > 0) & (k < length), g - change, 0), None  # An FFT leaves noise in g[0].

    return scan(step, fit(g, n), jnp.asarray(lengths, np.int32))[0]


def _leveling(f: Array) -> tuple[Array, Array]:
    """Returns s and t such that the reversion of 2^t f(2^-s z) does not fall steeply.

    Newton's residual is of the size g[k] / g[1], which may underflow where g[k] does not. And if
    all of f is large, Horner's rule may overflow before a small g brings it back.
    """
    size, j = jnp.log2(magnitude(finite_part(f))), degrees(f.real)
    slope = size[..., 1:2]
    rate = select(j > 1, (size - slope * j) / jnp.maximum(j - 1, 1), -np.inf).max(-1, keepdims=True)
    # The reversion's terms grow at most 3 + 2 sqrt(2) times as fast as that.
    tilt = jnp.clip(-4 - rate, 0, jnp.finfo(f.dtype).maxexp).astype(np.int32)
    least = select(jnp.isfinite(size), size / jnp.maximum(j, 1), slope).min(-1, keepdims=True)
    inner = select(tilt > 0, slope, jnp.maximum(least, 0)).astype(np.int32)
    return inner - tilt, -tilt


@Op
def _revert(f: Array, *, n: int, method: str) -> Array:
    f = fit(f, max(f.shape[-1], 2))
    invalid = (f[..., :1] != 0) | ((f[..., 1:2] == 0) & (n > 1))
    inner, outer = _leveling(f)
    f = tilted(with_constant(f, 0), -inner, outer)
    stages = [n]
    while stages[-1] > _SHORTEST_STAGE:
        stages.append(ceil_div(stages[-1], _STAGE_RATIO) + 2)
    g, valid = arrays.window(1 / f[..., 1:2], -1, 2), 2
    for length in reversed(stages):
        g, valid = _newton(f, g, valid, length, method), length
    return select(invalid, jnp.nan, tilted(g, outer, -inner))


@_revert.pullback
def _(ct: Array, out: Array, f: Array, *, n: int, method: str) -> tuple[Array]:
    # From f(g) = z: dg = -g' g^j df[j] = -(g^(j+1))' df[j] / (j + 1). f[0] is pinned at 0.
    ct, terms = arrays.times_degrees(arrays.window(ct, -1, n + 1)), f.shape[-1]
    products = project_p.bind(ct, out, n=terms + 1, method=method)
    return (with_constant(-arrays.over_degrees(arrays.window(products, 1, terms), 1), 0),)

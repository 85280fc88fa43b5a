"""Composition and reversion."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxseries._core.call import Call, Operand, Result, for_each_row
from jaxseries._core.domains import Domain
from jaxseries._core.op import Op
from jaxseries._core.overloads import overloaded
from jaxseries._core.truncated import Truncated, data_of
from jaxseries._core.unknown import depending_on, nans, pulled_back
from jaxseries._jax.guard import guard, guard_derivative
from jaxseries._jax.scan import scan
from jaxseries._jax.upgrades import recomputed
from jaxseries._kernels.compose.brent_kung import project_p, substitute_p
from jaxseries._kernels.functions.zeros import ENDLESS
from jaxseries._kernels.primitives import leading_zeros, product, product_transposed, tail_p
from jaxseries._numbers import arrays
from jaxseries._numbers.arrays import (
    degrees,
    differentiate,
    finite_part,
    fit,
    indices,
    magnitude,
    one,
    select,
    with_constant,
)
from jaxseries._numbers.lengths import ceil_div
from jaxseries._numbers.scaling import tilted

# Newton's iteration for the reversion runs at lengths this far apart, down to the shortest.
_STAGE_RATIO, _SHORTEST_STAGE = 8, 160
# Each order of a derivative loses about one more term to an unknown tail.
_MARGIN = 3
_INVERTIBLE = Domain(
    lambda out, f: jnp.isnan(out[..., 0]),
    "the series has no inverse: it needs a zero constant term and a linear term that is not zero.",
)
_TAIL = (
    "the constant term of the inner series is not zero, so the unknown tail of the outer one could "
    "change some coefficients. Start from a longer series, or pass polynomial=True."
)
_TAIL_OF_SLOPE = (
    "this derivative depends on the unknown tail of the outer series. Start from a longer series, "
    "or pass polynomial=True."
)


@overloaded
def compose(
    f: Operand, g: Operand, *, n: int | None = None, method: str = "auto", polynomial: bool = False
) -> Result:
    """Returns f(g(z)), as long as the shorter operand.

    Where g's constant term is not 0, every term of f reaches every coefficient. If f is a `Series`,
    its unknown terms are taken to go on as the last known ones do, and a coefficient that they
    could change is NaN.

    Args:
      f: the outer series. An array counts as a polynomial, and so does a `Series` that stores
        fewer coefficients than it knows.
      g: the inner series.
      n: the number of coefficients; an array g then counts as a polynomial.
      method: "auto" or "direct". "fft" means "auto" here.
      polynomial: whether any `Series` f counts as a polynomial.

    Examples:
      >>> print(js.compose([0, 1, 1], [0, 2, 1], n=5))
      [0. 2. 5. 4. 1.]
    """
    call = Call("compose", {"f": f, "g": g}, n=n, method=_without_fft(method))
    degree = max(call.stored[0] - 1, 0) * max(call.stored[1] - 1, 0)
    options = _unknown_from(f, polynomial)
    return call.run(_compose, call.length(), degree + 1, whole=(0,), name=call.name, **options)


def _without_fft(method: str) -> str:
    """Each product of a chain would multiply the noise of a plain FFT by a power of g."""
    return "auto" if isinstance(method, str) and method == "fft" else method


def _unknown_from(f: Operand, polynomial: bool) -> dict[str, Any]:
    """Returns the option that says where f's unknown terms start, unless it is a polynomial."""
    truncated = isinstance(f, Truncated) and data_of(f).shape[-1] == f.known and not polynomial
    return {"lengths": (f.known,)} if truncated else {}  # type: ignore[union-attr]


def _compose(
    f: Array, g: Array, *, name: str, lengths: Sequence[int] | Array | None = None, **options: Any
) -> Array:
    if lengths is None:
        return _substitute(f, g, **options)
    # A NaN is unknown too, such as an earlier composition has left. The last terms before it may
    # have no known derivative, and where each term reaches every coefficient, they are left out.
    finite = leading_zeros(nans(jnp.isnan(f), f))
    margin = select(fit(g, 1) != 0, jnp.minimum(_MARGIN + finite // 32, finite // 2), 0)
    known = select(finite < ENDLESS, finite - margin, for_each_row(lengths, f))
    y, lost = _known_part(f, g, known, **options)
    return guard(_spoilt(y, lost, f, g), lost & (fit(g, 1) != 0), f"jaxseries.{name}: {_TAIL}")


def _known_part(f: Array, g: Array, known: Array, **options: Any) -> tuple[Array, Array]:
    """Returns f(g) without f's terms from `known` on, and marks the coefficients that need them."""
    head = select(indices(f) < known, f, 0)
    y = _substitute_truncated(head, g, known, **options)
    lost = tail_p.bind(*lax.stop_gradient((y, head, g)), known, method=options["method"])
    return y, lost


def _spoilt(y: Array, lost: Array, f: Array, g: Array) -> Array:
    return depending_on(select(lost, np.nan, y), jnp.concatenate([f, g], -1))


_substitute, _project = Op.of(substitute_p), Op.of(project_p)
_substitute_truncated = Op(lambda f, g, known, **options: substitute_p.bind(f, g, **options))


@_substitute.pullback
def _(ct: Array, out: Array, f: Array, g: Array, *, n: int, method: str) -> tuple[Array, Array]:
    slope = substitute_p.bind(differentiate(f), g, n=n, method=method)
    f_ct = project_p.bind(ct, g, n=f.shape[-1], method=method)
    return f_ct, product_transposed(ct, slope, g.shape[-1], method)


@_substitute_truncated.pullback
def _(
    ct: Array, out: Array, f: Array, g: Array, known: Array, *, n: int, method: str
) -> tuple[Array, Array, None]:
    # f' has one known term fewer. So even at g[0] = 0, the last term has no derivative in g[0].
    slope, lost = _known_part(differentiate(f), g, known - 1, n=n, method=method)
    rows, message = lost.any(-1, keepdims=True), f"jaxseries.compose: {_TAIL_OF_SLOPE}"

    # The NaN is not kept from the forward pass, where `jax.debug_nans` would find it.
    @recomputed
    def times_slope(ct: Array, slope: Array, f: Array, g: Array) -> Array:
        return product_transposed(ct, _spoilt(slope, lost, f, g), g.shape[-1], method)

    g_ct = times_slope(guard_derivative(ct, rows, message), slope, f, g)
    f_ct = project_p.bind(ct, g, n=f.shape[-1], method=method)
    return f_ct, guard_derivative(g_ct, rows, message), None


@_project.pullback
def _(ct: Array, out: Array, c: Array, g: Array, *, n: int, method: str) -> tuple[Array, Array]:
    c_ct, slope = (
        substitute_p.bind(f, g, n=c.shape[-1], method=method) for f in (ct, differentiate(ct))
    )
    return c_ct, product_transposed(c, slope, g.shape[-1], method)


def recenter(
    x: Operand,
    a: ArrayLike,
    *,
    n: int | None = None,
    method: str = "auto",
    polynomial: bool = False,
) -> Result:
    """Returns x(a + z), as `compose` does. a broadcasts against the batch.

    An array x counts as a polynomial. Unless `polynomial` is set, the coefficients that the unknown
    terms of a `Series` could change are NaN.

    Examples:
      >>> print(js.recenter([0, 0, 1], 3))
      [9. 6. 1.]
    """
    call = Call("recenter", {"x": x}, {"a": a}, n=n, method=_without_fft(method))
    options = _unknown_from(x, polynomial)
    return call.run(_recenter, call.length(), call.stored[0], whole=(0,), name=call.name, **options)


def _recenter(x: Array, a: Array, **options: Any) -> Array:
    return _compose(x, jnp.concatenate([a, one(a)], -1), **options)


@overloaded
def revert(f: Operand, *, n: int | None = None, method: str = "auto") -> Result:
    """Returns the g with f(g(z)) = z.

    The result is NaN unless f[0] = 0 and f[1] != 0. The gradient in f[0] is then 0. The method
    "fft" means "auto" here.

    Examples:
      >>> print(js.revert([0, 1, -1], n=6))
      [ 0.  1.  1.  2.  5. 14.]
    """
    call = Call("revert", {"f": f}, n=n, method=_without_fft(method))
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
        return select((k > 0) & (k < length), g - change, 0), None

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
    unknown = pulled_back(ct, out, jnp.isnan(fit(out, 1)), f)  # Where there is no inverse.
    # From f(g) = z: dg = -g' g^j df[j] = -(g^(j+1))' df[j] / (j + 1). f[0] is pinned at 0.
    ct, terms = arrays.times_degrees(arrays.window(ct, -1, n + 1)), f.shape[-1]
    products = project_p.bind(ct, out, n=terms + 1, method=method)
    f_ct = -arrays.over_degrees(arrays.window(products, 1, terms), 1)
    return (with_constant(f_ct, 0) + unknown,)

"""The product of a batch of series, by a tree of products.

Factors with signs can cancel: (1 + z)^k (1 - z)^k is far smaller than either half. So the tree
gives every partial product a fair sample of the factors, whatever order they came in.

Factors of different sizes can leave the range of floats on the way: two tiny ones underflow before
two huge ones bring them back. So the large factors first hand powers of two to the small ones.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._core import checks
from jaxseries._core.call import Call, Operand, Result
from jaxseries._core.overloads import overloaded
from jaxseries._core.unknown import nan_where
from jaxseries._jax.guard import guard
from jaxseries._jax.scan import scan
from jaxseries._kernels import noise
from jaxseries._kernels.primitives import leading_zeros
from jaxseries._kernels.rare import if_any
from jaxseries._numbers.arrays import finite_part, fit, indices, magnitude, select, window
from jaxseries._numbers.lengths import ceil_div
from jaxseries._numbers.scaling import times_power_of_two
from jaxseries._ops.linear import part
from jaxseries._ops.products import times

# Each level of the tree compiles kernels of its own, so it has only this many. Beyond this width,
# though, a level's extra arithmetic would cost more than the binary tree takes in all.
_LEVELS, _WIDEST = 5, 10
# So few factors lose little in any order.
_FEW = 8
# Angles and logs are rounded to so many steps per turn or octave, so that rounding errors do not
# reorder equal factors, or roots on a ray.
_STEPS = 2**20
_NOISE = (
    "jaxseries.prod: the partial products cancel so far that some coefficients are rounding noise. "
    "Use a wider dtype."
)


@overloaded
def prod(x: Operand, axis: int = 0, *, n: int | None = None, method: str = "auto") -> Result:
    """Returns the product of the series along one batch axis, by a tree of products.

    The factors may come in any order, and tiny ones may offset huge ones. If their signs cancel so
    far that a coefficient is rounding noise, it is NaN.

    Args:
      x: a batch of series. An empty one gives 1.
      axis: the axis to multiply along. A negative one counts back from the end of `x.shape`,
        so the last batch axis is -2 for an array, and -1 for a `Series`.
      n: the number of coefficients; the factors then count as polynomials.
      method: "auto", "fft" or "direct".

    Examples:
      >>> print(js.prod([[1, 1], [1, 2], [1, 3]], n=4))
      [ 1.  6. 11.  6.]
    """
    call = Call("prod", {"x": x}, n=n, method=method)
    batch = call.arrays[0].shape[:-1]
    index = checks.batch_axis("prod", axis, len(batch), call.series is None)
    stored = max(call.stored[0] - 1, 0) * batch[index] + 1
    return call.run(_prod, call.length(), stored, axis=index, wide=call.wide)


def _widths(count: int) -> list[int]:
    """Returns how many factors each level of the tree multiplies, from the leaves up.

    Every partial product takes factors at one odd stride. So if they are sorted, even with
    conjugates or opposites side by side, it is a fair sample of them, and does not blow up.
    """
    if count <= 1:
        return []
    levels = max(min(math.log(count, 3), _LEVELS), math.log(count, _WIDEST))
    widths = []
    for left in range(math.ceil(levels - 1e-9), 1, -1):
        widths.append(2 * round((count ** (1 / left) - 1) / 2) + 1 if count > 8 else 3)
        count = ceil_div(count, widths[-1])
    return [count, *reversed(widths)]


def _in_one_row(x: Array) -> Array:
    """Lays the factors on the first axis end to end, as a kernel takes them."""
    return jnp.moveaxis(x, 0, -2).reshape(*x.shape[1:-1], len(x) * x.shape[-1])


def _factors(row: Array, count: int) -> Array:
    """Undoes `_in_one_row`."""
    return jnp.moveaxis(row.reshape(*row.shape[:-1], count, row.shape[-1] // count), -2, 0)


def _sorted_order(row: Array, count: int, **_: str) -> Array:
    """Returns the order that puts like factors side by side.

    It is by degree, and then by three numbers over the constant term: the linear term, which sorts
    roots around a circle or along a line, the highest term, and the sum of the terms.
    """
    x = _factors(row, count)
    degree = select(x != 0, indices(x), 0).max(-1, keepdims=True)
    probes = [x[..., 1:2]]
    if x.shape[-1] > 2:
        probes += [jnp.take_along_axis(x, degree, -1), x.sum(-1, keepdims=True)]
    first, numbers = x[..., :1], jnp.stack(probes)
    turns = (jnp.angle(first)[None] - jnp.angle(numbers)) / (2 * math.pi)
    sizes = finite_part(jnp.log2(abs(numbers))) - finite_part(jnp.log2(abs(first)))[None]
    angles, logs = (
        jnp.round(v.clip(-2000, 2000) * _STEPS).astype(np.int32) for v in (turns, sizes)
    )
    keys = [degree, *(key for pair in zip(angles % _STEPS, logs, strict=True) for key in pair)]
    places = jnp.zeros_like(degree) + indices(degree, -x.ndim)
    return _in_one_row(lax.sort((*keys, places), 0, num_keys=len(keys))[-1])


def _noise(y: Array, row: Array, count: int, method: str, wide: bool) -> Array:
    """Marks the coefficients of y that change too much if the factors are taken in reverse."""
    x = _factors(row, count)
    n, axis, size = y.shape[-1], y.ndim - 1, magnitude(finite_part(y))
    gap = magnitude(finite_part(_tree(x[::-1], n, method, wide) - y))
    # A coefficient may cancel to 0 between larger ones, as those of z^n - 1 do. Their rounding
    # errors are then its own. If the product is cut short, a larger one may be just beyond.
    scale = lax.cummax(size, axis)
    if n > len(x) * (x.shape[-1] - 1):
        scale = jnp.minimum(scale, lax.cummax(size, axis, reverse=True))
    rounding = 4 * len(x) * float(jnp.finfo(y.dtype).eps) * scale
    return noise.is_noise(y, noise.envelope(gap) - rounding, method, scale)


def _prod(x: Array, *, n: int, method: str, axis: int, wide: bool) -> Array:
    x = jnp.moveaxis(x, axis, 0)
    if len(x) <= _FEW or x.shape[-1] == 1:
        return _tree(x, n, method, wide)
    row, count = _in_one_row(lax.stop_gradient(x)), len(x)
    signed = (row != abs(row).astype(x.dtype)).any(-1, keepdims=True)  # Or nothing can cancel.
    order = if_any(signed, _sorted_order, row, n=count, dtype=np.int32, count=count, method=method)
    order = _factors(select(signed, order, indices(order)), count)
    x = jnp.take_along_axis(x, order, 0, mode="promise_in_bounds")
    y = _tree(x, n, method, wide)
    fixed = lax.stop_gradient((y, _in_one_row(x)))
    check = functools.partial(if_any, n=n, dtype=bool, count=count, method=method, wide=wide)
    lost = signed & check(signed, _noise, *fixed)
    return guard(nan_where(lost, y), lost, _NOISE)


def _octaves_to_gain(x: Array) -> Array:
    """Returns the log2 of a scale for each factor on the first axis. The logs add up to zero.

    A product underflows first in its leading term, which is the product of the factors' leading
    terms. It cannot overflow before the product of their sums of magnitudes does. So the aim is
    that each factor has a leading term of at most 1, and a sum of at least 1. Every further factor
    then moves a partial product away from 1 at both ends, and if the whole fits, so do its parts.

    To that end, each factor's *size* is brought to 1. Its log lies a `share` of the way from that
    of the leading term to that of the sum. All factors have the same share: the one for which the
    product of their sizes is nearest to 1.
    """
    terms, info = magnitude(finite_part(x)), jnp.finfo(x.dtype)
    lead = leading_zeros(terms)
    ends = jnp.stack([select(indices(x) == lead, terms, 0), terms]).sum(-1)
    first, total = jnp.log2(select(ends > 0, ends, 1).clip(info.tiny, info.max))
    span = total - first
    share = -first.sum(0, keepdims=True) / jnp.maximum(span.sum(0, keepdims=True), 1)
    size = first + share.clip(0, 1) * span
    # Only what cancels is handed over. The sizes that remain are all on one side of 1.
    excess, lack = jnp.maximum(size, 0), jnp.maximum(-size, 0)
    excesses, lacks = (jnp.maximum(v.sum(0, keepdims=True), 1) for v in (excess, lack))
    return jnp.minimum(excesses, lacks) * (lack / lacks - excess / excesses)


def _balanced(x: Array, widths: list[int]) -> Array:
    """Scales the factors by powers of two whose product is 1, for a tree of these widths."""
    batch, levels = x.shape[1:-1], range(len(widths))
    gains = _octaves_to_gain(lax.stop_gradient(x)).reshape(*widths, *batch)
    # Rounding to whole octaves must not add up within a partial product. So the gains are laid out
    # on the last axis with each partial product in one run, and their running sum is rounded.
    backwards = [-1 - level for level in levels]
    runs = jnp.moveaxis(gains, levels, backwards).reshape(*batch, len(x))
    sums = jnp.round(runs[..., :-1].cumsum(-1)).astype(np.int32).clip(-(2**29), 2**29)
    whole = (fit(sums, len(x)) - window(sums, -1, len(x))).reshape(*batch, *widths[::-1])
    return times_power_of_two(x, jnp.moveaxis(whole, backwards, levels).reshape(len(x), *batch, 1))


def _tree(x: Array, n: int, method: str, wide: bool) -> Array:
    """Multiplies along the first axis."""
    unit = fit(jnp.ones_like(x.sum(0, keepdims=True)[..., :1]), x.shape[-1])
    widths = _widths(len(x))
    x = jnp.concatenate([x, jnp.repeat(unit, math.prod(widths) - len(x), 0)])
    if len(x) > 2 and not wide:
        x = _balanced(x[..., :n], widths)
    for left, width in zip(range(len(widths), 0, -1), widths, strict=True):
        x = x.reshape(width, len(x) // width, *x.shape[1:])
        level = functools.partial(_fold, n=min(n, width * (x.shape[-1] - 1) + 1), method=method)
        # The lower levels are cheap to redo, and hold as many partial products as the upper ones.
        x = (jax.checkpoint(level) if left > 2 and width > 4 else level)(x)
    return part(x[0], n=n)


def _fold(x: Array, n: int, method: str) -> Array:
    """Multiplies along the first axis, one factor after another."""
    if len(x) == 2:
        return times(x[0], x[1], n=n, method=method)
    return scan(lambda y, f: (times(y, f, n=n, method=method), None), fit(x[0], n), x[1:])[0]

"""Wide numbers, which are a float and an integer exponent of two, and their arithmetic.

Nothing here is differentiated: `_wide/primitive.py` differentiates the plain program instead.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxseries._jax.scan import scan
from jaxseries._jax.types import PyTree
from jaxseries._numbers.arrays import fit, indices, select
from jaxseries._numbers.scaling import times_power_of_two

# Exponents lie within LIMIT of 0, and are stored with BIAS added. So padding with zeros pads with
# the number 0, a sum of two exponents fits in 32 bits, and one with a zero's is below any other.
LIMIT = 2**28
BIAS = 2 * LIMIT

_inlined = functools.partial(jax.jit, inline=True)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Wide:
    """The numbers mantissa * 2^(exponent - BIAS).

    A number is *tidy* if its mantissa's larger part is about 1 to 2, as it is in every result. A
    zero has the exponent 0, and inf and NaN have the greatest.
    """

    mantissa: Array
    exponent: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.mantissa.shape

    @property
    def ndim(self) -> int:
        return self.mantissa.ndim

    @property
    def size(self) -> int:
        return self.mantissa.size

    @property
    def dtype(self) -> np.dtype:
        return self.mantissa.dtype

    def __repr__(self) -> str:
        return (
            f"<wide {self.mantissa.dtype}{list(self.shape)}>"
            if hasattr(self.mantissa, "dtype")
            else "<wide>"
        )

    def __getitem__(self, index: PyTree) -> "Wide":
        return Wide(self.mantissa[index], self.exponent[index])


Number: TypeAlias = Array | Wide  # An array of either kind.


def each(f: Callable[..., PyTree], *xs: PyTree) -> PyTree:
    """Applies a function that only moves entries, to plain arrays or to wide ones."""
    return jax.tree.map(f, *xs)


def mantissa(x: Number) -> Array:
    """Returns the floats of a wide array, or a plain one."""
    return x.mantissa if isinstance(x, Wide) else x


def zeros(shape: Sequence[int], dtype: np.dtype) -> Wide:
    """Returns zeros."""
    return Wide(lax.full(shape, 0, dtype), lax.full(shape, 0, np.int32))


def where(condition: ArrayLike, x: Wide, y: Wide) -> Wide:
    """Is `jnp.where`."""
    return each(functools.partial(jnp.where, condition), x, y)


def masked(keep: ArrayLike, x: Wide) -> Wide:
    """Returns x where `keep` holds, and otherwise 0."""
    return each(lambda v: select(keep, v, 0), x)


def _parts(f: Callable[[Array], Array], m: Array) -> Array:
    return lax.complex(f(m.real), f(m.imag)) if jnp.iscomplexobj(m) else f(m)


def _size(m: Array) -> Array:
    return lax.max(abs(m.real), abs(m.imag)) if jnp.iscomplexobj(m) else abs(m)


def scaled(m: Array, k: Array) -> Array:
    """Returns 2^k m for k up to 127, and 0 from -127 down, which is negligible in any sum."""
    factor = lax.bitcast_convert_type(lax.max(k + 127, np.int32(0)) << 23, np.float32)
    return _parts(lambda v: _times(v, factor), m)


def _times(v: Array, factor: Array) -> Array:
    dtype = np.float64 if v.dtype == np.float64 else np.float32
    return (v.astype(dtype) * factor.astype(dtype)).astype(v.dtype)


def _near(m: Array, e: Array) -> tuple[Array, Array]:
    """Moves powers of two out of a mantissa in float32's range. A TPU has no float64 bits."""
    bits = lax.bitcast_convert_type(_size(m).astype(np.float32), np.int32)
    k = jnp.clip((bits >> 23) - 127, np.int32(-126), np.int32(126))
    return scaled(m, -k), e + k


def split(m: Array, e: ArrayLike = 0) -> tuple[Array, Array]:
    """Moves powers of two from any float to an exponent."""
    for step in (512, 256, 128) if jnp.finfo(m.dtype).bits == 64 else ():
        size = _size(m)
        large, small = size >= 2.0**step, size < 2.0**-step
        factor = select(large, 2.0**-step, select(small, 2.0**step, jnp.ones_like(size)))
        m = _parts(functools.partial(lax.mul, factor), m)
        e = e + step * (large.astype(np.int32) - small.astype(np.int32))
    return _near(m, jnp.asarray(e))


def _bounded(m: Array, e: Array) -> Wide:
    """Gives 0, inf and NaN their exponents, and turns what is out of range into them."""
    top, finite = np.int32(BIAS + LIMIT), jnp.isfinite(m)
    zero = (m == 0) | (e <= BIAS - LIMIT)
    over = e >= top
    factor = select(zero, 0, select(over, np.inf, jnp.ones_like(m.real)))
    m = jnp.where(finite, _parts(functools.partial(lax.mul, factor), m), m)
    return Wide(m, select(finite, select(zero, 0, lax.min(e, top)), top))


@_inlined
def of(x: ArrayLike, exponent: ArrayLike = BIAS) -> Wide:
    """Returns any floats, times 2^(exponent - BIAS), as wide numbers."""
    return _bounded(*split(jnp.asarray(x), jnp.asarray(exponent, np.int32)))


@_inlined
def tidied(m: Array, e: Array) -> Wide:
    """Is `of`, for a mantissa that has not left float32's range."""
    return _bounded(*_near(m, e))


def stray(x: Wide) -> Array:
    """Marks the entries that are no wide numbers, since only a zero has the exponent 0.

    `jax.jacfwd` makes them of a wide result: it keeps the mantissas' derivatives, whose units it
    cannot know, and sets the exponents to 0.
    """
    return (x.exponent == 0) & (x.mantissa != 0)


def without_strays(x: Wide) -> Wide:
    """Returns x with NaN in place of its `stray` entries."""
    return Wide(select(stray(x), np.nan, x.mantissa), select(stray(x), BIAS + LIMIT, x.exponent))


def plain(x: Number) -> Array:
    """Rounds wide numbers to floats."""
    return times_power_of_two(x.mantissa, x.exponent - BIAS) if isinstance(x, Wide) else x


@_inlined
def total(terms: Sequence[Wide]) -> Wide:
    """Adds terms, which need not be tidy."""
    top = functools.reduce(jnp.maximum, (x.exponent for x in terms))
    return tidied(
        functools.reduce(jnp.add, (scaled(x.mantissa, x.exponent - top) for x in terms)), top
    )


def add(x: Wide, y: Wide) -> Wide:
    """Returns x + y."""
    return total([x, y])


def neg(x: Wide) -> Wide:
    """Returns -x."""
    return Wide(-x.mantissa, x.exponent)


def term(x: Wide, y: Wide) -> Wide:
    """Returns x y as a term for a sum, which need not be tidy."""
    return Wide(x.mantissa * y.mantissa, x.exponent + y.exponent - BIAS)


@_inlined
def mul(x: Wide, y: Wide) -> Wide:
    """Returns x y."""
    product = term(x, y)
    return tidied(product.mantissa, product.exponent)


@_inlined
def div(x: Wide, y: Wide) -> Wide:
    """Returns x / y."""
    return tidied(x.mantissa / y.mantissa, x.exponent - y.exponent + BIAS)


@_inlined
def shifted(x: Wide, k: Array) -> Wide:
    """Returns 2^k x."""
    return _bounded(*jnp.broadcast_arrays(x.mantissa, x.exponent + jnp.clip(k, -BIAS, BIAS)))


def summed(x: Wide, axes: Sequence[int]) -> Wide:
    """Adds along axes. The terms need not be tidy."""
    top = jnp.max(x.exponent, axes, keepdims=True, initial=0)
    return tidied(scaled(x.mantissa, x.exponent - top).sum(axes), top.squeeze(axes))


def cumulative(f: Callable[[Wide, Wide], Wide], x: Wide) -> Wide:
    """Returns the running sums or products along the last axis, by doubling."""
    n = x.shape[-1]

    def step(x: Wide, lag: Array) -> tuple[Wide, None]:
        def delay(v: Array) -> Array:
            twice = jnp.concatenate([v, v], -1)
            return lax.dynamic_slice_in_dim(twice, n - lag, n, -1, allow_negative_indices=False)

        return where(indices(x.exponent) >= lag, f(each(delay, x), x), x), None

    return scan(step, x, 1 << np.arange(max(n - 1, 0).bit_length(), dtype=np.int32))[0]


def fitted(x: Number, length: int) -> PyTree:
    """Is `fit`, for plain arrays or wide ones."""
    return each(lambda v: fit(v, length), x)

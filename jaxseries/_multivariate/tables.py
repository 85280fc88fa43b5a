"""Substitutes a series in several variables in a *table*: the Taylor coefficients of a function.

So a function of one variable lends its care for rounding and range to several.
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._core.op import Op
from jaxseries._jax.batches import broadcast_batches
from jaxseries._jax.scan import scan
from jaxseries._kernels.multivariate.primitives import product_transposed, substitute_p
from jaxseries._multivariate.units import in_larger_units
from jaxseries._numbers.arrays import (
    differentiate,
    finite_part,
    fit,
    magnitude,
    one,
    select,
    with_constant,
)
from jaxseries._numbers.monomials import Monomials
from jaxseries._numbers.scaling import power_of_two, reach, times_power_of_two

# Gets a series a + b z, and `n=`. It returns n coefficients of a function of that.
Function = Callable[..., Array]

_substitute = Op.of(substitute_p)


@_substitute.pullback
def _(ct: Array, out: Array, x: Array, table: Array, *, monomials: Monomials) -> list[Array]:
    rest = with_constant(x, 0)

    def project(ct: Array, _: None) -> tuple[Array, Array]:
        return product_transposed(ct, rest, monomials), ct[..., 0]

    # The cotangent of entry k is the sum of ct times the coefficients of (x - x[0])^k.
    sums = scan(project, ct, length=min(table.shape[-1], monomials.order + 1))[1]
    slope = substitute_p.bind(x, differentiate(table), monomials=monomials)
    x_ct = product_transposed(ct, _below_the_order(slope, monomials), monomials)
    return [with_constant(x_ct, 0), fit(jnp.moveaxis(sums, 0, -1), table.shape[-1])]


def _below_the_order(x: Array, monomials: Monomials) -> Array:
    return fit(fit(x, monomials.below(monomials.order)), monomials.count)


def substitute(table: Array, x: Array, *, monomials: Monomials) -> Array:
    """Returns the sum of table[k] (x - x[0])^k."""
    return _substitute(*broadcast_batches(x, table), monomials=monomials)


def _unit(x: Array, radius: Array, monomials: Monomials) -> Array:
    """Returns the exponent of a power of two u, for a table of f(x[0] + u z).

    If x's terms grow steeply with their degree, the table of f(x[0] + z) may underflow where the
    result does not. With u, the table grows, and (x - x[0]) / u does not. The `radius` is the scale
    on which f varies, and the least unit.
    """
    x, radius = lax.stop_gradient((with_constant(finite_part(x), 0), magnitude(radius)))
    least, sizes = finite_part(jnp.log2(radius)), jnp.log2(magnitude(x))
    degrees = np.maximum(monomials.degrees(), 1).astype(sizes.dtype)
    growth = ((sizes - least) / lax.expand_dims(degrees, range(x.ndim - 1))).max(-1, keepdims=True)
    # No term of (x - x[0]) / u may underflow.
    room = select(x == 0, np.inf, sizes).min(-1, keepdims=True) - jnp.finfo(x.dtype).minexp - 2
    octaves = jnp.floor(jnp.minimum(least + jnp.maximum(growth, 0), room))
    return octaves.clip(-int(reach(x.dtype)), int(reach(x.dtype))).astype(np.int32)


def applied(
    f: Function, x: Array, radius: Array, monomials: Monomials, slope: bool = False
) -> Array:
    """Returns f(x) or, for its `slope`, f'(x). The radius is as in `_unit`."""
    octaves = _unit(x, radius, monomials)
    line = jnp.concatenate([x[..., :1], power_of_two(octaves, x.dtype).astype(x.dtype)], -1)
    table = f(line, n=monomials.order + 1 + slope)
    table = times_power_of_two(differentiate(table), -octaves) if slope else table
    return substitute(table, times_power_of_two(with_constant(x, 0), -octaves), monomials=monomials)


def by_table(f: Function) -> Op:
    """Returns the op for a function that varies on a scale of about 1."""

    def value(x: Array, *, monomials: Monomials) -> Array:
        return applied(f, x, one(x), monomials)

    op = Op(lambda x, monomials: in_larger_units(value, x, radius=one(x), monomials=monomials))

    @op.pullback
    def _(ct: Array, out: Array, x: Array, *, monomials: Monomials) -> list[Array]:
        return [product_transposed(ct, applied(f, x, one(x), monomials, slope=True), monomials)]

    return op

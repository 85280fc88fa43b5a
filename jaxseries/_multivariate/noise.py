"""Makes a power or an exponential NaN from the first degree that is lost in rounding noise.

Past its peak, x^p falls far below the rounding errors of its earlier coefficients, and a recurrence
carries those on. The same can happen to exp(x) at a high order, if x has terms of both signs.

So the function runs on three operands at once. The second differs from x in its last bits, rounds
differently, and so shows the *error*. The third differs by much more, and so shows the
*sensitivity*: how far rounding x alone moves the exact result. No method could beat that.

An error counts against the largest coefficient of its degree, since a single one may well cancel,
as those of x^k do in ((1 + x)^2 + y^2)^1.5. All sizes here are base-2 logs of magnitudes.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._jax.guard import guard
from jaxseries._kernels import noise
from jaxseries._multivariate.calculus import for_terms, over_factors
from jaxseries._multivariate.units import growth_rates
from jaxseries._numbers.arrays import (
    constant_term,
    finite_part,
    indices,
    magnitude,
    select,
    window,
    with_constant,
)
from jaxseries._numbers.monomials import Monomials

_LAST_BITS, _MUCH_MORE = 2, 2**12  # The relative changes of x, in units of eps.
_SENSITIVITIES = 100  # An error may be so many times the sensitivity.
_MESSAGE = (
    "jaxseries: from some degree on, a power or an exponential of a MultiSeries is lost in "
    "rounding errors, as a power may be past its peak. Ask for a lower order, or use a wider dtype."
)


def without_noise(
    f: Callable[..., Array],
    x: Array,
    *rest: Array,
    scale: Array,
    rows: Array | bool = True,
    monomials: Monomials,
) -> Array:
    """Returns `f(x, *rest, monomials=monomials)`, for use in the value of an op.

    Args:
      f: the function.
      x: the operand that is changed, in all but its constant term.
      *rest: the others, with the same batch shape.
      scale: about how far x must move to change f by its own size. It has one term.
      rows: marks those that may be noise.
      monomials: those of the series.
    """
    eps, degrees = float(jnp.finfo(x.dtype).eps), monomials.degrees()
    # Each term changes by its own share, from 1/2 to 1, with a sign that alternates by degree. An
    # even change could keep a pattern of x, such as a perfect square, and hide its sensitivity.
    uneven = (-1) ** degrees * (1 - np.arange(monomials.count) ** 2 * math.sqrt(2) % 1 / 2)
    changed = x * (1 + eps * _LAST_BITS), x * for_terms(1 + eps * _MUCH_MORE * uneven, x)
    operands = jnp.stack([x, *(with_constant(v, constant_term(x)) for v in changed)])
    runs = f(operands, *(lax.broadcast(v, [3]) for v in rest), monomials=monomials)

    first_lost = _first_lost_degree(*lax.stop_gradient((runs, x, scale)), monomials)
    lost = rows & (for_terms(degrees, x, first_lost.dtype) >= first_lost)
    return guard(select(lost, np.nan, runs[0]), lost, _MESSAGE)


def _size(x: Array) -> Array:
    return jnp.log2(magnitude(finite_part(x)))


def _first_lost_degree(runs: Array, x: Array, scale: Array, monomials: Monomials) -> Array:
    """Returns the first degree that is noise, on a last axis, or one past the order if none is.

    The `runs` are the results for x, for an operand near to x, and for one far from it.
    """
    n, info, (y, near, far) = monomials.order + 1, jnp.finfo(x.dtype), runs
    # A coefficient that is near to underflow is no noise.
    errors = select(_size(y) > info.minexp + info.nmant, _size(near - y), -np.inf)
    sizes = jnp.stack([_size(y), errors, _size(far - y) - math.log2(_MUCH_MORE)])
    # Coefficients are compared in the units of the variables that bring x's terms to its scale.
    rates = finite_part(growth_rates(_size(x) - _size(scale), monomials))
    sizes = jnp.moveaxis(sizes - over_factors(jnp.add, 0, rates, monomials)[None], -1, 0)
    largest = jax.ops.segment_max(sizes, monomials.degrees(), n, indices_are_sorted=True)
    size, error, sensitivity = jnp.moveaxis(largest, 0, -1)

    # An oscillating series passes close to zero, so a degree counts as large as its neighbours.
    k = indices(size)
    between = select(k < n - 1, (window(size, -1, n) + window(size, 1, n)) / 2, -np.inf)
    share = jnp.log2(noise.allowance(k.astype(size.dtype), x.dtype) / 2)
    is_large = error > jnp.maximum(size, between) + share
    is_avoidable = error > sensitivity + math.log2(_SENSITIVITIES)
    return select(is_large & is_avoidable, k, n).min(-1, keepdims=True)

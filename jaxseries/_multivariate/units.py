"""Changes the units of the variables, so that nothing underflows between the steps of a function.

In arcsin(1e-200 x + 1e100 y), the square of the argument loses its term in x^2, although the result
has one in x^2 y that is in range. If x is measured in a larger unit, 2^k x, each coefficient gains
a power of two. That is exact, and is undone at the end. With a term x^4 too, no unit suits
all terms. A coefficient that may then be wrong is NaN.
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._multivariate.calculus import for_terms, over_factors, taken
from jaxseries._numbers.arrays import finite_part, magnitude, select
from jaxseries._numbers.monomials import Monomials
from jaxseries._numbers.scaling import times_power_of_two

_HARMLESS = 8  # An underflow that is magnified by up to so many octaves counts as the result's own.


def _per_degree(sizes: Array, monomials: Monomials) -> Array:
    return sizes * for_terms(1 / np.maximum(monomials.degrees(), 1), sizes)


def growth_rates(sizes: Array, monomials: Monomials) -> Array:
    """Returns for each variable how many octaves each of its powers adds to a term, at most.

    Its own powers give a first guess. That is raised until it bounds the mixed terms too.
    """
    rates = finite_part(taken(_per_degree(sizes, monomials), monomials.pure_powers()).max(-2))
    excess = _per_degree(sizes - over_factors(jnp.add, 0, rates, monomials), monomials)
    return rates + excess[..., 1:].max(-1, keepdims=True)


def _lifts(rates: Array, radius: Array, monomials: Monomials) -> Array:
    """Returns the k of each variable, which is 0 unless its terms are small."""
    # At this rate, the highest power takes half of the range below 1. But the result grows as the
    # powers of the terms' sum over the radius do, and must not overflow.
    wanted = jnp.minimum(
        jnp.finfo(rates.dtype).minexp / (2 * monomials.order),
        jnp.log2(magnitude(radius) / (2 * monomials.variables)),
    )
    return select(wanted > rates, finite_part(jnp.floor(wanted - rates)), 0).astype(np.int32)


def _may_lack_a_term(y: Array, sizes: Array, rates: Array, monomials: Monomials) -> Array:
    """Marks the coefficients that an underflow may have changed, where no units would help.

    That takes a small term whose powers underflow, and large ones that magnify what is lost.
    """
    info, per_degree = jnp.finfo(y.dtype), _per_degree(sizes, monomials)[..., 1:]
    least = select(jnp.isfinite(per_degree), per_degree, 0).min(-1, keepdims=True)
    underflows = least * for_terms(monomials.degrees() - 1, least) < info.minexp
    gain = over_factors(jnp.add, 0, jnp.maximum(rates, 0), monomials)
    is_small = (y != 0) & (jnp.log2(magnitude(y)) < info.minexp + gain + info.nmant)
    return underflows & (gain > _HARMLESS) & is_small


def in_larger_units(
    f: Callable[..., Array], *xs: Array, radius: Array, monomials: Monomials
) -> Array:
    """Returns `f(*xs, monomials=monomials)`, for use in the value of an op.

    Args:
      f: a function of series, in several steps.
      *xs: its operands, of one shape.
      radius: about how far the constant terms are from a singularity of f.
      monomials: those of the series.
    """
    if monomials.order < 3:  # No term that has underflowed is multiplied by a variable again.
        return f(*xs, monomials=monomials)
    sizes = jnp.log2(jnp.stack([magnitude(finite_part(x)) for x in lax.stop_gradient(xs)]).max(0))
    rates = growth_rates(sizes, monomials)
    lifts = _lifts(rates, lax.stop_gradient(radius), monomials)
    octaves = over_factors(jnp.add, 0, lifts, monomials)
    y = f(*(times_power_of_two(x, octaves) for x in xs), monomials=monomials)
    lifted_sizes = sizes + octaves.astype(sizes.dtype)
    lost = _may_lack_a_term(lax.stop_gradient(y), lifted_sizes, rates, monomials)
    return select(lost, np.nan, times_power_of_two(y, -octaves))

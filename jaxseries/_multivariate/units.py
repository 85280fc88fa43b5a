"""Changes the units of the variables, so that nothing underflows between the steps of a function.

In arcsin(1e-200 x + 1e100 y), the square of the argument loses its term in x^2, although the result
has one in x^2 y that is in range. If x is measured in a larger unit, 2^k x, each coefficient gains
a power of two. That is exact, and is undone at the end.
"""

from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._multivariate.calculus import for_terms, over_factors, taken
from jaxseries._numbers.arrays import finite_part, magnitude, select
from jaxseries._numbers.monomials import Monomials
from jaxseries._numbers.scaling import times_power_of_two


def _lifts(xs: Sequence[Array], radius: Array, monomials: Monomials) -> Array:
    """Returns the k of each variable, which is 0 unless its terms are small."""
    largest = jnp.stack([magnitude(finite_part(x)) for x in xs]).max(0)
    sizes = jnp.log2(largest)
    per_degree = for_terms(1 / np.maximum(monomials.degrees(), 1), sizes)
    # A variable's rate is how many octaves each of its powers adds to a term. Its own powers give a
    # first guess. That is raised until it bounds the mixed terms too.
    rates = finite_part(taken(sizes * per_degree, monomials.pure_powers()).max(-2))
    excess = (sizes - over_factors(jnp.add, 0, rates, monomials)) * per_degree
    rates += excess[..., 1:].max(-1, keepdims=True)
    # At this rate, the highest power takes half of the range below 1. But the result grows as the
    # powers of the terms' sum over the radius do, and must not overflow.
    wanted = jnp.minimum(
        jnp.finfo(sizes.dtype).minexp / (2 * monomials.order),
        jnp.log2(magnitude(radius) / (2 * monomials.variables)),
    )
    return select(wanted > rates, finite_part(jnp.floor(wanted - rates)), 0).astype(np.int32)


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
    lifts = _lifts(*lax.stop_gradient((xs, radius)), monomials)
    octaves = over_factors(jnp.add, 0, lifts, monomials)
    lifted = (times_power_of_two(x, octaves) for x in xs)
    return times_power_of_two(f(*lifted, monomials=monomials), -octaves)

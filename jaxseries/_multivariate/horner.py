"""Horner's rule in several variables, on the tree of the monomials.

From the highest degree down, each monomial adds its sum, times its last variable, to its parent's
coefficient. What arrives at the root is the value of the polynomial.

A *point* has the variables on its first axis. On its last are the terms of a series, or one number.
The axes in between are a batch, which broadcasts against that of the polynomial.
"""

import functools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._jax.batches import broadcast_batches, vary_alike
from jaxseries._jax.scan import scan
from jaxseries._multivariate.arithmetic import times
from jaxseries._numbers.arrays import fit
from jaxseries._numbers.lengths import ceil_div
from jaxseries._numbers.monomials import Monomials

Multiply = Callable[[Array, Array], Array]
# The degrees of one stage are one loop, in which each takes as much work as the costliest.
_STAGES = 5


def _stages(order: int, count: int) -> list[range]:
    """Cuts the degrees from the order down to 1 into at most so many ranges."""
    size = max(ceil_div(order, count), 1)
    return [range(high, max(high - size, 0), -1) for high in range(order, 0, -size)]


def _aligned(s: Array, point: Array) -> tuple[Array, Array]:
    """Lays the coefficients of s out as a point is, and gives both one rank."""
    s, point = vary_alike(jnp.moveaxis(s, -1, 0)[..., None], point)
    rank = max(s.ndim, point.ndim)
    s, point = (lax.expand_dims(v, range(1, 1 + rank - v.ndim)) for v in (s, point))
    return s, point


def _as_sums(coefficients: Array, like: Array) -> Array:
    """Makes each coefficient a constant series, with the batch shape and the length of `like`."""
    return fit(broadcast_batches(coefficients, like[:1])[0], like.shape[-1])


def _descend(
    s: Array, sums: Array, point: Array, degrees: range, monomials: Monomials, multiply: Multiply
) -> Array:
    """Takes the sums of the monomials of the first of some degrees to those below the last."""
    tree, places = monomials.tree(), np.arange(len(sums))
    lower, own, higher = (np.array([[monomials.below(k + i)] for k in degrees]) for i in (-1, 0, 1))
    # Each degree gets as many sums as the first. The spare ones are added to no parent.
    children = np.minimum(own + places, higher - 1)
    parents = np.where(own + places < higher, tree.parent[children] - lower, len(sums))
    levels = tree.variable[children], parents, np.minimum(lower + places, own - 1)

    def step(sums: Array, level: list[Array]) -> tuple[Array, None]:
        variable, parent, terms = level
        start = _as_sums(jnp.take(s, terms, 0, mode="clip"), sums)
        products = multiply(sums, jnp.take(point, variable, 0, mode="clip"))
        return start.at[parent].add(products, indices_are_sorted=True, mode="drop"), None

    sums = scan(step, sums, [v.astype(np.int32) for v in levels])[0]
    return sums[: (own - lower)[-1].item()]


def value(
    s: Array, point: Array, monomials: Monomials, multiply: Multiply, stages: int = _STAGES
) -> Array:
    """Returns s at a point, whose entries have this product."""
    s, point = _aligned(s, point)
    sums = _as_sums(s[monomials.of_degree(monomials.order)], point)
    for degrees in _stages(monomials.order, stages):
        sums = _descend(s, sums, point, degrees, monomials, multiply)
    return sums[0]


def composed(s: Array, point: Array, outer: Monomials, inner: Monomials) -> Array:
    """Returns s at a point whose entries are series in several variables, with no constant terms.

    The sum of a monomial of degree k will be multiplied by k of them. So it is needed only to an
    order that is k lower, which saves most of the work.
    """
    (s, point), top = _aligned(s, point), min(outer.order, inner.order)
    sums = _as_sums(s[outer.of_degree(top)], point[..., :1])
    for degrees in _stages(top, _STAGES):
        needed = inner.up_to(inner.order - degrees[-1] + 1)
        sums, entries = fit(sums, needed.count), fit(point, needed.count)
        sums = _descend(
            s, sums, entries, degrees, outer, functools.partial(times, monomials=needed)
        )
    return fit(sums[0], inner.count)

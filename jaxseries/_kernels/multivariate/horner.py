"""Substitutes a series in several variables, with no constant term, in a polynomial in one."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxseries._jax.scan import scan
from jaxseries._kernels.multivariate import tiles
from jaxseries._kernels.multivariate.tiles import Table, Tile, gathered
from jaxseries._kernels.plan.settings import Plan
from jaxseries._kernels.slices import entry, put
from jaxseries._numbers.arrays import indices, select
from jaxseries._numbers.monomials import Monomials, places_in_groups


def substitute(x: Array, f: Array, *, monomials: Monomials, plan: Plan) -> Array:
    """Returns the sum of f[k] (x - x[0])^k, by Horner's rule y <- f[k] + (x - x[0]) y.

    Each later step raises the degrees by at least one. So the step for f[k] needs only the degrees
    up to order - k, and in d variables all steps together cost 1 + order / (2 d + 1) products.
    """
    order, count = monomials.order, monomials.count
    size = tiles.chunks_in_a_tile(monomials, plan, plan.multivariate.tiles_per_degree * order)
    table, width = tiles.tiling(monomials, size, False, False)
    # One loop takes all the tiles of all the steps.
    degrees = np.arange(min(order + 1, f.shape[-1]), dtype=np.int32)[::-1]
    needed = np.searchsorted(table.degree, order - degrees, "right")
    schedule = np.repeat(degrees, needed), places_in_groups(needed)

    def horner(x: Array, f: Array) -> Array:
        x, f = tiles.in_slots(x), jnp.moveaxis(f, -1, 0)
        half = len(x) + width  # The steps write the two halves of y by turns.

        def step(y: Array, item: tuple[Array, Array]) -> tuple[Array, None]:
            k, number = item
            tile = Tile(*(entry(v, number) for v in table))
            source, target = (k + 1) % 2 * half, k % 2 * half

            def term(left: Table, right: Table) -> Array:
                return gathered(x, left) * gathered(y, right.astype(np.int32) + source)

            new = tiles.sums(term, tile, width)
            new = select(indices(new, -new.ndim) + tile.start == 1, entry(f, k), new)
            return put(y, new, target + tile.start, 0), None

        y = scan(step, jnp.zeros_like(x, shape=(2 * half, *x.shape[1:])), schedule)[0]
        return tiles.from_slots(y, count)

    return tiles.in_groups_of_rows(horner, x, f, n=count, plan=plan)

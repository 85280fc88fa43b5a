"""The product of two series in several variables, and its transpose."""

import jax.numpy as jnp
from jax import Array, lax

from jaxseries._jax.scan import scan
from jaxseries._kernels.multivariate import tiles
from jaxseries._kernels.multivariate.tiles import Table, Tile, gathered
from jaxseries._kernels.plan.settings import Plan
from jaxseries._numbers.arrays import reverse, select
from jaxseries._numbers.monomials import Monomials


def times(a: Array, b: Array, cancels: bool) -> Array:
    """Multiplies entry by entry. If it `cancels`, 0 times inf or NaN is 0."""
    return select((a == 0) | (b == 0), 0, a * b) if cancels else a * b


def multiply(
    a: Array, b: Array, *, monomials: Monomials, transposed: bool, cancels: bool, plan: Plan
) -> Array:
    """Returns the sums of a[i] b[j] at i + j or, if `transposed`, those of a[i] b[i + j] at j."""
    size = tiles.chunks_in_a_tile(monomials, plan, plan.multivariate.tiles_of_a_product)
    steps, width = tiles.tiling(monomials, size, transposed, False)
    order = reverse if transposed else jnp.asarray

    def sums(a: Array, b: Array, cancels: bool) -> Array:
        taps, others = tiles.in_slots(a), tiles.in_slots(order(b), width)

        def term(left: Table, right: Table) -> Array:
            return times(gathered(taps, left), gathered(others, right), cancels)

        def step(y: Array, tile: Tile) -> tuple[Array, None]:
            outputs = y.at[tile.start + tile.output]
            chunks = tiles.chunk_sums(term, tile)
            return outputs.add(chunks, indices_are_sorted=True, mode="promise_in_bounds"), None

        y = scan(step, times(taps[1:2], others, cancels), steps)[0]
        return order(tiles.from_slots(y, monomials.count))

    def product(a: Array, b: Array) -> Array:
        y = sums(a, b, False)
        if not cancels:
            return y
        # To look for zeros takes a third more time, and only changes a NaN.
        return lax.cond(jnp.isnan(y).any(), lambda: sums(a, b, True), lambda: y)

    return tiles.in_groups_of_rows(product, a, b, n=monomials.count, plan=plan)

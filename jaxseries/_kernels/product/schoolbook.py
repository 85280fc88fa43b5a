"""The schoolbook product of two long rows, a tile of outputs at a time."""

from jax import Array, lax

from jaxseries._kernels.loops import loop
from jaxseries._kernels.plan.settings import Plan
from jaxseries._kernels.slices import Index, put
from jaxseries._kernels.sums.tiles import TiledProduct, skips_chunks, tile_for
from jaxseries._numbers.arrays import fit
from jaxseries._numbers.lengths import ceil_div


def product(x: Array, y: Array, start: int, length: int, plan: Plan) -> Array:
    """Returns `length` coefficients of x y from `start` on. inf and NaN count as zero."""
    skips = skips_chunks(len(x), len(y), length, plan)
    tile = tile_for(length, skips, plan)
    tiled = TiledProduct.of(x[None], y[None], start, tile, skips, plan)
    count = ceil_div(length, tile)

    def fill(i: Index, out: Array) -> Array:
        return put(out, tiled.tile(i * tile), i * tile)

    return fit(loop(0, count, fill, lax.full([count * tile], 0, x.dtype)), length)

"""Adds up the terms a[i] y[j] of each coefficient, from a table of the pairs of monomials.

The pairs of one output are cut into *chunks*, and each chunk is one fused sum of gathered entries.
A *tile* holds the chunks of consecutive outputs, and is one step of a loop. Pairs with the constant
term of a are left out, since a solve divides by it and Horner's rule has none.

While the loop runs, the monomials are the first axis, so that one gather fetches a whole vector of
batch rows. An index into that axis is a *slot*. Slot 0 holds a zero, which pads the chunks.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._kernels.plan.settings import Plan
from jaxseries._kernels.rows import in_groups
from jaxseries._numbers.arrays import window
from jaxseries._numbers.lengths import ceil_div
from jaxseries._numbers.monomials import Monomials, places_in_groups

CHUNK = 8
# Integers: NumPy's in a list of tiles, and traced ones in a step of the loop.
Table: TypeAlias = Any


class Tile(NamedTuple):
    """The pairs of some consecutive outputs. With one more first axis, it is a list of tiles.

    Attributes:
      left: the slot of a in each pair, with the shape (CHUNK, chunks).
      right: the same for y.
      output: for each chunk, its output, which counts from the first of the tile.
      start: the slot of that first output.
      degree: its degree.
    """

    left: Table
    right: Table
    output: Table
    start: Table
    degree: Table


class Tiling(NamedTuple):
    """All tiles in the order of their outputs, and the most outputs that one has."""

    tiles: Tile
    width: int


@functools.lru_cache(maxsize=32)
def tiling(monomials: Monomials, most_chunks: int, transposed: bool, by_degree: bool) -> Tiling:
    """Cuts the pairs into tiles.

    Args:
      monomials: those of the series.
      most_chunks: in a tile, unless one output has more.
      transposed: output j sums a[i] y[i + j]. The outputs and y then run from the last monomial to
        the first, so that an output still needs only earlier entries of y.
      by_degree: no tile has outputs of two degrees. So none needs another output of its own tile.
    """
    pairs, count, degrees = monomials.pairs(), monomials.count, monomials.degrees()
    left, right, output = (v[count:] for v in pairs)  # The first have the constant term of a.
    if transposed:
        right, output, degrees = count - 1 - output, count - 1 - right, degrees[::-1]
    terms = np.bincount(output, minlength=count)
    chunks = np.maximum((terms + CHUNK - 1) // CHUNK, 1)
    starts = _starts(chunks, most_chunks, degrees if by_degree else np.zeros_like(degrees))
    outputs, size = np.diff(starts, append=count), np.add.reduceat(chunks, starts).max()

    # Where each output's chunks go, if the tiles are laid end to end.
    tile, before = np.repeat(np.arange(len(starts)), outputs), np.cumsum(chunks) - chunks
    first_chunk = (tile * size + before - before[starts][tile]).astype(np.int32)
    places = np.repeat(first_chunk * CHUNK, terms) + places_in_groups(terms)
    by_output = np.argsort(output, kind="stable")

    def slots(numbers: np.ndarray) -> np.ndarray:
        table = np.zeros(len(starts) * size * CHUNK, np.uint16 if count < 2**15 else np.uint32)
        table[places] = numbers[by_output] + 1
        return np.ascontiguousarray(table.reshape(-1, size, CHUNK).swapaxes(1, 2))

    own = np.full(len(starts) * size, outputs.max() - 1, np.int32)
    own[np.repeat(first_chunk, chunks) + places_in_groups(chunks)] = np.repeat(
        places_in_groups(outputs), chunks
    )
    tiles = Tile(slots(left), slots(right), own.reshape(-1, size), starts + 1, degrees[starts])
    return Tiling(tiles, int(outputs.max()))


def _starts(chunks: np.ndarray, most_chunks: int, kinds: np.ndarray) -> np.ndarray:
    """Returns the first output of each tile. It takes as many of one kind as fit."""
    totals, size = np.cumsum(chunks), max(most_chunks, chunks.max())
    ends_of_kinds = np.flatnonzero(np.diff(kinds, append=-1)) + 1
    starts = [0]
    while (start := starts[-1]) < len(chunks):
        fitting = np.searchsorted(totals, totals[start] - chunks[start] + size, "right")
        end_of_kind = ends_of_kinds[np.searchsorted(ends_of_kinds, start, "right")]
        starts.append(int(min(fitting, end_of_kind)))
    return np.array(starts[:-1], np.int32)


def chunks_in_a_tile(monomials: Monomials, plan: Plan, parts: int) -> int:
    """Returns a size that makes about so many tiles, or more if they would be too large."""
    chunks = monomials.pair_count // CHUNK + monomials.count // 2
    return min(ceil_div(chunks, max(parts, 1)), plan.multivariate.max_chunks)


def in_slots(x: Array, room: int = 0) -> Array:
    """Moves the coefficients to the first axis, with a zero before them and so many after."""
    return jnp.moveaxis(window(x, -1, 1 + x.shape[-1] + room), -1, 0)


def from_slots(x: Array, count: int) -> Array:
    """Undoes `in_slots`."""
    return jnp.moveaxis(x[1 : 1 + count], 0, -1)


def gathered(x: Array, slots: Table) -> Array:
    """Returns `x[slots]`, for a vector of slots that are in range."""
    axes = lax.GatherDimensionNumbers(tuple(range(1, x.ndim)), (0,), (0,))
    return lax.gather(x, slots[:, None], axes, (1, *x.shape[1:]), mode="promise_in_bounds")


def by_output(combine: Callable[..., Array], chunks: Array, tile: Tile, width: int) -> Array:
    """Combines the chunks of each output, by a function like `jax.ops.segment_sum`."""
    return combine(chunks, tile.output, width, indices_are_sorted=True, mode="promise_in_bounds")


def chunk_sums(term: Callable[[Table, Table], Array], tile: Tile) -> Array:
    """Returns the sum of `term(left, right)` over the pairs of each chunk."""
    return functools.reduce(jnp.add, map(term, tile.left, tile.right))


def sums(term: Callable[[Table, Table], Array], tile: Tile, width: int) -> Array:
    """Returns that over the pairs of each output, and then zeros."""
    return by_output(jax.ops.segment_sum, chunk_sums(term, tile), tile, width)


def in_groups_of_rows(f: Callable[..., Array], *xs: Array, n: int, plan: Plan) -> Array:
    """Applies f, which gives n coefficients, to as many rows at a time as stay in the cache."""
    batch, size = xs[0].shape[:-1], plan.multivariate.lanes
    rows = math.prod(batch)
    if not plan.device.rows_in_turn or jax.export.is_symbolic_dim(rows) or not batch:
        return f(*xs)
    groups = ceil_div(rows, size)
    return in_groups(lambda row: f(*row), batch, xs, ceil_div(rows, groups), n)

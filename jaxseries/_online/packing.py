"""Packs arrays as the rows of one array for each dtype, so that one kernel moves them all."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax

from jaxseries._jax.types import Shape, Shaped

# An array for the name of each dtype.
Packed = dict[str, Array]


class Packing:
    """The layout of some arrays, each of which ends in the axes of the `lanes`."""

    def __init__(self, likes: Sequence[Shaped], lanes: Shape):
        self._likes, self._lanes = likes, lanes
        self._starts = [
            sum(v.size for v in likes[:i] if v.dtype == like.dtype) for i, like in enumerate(likes)
        ]
        self._sizes = {v.dtype.name: i + v.size for i, v in zip(self._starts, likes, strict=True)}

    def zeros(self, before: Sequence[int] = (), after: Sequence[int] = ()) -> Packed:
        """Returns packed zeros, with more axes."""
        shapes = {name: (*before, size, *self._lanes, *after) for name, size in self._sizes.items()}
        return {name: jnp.zeros(shape, name) for name, shape in shapes.items()}

    def packed(self, xs: Sequence[Array]) -> Packed:
        """Packs the arrays."""
        rows = [x.reshape(v.size, *self._lanes) for x, v in zip(xs, self._likes, strict=True)]
        return {
            name: jnp.concatenate([x for x in rows if x.dtype.name == name]) for name in self._sizes
        }

    def updated(self, table: Packed, xs: Sequence[Array], at: Array) -> Packed:
        """Writes the arrays at one index of a first axis. Packing long rows would copy them."""
        table = dict(table)
        for x, like, start in zip(xs, self._likes, self._starts, strict=True):
            rows, where = x.reshape(1, like.size, *self._lanes), [start, *(0 for _ in self._lanes)]
            corner = [at, *(jnp.asarray(i, at.dtype) for i in where)]
            table[x.dtype.name] = lax.dynamic_update_slice(
                table[x.dtype.name], rows, corner, allow_negative_indices=False
            )
        return table

    def part(self, rows: Packed, places: Sequence[int]) -> Array:
        """Returns one array in its shape, or the rows of several that are neighbours."""
        first, last = self._likes[places[0]], self._likes[places[-1]]
        start, end = self._starts[places[0]], self._starts[places[-1]] + last.size
        x = lax.slice_in_dim(rows[first.dtype.name], start, end)
        return x.reshape((*first.shape, *x.shape[1:])) if len(places) == 1 else x

    def unpacked(self, rows: Packed, start: int = 0) -> list[Array]:
        """Undoes `packed`, from one array on."""
        return [self.part(rows, [i]) for i in range(start, len(self._likes))]

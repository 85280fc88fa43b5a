"""Lays the unknowns of an equation out as real vectors, for Newton's iteration."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax

from jaxseries._jax.types import Jaxpr, Shaped
from jaxseries._taylor.reading import outline


class Vectors:
    """One vector for all the unknowns, or one for each entry if f is elementwise.

    Attributes:
      eps: that of the narrowest unknown.
      size: the length of a vector.
    """

    def __init__(self, jaxpr: Jaxpr, likes: Sequence[Shaped]):
        self._likes = likes
        self._batch = likes[0].shape if outline.is_elementwise(jaxpr, len(likes)) else ()
        self.eps = max(float(jnp.finfo(v.dtype).eps) for v in likes)
        self.size = sum(self._entries(v) * self._parts(v) for v in likes)

    def _entries(self, like: Shaped) -> int:
        return 1 if self._batch else like.size

    def _parts(self, like: Shaped) -> int:
        return 2 if jnp.issubdtype(like.dtype, jnp.complexfloating) else 1

    def joined(self, xs: Sequence[Array]) -> Array:
        """Returns the vectors, on a last axis, for arrays like the unknowns."""
        parts = (v for x in xs for v in ((x.real, x.imag) if jnp.iscomplexobj(x) else [x]))
        return jnp.concatenate([v[..., None] if self._batch else v.ravel() for v in parts], -1)

    def split(self, y: Array) -> list[Array]:
        """Undoes `joined`."""
        xs: list[Array] = []
        start = 0
        for like in self._likes:
            size, real = self._entries(like), jnp.finfo(like.dtype).dtype
            starts = (start + part * size for part in range(self._parts(like)))
            parts = [y[..., i : i + size].astype(real) for i in starts]
            x = lax.complex(*parts) if len(parts) == 2 else parts[0]
            xs, start = [*xs, x.reshape(like.shape)], start + len(parts) * size
        return xs

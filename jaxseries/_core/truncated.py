"""What the ops need to know of a `Series`, whose operators in turn call the ops."""

from collections.abc import Callable
from typing import Any

from jax import Array


class Truncated:
    """Stored coefficients, followed by exact zeros up to the known length."""

    __slots__ = ("_coeffs", "_known")
    _coeffs: Array
    _known: int
    tree_unflatten: Callable[[int, Any], Any]  # Builds a series, with no checks.

    @property
    def coeffs(self) -> Array:
        """The stored coefficients."""
        return self._coeffs

    @property
    def known(self) -> int:
        """How many coefficients are known."""
        return self._known

"""What the ops need to know of a `Series`, whose operators in turn call the ops."""

from typing import Any, Self

import jax

from jaxseries._numbers import wide


class Truncated:
    """Stored coefficients, followed by exact zeros up to the known length.

    JAX rebuilds a pytree around whatever leaves a transformation made, and `jacfwd` gives them a
    new last axis. So the number of stored coefficients is static data, and is compared with the
    leaf whenever that is read. Where the two lengths happen to agree, `last_axis` has to tell.
    """

    __slots__ = ("_has_new_axis", "_known", "_leaf", "_length")
    _leaf: Any  # An array, plain or wide, or a placeholder of JAX's.
    _length: int  # How many coefficients are stored.
    _known: int
    _has_new_axis: bool  # The leaf's last axis has the stored length, but holds something else.

    @classmethod
    def _of(cls, coeffs: Any, known: int) -> Self:
        """Builds a series from plain or wide coefficients, with no checks."""
        series = object.__new__(cls)
        series._leaf, series._length, series._known = coeffs, coeffs.shape[-1], known
        series._has_new_axis = False
        return series

    @property
    def _coeffs(self) -> Any:
        """The stored coefficients, plain or wide."""
        if fault := self._fault():
            kind = type(self).__name__
            raise ValueError(
                f"{kind}: {fault}. That happens when jax.jacfwd, jacrev, hessian or "
                f"vmap(out_axes=-1) returns a {kind}. Have the function return s.to_array() or "
                "s.coefficient(k), or use out_axes=0. For the raw leaf, call jax.tree.leaves."
            )
        return self._leaf

    def _fault(self) -> str:
        """Says why the leaf does not hold this series' coefficients, or returns ""."""
        leaf, floats = self._leaf, wide.mantissa(self._leaf)
        if isinstance(floats, Truncated) or not hasattr(floats, "shape"):
            return f"its coefficients have become a {type(floats).__name__}"
        if isinstance(leaf, wide.Wide) and leaf.exponent.dtype == jax.dtypes.float0:
            return "this is the derivative of a wide series' private leaves"
        if self._has_new_axis or leaf.shape[-1:] != (self._length,):
            return (
                f"its leaf has the shape {leaf.shape}, whose last axis is not its {self._length} "
                "stored coefficients"
            )
        return ""

    @property
    def known(self) -> int:
        """How many coefficients are known."""
        return self._known


class Multivariate(Truncated):
    """A series in several variables. It stores all its terms, and `known` counts their degrees."""

    __slots__ = ()


def is_wide(x: object) -> bool:
    """Says whether x is a wide series."""
    return isinstance(x, Truncated) and isinstance(x._leaf, wide.Wide)


def data_of(x: Truncated) -> Any:
    """Returns the stored coefficients as they are, plain or wide."""
    return x._coeffs

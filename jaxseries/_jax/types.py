"""Names for the kinds of value that JAX hands around."""

from typing import Any, Protocol, TypeAlias

import numpy as np
from jax.extend import core

# A traced program. Before JAX 0.12, only a closed one holds its own constants.
Jaxpr: TypeAlias = core.Jaxpr | core.ClosedJaxpr
# An operand or a result of an equation in a jaxpr.
Atom: TypeAlias = core.Var | core.Literal
# Nested tuples, lists, dicts and registered classes. Python's types cannot describe their leaves.
PyTree: TypeAlias = Any
Shape: TypeAlias = tuple[int, ...]


class Shaped(Protocol):
    """An array, or the description of one."""

    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> np.dtype: ...

    @property
    def size(self) -> int: ...

"""Differentiable tensor ops. Shapes align at the end, as in NumPy."""

from jaxseries._ops.tensor import (
    argmax_as,
    as_scalar,
    constant_as,
    dot,
    flat,
    max_as,
    moddims,
    norm,
    norm2,
    scale,
    softmax_as,
    sum_as,
    tile_as,
)

__all__ = [
    "argmax_as",
    "as_scalar",
    "constant_as",
    "dot",
    "flat",
    "max_as",
    "moddims",
    "norm",
    "norm2",
    "scale",
    "softmax_as",
    "sum_as",
    "tile_as",
]

"""The product and the triangular solve, as JAX primitives that pick their algorithm late."""

from jaxseries._kernels.plan import METHODS, Method
from jaxseries._kernels.primitives import (
    exponential,
    logarithm,
    power,
    power_slope,
    product,
    product_transposed,
    quotient,
    quotient_transposed,
)

__all__ = [
    "METHODS",
    "Method",
    "exponential",
    "logarithm",
    "power",
    "power_slope",
    "product",
    "product_transposed",
    "quotient",
    "quotient_transposed",
]

"""Tells the coefficients that have drowned in rounding noise from those that are right."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxseries._numbers.arrays import degrees, finite_part, magnitude, window


def tolerance(dtype: np.dtype) -> float:
    """Returns the relative error, by an estimate, above which a coefficient becomes NaN."""
    return 1e-8 if jnp.finfo(dtype).bits == 64 else 1e-4


def allowance(k: Array, dtype: np.dtype) -> Array:
    """Returns the `tolerance` at degree k. Rounding the operands alone costs about k eps there."""
    return tolerance(dtype) + 4 * float(jnp.finfo(dtype).eps) * k


def envelope(size: Array) -> Array:
    """Raises each size to the geometric mean of its two neighbours, if that is larger.

    An oscillating series passes close to zero, where a small error looks large.
    """
    root, n = jnp.sqrt(size), size.shape[-1]
    return jnp.maximum(size, window(root, -1, n) * window(root, 1, n))


def is_noise(y: Array, error: Array, method: str, least: Array | float = 0) -> Array:
    """Marks the coefficients of y whose estimated error is too large to hand them out.

    Args:
      y: the coefficients.
      error: the size of each one's error.
      method: with "fft", errors count against the largest coefficient.
      least: errors count against at least this size.
    """
    size = magnitude(finite_part(y))
    size = size.max(-1, keepdims=True) if method == "fft" else envelope(size)
    allowed = allowance(degrees(error), y.dtype)
    return jnp.isfinite(y) & (y != 0) & (error > allowed * jnp.maximum(size, least))

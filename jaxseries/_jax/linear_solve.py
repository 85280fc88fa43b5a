"""Ties the leaves of a `custom_linear_solve` together.

JAX 0.10 transposes one only if all its leaves are linear, or none. Adding a zero that is linear in
every leaf makes them all so.
"""

import functools

import jax
import numpy as np
from jax import Array, lax

from jaxseries._jax.jaxprs import is_inexact
from jaxseries._jax.types import PyTree


def linear_zero(tree: PyTree) -> Array:
    """Returns a 0 that is linear in every leaf."""
    parts = (v[None][:0].sum().real for v in jax.tree.leaves(tree) if is_inexact(v))
    return functools.reduce(lax.add, (v.astype(np.float32) for v in parts))


def tied(tree: PyTree, zero: Array) -> PyTree:
    """Adds a `linear_zero` to each leaf."""
    return jax.tree.map(lambda v: v + zero.astype(v.dtype), tree)

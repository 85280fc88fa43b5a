"""Pytree helpers."""

from collections.abc import Callable
from numbers import Number

import jax
import numpy as np

from jaxseries._jax.types import PyTree


def is_number_list(x: object) -> bool:
    """Says whether x is a list of Python numbers, or of such lists, that can stand for an array."""

    def numeric(v: object) -> bool:
        if isinstance(v, list):
            return all(map(numeric, v))
        return isinstance(v, Number | np.generic)

    return isinstance(x, list) and numeric(x)


def is_data(x: object) -> bool:
    """Says whether a leaf is an array, its description or a Python float. Others stay static."""
    array = hasattr(x, "shape") and hasattr(x, "dtype") and not isinstance(x, type)
    return array or isinstance(x, float | complex)


def split(
    tree: PyTree, chosen: Callable[[PyTree], bool], is_leaf: Callable[[PyTree], bool] | None = None
) -> tuple[list[PyTree], list[PyTree], Callable[[PyTree], PyTree]]:
    """Returns the paths of the chosen leaves, those leaves, and a function that replaces them."""
    entries, structure = jax.tree_util.tree_flatten_with_path(tree, is_leaf)
    places = [i for i, (_, leaf) in enumerate(entries) if chosen(leaf)]

    def rebuild(values: PyTree) -> PyTree:
        leaves = [leaf for _, leaf in entries]
        for place, value in zip(places, values, strict=True):
            leaves[place] = value
        return jax.tree.unflatten(structure, leaves)

    return [entries[i][0] for i in places], [entries[i][1] for i in places], rebuild

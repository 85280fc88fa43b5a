"""From a user's call to a flat function: one from float arrays to a list of float arrays."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxseries._jax import jaxprs
from jaxseries._jax.trees import is_data, split
from jaxseries._jax.types import PyTree

HostOrDevice: TypeAlias = Array | np.ndarray
Flat = Callable[..., list[Array]]
Argnums = int | Sequence[int] | None


def positions(function: str, argnums: Argnums, count: int) -> list[int]:
    """Returns the places of the arguments that are differentiated: by default, all."""
    if argnums is None:
        return list(range(count))
    chosen = [operator.index(i) for i in np.ravel(argnums)]
    if not all(-count <= i < count for i in chosen):
        raise ValueError(
            f"{function}: got argnums={argnums!r} for {count} positional arguments. Pass the "
            "positions of some of them."
        )
    return sorted({i % count for i in chosen})


def random_like(rng: np.random.Generator, x: Any) -> PyTree:
    """Returns standard normal entries, small integers or keys, with the shape and dtype of x."""
    if jaxprs.is_key(x):
        data = jax.eval_shape(jax.random.key_data, x)
        return jax.random.wrap_key_data(
            rng.integers(0, 2**32, data.shape, np.uint32), dtype=x.dtype
        )
    if not jaxprs.is_inexact(x):
        return rng.integers(0, 2 if x.dtype == bool else 3, x.shape).astype(x.dtype)
    values: np.ndarray = rng.standard_normal(x.shape)
    if jnp.issubdtype(x.dtype, jnp.complexfloating):
        values = values + 1j * rng.standard_normal(x.shape)
    return np.asarray(values).astype(x.dtype)


def concrete(tree: PyTree, rng: np.random.Generator, differentiated: bool = True) -> PyTree:
    """Fills each `ShapeDtypeStruct` at random, and makes JAX arrays of data to differentiate."""

    def is_spec(x: PyTree) -> bool:
        return isinstance(x, jax.ShapeDtypeStruct)

    def array(x: PyTree) -> Array:
        x = random_like(rng, x) if is_spec(x) else x
        strong = isinstance(x, Array) and (jaxprs.is_key(x) or not x.weak_type)
        return x if strong else jax.device_put(np.asarray(x, jnp.result_type(x)))

    _, leaves, rebuild = split(tree, is_data if differentiated else is_spec)
    return rebuild(map(array, leaves)) if leaves else tree


def concrete_call(
    args: Sequence[PyTree],
    kwargs: Mapping[str, PyTree] | None,
    places: list[int],
    rng: np.random.Generator,
) -> tuple[list[PyTree], dict[str, PyTree]]:
    """Returns the arguments and keywords, each made `concrete`."""
    filled = [concrete(x, rng, i in places) for i, x in enumerate(args)]
    return filled, {name: concrete(x, rng, False) for name, x in (kwargs or {}).items()}


def float_leaves(tree: PyTree) -> list[Array]:
    """Returns the leaves that can have a gradient."""
    arrays = (jnp.asarray(x) for x in jax.tree.leaves(tree) if is_data(x))
    return [x for x in arrays if jaxprs.is_inexact(x)]


def flatten(
    f: Callable[..., PyTree],
    args: Sequence[PyTree],
    places: list[int],
    kwargs: Mapping[str, PyTree],
) -> tuple[Flat, list[str], list[Array]]:
    """Returns f as a function of the float leaves at these places, their paths, and the leaves."""
    paths, leaves, rebuild = split({i: args[i] for i in places}, jaxprs.is_inexact)
    names = [f"args{jax.tree_util.keystr(path)}" for path in paths]
    call = jaxprs.with_operands(functools.partial(f, **kwargs), args, places)
    return lambda *xs: float_leaves(call(*rebuild(xs).values())), names, leaves

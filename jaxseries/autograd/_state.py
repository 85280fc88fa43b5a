"""Checkpoints: the persistable values as a flat dict of arrays."""

import warnings
from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxseries._jax.jaxprs import is_key
from jaxseries._jax.trees import split
from jaxseries._jax.types import PyTree
from jaxseries._series_array import SeriesArray
from jaxseries.autograd._variable import Variable, is_variable, path_name, shaped_like, stored


def _escaped(name: str) -> str:
    """`numpy.savez(file, **state)` would take these two names for its own arguments."""
    return f"./{name}" if name in ("file", "allow_pickle") else name


def _persistable(
    function: str, tree: PyTree
) -> tuple[dict[str, Variable], Callable[[PyTree], PyTree]]:
    paths, variables, rebuild = split(tree, lambda x: is_variable(x) and x.persistable, is_variable)
    names = [_escaped(path_name(path)) for path in paths]
    if len(set(names)) < len(names):
        raise ValueError(f"{function}: two of the paths {names} read the same. Rename a key.")
    if not names:
        warnings.warn(
            f"{function}: no Variable is persistable, so the state is empty. Make them with "
            "Variable(value, persistable=True).",
            stacklevel=3,
        )
    return dict(zip(names, variables, strict=True)), rebuild


def state(tree: PyTree) -> dict[str, Array]:
    """Returns the persistable values as a flat dict from paths to arrays.

    A Series gives its `stored` coefficients, and a PRNG key its `jax.random.key_data`. The paths
    "file" and "allow_pickle", which `numpy.savez` reserves, get "./" in front.

    Examples:
      >>> list(autograd.state({"layer": [autograd.Variable(1.0, persistable=True)]}))
      ['layer/0']
    """
    return {
        name: jax.random.key_data(v.value) if is_key(v.value) else stored(v.value)
        for name, v in _persistable("state", tree)[0].items()
    }


def _restored(what: str, saved: PyTree, old: PyTree) -> PyTree:
    if is_key(old) and not is_key(saved):
        data = shaped_like(what, saved, jax.eval_shape(jax.random.key_data, old))
        return jax.random.wrap_key_data(data, impl=jax.random.key_impl(old))
    if isinstance(saved, np.ndarray) and saved.dtype.type is np.void:
        # NumPy's files hold the bytes of a dtype that is not NumPy's own, but not its name.
        dtype = jnp.dtype(jnp.bfloat16) if saved.itemsize == 2 else old.dtype
        if dtype.itemsize != saved.itemsize:
            raise TypeError(
                f"{what} has lost its dtype, which was not {old.dtype}. Load it into a Variable of "
                "the dtype that it was saved from."
            )
        saved = saved.view(dtype)
    if not isinstance(saved, SeriesArray | jax.core.Tracer) and not is_key(saved):
        saved = _exactly(what, np.asarray(saved), old.dtype)
    return shaped_like(what, saved, old)


def _exactly(what: str, saved: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Converts on the host, where nothing is cut to 32 bits. Floats may round, but not overflow."""
    if np.iscomplexobj(saved) and not jnp.issubdtype(dtype, jnp.complexfloating):
        return saved  # `like` refuses it.
    with np.errstate(all="ignore"):
        converted = saved.astype(dtype)
    if jnp.issubdtype(dtype, jnp.inexact):
        changed = np.isfinite(saved) & ~np.isfinite(converted)
    else:
        changed = converted != saved
    if changed.any():
        raise ValueError(
            f"{what} holds {saved[changed][0]}, which the Variable's dtype {dtype} cannot. Load it "
            f"into a Variable of dtype {saved.dtype}; 64 bits need jax_enable_x64."
        )
    return converted


def _placed(new: PyTree, old: PyTree) -> PyTree:
    """Puts an array on the devices of the one that it replaces, if that has chosen any."""
    if isinstance(old, jax.core.Tracer):
        return new
    chosen = old.committed if isinstance(old, Array) else getattr(old, "sharding", None)
    return jax.device_put(new, old.sharding) if chosen else new


def load_state(tree: PyTree, saved: Mapping[str, PyTree]) -> PyTree:
    """Returns the tree with its persistable values taken from a `state`, whose paths must match.

    Each value keeps its dtype and its sharding. A saved number that the dtype cannot hold raises.

    Examples:
      >>> tree = {"w": autograd.Variable(1.0, persistable=True)}
      >>> print(autograd.load_state(tree, {"w": 5.0})["w"].value)
      5.0
    """
    variables, rebuild = _persistable("load_state", tree)
    saved = {_escaped(name): saved[name] for name in saved}
    if set(variables) != set(saved):
        raise ValueError(
            f"load_state: the state lacks {sorted(set(variables) - set(saved))} and has extra "
            f"{sorted(set(saved) - set(variables))}. Pass the state of a tree with the same paths."
        )

    def loaded(name: str, old: Variable) -> Variable:
        new = _restored(f"load_state: {name!r}", saved[name], old.value)
        return old.replace(value=jax.tree.map(_placed, new, old.value))

    return rebuild(loaded(name, v) for name, v in variables.items())

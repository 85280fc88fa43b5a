"""Lets `jax.export` and Flax serialize the library's pytrees.

Flax keeps a registry of its own, and takes half a second to import. So the library does not import
it, but registers its types as soon as the program does.
"""

import functools
import importlib.abc
import importlib.machinery
import json
import sys
from collections.abc import Sequence
from types import ModuleType

import jax

from jaxseries._jax.types import PyTree

_FLAX = "flax.serialization"
_TYPES: list[type] = []


def register(cls: type, name: str) -> None:
    """Registers a pytree whose static data is a flat tuple. Saved exports hold the name."""
    jax.export.register_pytree_node_serialization(
        cls,
        serialized_name=name,
        serialize_auxdata=lambda static: json.dumps(static).encode(),
        deserialize_auxdata=lambda text: tuple(json.loads(text)),
    )
    _TYPES.append(cls)
    if _FLAX in sys.modules:
        _register_with_flax(sys.modules[_FLAX], cls)


def _register_with_flax(flax: ModuleType, cls: type) -> None:
    to_state, from_state = (functools.partial(f, flax) for f in (_to_state, _from_state))
    flax.register_serialization_state(cls, to_state, from_state, override=True)


def _children(node: PyTree) -> tuple[dict[str, PyTree], PyTree]:
    """Returns a node's children by name, and its structure."""
    pairs, structure = jax.tree_util.tree_flatten_with_path(node, lambda x: x is not node)
    return {jax.tree_util.keystr(path, simple=True): child for path, child in pairs}, structure


def _to_state(flax: ModuleType, node: PyTree) -> dict[str, PyTree]:
    return flax.to_state_dict(_children(node)[0])


def _from_state(flax: ModuleType, target: PyTree, state: dict[str, PyTree]) -> PyTree:
    """Returns the saved children in the target's structure, which supplies the static data."""
    children, structure = _children(target)
    restored = flax.from_state_dict(children, state)
    for name, old in children.items():
        new = restored[name]
        if _layout(new) != _layout(old) and old is not None and new is not None:
            raise ValueError(
                f"jaxseries: the saved {name} of a {type(target).__name__} is {_layout(new)}, but "
                f"the target's is {_layout(old)}. Pass a target like the one that was saved."
            )
    return jax.tree.unflatten(structure, [restored[name] for name in children])


def _layout(child: PyTree) -> str:
    """Describes a child. Flax hands a saved node back as a dict if the target has an array."""
    return f"of shape {child.shape}" if hasattr(child, "shape") else f"a {type(child).__name__}"


class _OnFlaxImport(importlib.abc.MetaPathFinder):
    """Registers the types once Python has run Flax's module."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name == _FLAX else None
        if spec is None or spec.loader is None:
            return None
        run = spec.loader.exec_module

        def run_and_register(module: ModuleType) -> None:
            run(module)
            for cls in _TYPES:
                _register_with_flax(module, cls)

        spec.loader.exec_module = run_and_register  # type: ignore[method-assign]
        return spec


sys.meta_path.insert(0, _OnFlaxImport())

"""Notices when a transformation puts a new axis after the coefficients. JAX has no public way.

`jax.jacfwd`, `jacrev` and `vmap(out_axes=-1)` do that to a `Series` that they return. Mostly the
leaf's shape shows it. But the Jacobian of n coefficients in n parameters has the shape of a batch
of n series, and JAX does not tell a pytree who is rebuilding it. So for such a square leaf, this
module looks at the call stack. It leans on the names of three of JAX's functions and of their
variables, and no other module does. Before it first relies on them, it checks that they still hold.
"""

import functools
import inspect
from types import FrameType

import jax

from jaxseries._jax.types import PyTree

# Their frames lie between a transformation and the pytree that it rebuilds.
_PLUMBING = {__name__, "jaxseries._series", "jaxseries._multivariate.series"}
_PLUMBING |= {"jax._src.tree_util", "jax._src.traceback_util"}


def is_new(leaf: PyTree, length: int, was_new: bool) -> bool:
    """Says whether a leaf's last axis holds no coefficients, although its length may suggest so.

    Args:
      leaf: what a `Series` is being rebuilt around.
      length: how many coefficients that series stores.
      was_new: the answer for its previous leaf.
    """
    shape = getattr(leaf, "shape", ())
    if not shape:  # It is a placeholder.
        return was_new
    if length not in shape[:-1]:  # No other axis could hold the coefficients.
        return False
    if was_new or shape[-1] != length:
        return was_new
    if not _knows_this_jax():
        raise NotImplementedError(
            f"Series: with JAX {jax.__version__}, a leaf of the shape {shape} cannot be told from "
            "a Jacobian. Upgrade jaxseries, or pass s.to_array() through the transformation."
        )
    return _was_just_added(leaf)


@jax.tree_util.register_pytree_node_class
class _Probe:
    """Stands in for a `Series`, and notes what this module makes of its leaf."""

    def __init__(self, leaf: PyTree, has_new_axis: bool = False):
        self.leaf, self.has_new_axis = leaf, has_new_axis

    def tree_flatten(self) -> tuple[list[PyTree], None]:
        return [self.leaf], None

    @classmethod
    def tree_unflatten(cls, _: None, leaves: PyTree) -> "_Probe":
        (leaf,) = leaves
        return cls(leaf, getattr(leaf, "shape", ()) == (2, 2) and _was_just_added(leaf))


@functools.cache
def _knows_this_jax() -> bool:
    """Says whether each transformation that can add a last axis is seen to do so."""
    seen: list[bool] = []

    def transform(x: jax.Array) -> None:
        last = jax.vmap(lambda _: _Probe(x), out_axes=-1)
        seen.extend(f(x).has_new_axis for f in (jax.jacfwd(_Probe), jax.jacrev(_Probe), last))

    jax.eval_shape(transform, jax.ShapeDtypeStruct((2,), "float32"))
    return all(seen)


def _was_just_added(leaf: PyTree) -> bool:
    """Says whether the transformation that is rebuilding a `Series` made this leaf's last axis."""
    rebuilder, transformation = _next_caller(inspect.currentframe())
    if _is_of_jax(transformation, "jacfun"):
        parameters = transformation.f_locals["dyn_args"][0]
        # A Series among the parameters is rebuilt here too, and its coefficients do come last.
        return jax.tree_util.all_leaves([parameters]) and jax.numpy.ndim(parameters) > 0
    if _is_of_jax(transformation, "vmap_f"):
        # `jacfwd` goes on to match the results of its `vmap` with its values, as they are.
        if _is_of_jax(_next_caller(transformation)[1], "jacfun"):
            return False
        floats = jax.tree.leaves(leaf)[0]  # A wide leaf is a pair of arrays, the floats first.
        return _out_axis(floats, transformation, rebuilder) in (-1, floats.ndim - 1)
    return False


def _next_caller(frame: PyTree) -> tuple[FrameType, FrameType]:
    """Returns the nearest caller that is not plumbing, after the frame that it called."""
    while frame.f_back and frame.f_back.f_globals.get("__name__") in _PLUMBING:
        frame = frame.f_back
    return frame, frame.f_back or frame


def _is_of_jax(frame: FrameType, name: str) -> bool:
    return frame.f_code.co_name == name and frame.f_globals["__name__"] == "jax._src.api"


def _out_axis(leaf: PyTree, vmap: FrameType, unflatten: FrameType) -> int | None:
    """Returns the entry of a `vmap`'s `out_axes` that is for this leaf."""
    out_axes = vmap.f_locals["out_axes"]
    if isinstance(out_axes, int):
        return out_axes
    structure, leaves = (unflatten.f_locals[name] for name in ("treedef", "leaves"))
    places = jax.tree.unflatten(structure, range(len(leaves)))
    axes = jax.tree.broadcast(out_axes, places, is_leaf=lambda x: x is None)
    pairs = zip(leaves, structure.flatten_up_to(axes), strict=True)
    return next(axis for candidate, axis in pairs if candidate is leaf)

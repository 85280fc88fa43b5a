"""`Variable`, `backward`, and helpers for trees of Variables."""

import dataclasses
import fnmatch
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import KeyPath
from jax.typing import DTypeLike

from jaxseries._core import read
from jaxseries._core.truncated import is_wide
from jaxseries._jax import serialization
from jaxseries._jax.jaxprs import is_inexact, is_key
from jaxseries._jax.trees import split
from jaxseries._jax.types import PyTree
from jaxseries._series_array import SeriesArray

_FLAGS = ("stop_gradient", "persistable")


@jax.tree_util.register_pytree_with_keys_class
@dataclasses.dataclass(frozen=True, eq=False)
class Variable:
    """A value with a gradient slot: an immutable pytree whose flags are static.

    Attributes:
      value: an array, a PRNG key or a `Series`.
      grad: None until `backward` writes it; after that, the sum of the gradients written. It has
        the value's dtype, or a wider one if it began as an array of that dtype.
      stop_gradient: True or False, or None for "not chosen". A Variable is tracked unless this
        is True, or its value holds integers.
      persistable: whether `state` puts the value in a checkpoint.

    Examples:
      >>> w = autograd.Variable(3.0)
      >>> _, (w,) = autograd.backward(jnp.square, w)
      >>> print(w.grad)
      6.0
    """

    value: PyTree
    _: dataclasses.KW_ONLY
    grad: PyTree = None
    stop_gradient: bool | None = None
    persistable: bool = False

    def __post_init__(self) -> None:
        for name, allowed in zip(_FLAGS, (bool | None, bool), strict=True):
            if not isinstance(getattr(self, name), allowed):
                raise TypeError(
                    f"Variable: got {name}={getattr(self, name)!r}. Pass a Python bool."
                )
        if is_wide(self.value):
            raise TypeError(
                "Variable: got a wide Series, which has no gradient of its own shape. Hold the "
                "logs from s.slog(), and rebuild the series with js.from_log."
            )
        if not isinstance(self.value, SeriesArray | jax.ShapeDtypeStruct) and not is_key(
            self.value
        ):
            object.__setattr__(
                self, "value", _strong(read.keeping_integers("Variable", "value", self.value))
            )
        if self.stop_gradient is False and not is_inexact(self.value):
            raise TypeError(
                f"Variable: got stop_gradient=False for dtype {self.value.dtype}, which has no "
                "gradient. Pass a float value."
            )
        if self.grad is not None:
            object.__setattr__(self, "grad", _slot("Variable: grad", self.grad, self.value))

    @property
    def tracked(self) -> bool:
        """Whether `backward` differentiates with respect to this Variable."""
        return not self.stop_gradient and is_inexact(self.value)

    def replace(self, **changes: Any) -> "Variable":
        """Returns a copy with other attributes."""
        return dataclasses.replace(self, **changes)

    def with_stop_gradient(self, stop: bool | None, *, weak: bool = False) -> "Variable":
        """Returns a copy with this flag. A weak setting only takes effect if none was chosen."""
        return self if weak and self.stop_gradient is not None else self.replace(stop_gradient=stop)

    def accumulate(self, grad: PyTree) -> "Variable":
        """Returns a copy with `grad` added to the slot, or written if that was undefined."""
        what = "Variable.accumulate: grad"
        if self.grad is None:
            return self.replace(grad=_slot(what, grad, self.value))
        return self.replace(
            grad=jax.tree.map(jnp.add, self.grad, shaped_like(what, grad, self.grad))
        )

    def tree_flatten_with_keys(self) -> tuple[list[tuple[PyTree, PyTree]], tuple[PyTree, ...]]:
        """Splits the Variable into its leaves and its flags."""
        children = [
            (jax.tree_util.GetAttrKey(name), getattr(self, name)) for name in ("value", "grad")
        ]
        return children, (self.stop_gradient, self.persistable)

    @classmethod
    def tree_unflatten(cls, flags: tuple[bool | None, ...], children: PyTree) -> "Variable":
        """Rebuilds a Variable with no checks, since JAX passes placeholders as leaves."""
        variable = object.__new__(cls)
        variable.__dict__.update(zip(("value", "grad", *_FLAGS), (*children, *flags), strict=True))
        return variable


serialization.register(Variable, "jaxseries.autograd.Variable")


def _strong(value: PyTree) -> Array:
    """Returns an array that is not weakly typed, so that its type is stable in a loop."""
    array = jnp.asarray(value)
    return jnp.asarray(array, array.dtype) if array.weak_type else array


def stored(value: PyTree) -> PyTree:
    """Returns the array that a value stores."""
    return value.stored if isinstance(value, SeriesArray) else value


def shaped_like(what: str, new: PyTree, old: PyTree, dtype: DTypeLike | None = None) -> PyTree:
    """Returns `new`, an array or a Series, with the structure and by default dtype of `old`."""
    data, shape = jnp.asarray(stored(new)), stored(old).shape
    if data.shape != shape:
        raise ValueError(
            f"{what} has shape {data.shape}, but the value has {shape}. Pass equal shapes."
        )
    if jnp.iscomplexobj(data) and not jnp.issubdtype(old.dtype, jnp.complexfloating):
        raise TypeError(f"{what} is complex, but the value is {old.dtype}. Pass its real part.")
    return jax.tree.map(lambda _: jnp.asarray(data, dtype or old.dtype), old)


def _slot(what: str, grad: PyTree, value: PyTree) -> PyTree:
    """Returns a gradient in the value's dtype, or in its own if that is more precise."""
    dtype, data = value.dtype, stored(grad)
    if is_inexact(data) and is_inexact(value) and not jnp.asarray(data).weak_type:
        with jax.numpy_dtype_promotion("standard"):
            if jnp.finfo(data.dtype).bits > jnp.finfo(dtype).bits:
                dtype = jnp.result_type(data, dtype)
    return shaped_like(what, grad, value, dtype)


def is_variable(x: object) -> bool:
    """Says whether x is a Variable."""
    return isinstance(x, Variable)


def _is_tracked(x: PyTree) -> bool:
    return is_variable(x) and x.tracked


def _map(f: Callable[..., PyTree], tree: PyTree, *rest: PyTree) -> PyTree:
    return jax.tree.map(f, tree, *rest, is_leaf=is_variable)


def path_name(path: KeyPath) -> str:
    """Returns a path as in "encoder/0/w"."""
    return jax.tree_util.keystr(path, simple=True, separator="/")


def holds_variables(tree: PyTree) -> bool:
    """Says whether a pytree has a Variable."""
    return any(map(is_variable, jax.tree.leaves(tree, is_leaf=is_variable)))


def on_values(f: Callable[..., PyTree], *args: PyTree, **kwargs: PyTree) -> PyTree:
    """Calls f on the plain values, or on the Variables if it is written to read them itself."""
    if not holds_variables((args, kwargs)):
        return f(*args, **kwargs)
    try:
        return f(*values(args), **values(kwargs))
    except Exception as error:
        try:
            return f(*args, **kwargs)
        except Exception:
            raise error from None


def backward(
    f: Callable[..., PyTree], *args: PyTree, has_aux: bool = False, cotangent: PyTree = None
) -> tuple[PyTree, tuple[PyTree, ...]]:
    """Evaluates a function, and adds its gradient to each tracked Variable in `args`.

    Args:
      f: gets plain values in place of the Variables.
      *args: pytrees. Stopped Variables and other leaves are constants, and cost no backward work.
      has_aux: whether f returns a pair (result, anything).
      cotangent: the direction, shaped like the result, as for `jax.vjp`. A real scalar needs none.

    Returns:
      What f returned, and the tuple of updated arguments.

    Examples:
      >>> w = autograd.Variable(2.0, grad=1.0)
      >>> value, (w, x) = autograd.backward(jnp.multiply, w, 5.0)
      >>> print(value, w.grad)
      10.0 6.0
    """
    if not holds_variables(args):
        warnings.warn(
            "backward: no argument holds a Variable, so no gradient is written. Wrap the "
            "parameters in Variable, and pass them as arguments.",
            stacklevel=2,
        )
    _, tracked, rebuild = split(args, _is_tracked, is_variable)
    result, pull, *aux = jax.vjp(  # type: ignore[call-overload]
        lambda inputs: f(*values(rebuild(inputs))), [v.value for v in tracked], has_aux=has_aux
    )
    (gradients,) = pull(_direction(cotangent, result))
    updated = rebuild(v.accumulate(g) for v, g in zip(tracked, gradients, strict=True))
    return (result, *aux) if has_aux else result, updated


def _direction(cotangent: PyTree, result: PyTree) -> PyTree:
    """Returns the cotangent with the structure and the dtypes of f's result."""
    if cotangent is None:
        scalar = isinstance(result, Array | np.ndarray | np.generic | float) and not np.ndim(result)
        if not scalar or not jnp.issubdtype(jnp.result_type(result), jnp.floating):
            raise TypeError(
                f"backward: f returned {jax.tree.map(jax.typeof, result)}, which is no real "
                "scalar. Pass cotangent=, shaped like it."
            )
        return jnp.ones_like(result)

    def cast(y: PyTree, ct: PyTree) -> PyTree:
        if not is_inexact(y):
            return np.zeros(np.shape(y), jax.dtypes.float0)
        # Adding zeros shards it like the result.
        zeros = jax.tree.map(jnp.zeros_like, y)
        return jax.tree.map(jnp.add, shaped_like("backward: the cotangent", ct, y), zeros)

    return jax.tree.map(cast, result, cotangent, is_leaf=lambda y: isinstance(y, SeriesArray))


def values(tree: PyTree, *, tracked_only: bool = False) -> PyTree:
    """Returns the tree with values in place of Variables.

    With `tracked_only`, every other leaf becomes None, as in `grads`. Hand that tree to an
    optimizer, and no weight decay can reach a frozen leaf.

    Examples:
      >>> print(autograd.values({"w": autograd.Variable(1.0)})["w"])
      1.0
    """
    if tracked_only:
        return _map(lambda x: x.value if _is_tracked(x) else None, tree)
    return _map(lambda x: x.value if is_variable(x) else x, tree)


def grads(tree: PyTree) -> PyTree:
    """Returns each tracked Variable's gradient (zero if undefined), and None for other leaves.

    Examples:
      >>> autograd.grads([autograd.Variable(1.0, stop_gradient=True)])
      [None]
    """

    def gradient(x: PyTree) -> PyTree:
        if not _is_tracked(x):
            return None
        return jax.tree.map(jnp.zeros_like, x.value) if x.grad is None else x.grad

    return _map(gradient, tree)


def assign(tree: PyTree, new_values: PyTree) -> PyTree:
    """Returns the tree with new values for its Variables, from a tree like `values(tree)`.

    None keeps a value as it is. Other leaves are constants: a new value for one gives a warning.

    Examples:
      >>> print(autograd.assign([autograd.Variable(1.0)], [2.0])[0].value)
      2.0
    """

    ignored = []

    def update(path: KeyPath, x: PyTree, new: PyTree) -> PyTree:
        if new is None or new is x:
            return x
        if is_variable(x):
            return x.replace(value=shaped_like("assign: a new value", new, x.value))
        ignored.append(path_name(path))
        return x

    tree = jax.tree.map_with_path(update, tree, new_values, is_leaf=is_variable)
    if ignored:
        warnings.warn(
            f"assign: the leaves at {ignored} are not Variables, and keep their values. Wrap them "
            "in Variable, or pass None for them, as values(tree, tracked_only=True) does.",
            stacklevel=2,
        )
    return tree


def clear_grads(tree: PyTree) -> PyTree:
    """Makes every gradient undefined again.

    Examples:
      >>> print(autograd.clear_grads(autograd.Variable(1.0, grad=2.0)).grad)
      None
    """
    return _map(lambda x: x.replace(grad=None) if is_variable(x) else x, tree)


def zero_grads(tree: PyTree) -> PyTree:
    """Zeroes the gradients, and defines the tracked ones, so that the tree is a fixed `scan` carry.

    Examples:
      >>> print(autograd.zero_grads(autograd.Variable(1.0)).grad)
      0.0
    """

    def zero(x: PyTree) -> PyTree:
        if is_variable(x) and (x.tracked or x.grad is not None):
            return x.replace(
                grad=jax.tree.map(jnp.zeros_like, x.value if x.grad is None else x.grad)
            )
        return x

    return _map(zero, tree)


def freeze(tree: PyTree, *patterns: str, stop: bool = True, weak: bool = False) -> PyTree:
    """Sets `stop_gradient` on the Variables at or under the given paths.

    Args:
      tree: a pytree with Variables.
      *patterns: paths such as "encoder/0/w", with shell wildcards. None at all means every path.
      stop: the flag to set; False unfreezes.
      weak: only set it where none was chosen.

    Examples:
      >>> autograd.freeze({"a": {"w": autograd.Variable(1.0)}}, "a")["a"]["w"].stop_gradient
      True
    """
    paths, variables, rebuild = split(tree, is_variable, is_variable)
    names = [path_name(path) for path in paths]
    chosen = set() if patterns else set(names)
    for pattern in patterns:
        matches = {
            n for n in names if any(fnmatch.fnmatchcase(n, p) for p in (pattern, f"{pattern}/*"))
        }
        if not matches:
            raise ValueError(f"freeze: {pattern!r} matches no Variable. The paths are {names}.")
        chosen |= matches
    return rebuild(
        v.with_stop_gradient(stop, weak=weak)
        if name in chosen and (stop or is_inexact(v.value))
        else v
        for name, v in zip(names, variables, strict=True)
    )

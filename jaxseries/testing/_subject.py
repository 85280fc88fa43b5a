"""A function under test, seen as a map from a list of float arrays to a list of float arrays."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxseries._core import jaxprs
from jaxseries._core.trees import is_data, split
from jaxseries.testing._close import widened

Flat = Callable[..., list[Array]]


def epsilon(dtype: Any) -> float:
    """Returns the machine epsilon of a real or complex dtype."""
    return float(jnp.finfo(dtype).eps)


def random_like(rng: np.random.Generator, x: Any) -> np.ndarray:
    """Returns standard normal entries, with the shape and dtype of x."""
    if not jaxprs.is_inexact(x):
        return rng.integers(0, 2 if x.dtype == bool else 3, x.shape).astype(x.dtype)
    values = rng.standard_normal(x.shape)
    if jnp.issubdtype(x.dtype, jnp.complexfloating):
        values = values + 1j * rng.standard_normal(x.shape)
    return np.asarray(values).astype(x.dtype)


def concrete(args: Any, rng: np.random.Generator) -> Any:
    """Turns the data leaves into JAX arrays, filling each `ShapeDtypeStruct` at random."""
    _, leaves, rebuild = split(args, is_data)
    arrays = (
        jnp.asarray(random_like(rng, x) if isinstance(x, jax.ShapeDtypeStruct) else x)
        for x in leaves
    )
    return rebuild(jnp.asarray(x, x.dtype) if x.weak_type else x for x in arrays)


def float_leaves(tree: Any) -> list[Array]:
    """Returns the leaves that can have a gradient."""
    arrays = (jnp.asarray(x) for x in jax.tree.leaves(tree) if is_data(x))
    return [x for x in arrays if jaxprs.is_inexact(x)]


def flatten(f: Callable[..., Any], args: Sequence[Any]) -> tuple[Flat, list[str], list[Array]]:
    """Returns f as a function of the float leaves of its arguments, their paths, and the leaves."""
    paths, leaves, rebuild = split(tuple(args), jaxprs.is_inexact)
    names = [f"args{jax.tree_util.keystr(path)}" for path in paths]
    return lambda *xs: float_leaves(f(*rebuild(xs))), names, leaves


def join(arrays: Sequence[Any]) -> np.ndarray:
    """Returns the entries of several arrays as one vector, in double precision."""
    return np.concatenate([widened(a).ravel() for a in arrays])


def coarsest_epsilon(jaxpr: Any) -> float:
    """Returns the precision of the narrowest float that a jaxpr computes from another."""
    dtypes = {
        aval.dtype
        for eqn in jaxprs.equations(jaxpr)
        if any(isinstance(u, jax.extend.core.Var) and jaxprs.is_inexact(u.aval) for u in eqn.invars)
        for aval in jaxprs.types(eqn.outvars)
        if jaxprs.is_inexact(aval)
    }
    return max(map(epsilon, dtypes), default=0.0)


class Subject:
    """A flat function at a point, in one precision. Use it inside `scope`.

    Attributes:
      f: the function.
      xs: the point.
      ys: the value there.
      eps: the coarsest precision in the computation.
      jaxpr: f's jaxpr, or None if f cannot be traced.
    """

    def __init__(self, f: Flat, xs: Sequence[Any], wide: bool = False):
        self.f, self._wide = f, wide
        with self.scope():
            self.xs = [jnp.asarray(widened(x) if wide else x) for x in xs]
            self.ys = f(*self.xs)
            self.eps = max(epsilon(v.dtype) for v in (*self.xs, *self.ys))
            try:
                self.jaxpr: Any = jax.make_jaxpr(lambda *xs: f(*xs))(*self.xs)
            except (TypeError, IndexError):  # JAX's concretization errors.
                self.jaxpr, self.fast = None, f
            else:
                self.eps = max(self.eps, coarsest_epsilon(self.jaxpr))
                self.fast = jax.jit(lambda *xs: f(*xs))

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Sets JAX up for this precision, for this thread and this block only."""
        with (
            jax.enable_x64(True) if self._wide else contextlib.nullcontext(),
            np.errstate(all="ignore"),
        ):
            yield

    def widest(self) -> "Subject":
        """Returns the same function in double precision if it allows that, and otherwise self."""
        if all(jnp.finfo(x.dtype).bits == 64 for x in self.xs):
            return self
        try:
            wide = Subject(self.f, self.xs, wide=True)
        except Exception:  # f insists on its own dtype, by whatever error it likes.
            return self
        same = [y.shape for y in wide.ys] == [y.shape for y in self.ys]
        return wide if same and wide.eps < self.eps else self

    def moved(self, place: int, step: np.ndarray) -> list[Array]:
        """Returns the point with `step` added to one leaf."""
        x = self.xs[place]
        return [
            *self.xs[:place],
            jnp.asarray((widened(x) + step).astype(x.dtype)),
            *self.xs[place + 1 :],
        ]

"""`assert_gradients`."""

from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxseries._jax.trees import split
from jaxseries._jax.types import PyTree
from jaxseries.testing import _arguments, _ladder
from jaxseries.testing._arguments import Argnums, Flat, flatten, random_like
from jaxseries.testing._close import as_doubles
from jaxseries.testing._modes import value_and_pullback
from jaxseries.testing._order import Options, OrderCheck
from jaxseries.testing._subject import Subject


def _mapped(f: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """Maps a scalar function over arrays that broadcast against each other."""

    def mapped(*args: PyTree, **kwargs: PyTree) -> PyTree:
        _, arrays, rebuild = split(args, lambda x: isinstance(x, Array | np.ndarray))
        shape = jnp.broadcast_shapes(*(x.shape for x in arrays))
        rows = (jnp.broadcast_to(x, shape).ravel() for x in arrays)
        out = jax.vmap(lambda *xs: f(*rebuild(xs), **kwargs))(*rows)
        return jax.tree.map(lambda y: y.reshape(shape + y.shape[1:]), out)

    return mapped


def _masks(f: Flat, xs: list[Array]) -> list[np.ndarray]:
    """Returns where each output is masked: infinite, and not just for want of range."""
    ys = f(*xs)
    masks = [np.isinf(as_doubles(y)) for y in ys]
    if not any(mask.any() for mask in masks):
        return []
    finest = next(Subject(f, xs, ys).finest_first()).ys
    masks = [mask & np.isinf(as_doubles(y)) for mask, y in zip(masks, finest, strict=True)]
    return [] if all(mask.all() for mask in masks) else masks


def _without(masks: list[np.ndarray], f: Flat) -> Flat:
    if not masks:
        return f
    return lambda *xs: [jnp.where(mask, 0, y) for mask, y in zip(masks, f(*xs), strict=True)]


def _pullback_of(f: Flat, count: int) -> Flat:
    """Returns f's pullback as a function of the point and the cotangent."""
    return lambda *arrays: value_and_pullback(f, count)(*arrays)[-count:]


def assert_gradients(
    f: Callable[..., PyTree],
    *args: PyTree,
    argnums: Argnums = None,
    kwargs: Mapping[str, PyTree] | None = None,
    order: int = 1,
    scheme: str = "central",
    rtol: float | None = None,
    atol: float | None = None,
    elementwise: bool = False,
    reference: Callable[..., PyTree] | None = None,
    seed: int = 0,
) -> None:
    """Checks the derivative rules of f at `args`, with a fixed number of evaluations per leaf.

    Every output's derivative is compared with finite differences in double precision, and the
    rule is judged in the given dtypes too. It also checks that the value and the gradient are
    finite, that the pullback is linear, precise and of the right dtype, and that the forward rule,
    jit, vmap and forward mode agree. Derivatives that cannot be decided give an
    `UndecidedWarning`, or fail if all are.

    Args:
      f: takes and returns pytrees. Only float leaves are differentiated. Outputs that a mask
        makes infinite are left out.
      *args: the point. A `jax.ShapeDtypeStruct` is filled with standard normal values.
      argnums: the arguments to differentiate, by default all. The others reach f untouched.
      kwargs: keywords for f, which are not differentiated.
      order: the highest derivative to check.
      scheme: "central"; or "forward" or "backward", which never evaluate on the other side.
      rtol: allowed beyond the error bar. By default 5e-9, 2e-5 or 5e-3 for 64, 32 or 16 bits.
      atol: likewise; by default 0.
      elementwise: f is a scalar function, to be mapped over arguments that broadcast.
      reference: a plain implementation, whose autodiff replaces the finite differences.
        Its value may differ if f has a step, as a straight-through estimator does.
      seed: for the directions, cotangents and filled arguments.

    Examples:
      >>> testing.assert_gradients(js.exp, jnp.array([0.5, 1.0, 2.0]), order=2)
    """
    _ladder.check_scheme("assert_gradients", scheme)
    if not isinstance(order, int) or order < 1:
        raise ValueError(f"assert_gradients: got order={order!r}. Pass an int of at least 1.")
    rng = np.random.default_rng(seed)
    places = _arguments.positions("assert_gradients", argnums, len(args))
    point, kwargs = _arguments.concrete_call(args, kwargs, places, rng)
    flat, names, xs = flatten(_mapped(f) if elementwise else f, point, places, kwargs)
    plain = (
        reference
        and flatten(_mapped(reference) if elementwise else reference, point, places, kwargs)[0]
    )
    if not sum(x.size for x in xs):
        raise AssertionError("No argument holds a float, so there is nothing to check.")
    with np.errstate(all="ignore"), jax.default_matmul_precision("highest"):
        masks = _masks(flat, xs)
        flat, plain = _without(masks, flat), plain and _without(masks, plain)
        for level in range(1, order + 1):
            try:
                check = OrderCheck(flat, names, xs, plain, Options(scheme, rtol, atol or 0.0, rng))
                check.run()
            except AssertionError as error:
                if level == 1:
                    raise
                raise AssertionError(
                    f"At order {level}, where the outputs are gradients: {error}"
                ) from error
            ys = check.native.given[1]
            flat, plain = _pullback_of(flat, len(xs)), plain and _pullback_of(plain, len(xs))
            names = [*names, *(f"the cotangent of output {j}" for j in range(len(ys)))]
            xs = [*xs, *(jax.device_put(random_like(rng, y)) for y in ys)]

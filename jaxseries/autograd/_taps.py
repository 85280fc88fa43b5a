"""Changing and reading the gradient at an intermediate value.

`tap` is an identity primitive, so it lives in the jaxpr and a jit cache can neither lose it nor
keep it active. `tapped_grad` re-runs the jaxpr with a zero added at each tap.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend import core
from jax.interpreters import ad, batching, mlir
from jax.tree_util import PyTreeDef

from jaxseries._jax import jaxprs
from jaxseries._jax.interpreter import Interpreter
from jaxseries._jax.types import Jaxpr, PyTree
from jaxseries.autograd._variable import on_values

T = TypeVar("T")


def hook(x: T, fn: Callable[[T], T | None]) -> T:
    """Returns x, with `fn` applied to its cotangent in the backward pass.

    `fn` need not be linear, so there is no forward mode through a hook.

    Args:
      x: an array or a pytree of float arrays.
      fn: gets a cotangent shaped like x. It returns one, or None to leave it as it is.

    Examples:
      >>> print(jax.grad(lambda x: 10 * autograd.hook(x, lambda g: jnp.clip(g, -1, 1)))(0.0))
      1.0
    """

    def apply(ct: PyTree) -> PyTree:
        new = fn(ct)
        if new is None:
            return ct
        shapes = [jax.tree.map(jnp.shape, tree) for tree in (new, ct)]
        if str(shapes[0]) != str(shapes[1]):
            raise ValueError(
                f"hook: fn turned shapes {shapes[1]} into {shapes[0]}. It must keep them."
            )
        return jax.tree.map(
            lambda a, b: jnp.asarray(a, b.dtype) if jaxprs.is_inexact(b) else b, new, ct
        )

    consts: Sequence[Array] = ()
    staged = None
    if any(
        isinstance(v, jax.core.Tracer) and v.to_concrete_value() is None for v in jax.tree.leaves(x)
    ):
        # fn may close over tracers that are gone by the backward pass: save them as residuals.
        staged = jax.make_jaxpr(apply)(x)
        consts = staged.consts

    def pull(consts: Sequence[Array], ct: PyTree) -> tuple[PyTree, None]:
        if staged is None:
            return apply(ct), None
        leaves, structure = jax.tree.flatten(ct)
        return jax.tree.unflatten(
            structure, jax.core.eval_jaxpr(staged.jaxpr, consts, *leaves)
        ), None

    identity = jax.custom_vjp(lambda x, consts: x)
    identity.defvjp(lambda x, consts: (x, consts), pull)
    return identity(x, consts)


tap_p = core.Primitive("tap")
tap_p.multiple_results = True


def _batch(axis: object, xs: Sequence[Array], dims: Sequence[int | None], **params: Any) -> PyTree:
    moved = [x if d is None else jnp.moveaxis(x, d, 0) for x, d in zip(xs, dims, strict=True)]
    params["mapped"] += None not in dims
    return tap_p.bind(*moved, **params), [None if d is None else 0 for d in dims]


tap_p.def_impl(lambda *xs, **_: xs)
tap_p.def_abstract_eval(lambda *xs, **_: xs)
mlir.register_lowering(tap_p, lambda ctx, *xs, **_: xs)
batching.fancy_primitive_batchers[tap_p] = _batch
ad.primitive_jvps[tap_p] = lambda xs, tangents, **params: (tap_p.bind(*xs, **params), tangents)
ad.primitive_transposes[tap_p] = lambda cts, *xs, **_: cts


def tap(name: str, x: T) -> T:
    """Returns x, an array or a pytree, and names it for `tapped_grad`.

    Examples:
      >>> print(autograd.tap("h", jnp.ones(2)))
      [1. 1.]
    """
    if not isinstance(name, str):
        raise TypeError(f"tap: got name={name!r}. Pass a string first, then the value.")
    leaves, structure = jax.tree.flatten(x)
    return jax.tree.unflatten(structure, tap_p.bind(*leaves, name=name, tree=structure, mapped=0))


class _Site(NamedTuple):
    tree: PyTreeDef
    zeros: list[Array]  # With an axis for each scan around the tap, and then one for each vmap.
    places: list[int]  # Where the axes of the scans belong among those of the vmaps.

    def arranged(self, gradients: list[Array]) -> PyTree:
        scans = range(len(self.places))
        return self.tree.unflatten(jnp.moveaxis(g, scans, self.places) for g in gradients)


def _taps_in(eqn: core.JaxprEqn) -> list[str]:
    return [e.params["name"] for e in jaxprs.with_nested(eqn) if e.primitive is tap_p]


def _collect(jaxpr: Jaxpr, around: tuple[int | None, ...], sites: dict[str, _Site]) -> None:
    """Finds the taps. `around` has the length of each scan around them, and None for a vmap."""
    for eqn in jaxprs.own_equations(jaxpr):
        kind, names = eqn.primitive.name, _taps_in(eqn)
        loops = around + (None,) * jaxprs.vmaps_around(eqn)
        if eqn.primitive is tap_p:
            avals = jaxprs.types(eqn.outvars)
            problem = None
            if names[0] in sites:
                problem = "is used twice. Give each tap its own name"
            elif eqn.params["mapped"] < loops.count(None):
                problem = (
                    "is inside a vmap, on a value that is not mapped, so its gradient would be a "
                    "sum over the batch. Tap it outside the vmap"
                )
            elif not all(map(jaxprs.is_inexact, avals)):
                problem = "holds integers, which have no gradient. Tap a float value"
            if problem:
                raise ValueError(f"tapped_grad: the tap {names[0]!r} {problem}.")
            steps = {place: length for place, length in enumerate(loops) if length is not None}
            zeros = [jnp.zeros((*steps.values(), *a.shape), a.dtype) for a in avals]
            sites[names[0]] = _Site(eqn.params["tree"], zeros, list(steps))
        elif names and kind in ("jit", "remat2", "closed_call", "scan", "cond"):
            for inner in core.jaxprs_in_params(eqn.params):
                _collect(inner, (*loops, eqn.params["length"]) if kind == "scan" else loops, sites)
        elif names:
            raise ValueError(
                f"tapped_grad: the tap {names[0]!r} is inside {kind}, where no gradient can be "
                "read. Move it out, or use lax.scan for a loop."
            )


class _Perturbing(Interpreter[Array]):
    """Runs a jaxpr with an array added to each tapped value."""

    def __init__(self, additions: Mapping[str, list[Array]]):
        self._additions = additions

    def equation(self, eqn: core.JaxprEqn, operands: list[Array]) -> Sequence[Array]:
        # An equation with no tap inside stays as it is, with any derivative rule that it has.
        return super().equation(eqn, operands) if _taps_in(eqn) else jaxprs.bind(eqn, operands)

    def primitive(self, eqn: core.JaxprEqn, operands: list[Array]) -> Sequence[Array]:
        return list(map(jnp.add, operands, self._additions[eqn.params["name"]]))

    def call(self, eqn: core.JaxprEqn, operands: list[Array]) -> Sequence[Array]:
        body = functools.partial(super().call, eqn)
        is_checkpoint = eqn.primitive.name == "remat2"
        return (jax.checkpoint(body, policy=eqn.params["policy"]) if is_checkpoint else body)(
            operands
        )

    def scanned_state(self, eqn: core.JaxprEqn) -> Mapping[str, list[Array]]:
        return {name: self._additions[name] for name in _taps_in(eqn)}

    def with_state(self, row: Mapping[str, list[Array]]) -> Self:
        return type(self)(row)


def tapped_grad(f: Callable[..., PyTree]) -> Callable[..., tuple[Array, dict[str, PyTree]]]:
    """Returns a function that gives f's scalar value, and its gradient at every `tap` by name.

    f is traced, as under jit, and gets plain values in place of Variables. A tap inside `scan` or
    `vmap` gets one gradient per step or per element, on leading axes, outermost first. One in a
    `cond` branch not taken gets zeros.

    Examples:
      >>> value, taps = autograd.tapped_grad(lambda x: autograd.tap("h", 2 * x) ** 2)(3.0)
      >>> print(value, taps["h"])
      36.0 12.0
    """

    @functools.wraps(f)
    def wrapped(*args: PyTree, **kwargs: PyTree) -> tuple[Array, dict[str, PyTree]]:
        jaxpr, shape = jax.make_jaxpr(lambda: on_values(f, *args, **kwargs), return_shape=True)()
        if getattr(shape, "shape", None) != ():
            raise TypeError(f"tapped_grad: f returned {shape}. It must return one scalar.")
        sites: dict[str, _Site] = {}
        _collect(jaxpr, (), sites)
        zeros = {name: site.zeros for name, site in sites.items()}
        value, gradients = jax.value_and_grad(lambda added: _Perturbing(added).run(jaxpr)[0])(zeros)
        return value, {name: site.arranged(gradients[name]) for name, site in sites.items()}

    return wrapped

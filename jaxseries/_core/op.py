"""Turns a function and its pullback into an op that is differentiable in every mode."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad

from jaxseries._jax import tangents
from jaxseries._jax.casts import with_casts
from jaxseries._jax.jaxprs import OP_PREFIX, is_inexact, with_operands
from jaxseries._jax.nested_rules import inside_op, is_inside_op
from jaxseries._jax.tangents import Tangent
from jaxseries._jax.types import PyTree
from jaxseries._kernels.primitives import product_transposed

Pullback = Callable[..., Sequence[Array | None]]


@functools.lru_cache(maxsize=4096)
def compiled(f: Callable[..., PyTree], job: tuple[PyTree, ...]) -> Callable[..., PyTree]:
    """Jits `f(job, *arrays)` under the name `job[0]`. A static argument would slow each call.

    It is one step even under `jax.disable_jit`, so `jax.debug_nans` sees only its result.
    """

    @with_casts
    def op(*arrays: PyTree) -> PyTree:
        return f(job, *arrays)

    op.__name__ = op.__qualname__ = OP_PREFIX + job[0]
    jitted = jax.jit(op)
    forced = jax.disable_jit(False)(jitted)  # The context would add a third to a short call.
    return lambda *arrays: (forced if jax.config.jax_disable_jit else jitted)(*arrays)


class Op:
    """A `jax.custom_vjp` that also has forward mode, which is the transpose of its pullback.

    Arrays are passed by position and static options by keyword:

        @Op
        def square(x, *, option): ...

        @square.pullback
        def _(ct, out, x, *, option): return (...,)

    The pullback returns one cotangent per array, or None for an integer array. What it does to
    `ct` must be linear and transposable; what it does to the rest must be differentiable.
    """

    def __init__(self, value: Callable[..., Array]):
        self._value = functools.partial(inside_op, value)
        self._pullback: Pullback

    @classmethod
    def of(cls, primitive: Primitive) -> "Op":
        """Wraps a kernel. Where pullbacks call the bare kernel, it has this op's derivative."""
        op = cls(primitive.bind)
        ad.primitive_jvps[primitive] = lambda xs, ts, **options: op._forward(options, xs, ts)
        return op

    def pullback(self, pullback: Pullback) -> Pullback:
        """Registers the op's one derivative."""
        self._pullback = functools.partial(inside_op, pullback)
        return pullback

    def _reverse(self, options: dict[str, Any], staged: bool = False) -> Callable[..., Array]:
        """Returns the `custom_vjp`."""

        def forward(*xs: Array) -> tuple[Array, tuple[Array, ...]]:
            out = inside_op(self, *xs, **options)
            # In a scan, JAX 0.10 mixes up saved operands with constants, unless they are copies.
            return out, (out, *(map(jax.numpy.copy, xs) if staged else xs))

        reverse = jax.custom_vjp(lambda *xs: self._value(*xs, **options))
        reverse.defvjp(forward, lambda saved, ct: tuple(self._pullback(ct, *saved, **options)))
        return reverse

    @with_casts
    def _forward(
        self, options: dict[str, Any], xs: Sequence[Array], ts: Sequence[Tangent]
    ) -> tuple[Array, Array]:
        """Returns the value and its tangent, by transposing the `custom_vjp`."""
        # Constant operands are left out: their cotangents may be NaN, or cost a solve.
        live = tangents.moving(ts)
        out, pull = jax.vjp(with_operands(self._reverse(options), xs, live), *(xs[i] for i in live))
        return out, jax.linear_transpose(pull, out)(tuple(ts[i] for i in live))[0]

    def __call__(self, *arrays: Array, **options: Any) -> Array:
        value = functools.partial(self._value, **options)
        f = value if is_inside_op() else self._reverse(options, staged=True)
        both = jax.custom_jvp(lambda *xs: f(*xs))
        both.defjvp(lambda xs, ts: self._forward(options, xs, ts), symbolic_zeros=True)
        return both(*arrays)


def linear(value: Callable[..., Array]) -> Op:
    """Returns the op for a map that is linear in its float operands, which come first."""
    op = Op(value)

    @op.pullback
    def _(ct: Array, out: Array, *xs: Array, **options: Any) -> list[Array | None]:
        floats = [x for x in xs if is_inexact(x)]
        apply = with_operands(functools.partial(value, **options), xs, range(len(floats)))
        return [*jax.linear_transpose(apply, *floats)(ct), *[None] * (len(xs) - len(floats))]

    return op


class Scaled(NamedTuple):
    """A series as a larger one times a small number, since its own terms might underflow."""

    series: Array
    factor: Array


def times_slope(ct: Array, slope: Array | Scaled, x: Array, method: str) -> Array:
    """Returns the cotangent of x in f(x), given the slope f'(x)."""
    if isinstance(slope, Scaled):
        return times_slope(ct, slope.series, x, method) * slope.factor
    return product_transposed(ct, slope, x.shape[-1], method)


def with_slope(op: Op) -> Callable[[Callable[..., Array | Scaled]], Op]:
    """Gives an op f(x) of one series its pullback, from `slope(out, x, **options)`, or f'(x)."""

    def register(slope: Callable[..., Array | Scaled]) -> Op:
        @op.pullback
        def _(ct: Array, out: Array, x: Array, **options: Any) -> tuple[Array]:
            return (times_slope(ct, slope(out, x, **options), x, options["method"]),)

        return op

    return register

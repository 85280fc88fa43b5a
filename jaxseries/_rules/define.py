"""Turns a function and its pullback into an op that is differentiable in every mode."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import Array
from jax.custom_derivatives import SymbolicZero

Pullback = Callable[..., Sequence[Array | None]]

# A library op is a jit whose name has this prefix, which is how `autograd.graph` knows one.
OP_PREFIX = "jaxseries."


@functools.cache
def compiled(name: str, f: Callable[..., Any]) -> Callable[..., Any]:
    """Jits f under an op's name. Its first argument is static."""

    def op(*args: Any) -> Any:
        return f(*args)

    op.__name__ = op.__qualname__ = OP_PREFIX + name
    return jax.jit(op, static_argnums=0)


class Rule:
    """A `jax.custom_vjp` that also has forward mode, by transposing its own pullback.

    Arrays are passed by position and static options by keyword:

        @Rule
        def square(x, *, option): ...

        @square.pullback
        def _(ct, out, x, *, option): return (...,)

    The pullback returns one cotangent per array, or None for an integer array. What it does to
    `ct` must be linear and transposable; what it does to the rest must be differentiable.
    """

    def __init__(self, value: Callable[..., Array]):
        self._value = value
        self._pullback: Pullback

    def pullback(self, pullback: Pullback) -> Pullback:
        """Registers the op's one hand-written derivative."""
        self._pullback = pullback
        return pullback

    def __call__(self, *arrays: Array, **options: Any) -> Array:
        pullback = functools.partial(self._pullback, **options)

        def value(*xs: Array) -> Array:
            return self._value(*xs, **options)

        def forward(*xs: Array) -> tuple[Array, tuple[Array, ...]]:
            out = inner(*xs)
            return out, (out, *xs)

        def push(xs: Sequence[Array], tangents: Sequence[Any]) -> tuple[Array, Array]:
            out = inner(*xs)
            # Constant operands are left out: their cotangents may be NaN, or cost a solve.
            live = [i for i, t in enumerate(tangents) if not isinstance(t, SymbolicZero)]

            def pull(ct: Array) -> list[Array | None]:
                cotangents = pullback(ct, out, *xs)
                return [cotangents[i] for i in live]

            return out, jax.linear_transpose(pull, out)([tangents[i] for i in live])[0]

        reverse = jax.custom_vjp(value)
        reverse.defvjp(forward, lambda saved, ct: tuple(pullback(ct, *saved)))
        # Partial evaluation in a scan can strip a custom_jvp from a value that is then
        # differentiated again. So the rules call `inner`, which hides no bare custom_vjp.
        inner, outer = jax.custom_jvp(value), jax.custom_jvp(lambda *xs: reverse(*xs))
        for op in (inner, outer):
            op.defjvp(push, symbolic_zeros=True)
        return outer(*arrays)

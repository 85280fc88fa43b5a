"""Leaked arrays and tracers, recompilation, and residuals."""

import contextlib
import gc
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax

from jaxseries._core import jaxprs
from jaxseries._core.trees import is_data, split
from jaxseries.testing._subject import float_leaves

_SHOWN = 10
_EVENTS = {
    "/jax/core/compile/jaxpr_trace_duration": "traced",
    "/jax/core/compile/backend_compile_duration": "compiled",
}


def _alive() -> dict[int, Any]:
    """Returns every array and tracer by identity, so that a release cannot offset a leak."""
    gc.collect()
    tracers = (x for x in gc.get_objects() if issubclass(type(x), jax.core.Tracer))
    return {id(x): x for x in (*jax.live_arrays(), *tracers)}


def _describe(x: Any) -> tuple[int, str]:
    if isinstance(x, jax.core.Tracer):
        return 0, f"an escaped tracer ({type(x).__name__}) of type {jax.typeof(x).str_short()}"
    return x.nbytes, f"an array of shape {x.shape} and dtype {x.dtype}: {x.nbytes} bytes"


@contextlib.contextmanager
def assert_no_leaks() -> Iterator[None]:
    """Checks that no array or tracer made in the block outlives it. It is a decorator too.

    A local variable that still holds an array counts. What only JAX's caches hold does not: if
    anything is left over, the caches are cleared before the verdict. A warm jit makes no tracer,
    so make the first call of a function inside the block.

    Examples:
      >>> with testing.assert_no_leaks():
      ...     total = float(js.exp(jnp.ones(4)).sum())
    """
    before = _alive()
    yield
    if _alive().keys() <= before.keys():
        return
    jax.clear_caches()
    leaks = sorted((_describe(x) for key, x in _alive().items() if key not in before), reverse=True)
    if leaks:
        rows = "".join(f"\n  {text}" for _, text in leaks[:_SHOWN])
        total = sum(size for size, _ in leaks)
        raise AssertionError(f"{len(leaks)} leaked out of the block, {total} bytes in all:{rows}")


@contextlib.contextmanager
def assert_no_recompiles() -> Iterator[None]:
    """Checks that this thread traces and compiles nothing in the block. It is a decorator too.

    Examples:
      >>> x = jnp.ones(4)
      >>> _ = js.exp(x)
      >>> with testing.assert_no_recompiles():
      ...     _ = js.exp(x)
    """
    seen, thread = [], threading.get_ident()

    def listen(event: str, duration_secs: float, **details: Any) -> None:
        if event in _EVENTS and threading.get_ident() == thread:
            seen.append(f"{_EVENTS[event]} {details.get('fun_name', 'a function')}")

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    if seen:
        raise AssertionError(
            f"JAX {', '.join(seen[-_SHOWN:])} in the block. Look for a new shape, dtype or static "
            "argument, or for a function that is made anew on each call."
        )


def residual_bytes(f: Callable[..., Any], *args: Any) -> int:
    """Returns the bytes that the forward pass of `f(*args)` keeps for the backward pass.

    It only traces, so a `jax.ShapeDtypeStruct` can stand for an array. Kept arguments count.

    Examples:
      >>> testing.residual_bytes(js.exp, jnp.ones(1000, jnp.float32))
      4000
    """
    _, arrays, rebuild = split(args, is_data)

    def pullback(arrays: list[Any]) -> Any:
        _, floats, with_floats = split(rebuild(arrays), jaxprs.is_inexact)
        return jax.vjp(lambda *xs: float_leaves(f(*with_floats(xs))), *floats)[1]

    return jaxprs.result_bytes(jax.make_jaxpr(pullback)(arrays))

"""`assert_no_leaks`."""

import contextlib
import gc
import sys
import traceback
from collections.abc import Iterator
from typing import Any

import jax
from jax.extend import backend, core

_SHOWN = 10


def _alive() -> dict[int, object]:
    """Returns every array and tracer by identity, so that a release cannot offset a leak."""
    gc.collect()
    arrays = (x for platform in backend.backends() for x in jax.live_arrays(platform))
    tracers = (x for x in gc.get_objects() if issubclass(type(x), jax.core.Tracer))
    return {id(x): x for x in (*arrays, *tracers)}


def _in_reach() -> set[int]:
    """Returns the identities of all that the program can reach without entering JAX's caches.

    Those are found in JAX's modules, and in the jaxprs that a jitted function keeps.
    """
    modules = list(sys.modules.items())
    theirs = [m for name, m in modules if m and name.partition(".")[0] in ("jax", "jaxlib")]
    seen = {id(x) for module in theirs for x in (module, vars(module))}
    pending: list[object] = [module for _, module in modules]
    for top in sys._current_frames().values():
        for frame, _ in traceback.walk_stack(top):
            if frame.f_globals is not globals():  # Or the search would find its own lists.
                pending += [frame.f_globals, *frame.f_locals.values()]
    while pending:
        x = pending.pop()
        if id(x) not in seen:
            seen.add(id(x))
            if not issubclass(type(x), core.Jaxpr | core.ClosedJaxpr | jax.core.Tracer):
                pending += gc.get_referents(x)
    return seen


def _describe(x: Any) -> tuple[int, str]:
    if isinstance(x, jax.core.Tracer):
        return 0, f"an escaped tracer ({type(x).__name__}) of type {jax.typeof(x).str_short()}"
    return x.nbytes, f"an array of shape {x.shape} and dtype {x.dtype}: {x.nbytes} bytes"


@contextlib.contextmanager
def assert_no_leaks() -> Iterator[None]:
    """Checks that no array or tracer made in the block outlives it. It is a decorator too.

    It looks at every backend. A local variable that still holds an array counts. What only JAX's
    caches hold does not, and they stay as they are. A warm jit makes no tracer, so make the first
    call of a function inside the block.

    Examples:
      >>> with testing.assert_no_leaks():
      ...     total = float(js.exp(jnp.ones(4)).sum())
    """
    before = _alive()
    yield
    new = {key: _describe(x) for key, x in _alive().items() if key not in before}
    if new and (held := new.keys() & _in_reach()):
        leaks = sorted((new[key] for key in held), reverse=True)
        rows = "".join(f"\n  {text}" for _, text in leaks[:_SHOWN])
        total = sum(size for size, _ in leaks)
        raise AssertionError(f"{len(leaks)} leaked out of the block, {total} bytes in all:{rows}")

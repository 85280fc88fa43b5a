"""`assert_no_recompiles`."""

import contextlib
import logging
import threading
from collections.abc import Iterator

import jax

_SHOWN = 10
_EVENTS = {
    "/jax/core/compile/jaxpr_trace_duration": "traced",
    "/jax/core/compile/backend_compile_duration": "compiled",
}
# JAX explains a new function, pytree or type, and leaves the other causes unexplained.
_UNEXPLAINED = "cache miss explanation unavailable"
_STATIC = "the input types are the same, so a static argument or a setting of jax.config changed"
_ANYTHING = (
    "Look for a new shape, dtype, sharding or static argument, or for a function that is made "
    "anew on each call."
)


@contextlib.contextmanager
def _explanations() -> Iterator[list[str]]:
    """Collects what JAX logs about this thread's cache misses, and keeps it out of the log."""
    found, thread = [], threading.get_ident()

    def divert(record: logging.LogRecord) -> bool:
        message = record.getMessage()
        explains = "TRACING CACHE MISS" in message
        if record.thread == thread and explains:
            found.append(message)
        # The same setting turns each note of the persistent cache into a warning.
        return record.thread != thread or not (explains or "persistent " in message.lower())

    names = [name for name in logging.root.manager.loggerDict if name.startswith("jax.")]
    with contextlib.ExitStack() as stack:
        for logger in map(logging.getLogger, names):
            logger.addFilter(divert)
            stack.callback(logger.removeFilter, divert)
        stack.enter_context(jax.explain_cache_misses(True))
        yield found


@contextlib.contextmanager
def assert_no_recompiles() -> Iterator[None]:
    """Checks that this thread traces and compiles nothing in the block. It is a decorator too.

    A failure names each function, and gives JAX's account of what changed since its last call.

    Examples:
      >>> x = jnp.ones(4)
      >>> _ = js.exp(x)
      >>> with testing.assert_no_recompiles():
      ...     _ = js.exp(x)
    """
    seen, thread = [], threading.get_ident()

    def listen(event: str, duration_secs: float, **details: object) -> None:
        if event in _EVENTS and threading.get_ident() == thread:
            seen.append(f"{_EVENTS[event]} {details.get('fun_name', 'a function')}")

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        with _explanations() as reasons:
            yield
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    if seen:
        why = "\n".join(reasons[:_SHOWN]).replace(_UNEXPLAINED, _STATIC) or _ANYTHING
        raise AssertionError(f"JAX {', '.join(seen[-_SHOWN:])} in the block.\n{why}")

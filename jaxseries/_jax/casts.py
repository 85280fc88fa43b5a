"""Inside `shard_map`, lets the library's constants meet arrays that differ between devices.

JAX casts such constants by itself, unless a program switches `jax_auto_pcast` off. That choice is
about the program's own code, so the library's code runs with the casts on.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import jax

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def with_casts(f: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Returns f, to be traced with the casts on. JAX may drop the flag, which is for an upgrade."""

    @functools.wraps(f)
    def traced(*args: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        with getattr(jax, "auto_pcast", contextlib.nullcontext)(True):
            return f(*args, **options)

    return traced

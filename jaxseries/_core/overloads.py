"""Lets a public function have a second form, for series in several variables.

That form is built on the functions of one variable, so it lives in a higher layer, and registers
itself here. `Call` refuses a `MultiSeries` in any function that has none.
"""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from jaxseries._core.truncated import Multivariate

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Overload = TypeVar("Overload", bound=Callable[..., Any])
_OVERLOADS: dict[Callable[..., Any], Callable[..., Any]] = {}


def overloaded(f: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Returns f, which hands a call to its overload if any argument is a `MultiSeries`."""

    @functools.wraps(f)
    def function(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        for x in (*args, *kwargs.values()):
            if isinstance(x, Multivariate):
                return _OVERLOADS[function](*args, **kwargs)
        return f(*args, **kwargs)

    return function


def overload(function: Callable[..., Any]) -> Callable[[Overload], Overload]:
    """Registers the form of an `overloaded` function for several variables."""

    def register(f: Overload) -> Overload:
        f.__name__ = f.__qualname__ = function.__name__  # For Python's own errors.
        _OVERLOADS[function] = f
        return f

    return register

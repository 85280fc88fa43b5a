"""Finds JAX's own functions in a trace, so that they are expanded by what they mean.

A trace holds a function's body: an approximation, a table or a guard. JAX has no public way to
tell which function that was. So the names in its debug information suggest candidates, and one
matches if a fresh trace of it has the same form. No other module relies on this.
"""

import contextlib
import dataclasses
import functools
import inspect
import os
import pathlib
import re
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping
from types import CodeType, ModuleType
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend import core

from jaxseries._jax import jaxprs
from jaxseries._jax.types import Atom, Jaxpr, PyTree
from jaxseries._taylor.reading import layout

_JAX = os.path.dirname(jax.__file__) + os.sep
_LIBRARY = str(pathlib.Path(__file__).parents[2]) + os.sep
_LAYOUT = {"broadcast_in_dim", "convert_element_type", "stop_gradient", "transpose"}
# The order of a Bessel function is among the constants of its body, unless it is this small.
_SMALL_ORDERS = range(8)
# JAX's approximations are right to at least this many coefficients.
_TRUSTED = 5
# The function of JAX that a meaning stands for.
Public = Callable[..., PyTree]
_Found = tuple[Atom, layout.Path]  # An operand, and the way to it.


@dataclasses.dataclass(frozen=True, eq=False)
class KnownFunction:
    """A public function of JAX.

    Attributes:
      name: its name.
      public: the function, of its float operands.
      meaning: gets the algebra, `public` and the operands, and returns the series of the result.
      arity: how many operands it has.
      axes: how many axes of an operand make one argument, and how many one result.
      ordered: a static integer comes before the operands, and `meaning` gets it too.
      cancels: its meaning may cancel leading zeros.
      keywords: any static arguments that it must be given.
      stacks: its result has one more axis, and `meaning` gets the index along it.
      refusal: why it has no meaning here.
      exact: JAX's body is no approximation, so that its derivatives can be expanded as written.
    """

    name: str
    public: Callable[..., PyTree]
    meaning: Callable[..., PyTree]
    arity: int = 1
    axes: tuple[int, int] = (0, 0)
    ordered: bool = False
    cancels: bool = False
    keywords: Mapping[str, object] | tuple[()] = ()
    stacks: bool = False
    refusal: str = ""
    exact: bool = False


class Match(NamedTuple):
    """One use of a function. `places` has the result's axis for each axis of each operand."""

    function: KnownFunction
    static: tuple[int, ...]
    operands: list[Atom]
    places: list[layout.Places]


FUNCTIONS: dict[str, list[KnownFunction]] = {}


def is_from(eqn: core.JaxprEqn, package: str) -> bool:
    """Says whether a call is to a function of "jax" or of "jaxseries"."""
    file = jaxprs.callee(eqn).debug_info.func_filename or ""
    return file.startswith(_JAX if package == "jax" else _LIBRARY)


def is_named(eqn: core.JaxprEqn, name: str) -> bool:
    """Says whether a call is to JAX's function of this name, or to a helper named after it."""
    own = jaxprs.callee(eqn).debug_info.func_name
    return name in own and bool(re.search(f"(^|_){name}($|_)", own)) and is_from(eqn, "jax")


def is_trusted(eqn: core.JaxprEqn) -> bool:
    """Says whether a call with a custom derivative rule is JAX's or ours, and needs no check."""
    return is_from(eqn, "jax") or is_from(eqn, "jaxseries")


def _callers(eqn: core.JaxprEqn) -> list[CodeType]:
    """Returns the code of the Python functions that were running when an equation was traced."""
    traceback = eqn.source_info.traceback
    return traceback.raw_frames()[0] if traceback else []


def _candidates(eqn: core.JaxprEqn) -> Iterator[KnownFunction]:
    names = {code.co_name for code in _callers(eqn)} & FUNCTIONS.keys()
    if eqn.primitive.name in jaxprs.CALLS:
        names.update(name for name in FUNCTIONS if is_named(eqn, name))
    return (f for name in sorted(names) for f in FUNCTIONS[name] if not f.refusal)


def _only_call(jaxpr: Jaxpr) -> core.JaxprEqn | None:
    eqns = [e for e in jaxpr.eqns if e.primitive.name not in _LAYOUT]
    wraps = len(eqns) == 1 and eqns[0].primitive.name in jaxprs.CALLS
    return eqns[0] if wraps and len(eqns[0].outvars) == len(jaxpr.outvars) else None


@functools.lru_cache(maxsize=1024)
def _forms(
    f: KnownFunction, static: tuple[int, ...], dtype: np.dtype, settings: Hashable
) -> list[core.Jaxpr]:
    """Returns f's trace, and then that of each call which only wraps another."""
    with contextlib.suppress(TypeError, ValueError, NotImplementedError), jax.disable_jit(False):
        like = jax.ShapeDtypeStruct((4,) * f.axes[0], dtype)
        trace = jax.make_jaxpr(functools.partial(f.public, *static, **dict(f.keywords)))(
            *[like] * f.arity
        )
        forms = [jaxprs.opened(trace)]
        while call := _only_call(forms[-1]):
            inner = jaxprs.opened(jaxprs.callee(call))
            makers: dict[Atom, core.JaxprEqn] = {v: e for e in forms[-1].eqns for v in e.outvars}
            passed = [id(_source(v, makers)[0]) for v in call.invars]
            if passed != list(map(id, forms[-1].invars)) or not _only_call(inner):
                break
            forms.append(inner)
        return forms
    return []  # It does not take this dtype.


def _constants(eqn: core.JaxprEqn) -> set[float]:
    inner = list(jaxprs.equations(jaxprs.callee(eqn)))
    atoms = (v for e in inner for v in e.invars if isinstance(v, core.Literal))
    numbers = {abs(complex(v.val)) for v in atoms if not np.ndim(v.val)}
    return {x for x in numbers if np.isfinite(x)}


def _details(eqn: core.JaxprEqn) -> tuple[set[float], list[int], int]:
    """Returns what tells apart the bodies of one function for different static arguments."""
    inner = list(jaxprs.equations(jaxprs.callee(eqn)))
    lengths = [e.params["length"] for e in inner if e.primitive.name == "scan"]
    return _constants(eqn), lengths, sum(e.primitive.name == "neg" for e in inner)


def _same_step(own: core.JaxprEqn, eqn: core.JaxprEqn) -> bool:
    if (own.primitive.name, len(own.outvars)) != (eqn.primitive.name, len(eqn.outvars)):
        return False
    if own.primitive.name not in jaxprs.CALLS:
        return len(own.invars) == len(eqn.invars)
    a, b = (jaxprs.callee(e).debug_info.func_src_info for e in (own, eqn))
    return a == b and len(own.invars) == len(eqn.invars)


def _by_name(f: KnownFunction, own: core.JaxprEqn, eqn: core.JaxprEqn) -> list[_Found] | None:
    """A jitted function may have been called with keywords, or without its defaults."""
    a, b = (jaxprs.callee(e).debug_info for e in (own, eqn))
    if (a.func_src_info, len(own.outvars)) != (b.func_src_info, len(eqn.outvars)):
        return None
    found: list[_Found] = [(v, ((eqn, i),)) for i, v in enumerate(eqn.invars)]
    if len(eqn.invars) == len(own.invars) and a.arg_names == b.arg_names:
        return found
    names = a.arg_names or ()
    given = dict(zip(b.arg_names or (), found, strict=False))
    scalar = jax.core.ShapedArray((), jaxprs.dtype(eqn.outvars[0]))
    for name, parameter in inspect.signature(f.public).parameters.items():
        if name in names and isinstance(parameter.default, int | float):
            default = core.Literal(np.asarray(parameter.default, scalar.dtype), scalar)
            given.setdefault(name, (default, ()))
    return [given[name] for name in names] if given.keys() == set(names) else None


def _source(
    atom: Atom, makers: Mapping[Atom, core.JaxprEqn]
) -> tuple[Atom, core.JaxprEqn | None, layout.Path]:
    """Returns what a value is only another layout of, its equation, and the way there."""
    eqn = None if isinstance(atom, core.Literal) else makers.get(atom)
    if eqn is None or eqn.primitive.name not in _LAYOUT:
        return atom, eqn, ()
    origin, maker, path = _source(eqn.invars[0], makers)
    return origin, maker, ((eqn, 0), *path)


def _operands(
    f: KnownFunction, form: core.Jaxpr, eqn: core.JaxprEqn, makers: Mapping[Atom, core.JaxprEqn]
) -> list[_Found] | None:
    """Returns what stands for the form's inputs, if the equations up to `eqn` have that form."""
    own_makers: dict[Atom, core.JaxprEqn] = {v: e for e in form.eqns for v in e.outvars}
    bound: dict[Atom, _Found] = {}
    seen = set()

    def same(own: Atom, atom: Atom, path: layout.Path) -> bool:
        (own, a, _), (origin, b, detour) = _source(own, own_makers), _source(atom, makers)
        if isinstance(own, core.Literal):
            return isinstance(origin, core.Literal)
        if a is None:
            earlier = _source(bound.setdefault(own, (atom, path))[0], makers)[0]
            return earlier is origin or isinstance(origin, core.Literal) or own not in form.invars
        return b is not None and alike(a, b, path + detour)

    def alike(a: core.JaxprEqn, b: core.JaxprEqn, path: layout.Path) -> bool:
        if (id(a), id(b)) in seen:
            return True
        seen.add((id(a), id(b)))
        pairs = enumerate(zip(a.invars, b.invars, strict=False))
        return _same_step(a, b) and all(same(u, v, (*path, (b, i))) for i, (u, v) in pairs)

    root = _source(form.outvars[0], own_makers)[1]
    if root and len(form.eqns) == 1 and root.primitive.name == eqn.primitive.name == "jit":
        return _by_name(f, root, eqn)
    return [bound[v] for v in form.invars] if root and alike(root, eqn, ()) else None


def _statics(f: KnownFunction, eqn: core.JaxprEqn) -> list[tuple[int, ...]]:
    if not f.ordered:
        return [()]
    if eqn.primitive.name not in jaxprs.CALLS or not is_named(eqn, f.name):
        return []
    orders = sorted(
        {*_SMALL_ORDERS, *(int(x) for x in _constants(eqn) if x % 1 == 0 and x < 2**20)}
    )
    return [(sign * m,) for m in orders for sign in (1, -1)]


def recognize(eqn: core.JaxprEqn, makers: Mapping[Atom, core.JaxprEqn]) -> Match | None:
    """Returns the function whose last equation this is. `makers` has each variable's equation."""
    if not jaxprs.is_inexact(eqn.outvars[0].aval):
        return None
    settings = tuple(jax.config.values.get(key) for key in ("jax_enable_x64", "jax_custom_jvp3"))
    for f in _candidates(eqn):
        for static in _statics(f, eqn):
            for form in _forms(f, static, jaxprs.dtype(eqn.outvars[0]), settings):
                found = _operands(f, form, eqn, makers)
                if found is None or (static and _details(form.eqns[-1]) != _details(eqn)):
                    continue
                places: list[Any] = [path and layout.places(path, f.axes) for _, path in found]
                if None not in places:
                    return Match(f, static, [atom for atom, _ in found], places)
    return None


def _named(name: str, file: str | None) -> KnownFunction | None:
    named = FUNCTIONS.get(name, ())
    return next((f for f in named if inspect.getfile(inspect.unwrap(f.public)) == file), None)


def unrecognized(eqn: core.JaxprEqn) -> KnownFunction | None:
    """Returns the function that a call is named after, although it was not recognized.

    That happens to the derivative of a jitted function, which keeps the name.
    """
    info = jaxprs.callee(eqn).debug_info
    return _named(info.func_name, info.func_filename)


def approximation_around(eqn: core.JaxprEqn) -> KnownFunction | None:
    """Is `unrecognized` for a function with no `jit`, whose body this equation is part of."""
    found = (_named(code.co_name, code.co_filename) for code in _callers(eqn))
    return next((f for f in found if f and not f.exact), None)


def refuse(f: KnownFunction | None, n: int) -> None:
    """Raises, unless n coefficients of the body of f will do. It was not recognized."""
    if f and f.refusal:
        raise NotImplementedError(f"taylor: JAX's {f.name} {f.refusal}")
    if f and not f.exact and n > _TRUSTED:
        raise NotImplementedError(
            f"taylor: f takes a derivative of JAX's {f.name}, or calls it in an unknown way, and "
            "its body is only an approximation. Take derivatives outside taylor, or ask for at "
            f"most {_TRUSTED} coefficients."
        )


@functools.cache
def check_itself() -> None:
    """Refuses a JAX whose calls and equations no longer tell which function they come from."""

    def probe(x: jax.Array) -> jax.Array:
        return jax.lax.sin(jax.numpy.hypot(x, x))

    with jax.disable_jit(False):
        *_, call, sine = jaxprs.own_equations(jax.make_jaxpr(probe)(np.float32(1)))
    stack = {(code.co_name, code.co_filename.startswith(_JAX)) for code in _callers(sine)}
    if ("sin", True) not in stack or not (is_named(call, "hypot") and recognize(call, {})):
        raise NotImplementedError(
            f"taylor: JAX {jax.__version__} hides which of its functions f calls, so their "
            "approximations would be expanded in their place. Use a version of JAX that this "
            "version of jaxseries supports."
        )


def means(module: ModuleType, *names: str, **options: Any) -> Callable[[PyTree], PyTree]:
    """Registers a meaning for those of the module's functions that this JAX has."""

    def register(meaning: PyTree) -> PyTree:
        for name in names:
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                public = getattr(module, name, None)
            if public is not None:
                FUNCTIONS.setdefault(name, []).append(
                    KnownFunction(name, public, meaning, **options)
                )
        return meaning

    return register

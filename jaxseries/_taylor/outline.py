"""What can be known of a jaxpr before it is expanded."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.extend import core

from jaxseries._core import jaxprs
from jaxseries._taylor import recognition

# They need only the constant terms of their operands.
_FLAT = {"stop_gradient", "floor", "ceil", "round"}
# Their results may be integers, and yet depend on more than the constant terms.
_DECIDING = {"eq", "ne", "lt", "le", "gt", "ge", "argmax", "argmin", "jit"}
_KEEP_DEGREE = """
    add add_any broadcast_in_dim concatenate convert_element_type neg reduce_sum reshape slice
    squeeze stack sub transpose
""".split()  # noqa: SIM905
_ELEMENTWISE = """
    abs acos acosh add add_any and asin asinh atan atan2 atanh cbrt clamp complex conj copy
    convert_element_type cos cosh digamma div eq erf erf_inv erfc exp exp2 expm1 fma ge gt imag
    integer_pow is_finite le lgamma log log1p logistic lt max min mul ne neg not or polynomial pow
    real rsqrt select_n sign sin sinh sqrt square stop_gradient sub tan tanh
""".split()  # noqa: SIM905
_Bounds = tuple[float, float]
_ANY, _POSITIVE = (-math.inf, math.inf), (1e-150, math.inf)
_RANGES = {
    **dict.fromkeys(("exp", "exp2", "cosh", "logistic"), _POSITIVE),
    **dict.fromkeys(("sin", "cos", "tanh", "erf"), (-1, 1)),
}
# How many zeros a divisor or a root that is no polynomial may start with, as 1 - cos(z) does.
_USUAL_ZEROS = 2
# What one of JAX's functions or a custom rule counts for, in products.
_FUNCTION = 4


@dataclasses.dataclass(frozen=True)
class Step:
    """An equation, as its rule gets it.

    Attributes:
      eqn: the equation.
      name: the key of its rule.
      invars: what the rule gets as operands.
      live: for each result, whether more than its constant term is needed.
      cancels: it is a quotient or a power that may meet leading zeros.
      match: the JAX function that this equation completes, if one was recognized.
    """

    eqn: core.JaxprEqn
    name: str
    invars: Sequence[Any]
    live: tuple[bool, ...]
    cancels: bool = False
    match: recognition.Match | None = None

    @property
    def params(self) -> Any:
        """The primitive's parameters."""
        return self.eqn.params

    def bind(self, *operands: Any) -> list[Any]:
        """Applies the primitive to arrays."""
        return jaxprs.bind(self.eqn, operands)


def literal(atom: Any) -> complex | None:
    """Returns the number that an operand is, if the program spells it out."""
    plain = isinstance(atom, core.Literal) and not np.ndim(atom.val)
    return complex(atom.val) if plain else None


def _bounds(eqns: Sequence[core.JaxprEqn]) -> Callable[[Any], _Bounds]:
    """Returns a function that gives bounds on a real value. They only serve to tell its sign."""
    found: dict[Any, _Bounds] = {}

    def bounds(atom: Any) -> _Bounds:
        if isinstance(atom, core.Literal):
            x = literal(atom)
            return _ANY if x is None or x.imag or math.isnan(x.real) else (x.real, x.real)
        return found.get(atom, _ANY)

    for eqn in eqns:
        if not (
            eqn.invars
            and eqn.outvars
            and jnp.issubdtype(jaxprs.dtype(eqn.outvars[0]), jnp.floating)
        ):
            continue
        name, a, b = eqn.primitive.name, bounds(eqn.invars[0]), bounds(eqn.invars[-1])
        if name in _RANGES:
            found[eqn.outvars[0]] = _RANGES[name]
        elif name in ("add", "sub"):
            b = b if name == "add" else (-b[1], -b[0])
            found[eqn.outvars[0]] = a[0] + b[0], a[1] + b[1]
        elif name in (
            "broadcast_in_dim",
            "convert_element_type",
            "reshape",
            "squeeze",
            "transpose",
        ):
            found[eqn.outvars[0]] = a
        elif name == "mul" and (a[0] == a[1] != 0 or b[0] == b[1] != 0):
            found[eqn.outvars[0]] = (
                min(x * y for x in a for y in b),
                max(x * y for x in a for y in b),
            )
        elif name in ("mul", "div", "reduce_sum", "sqrt", "rsqrt") and min(a[0], b[0]) > 0:
            found[eqn.outvars[0]] = _POSITIVE
        elif (
            name in ("abs", "sqrt")
            or _is_even(eqn)
            or (name in ("mul", "reduce_sum") and min(a[0], b[0]) >= 0)
        ):
            found[eqn.outvars[0]] = 0, math.inf
    return bounds


def _exponent(eqn: core.JaxprEqn) -> complex | None:
    """Returns the fixed power that an equation raises its first operand to."""
    name = eqn.primitive.name
    if name == "square" or (name == "mul" and eqn.invars[0] is eqn.invars[1]):
        return 2
    if name == "integer_pow":
        return eqn.params["y"]
    return literal(eqn.invars[1]) if name == "pow" else None


def _is_even(eqn: core.JaxprEqn) -> bool:
    p = _exponent(eqn)
    return p is not None and not p.imag and p.real % 2 == 0


def _cancels(eqn: core.JaxprEqn, bounds: Callable[[Any], _Bounds]) -> bool:
    name, p = eqn.primitive.name, _exponent(eqn)
    if name == "abs":
        return bool(jnp.issubdtype(jaxprs.dtype(eqn.invars[0]), jnp.complexfloating))
    root = name in ("sqrt", "cbrt") or (
        name == "pow" and (p is None or (p.real > 0 and p.real % 1 != 0))
    )
    operands = eqn.invars if name == "div" else eqn.invars[:root]
    return bool(operands) and not any(low > 0 or high < 0 for low, high in map(bounds, operands))


def steps(jaxpr: Any, live: Sequence[bool] | None = None) -> list[Step]:
    """Returns the steps of an open jaxpr in its classic form, given which results are needed."""
    makers = {v: eqn for eqn in jaxpr.eqns for v in eqn.outvars}
    wanted = zip(jaxpr.outvars, live or [True] * len(jaxpr.outvars), strict=True)
    needed, bounds, found = {id(v) for v, used in wanted if used}, _bounds(jaxpr.eqns), []
    for eqn in reversed(jaxpr.eqns):
        name = eqn.primitive.name
        expands = name in _DECIDING or any(jaxprs.is_inexact(v.aval) for v in eqn.outvars)
        used = tuple(expands and name not in _FLAT and id(v) in needed for v in eqn.outvars)
        step = Step(eqn, name, eqn.invars, used, _cancels(eqn, bounds))
        if any(used):
            base = (
                makers.get(eqn.invars[0])
                if _is_even(eqn) and literal(eqn.invars[0]) is None
                else None
            )
            if base and base.primitive.name == "abs" and _cancels(base, bounds):
                step = Step(eqn, "even power of a modulus", base.invars, used)
            elif match := recognition.recognize(eqn, makers):
                step = Step(eqn, "function", match.operands, used, match=match)
            needed.update(map(id, step.invars))
        if any(id(v) in needed for v in eqn.outvars):  # A comparison may be behind an integer.
            needed.update(id(v) for v in eqn.invars if not jaxprs.is_inexact(v.aval))
        found.append(step)
    return found[::-1]


def is_elementwise(jaxpr: Any, count: int) -> bool:
    """Says whether each entry of the results needs only that entry of the first operands."""
    jaxpr = jaxprs.opened(jaxpr)
    shapes = {v.shape for v in jaxprs.types(jaxpr.invars[:count])}

    def holds(jaxpr: Any, given: Sequence[bool]) -> bool:
        moving = {id(v) for v, moves in zip(jaxpr.invars, given, strict=False) if moves}
        for eqn in jaxpr.eqns:
            if any(own := [id(v) in moving for v in eqn.invars]):
                name = eqn.primitive.name
                calls = name in jaxprs.CALLS and holds(jaxprs.opened(jaxprs.callee(eqn)), own)
                alike = all(v.shape in shapes for v in jaxprs.types(eqn.outvars))
                if not (calls or (name in _ELEMENTWISE and alike)):
                    return False
                moving.update(map(id, eqn.outvars))
        return True

    return len(shapes) == 1 and holds(jaxpr, [True] * count)


def even_power(step: Step) -> int:
    """Returns the exponent of an "even power of a modulus"."""
    return int((_exponent(step.eqn) or 0).real)


class Forecast(NamedTuple):
    """What an expansion will take.

    Attributes:
      products: about how many products and recurrences it has.
      zeros: how many coefficients it may lose by cancelling zeros.
    """

    products: int
    zeros: int


def forecast(jaxpr: Any, given: Sequence[float]) -> Forecast:
    """Looks ahead, given each operand's degree in z."""
    jaxpr = jaxprs.opened(jaxpr)
    degrees = dict(zip(map(id, jaxpr.invars), given, strict=True))
    parts = [Forecast(0, 0)]
    for step in steps(jaxpr):
        ds = [degrees.get(id(v), 0) for v in step.invars]
        if not (any(ds) and any(step.live)):
            continue
        p, degree = _exponent(step.eqn), math.inf
        if step.match:
            parts.append(Forecast(_FUNCTION, _USUAL_ZEROS * step.match.function.cancels))
        elif step.name in jaxprs.CALLS:
            parts.append(forecast(jaxprs.callee(step.eqn), ds))
        elif inner := list(core.jaxprs_in_params(step.params)):
            parts += [forecast(j, [math.inf] * len(j.invars)) for j in inner]
        elif step.name in _KEEP_DEGREE or (step.name == "div" and not ds[1]):
            degree = max(ds)
        elif step.name in ("mul", "dot_general"):
            degree = sum(ds)
            parts.append(Forecast(min(ds) > 1, 0))
        else:
            if p is not None and p.real > 0 and not p.real % 1:
                degree = ds[0] * p.real
            base = ds[step.name == "div"]
            zeros = _USUAL_ZEROS if base == math.inf else int(base / (1 + (step.name == "sqrt")))
            parts.append(Forecast(1, zeros * step.cancels))
        degrees.update(dict.fromkeys(map(id, step.eqn.outvars), degree))
    return Forecast(*map(sum, zip(*parts, strict=True)))

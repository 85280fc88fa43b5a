"""What can be known of a jaxpr before it is expanded."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend import core

from jaxseries._jax import jaxprs
from jaxseries._jax.types import Atom, Jaxpr
from jaxseries._taylor.reading import recognition

# They only move entries.
MOVES = frozenset(
    """
    broadcast_in_dim concatenate conj convert_element_type copy dynamic_slice dynamic_update_slice
    gather imag neg optimization_barrier pad real reshape rev scatter select_n slice split squeeze
    stack stop_gradient transpose unchanged unstack
    """.split()  # noqa: SIM905
)
# They choose. The first kind is continuous where it switches, and the second may jump.
KINKS = frozenset(
    """
    abs clamp cummax cummin max min reduce_max reduce_min reduce_window_max reduce_window_min
    scatter-max scatter-min
    """.split()  # noqa: SIM905
)
JUMPS = frozenset(
    """
    approx_top_k argmax argmin ceil eq floor ge gt is_finite le lt ne rem round searchsorted
    select_and_gather_add select_and_scatter_add sign signbit sort top_k
    """.split()  # noqa: SIM905
)
_COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge"}
# Their results may be integers, and yet depend on more than the constant terms.
_DECIDING = {*_COMPARISONS, "argmax", "argmin", "convert_element_type", "is_finite"}
_DECIDING |= {"cond", "jit", "remat2", "scan", "while"}
ELEMENTWISE = frozenset(
    """
    abs acos acosh add add_any and asin asinh atan atan2 atanh cbrt ceil clamp complex conj copy
    convert_element_type cos cosh digamma div eq erf erf_inv erfc exp exp2 expm1 floor fma ge gt
    imag integer_pow is_finite le lgamma log log1p logistic lt max min mul ne neg not or polynomial
    pow real rem round rsqrt select_n sign signbit sin sinh sqrt square stop_gradient sub tan tanh
    xor
    """.split()  # noqa: SIM905
)
_Bounds = tuple[float, float]
_ANY, _POSITIVE = (-math.inf, math.inf), (1e-150, math.inf)
_RANGES = {
    **dict.fromkeys(("exp", "exp2", "cosh", "logistic"), _POSITIVE),
    **dict.fromkeys(("sin", "cos", "tanh", "erf"), (-1, 1)),
}


@dataclasses.dataclass(frozen=True)
class Step:
    """An equation, as its rule gets it.

    Attributes:
      eqn: the equation.
      name: the key of its rule.
      invars: what the rule gets as operands.
      live: for each result, whether more than its constant term is needed.
      computed_with: for each result, whether it is used, and not only compared.
      cancels: it is a quotient or a power that may meet leading zeros.
      near_zero: for each operand, whether it may vanish close to the point, if not at it.
      is_sum_of_squares: it adds up terms that are never negative.
      is_fixed: no operand of the jaxpr reaches it.
      match: the JAX function that this equation completes, if one was recognized.
    """

    eqn: core.JaxprEqn
    name: str
    invars: Sequence[Atom]
    live: tuple[bool, ...]
    computed_with: tuple[bool, ...]
    cancels: bool = False
    near_zero: tuple[bool, ...] = (True,)
    is_sum_of_squares: bool = False
    is_fixed: bool = False
    match: recognition.Match | None = None

    @property
    def params(self) -> Mapping[str, Any]:
        """The primitive's parameters."""
        return self.eqn.params

    def bind(self, *operands: object) -> list[Array]:
        """Applies the primitive to arrays."""
        return jaxprs.bind(self.eqn, operands)


def literal(atom: Atom) -> complex | None:
    """Returns the number that an operand is, if the program spells it out."""
    if isinstance(atom, core.Literal) and not np.ndim(atom.val):
        return complex(atom.val)
    return None


def _bounds(eqns: Sequence[core.JaxprEqn]) -> Callable[[Atom], _Bounds]:
    """Returns a function that gives bounds on a real value. They only serve to tell its sign."""
    found: dict[Atom, _Bounds] = {}

    def bounds(atom: Atom) -> _Bounds:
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
            or _is_inner_square(eqn)
            or (name in ("mul", "reduce_sum") and min(a[0], b[0]) >= 0)
        ):
            found[eqn.outvars[0]] = 0, math.inf
    return bounds


def exponent(eqn: core.JaxprEqn) -> complex | None:
    """Returns the fixed power that an equation raises its first operand to."""
    name = eqn.primitive.name
    if name == "square" or (name == "mul" and eqn.invars[0] is eqn.invars[1]):
        return 2
    if name == "integer_pow":
        return eqn.params["y"]
    return literal(eqn.invars[1]) if name == "pow" else None


def _is_even(eqn: core.JaxprEqn) -> bool:
    p = exponent(eqn)
    return p is not None and not p.imag and p.real % 2 == 0


def _is_inner_square(eqn: core.JaxprEqn) -> bool:
    """Says whether an equation is v @ v, for a vector v."""
    is_scalar = not jaxprs.types(eqn.outvars)[0].shape
    is_product = eqn.primitive.name == "dot_general" and eqn.invars[0] is eqn.invars[1]
    return is_product and is_scalar and jaxprs.types(eqn.invars)[0].ndim == 1


def _cancels(eqn: core.JaxprEqn, bounds: Callable[[Atom], _Bounds]) -> bool:
    name, p = eqn.primitive.name, exponent(eqn)
    if name == "abs":
        return bool(jnp.issubdtype(jaxprs.dtype(eqn.invars[0]), jnp.complexfloating))
    root = name in ("sqrt", "cbrt") or (
        name == "pow" and (p is None or (p.real > 0 and p.real % 1 != 0))
    )
    operands = eqn.invars if name == "div" else eqn.invars[:root]
    return bool(operands) and not any(low > 0 or high < 0 for low, high in map(bounds, operands))


def _near_zero(eqn: core.JaxprEqn, bounds: Callable[[Atom], _Bounds]) -> tuple[bool, ...]:
    """A sum such as 0.01 + z^2 is positive, but has complex zeros nearby."""
    shift = eqn.primitive.name == "log1p"
    ranges = ((low + shift, high + shift) for low, high in map(bounds, eqn.invars))
    return tuple(not (low >= 1 or high <= -1 or low == _POSITIVE[0]) for low, high in ranges)


def _is_sum_of_squares(eqn: core.JaxprEqn, bounds: Callable[[Atom], _Bounds]) -> bool:
    if eqn.primitive.name == "dot_general":
        return eqn.invars[0] is eqn.invars[1]
    return eqn.primitive.name in ("add", "reduce_sum") and bounds(eqn.outvars[0])[0] == 0


def _certain_choice(eqn: core.JaxprEqn, bounds: Callable[[Atom], _Bounds]) -> Atom | None:
    """Returns x, if an equation takes |x| or max(x, 0) of an x that is never negative."""
    others = [v for v in eqn.invars if literal(v) != 0]
    if eqn.primitive.name in ("abs", "max") and len(others) == 1 and bounds(others[0])[0] >= 0:
        return others[0]
    return None


def _comparison_of_bits(eqn: core.JaxprEqn) -> str | None:
    """Returns the name of a function of JAX that orders floats with no comparison of them."""
    name = eqn.params["name"] if eqn.primitive.name == "jit" else None
    is_such = name in ("searchsorted", "signbit") and recognition.is_from(eqn, "jax")
    return name if is_such else None


def _reached(jaxpr: Jaxpr) -> set[int]:
    """Returns the ids of the variables that depend on the operands of an open jaxpr."""
    reached = set(map(id, jaxpr.invars))
    for eqn in jaxpr.eqns:
        if not reached.isdisjoint(map(id, eqn.invars)):
            reached.update(map(id, eqn.outvars))
    return reached


def _is_guard_of_i1e(eqn: core.JaxprEqn, jaxpr: Jaxpr) -> bool:
    """JAX's derivative of `i1e` is a constant unless |x| > eps. That stands for x != 0."""
    if eqn.primitive.name != "gt" or not jaxprs.is_inexact(eqn.invars[1].aval):
        return False
    is_eps = literal(eqn.invars[1]) == jnp.finfo(jaxprs.dtype(eqn.invars[1])).eps
    return is_eps and any(e.primitive.name == "bessel_i0e" for e in jaxpr.eqns)


def steps(
    jaxpr: Jaxpr, live: Sequence[bool] | None = None, in_equation: bool = False
) -> list[Step]:
    """Returns the steps of an open jaxpr, given which results are needed.

    `stop_gradient` needs only a constant term, unless the jaxpr is `in_equation`.
    """
    makers: dict[Atom, core.JaxprEqn] = {v: eqn for eqn in jaxpr.eqns for v in eqn.outvars}
    wanted = zip(jaxpr.outvars, live or [True] * len(jaxpr.outvars), strict=True)
    needed, bounds, found = {id(v) for v, used in wanted if used}, _bounds(jaxpr.eqns), []
    computed, reached = set(needed) if live else set(), _reached(jaxpr)
    for eqn in reversed(jaxpr.eqns):
        name = eqn.primitive.name
        expands = name in _DECIDING or any(jaxprs.is_inexact(v.aval) for v in eqn.outvars)
        expands &= in_equation or name != "stop_gradient"
        used = tuple(expands and id(v) in needed for v in eqn.outvars)
        near_zero, squares = _near_zero(eqn, bounds), _is_sum_of_squares(eqn, bounds)
        uses = used, tuple(id(v) in computed for v in eqn.outvars)
        fixed = reached.isdisjoint(map(id, eqn.invars))
        step = Step(eqn, name, eqn.invars, *uses, _cancels(eqn, bounds), near_zero, squares, fixed)
        if any(used):
            base = (
                makers.get(eqn.invars[0])
                if _is_even(eqn) and literal(eqn.invars[0]) is None
                else None
            )
            if base and base.primitive.name == "abs":
                step = Step(eqn, "even power of a modulus", base.invars, *uses)
            elif winner := _certain_choice(eqn, bounds):
                step = Step(eqn, "unchanged", [winner], *uses)
            elif function := _comparison_of_bits(eqn):
                step = Step(eqn, function, eqn.invars, *uses)
            elif _is_guard_of_i1e(eqn, jaxpr):
                zero = core.Literal(np.zeros((), jaxprs.dtype(eqn.invars[1])), eqn.invars[1].aval)
                step = Step(eqn, "ne", [eqn.invars[0], zero], *uses)
            elif match := recognition.recognize(eqn, makers):
                step = Step(eqn, "function", match.operands, *uses, match=match)
            needed.update(map(id, step.invars))
        if any(id(v) in needed for v in eqn.outvars):  # A comparison may be behind an integer.
            needed.update(id(v) for v in step.invars if not jaxprs.is_inexact(v.aval))
            computed.update(map(id, eqn.invars if name not in _COMPARISONS else ()))
        found.append(step)
    return found[::-1]


def is_elementwise(jaxpr: Jaxpr, count: int) -> bool:
    """Says whether each entry of the results needs only that entry of the first operands."""
    jaxpr = jaxprs.opened(jaxpr)
    shapes = {v.shape for v in jaxprs.types(jaxpr.invars[:count])}

    def holds(jaxpr: Jaxpr, given: Sequence[bool]) -> bool:
        moving = {id(v) for v, moves in zip(jaxpr.invars, given, strict=False) if moves}
        for eqn in jaxpr.eqns:
            if any(own := [id(v) in moving for v in eqn.invars]):
                name = eqn.primitive.name
                calls = name in jaxprs.CALLS and holds(jaxprs.opened(jaxprs.callee(eqn)), own)
                alike = all(v.shape in shapes for v in jaxprs.types(eqn.outvars))
                if not (calls or (name in ELEMENTWISE and alike)):
                    return False
                moving.update(map(id, eqn.outvars))
        return True

    return len(shapes) == 1 and holds(jaxpr, [True] * count)


def even_power(step: Step) -> int:
    """Returns the exponent of an "even power of a modulus"."""
    return int((exponent(step.eqn) or 0).real)

"""Tells whether two traces are the same program, so that it is compiled only once."""

import weakref
from collections.abc import Hashable

import jax
import numpy as np
from jax.extend import core

from jaxseries._jax import derivatives, jaxprs
from jaxseries._jax.jaxprs import OP_PREFIX
from jaxseries._jax.types import Atom, Jaxpr, PyTree

# JAX keeps the trace of a jitted function, so most inner jaxprs come back again and again.
_KNOWN: weakref.WeakKeyDictionary[Jaxpr, dict[bool, Hashable]] = weakref.WeakKeyDictionary()


def fingerprint(jaxpr: Jaxpr, with_rules: bool = True) -> Hashable:
    """Returns a key that is equal for equal programs. It leaves out the values of the constants.

    A custom derivative rule is a new Python object in each trace, so it counts by its own trace.
    Without `with_rules`, such a call counts by its body alone, since a rule may call it again.
    """
    jaxpr = jaxprs.opened(jaxpr)
    numbers = {v: i for i, v in enumerate((*jaxpr.constvars, *jaxpr.invars))}

    def atom(v: Atom) -> Hashable:
        return (v.aval, _of_array(v.val)) if isinstance(v, core.Literal) else numbers[v]

    parts: list[Hashable] = [tuple(v.aval for v in numbers)]
    for eqn in jaxpr.eqns:
        parts.append((eqn.primitive.name, _of_step(eqn, with_rules), *map(atom, eqn.invars)))
        numbers.update((v, len(numbers)) for v in eqn.outvars)
    return (*parts, *map(atom, jaxpr.outvars))


def _of_array(x: PyTree) -> Hashable:
    """A traced value is never the same twice."""
    if isinstance(x, jax.core.Tracer):
        return object()
    x = np.asarray(jax.random.key_data(x) if jaxprs.is_key(x) else x)
    return x.dtype, x.shape, x.tobytes()


def _of_step(eqn: core.JaxprEqn, with_rules: bool) -> Hashable:
    name = eqn.primitive.name
    if name not in ("custom_jvp_call", "custom_vjp_call"):
        # The rules inside the library's ops close over nothing.
        inside = with_rules and not str(eqn.params.get("name")).startswith(OP_PREFIX)
        return eqn.primitive, *((key, _of_value(v, inside)) for key, v in eqn.params.items())
    body = _of_value(jaxprs.callee(eqn), with_rules)
    return (body, _of_rule(eqn)) if with_rules else body


def _of_rule(eqn: core.JaxprEqn) -> Hashable:
    """Traces the reverse derivative, which both kinds of rule have unless they refuse."""
    floats = [i for i, v in enumerate(eqn.invars) if jaxprs.is_inexact(v.aval)]
    floats = floats[sum(i < eqn.params.get("num_consts", 0) for i in floats) :]
    trace = (
        derivatives.derivative if eqn.primitive.name == "custom_jvp_call" else derivatives.pullback
    )
    try:
        return _of_value(trace(eqn, floats), with_rules=False)
    except Exception:
        return None


def _of_value(value: PyTree, with_rules: bool) -> Hashable:
    if isinstance(value, core.Jaxpr | core.ClosedJaxpr):
        known = _KNOWN.setdefault(value, {})
        if with_rules not in known:
            known[with_rules] = _of_inner(value, with_rules)
        return known[with_rules]
    if isinstance(value, tuple | list):
        return tuple(_of_value(v, with_rules) for v in value)
    return _of_array(value) if isinstance(value, np.ndarray | jax.Array) else value


def _of_inner(jaxpr: Jaxpr, with_rules: bool) -> Hashable:
    return fingerprint(jaxpr, with_rules), *map(_of_array, jaxprs.parts(jaxpr)[1])

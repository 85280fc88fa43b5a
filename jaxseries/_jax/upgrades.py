"""Reads jaxprs that were traced under JAX's upgrade flags as if they were not.

With `jax_scan3`, `jax_remat3`, `jax_custom_vjp3` and `jax_custom_jvp3`, one primitive stands for
all four constructs, and a scan keeps its carry in mutable references. JAX has no public way to
look inside, so no other module knows these forms.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import Array
from jax.core import ShapedArray
from jax.extend import core

from jaxseries._jax.scan import scan
from jaxseries._jax.types import Atom, Jaxpr, PyTree

_CUSTOM = {"CustomVJPTraced": "custom_vjp_call", "CustomJVPTraced": "custom_jvp_call"}


@dataclasses.dataclass(frozen=True)
class _Alias:
    """Stands in an equation for the classic primitive of this name."""

    name: str
    bind: Callable[..., Sequence[Array]]
    multiple_results = True

    def get_bind_params(self, params: object) -> dict[str, object]:
        return {}


def recomputed(f: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """Returns f, whose derivative keeps only its operands from the forward pass.

    A pullback must be transposable, which `jax.checkpoint` is not under `jax_remat3`.
    """
    checkpointed = jax.checkpoint(f, prevent_cse=False)
    return lambda *xs: (f if jax.config.values.get("jax_remat3") else checkpointed)(*xs)


def without_upgrades(jaxpr: Jaxpr, carries: Sequence[core.Var] = ()) -> core.Jaxpr:
    """Rewrites a jaxpr's own equations. Its `carries` become values, and its first results."""
    if not carries and not any("_prim" in eqn.params for eqn in jaxpr.eqns):
        return jaxpr
    scanned = {v for e in jaxpr.eqns if _kind(e) == "Scan3" for v in e.invars if _is_ref(v)}
    # What each variable stands for, which for a reference is its content so far.
    now: dict[Atom, Atom] = {ref: core.Var(_content(ref.aval)) for ref in carries}

    def read(atom: Atom) -> Atom:
        return atom if isinstance(atom, core.Literal) else now.get(atom, atom)

    invars, eqns = list(map(read, jaxpr.invars)), []
    for eqn in jaxpr.eqns:
        name, operands = eqn.primitive.name, list(map(read, eqn.invars))
        if name == "new_ref" and eqn.outvars[0] in scanned:
            now[eqn.outvars[0]] = operands[0]
        elif name in ("get", "swap") and eqn.invars[0] in now:
            if eqn.params["tree"].num_nodes > 1:
                raise NotImplementedError("With jax_scan3, a scan may not index a mutable Ref.")
            now[eqn.outvars[0]], now[eqn.invars[0]] = operands[0], operands[-1]
        elif _kind(eqn) == "Scan3":
            eqns.append(_scan(eqn, operands, now))
        else:
            eqns.append(_call(eqn).replace(invars=operands))
    return jaxpr.replace(invars=invars, eqns=eqns, outvars=[*map(read, (*carries, *jaxpr.outvars))])


def _kind(eqn: core.JaxprEqn) -> str:
    return type(eqn.params.get("_prim")).__name__


def _content(reference: Any) -> ShapedArray:
    """Returns the type of what a reference of this type holds."""
    return reference.inner_aval


def _is_ref(atom: Atom) -> bool:
    return hasattr(atom.aval, "inner_aval")


def _call(eqn: core.JaxprEqn) -> core.JaxprEqn:
    kind, prim = _kind(eqn), eqn.params.get("_prim")
    if kind == "RematTraced":
        name, params = "remat2", {"jaxpr": prim.jaxpr, "policy": prim.policy}  # type: ignore[union-attr]
    elif kind in _CUSTOM:
        name, params = _CUSTOM[kind], {"call_jaxpr": prim.traced.jaxpr}  # type: ignore[union-attr]
    else:
        return eqn
    alias: Any = _Alias(name, lambda *xs: eqn.primitive.bind(*xs, **eqn.params))
    return eqn.replace(primitive=alias, params=params)


def _scan(eqn: core.JaxprEqn, operands: list[Atom], now: dict[Atom, Atom]) -> core.JaxprEqn:
    prim = eqn.params["_prim"]
    body = getattr(prim.jaxpr, "jaxpr", prim.jaxpr)
    # Constants, then the carry, then what is scanned over.
    roles = [
        2 if x else _is_ref(v) and v in now
        for v, x in zip(eqn.invars, prim.extensives, strict=True)
    ]
    order = sorted(range(len(roles)), key=roles.__getitem__)
    consts, count = roles.count(0), roles.count(1)
    carries = order[consts : consts + count]
    body = body.replace(invars=[body.invars[i] for i in order])
    body = without_upgrades(body, body.invars[consts : consts + count])
    options = {"length": prim.length, "reverse": prim.reverse, "unroll": prim.unroll}

    def bind(*xs: Array) -> list[Array]:
        def step(
            carry: Sequence[Array], inputs: Sequence[Array]
        ) -> tuple[list[Array], list[Array]]:
            out = jax.core.eval_jaxpr(body, (), *xs[:consts], *carry, *inputs)
            return out[:count], out[count:]

        carry, ys = scan(step, list(xs[consts:][:count]), xs[consts + count :], **options)
        return [*carry, *ys]

    results = {eqn.invars[i]: core.Var(eqn.invars[i].aval.inner_aval) for i in carries}  # type: ignore[attr-defined]
    now.update(results)
    alias: Any = _Alias("scan", bind)
    return eqn.replace(
        primitive=alias,
        invars=[operands[i] for i in order],
        outvars=[*results.values(), *eqn.outvars],
        params={"jaxpr": body, "num_consts": consts, "num_carry": count, **options},
    )

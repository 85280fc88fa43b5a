"""Follows an operand's axes to a result. `vmap` may have put a function's batch axes anywhere."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from jax.extend import core

from jaxseries._core import jaxprs

# For each axis of a value, the axis of the operand that it came from.
_Labels: TypeAlias = tuple[int | None, ...]
# For each batch axis of an operand, its axis in the result. The argument's own axes have None.
Places: TypeAlias = tuple[int | None, ...]

_OPAQUE = {"dot_general", "reshape", "stack", "unstack", "while"}


def _merged(labels: Sequence[_Labels | None], rank: int) -> _Labels:
    """Most primitives keep their leading axes where they are."""
    found = [[v[a] for v in labels if v and a < len(v) and v[a] is not None] for a in range(rank)]
    return tuple(options[0] if options else None for options in found)


def _inside(jaxpr: Any, given: Sequence[_Labels | None]) -> list[_Labels | None]:
    jaxpr = jaxprs.classic(jaxprs.parts(jaxpr)[0])
    labels = dict(zip(map(id, jaxpr.invars), given, strict=True))
    _follow(jaxpr.eqns, labels)
    return [labels.get(id(v)) for v in jaxpr.outvars]


def _moved(eqn: core.JaxprEqn, given: list[Any]) -> Sequence[_Labels | None]:
    name, p, ranks = eqn.primitive.name, eqn.params, [v.ndim for v in jaxprs.types(eqn.outvars)]
    if name in jaxprs.CALLS:
        return _inside(jaxprs.callee(eqn), given)
    if name == "cond":
        options = zip(*(_inside(branch, given[1:]) for branch in p["branches"]), strict=True)
        return list(map(_merged, options, ranks))
    if name == "scan":
        loop = jaxprs.Scan.of(eqn, given)
        out = _inside(loop.body, [*loop.consts, *loop.carry, *(v and v[1:] for v in loop.xs)])
        return [v if i < len(loop.carry) else v and (None, *v) for i, v in enumerate(out)]
    if name == "transpose":
        return [tuple(given[0][a] for a in p["permutation"])]
    if name == "broadcast_in_dim":
        sources = dict(zip(p["broadcast_dimensions"], given[0], strict=True))
        return [tuple(map(sources.get, range(ranks[0])))]
    if name == "squeeze" or (name.startswith(("reduce_", "arg")) and "axes" in p):
        gone = p["dimensions" if name == "squeeze" else "axes"]
        return [tuple(label for a, label in enumerate(given[0]) if a not in gone)]
    return [None if name in _OPAQUE else _merged(given, rank) for rank in ranks]


def _follow(eqns: Sequence[core.JaxprEqn], labels: dict[int, _Labels | None]) -> None:
    for eqn in eqns:
        given = [labels.get(id(v)) for v in eqn.invars]
        if any(given):
            labels.update(zip(map(id, eqn.outvars), _moved(eqn, given), strict=True))


def places(
    operand: Any, last: core.JaxprEqn, makers: dict[Any, Any], own: tuple[int, int]
) -> Places | None:
    """Returns where the operand's axes are in the first result of `last`, if that can be told.

    `own` counts the axes of one argument, and the last axes of the result that are not a batch.
    """
    shape, result = operand.aval.shape, jaxprs.types(last.outvars)[0].shape
    batch = len(result) - own[1]
    if len(shape) == own[0]:
        return (None,) * own[0]
    labels: dict[int, _Labels | None] = {id(operand): tuple(range(len(shape)))}
    _follow(list({id(e): e for e in makers.values()}.values()), labels)
    found = (labels.get(id(last.outvars[0])) or ())[:batch]
    where = tuple(found.index(a) if a in found else None for a in range(len(shape)))
    fits = all(p is None or m in (1, result[p]) for m, p in zip(shape, where, strict=True))
    return where if fits and where.count(None) == own[0] else None

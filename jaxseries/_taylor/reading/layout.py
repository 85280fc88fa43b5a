"""Follows an operand's axes to a result. `vmap` may have put a function's batch axes anywhere."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from jax.extend import core

from jaxseries._jax import jaxprs
from jaxseries._jax.types import Jaxpr

# For each axis of a value, the axis of the operand that it came from.
_Labels: TypeAlias = tuple[int | None, ...]
# For each batch axis of an operand, its axis in the result. The argument's own axes have None.
Places: TypeAlias = tuple[int | None, ...]
# The way from a result back to an operand: each equation, and which of its operands leads on.
Path: TypeAlias = tuple[tuple[core.JaxprEqn, int], ...]

_OPAQUE = {"reshape", "stack", "unstack", "while"}


def _merged(labels: Sequence[_Labels | None], rank: int) -> _Labels:
    """Most primitives keep their leading axes where they are."""
    found = [[v[a] for v in labels if v and a < len(v) and v[a] is not None] for a in range(rank)]
    return tuple(options[0] if options else None for options in found)


def _inside(jaxpr: Jaxpr, given: Sequence[_Labels | None]) -> list[_Labels | None]:
    jaxpr = jaxprs.opened(jaxpr)
    labels = dict(zip(map(id, jaxpr.invars), given, strict=True))
    for eqn in jaxpr.eqns:
        if any(own := [labels.get(id(v)) for v in eqn.invars]):
            labels.update(zip(map(id, eqn.outvars), _moved(eqn, own), strict=True))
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
    if name == "dot_general":
        batches = zip(given, p["dimension_numbers"][1], strict=True)
        return [_merged([v and tuple(v[a] for a in axes) for v, axes in batches], ranks[0])]
    if name == "transpose":
        return [tuple(given[0][a] for a in p["permutation"])]
    if name == "broadcast_in_dim":
        sources = dict(zip(p["broadcast_dimensions"], given[0], strict=True))
        return [tuple(map(sources.get, range(ranks[0])))]
    if name == "squeeze" or (name.startswith(("reduce_", "arg")) and "axes" in p):
        gone = p["dimensions" if name == "squeeze" else "axes"]
        return [tuple(label for a, label in enumerate(given[0]) if a not in gone)]
    return [None if name in _OPAQUE else _merged(given, rank) for rank in ranks]


def places(path: Path, own: tuple[int, int]) -> Places | None:
    """Returns where an operand's axes are in a function's last result, if that can be told.

    `own` counts the axes of one argument, and the last axes of the result that are not a batch.
    """
    operand, result = jaxprs.types([path[-1][0].invars[path[-1][1]], path[0][0].outvars[-1]])
    if operand.ndim == own[0]:
        return (None,) * own[0]
    labels: _Labels | None = tuple(range(operand.ndim))
    for eqn, position in reversed(path):
        given = [labels if i == position else None for i in range(len(eqn.invars))]
        labels = labels and _moved(eqn, given)[-1 if eqn is path[0][0] else 0]
    found = (labels or ())[: result.ndim - own[1]]
    where = tuple(found.index(a) if a in found else None for a in range(operand.ndim))
    fits = all(
        p is None or m in (1, result.shape[p]) for m, p in zip(operand.shape, where, strict=True)
    )
    return where if fits and where.count(None) == own[0] else None

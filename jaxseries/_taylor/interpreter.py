"""The interpreter, and its table of rules."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import core

from jaxseries._jax import jaxprs
from jaxseries._jax.types import Jaxpr
from jaxseries._numbers.arrays import fit, indices, select
from jaxseries._taylor import noise, outline, poles, runs, ties
from jaxseries._taylor.outline import Step
from jaxseries._taylor.values import (
    EXPANSION,
    SHORT,
    Marks,
    NotOnline,
    Terms,
    Value,
    changed,
    coefficients,
    decided,
    first,
    is_stream,
    known,
    packed,
    series,
    stored,
    tape,
    terms_of,
    varies,
    with_head,
)

Rule = Callable[..., Any]  # Gets the step, then its operands.

RULES: dict[str, Rule] = {}
USER_RULES: dict[core.Primitive, Rule] = {}

_LEAVING_THE_RANGE = {"cosh", "div", "erfc", "exp", "exp2", "expm1", "logistic", "mul", "sinh"}
_LEAVING_THE_RANGE |= {"dot_general", "integer_pow", "pow", "reduce_prod", "square"}
# These steps round nothing, or leave it to the steps inside them.
_EXACT = {*jaxprs.CALLS, "cond", "scan", "while", *outline.MOVES, *outline.KINKS, "sort", "top_k"}
# From so many terms of its other operands, a rule with no online form finds its constant term.
_FEW = 5


def on_series(f: Rule) -> Rule:
    """Gives a rule a `Series` for each operand that varies."""
    return lambda step, *xs: f(step, *map(packed, xs))


def rule(*names: str, any_form: bool = False) -> Callable[[Rule], Rule]:
    """Registers a rule for the steps with these names. With `any_form`, it may get `Terms`."""

    def register(f: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, f if any_form else on_series(f)))
        return f

    return register


def at_zero(step: Step, *xs: Value) -> list[Array]:
    """Applies the primitive to the constant terms alone."""
    return step.bind(*map(first, xs))


def _settle(x: Value, aval: Any) -> Value:
    """Gives a result its equation's type, and turns a constant series into an array."""

    def typed(v: Array, *more: int) -> Array:
        v = v if v.dtype == aval.dtype else v.astype(aval.dtype)
        return v if v.shape == (*aval.shape, *more) else jnp.broadcast_to(v, (*aval.shape, *more))

    if not varies(x):
        return typed(jnp.asarray(x)) if jaxprs.is_inexact(aval) else x
    if stored(x) <= 1:
        return typed(coefficients(x, 1)[..., 0])
    if isinstance(x, Terms):
        return Terms(tuple(map(typed, x.terms)), x.known)
    data = typed(x.stored, x.nonzero)
    return x if data is x.stored else series(data, x.known)


def _apply(step: Step, xs: list[Value]) -> Sequence[Value]:
    apply = USER_RULES.get(step.eqn.primitive) if step.name == step.eqn.primitive.name else None
    apply = apply or RULES.get(step.name)
    if apply is None:
        raise NotImplementedError(
            f"taylor: there is no rule for the primitive {step.name!r}. Write the "
            "function with other operations, or add one with "
            "jaxseries.register_taylor_rule(primitive, rule)."
        )
    operands = (
        x if varies(x) or isinstance(x, Array) else jnp.asarray(x, aval.dtype)
        for x, aval in zip(xs, jaxprs.types(step.invars), strict=True)
    )
    out = apply(step, *operands)
    out = out if isinstance(out, list | tuple) else [out]
    return [_settle(y, v.aval) for y, v in zip(out, step.eqn.outvars, strict=True)]


def _offline(step: Step, xs: Sequence[Value]) -> list[Value]:
    """Applies a rule to whole series, from online mode."""
    with changed(tape=None, unrolled=known(*xs) <= SHORT):
        return list(map(packed, _apply(step, list(xs))))


def _again(step: Step, xs: Sequence[Value]) -> list[Value]:
    """Serves a rule with no online form: each step applies it to the coefficients so far."""
    on, n = tape(), tape().known

    def cut(x: Value) -> Value:
        length = min(stored(x), _FEW)
        return series(fit(coefficients(x, 1 if is_stream(x) else length), length), _FEW)

    def so_far(x: Terms) -> Value:
        past = on.remember(coefficients(x, 1).repeat(n, -1), lambda: [data])
        data: Array = select(indices(past) == on.k, x.terms[1][..., None], past)
        return with_head(series(data, n), first(x))

    def stream(y: Value, head: Array) -> Value:
        start, term = terms_of(y, 2)
        jumps = abs(start - head) > 1e-3 * jnp.maximum(abs(head), 1)
        if chooses:
            # The constant term was then on the wrong side too, and has been used already. If the
            # next attempt makes it NaN, the one after finds no jump, so the attempts never settle.
            marks = Terms((jnp.zeros_like(head), jumps.astype(head.dtype)), n)
            head = select(decided(lambda v: (coefficients(v) != 0).any(-1), marks), np.nan, head)
        return Terms((head, select(jumps, np.nan, term)), n)

    def moves(y: Value) -> bool:
        return varies(y) or (chooses and jaxprs.is_inexact(y))

    chooses = any(eqn.primitive.name in outline.JUMPS for eqn in jaxprs.with_nested(step.eqn))
    with changed(disturbance=None):  # Inside the solver's loop, a run cannot see the other.
        heads = map(first, _offline(step, [cut(x) if varies(x) else x for x in xs]))
        ys = _offline(step, [so_far(x) if is_stream(x) else x for x in xs])
    return [stream(y, head) if moves(y) else head for y, head in zip(ys, heads, strict=True)]


def _online(step: Step, xs: list[Value]) -> Sequence[Value]:
    if not any(map(is_stream, xs)):
        return _offline(step, xs)
    if not any(jaxprs.is_inexact(v.aval) for v in step.eqn.outvars):
        return decided(lambda *xs: _apply(step, list(xs)), *xs)
    try:
        return _apply(step, xs)
    except NotOnline:
        return _again(step, xs)


def _as_wide(step: Step, xs: list[Value]) -> list[Value]:
    """Beside wide series, makes a step on constants wide too, if its result may leave the range."""
    one = EXPANSION.get().wide_one
    names = (eqn.primitive.name for eqn in jaxprs.with_nested(step.eqn))
    if one is None or _LEAVING_THE_RANGE.isdisjoint(names):
        return xs
    # A value is wide if it depends on a wide one, as this select does without ever choosing it.
    return [
        lax.select(
            np.False_,
            jnp.broadcast_to(one.astype(aval.dtype), aval.shape),
            jnp.asarray(first(x), aval.dtype),
        )
        if jaxprs.is_inexact(aval)
        else x
        for x, aval in zip(xs, jaxprs.types(step.eqn.invars), strict=True)
    ]


def _on_constant_terms(step: Step, xs: list[Value]) -> list[Array]:
    """Applies a step that needs no series. Of two `runs`, the first acts and decides for both."""
    freezes = step.name == "stop_gradient" and varies(xs[0])
    decides = freezes or step.name in ("ge", "gt", "le", "lt")
    xs = _as_wide(step, xs)
    if step.eqn.effects:
        xs = [runs.of_first_run(first(x)) for x in xs]
    out = at_zero(step, *xs)
    return list(map(runs.of_first_run, out)) if decides else out


def _measured(step: Step, xs: Sequence[Value], y: Value) -> Value:
    """Returns a step's result, with all that the second run changes in it."""
    y = noise.disturbed(y)
    if step.name in ("add", "add_any", "reduce_sum", "sub"):
        return ties.kept_apart(y, xs, step.params.get("axes", ()))
    if step.name == "dot_general" and runs.keep_track_of(Marks.TIES):
        sizes = list(map(ties.sizes_of, xs))
        return ties.kept_apart(y, step.bind(*sizes) if tape() else _apply(step, sizes))
    return poles.marked(step, xs, y)


def run(jaxpr: Jaxpr, *xs: Value, live: Sequence[bool] | None = None) -> list[Value]:
    """Runs a jaxpr on series and arrays. Results that are not `live` may lack all but a value."""
    jaxpr, consts = jaxprs.parts(jaxpr)
    jaxpr = jaxprs.classic(jaxpr)
    values = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*consts, *xs), strict=True))

    def read(atom: Any) -> Value:
        return atom.val if isinstance(atom, core.Literal) else values[atom]

    for step in outline.steps(jaxpr, live, EXPANSION.get().in_equation):
        operands = list(map(read, step.invars))
        if any(step.live) and any(map(varies, operands)):
            out = (_online if tape() else _apply)(step, operands)
            if runs.are_two() and step.name not in _EXACT:
                out = [_measured(step, operands, y) if varies(y) else y for y in out]
        else:
            out = _on_constant_terms(step, list(map(read, step.eqn.invars)))
        out = [poles.doubted(operands, y) for y in out] if runs.are_two() else out
        values.update(zip(step.eqn.outvars, out, strict=True))
    return list(map(read, jaxpr.outvars))


def expand(f: Callable[..., Any], *xs: Value, **static: Any) -> Any:
    """Applies an ordinary JAX function. This is how most rules are written."""
    jaxpr, shapes = jax.make_jaxpr(functools.partial(f, **static), return_shape=True)(
        *map(first, xs)
    )
    with changed(in_equation=False):
        return jax.tree.unflatten(jax.tree.structure(shapes), run(jaxpr, *xs))

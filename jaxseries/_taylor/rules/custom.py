"""Functions with a custom derivative rule.

The body may be an approximation, a table or a guard. The rule says what the function means, so it
is integrated: y' = jvp(x, x').
"""

import contextvars
import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
from jax import Array

from jaxseries._core import jaxprs
from jaxseries._taylor import recognition
from jaxseries._taylor.arithmetic import fixed_point, integral, slope
from jaxseries._taylor.interpreter import at_zero, rule, run
from jaxseries._taylor.outline import Step
from jaxseries._taylor.rules.linear import affine
from jaxseries._taylor.values import EXPANSION, Value, first, known, setting, varies

# These functions of JAX have exact bodies, which are quicker, and right at their ties and guards.
# In JAX 0.10, `expn` is recognized only inside its body, where its order is an operand.
_AS_WRITTEN = """
    expn log1mexp logaddexp logaddexp2 logsumexp relu relu6 soft_sign softmax
""".split()  # noqa: SIM905
# A rule may call its own function on new operands, and that rule another, this many times.
_MOST_CALLS = 24


@dataclasses.dataclass
class _Call:
    """A call whose rule is being expanded, with its series so far."""

    step: Step
    operands: Sequence[Value]
    results: Sequence[Value]
    needs_itself: bool = False
    offspring: int = 0

    def is_like(self, step: Step) -> bool:
        """Says whether a step calls the same Python function."""
        return _origin(self.step) == _origin(step)

    def is_same(self, step: Step, xs: Sequence[Value]) -> bool:
        """Says whether a step is this very call."""
        if not self.is_like(step) or list(map(id, xs)) != list(map(id, self.operands)):
            return False
        if step.name != "custom_jvp_call":
            return bool(step.params == self.step.params)
        return str(jaxprs.callee(step.eqn)) == str(jaxprs.callee(self.step.eqn))


_CALLERS: contextvars.ContextVar[tuple[_Call, ...]] = contextvars.ContextVar("callers", default=())


def _origin(step: Step) -> str:
    if step.name == "custom_jvp_call":
        return str(jaxprs.callee(step.eqn).debug_info.func_src_info)
    return " ".join(type(value).__name__ for value in step.params.values())


@rule("custom_jvp_call", any_form=True)
def _(step: Step, *xs: Value) -> Sequence[Value]:
    eqn, state = step.eqn, EXPANSION.get()
    if not (
        recognition.is_from(eqn, "jaxseries")
        or any(recognition.is_named(eqn, f) for f in _AS_WRITTEN)
    ):
        return _integrate(step, *xs)
    may_jump = state.may_jump
    out = run(jaxprs.callee(eqn), *xs, live=step.live)
    state.may_jump = may_jump  # Their guards keep them continuous.
    return out


def _derivative(step: Step, xs: Sequence[Value], floats: list[int]) -> tuple[Any, bool]:
    """Returns the rule's jaxpr, of the operands and their slopes, and whether it is constant."""
    moving = [i for i, x in enumerate(xs) if varies(x)]

    def push(operands: list[Array], tangents: list[Array]) -> list[Array]:
        apply = jaxprs.with_operands(step.bind, operands, moving)
        out = jax.jvp(apply, [operands[i] for i in moving], tangents)[1]
        return [out[j] for j in floats]

    heads = list(map(first, xs))
    traced = jax.make_jaxpr(push)(heads, [heads[i] for i in moving])
    jaxpr, used = jaxprs.sliced(traced, [True] * len(floats))
    return jaxpr, not any(used[i] for i in moving)


@rule("call_hi_primitive", any_form=True)
def _integrate(step: Step, *xs: Value) -> Sequence[Value]:
    callers, n = _CALLERS.get(), known(*xs)
    for call in callers:
        if call.is_same(step, xs):
            call.needs_itself = True
            return call.results
    heads = at_zero(step, *xs)
    if len(callers) >= max([n, *(known(*call.operands) for call in callers)]) - 1:
        return heads  # Each integral has moved the rest one degree up, and out of sight.
    if ancestor := next((call for call in callers if call.is_like(step)), None):
        ancestor.offspring += 1
        if ancestor.offspring > _MOST_CALLS:
            raise NotImplementedError(
                f"taylor: {_origin(step)} has a custom_jvp that keeps calling others. Ask for "
                "fewer coefficients, or if its body is exact, call that: f.fun."
            )
    floats = [j for j, y in enumerate(heads) if jaxprs.is_inexact(y)]
    jaxpr, constant = _derivative(step, xs, floats)
    if constant:
        return affine(step, *xs)
    this, slopes = _Call(step, xs, heads), [slope(x) for x in xs if varies(x)]

    def placed(ys: Sequence[Value]) -> list[Value]:
        given = dict(zip(floats, ys, strict=True))
        return [given.get(j, y) for j, y in enumerate(heads)]

    def improve(ys: Sequence[Value]) -> list[Value]:
        this.results, this.offspring = placed(ys), 0
        with setting(_CALLERS, (*callers, this)):
            rates = run(jaxpr, *xs, *slopes)
        this.results = heads  # A tracer must not outlive its loop.
        return [integral(heads[j], rate, n) for j, rate in zip(floats, rates, strict=True)]

    start = [heads[j] for j in floats]
    ys = improve(start)
    return placed(fixed_point(improve, start, n) if this.needs_itself else ys)

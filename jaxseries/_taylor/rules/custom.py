"""Functions with a custom derivative rule. The rule and the body are checked against each other.

The body of a `custom_jvp` may be an approximation, a table or a guard. Its rule says what the
function means, so it is integrated: y' = jvp(x, x'). The rule of a `custom_vjp` is often meant for
training alone, so there the body is expanded.
"""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._core.unknown import nan_where
from jaxseries._jax import derivatives, interpreter, jaxprs
from jaxseries._jax.guard import guard
from jaxseries._jax.types import Jaxpr
from jaxseries._kernels.noise import envelope
from jaxseries._numbers.arrays import finite_part
from jaxseries._taylor.algebra import Algebra, at_zero, rule
from jaxseries._taylor.reading import recognition
from jaxseries._taylor.reading.outline import Step
from jaxseries._taylor.rules import convergence
from jaxseries._taylor.rules.control import body_of
from jaxseries._taylor.rules.linear import affine
from jaxseries._taylor.values import Value, coefficients, first, known, series, varies, with_head

# These functions of JAX have exact bodies, which are quicker, and right at their ties and guards.
# In JAX 0.10, `expn` is recognized only inside its body, where its order is an operand.
_SMOOTH = ("expn", "log1mexp", "logaddexp", "logaddexp2", "logsumexp", "softmax")
_AS_WRITTEN = (*_SMOOTH, "relu", "relu6", "soft_sign")
# A rule may call its own function on new operands, and that rule another, this many times.
_MOST_CALLS = 24
# The slope of a body that approximates may differ from the rule's by this share of their sum.
_SLOPES = 0.05
_DISAGREES = (
    "jaxseries.taylor: a function's custom derivative rule disagrees with its body here. The body "
    "may be a table or a bisection under a custom_vjp, or the rule may be 0/0 at the point. Give "
    "the function a custom_jvp that holds at the point, or call its exact form."
)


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


def _origin(step: Step) -> str:
    if step.name == "custom_jvp_call":
        return str(jaxprs.callee(step.eqn).debug_info.func_src_info)
    return " ".join(type(value).__name__ for value in step.params.values())


def _passes_through(step: Step) -> bool:
    """Says whether the body only returns its arguments, as one that clips gradients does."""
    names = {eqn.primitive.name for eqn in jaxprs.equations(jaxprs.callee(step.eqn))}
    return names <= {"copy", "jit", "convert_element_type"}


def _moving(xs: Sequence[Value]) -> list[int]:
    return [i for i, x in enumerate(xs) if varies(x)]


def _with_floats(ys: Sequence[Value], floats: Sequence[Value]) -> list[Value]:
    """Returns the results with others in place of those that are floats."""
    given = iter(floats)
    return [next(given) if jaxprs.is_inexact(first(y)) else y for y in ys]


def _floats(ys: Sequence[Value]) -> list[Value]:
    return [y for y in ys if jaxprs.is_inexact(first(y))]


@rule("custom_jvp_call", any_form=True)
def _(algebra: Algebra, step: Step, *xs: Value) -> Sequence[Value]:
    eqn = step.eqn
    if recognition.is_from(eqn, "jaxseries") or any(
        recognition.is_named(eqn, f) for f in _AS_WRITTEN
    ):
        smooth = algebra.in_smooth_function or any(recognition.is_named(eqn, f) for f in _SMOOTH)
        inside = algebra.changed(in_equation=False, in_library=True, in_smooth_function=smooth)
        return inside.run(jaxprs.callee(eqn), *xs, live=step.live)
    if _passes_through(step) and _derivative(step, xs)[1]:
        return algebra.run(jaxprs.callee(eqn), *xs)  # Its rule only scales or clips gradients.
    ys = _integrate(algebra, step, *xs)
    if algebra.callers or recognition.is_trusted(eqn):
        return ys
    return _checked_against_the_body(algebra, step, xs, ys)


def _checked_against_the_body(
    algebra: Algebra, step: Step, xs: Sequence[Value], ys: Sequence[Value]
) -> list[Value]:
    """Compares the slope that a rule gave with that of the body, if the body has one.

    A table, a callback or a bisection has none. Its rule is all that there is to know.
    """
    body, n = jaxprs.callee(step.eqn), known(*xs)
    if n < 2 or convergence.may_bisect(body):
        return list(ys)

    def disagrees(algebra: Algebra, *values: Value) -> list[Array]:
        lines = [series(coefficients(x, 2), 2) if varies(x) else x for x in values[: len(xs)]]
        try:
            own = _floats(algebra.undisturbed().changed(unrolled=True).run(body, *lines))
        except NotImplementedError:
            own = list(map(first, values[len(xs) :]))
        return list(map(_other_slope, own, values[len(xs) :]))

    lost = algebra.decide(disagrees, *xs, *_floats(ys))
    return _with_floats(
        ys, [_without_tail(algebra, *pair, n) for pair in zip(_floats(ys), lost, strict=True)]
    )


def _other_slope(by_body: Value, by_rule: Value) -> Array:
    """Marks where two series start with clearly different slopes."""
    own, terms = coefficients(by_body, 2)[..., 1], coefficients(by_rule, 3)
    size = abs(terms[..., 1]) + abs(finite_part(terms[..., 2])) + abs(own)
    return (own != 0) & (abs(own - terms[..., 1]) > _SLOPES * size)


@rule("custom_vjp_call", any_form=True)
def _(algebra: Algebra, step: Step, *xs: Value) -> Sequence[Value]:
    """Expands the body. Its derivative must be the rule's."""
    ys, n = body_of(algebra, step, *xs), known(*xs)
    if algebra.in_check or recognition.is_trusted(step.eqn) or _passes_through(step):
        return ys
    try:
        pull = derivatives.pullback(step.eqn, _moving(xs))
    except NotImplementedError:  # The rule says that it has no derivative to offer.
        return ys
    if rates := _rates_by_rule(algebra, pull, xs):
        pairs = zip(_floats(ys), rates, strict=True)
        return _with_floats(
            ys, [_agreed(algebra, y, algebra.integral(first(y), rate, n), n) for y, rate in pairs]
        )

    def disagrees(algebra: Algebra, *values: Value) -> Array:
        return _other_slope_in_reverse(
            algebra, pull, _moving(xs), values[: len(xs)], values[len(xs) :]
        )

    lost = algebra.decide(disagrees, *xs, *_floats(ys))
    return _with_floats(ys, [_without_tail(algebra, y, lost, n) for y in _floats(ys)])


def _rates_by_rule(algebra: Algebra, pull: Jaxpr, xs: Sequence[Value]) -> list[Value] | None:
    """Returns the results' derivatives in z, if the pullback can be transposed and expanded."""
    if (push := derivatives.transposed(pull, len(xs))) is None:
        return None
    try:
        return algebra.changed(in_check=True).run(
            push, *xs, *(algebra.slope(x) for x in xs if varies(x))
        )
    except NotImplementedError:
        return None


def _other_slope_in_reverse(
    algebra: Algebra, pull: Jaxpr, moving: Sequence[int], xs: Sequence[Value], ys: Sequence[Value]
) -> Array:
    """Says whether a pullback contradicts the slopes of the operands and the results.

    For any cotangent c, the sum of c y' must be that of pull(c) x'. A rule that clips holds only
    for a small c, and one that iterates only for a large one. So it is enough if it holds for one.
    """

    def term(x: Value, degree: int) -> Array:
        return algebra.runs.of_first_run(lax.stop_gradient(coefficients(x, 2)[..., degree]))

    point = _with_floats(xs, [term(x, 0) for x in _floats(xs)])
    x_slopes, y_slopes = [term(xs[i], 1) for i in moving], [term(y, 1) for y in ys]

    def cotangent(like: Array, size: Array) -> Array:
        """Its entries differ, since the slopes of a normalized result add up to zero."""
        weights = 2 + jnp.sin(lax.iota(np.float32, like.size)).reshape(like.shape)
        return (size * weights).astype(like.dtype) + jnp.zeros_like(like)

    def excess(size: Array) -> Array:
        """Is positive if the sums differ, negative if they agree, and 0 if all slopes are."""
        given = [cotangent(v, size) for v in y_slopes]
        pulled = interpreter.interpret(pull, [*point, *given], jaxprs.bind)
        forward = [c * v for c, v in zip(given, y_slopes, strict=True)]
        backward = [c * v for c, v in zip(pulled, x_slopes, strict=True)]
        gap = sum(v.real.sum() for v in forward) - sum(v.real.sum() for v in backward)
        return jnp.abs(gap) - _SLOPES * sum(abs(v).sum() for v in (*forward, *backward))

    found = jax.vmap(excess)(jnp.array([1, 2**-12, 2**-40], np.float32))
    return (found > 0).any() & ~(found < 0).any()


def _agreed(algebra: Algebra, by_body: Value, by_rule: Value, n: int) -> Value:
    """Returns the body's series, with NaN from where the rule's differs."""

    def differs(a: Value, b: Value) -> Array:
        own, other = coefficients(a, n), coefficients(b, n)
        size, eps = abs(finite_part(own)) + abs(finite_part(other)), jnp.finfo(own.dtype).eps
        allowed = eps**0.4 * envelope(size) + 1000 * eps * size.max(-1, keepdims=True)
        return (abs(own - other) > allowed).cumsum(-1) > 0

    if not algebra.is_whole:
        return _without_tail(
            algebra,
            by_body,
            algebra.decide(lambda _, *ys: differs(*ys).any(-1), by_body, by_rule),
            n,
        )
    lost = algebra.runs.of_first_run(differs(by_body, by_rule))
    return series(guard(nan_where(lost, coefficients(by_body, n)), lost, _DISAGREES), n)


def _without_tail(algebra: Algebra, y: Value, rows: Array, n: int) -> Value:
    """Returns y with NaN after its constant term, in these rows."""
    y = y if varies(y) else algebra.series(algebra.coefficients(y, 2), n)
    return with_head(algebra.spoil(y, guard(rows, rows, _DISAGREES)), first(y))


def _derivative(step: Step, xs: Sequence[Value]) -> tuple[Jaxpr, bool]:
    """Returns the rule's jaxpr, of the operands and their slopes, and whether it is constant."""
    traced = derivatives.derivative(step.eqn, _moving(xs))
    jaxpr, used = jaxprs.sliced(traced, [True] * len(traced.out_avals))
    return jaxpr, not any(used[i] for i in _moving(xs))


@rule("call_hi_primitive", "multivariate_exponential", "multivariate_power", any_form=True)
def _integrate(algebra: Algebra, step: Step, *xs: Value) -> Sequence[Value]:
    callers, n = algebra.callers, known(*xs)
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
    jaxpr, constant = _derivative(step, xs)
    if constant:
        return affine(algebra, step, *xs)
    this, slopes = _Call(step, xs, heads), [algebra.slope(x) for x in xs if varies(x)]
    start = _floats(heads)

    def improve(algebra: Algebra, ys: Sequence[Value]) -> list[Value]:
        this.results, this.offspring = _with_floats(heads, ys), 0
        rates = algebra.changed(callers=(*callers, this)).run(jaxpr, *xs, *slopes)
        this.results = heads  # A tracer must not outlive its loop.
        return [algebra.integral(head, rate, n) for head, rate in zip(start, rates, strict=True)]

    ys = improve(algebra, start)
    if this.needs_itself:  # If the rule is 0/0 here, it does not determine the next coefficient.
        ys = algebra.fixed_point(improve, start, n, checked=True)
    return _with_floats(heads, ys)

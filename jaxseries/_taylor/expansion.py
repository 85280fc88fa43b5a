"""Expands a traced function, with the precautions that its forecast calls for."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import ClosedJaxpr

from jaxseries._jax import jaxprs, staging
from jaxseries._jax.casts import with_casts
from jaxseries._jax.types import Jaxpr
from jaxseries._numbers.arrays import count_nans
from jaxseries._taylor import noise, recognition, runs
from jaxseries._taylor.forecast import Forecast, forecast
from jaxseries._taylor.interpreter import run
from jaxseries._taylor.outlook import Trait, of_operand
from jaxseries._taylor.values import (
    SHORT,
    Expansion,
    Terms,
    Value,
    coefficients,
    expanding,
    first,
    from_terms,
    in_terms,
    series,
    stored,
    terms_of,
)

# Up to this length straight-line code runs faster, and is used if it has so few multiplications.
_LONGEST, _BUDGET = 25, 2**12
# Where more zeros have cancelled than was forecast, the next attempt has this many more terms.
_MORE = 8
# An inner expansion has spare terms for at most so many coefficients of the outer one.
_OUTER = 16


@dataclasses.dataclass(frozen=True)
class Job:
    """A call of `taylor`.

    Attributes:
      jaxpr: of f.
      state: what the rules will be told.
      outer: that of the expansion whose f made this call, if one did.
    """

    jaxpr: Jaxpr
    state: Expansion
    outer: Expansion | None


def _forecast(job: Job, xs: Sequence[Value], traits: Trait) -> Forecast:
    with expanding(job.state):
        needs = forecast(job.jaxpr, [of_operand(stored(x) - 1, traits) for x in xs])
    recognition.refuse(needs.approximation, job.state.length)
    return needs


def _operand(x: Value, n: int) -> Value:
    length = min(stored(x), n)
    if length <= 1:
        return first(x)
    return from_terms(terms_of(x), n) if in_terms(x) else series(coefficients(x, length), n)


def _run(job: Job, needs: Forecast, xs: Sequence[Value], length: int) -> list[Array]:
    """Expands to this length, and returns the stored coefficients up to the job's."""
    n = job.state.length
    short = length <= SHORT or (n <= _LONGEST and needs.products * length**2 <= _BUDGET)
    # Inside another expansion, each step of straight-line code would become a product.
    state = dataclasses.replace(job.state, unrolled=short and job.outer is None, spare=needs.spare)

    def results() -> list[Array]:
        ys = run(job.jaxpr, *(_operand(x, length) for x in xs))
        return [coefficients(y, min(stored(y), n + needs.noisy)) for y in ys]

    with expanding(state):
        if not needs.noisy:
            return results()
        both = runs.twice(results, marks=needs.marks)
        return [
            noise.checked("taylor", y, n, needs.unstable) if jaxprs.is_inexact(y) else y[0]
            for y in both
        ]


def of_series(job: Job, xs: Sequence[Value]) -> list[Array]:
    """Returns the stored coefficients of f(*xs), where nothing more is known of the xs."""
    return _run(job, _forecast(job, xs, Trait.STEEP), xs, job.state.length)


def of_polynomials(job: Job, xs: Sequence[Terms]) -> list[Array]:
    """Is `of_series` for exact xs. It takes as many more terms of them as f needs."""
    needs = _forecast(job, xs, Trait.NONE)
    # The noise of a coefficient is judged beside that of the next.
    length = max(job.state.length + max(needs.spare, needs.noisy), needs.least)
    if not needs.spare:
        return _run(job, needs, xs, length)
    if job.outer:  # Each of its coefficients moves the zeros, as a derivative does.
        length += min(job.outer.length - 1, _OUTER)

    def undetermined(ys: Sequence[Array]) -> int | None:
        return staging.value_now(count_nans(ys))

    # Outside `jit`, the result shows whether the forecast was enough. Side effects happen once.
    ys, more = _with_spare_terms(job, needs, xs, length), _MORE
    while not job.jaxpr.effects and (count := undetermined(ys)):
        longer = _with_spare_terms(job, needs, xs, length + more)
        if undetermined(longer) >= count:  # type: ignore[operator]
            break
        ys, more = longer, 2 * more
    return ys


def _with_spare_terms(job: Job, needs: Forecast, xs: Sequence[Terms], length: int) -> list[Array]:
    """Is `_run`. A derivative moves the zeros that cancel, so it runs with yet more terms."""
    jaxpr, consts = jaxprs.parts(job.jaxpr)
    places = [i for i, c in enumerate(consts) if isinstance(c, jax.core.Tracer)]
    operands, structure = jax.tree.flatten(([consts[i] for i in places], xs))

    def at_length(length: int, *operands: Array) -> list[Array]:
        traced, xs = jax.tree.unflatten(structure, operands)
        given = jaxprs.replaced(consts, places, traced)
        return _run(dataclasses.replace(job, jaxpr=ClosedJaxpr(jaxpr, given)), needs, xs, length)

    terms = jax.custom_jvp(lambda *operands: at_length(length, *operands))

    @with_casts
    def push(operands: Sequence[Array], tangents: Sequence[Any]) -> tuple[Any, Any]:
        live = [i for i, t in enumerate(tangents) if not isinstance(t, SymbolicZero)]
        longer = jaxprs.with_operands(
            lambda *operands: at_length(length + max(needs.spare, 2), *operands), operands, live
        )
        return jax.jvp(longer, [operands[i] for i in live], [tangents[i] for i in live])

    terms.defjvp(push, symbolic_zeros=True)
    return terms(*operands)

"""Expands a traced function, with the precautions that its forecast calls for."""

import dataclasses
import functools
from collections.abc import Sequence

import jax
from jax import Array, lax
from jax.extend.core import ClosedJaxpr

from jaxseries._jax import jaxprs, staging, tangents
from jaxseries._jax.casts import with_casts
from jaxseries._jax.tangents import Tangent
from jaxseries._jax.types import Jaxpr, PyTree
from jaxseries._multivariate.series import MultiSeries, monomials_of
from jaxseries._numbers.arrays import count_nans
from jaxseries._series import Series
from jaxseries._taylor import lines
from jaxseries._taylor.algebras.kink_finder import KinkFinder
from jaxseries._taylor.algebras.several import SeveralVariables
from jaxseries._taylor.algebras.whole import WholeSeries
from jaxseries._taylor.nesting import Outer, expanding
from jaxseries._taylor.precautions import noise
from jaxseries._taylor.precautions.runs import ONE_RUN, Marks, Runs, twice
from jaxseries._taylor.reading import recognition
from jaxseries._taylor.reading.forecast import Forecast, forecast
from jaxseries._taylor.reading.outlook import Trait, of_operand
from jaxseries._taylor.values import (
    SHORT,
    Terms,
    Value,
    coefficients,
    first,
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
      algebra: with the settings of the call.
      outer: the expansion whose f made this call, if one did.
    """

    jaxpr: Jaxpr
    algebra: WholeSeries
    outer: Outer | None


def _forecast(job: Job, xs: Sequence[Value], traits: Trait) -> Forecast:
    with expanding(job.algebra):
        needs = forecast(job.jaxpr, [of_operand(stored(x) - 1, traits) for x in xs])
    recognition.refuse(needs.approximation, job.algebra.length)
    return needs


def _operand(algebra: WholeSeries, x: Value, n: int) -> Value:
    length = min(stored(x), n)
    if length <= 1:
        return first(x)
    return (
        algebra.from_terms(terms_of(x), n)
        if algebra.in_terms(x)
        else series(coefficients(x, length), n)
    )


def _results(
    job: Job, needs: Forecast, xs: Sequence[Value], length: int, runs: Runs
) -> list[Array]:
    """Takes one run to this length, and returns the stored coefficients that the job needs."""
    n = job.algebra.length
    short = length <= SHORT or (n <= _LONGEST and needs.products * length**2 <= _BUDGET)
    # Inside another expansion, each step of straight-line code would become a product.
    algebra = job.algebra.changed(unrolled=short and job.outer is None, spare=needs.spare)
    ys = algebra.changed(runs=runs).run(job.jaxpr, *(_operand(algebra, x, length) for x in xs))
    return [coefficients(y, min(stored(y), n + needs.noisy)) for y in ys]


def _run(job: Job, needs: Forecast, xs: Sequence[Value], length: int) -> list[Array]:
    """Expands to this length, and returns the stored coefficients up to the job's."""
    n, results = job.algebra.length, functools.partial(_results, job, needs, xs, length)
    with expanding(job.algebra):
        if not needs.noisy:
            return results(ONE_RUN)
        both = twice(results, marks=needs.marks)
        return [
            noise.checked("taylor", y, n, needs.unstable) if jaxprs.is_inexact(y) else y[0]
            for y in both
        ]


def of_series(job: Job, xs: Sequence[Value]) -> list[Array]:
    """Returns the stored coefficients of f(*xs), where nothing more is known of the xs."""
    return _run(job, _forecast(job, xs, Trait.STEEP), xs, job.algebra.length)


def of_multi_series(job: Job, xs: Sequence[MultiSeries]) -> list[Array]:
    """Returns the coefficients of f(*xs), checked along `lines` if f chooses or may be noisy."""
    needs, n, monomials = _forecast(job, xs, Trait.STEEP), job.algebra.length, monomials_of(xs[0])
    algebra = SeveralVariables(**job.algebra.settings(), monomials=monomials)
    with expanding(algebra):
        ys = algebra.run(job.jaxpr, *(x if n > 1 else first(x) for x in xs))
        ys = [Series(algebra.coefficients(y, n)).stored for y in ys]  # Integers become floats.
        if not (algebra.choices or needs.noisy):
            return ys
        directions = lines.directions(monomials.variables)
        operands = [lines.along_each(x.coeffs, directions, monomials) for x in xs]
        chose = bool(algebra.choices)
        expected = jax.vmap(functools.partial(_on_a_line, job, needs, chose))(operands)
        return [
            lines.checked(y, each, directions, monomials, chose)
            for y, each in zip(ys, expected, strict=True)
        ]


def _on_a_line(job: Job, needs: Forecast, chose: bool, xs: Sequence[Array]) -> list[lines.Expected]:
    """Expands along a line. If f `chose`, this looks for kinks too."""
    n, (jaxpr, consts) = job.algebra.length, jaxprs.parts(job.jaxpr)
    consts = [lax.stop_gradient(c) if isinstance(c, jax.core.Tracer) else c for c in consts]
    algebra = (KinkFinder if chose else WholeSeries)(**job.algebra.settings())
    job = Job(ClosedJaxpr(jaxpr, consts), algebra.changed(is_repeat=True), job.outer)
    length = max(n, needs.least)  # The terms that break a tie may lie beyond the order.
    operands = [series(lax.stop_gradient(x), length) for x in xs]
    both = twice(
        functools.partial(_results, job, needs, operands, length),
        marks=needs.marks | Marks.TIES | (Marks.SIDES if chose else Marks.NONE),
    )
    return [lines.Expected.of(y, n, needs.unstable, chose) for y in both]


def of_polynomials(job: Job, xs: Sequence[Terms]) -> list[Array]:
    """Is `of_series` for exact xs. It takes as many more terms of them as f needs."""
    needs = _forecast(job, xs, Trait.NONE)
    # The noise of a coefficient is judged beside that of the next.
    length = max(job.algebra.length + max(needs.spare, needs.noisy), needs.least)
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
    def push(operands: Sequence[Array], ts: Sequence[Tangent]) -> PyTree:
        return tangents.jvp(
            functools.partial(at_length, length + max(needs.spare, 2)), operands, ts
        )

    terms.defjvp(push, symbolic_zeros=True)
    return terms(*operands)

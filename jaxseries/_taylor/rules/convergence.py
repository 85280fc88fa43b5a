"""Takes a `while_loop` that has converged on to its limit.

Such a loop stops when the constant term has converged, and the other coefficients have not. Any
other loop is the function itself, and is left as it is. A loop has converged if all this holds:

- Nothing is computed from its number of steps.
- It was stopped by a comparison of values that depend on z, and not by a count.
- It stopped near a fixed point of its body: more steps hardly move its results.
- What it compares vanishes in those steps, as a residual does and a threshold does not.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn, jaxprs_in_params

from jaxseries._jax import interpreter, jaxprs, staging
from jaxseries._jax.batches import anywhere
from jaxseries._jax.guard import guard
from jaxseries._jax.interpreter import on_entries
from jaxseries._jax.types import Jaxpr, PyTree
from jaxseries._numbers.arrays import finite_part, select, window
from jaxseries._taylor.algebra import Algebra
from jaxseries._taylor.precautions.runs import Runs
from jaxseries._taylor.reading.outline import Step, literal
from jaxseries._taylor.values import Value, first, varies

_ORDERS, _EQUALITIES = {"lt", "le", "gt", "ge"}, {"eq", "ne"}
_REACH = 0.02  # A result is near a fixed point if more steps move it by less than this share.
_NEGLIGIBLE = 1e-6  # This share of the loop's values counts as zero.
_QUIET = 8  # So many steps in a row must change next to nothing.
_STEPS, _STEPS_PER_TERM = 10_000, 100
_REMEDY = "Wrap the loop in jax.lax.custom_root, whose series is exact."
_UNCONVERGED = f"jaxseries.taylor: a while_loop converged, but its series did not. {_REMEDY}"
_BISECTS = (
    "taylor: this while_loop converges, and its body compares values, so its steps do not lead "
    f"to the series of its limit. {_REMEDY}"
)


def _written(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    """Yields the equations of a jaxpr and its calls, but not those that a custom rule replaces."""
    for eqn in jaxprs.own_equations(jaxpr):
        yield eqn
        if eqn.primitive.name in ("jit", "cond", "scan", "while"):
            for inner in jaxprs_in_params(eqn.params):
                yield from _written(inner)


def _compares(eqn: JaxprEqn, names: set[str]) -> bool:
    """Says whether an equation compares two floats, other than as `isnan` and `isinf` do."""
    if eqn.primitive.name not in names or not jaxprs.is_inexact(eqn.invars[0].aval):
        return False
    infinite = any(np.isinf(literal(v) or 0) for v in eqn.invars)
    return eqn.invars[0] is not eqn.invars[1] and not infinite


def may_bisect(jaxpr: Jaxpr) -> bool:
    """Says whether a jaxpr has a loop whose steps compare values. They need not lead to a slope."""
    loops = (eqn for eqn in _written(jaxpr) if eqn.primitive.name in ("scan", "while"))
    bodies = (eqn.params.get("body_jaxpr") or eqn.params["jaxpr"] for eqn in loops)
    return any(_compares(eqn, _ORDERS) for body in bodies for eqn in _written(body))


class _Comparison(NamedTuple):
    """A comparison in a loop's test, read as one of a residual with a tolerance."""

    residual: Array
    tolerance: Array

    @classmethod
    def of(cls, eqn: JaxprEqn, a: Array, b: Array) -> "_Comparison":
        """An equality has no tolerance. An order with the number 0 has no residual."""
        if eqn.primitive.name in _EQUALITIES:
            return cls(abs(a - b), jnp.zeros_like(abs(a - b)))
        smaller, larger = jnp.minimum(abs(a), abs(b)), jnp.maximum(abs(a), abs(b))
        return cls(smaller + np.inf if 0 in map(literal, eqn.invars) else smaller, larger)


class Limit(NamedTuple):
    """A loop's results after more steps. For each, the entries that were `near` a fixed point."""

    carry: list[Value]
    near: list[Array]
    unsettled: list[Array]


class Loop(jaxprs.While[Value]):
    """A `while` equation on series."""

    def _sources(self, wanted: list[bool]) -> tuple[Jaxpr, bool]:
        """Returns the part of the body that the wanted carry needs, and whether z reaches it."""
        while True:
            part, used = jaxprs.sliced(self.body, wanted)
            more = [a or b for a, b in zip(wanted, used[len(self.consts) :], strict=True)]
            if more == wanted:
                given = zip(
                    (*self.consts, *self.start), (*used[: len(self.consts)], *more), strict=True
                )
                return part, any(varies(x) for x, needed in given if needed)
            wanted = more

    @functools.cached_property
    def _tested(self) -> list[bool]:
        """Which of the test's constants and of the carry it reads."""
        return jaxprs.sliced(self.test, [True])[1]

    @property
    def is_steered(self) -> bool:
        """Whether the test depends on z."""
        count = len(self.test_consts)
        directly = any(varies(x) for x, u in zip(self.test_consts, self._tested, strict=False) if u)
        return directly or self._sources(self._tested[count:])[1]

    def _replay_test(
        self, runs: Runs, carry: Sequence[Value], inverted: Array | None = None
    ) -> tuple[Array, list[_Comparison]]:
        """Returns the test's answer at z = 0, and the comparisons that led to it.

        A flag that the test reads is computed again by the body. The answer of comparison number
        `inverted` is reversed, or that of all if it is negative.
        """
        found: list[_Comparison] = []

        def watch(eqn: JaxprEqn, operands: list[Array]) -> Sequence[Array]:
            if eqn.primitive.name == "jit":
                return interpreter.interpret(jaxprs.callee(eqn), operands, watch)
            out = jaxprs.bind(eqn, operands)
            if not _compares(eqn, _ORDERS | _EQUALITIES):
                return out
            found.append(_Comparison.of(eqn, *operands))
            flip = inverted is not None and (inverted < 0) | (inverted == len(found) - 1)
            return [out[0] ^ flip]

        test_consts, consts, heads = (
            [runs.of_first_run(lax.stop_gradient(first(x))) for x in xs]
            for xs in (self.test_consts, self.consts, carry)
        )
        tested = self._tested[len(test_consts) :]
        computed = [
            used and not jaxprs.is_inexact(x) and self._is_compared(i)
            for i, (x, used) in enumerate(zip(heads, tested, strict=True))
        ]
        part = jaxprs.sliced(self.body, computed)[0]
        flags = iter(interpreter.interpret(part, [*consts, *heads], watch))
        heads = [next(flags) if flag else x for x, flag in zip(heads, computed, strict=True)]
        return interpreter.interpret(self.test, [*test_consts, *heads], watch)[0], found

    def _is_compared(self, place: int) -> bool:
        """Says whether the body computes this item of the carry from a comparison of floats."""
        part = jaxprs.sliced(self.body, [i == place for i in range(len(self.start))])[0]
        return any(_compares(eqn, _ORDERS | _EQUALITIES) for eqn in _written(part))

    def _stopped_by_values(self, runs: Runs, end: Sequence[Value]) -> Array:
        """Says whether the loop would go on if its comparisons of floats came out otherwise."""
        count = len(self._replay_test(runs, end)[1])
        trials = np.arange(-1, count, dtype=np.int32)
        return jax.vmap(lambda i: self._replay_test(runs, end, i)[0])(trials).any(0)

    def _compares_a_residual(
        self, runs: Runs, end: Sequence[Value], limit: Sequence[Value], scale: Array, rank: int
    ) -> Array:
        """Says whether something that the test compares has vanished in the limit."""
        vanished = [jnp.zeros((), bool)]
        for old, new in zip(
            self._replay_test(runs, end)[1], self._replay_test(runs, limit)[1], strict=True
        ):
            rounding = 64 * jnp.finfo(new.residual.dtype).eps * scale
            small = new.residual <= jnp.maximum(_NEGLIGIBLE * new.tolerance, rounding)
            vanished.append(_in_rows(small | (new.residual < old.residual / 100), rank))
        return functools.reduce(jnp.logical_or, vanished)

    def to_its_limit(
        self,
        algebra: Algebra,
        advance: Callable[..., list[Value]],
        end: list[Value],
        step: Step,
        n: int,
    ) -> tuple[list[Value], Array | bool]:
        """Returns the results, given the carry where the test stopped, and which rows converged."""
        runs, floats = algebra.runs, [jaxprs.is_inexact(first(x)) for x in end]
        results = [a and b for a, b in zip(step.live, floats, strict=True)]
        part, moved = self._sources(results)
        # A body that branches may bisect, or freeze what has converged. More steps would not help.
        branches = any(_compares(eqn, _ORDERS) for eqn in _written(part))
        counts = (
            used and not varies(x) and first(x).dtype != bool and not (branches and is_float)
            for x, used, is_float in zip(end, step.computed_with, floats, strict=True)
        )
        chosen = [i for i, x in enumerate(end) if results[i] and (branches or varies(x))]
        if any(counts) or not (moved and chosen):
            return end, False

        def size(x: Value) -> Array:
            return abs(finite_part(runs.of_first_run(lax.stop_gradient(first(x)))))

        sizes = [size(x[i]).max(initial=0) for i in chosen for x in (self.start, end)]
        scale, candidates = functools.reduce(jnp.maximum, sizes), self._stopped_by_values(runs, end)
        reach = [_REACH * size(end[i]) + _NEGLIGIBLE * scale for i in chosen]
        limit = _limit(algebra, advance, end, chosen, reach, candidates, n)
        converged = candidates & self._compares_a_residual(
            runs, end, limit.carry, scale, candidates.ndim
        )
        for i, near in zip(chosen, limit.near, strict=True):
            # A result that grows on is a count in disguise.
            converged &= ~_in_rows(~near & (size(limit.carry[i]) > size(end[i])), converged.ndim)
        if branches and staging.value_now(converged.any() & limit.near[0].all()):
            raise NotImplementedError(_BISECTS)
        out = list(end)
        for i, near, unsettled in zip(chosen, limit.near, limit.unsettled, strict=True):
            old, new = algebra.coefficients(end[i], n), algebra.coefficients(limit.carry[i], n)
            # No loop is run to compute 0. This one scales a value down, or this is its residual.
            largest = [runs.of_first_run(abs(v).max(-1)) for v in (old, new)]
            taken = near & on_entries(converged, near) & ~(largest[1] < _NEGLIGIBLE * largest[0])
            lost = taken[..., None] & (unsettled | branches)
            data = select(lost, np.nan, select(taken[..., None], new, old))
            out[i] = algebra.series(guard(data, lost, _UNCONVERGED), n)
        return out, converged


def _in_rows(flags: Array, rank: int) -> Array:
    """Returns a flag for each row of a loop. Under `vmap`, the rows are its first `rank` axes."""
    return flags.any(range(rank, flags.ndim)) if flags.ndim >= rank else flags.any()


def _limit(
    algebra: Algebra,
    advance: Callable[..., list[Value]],
    end: list[Value],
    chosen: list[int],
    reach: list[Array],
    candidates: Array,
    n: int,
) -> Limit:
    """Takes more steps, until each chosen result has settled or has moved beyond its reach."""

    def read(carry: list[Value]) -> list[Array]:
        results = (algebra.coefficients(carry[i], n) for i in chosen)
        return [algebra.runs.of_first_run(lax.stop_gradient(v)) for v in results]

    def near(carry: list[Value]) -> list[Array]:
        pairs = zip(read(carry), read(end), reach, strict=True)
        return [
            on_entries(candidates, limit) & (abs(new[..., 0] - old[..., 0]) <= limit)
            for new, old, limit in pairs
        ]

    def calm(old: Array, new: Array, peak: Array, quiet: Array) -> tuple[Array, Array]:
        """Counts the steps since each coefficient last changed, against its size so far."""
        peak = jnp.maximum(peak, abs(new))
        before, after = (jnp.sqrt(window(peak, i, peak.shape[-1])) for i in (-1, 1))
        size = peak + before * after
        changed = abs(new - old) > jnp.finfo(new.dtype).eps ** 0.75 * size
        return peak, select(changed, 0, quiet + 1)

    def step(state: PyTree) -> PyTree:
        carry, peaks, quiet, count = state
        new = advance(carry)
        calmed = zip(*map(calm, read(carry), read(new), peaks, quiet), strict=True)
        return new, *map(list, calmed), count + 1

    def going(state: PyTree) -> Array:
        carry, _, quiet, count = state
        pairs = zip(near(carry), quiet, strict=True)
        rows = jnp.stack([(row & (q < _QUIET).any(-1)).any() for row, q in pairs])
        return anywhere(rows) & (count < _STEPS + _STEPS_PER_TERM * n)

    start = end, list(map(abs, read(end))), [jnp.zeros_like(v, np.int32) for v in read(end)], 0
    carry, _, quiet, _ = lax.while_loop(going, step, start)
    pairs = zip(quiet, read(carry), strict=True)
    unsettled = [((q < _QUIET) | ~jnp.isfinite(data)).cumsum(-1) > 0 for q, data in pairs]
    return Limit(carry, near(carry), unsettled)

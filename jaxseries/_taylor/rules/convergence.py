"""Takes a `while_loop` that stops at a tolerance on to its limit.

Such a loop stops when the constant term has converged, and the other coefficients have not. A
loop that stops at a count or a threshold is the function itself, and is left as it is.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn, jaxprs_in_params

from jaxseries._core import jaxprs
from jaxseries._core.guard import guard
from jaxseries._numbers.arrays import finite_part, select, window
from jaxseries._taylor.outline import Step, literal
from jaxseries._taylor.values import Value, coefficients, first, series, varies

_ORDERS = {"lt", "le", "gt", "ge"}
_TOLERANCE = 0.02  # What is smaller than this, against 1 or the loop's values, is a tolerance.
_QUIET = 8  # So many steps in a row must change next to nothing.
_STEPS, _STEPS_PER_TERM = 10_000, 100
_REMEDY = "Wrap the loop in jax.lax.custom_root, whose series is exact."
_UNCONVERGED = f"jaxseries.taylor: a while_loop converged, but its series did not. {_REMEDY}"


def _written(jaxpr: Any) -> Iterator[JaxprEqn]:
    """Yields the equations of a jaxpr and its calls, but not those that a custom rule replaces."""
    for eqn in jaxprs.own_equations(jaxpr):
        yield eqn
        if eqn.primitive.name in ("jit", "cond", "scan", "while"):
            for inner in jaxprs_in_params(eqn.params):
                yield from _written(inner)


def _compares(eqn: JaxprEqn, names: set[str]) -> bool:
    return eqn.primitive.name in names and jaxprs.is_inexact(eqn.invars[0].aval)


def _gives_a_flag(eqn: JaxprEqn) -> bool:
    return [jaxprs.dtype(v) for v in eqn.outvars] == [np.bool_]


def _stopped_at_a_tolerance(jaxpr: Any, xs: Sequence[Array], scale: Array) -> Array:
    """Says whether the jaxpr compares two small numbers, or finds two results equal."""
    found = [jnp.zeros((), bool)]

    def watch(eqn: JaxprEqn, operands: list[Any]) -> Sequence[Any]:
        if eqn.primitive.name == "jit":
            return jaxprs.interpret(jaxprs.callee(eqn), operands, watch)
        numbers = list(map(literal, eqn.invars))
        if _compares(eqn, _ORDERS) and 0 not in numbers:
            found.append(jnp.any(jnp.maximum(*map(jnp.abs, operands)) < _TOLERANCE * scale))
        elif _compares(eqn, {"eq", "ne"}) and eqn.invars[0] is not eqn.invars[1]:
            found.append(jnp.any(jnp.equal(*operands)) & (numbers == [None, None]))
        return jaxprs.bind(eqn, operands)

    jaxprs.interpret(jaxpr, xs, watch)
    return jnp.stack(found).any()


@dataclasses.dataclass(frozen=True)
class Loop:
    """A `while` equation, with its operands split by role."""

    test: Any
    body: Any
    test_consts: Sequence[Value]
    consts: Sequence[Value]
    start: Sequence[Value]

    @classmethod
    def of(cls, step: Step, xs: Sequence[Value]) -> "Loop":
        """Splits the operands."""
        p = step.params
        i, j = p["cond_nconsts"], p["cond_nconsts"] + p["body_nconsts"]
        return cls(p["cond_jaxpr"], p["body_jaxpr"], xs[:i], xs[i:j], xs[j:])

    def _sources(self, wanted: list[bool]) -> tuple[Any, bool]:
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

    def to_its_limit(
        self, advance: Callable[..., list[Value]], end: list[Value], live: Sequence[bool], n: int
    ) -> list[Value]:
        """Returns the loop's results, given its carry where the test stopped it."""
        used, count = jaxprs.sliced(self.test, [True])[1], len(self.test_consts)
        read, floats = used[count:], [jaxprs.is_inexact(first(x)) for x in end]
        results = [a and b for a, b in zip(live, floats, strict=True)]
        steered = any(varies(x) for x, u in zip(self.test_consts, used, strict=False) if u)
        part, moved = self._sources(results)
        if not (moved and (steered or self._sources(read)[1])):
            return end
        flags = jaxprs.sliced(self.body, [a and not b for a, b in zip(read, floats, strict=True)])[
            0
        ]
        # A body that branches may bisect, or freeze what has converged. More steps would not help.
        branches = any(_compares(eqn, _ORDERS) for eqn in _written(part))
        tests = (e for j in (self.test, flags) for e in _written(j) if _gives_a_flag(e))
        numbers = (literal(v) for e in tests for v in e.invars)
        if branches and any(x and abs(x) < _TOLERANCE for x in numbers):
            raise NotImplementedError(
                "taylor: this while_loop stops at a tolerance, and its body compares values, so "
                f"its steps do not lead to the series of its limit. {_REMEDY}"
            )
        chosen = [i for i, x in enumerate(end) if results[i] and (branches or varies(x))]
        if not chosen:
            return end
        heads = lax.stop_gradient(list(map(first, end)))
        sizes = [
            jnp.maximum(*(abs(finite_part(first(x[i]))) for x in (self.start, end))) for i in chosen
        ]
        scale = functools.reduce(jnp.maximum, (size.max(initial=0) for size in sizes))
        parts = (self.test, self.test_consts), (flags, self.consts)
        converges = jnp.logical_or(
            *(
                _stopped_at_a_tolerance(j, [*map(first, c), *heads], jnp.maximum(scale, 1))
                for j, c in parts
            )
        )
        reach = [_TOLERANCE * (size + 1e-6 * scale) for size in sizes]
        limits = _limits(advance, end, chosen, reach, converges, n, trusted=not branches)
        return [limits.get(i, x) for i, x in enumerate(end)]


def _limits(
    advance: Callable[..., list[Value]],
    end: list[Value],
    chosen: list[int],
    reach: list[Array],
    converges: Array,
    n: int,
    trusted: bool,
) -> dict[int, Value]:
    """Takes more steps. An entry whose constant term moves beyond its `reach` had not converged."""

    def read(carry: list[Value]) -> list[Array]:
        return [lax.stop_gradient(coefficients(carry[i], n)) for i in chosen]

    def near(carry: list[Value]) -> list[Array]:
        moves = (
            abs(new[..., 0] - old[..., 0]) for new, old in zip(read(carry), read(end), strict=True)
        )
        return [converges & ~(move > limit) for move, limit in zip(moves, reach, strict=True)]

    def calm(old: Array, new: Array, peak: Array, quiet: Array) -> tuple[Array, Array]:
        """Counts the steps since each coefficient last changed, against its size so far."""
        peak = jnp.maximum(peak, abs(new))
        size = peak + jnp.sqrt(window(peak, -1, n)) * jnp.sqrt(window(peak, 1, n))
        changed = abs(new - old) > jnp.finfo(new.dtype).eps ** 0.75 * size
        return peak, select(changed, 0, quiet + 1)

    def step(state: tuple[Any, ...]) -> tuple[Any, ...]:
        carry, peaks, quiet, count = state
        new = advance(carry)
        return (
            new,
            *map(list, zip(*map(calm, read(carry), read(new), peaks, quiet), strict=True)),
            count + 1,
        )

    def unsettled(state: tuple[Any, ...]) -> Array:
        carry, _, quiet, count = state
        rows = [
            (row & (q < _QUIET).any(-1)).any() for row, q in zip(near(carry), quiet, strict=True)
        ]
        return jnp.stack(rows).any() & (count < (_STEPS + _STEPS_PER_TERM * n if trusted else 1))

    start = end, list(map(abs, read(end))), [jnp.zeros_like(v, np.int32) for v in read(end)], 0
    carry, _, quiet, _ = lax.while_loop(unsettled, step, start)
    limits = {}
    for i, row, q in zip(chosen, near(carry), quiet, strict=True):
        limit = coefficients(carry[i], n)
        lost = (((q < _QUIET) | ~jnp.isfinite(limit)).cumsum(-1) > 0) & row[..., None]
        data = select(lost, np.nan, select(row[..., None], limit, coefficients(end[i], n)))
        limits[i] = series(guard(data, lost, _UNCONVERGED), n)
    return limits

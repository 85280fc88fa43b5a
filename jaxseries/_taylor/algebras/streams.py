"""Series whose coefficients arrive one at a time, as those of a solver do.

The rules run only once, on a coefficient whose degree k is traced. What they need of the earlier
coefficients comes from the `Tape`, as blanks that the solver's loop fills in. A series that is
known beforehand, such as the variable, stays a whole `Series`.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn
from jax.typing import ArrayLike

from jaxseries._jax import jaxprs
from jaxseries._jax.scan import scan
from jaxseries._jax.types import PyTree
from jaxseries._numbers.arrays import fit, indices, select
from jaxseries._online import recurrences
from jaxseries._ops import exponentials
from jaxseries._series import Series
from jaxseries._taylor.algebra import Algebra, Function
from jaxseries._taylor.algebras.tape import Program, Stream, Tape, program_of
from jaxseries._taylor.algebras.whole import WholeSeries, power_by_recurrence
from jaxseries._taylor.precautions.runs import Marks
from jaxseries._taylor.reading import outline
from jaxseries._taylor.reading.outline import Step
from jaxseries._taylor.values import (
    SHORT,
    NotAtHand,
    Value,
    coefficients,
    each_term,
    first,
    known,
    packed,
    series,
    stored,
    terms_of,
    varies,
    with_head,
)

Result = TypeVar("Result")
# A polynomial with up to so many terms needs only a stream's latest ones, and no sum over them all.
_LOW_DEGREE = 8
# From so many terms of its other operands, a rule for whole series finds its constant term.
_FEW_TERMS = 5
_BITS = 5  # Of a traced whole exponent.
_exp = Function("exp", exponentials.exp, recurrences.exp)
_log = Function("log", exponentials.log, recurrences.log)


@dataclasses.dataclass(frozen=True)
class Streams(WholeSeries):
    """The algebra of `ode` and `root`. The methods are described in `Algebra`."""

    tape: Tape = dataclasses.field(kw_only=True)

    is_whole = False

    def whole(self) -> WholeSeries:
        return WholeSeries(**self.settings())

    def in_terms(self, *xs: Value) -> bool:
        return True

    def terms_of(self, x: Value, length: int | None = None) -> tuple[Array, ...]:
        """They are the constant term and, if x varies or more are asked for, coefficient k."""
        if isinstance(x, Series) and x.nonzero > 1:
            k = self.tape.k
            term = lax.dynamic_index_in_dim(x.stored, k, -1, False, allow_negative_indices=False)
            x = Stream((first(x), select(k < x.nonzero, term, 0)), x.known)
        return terms_of(x, length and min(length, 2))

    def from_terms(self, terms: Sequence[Array], n: int) -> Stream:
        return Stream(tuple(terms[:n]), n)

    # Programs.

    def take(self, step: Step, xs: Sequence[Value]) -> list[Value]:
        if not any(isinstance(x, Stream) for x in xs):
            return self._on_whole_series(step, xs)
        if not any(map(jaxprs.is_inexact, jaxprs.types(step.eqn.outvars))):
            return self.decide(lambda algebra, *xs: algebra.by_rule(step, xs), *xs)
        try:
            return self.by_rule(step, xs)
        except NotAtHand:
            return self._on_the_terms_so_far(step, xs)

    def _on_whole_series(self, step: Step, xs: Sequence[Value]) -> list[Value]:
        algebra = self.whole().changed(unrolled=known(*xs) <= SHORT)
        return list(map(packed, algebra.by_rule(step, xs)))

    def _on_the_terms_so_far(self, step: Step, xs: Sequence[Value]) -> list[Value]:
        """Serves a rule that needs whole series. Each step of the loop applies it anew."""
        n = self.tape.known
        chooses = any(eqn.primitive.name in outline.JUMPS for eqn in jaxprs.with_nested(step.eqn))

        def start_of(x: Value) -> Value:
            length = min(stored(x), _FEW_TERMS)
            data = coefficients(x, 1 if isinstance(x, Stream) else length)
            return series(fit(data, length), _FEW_TERMS)

        def so_far(x: Stream) -> Value:
            past = self.tape.remember(coefficients(x, 1).repeat(n, -1), lambda: [data])
            data: Array = select(indices(past) == self.tape.k, x.terms[1][..., None], past)
            return with_head(series(data, n), first(x))

        def stream(y: Value, head: Array) -> Value:
            if not (varies(y) or (chooses and jaxprs.is_inexact(y))):
                return head
            start, term = self.terms_of(y, 2)
            # With more terms, a comparison may come out otherwise, and move the constant term.
            jumps = abs(start - head) > 1e-3 * jnp.maximum(abs(head), 1)
            if chooses:
                # The wrong constant term has then been used already. If the next attempt makes it
                # NaN, the one after finds no jump, so the attempts never settle.
                marks = Stream((jnp.zeros_like(head), jumps.astype(head.dtype)), n)
                head = select(
                    self.decide(lambda _, v: (coefficients(v) != 0).any(-1), marks), np.nan, head
                )
            return Stream((head, select(jumps, np.nan, term)), n)

        alone = self.undisturbed()  # Inside the solver's loop, a run cannot see the other.
        starts = alone._on_whole_series(step, [start_of(x) if varies(x) else x for x in xs])
        ys = alone._on_whole_series(step, [so_far(x) if isinstance(x, Stream) else x for x in xs])
        return list(map(stream, ys, map(first, starts)))

    def scan(self, eqn: JaxprEqn, operands: list[Value]) -> Sequence[Value]:
        """Scans the body's step. Each pass has its own part of the tape."""
        loop, n, algebra = jaxprs.Scan.of(eqn, operands), known(*operands), self.undisturbed()
        consts, count, moving = len(loop.consts), len(loop.carry), list(map(varies, operands))

        def recorded(values: Sequence[Sequence[Array]]) -> Program:
            heads, places = [x[0] for x in values], [i for i, moves in enumerate(moving) if moves]

            def body(inner: Algebra, streams: list[Value]) -> list[Value]:
                return inner.run(loop.body, *jaxprs.replaced(heads, places, streams))

            return record(algebra, body, [heads[i] for i in places], n)

        while True:  # A carry is a stream if a stream reaches it.
            values: list[tuple[Array, ...]] = [
                self.terms_of(x, 2) if m else (x,) for x, m in zip(operands, moving, strict=True)
            ]
            row = jax.tree.map(
                lambda v: jnp.zeros_like(v, shape=v.shape[1:]), values[consts + count :]
            )
            trial = recorded([*values[: consts + count], *row])
            grown = [a or b for a, b in zip(moving[consts:], trial.streams[:count], strict=False)]
            if grown == moving[consts : consts + count]:
                break
            moving[consts : consts + count] = grown
        *blanks, results = self.tape.adopt(trial, loop.options["length"])

        def advance(carry: list[PyTree], item: PyTree) -> tuple[list[PyTree], PyTree]:
            now = [*values[:consts], *carry, *item[0]]
            program = recorded(now)
            new = program.step(
                program.consts, self.tape.k, *item[1], [x[1] for x in now if len(x) > 1]
            )
            terms, kept = iter(new.out[0]), [*grown, *program.streams[count:]]
            out: list[tuple[Array, ...]] = [
                (y, next(terms)) if jaxprs.is_inexact(y) else (y,) for y in program.heads
            ]
            out = [y[: 1 + moves] for y, moves in zip(out, kept, strict=True)]
            return out[:count], (out[count:], new._replace(out=None))

        items = values[consts + count :], blanks
        carry, (ys, new) = scan(advance, values[consts : consts + count], items, **loop.options)
        results.append(new)
        heads = jaxprs.bind(eqn, list(map(first, operands)))  # These do not wait for the step.
        ends = zip(heads, (*carry, *ys), strict=True)
        return [Stream((head, y[1]), n) if len(y) > 1 else head for head, y in ends]

    def cond(self, eqn: JaxprEqn, operands: list[Value]) -> Sequence[Value]:
        """Runs every branch, as `vmap` does. One that is not taken passes no derivative back."""
        (index, *xs), branches = operands, eqn.params["branches"]

        def outcome(i: int) -> list[Value]:
            gated = (
                self.choose(index == i, x, lax.stop_gradient(x))
                if jaxprs.is_inexact(first(x))
                else x
                for x in xs
            )
            return self.run(branches[i], *gated)

        ys = outcome(0)
        for i in range(1, len(branches)):
            ys = [self.choose(index == i, *pair) for pair in zip(outcome(i), ys, strict=True)]
        return ys

    def decide(self, question: Callable[..., Result], *xs: Value) -> Result:
        """The solver checks each answer once the series are there, and starts again if it must."""

        def ask(algebra: Algebra, *xs: Value) -> Result:
            return question(algebra.changed(in_smooth_function=self.in_smooth_function), *xs)

        return self.tape.decide(self.whole().undisturbed(), ask, *xs)

    def fixed_point(
        self,
        improve: Callable[[Algebra, list[Value]], Sequence[Value]],
        heads: Sequence[Array],
        n: int,
        checked: bool = False,
    ) -> list[Value]:
        """It is a step inside this one."""
        # To mark a pole is a decision, which such a step cannot ask for.
        algebra = self.changed(runs=dataclasses.replace(self.runs, marks=Marks.NONE))
        program = record(algebra, improve, heads, n)
        carry, sums, results = self.tape.adopt(program)
        step = program.solving(lambda _, ys: ys, heads)
        results.append(step((program.consts, None), self.tape.k, carry, sums))
        return [Stream(pair, n) for pair in zip(heads, results[0].out[0], strict=True)]

    # Arithmetic.

    def mul(self, a: Value, b: Value) -> Value:
        for x, y in ((a, b), (b, a)):
            if _has_low_degree(x) and isinstance(y, Stream):
                head, term = y.terms
                rest = self._tail(x, head, lambda term=term: term)
                return y.with_terms((first(x) * head, first(x) * term + rest))
        return super().mul(a, b)

    def div(self, a: Value, b: Value, cancels: bool = True) -> Value:
        if not (isinstance(a, Stream) and _has_low_degree(b)):
            return super().div(a, b, cancels)
        head = a.terms[0] / first(b)
        term: Array = (a.terms[1] - self._tail(b, head, lambda: term)) / first(b)
        return a.with_terms((head, term))

    def _tail(self, a: Series, head: Array, term: Callable[..., Array]) -> Array:
        """Returns coefficient k of (a - a[0]) b, given b's constant term and, later, its own."""
        total = self.terms_of(a, 2)[1] * head
        for tap in jnp.unstack(a.stored, axis=-1)[1:]:
            earlier = self.tape.remember(head, lambda term=term: [term()])
            total, term = total + tap * earlier, functools.partial(jnp.asarray, earlier)
        return total

    def _any_power(self, x: Value, p: Value) -> Value:
        """A whole power is multiplied out, since its recurrence would divide by x."""
        if varies(p):
            return _exp(self, self.mul(p, _log(self, x) if varies(x) else jnp.log(x)))
        if not isinstance(p, Array):
            return power_by_recurrence(self, x, numbers=(jnp.asarray(p, first(x).dtype),))
        count = jnp.clip(jnp.round(lax.stop_gradient(p).real), 0, 2**_BITS - 1).astype(np.int32)
        count = select(count == p, count, 0)
        rest = (p - count).astype(first(x).dtype)
        x = each_term(lambda v: v + jnp.zeros_like(rest), x)
        y = power_by_recurrence(
            self, self.choose((rest == 0) & (first(x) == 0), 1, x), numbers=(rest,)
        )
        for bit in range(_BITS):
            if bit:
                x = self.choose(count >> bit > 0, x, 1)
                x = self.mul(x, x)
            y = self.mul(y, self.choose(count >> bit & 1 == 1, x, 1))
        return y

    def apply(
        self,
        f: Function,
        xs: Sequence[Value],
        numbers: tuple[ArrayLike, ...],
        options: dict[str, bool],
    ) -> Value:
        """No zeros cancel here, since that takes coefficients which are not there yet."""
        assert f.recurrence is not None
        dtype = jnp.result_type(*map(first, xs))
        terms = ([lax.convert_element_type(v, dtype) for v in self.terms_of(x)] for x in xs)
        return self.from_terms(f.recurrence(*terms, self.tape, *numbers), known(*xs))

    def _composed(self, table: Array, x: Value) -> Value:
        """It keeps all the powers of x. Coefficient k of each needs only earlier ones."""
        if not isinstance(x, Stream):
            return self.whole()._composed(table, x)
        table, term = fit(table, x.known), x.terms[1][..., None].astype(table.dtype)
        like = jnp.zeros_like(term).repeat(x.known - 2, -1)
        higher = self.tape.remember(like, lambda: (powers[..., :-1], term + like))
        powers: Array = jnp.concatenate([term, higher], -1)
        # A power that has not begun must not meet an entry that has overflowed.
        entries = select(indices(table[..., 1:]) < self.tape.k, table[..., 1:], 0)
        return x.with_terms((table[..., 0], (entries * powers).sum(-1)))

    def spoil(self, x: Value, rows: Array) -> Value:
        return self.from_terms([select(rows, np.nan, v) for v in self.terms_of(x, 2)], x.known)

    # Linear algebra.

    def bilinear(self, times: Callable[[Array, Array], Array], a: Value, b: Value) -> Value:
        terms = recurrences.product(self.terms_of(a), self.terms_of(b), self.tape, times)
        return self.from_terms(terms, known(a, b))

    def prefers_matmul(self, a: Value, b: Value, is_thin: bool) -> bool:
        return is_thin

    def matmul(self, a: Value, b: Value) -> Value:
        """It is spelt out, so that it shares the FFTs of the other elementwise products."""
        return self.expand(lambda a, b: (a[..., None] * b[..., None, :, :]).sum(-2), a, b)

    # Calculus.

    def slope(self, x: Value) -> Value:
        """It is z x', since coefficient k + 1 is not there yet."""
        term = self.tape.times_degree(self.terms_of(x, 2)[1], 1)
        return Stream((jnp.zeros_like(first(x)), term), min(x.known, self.tape.known))

    def integral(self, head: Array, rate: Value, n: int) -> Value:
        return Stream((head, self.tape.times_degree(self.terms_of(rate, 2)[1], 1, -1)), n)


def _has_low_degree(x: Value) -> bool:
    return isinstance(x, Series) and x.nonzero <= _LOW_DEGREE


def record(
    algebra: Algebra,
    f: Callable[[Algebra, list[Value]], Sequence[Value]],
    heads: Sequence[Array],
    n: int,
    answers: Sequence[PyTree] | None = None,
) -> Program:
    """Traces f on streams of n terms with these constant terms, and this algebra's settings.

    Its decisions get the `answers`, or else those that the constant terms give.
    """

    def on_tape(tape: Tape, xs: list[Value]) -> tuple[Sequence[Value], list[Array]]:
        streams = Streams(**algebra.changed(unrolled=True).settings(), tape=tape)
        ys = f(streams, xs)
        return ys, [streams.terms_of(y, 2)[1] for y in ys if jaxprs.is_inexact(first(y))]

    return program_of(on_tape, heads, n, answers)

"""Online mode: the interpreter runs once, on a coefficient whose degree k is traced.

A *stream* is a series whose coefficients are not all there yet. It is a `Terms` of two arrays, its
constant term and its coefficient k, so the rules treat it as they do a short series. What they
need of the coefficients between those two comes from the tape, as blanks that a loop fills in.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend import core

from jaxseries._jax import jaxprs
from jaxseries._jax.batches import vary_alike
from jaxseries._online import recurrences
from jaxseries._online.system import StepResults
from jaxseries._taylor.values import (
    NotOnline,
    Terms,
    Value,
    changed,
    first,
    terms_of,
)


class _Memory(NamedTuple):
    """A blank, and a function that gives what this step adds to it: a carry, or a pair."""

    blank: Array
    given: Callable[[], Sequence[Array]]
    times: recurrences.Times | None = None


class Decision(NamedTuple):
    """A choice that may depend on every coefficient of its operands."""

    rule: Callable[..., Any]
    operands: Sequence[Value]


def _blank(like: Array, fill: int = 0) -> Array:
    """Returns the result of an equation of its own, which `record` can take out again."""
    return lax.optimization_barrier(jnp.full_like(like, fill, like.dtype))


class Tape(recurrences.Order):
    """Takes down what a step must remember.

    Attributes:
      k: the degree.
      known: the length of the streams.
      decisions: those that the rules have asked for.
      taken: the answer that each got.
    """

    def __init__(self, heads: Sequence[Array], known: int, answers: Sequence[Any] | None):
        super().__init__(2)
        self.k, self.known, self._answers = _blank(jnp.int32(0), 1), known, answers
        self._heads = heads
        self.memories: list[_Memory] = []
        self.decisions: list[Decision] = []
        self.taken: list[Any] = []

    def shorter(self) -> "Tape":
        return self

    def graded(self, x: Array, k: int, power: int = 1) -> Array:
        degree = self.k.astype(jnp.finfo(x.dtype).dtype)
        return x * (degree if power > 0 else 1 / degree)

    def cross(
        self,
        a: recurrences.Terms,
        b: recurrences.Terms,
        k: int,
        times: recurrences.Times | None = None,
    ) -> list[Array]:
        if not k or len(a) == 1:
            return []
        like = (times or lax.mul)(a[0], b[0])

        def pair() -> Sequence[Array]:
            return (
                (a[1], b[1]) if times else [jnp.broadcast_to(v, like.shape) for v in (a[1], b[1])]
            )

        return [self.remember(like, pair, times)]

    def square(self, x: recurrences.Terms, k: int) -> Array:
        return 2 * x[0] * x[1] + self.cross(x, x, k)[0] if k else x[0] * x[0]

    def remember(self, like: Array, given: Any, times: recurrences.Times | None = None) -> Array:
        """Returns the last step's value, if `given` gives one array, or the sum of its pairs."""
        self.memories.append(_Memory(_blank(vary_alike(like, *self._heads)[0]), given, times))
        return self.memories[-1].blank

    def decide(self, rule: Callable[..., Any], *xs: Value) -> Any:
        """Returns the answer from the last attempt, or that of the constant terms."""
        if self._answers is None:
            flat = [Terms((first(x), jnp.zeros_like(first(x))), 2) for x in xs]
            floats = map(jaxprs.is_inexact, map(first, xs))
            with changed(tape=None, disturbance=None):
                answer = rule(*(a if f else b for a, b, f in zip(flat, xs, floats, strict=True)))
        else:
            answer = self._answers[len(self.taken)]
        self.decisions.append(Decision(rule, xs))
        self.taken.append(answer)
        return answer

    def adopt(self, program: "Program", stacked: int | None = None) -> tuple[Any, Any, Any]:
        """Returns the carry and sums for a step inside this one, and a list for its results."""
        if program.decisions:
            raise NotOnline
        results: list[StepResults] = []
        lead = () if stacked is None else (stacked,)

        def blank(like: Any, *rest: Any) -> Array:
            return self.remember(jnp.zeros((*lead, *like.shape), like.dtype), *rest)

        carry = [blank(v, lambda i=i: [results[0].carry[i]]) for i, v in enumerate(program.carry)]
        sums = [
            blank(v, lambda i=i: results[0].pairs[i], jax.vmap(t) if t and lead else t)
            for i, (v, t) in enumerate(zip(program.sums, program.times, strict=True))
        ]
        return carry, sums, results


class Program(NamedTuple):
    """A function of streams, split into what is computed once and a step.

    Attributes:
      heads: the constant terms of its results.
      consts: what else the step needs of that part.
      step: gets the consts, k, the carry, the sums and coefficient k of each operand. Its outputs
        are coefficient k of each result, and of each stream that a decision reads.
      carry: the types of the carry.
      sums: those of the sums.
      times: the products' bilinear functions.
      decisions: in their operands, a stream is a `Terms` that holds only its constant term.
      taken: the answers that they got.
      streams: which results are more than a constant.
    """

    heads: list[Array]
    consts: list[Array]
    step: Callable[..., StepResults]
    carry: list[Any]
    sums: list[Any]
    times: list[Any]
    decisions: list[Decision]
    taken: list[Any]
    streams: list[bool]


def record(
    f: Callable[[list[Value]], Sequence[Value]],
    heads: Sequence[Array],
    n: int,
    answers: Sequence[Any] | None = None,
) -> Program:
    """Traces f on streams of n terms, with these constant terms."""
    notes: dict[str, Any] = {}

    def trace() -> Any:
        tape = Tape(heads, n, answers)
        xs = [Terms((x, _blank(x)), n) for x in heads]
        with changed(unrolled=True, tape=tape):
            ys = f(xs)
            terms = [terms_of(y, 2)[1] for y in ys if jaxprs.is_inexact(first(y))]
            given = [list(memory.given()) for memory in tape.memories]
        read = [d.operands for d in tape.decisions]
        watched = [x.terms[1] for xs in read for x in xs if isinstance(x, Terms)]
        read = [[Terms(x.terms[:1], n) if isinstance(x, Terms) else x for x in xs] for xs in read]
        notes.update(
            rules=[d.rule for d in tape.decisions],
            times=[memory.times for memory in tape.memories],
            streams=[y is not first(y) for y in ys],
        )
        blanks = tape.k, [x.terms[1] for x in xs], [memory.blank for memory in tape.memories]
        return blanks, (terms, watched), given, (list(map(first, ys)), read, tape.taken)

    closed, shapes = jax.make_jaxpr(trace, return_shape=True)()
    jaxpr, values = jaxprs.opened(closed), jaxprs.parts(closed)[1]
    (k, operands, blanks), outs, given, once = jax.tree.unflatten(
        jax.tree.structure(shapes), jaxpr.outvars
    )
    eqns, used = _live(jaxpr.eqns, [outs, once], dict(zip(blanks, given, strict=True)))
    carried = [i for i, v in enumerate(blanks) if v in used and len(given[i]) == 1]
    summed = [i for i, v in enumerate(blanks) if v in used and len(given[i]) == 2]
    inputs = [k, *(blanks[i] for i in (*carried, *summed)), *operands]
    results = StepResults([given[i][0] for i in carried], [tuple(given[i]) for i in summed], outs)
    moving, known = _dependent(eqns, inputs)
    moving = _live(moving, results, {})[0]
    needs = _variables([[eqn.invars for eqn in moving], results])
    shared = list(dict.fromkeys(v for v in needs if v not in known))
    fixed = _live(eqns, [shared, once], {})[0]
    consts, (heads, read, taken) = _evaluate(fixed, jaxpr.constvars, values, (shared, once))

    def step(consts: Any, k: Array, carry: Any, sums: Any, xs: Any) -> StepResults:
        return _evaluate(moving, [*shared, *inputs], [*consts, k, *carry, *sums, *xs], results)

    carry, sums = ([shapes[0][2][i] for i in places] for places in (carried, summed))
    times, decisions = [notes["times"][i] for i in summed], map(Decision, notes["rules"], read)
    return Program(heads, consts, step, carry, sums, times, [*decisions], taken, notes["streams"])


def _variables(tree: Any) -> list[core.Var]:
    return [v for v in jax.tree.leaves(tree) if isinstance(v, core.Var)]


def _live(eqns: Sequence[core.JaxprEqn], results: Any, feeds: dict[Any, Any]) -> tuple[Any, Any]:
    """Returns the equations and variables that results need. A blank needs what `feeds` it."""
    makers = {v: eqn for eqn in eqns for v in eqn.outvars}
    used, pending = set(), _variables(results)
    while pending:
        if (v := pending.pop()) not in used:
            used.add(v)
            pending += _variables([feeds.get(v), makers[v].invars if v in makers else None])
    return [eqn for eqn in eqns if not used.isdisjoint(eqn.outvars)], used


def _dependent(eqns: Sequence[core.JaxprEqn], inputs: Sequence[core.Var]) -> tuple[Any, Any]:
    """Returns the equations and variables that depend on the inputs."""
    found, known = [], set(inputs)
    for eqn in eqns:
        if not known.isdisjoint(_variables(eqn.invars)) and known.isdisjoint(eqn.outvars):
            found.append(eqn)
            known.update(eqn.outvars)
    return found, known


def _evaluate(eqns: Sequence[core.JaxprEqn], inputs: Any, given: Any, results: Any) -> Any:
    values = dict(zip(inputs, given, strict=True))

    def read(atom: Any) -> Any:
        return atom.val if isinstance(atom, core.Literal) else values[atom]

    for eqn in eqns:
        values.update(zip(eqn.outvars, jaxprs.bind(eqn, list(map(read, eqn.invars))), strict=True))
    return jax.tree.map(lambda atom: jnp.asarray(read(atom), atom.aval.dtype), results)

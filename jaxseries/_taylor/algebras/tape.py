"""Takes down what a function of streams must remember, and splits its trace into a loop's step.

A sum over earlier coefficients is not known while the function is traced. A *blank* stands for it.
Afterwards, the part of the trace that depends on blanks becomes the step of a `System`. The rest
only concerns constant terms, and is computed once.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend import core

from jaxseries._jax import jaxprs
from jaxseries._jax.batches import vary_alike, zeros_of
from jaxseries._jax.interpreter import Values
from jaxseries._jax.types import PyTree, Shaped
from jaxseries._online import recurrences
from jaxseries._online.system import StepResults
from jaxseries._taylor.algebra import Algebra
from jaxseries._taylor.values import NotAtHand, Terms, Value, first

# Gets some data, and coefficient k of the results for operands whose own is 0. It returns that of
# the operands.
Correction = Callable[[PyTree, list[Array]], list[Array]]
Result = TypeVar("Result")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Stream(Terms):
    """A series of which only two arrays are at hand: its constant term, and coefficient k."""

    @property
    def stored(self) -> int:
        return self.known if len(self.terms) > 1 else 1

    def stacked(self, length: int | None) -> Array:
        if min(self.stored, length or 2) > 1:
            raise NotAtHand
        return super().stacked(length)


class _Memory(NamedTuple):
    """A blank, and a function that gives what this step adds to it: a carry, or a pair."""

    blank: Array
    given: Callable[[], Sequence[Array]]
    times: recurrences.Times | None = None


class Decision(NamedTuple):
    """A choice that may depend on every coefficient of its operands."""

    question: Callable[..., PyTree]
    operands: Sequence[Value]


def _blank(like: Array, fill: int = 0) -> Array:
    """Returns the result of an equation of its own, which `program_of` can take out again."""
    return lax.optimization_barrier(jnp.full_like(like, fill, like.dtype))


class Tape(recurrences.Order):
    """Takes down what a step must remember.

    Attributes:
      k: the degree.
      known: the length of the streams.
      decisions: those that the rules have asked for.
      taken: the answer that each got.
    """

    def __init__(self, heads: Sequence[Array], known: int, answers: Sequence[PyTree] | None):
        super().__init__(2)
        self.k, self.known, self._answers = _blank(jnp.int32(0), 1), known, answers
        self._heads = heads
        self.memories: list[_Memory] = []
        self.decisions: list[Decision] = []
        self.taken: list[PyTree] = []

    def shorter(self) -> "Tape":
        return self

    def times_degree(self, x: Array, k: int, power: int = 1) -> Array:
        degree = self.k.astype(jnp.finfo(x.dtype).dtype)
        return x * (degree if power > 0 else 1 / degree)

    def inner_terms(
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
        return 2 * x[0] * x[1] + self.inner_terms(x, x, k)[0] if k else x[0] * x[0]

    def remember(
        self,
        like: Array,
        given: Callable[..., Sequence[Array]],
        times: recurrences.Times | None = None,
    ) -> Array:
        """Returns the last step's value, if `given` gives one array, or the sum of its pairs."""
        self.memories.append(_Memory(_blank(vary_alike(like, *self._heads)[0]), given, times))
        return self.memories[-1].blank

    def decide(self, whole: Algebra, question: Callable[..., Result], *xs: Value) -> Result:
        """Returns the answer from the last attempt, or that of the constant terms."""
        if self._answers is None:
            flat = [Terms((first(x), jnp.zeros_like(first(x))), 2) for x in xs]
            floats = map(jaxprs.is_inexact, map(first, xs))
            answer = question(
                whole, *(a if f else b for a, b, f in zip(flat, xs, floats, strict=True))
            )
        else:
            answer = self._answers[len(self.taken)]
        self.decisions.append(Decision(question, xs))
        self.taken.append(answer)
        return answer

    def adopt(
        self, program: "Program", stacked: int | None = None
    ) -> tuple[list[Array], list[Array], list[StepResults]]:
        """Returns the carry and sums for a step inside this one, and a list for its results."""
        if program.decisions:
            raise NotAtHand
        results: list[StepResults] = []
        lead = () if stacked is None else (stacked,)

        def blank(
            like: Shaped,
            given: Callable[..., Sequence[Array]],
            times: recurrences.Times | None = None,
        ) -> Array:
            return self.remember(jnp.zeros((*lead, *like.shape), like.dtype), given, times)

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
      decisions: in their operands, a stream holds only its constant term.
      taken: the answers that they got.
      streams: which results are more than a constant.
    """

    heads: list[Array]
    consts: list[Array]
    step: Callable[..., StepResults]
    carry: list[Shaped]
    sums: list[Shaped]
    times: list[recurrences.Times | None]
    decisions: list[Decision]
    taken: list[PyTree]
    streams: list[bool]

    def solving(self, correct: Correction, like: Sequence[Array]) -> Callable[..., StepResults]:
        """Returns a step that finds its own operands, in which the results are affine.

        Its constants are the program's, and the data for `correct`.
        """
        plain, types = self.step, [jax.typeof(x) for x in like]

        def step(consts: PyTree, *state: PyTree) -> StepResults:
            own, data = consts
            xs = correct(data, plain(own, *state, list(map(zeros_of, types))).out[0])
            new = plain(own, *state, xs)
            return new._replace(out=(xs, new.out[1]))

        return step


def program_of(
    f: Callable[[Tape, list[Value]], tuple[Sequence[Value], list[Array]]],
    heads: Sequence[Array],
    n: int,
    answers: Sequence[PyTree] | None,
) -> Program:
    """Traces f on streams. It gives its results, and coefficient k of each that is a float."""
    notes: dict[str, Any] = {}

    def trace() -> PyTree:
        tape = Tape(heads, n, answers)
        xs = [Stream((x, _blank(x)), n) for x in heads]
        ys, terms = f(tape, list(xs))
        given = [list(memory.given()) for memory in tape.memories]
        read = [d.operands for d in tape.decisions]
        watched = [x.terms[1] for xs in read for x in xs if isinstance(x, Terms)]
        read = [[Stream(x.terms[:1], n) if isinstance(x, Terms) else x for x in xs] for xs in read]
        notes.update(
            questions=[d.question for d in tape.decisions],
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

    def step(
        consts: Sequence[Array],
        k: Array,
        carry: Sequence[Array],
        sums: Sequence[Array],
        xs: Sequence[Array],
    ) -> StepResults:
        return _evaluate(moving, [*shared, *inputs], [*consts, k, *carry, *sums, *xs], results)

    carry, sums = ([shapes[0][2][i] for i in places] for places in (carried, summed))
    times, decisions = [notes["times"][i] for i in summed], map(Decision, notes["questions"], read)
    return Program(heads, consts, step, carry, sums, times, [*decisions], taken, notes["streams"])


def _variables(tree: PyTree) -> list[core.Var]:
    return [v for v in jax.tree.leaves(tree) if isinstance(v, core.Var)]


def _live(
    eqns: Sequence[core.JaxprEqn], results: PyTree, feeds: dict[core.Var, PyTree]
) -> tuple[list[core.JaxprEqn], set[core.Var]]:
    """Returns the equations and variables that results need. A blank needs what `feeds` it."""
    makers = {v: eqn for eqn in eqns for v in eqn.outvars}
    used, pending = set(), _variables(results)
    while pending:
        if (v := pending.pop()) not in used:
            used.add(v)
            pending += _variables([feeds.get(v), makers[v].invars if v in makers else None])
    return [eqn for eqn in eqns if not used.isdisjoint(eqn.outvars)], used


def _dependent(
    eqns: Sequence[core.JaxprEqn], inputs: Sequence[core.Var]
) -> tuple[list[core.JaxprEqn], set[core.Var]]:
    """Returns the equations and variables that depend on the inputs."""
    found, known = [], set(inputs)
    for eqn in eqns:
        if not known.isdisjoint(_variables(eqn.invars)) and known.isdisjoint(eqn.outvars):
            found.append(eqn)
            known.update(eqn.outvars)
    return found, known


def _evaluate(
    eqns: Sequence[core.JaxprEqn],
    inputs: Sequence[core.Var],
    given: Sequence[Array],
    results: PyTree,
) -> PyTree:
    """Runs some equations, and returns the values of a pytree of variables."""
    values = Values(inputs, given, constant=lambda value: value)
    for eqn in eqns:
        values.write(eqn, jaxprs.bind(eqn, values.read(eqn.invars)))
    return jax.tree.map(lambda atom: jnp.asarray(values.read([atom])[0], atom.aval.dtype), results)

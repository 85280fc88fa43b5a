"""Reads a jaxpr ahead of its expansion, to tell which precautions that will need.

A precaution costs time whether or not it turns out to be needed: more terms than were asked for, or
a second run that measures the rounding noise. So a program takes only those that its form calls
for. Nothing here knows the point of the expansion.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence

from jaxseries._jax import derivatives, jaxprs
from jaxseries._jax.jaxprs import OP_PREFIX
from jaxseries._jax.types import Jaxpr
from jaxseries._taylor.precautions import noise
from jaxseries._taylor.precautions.runs import Marks
from jaxseries._taylor.reading import kinds, outline, recognition
from jaxseries._taylor.reading.outline import JUMPS, KINKS, MOVES, Step
from jaxseries._taylor.reading.outlook import (
    FLATTEST,
    Outlook,
    Trait,
    amended,
    guessed,
    joined,
    of_power,
    of_product,
    of_quotient,
    of_sum,
)

# The kinds of step, by the names of primitives and of recognized functions.
_SUMS = {"add", "add_any", "cumsum", "reduce_sum", "scatter-add", "sub"}
_CONTRACTIONS = {"conv_general_dilated", "dot_general"}
_ROOTS = {"sqrt": 0.5, "rsqrt": -0.5, "cbrt": 1 / 3}
# What one of JAX's functions or a custom rule counts for, in products.
_FUNCTION = 4
# A loop's test mostly has a tolerance. So it needs this many terms, or those of the loop's start.
_TERMS_OF_A_TEST = 5


@dataclasses.dataclass
class Forecast:
    """What an expansion will need.

    Attributes:
      products: about how many products and recurrences it has.
      spare: how many more terms it needs, to make up for zeros that cancel.
      least: how many terms it needs at least, to tell the side of a jump.
      noisy: it needs an estimate of its rounding noise.
      unstable: a step magnifies its own rounding errors, and that estimate must allow for it.
      marks: what that estimate must keep track of, for the sake of its choices.
      approximation: one of JAX's functions whose body it holds, unrecognized.
      cancels: zeros may cancel in some step, or it needs whole series for another reason.
      removable: they are likely to, in one that depends on the unknown of a solver.
    """

    products: int = 0
    spare: int = 0
    least: int = 0
    noisy: bool = False
    unstable: bool = False
    marks: Marks = Marks.NONE
    approximation: recognition.KnownFunction | None = None
    cancels: bool = False
    removable: bool = False


def forecast(jaxpr: Jaxpr, operands: Sequence[Outlook], unknowns: int | None = None) -> Forecast:
    """Looks ahead, given the outlook for each operand, and for a solver its coupled unknowns."""
    recognition.check_itself()
    reader = _Reader(in_equation=unknowns is not None)
    results, found = joined(reader.results(jaxpr, operands)), reader.found
    found.spare = max(found.spare, results.lost)
    if unknowns and found.least and Trait.MIXED not in results.traits:
        # Each unknown of a chain at rest starts one degree later than the one that drives it.
        found.least = max(found.least, min(results.flatness + unknowns, FLATTEST) + 1)
    found.noisy |= Trait.NOISY in results.traits
    found.unstable = Trait.UNSTABLE in results.traits
    found.removable |= Trait.REMOVABLE in results.traits
    return found


class _Reader:
    """Follows the outlooks through a jaxpr, and notes in `found` what its steps need."""

    def __init__(self, in_equation: bool):
        self.found, self._in_equation, self._in_rule = Forecast(), in_equation, False
        self._in_library = False  # The code is JAX's or ours.

    def results(self, jaxpr: Jaxpr, operands: Sequence[Outlook]) -> list[Outlook]:
        """Returns the outlook for each result."""
        program = jaxprs.opened(jaxpr)
        outlooks = dict(zip(map(id, program.invars), operands, strict=True))
        for step in outline.steps(program, in_equation=self._in_equation and not self._in_library):
            xs = [outlooks.get(id(v), Outlook()) for v in step.invars]
            if any(step.live) and any(x.degree for x in xs):
                if step.name in JUMPS and not self._in_library:  # It picks among its formulas.
                    around = recognition.approximation_around(step.eqn)
                    self.found.approximation = self.found.approximation or around
                self.found.cancels |= step.cancels or bool(step.match)
                ys = self._control(step, xs) or [self._step(step, xs)] * len(step.live)
                for v, y in zip(step.eqn.outvars, ys, strict=True):
                    outlooks[id(v)] = y if jaxprs.is_inexact(v.aval) else Outlook()
        return [outlooks.get(id(v), Outlook()) for v in program.outvars]

    def _control(self, step: Step, xs: list[Outlook]) -> list[Outlook] | None:
        """Follows a call, a loop or a branch. For any other step, it returns None."""
        p = step.params
        if step.name in jaxprs.CALLS:
            return self._call(step, xs)
        if step.name == "cond":
            options = zip(*(self.results(branch, xs[1:]) for branch in p["branches"]), strict=True)
            return list(map(joined, options))
        if step.name == "scan":
            loop = jaxprs.Scan.of(step.eqn, xs)
            return self._loop(loop.body, loop.consts, loop.carry, loop.xs)
        if step.name == "while":
            repeated = jaxprs.While.of(step.eqn, xs)
            carry = self._loop(repeated.body, repeated.consts, repeated.start, [])
            least = max(self.found.least, _TERMS_OF_A_TEST, joined(xs).flatness + 1)
            self.results(repeated.test, [*repeated.test_consts, *carry])
            self.found.least = min(self.found.least, least)
            return carry
        return None

    def _loop(
        self, body: Jaxpr, consts: list[Outlook], carry: list[Outlook], inputs: list[Outlook]
    ) -> list[Outlook]:
        """Two passes show what the carry does to itself. Zeros are counted for one."""
        self.found.cancels = True  # Streams cannot always follow a loop from a kink.
        products, later = self.found.products, carry
        for _ in range(2):
            self.found.products = products
            before = later
            out = self.results(body, [*consts, *before, *inputs])
            later = [
                amended(joined([x, y]), degree=math.inf, lost=x.lost) if y.degree else x
                for x, y in zip(carry, out, strict=False)
            ]
        ends = [*map(joined, zip(later, out, strict=False)), *out[len(carry) :]]
        if any(y.flatness > x.flatness for x, y in zip(before, later, strict=True)):
            # Each further pass makes them flatter still.
            return [guessed(y, y.zeros, FLATTEST) if y.degree else y for y in ends]
        return ends

    def _call(self, step: Step, xs: list[Outlook]) -> list[Outlook]:
        name = step.params.get("name", "")
        if name.startswith(OP_PREFIX):
            # An inner expansion that measures its noise has some in the outer variable too.
            self.found.noisy |= name == OP_PREFIX + noise.CHECK
            self.found.products += 1
            return [kinds.after_a_singularity(name.removeprefix(OP_PREFIX), xs)] * len(step.live)
        in_library = self._in_library
        self._in_library |= recognition.is_trusted(step.eqn)
        ys = self.results(jaxprs.callee(step.eqn), xs)
        self._in_library = in_library
        if recognition.is_named(step.eqn, "custom_root"):
            return [joined([y, kinds.after_a_singularity("root", xs)]) for y in ys]
        if step.name != "custom_jvp_call" or self._in_rule or recognition.is_trusted(step.eqn):
            return ys
        # Its rule is what will be expanded.
        self._in_rule, moving = True, [i for i, x in enumerate(xs) if x.degree]
        rule = derivatives.derivative(step.eqn, moving)
        rate = joined(self.results(rule, [*xs, *(xs[i] for i in moving)]))
        self._in_rule = False
        return [joined([y, rate])._replace(degree=math.inf) for y in ys]

    def _choice(self, xs: list[Outlook], jumps: bool) -> None:
        """Notes what a choice between these values, or among the entries of one, needs."""
        x = joined(xs)
        gap = of_sum(xs) if len(xs) > 1 else x
        if Trait.MIXED in x.traits:
            gap = amended(x, drop=Trait.CANCELLED)
        # The operands themselves, or multiples of them, have no rounding to cancel.
        exact = x.degree == 1 and not amended(x, drop=Trait.STEEP).traits
        cancels = Trait.CANCELLED in gap.traits and not exact
        self.found.noisy |= cancels or Trait.SINGULAR in x.traits
        self.found.marks |= _pole(x) | (Marks.TIES if cancels else Marks.NONE)
        if jumps:
            self.found.spare = max(self.found.spare, gap.lost)
            self.found.removable |= Trait.REMOVABLE in x.traits
            self.found.least = max(self.found.least, gap.flatness + gap.lost + 1)

    def _step(self, step: Step, xs: list[Outlook]) -> Outlook:
        """Returns the outlook for the results of a step that is no control flow."""
        name, x = step.match.function.name if step.match else step.name, joined(xs)
        floats = jaxprs.is_inexact(step.eqn.outvars[0].aval)
        if (name in KINKS | JUMPS and not step.cancels) or (name in MOVES and not floats):
            among_entries = len(xs) == 1 and ("axes" in step.params or name in ("sort", "top_k"))
            xs = xs[:1] if step.invars[0] is step.invars[-1] else xs  # As in `isnan`.
            self._choice(xs * 2 if among_entries else xs, jumps=name not in KINKS)
            return Outlook() if name in ("ceil", "floor", "round", "sign") else x
        if name in MOVES:
            return x
        if name in _SUMS:
            return kinds.after_a_sum(step, xs)
        if name == "mul" or name in _CONTRACTIONS:
            self.found.products += min(v.degree for v in xs) > 1
            y = of_product(*xs) if name == "mul" else kinds.after_a_contraction(step, xs)
            return amended(y, kinds.steepness(step, xs))
        if name == "polynomial":
            self.found.products += len(xs) - 2
            return functools.reduce(lambda y, c: of_sum([of_product(y, xs[0]), c]), xs[:0:-1])
        if name == "div":
            self.found.products += bool(xs[1].degree)
            return amended(of_quotient(xs[0], xs[1], step), kinds.steepness(step, xs))
        self.found.products += _FUNCTION if step.match else 1
        p = _ROOTS.get(name, outline.exponent(step.eqn))
        if p is not None or (name == "pow" and not xs[1].degree):
            return of_power(xs[0], None if p is None or p.imag else p.real, step)
        self.found.marks |= _pole(x)
        return kinds.after_a_function(name, step, xs)


def _pole(x: Outlook) -> Marks:
    return Marks.POLES if Trait.SINGULAR in x.traits else Marks.NONE

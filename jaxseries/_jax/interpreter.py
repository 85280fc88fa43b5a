"""The one walk over a jaxpr, with its calls, loops and branches.

A subclass of `Interpreter` runs a traced program on another kind of value, such as series or wide
numbers. It says what each primitive does to such values. Control flow is rebuilt here, around new
traces of its bodies.

JAX demands that a loop's carry keeps its pytree structure, and that all branches give the same. A
value may have several *forms*, as a number may be plain or wide. So before a loop or a branch, a
subclass is asked for a function that gives the values one form.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Generic, Self, TypeVar, cast

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend import core
from jax.extend.core import JaxprEqn

from jaxseries._jax import jaxprs
from jaxseries._jax.batches import anywhere
from jaxseries._jax.scan import scan
from jaxseries._jax.types import Atom, Jaxpr, PyTree

V = TypeVar("V")
State = TypeVar("State")
# Gives each of some values the form that was agreed on for it.
Conform = Callable[[Sequence[V]], list[V]]


class Values(Generic[V]):
    """The values of a jaxpr's variables, so far."""

    def __init__(self, variables: Sequence[Atom], values: Sequence[V], constant: Callable[..., V]):
        self._values, self._constant = dict(zip(variables, values, strict=True)), constant

    def read(self, atoms: Sequence[Atom]) -> list[V]:
        """Returns the values of some operands."""
        return [
            self._constant(atom.val) if isinstance(atom, core.Literal) else self._values[atom]
            for atom in atoms
        ]

    def write(self, eqn: JaxprEqn, results: Sequence[V]) -> None:
        """Notes the results of an equation."""
        self._values.update(zip(eqn.outvars, results, strict=True))

    @classmethod
    def at_the_start(
        cls, jaxpr: Jaxpr, operands: Sequence[V], constant: Callable[..., V]
    ) -> tuple[core.Jaxpr, "Values[V]"]:
        """Returns the open jaxpr, and the values of its constants and its operands."""
        program, consts = jaxprs.opened(jaxpr), jaxprs.parts(jaxpr)[1]
        variables = *program.constvars, *program.invars
        return program, cls(variables, [*map(constant, consts), *operands], constant)


def interpret(
    jaxpr: Jaxpr,
    operands: Sequence[V],
    apply: Callable[[JaxprEqn, list[V]], Sequence[V]],
    constant: Callable[..., V] = lambda value: value,
) -> list[V]:
    """Runs a jaxpr with `apply` in place of each equation, and `constant` on each constant."""
    program, values = Values.at_the_start(jaxpr, operands, constant)
    for eqn in program.eqns:
        values.write(eqn, apply(eqn, values.read(eqn.invars)))
    return values.read(program.outvars)


class Interpreter(Generic[V]):
    """Runs jaxprs on values of the type V. Without a subclass, those are arrays."""

    def run(self, jaxpr: Jaxpr, *operands: V) -> list[V]:
        """Returns the results of a jaxpr."""
        return interpret(jaxpr, operands, self.equation, self.constant)

    def equation(self, eqn: JaxprEqn, operands: list[V]) -> Sequence[V]:
        """Returns the results of one equation."""
        name = eqn.primitive.name
        if name in jaxprs.CALLS:
            return self.call(eqn, operands)
        control_flow = {"scan": self.scan, "while": self.while_loop, "cond": self.cond}
        return control_flow.get(name, self.primitive)(eqn, operands)

    # What a subclass says of its values.

    def constant(self, value: Array) -> V:
        """Returns the value of a constant of the program."""
        return cast(V, value)

    def primitive(self, eqn: JaxprEqn, operands: list[V]) -> Sequence[V]:
        """Applies a primitive that is neither a call nor control flow."""
        return cast(list[V], jaxprs.bind(eqn, operands))

    def form_of_carry(
        self, operands: Sequence[V], start: Sequence[V], advance: Conform[V]
    ) -> Conform[V]:
        """Chooses forms that a loop with these operands can carry. `advance` takes one step."""
        return list

    def form_of_branches(
        self, operands: Sequence[V], branches: Sequence[Callable[..., list[V]]]
    ) -> Conform[V]:
        """Chooses forms that hold the results of each branch."""
        return list

    def scanned_state(self, eqn: JaxprEqn) -> PyTree:
        """Returns any arrays of the interpreter's own, of which each step of a scan gets a row."""
        return None

    def with_state(self, row: PyTree) -> Self:
        """Returns the interpreter for the step that gets this row of the `scanned_state`."""
        return self

    # Control flow.

    def call(self, eqn: JaxprEqn, operands: list[V]) -> Sequence[V]:
        """Runs the body of a `jit`, a checkpoint or a function with a custom derivative."""
        return self.run(jaxprs.callee(eqn), *operands)

    def scan(self, eqn: JaxprEqn, operands: list[V]) -> Sequence[V]:
        """Runs a `lax.scan`."""
        loop, state = jaxprs.Scan.of(eqn, operands), self.scanned_state(eqn)
        count = len(loop.carry)

        def body(carry: Sequence[V], row: tuple[list[V], PyTree]) -> list[V]:
            return self.with_state(row[1]).run(loop.body, *loop.consts, *carry, *row[0])

        def any_step(carry: Sequence[V]) -> list[V]:
            row = jax.tree.map(lambda x: jnp.zeros_like(x, shape=x.shape[1:]), (loop.xs, state))
            return body(carry, row)[:count]

        conform = self.form_of_carry(operands, loop.carry, any_step)

        def step(carry: list[V], row: tuple[list[V], PyTree]) -> tuple[list[V], list[V]]:
            out = body(carry, row)
            return conform(out[:count]), out[count:]

        carry, ys = scan(step, conform(loop.carry), (loop.xs, state), **loop.options)
        return [*carry, *ys]

    def while_loop(self, eqn: JaxprEqn, operands: list[V]) -> Sequence[V]:
        """Runs a `lax.while_loop`."""
        loop = jaxprs.While.of(eqn, operands)
        start, advance = self.steps_of(loop)

        def going(carry: list[V]) -> Array:
            return cast(Array, self.run(loop.test, *loop.test_consts, *carry)[0])

        return repeat(going, advance, start)

    def steps_of(self, loop: jaxprs.While[V]) -> tuple[list[V], Conform[V]]:
        """Returns the first carry of a loop, and the function that takes a carry to the next."""

        def body(carry: Sequence[V]) -> list[V]:
            return self.run(loop.body, *loop.consts, *carry)

        operands = *loop.test_consts, *loop.consts, *loop.start
        conform = self.form_of_carry(operands, loop.start, body)
        return conform(loop.start), lambda carry: conform(body(carry))

    def cond(self, eqn: JaxprEqn, operands: list[V]) -> Sequence[V]:
        """Runs a `lax.cond`, a `lax.switch`, or a choice by platform."""
        index, *xs = operands
        bodies = [functools.partial(self.run, branch) for branch in eqn.params["branches"]]
        conform = self.form_of_branches(xs, bodies)
        branches = [lambda *xs, body=body: conform(body(*xs)) for body in bodies]
        platforms = eqn.params.get("branches_platforms")
        if not platforms:
            return lax.switch(cast(Array, index), branches, *xs)
        pairs = zip(platforms, branches, strict=True)
        named = {name: branch for names, branch in pairs for name in names or ["default"]}
        return lax.platform_dependent(*xs, **named)


def repeat(
    going: Callable[[State], Array], advance: Callable[[State], State], start: State
) -> State:
    """Is `lax.while_loop`, for a test that `vmap` may have given one flag for each row.

    The rows are the first axes of each array. Those that have finished keep their values.
    """

    def step(state: State) -> State:
        new, rows = advance(state), going(state)
        return jax.tree.map(lambda a, b: jnp.where(on_entries(rows, a), a, b), new, state)

    return lax.while_loop(lambda state: anywhere(jnp.asarray(going(state))), step, start)


def on_entries(rows: Array, x: Array) -> Array:
    """Gives flags for the rows of x, which are its first axes, as many axes as x has."""
    return lax.expand_dims(rows, range(jnp.ndim(rows), jnp.ndim(x)))

"""A recurrence over the degree, differentiable in every mode by the implicit function theorem.

Together, the results V of all its steps solve one equation: V is what the steps give when their
carry and their sums are formed from V. A tangent solves the linearized equation, which is a
recurrence of the same kind. So is its transpose, with the degrees reversed. Neither is itself
differentiated, so a derivative needs O(n) memory, and is quasi-linear where the value is.
"""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.interpreters import ad

from jaxseries._jax.batches import vary_alike
from jaxseries._jax.casts import with_casts
from jaxseries._jax.jaxprs import with_operands
from jaxseries._jax.linear_solve import linear_zero, tied
from jaxseries._jax.tangents import Tangent, moving
from jaxseries._jax.types import PyTree, Shaped
from jaxseries._kernels import primitives
from jaxseries._numbers.arrays import fit, reverse, select, window
from jaxseries._online import bilinear, primitive
from jaxseries._online.sums import Times
from jaxseries._online.system import StepResults, System, take_step


def run_system(
    step: Callable[..., StepResults],
    consts: PyTree,
    carry: Sequence[PyTree],
    sums: Sequence[PyTree],
    times: Sequence[Times | None],
    count: int,
) -> PyTree:
    """Returns the outputs of the steps from k = 1, on a new last axis.

    Args:
      step: gets the consts, k, the carry and the sums. It closes over no traced value.
      consts: a pytree of arrays.
      carry: the types of the carry, which starts at 0.
      sums: the types of the sums.
      times: each product's bilinear function, or None if it is elementwise.
      count: how many steps to take.
    """
    likes = consts, jax.ShapeDtypeStruct((), np.int32), list(carry), list(sums)

    def varying_alike(
        consts: PyTree, k: Array, carry: Sequence[PyTree], sums: Sequence[PyTree]
    ) -> StepResults:
        """Inside `shard_map`, every result varies as the consts do."""
        new, structure = jax.tree.flatten(step(consts, k, carry, sums))
        given = jax.tree.leaves((consts, carry, sums))
        return jax.tree.unflatten(structure, vary_alike(*new, *given)[: len(new)])

    jaxpr, results = jax.make_jaxpr(varying_alike, return_shape=True)(*likes)
    products = [
        t and jax.make_jaxpr(t)(*pair) for t, pair in zip(times, results.pairs, strict=True)
    ]
    (outs, structure), leaves = jax.tree.flatten(results.out), jax.tree.leaves(consts)
    system = System(jaxpr, results._replace(out=outs), list(sums), products, count)
    outs = primitive.steps_p.bind(*leaves, system=system, mapped=(False,) * len(leaves), rank=0)
    return jax.tree.unflatten(structure, outs)


def _of_step(tree: PyTree, k: Array) -> PyTree:
    options = {"axis": -1, "keepdims": False, "allow_negative_indices": False}
    return jax.tree.map(lambda v: lax.dynamic_index_in_dim(v, k - 1, **options), tree)


def _plus(a: PyTree, b: PyTree) -> PyTree:
    return jax.tree.map(lax.add, a, b)


def _transposed(times: Times, like: Shaped, side: int) -> Times:
    """Returns the function of a cotangent and the other operand that gives this side's."""

    def pull(ct: Array, other: Array) -> Array:
        f = with_operands(times, [other, other], [side])
        return jax.linear_transpose(f, like)(ct)[0]

    return pull


class _Linearized:
    """The equation of a tangent. `saved` is the consts, what each step got, and the pairs."""

    def __init__(self, system: System, saved: PyTree):
        self._system, self._saved = system, saved
        self._times = list(map(system.product, range(len(system.sums))))
        self._sums = [v for v in system.sums for _ in range(2)]

    def matvec(self, v: StepResults) -> StepResults:
        """Returns what the step must add to give this tangent."""
        system, (consts, given, pairs) = self._system, self._saved
        n = system.steps

        def total(times: Times | None, a: Array, b: Array) -> Array:
            y = bilinear.convolve(times, a, b, n) if times else primitives.product(a, b, n, "auto")
            return window(y, -1, n)

        sums = [
            total(times, da, b) + total(times, a, db)
            for times, (a, b), (da, db) in zip(self._times, pairs, v.pairs, strict=True)
        ]
        carry = [window(x, -1, n) for x in v.carry]
        moved = jax.jvp(functools.partial(_all_steps, system, consts), given, (carry, sums))[1]
        return tied(jax.tree.map(lax.sub, v, moved), linear_zero(v) * linear_zero(self._saved))

    def solve(self, _: object, rhs: StepResults) -> StepResults:
        """Inverts `matvec`."""
        system = self._system

        def step(
            data: PyTree, k: Array, carry: Sequence[PyTree], sums: Sequence[PyTree]
        ) -> StepResults:
            (consts, given, pairs), rhs = data
            f = functools.partial(take_step, system, consts, k)
            moved = jax.jvp(f, _of_step(given, k), (carry, _plus(sums[::2], sums[1::2])))[1]
            v = _plus(moved, _of_step(rhs, k))
            both = zip(_of_step(pairs, k), v.pairs, strict=True)
            return StepResults(v.carry, [p for (a, b), (x, y) in both for p in ((x, b), (a, y))], v)

        times = [t for t in self._times for _ in range(2)]
        return run_system(
            step, (self._saved, rhs), system.results.carry, self._sums, times, system.steps
        )

    def solve_transposed(self, _: object, rhs: StepResults) -> StepResults:
        """Inverts the transpose of `matvec`, from the highest degree down."""
        system = self._system

        def step(
            data: PyTree, i: Array, carry: Sequence[PyTree], sums: Sequence[PyTree]
        ) -> StepResults:
            ((consts, given, pairs), rhs), k = data, system.steps + 1 - i
            own, later = _of_step(rhs, k), list(zip(sums[::2], sums[1::2], strict=True))
            v = StepResults(_plus(own.carry, carry), _plus(own.pairs, later), own.out)
            pull = jax.vjp(functools.partial(take_step, system, consts, k), *_of_step(given, k))[1]
            carry, cts = pull(v)
            both = zip(cts, _of_step(pairs, i), strict=True)
            return StepResults(carry, [p for ct, (a, b) in both for p in ((ct, b), (ct, a))], v)

        sums = [like for pair in system.results.pairs for like in pair]
        times = [
            t and _transposed(t, pair[side], side)
            for t, pair in zip(self._times, system.results.pairs, strict=True)
            for side in (0, 1)
        ]
        out = run_system(step, (self._saved, rhs), system.results.carry, sums, times, system.steps)
        return jax.tree.map(reverse, out)


def _all_steps(
    system: System, consts: PyTree, carry: Sequence[PyTree], sums: Sequence[PyTree]
) -> StepResults:
    """Takes every step at once, given what each gets."""
    k = jnp.arange(1, system.steps + 1, dtype=np.int32)
    step = functools.partial(take_step, system, consts)
    return jax.vmap(step, (0, -1, -1), -1)(k, carry, sums)


def _overflowed(tree: PyTree) -> Array:
    """Marks the steps from the first where an entry that began well is not finite."""
    lost = (
        jnp.isfinite(fit(v, 3)).all(-1, keepdims=True) & ~jnp.isfinite(v)
        for v in jax.tree.leaves(tree)
    )
    found = functools.reduce(jnp.logical_or, (v.any(range(v.ndim - 1)) for v in lost))
    return lax.cummax(found.astype(np.int32)) > 0


def _spoilt(tangent: Array, where: Array) -> Array:
    """Puts NaN in these steps, by a product in whose transpose a zero cancels it."""
    return primitives.entrywise(tangent, select(where, np.nan, 1).astype(tangent.dtype))


@jax.numpy_rank_promotion("allow")
def _value_and_tangent(system: System, live: Sequence[int], *args: Array) -> PyTree:
    consts, tangents = list(args[: -len(live)]), args[-len(live) :]

    def keeping(
        consts: PyTree, k: Array, carry: Sequence[PyTree], sums: Sequence[PyTree]
    ) -> StepResults:
        """Is the step, with all that it got and gave among its outputs."""
        new = take_step(system, consts, k, carry, sums)
        return new._replace(out=((carry, sums), new.pairs, new.out))

    times = list(map(system.product, range(len(system.sums))))
    given, pairs, out = run_system(
        keeping, consts, system.results.carry, system.sums, times, system.steps
    )
    # An overflow must not reach the derivatives of the coefficients before it.
    lost = _overflowed((given, pairs, out))
    given, pairs = jax.tree.map(lambda v: select(lost, 0, v), (given, pairs))
    of_consts = with_operands(lambda *consts: _all_steps(system, consts, *given), consts, live)
    rhs = jax.jvp(of_consts, tuple(consts[i] for i in live), tangents)[1]
    equation = _Linearized(system, (consts, given, pairs))
    solve: Callable[..., StepResults] = functools.partial(
        lax.custom_linear_solve, equation.matvec, tied(rhs, linear_zero(tangents)), equation.solve
    )
    try:
        moved = solve(equation.solve_transposed)
    except ValueError as error:
        if "Reverse-mode" not in str(error):
            raise
        moved = solve()  # The step has a while_loop, and so forward mode only.
    return out, [_spoilt(t, lost) for t in tied(moved.out, linear_zero(moved))]


@with_casts
def _jvp(
    xs: Sequence[Array], ts: Sequence[Tangent], *, system: System, mapped: Sequence[bool], rank: int
) -> PyTree:
    live = moving(ts)
    push = functools.partial(_value_and_tangent, system, live)
    batched = primitive.over_batch(push, [*mapped, *(mapped[i] for i in live)], rank)
    return batched(*xs, *(ts[i] for i in live))


ad.primitive_jvps[primitive.steps_p] = _jvp

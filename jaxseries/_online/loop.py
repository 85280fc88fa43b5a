"""The loop that takes the step of a `System` for every degree."""

import functools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._jax.hints import in_its_own_kernel
from jaxseries._jax.types import PyTree, Shape
from jaxseries._kernels.loops import loop
from jaxseries._kernels.plan.settings import Plan
from jaxseries._kernels.rows import has_rows
from jaxseries._kernels.slices import Index, put, take
from jaxseries._numbers.lengths import next_power_of_two, round_up
from jaxseries._online.packing import Packed, Packing
from jaxseries._online.sums import Gathered, OnlineSums, Past, Relaxed, Retraced, Scattered
from jaxseries._online.system import StepResults, System

# From so many sums on, they are vectorized side by side, and not over the degree.
_MANY = 8
# Up to so many steps, a loop with no plan has no blocks.
_WITHOUT_BLOCKS = 512
# Gets k, the carry and the sums.
Step = Callable[[Array, list[Array], list[Array]], StepResults]


def block_sizes(system: System, plan: Plan | None) -> list[int]:
    """Returns the block of each level of the elementwise sums, smallest first."""
    if None not in system.times:
        return []
    if plan is None:
        # A whole product for each block then costs about as much as the direct terms.
        return (
            [next_power_of_two(4 * math.sqrt(system.steps))]
            if system.steps > _WITHOUT_BLOCKS
            else []
        )
    sizes = [plan.online.min_block] if system.steps > plan.online.max_direct_terms else []
    # The largest level has 32 blocks or more, so that few series in range are steep within one.
    while sizes and system.steps > 32 * plan.online.level_ratio * sizes[-1]:
        sizes.append(plan.online.level_ratio * sizes[-1])
    return sizes


class _State(NamedTuple):
    """The loop between two steps.

    Attributes:
      carry: of the last step.
      totals: the sums for the next step, for each group of products.
      memories: what the `OnlineSums` of each group keep.
      history: for each degree, the products' first operands, their second ones, and the outputs.
    """

    carry: Packed
    totals: list[Array]
    memories: list[PyTree]
    history: Packed


class DegreeLoop:
    """The loop over k, for one row of a batch or for `lanes` of them on a last axis.

    With no plan, it uses only primitives that an interpreter can run on its own numbers.

    Attributes:
      gathers: its sums are `Gathered`. A run may then start from the last one's history.
    """

    def __init__(self, system: System, lanes: Shape, plan: Plan | None):
        self._system, self._lanes, self._blocks = system, lanes, block_sizes(system, plan)
        self._length = round_up(system.steps, max([1, *self._blocks]))
        # The elementwise products of one dtype make one group, which one kernel serves.
        groups: dict[Hashable, list[int]] = {}
        for i, (times, like) in enumerate(zip(system.times, system.sums, strict=True)):
            groups.setdefault((i,) if times else like.dtype, []).append(i)
        self._groups, self._order = list(groups.values()), [i for g in groups.values() for i in g]
        self._history = Packing(self._recorded(system.results), lanes)
        self._carry = Packing(system.results.carry, lanes)
        self.gathers, self._margin, self._always = False, 0, None
        if plan and plan.device.cheap_loops:
            sums = (*lanes, max(sum(v.size for v in system.sums), 1))
            self.gathers = bool(not self._blocks and has_rows(sums, _MANY))
            self._margin = plan.online.terms_per_step
            if not self.gathers and self._length > plan.short.max_stepwise:
                self._always = lax.optimization_barrier(jnp.asarray(True))
        self._sums = [self._sums_for(group, plan) for group in self._groups]

    def _recorded(self, results: StepResults) -> list[PyTree]:
        """Returns those results of a step that go into the history, in its order."""
        return [*(results.pairs[i][side] for side in (0, 1) for i in self._order), *results.out]

    def _sums_for(self, group: list[int], plan: Plan | None) -> OnlineSums:
        times, likes = self._system.product(group[0]), [self._system.sums[i] for i in group]
        shape = likes[0].shape if len(group) == 1 else [sum(v.size for v in likes)]
        like = jax.ShapeDtypeStruct((*shape, *self._lanes), likes[0].dtype)
        if self._blocks and not times and plan:
            return Relaxed(like, self._length, self._blocks, plan)
        if self._blocks and not times:
            return Retraced(lax.mul, like, self._length, *self._blocks)
        times = jax.vmap(times, -1, -1) if times and self._lanes else times or lax.mul
        if self.gathers:
            return Gathered(times, like, self._length, self._margin)
        return Scattered(times, like, self._length, self._length)

    def empty_history(self) -> Packed:
        """Returns the history before any step. Gathered sums have the degree on its first axis."""
        if self.gathers:
            return self._history.zeros(before=[self._length + 2 * self._margin])
        return self._history.zeros(after=[self._length])

    def _window(self, history: Packed, start: Index, length: int) -> Packed:
        """Returns a range of degrees, on a last axis."""
        if not self.gathers:
            return {name: take(v, start, length) for name, v in history.items()}
        start += self._margin
        return {name: jnp.moveaxis(take(v, start, length, 0), 0, -1) for name, v in history.items()}

    def _for_each_group(self, state: _State) -> Iterator[tuple[OnlineSums, PyTree, Past]]:
        def past(group: list[int], side: int, start: Index, length: int) -> Array:
            places = [side * len(self._order) + self._order.index(i) for i in group]
            return self._history.part(self._window(state.history, start, length), places)

        for sums, memory, group in zip(self._sums, state.memories, self._groups, strict=True):
            yield sums, memory, functools.partial(past, group)

    def _separate_sums(self, totals: Sequence[Array]) -> list[Array]:
        """Splits the total of each group into those of its products."""
        sums, likes = {}, self._system.sums
        for group, total in zip(self._groups, totals, strict=True):
            parts = lax.split(total, [likes[i].size for i in group]) if group[1:] else [total]
            for i, part in zip(group, parts, strict=True):
                sums[i] = jnp.reshape(part, (*likes[i].shape, *self._lanes))
        return [sums[i] for i in range(len(likes))]

    def _advance(self, step: Step, index: Array, state: _State) -> _State:
        """Takes the step for k = index + 1."""

        def results() -> tuple[Packed, PyTree]:
            k = (index + 1).astype(np.int32)
            new = step(k, self._carry.unpacked(state.carry), self._separate_sums(state.totals))
            column = self._recorded(new)
            return self._carry.packed(new.carry), column if self.gathers else self._history.packed(
                column
            )

        carry, column = (
            results() if self._always is None else in_its_own_kernel(results, self._always)
        )
        if self.gathers:
            history = self._history.updated(state.history, column, index + self._margin)
        else:
            history = {
                name: put(state.history[name], v[..., None], index) for name, v in column.items()
            }
        # The history is read only after it is written. Otherwise XLA would copy it.
        groups = self._for_each_group(state._replace(history=history))
        advanced = [sums.advance(memory, past, index) for sums, memory, past in groups]
        return _State(carry, [v[1] for v in advanced], [v[0] for v in advanced], history)

    def run(
        self, step: Step, history: Packed, repeat: Callable[..., _State] = loop
    ) -> tuple[Packed, list[Array]]:
        """Returns the last history, and the outputs, whose last axes are the lanes and k.

        `repeat` stands for `lax.fori_loop`.
        """

        def sweep(level: int, first: Index, length: int, state: _State) -> _State:
            if level < 0:
                return repeat(
                    0, length, lambda i, v: self._advance(step, jnp.add(first, i), v), state
                )
            size = self._blocks[level]

            def block(i: Index, state: _State) -> _State:
                start, groups = first + i * size, self._for_each_group(state)
                number = lax.div(start, size)
                memories = [
                    sums.prepare(memory, past, level, number) for sums, memory, past in groups
                ]
                return sweep(level - 1, start, size, state._replace(memories=memories))

            return repeat(0, length // size, block, state)

        totals = [jnp.zeros(sums.like.shape, sums.like.dtype) for sums in self._sums]
        state = _State(self._carry.zeros(), totals, [sums.empty for sums in self._sums], history)
        history = sweep(len(self._blocks) - 1, 0, self._length, state).history
        outputs = self._window(history, 0, self._system.steps)
        return history, self._history.unpacked(outputs, 2 * len(self._order))

"""Runs a recurrence whose one step stands for every degree.

Step k gets what the last step carried, and the sums `a[1] b[k - 1] + ... + a[k - 1] b[1]` of
products whose operands the earlier steps gave.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import jaxpr_as_fun

from jaxseries._kernels import relaxed
from jaxseries._kernels.loops import apart, at_least, loop, put, take
from jaxseries._kernels.plan import Plan, power_of_two
from jaxseries._numbers.arrays import round_up

# From so many sums on, they are vectorized side by side, and not over the degree.
_MANY = 8
# Up to so many steps, a loop with no plan has no tiles.
_UNTILED = 512


class Results(NamedTuple):
    """What a step gives: its carry, coefficient k of each product's operands, and the outputs."""

    carry: Sequence[Any]
    pairs: Sequence[tuple[Any, Any]]
    out: Any


@dataclasses.dataclass(frozen=True, eq=False)
class System:
    """A traced step.

    Attributes:
      jaxpr: gets the consts, k, the carry and the sums.
      results: the types of what it gives. The outputs are a list.
      sums: the types of the sums.
      times: each product's bilinear function as a jaxpr, or None if it is elementwise.
      steps: k runs from 1 to this.
    """

    jaxpr: Any
    results: Results
    sums: Sequence[Any]
    times: Sequence[Any]
    steps: int

    def product(self, i: int) -> relaxed.Times | None:
        """Returns the function of a product that is not elementwise."""
        return self.times[i] and (lambda a, b: jaxpr_as_fun(self.times[i])(a, b)[0])

    def tiles(self, plan: Plan | None) -> list[int]:
        """Returns the sizes of the blocks in which the elementwise sums are prepared."""
        if None not in self.times:
            return []
        if plan:
            return plan.relaxed_levels(self.steps)
        # A whole product for each tile then costs about as much as the direct terms.
        return [power_of_two(4 * math.sqrt(self.steps))] if self.steps > _UNTILED else []


class _Rows:
    """Packs arrays as the rows of one array for each dtype, so that one kernel moves them all."""

    def __init__(self, likes: Sequence[Any], lanes: tuple[int, ...]):
        self._likes, self._lanes = likes, lanes
        self._starts = [
            sum(v.size for v in likes[:i] if v.dtype == like.dtype) for i, like in enumerate(likes)
        ]
        self._sizes = {v.dtype.name: i + v.size for i, v in zip(self._starts, likes, strict=True)}

    def zeros(self, before: Sequence[int] = (), after: Sequence[int] = ()) -> dict[str, Array]:
        """Returns packed zeros, with more axes."""
        shapes = {name: (*before, size, *self._lanes, *after) for name, size in self._sizes.items()}
        return {name: jnp.zeros(shape, name) for name, shape in shapes.items()}

    def packed(self, xs: Sequence[Array]) -> dict[str, Array]:
        """Packs arrays that end in the lanes."""
        rows = [x.reshape(v.size, *self._lanes) for x, v in zip(xs, self._likes, strict=True)]
        return {
            name: jnp.concatenate([x for x in rows if x.dtype.name == name]) for name in self._sizes
        }

    def written(self, table: dict[str, Array], xs: Sequence[Array], at: Array) -> dict[str, Array]:
        """Writes arrays at one index of a first axis. For long rows, packing would be a copy."""
        table = dict(table)
        for x, like, start in zip(xs, self._likes, self._starts, strict=True):
            rows, where = x.reshape(1, like.size, *self._lanes), [start, *(0 for _ in self._lanes)]
            corner = [at, *(jnp.asarray(i, at.dtype) for i in where)]
            table[x.dtype.name] = lax.dynamic_update_slice(
                table[x.dtype.name], rows, corner, allow_negative_indices=False
            )
        return table

    def part(self, rows: dict[str, Array], places: Sequence[int]) -> Array:
        """Returns one array in its shape, or the rows of several that were given side by side."""
        first, last = self._likes[places[0]], self._likes[places[-1]]
        start, end = self._starts[places[0]], self._starts[places[-1]] + last.size
        x = lax.slice_in_dim(rows[first.dtype.name], start, end)
        return x.reshape((*first.shape, *x.shape[1:])) if len(places) == 1 else x

    def unpacked(self, rows: dict[str, Array], start: int = 0) -> list[Array]:
        """Undoes `packed`, from one array on."""
        return [self.part(rows, [i]) for i in range(start, len(self._likes))]


class Loop:
    """The loop over k, for one row of a batch or for `lanes` of them on a last axis.

    Its history holds the first operands of the products, their second ones, and the outputs. With
    no plan, it uses only what an interpreter can run on its own numbers.

    Attributes:
      gathers: its sums are `Gathered`. A run may then start from the last one's history.
    """

    def __init__(self, system: System, lanes: tuple[int, ...], plan: Plan | None):
        self._system, self._lanes, self._tiles = system, lanes, system.tiles(plan)
        self._length = round_up(system.steps, max([1, *self._tiles]))
        # The elementwise products of one dtype make one group, which one kernel serves.
        groups: dict[Any, list[int]] = {}
        for i, (times, like) in enumerate(zip(system.times, system.sums, strict=True)):
            groups.setdefault((i,) if times else like.dtype, []).append(i)
        self._groups, self._order = list(groups.values()), [i for g in groups.values() for i in g]
        self._rows = _Rows(self._columns(system.results), lanes)
        self._carry = _Rows(system.results.carry, lanes)
        cheap, rows = plan and plan.cheap_loops, (*lanes, max(sum(v.size for v in system.sums), 1))
        self.gathers = bool(cheap and not self._tiles and at_least(rows, _MANY))
        self._margin = plan.gathered[0] if plan else 0
        long = plan and cheap and not self.gathers and self._length > plan.stepwise[0]
        self._always = lax.optimization_barrier(np.True_) if long else None
        self._summers = [self._summer(group, plan) for group in self._groups]

    def _columns(self, results: Results) -> list[Any]:
        return [*(results.pairs[i][side] for side in (0, 1) for i in self._order), *results.out]

    def _summer(self, group: list[int], plan: Plan | None) -> Any:
        times, likes = self._system.product(group[0]), [self._system.sums[i] for i in group]
        shape = likes[0].shape if len(group) == 1 else [sum(v.size for v in likes)]
        like = jax.ShapeDtypeStruct((*shape, *self._lanes), likes[0].dtype)
        if self._tiles and not times and plan:
            return relaxed.Relaxed(like, self._length, self._tiles, plan)
        if self._tiles and not times:
            return relaxed.Retraced(lax.mul, like, self._length, *self._tiles)
        times = jax.vmap(times, -1, -1) if times and self._lanes else times or lax.mul
        if self.gathers:
            return relaxed.Gathered(times, like, self._length, self._margin)
        return relaxed.Scattered(times, like, self._length, self._length)

    def _window(self, history: Any, start: Any, length: int) -> Any:
        if not self.gathers:
            return {name: take(v, start, length) for name, v in history.items()}
        start += self._margin
        return {name: jnp.moveaxis(take(v, start, length, 0), 0, -1) for name, v in history.items()}

    def _each(self, method: str, memories: Any, history: Any, *args: Any) -> list[Any]:
        def past(group: list[int], side: int, start: Any, length: int) -> Array:
            places = [side * len(self._order) + self._order.index(i) for i in group]
            return self._rows.part(self._window(history, start, length), places)

        return [
            getattr(summer, method)(memory, functools.partial(past, group), *args)
            for summer, memory, group in zip(self._summers, memories, self._groups, strict=True)
        ]

    def _advance(self, step: Callable[..., Results], m: Array, state: Any) -> Any:
        (carry, totals, memories, history), likes = state, self._system.sums

        def packed() -> Any:
            sums: dict[int, Array] = {}
            for group, total in zip(self._groups, totals, strict=True):
                parts = lax.split(total, [likes[i].size for i in group]) if group[1:] else [total]
                shapes = ((*likes[i].shape, *self._lanes) for i in group)
                sums |= dict(zip(group, map(jnp.reshape, parts, shapes), strict=True))
            given = self._carry.unpacked(carry), [sums[i] for i in range(len(likes))]
            new = step((m + 1).astype(np.int32), *given)
            column: Any = self._columns(new)
            column = column if self.gathers else self._rows.packed(column)
            return self._carry.packed(new.carry), column

        carry, column = packed() if self._always is None else apart(packed, self._always)
        if self.gathers:
            history = self._rows.written(history, column, m + self._margin)
        else:
            history = {name: put(history[name], v[..., None], m) for name, v in column.items()}
        # The history is read only after it is written. Otherwise XLA would copy it.
        moved = self._each("advance", memories, history, m)
        return carry, [v[1] for v in moved], [v[0] for v in moved], history

    def blank(self) -> Any:
        """Returns an empty history. Gathered sums have the degree on its first axis."""
        if self.gathers:
            return self._rows.zeros(before=[self._length + 2 * self._margin])
        return self._rows.zeros(after=[self._length])

    def run(self, step: Callable[..., Results], history: Any, repeat: Any = loop) -> Any:
        """Returns the last history, and the outputs, whose last axes are the lanes and k."""

        def sweep(level: int, first: Any, size: int, state: Any) -> Any:
            if level < 0:
                return repeat(
                    0, size, lambda i, v: self._advance(step, jnp.add(first, i), v), state
                )

            def block(i: Array, state: Any) -> Any:
                (*rest, memories, history), start = state, first + i * self._tiles[level]
                place = level, lax.div(start, self._tiles[level])
                state = *rest, self._each("prepare", memories, history, *place), history
                return sweep(level - 1, start, self._tiles[level], state)

            return repeat(0, size // self._tiles[level], block, state)

        totals = [jnp.zeros(s.like.shape, s.like.dtype) for s in self._summers]
        state = self._carry.zeros(), totals, [s.blank for s in self._summers], history
        history = sweep(len(self._tiles) - 1, 0, self._length, state)[-1]
        rows = self._window(history, 0, self._system.steps)
        return history, self._rows.unpacked(rows, 2 * len(self._order))

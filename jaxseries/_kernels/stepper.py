"""Runs a recurrence whose one step stands for every degree.

Step k gets what the last step carried, and the sums `a[1] b[k - 1] + ... + a[k - 1] b[1]` of
products whose operands the earlier steps gave. The primitive sees the whole batch when it is
lowered, and lays its rows side by side.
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
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.interpreters import batching, mlir

from jaxseries._kernels import primitives, relaxed
from jaxseries._kernels.loops import apart, at_least, loop, put, take
from jaxseries._kernels.plan import Plan, power_of_two
from jaxseries._numbers.arrays import broadcast_batches, ceil_div, round_up
from jaxseries._numbers.scan import scan

# From so many sums on, a step vectorizes over them, and not over the degree.
_MANY = 8
# The rows of a batch go through in groups whose histories have about so many entries.
_CACHE = 2**14


class Results(NamedTuple):
    """What a step gives: its carry, coefficient k of each product's operands, and the outputs."""

    carry: Sequence[Any]
    pairs: Sequence[tuple[Any, Any]]
    out: Any


Step = Callable[[Any, Array, Sequence[Array], Sequence[Array]], Results]  # consts, k, carry, sums.


@dataclasses.dataclass(frozen=True, eq=False)
class System:
    """A traced step.

    Attributes:
      jaxpr: of the step.
      results: the types of what it gives. The outputs are a list.
      sums: the types of the sums.
      times: each product's bilinear function, or None if it is elementwise.
      steps: k runs from 1 to this.
      x64: the step has 64-bit types.
    """

    jaxpr: Any
    results: Results
    sums: Sequence[Any]
    times: Sequence[relaxed.Times | None]
    steps: int
    x64: bool

    def step(self, consts: Any, k: Array, carry: Sequence[Array], sums: Sequence[Array]) -> Results:
        """Takes one step."""
        out = jaxpr_as_fun(self.jaxpr)(*consts, k, *carry, *sums)
        return jax.tree.unflatten(jax.tree.structure(self.results), out)


class _Rows:
    """Packs arrays as the rows of one array for each dtype, so that one kernel moves them all."""

    def __init__(self, likes: Sequence[Any], lanes: tuple[int, ...]):
        self._likes, self._lanes = likes, lanes
        self._starts = [
            sum(v.size for v in likes[:i] if v.dtype == like.dtype) for i, like in enumerate(likes)
        ]
        self.sizes = {v.dtype.name: i + v.size for i, v in zip(self._starts, likes, strict=True)}

    def zeros(self, before: Sequence[int] = (), after: Sequence[int] = ()) -> dict[str, Array]:
        """Returns packed zeros, with more axes."""
        shapes = {name: (*before, size, *self._lanes, *after) for name, size in self.sizes.items()}
        return {name: jnp.zeros(shape, name) for name, shape in shapes.items()}

    def packed(self, xs: Sequence[Array]) -> dict[str, Array]:
        """Packs arrays that end in the lanes."""
        rows = [x.reshape(v.size, *self._lanes) for x, v in zip(xs, self._likes, strict=True)]
        return {
            name: jnp.concatenate([x for x in rows if x.dtype.name == name]) for name in self.sizes
        }

    def part(self, rows: dict[str, Array], places: Sequence[int]) -> Array:
        """Returns one array in its shape, or the rows of several that were given side by side."""
        first, last = self._likes[places[0]], self._likes[places[-1]]
        x = rows[first.dtype.name][self._starts[places[0]] : self._starts[places[-1]] + last.size]
        return x.reshape(*first.shape, *x.shape[1:]) if len(places) == 1 else x

    def unpacked(self, rows: dict[str, Array]) -> list[Array]:
        """Undoes `packed`."""
        return [self.part(rows, [i]) for i in range(len(self._likes))]


def _tiles(system: System, plan: Plan | None) -> list[int]:
    if None not in system.times:
        return []
    if plan:
        return plan.relaxed_levels(system.steps)
    # A whole product for each tile then costs about as much as the direct terms.
    return [power_of_two(4 * math.sqrt(system.steps))] if system.steps > 512 else []


def _scanned(first: int, last: int, body: Callable[..., Any], state: Any) -> Any:
    return scan(lambda state, i: (body(i, state), None), state, jnp.arange(first, last))[0]


class _Loop:
    """The loop over k, for one row or for lanes of them. With no plan, it is plain JAX.

    Its history holds the first operands of the products, their second ones, and the outputs.
    """

    def __init__(self, system: System, consts: Sequence[Array], axes: Any, plan: Plan | None):
        self._system, self._tiles = system, _tiles(system, plan)
        lanes = tuple(x.shape[a] for x, a in zip(consts, axes, strict=True) if a is not None)[:1]
        step = jax.vmap(system.step, (list(axes), None, -1, -1), -1) if lanes else system.step
        self._step = functools.partial(step, list(consts))
        self._length = round_up(system.steps, max([1, *self._tiles]))
        # The elementwise products of one dtype make one group, which one kernel serves.
        groups: dict[Any, list[int]] = {}
        for i, (times, like) in enumerate(zip(system.times, system.sums, strict=True)):
            groups.setdefault((i,) if times else like.dtype, []).append(i)
        self._groups, self._order = list(groups.values()), [i for g in groups.values() for i in g]
        self._rows = _Rows(self._columns(system.results), lanes)
        self._carry, self._lanes = _Rows(system.results.carry, lanes), lanes
        cheap, rows = plan and plan.cheap_loops, (*lanes, sum(v.size for v in system.sums))
        self._gathers = bool(cheap and not self._tiles and at_least(rows, _MANY))
        self._always = lax.optimization_barrier(np.True_) if cheap and self._tiles else None
        self._summers = [self._summer(group, lanes, plan) for group in self._groups]

    def _columns(self, results: Results) -> list[Any]:
        return [*(results.pairs[i][side] for side in (0, 1) for i in self._order), *results.out]

    def _summer(self, group: list[int], lanes: tuple[int, ...], plan: Plan | None) -> Any:
        times, likes = self._system.times[group[0]], [self._system.sums[i] for i in group]
        shape = likes[0].shape if len(group) == 1 else [sum(v.size for v in likes)]
        like = jax.ShapeDtypeStruct((*shape, *lanes), likes[0].dtype)
        if self._tiles and not times and plan:
            return relaxed.Relaxed(like, self._length, self._tiles, plan)
        if self._tiles and not times:
            return relaxed.Retraced(lax.mul, like, self._length, *self._tiles)
        times = jax.vmap(times, -1, -1) if times and lanes else times or lax.mul
        if self._gathers:
            return relaxed.Gathered(times, like)
        return relaxed.Scattered(times, like, self._length, self._length)

    def _window(self, history: Any, start: Any, length: int) -> Any:
        """Gathered sums are vectorized over the rows, so for them the degree is the first axis."""
        if not self._gathers:
            return {name: take(v, start, length) for name, v in history.items()}
        start += relaxed.SPAN
        return {name: jnp.moveaxis(take(v, start, length, 0), 0, -1) for name, v in history.items()}

    def _each(self, method: str, memories: Any, history: Any, *args: Any) -> list[Any]:
        def past(group: list[int], side: int, start: Any, length: int) -> Array:
            places = [side * len(self._order) + self._order.index(i) for i in group]
            return self._rows.part(self._window(history, start, length), places)

        return [
            getattr(summer, method)(memory, functools.partial(past, group), *args)
            for summer, memory, group in zip(self._summers, memories, self._groups, strict=True)
        ]

    def _advance(self, m: Array, state: Any) -> Any:
        carry, memories, history = state
        totals, likes = self._each("read", memories, history, m), self._system.sums

        def step() -> Any:
            sums: dict[int, Array] = {}
            for group, total in zip(self._groups, totals, strict=True):
                parts = lax.split(total, [likes[i].size for i in group]) if group[1:] else [total]
                shapes = ((*likes[i].shape, *self._lanes) for i in group)
                sums |= dict(zip(group, map(jnp.reshape, parts, shapes), strict=True))
            given = self._carry.unpacked(carry), [sums[i] for i in range(len(likes))]
            new = self._step((m + 1).astype(np.int32), *given)
            return self._carry.packed(new.carry), self._rows.packed(self._columns(new))

        carry, column = step() if self._always is None else apart(step, self._always)
        at, axis = (m + relaxed.SPAN, 0) if self._gathers else (m, -1)
        history = {
            k: put(history[k], jnp.expand_dims(v, axis), at, axis) for k, v in column.items()
        }
        return carry, self._each("write", memories, history, m), history

    def run(self, repeat: Any = loop) -> list[Array]:
        """Returns the outputs, with the lanes and then k as their last axes."""

        def sweep(level: int, first: Any, size: int, state: Any) -> Any:
            if level < 0:
                return repeat(0, size, lambda i, state: self._advance(first + i, state), state)

            def block(i: Array, state: Any) -> Any:
                (carry, memories, history), start = state, first + i * self._tiles[level]
                place = level, lax.div(start, self._tiles[level])
                state = carry, self._each("prepare", memories, history, *place), history
                return sweep(level - 1, start, self._tiles[level], state)

            return repeat(0, size // self._tiles[level], block, state)

        more = ([self._length + 2 * relaxed.SPAN], ()) if self._gathers else ((), [self._length])
        state = self._carry.zeros(), [s.blank for s in self._summers], self._rows.zeros(*more)
        history = sweep(len(self._tiles) - 1, 0, self._length, state)[2]
        return self._rows.unpacked(self._window(history, 0, self._system.steps))[
            2 * len(self._order) :
        ]


def _lanes(system: System, rows: int, plan: Plan) -> int:
    """Returns how many rows of the batch go through at a time."""
    if _tiles(system, plan):
        return 1
    entries = system.steps * max(sum(v.size for v in system.sums), 1)
    most = min(max(_CACHE // entries, 2 * _MANY), plan.lanes)
    return rows if rows <= most else power_of_two(most + 1) // 2


def _kernel(
    *xs: Array, system: System, mapped: Sequence[bool], rank: int, plan: Plan
) -> list[Array]:
    if not rank:
        return _Loop(system, xs, [None] * len(xs), plan).run()
    batch = xs[mapped.index(True)].shape[:rank]
    rows = math.prod(batch)
    own = [x.reshape(rows, *x.shape[rank:]) for x, m in zip(xs, mapped, strict=True) if m]

    def group(own: list[Array]) -> list[Array]:
        rest = (jnp.moveaxis(x, 0, -1) for x in own)
        consts = [next(rest) if m else x for x, m in zip(xs, mapped, strict=True)]
        axes = [x.ndim - 1 if m else None for x, m in zip(consts, mapped, strict=True)]
        return [jnp.moveaxis(v, -1, 0) for v in _Loop(system, consts, axes, plan).run()]

    static = not any(map(jax.export.is_symbolic_dim, (rows, *(v.size for v in system.sums))))
    lanes = _lanes(system, rows, plan) if plan.map_rows and static else rows
    if lanes == rows or rows == 0:
        outs = [jnp.swapaxes(v, 0, -1) for v in group(own)]
    else:
        count = ceil_div(rows, lanes)
        edges = [[(0, count * lanes - rows)] + [(0, 0)] * (x.ndim - 1) for x in own]
        own = [jnp.pad(x, edge, "edge") for x, edge in zip(own, edges, strict=True)]
        outs = lax.map(group, [x.reshape(count, lanes, *x.shape[1:]) for x in own])
        outs = [jnp.swapaxes(v, 1, -1) for v in outs]
        outs = [v.reshape(count * lanes, *v.shape[2:])[:rows] for v in outs]
    return [v.reshape(*batch, *v.shape[1:]) for v in outs]


def over_batch(f: Callable[..., Any], mapped: Sequence[bool], rank: int) -> Callable[..., Any]:
    """Maps a function of the primitive's operands over their batch."""
    axes = tuple(0 if m else None for m in mapped)
    return functools.reduce(lambda f, _: jax.vmap(f, axes), range(rank), f)


def plainly(
    *xs: Array, system: System, mapped: Sequence[bool], rank: int, scans: bool = False
) -> list[Array]:
    """Is the primitive, written with others that an interpreter can run on its own numbers."""

    def row(*xs: Array) -> list[Array]:
        return _Loop(system, xs, [None] * len(xs), None).run(_scanned if scans else loop)

    return over_batch(row, mapped, rank)(*xs)


# Its operands are the consts. Those that are `mapped` start with the same `rank` batch axes. Its
# results start with them too, and have k last.
steps_p = Primitive("series_steps")
steps_p.multiple_results = True


@steps_p.def_abstract_eval
def _(*xs: Any, system: System, mapped: Sequence[bool], rank: int) -> list[Any]:
    outs = system.jaxpr.out_avals[len(system.jaxpr.out_avals) - len(system.results.out) :]

    def result(v: Any) -> Any:
        x = xs[mapped.index(True)] if rank else v
        spec = jax.P(*x.sharding.spec[:rank], *v.sharding.spec, None)
        shape = *x.shape[:rank], *v.shape, system.steps
        sharding = x.sharding.update(spec=spec)
        return x.update(shape=shape, dtype=v.dtype, sharding=sharding, weak_type=False)

    return list(map(result, outs))


@steps_p.def_impl
def _(*xs: Array, **params: Any) -> list[Array]:
    with jax.disable_jit(False):
        return jax.jit(functools.partial(steps_p.bind, **params))(*xs)


def _batch(_: Any, xs: Any, axes: Any, *, system: System, mapped: Any, rank: int) -> Any:
    if all(a is None for a in axes):
        out = steps_p.bind(*xs, system=system, mapped=mapped, rank=rank)
        return out, [None] * len(out)
    own = {}
    for i, (x, axis, was) in enumerate(zip(xs, axes, mapped, strict=True)):
        if was or axis is not None:
            x = x[None] if axis is None else jnp.moveaxis(x, axis, 0)
            own[i] = x if was else jnp.expand_dims(x, range(1, rank + 1))
    flat = (x.reshape(*x.shape[: rank + 1], math.prod(x.shape[rank + 1 :])) for x in own.values())
    pairs = zip(own.items(), broadcast_batches(*flat), strict=True)
    own = {i: v.reshape(*v.shape[:-1], *x.shape[rank + 1 :]) for (i, x), v in pairs}
    options = {"system": system, "mapped": tuple(i in own for i in range(len(xs)))}
    out = steps_p.bind(*(own.get(i, x) for i, x in enumerate(xs)), rank=rank + 1, **options)
    return out, [0] * len(out)


def _lower(platform: str | None, ctx: Any, *xs: Any, **params: Any) -> Any:
    kernel = functools.partial(_kernel, **params)
    return primitives.lowered(kernel, params["system"].x64, platform, ctx, *xs)


batching.fancy_primitive_batchers[steps_p] = _batch
for _platform in (None, "cpu", "tpu"):
    mlir.register_lowering(steps_p, functools.partial(_lower, _platform), _platform)

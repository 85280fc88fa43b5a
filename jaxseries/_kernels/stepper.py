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
from jaxseries._kernels.loops import at_least, loop, put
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


class _Products:
    """Joins the elementwise products of one dtype, so that one kernel serves them all."""

    def __init__(self, system: System, lanes: tuple[int, ...]):
        self._system, self._lanes = system, lanes
        groups: dict[Any, list[int]] = {}
        for i, (times, like) in enumerate(zip(system.times, system.sums, strict=True)):
            groups.setdefault((i,) if times else like.dtype, []).append(i)
        self._groups = list(groups.values())

    def kinds(self) -> list[tuple[relaxed.Times | None, list[Any]]]:
        """Returns each group's function, and the types of its operands and sums."""
        system, kinds = self._system, []
        for group in self._groups:
            times, like = system.times[group[0]], system.sums[group[0]]
            rows = jax.ShapeDtypeStruct([sum(system.sums[i].size for i in group)], like.dtype)
            likes = (*system.results.pairs[group[0]], like) if times else [rows] * 3
            times = jax.vmap(times, -1, -1) if times and self._lanes else times
            kinds.append((times, [jax.ShapeDtypeStruct(self.shape(v), v.dtype) for v in likes]))
        return kinds

    def shape(self, like: Any) -> tuple[int, ...]:
        """Returns the shape of a value, with the lanes."""
        return *like.shape, *self._lanes

    def joined(self, pairs: Sequence[tuple[Array, Array]]) -> list[Sequence[Array]]:
        """Returns each group's operands."""

        def rows(i: int, side: int) -> Array:
            return pairs[i][side].reshape(self._system.sums[i].size, *self._lanes)

        return [
            pairs[group[0]]
            if self._system.times[group[0]]
            else [jnp.concatenate([rows(i, side) for i in group]) for side in (0, 1)]
            for group in self._groups
        ]

    def split(self, totals: Sequence[Array]) -> list[Array]:
        """Returns each product's sum."""
        likes = self._system.sums
        sums: dict[int, Array] = {}
        for group, total in zip(self._groups, totals, strict=True):
            alone = self._system.times[group[0]]
            parts = [total] if alone else lax.split(total, [likes[i].size for i in group])
            sums |= {i: v.reshape(self.shape(likes[i])) for i, v in zip(group, parts, strict=True)}
        return [sums[i] for i in range(len(likes))]


def _tiles(system: System, plan: Plan | None) -> list[int]:
    if None not in system.times:
        return []
    if plan:
        return plan.relaxed_levels(system.steps)
    # A whole product for each tile then costs about as much as the direct terms.
    return [power_of_two(4 * math.sqrt(system.steps))] if system.steps > 512 else []


def _scanned(first: int, last: int, body: Callable[..., Any], state: Any) -> Any:
    return scan(lambda state, i: (body(i, state), None), state, jnp.arange(first, last))[0]


def _run(
    system: System, consts: Sequence[Array], axes: Any, plan: Plan | None, repeat: Any = loop
) -> list[Array]:
    """Returns the outputs, with k first. If consts have `axes`, those are last in the outputs."""
    lanes = tuple(x.shape[a] for x, a in zip(consts, axes, strict=True) if a is not None)[:1]
    step = jax.vmap(system.step, (list(axes), None, -1, -1), -1) if lanes else system.step
    products, tiles = _Products(system, lanes), _tiles(system, plan)
    length = round_up(system.steps, max([1, *tiles]))

    def summer(times: relaxed.Times | None, likes: list[Any]) -> Any:
        if tiles and not times and plan:
            return relaxed.Relaxed(likes, length, tiles, plan)
        if tiles and not times:
            return relaxed.Retraced(lax.mul, likes, length, *tiles)
        gathers = plan and plan.cheap_loops and at_least(likes[2].shape, _MANY)
        return (relaxed.Gathered if gathers else relaxed.Scattered)(times or lax.mul, likes, length)

    summers = [summer(*kind) for kind in products.kinds()]

    def advance(m: Array, state: Any) -> Any:
        carry, memories, outs = state
        sums = products.split([s.read(v, m) for s, v in zip(summers, memories, strict=True)])
        carry, pairs, out = step(list(consts), (m + 1).astype(np.int32), carry, sums)
        news = zip(summers, memories, products.joined(pairs), strict=True)
        outs = [put(all_, v[None], m, 0) for all_, v in zip(outs, out, strict=True)]
        return carry, [s.write(v, m, *pair) for s, v, pair in news], outs

    def sweep(level: int, first: Any, size: int, state: Any) -> Any:
        """Takes `size` steps, in blocks of this level."""
        if level < 0:
            return repeat(0, size, lambda i, state: advance(first + i, state), state)

        def block(i: Array, state: Any) -> Any:
            start = first + i * tiles[level]
            memories = [
                s.prepare(v, level, lax.div(start, tiles[level])) if hasattr(s, "prepare") else v
                for s, v in zip(summers, state[1], strict=True)
            ]
            return sweep(level - 1, start, tiles[level], (state[0], memories, state[2]))

        return repeat(0, size // tiles[level], block, state)

    carry = [jnp.zeros(products.shape(v), v.dtype) for v in system.results.carry]
    outs = [jnp.zeros((length, *products.shape(v)), v.dtype) for v in system.results.out]
    outs = sweep(len(tiles) - 1, 0, length, (carry, [s.blank for s in summers], outs))[2]
    return [v[: system.steps] for v in outs]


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
        return [jnp.moveaxis(v, 0, -1) for v in _run(system, xs, [None] * len(xs), plan)]
    batch = xs[mapped.index(True)].shape[:rank]
    rows = math.prod(batch)
    own = [x.reshape(rows, *x.shape[rank:]) for x, m in zip(xs, mapped, strict=True) if m]

    def group(own: list[Array]) -> list[Array]:
        rest = (jnp.moveaxis(x, 0, -1) for x in own)
        consts = [next(rest) if m else x for x, m in zip(xs, mapped, strict=True)]
        axes = [x.ndim - 1 if m else None for x, m in zip(consts, mapped, strict=True)]
        return _run(system, consts, axes, plan)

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
        outs = _run(system, xs, [None] * len(xs), None, _scanned if scans else loop)
        return [jnp.moveaxis(v, 0, -1) for v in outs]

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

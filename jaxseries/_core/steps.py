"""The primitive for `stepper`'s loop. It sees the whole batch, and lays its rows side by side."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn, Primitive, jaxpr_as_fun
from jax.interpreters import batching, mlir

from jaxseries._core import jaxprs, replay
from jaxseries._kernels import primitives
from jaxseries._kernels.loops import loop
from jaxseries._kernels.plan import Plan, power_of_two
from jaxseries._kernels.stepper import Loop, Results, System
from jaxseries._numbers.arrays import broadcast_batches, ceil_div
from jaxseries._numbers.casts import with_casts
from jaxseries._numbers.scan import scan

_LEAST_LANES = 16  # Fewer rows would not fill the vectors, however large each is.


def step(system: System, consts: Any, k: Array, carry: Any, sums: Any) -> Results:
    """Takes one step."""
    out = jaxpr_as_fun(system.jaxpr)(*consts, k, *carry, *sums)
    return jax.tree.unflatten(jax.tree.structure(system.results), out)


def untyped(system: System) -> System:
    """Returns the system as it is lowered, with no sharding in its types."""
    times = [t and replay.untyped(t) for t in system.times]
    return dataclasses.replace(system, jaxpr=replay.untyped(system.jaxpr), times=times)


def _side_by_side(
    system: System, lanes: int, consts: Sequence[tuple[Array, bool]], k: Array, *state: Any
) -> Results:
    """Is `vmap(step)` on a last axis, which `vmap` would move to the front to join arrays."""

    def spread(x: Array, batched: bool) -> Array:
        return x if batched else jnp.broadcast_to(jnp.asarray(x)[..., None], (*jnp.shape(x), lanes))

    def handle(eqn: JaxprEqn, operands: list[tuple[Array, bool]]) -> list[tuple[Array, bool]]:
        xs, axes = [x for x, _ in operands], [-1 if batched else None for _, batched in operands]
        apply = functools.partial(jaxprs.bind, eqn)
        if not any(axes):
            return [(y, False) for y in apply(xs)]
        if eqn.primitive.name in ("concatenate", "stack"):
            return [(y, True) for y in apply([spread(*x) for x in operands])]
        return [(y, True) for y in jax.vmap(apply, (axes,), -1)(xs)]

    operands = [*consts, (k, False), *((x, True) for x in jax.tree.leaves(state))]
    out = jaxprs.interpret(system.jaxpr, operands, handle, lambda x: (x, False))
    return jax.tree.unflatten(jax.tree.structure(system.results), [spread(*y) for y in out])


def _one_row(system: System, plan: Plan | None, repeat: Any, *consts: Array) -> list[Array]:
    steps = Loop(system, (), plan)
    return steps.run(functools.partial(step, system, consts), steps.blank(), repeat)[1]


def _lanes(system: System, rows: Any, plan: Plan) -> Any:
    """Returns how many rows of the batch go through at a time."""
    entries = system.steps * sum(v.size for v in system.sums) + 1
    if not plan.map_rows or any(map(jax.export.is_symbolic_dim, (rows, entries))):
        return rows
    fitting = min(max(plan.gathered[1] // entries, _LEAST_LANES), plan.lanes)
    most = 1 if system.tiles(plan) else fitting
    return rows if rows <= most else power_of_two(most + 1) // 2


def _kernel(
    *xs: Array, system: System, mapped: Sequence[bool], rank: int, plan: Plan
) -> list[Array]:
    system = untyped(system)
    if not rank:
        return _one_row(system, plan, loop, *xs)
    batch = xs[mapped.index(True)].shape[:rank]
    rows = math.prod(batch)
    own = [x.reshape(rows, *x.shape[rank:]) for x, m in zip(xs, mapped, strict=True) if m]
    lanes = _lanes(system, rows, plan)
    steps = Loop(system, (lanes,), plan)

    def group(history: Any, own: list[Array]) -> Any:
        rest = (jnp.moveaxis(x, 0, -1) for x in own)
        consts = [(next(rest) if m else x, m) for x, m in zip(xs, mapped, strict=True)]
        take = functools.partial(_side_by_side, system, lanes, consts)
        last, outs = steps.run(take, history or steps.blank())
        return history and last, [jnp.moveaxis(v, -1, 0) for v in outs]

    if lanes == rows:
        outs = [jnp.swapaxes(v, 0, -1) for v in group(None, own)[1]]
    else:
        count = ceil_div(rows, lanes)
        own = [jnp.pad(x, [(0, count * lanes - rows)] + [(0, 0)] * (x.ndim - 1)) for x in own]
        own = [x.reshape(count, lanes, *x.shape[1:]) for x in own]
        outs = lax.scan(group, steps.blank() if steps.gathers else None, own)[1]
        outs = [jnp.swapaxes(v, 1, -1) for v in outs]
        outs = [v.reshape(count * lanes, *v.shape[2:])[:rows] for v in outs]
    return [v.reshape(*batch, *v.shape[1:]) for v in outs]


def over_batch(f: Callable[..., Any], mapped: Sequence[bool], rank: int) -> Callable[..., Any]:
    """Maps a function of the primitive's operands over their batch."""
    axes = tuple(0 if m else None for m in mapped)
    return functools.reduce(lambda f, _: jax.vmap(f, axes), range(rank), f)


def _scanned(first: int, last: int, body: Callable[..., Any], state: Any) -> Any:
    return scan(lambda state, i: (body(i, state), None), state, jnp.arange(first, last))[0]


def plainly(
    *xs: Array, system: System, mapped: Sequence[bool], rank: int, scans: bool = False
) -> list[Array]:
    """Is the primitive, written with others. With `scans`, it has reverse mode."""
    row = functools.partial(_one_row, system, None, _scanned if scans else loop)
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
        return v.update(shape=shape, sharding=sharding, weak_type=False)

    return list(map(result, outs))


@steps_p.def_impl
def _(*xs: Array, **params: Any) -> list[Array]:
    with jax.disable_jit(False):
        return jax.jit(functools.partial(steps_p.bind, **params))(*xs)


@with_casts
def _batch(_: Any, xs: Any, axes: Any, *, system: System, mapped: Any, rank: int) -> Any:
    if all(a is None for a in axes):
        out = steps_p.bind(*xs, system=system, mapped=mapped, rank=rank)
        return out, [None] * len(out)
    own = {}
    for i, (x, axis, was) in enumerate(zip(xs, axes, mapped, strict=True)):
        if was or axis is not None:
            x = x[None] if axis is None else jnp.moveaxis(x, axis, 0)
            own[i] = x if was else jnp.expand_dims(x, range(1, rank + 1))
    if rank:
        flat = (
            x.reshape(*x.shape[: rank + 1], math.prod(x.shape[rank + 1 :])) for x in own.values()
        )
        pairs = zip(own.items(), broadcast_batches(*flat), strict=True)
        own = {i: v.reshape(*v.shape[:-1], *x.shape[rank + 1 :]) for (i, x), v in pairs}
    options = {"system": system, "mapped": tuple(i in own for i in range(len(xs)))}
    out = steps_p.bind(*(own.get(i, x) for i, x in enumerate(xs)), rank=rank + 1, **options)
    return out, [0] * len(out)


def _lower(platform: str | None, ctx: Any, *xs: Any, **params: Any) -> Any:
    x64 = jaxprs.has_64_bits(params["system"].jaxpr, ctx.avals_in)
    return primitives.lowered(functools.partial(_kernel, **params), x64, platform, ctx, *xs)


batching.fancy_primitive_batchers[steps_p] = _batch
for _platform in (None, "cpu", "tpu"):
    mlir.register_lowering(steps_p, functools.partial(_lower, _platform), _platform)

"""The primitive for the `DegreeLoop`. It sees the whole batch, and lays its rows side by side."""

import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.core import ShapedArray
from jax.extend.core import JaxprEqn

from jaxseries._jax import interpreter, jaxprs
from jaxseries._jax.batches import broadcast_batches
from jaxseries._jax.primitives import Lowering, Target, define
from jaxseries._jax.scan import scan
from jaxseries._jax.types import PyTree
from jaxseries._kernels.loops import loop
from jaxseries._kernels.plan.platforms import plan_for
from jaxseries._kernels.plan.settings import Plan
from jaxseries._numbers.lengths import ceil_div, next_power_of_two
from jaxseries._online.loop import DegreeLoop, block_sizes
from jaxseries._online.packing import Packed
from jaxseries._online.system import StepResults, System, take_step

_LEAST_LANES = 16  # Fewer rows would not fill the vectors, however large each is.


def _side_by_side(
    system: System, lanes: int, consts: Sequence[tuple[Array, bool]], k: Array, *state: list[Array]
) -> StepResults:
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
    out = interpreter.interpret(system.jaxpr, operands, handle, lambda x: (x, False))
    return jax.tree.unflatten(jax.tree.structure(system.results), [spread(*y) for y in out])


def _one_row(
    system: System, plan: Plan | None, repeat: Callable[..., PyTree], *consts: Array
) -> list[Array]:
    steps = DegreeLoop(system, (), plan)
    return steps.run(functools.partial(take_step, system, consts), steps.empty_history(), repeat)[1]


def _lanes(system: System, rows: int, plan: Plan) -> int:
    """Returns how many rows of the batch go through at a time."""
    entries = system.steps * sum(v.size for v in system.sums) + 1
    if not plan.device.rows_in_turn or any(map(jax.export.is_symbolic_dim, (rows, entries))):
        return rows
    fitting = min(max(plan.online.lane_entries // entries, _LEAST_LANES), plan.short.many_rows)
    most = 1 if block_sizes(system, plan) else fitting
    return rows if rows <= most else next_power_of_two(most + 1) // 2


def _kernel(
    *xs: Array, system: System, mapped: Sequence[bool], rank: int, plan: Plan
) -> list[Array]:
    system = system.without_sharding()
    if not rank:
        return _one_row(system, plan, loop, *xs)
    batch = xs[mapped.index(True)].shape[:rank]
    rows = math.prod(batch)
    own = [x.reshape(rows, *x.shape[rank:]) for x, m in zip(xs, mapped, strict=True) if m]
    lanes = _lanes(system, rows, plan)
    steps = DegreeLoop(system, (lanes,), plan)

    def group(history: Packed | None, own: list[Array]) -> tuple[Packed | None, list[Array]]:
        rest = (jnp.moveaxis(x, 0, -1) for x in own)
        consts = [(next(rest) if m else x, m) for x, m in zip(xs, mapped, strict=True)]
        take = functools.partial(_side_by_side, system, lanes, consts)
        last, outs = steps.run(take, history or steps.empty_history())
        return history and last, [jnp.moveaxis(v, -1, 0) for v in outs]

    if lanes == rows:
        outs = [jnp.swapaxes(v, 0, -1) for v in group(None, own)[1]]
    else:
        count = ceil_div(rows, lanes)
        own = [jnp.pad(x, [(0, count * lanes - rows)] + [(0, 0)] * (x.ndim - 1)) for x in own]
        own = [x.reshape(count, lanes, *x.shape[1:]) for x in own]
        outs = lax.scan(group, steps.empty_history() if steps.gathers else None, own)[1]
        outs = [jnp.swapaxes(v, 1, -1) for v in outs]
        outs = [v.reshape(count * lanes, *v.shape[2:])[:rows] for v in outs]
    return [v.reshape(*batch, *v.shape[1:]) for v in outs]


def over_batch(
    f: Callable[..., PyTree], mapped: Sequence[bool], rank: int
) -> Callable[..., PyTree]:
    """Maps a function of the primitive's operands over their batch."""
    axes = tuple(0 if m else None for m in mapped)
    return functools.reduce(lambda f, _: jax.vmap(f, axes), range(rank), f)


def _scanned(first: int, last: int, body: Callable[..., PyTree], state: PyTree) -> PyTree:
    return scan(lambda state, i: (body(i, state), None), state, jnp.arange(first, last))[0]


def with_plain_primitives(
    *xs: Array, system: System, mapped: Sequence[bool], rank: int, scans: bool = False
) -> list[Array]:
    """Is the primitive, written with others. With `scans`, it has reverse mode."""
    row = functools.partial(_one_row, system, None, _scanned if scans else loop)
    return over_batch(row, mapped, rank)(*xs)


def _result_types(
    *xs: ShapedArray, system: System, mapped: Sequence[bool], rank: int
) -> list[ShapedArray]:
    outs = jaxprs.result_types(system.jaxpr)
    outs = outs[len(outs) - len(system.results.out) :]

    def result(v: ShapedArray) -> ShapedArray:
        x = xs[mapped.index(True)] if rank else v
        spec = jax.P(*x.sharding.spec[:rank], *v.sharding.spec, None)
        shape = *x.shape[:rank], *v.shape, system.steps
        sharding = x.sharding.update(spec=spec)
        return v.update(shape=shape, sharding=sharding, weak_type=False)

    return list(map(result, outs))


def _batch(
    xs: Sequence[Array],
    axes: Sequence[int | None],
    *,
    system: System,
    mapped: Sequence[bool],
    rank: int,
) -> list[Array]:
    """Adds a batch axis. Operands that no `vmap` has mapped stay as they are."""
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
    return steps_p.bind(*(own.get(i, x) for i, x in enumerate(xs)), rank=rank + 1, **options)


def _lower(target: Target, *, system: System, mapped: Sequence[bool], rank: int) -> Lowering:
    run = functools.partial(_kernel, system=system, mapped=mapped, rank=rank, plan=plan_for(target))
    return Lowering(run, jaxprs.has_64_bits(system.jaxpr, target.operands))


# Its operands are the step's constants. Those that are `mapped` start with the same `rank` batch
# axes. Its results start with them too, and have k last.
steps_p = define("series_steps", _result_types, _batch, _lower, multiple_results=True)

"""Loop helpers for the kernels, which are written for one batch row."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata

from jaxseries._kernels.plan import Plan
from jaxseries._numbers.arrays import ceil_div

T = TypeVar("T")
Index = Array | int  # Must be in range.
Reducer = Callable[[Array, Array], Array]


def take(x: Array, start: Index, length: int, axis: int = -1) -> Array:
    """Returns `length` entries of x from a traced start."""
    return lax.dynamic_slice_in_dim(x, start, length, axis % x.ndim, allow_negative_indices=False)


def take_row(x: Array, row: Index, start: Index, length: int) -> Array:
    """Returns `length` entries of one row of x, from a traced start."""
    return lax.dynamic_slice(x, (row, start), (1, length), allow_negative_indices=False).ravel()


def slid(x: Array, start: Array, n: int) -> Array:
    """Is `window`, with a start for each row."""
    batch, axis = tuple(range(x.ndim - 1)), (x.ndim - 1,)
    # Unsigned, a degree cannot overflow, and a negative one lies beyond the end.
    k = start.astype(np.uint32) + lax.broadcasted_iota(np.uint32, (*x.shape[:-1], n), x.ndim - 1)
    axes = lax.GatherDimensionNumbers((), axis, axis, batch, batch)
    values = lax.gather(x, k[..., None], axes, (1,) * x.ndim, mode="clip")
    return lax.select(k < x.shape[-1], values, lax.full_like(values, 0))


def entry(x: Array, *index: Index) -> Array:
    """Returns `x[index]` for traced indices."""
    shape, corner = x.shape[len(index) :], _corner(x, index)
    sizes = (1,) * len(index) + shape
    return lax.reshape(lax.dynamic_slice(x, corner, sizes, allow_negative_indices=False), shape)


def put_entry(x: Array, value: Array, *index: Index) -> Array:
    """Returns x with `value` at `x[index]`, for traced indices."""
    value = lax.expand_dims(value, range(len(index)))
    return lax.dynamic_update_slice(x, value, _corner(x, index), allow_negative_indices=False)


def _corner(x: Array, index: tuple[Index, ...]) -> list[Any]:
    return [*index, *[np.zeros((), jnp.result_type(*index))] * (x.ndim - len(index))]


def put(x: Array, values: Array, start: Index, axis: int = -1) -> Array:
    """Returns x with `values` written from a traced start."""
    return lax.dynamic_update_slice_in_dim(
        x, values, start, axis % x.ndim, allow_negative_indices=False
    )


def loop(first: Index, last: Index, body: Callable[[Any, T], T], state: T) -> T:
    """`lax.fori_loop`, with no loop around a single step, and quicker to trace."""
    if isinstance(first, int) and isinstance(last, int) and last == first + 1:
        return body(first, state)
    start = lax.full((), first, int), state
    return lax.while_loop(lambda s: s[0] < last, lambda s: (s[0] + 1, body(*s)), start)[1]


def once_if(wanted: Array, f: Callable[[T], T], state: T) -> T:
    """Returns f(state) if wanted, or else the state. Unlike a branch, this copies nothing."""
    return _in_place(lax.while_loop)(lambda s: s[0], lambda s: (~s[0], f(s[1])), (wanted, state))[1]


def seldom_repeated(wanted: Callable[[T], Array], f: Callable[[T], T], state: T) -> T:
    """Is `lax.while_loop`, with less to compile, for a loop that mostly takes one step."""
    with jax.named_scope("at_least_once"):  # For whoever counts the steps of a compiled program.
        return _in_place(lax.while_loop)(wanted, f, state)


def apart(f: Callable[[], T], always: Array) -> T:
    """Returns f(), from a branch of its own. `always` is true, but XLA must not know that.

    On a CPU, XLA makes one kernel of a loop only if each of its parts has few operations or only
    small arrays. So many small operations go apart from a few on large arrays.
    """
    blank = functools.partial(jax.tree.map, jnp.zeros_like, jax.eval_shape(f))
    return lax.cond(always, f, blank)


def larger(a: Array, b: Array) -> Array:
    """A maximum that is quicker than `lax.max`, since it does not promise to keep a NaN."""
    return lax.select(lax.gt(a, b), a, b)


def reduce_each(*pairs: tuple[Array, Reducer]) -> tuple[Array, ...]:
    """Reduces the last axis of each array with its own function, from zero, in one kernel."""
    arrays, reducers = zip(*pairs, strict=True)

    def combine(p: Any, q: Any) -> tuple[Array, ...]:
        return tuple(f(a, b) for f, a, b in zip(reducers, p, q, strict=True))

    zeros = tuple(np.zeros((), a.dtype) for a in arrays)
    # The barrier keeps unused results: XLA's CPU backend splits a lone reduction in three kernels.
    return lax.optimization_barrier(lax.reduce(arrays, zeros, combine, (arrays[0].ndim - 1,)))


def reduce_last(a: Array, f: Reducer) -> Array:
    """Reduces the last axis with f, from zero."""
    return reduce_each((a, f), (a, f))[0]


def any_marked(marks: Array) -> Array:
    """Is `marks.any()`, in one kernel."""
    return reduce_last(marks.ravel(), lax.bitwise_or)


def best_of(scores: Array, places: Array, least: float) -> tuple[Array, Array]:
    """Returns the greatest score and its place. No score is below `least`."""

    def better(p: Any, q: Any) -> Any:
        return tuple(lax.select(p[0] > q[0], a, b) for a, b in zip(p, q, strict=True))

    start = np.asarray(least, scores.dtype), np.zeros((), places.dtype)
    return lax.reduce((scores, places), start, better, (0,))


def counts(*masks: Array) -> tuple[Array, ...]:
    """Returns how many entries of each mask are set.

    Several rows may have more than an int32 counts, so their total is a float.
    """
    pairs = [(mask.astype(np.int32), lax.add) for mask in masks]
    rows = reduce_each(*pairs, *pairs[:1] * (len(pairs) == 1))[: len(pairs)]
    return tuple(count.astype(np.float32).sum() if count.ndim else count for count in rows)


def largest(*arrays: Array, plan: Plan) -> tuple[Array, ...]:
    """Returns the maximum over the last axis of each array, none of which is negative or NaN."""
    if arrays[0].shape[-1] <= plan.unrolled:
        return tuple(functools.reduce(larger, jnp.unstack(a, axis=-1)) for a in arrays)
    return reduce_each(*((a, larger) for a in (*arrays, arrays[0])[: max(len(arrays), 2)]))[
        : len(arrays)
    ]


def at_least(batch: tuple[Any, ...], rows: int) -> bool:
    """Says whether a batch has this many rows. One of symbolic size counts as large."""
    count = math.prod(batch)
    return jax.export.is_symbolic_dim(count) or count >= rows


def jitted(f: Callable[..., T], plan: Plan, *static: str) -> Callable[..., T]:
    """Jits f. XLA optimizes a call that it inlines late only once, however many there are."""
    inline = jax.Inline.XLA_LATE if plan.shared else False
    return jax.jit(f, static_argnames=static, inline=inline)


def _axis_names(count: int) -> tuple[str, ...]:
    return tuple(f"jaxseries_rows_{i}" for i in range(count))


def in_any_row(flag: Array, plan: Plan) -> Array:
    """Returns one flag for all vectorized rows. A loop on it needs no copy of each row's state."""
    return lax.pmax(flag.astype(np.int32), _axis_names(plan.batch_axes)) > 0


@functools.cache
def _in_place(kernel: Callable[..., T]) -> Callable[..., T]:
    """Hints that XLA should leave each step in its loop. No result depends on it.

    A step that XLA moves out is one more kernel to compile, and runs even if the loop does not.
    """

    @functools.wraps(kernel)
    def hinted(*xs: Any, **options: Any) -> T:
        with set_xla_metadata(_xla_disable_loop_instr_hoisting=True):
            return kernel(*xs, **options)

    return hinted


def grouped(
    f: Callable[[Any], Array], rows: Any, batch: tuple[int, ...], size: int, like: Any
) -> Array:
    """Applies f to `size` batch rows of a pytree at a time. Each row gives an array `like` this."""
    count = math.prod(batch)
    rows = jax.tree.map(lambda v: v.reshape(count, *v.shape[len(batch) :]), rows)

    def group(i: Any, out: Array) -> Array:
        # The last group may overlap the one before, which saves compiling a shorter one.
        start = jnp.minimum(i * size, count - size)
        part = jax.tree.map(lambda v: take(v, start, size, 0), rows)
        y = f(part) if size > 1 else f(jax.tree.map(lambda v: v[0], part))[None]
        return put(out, y, start, 0)

    out = loop(0, ceil_div(count, size), group, jnp.zeros((count, *like.shape), like.dtype))
    return out.reshape(*batch, *like.shape)


def over_rows(
    kernel: Callable[..., Array], batch: tuple[int, ...], rows: Any, *common: Any, **static: Any
) -> Array:
    """Returns `kernel(row, *common, **static)` for each batch row of the pytree `rows`."""
    plan: Plan = static["plan"]

    def f(row: Any) -> Array:
        return jitted(_in_place(kernel) if plan.cheap_loops else kernel, plan, *static)(
            row, *common, **static
        )

    if not plan.map_rows:
        names = _axis_names(len(batch))
        return functools.reduce(lambda f, name: jax.vmap(f, axis_name=name), names, f)(rows)
    count = math.prod(batch)
    outer = () if count == 1 else (count,)
    rows = jax.tree.map(lambda x: lax.reshape(x, (*outer, *x.shape[len(batch) :])), rows)
    out = lax.map(f, rows) if outer else f(rows)
    return lax.reshape(out, (*batch, *out.shape[len(outer) :]))

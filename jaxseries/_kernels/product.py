"""A range of coefficients of the product of two polynomials, by the best algorithm for it."""

import functools
import math
import operator

import jax.numpy as jnp
from jax import Array, lax

from jaxseries._arrays import ceil_div, finite_part, fit, magnitude, round_up, window
from jaxseries._kernels import certify
from jaxseries._kernels.direct import Chunks, tile_peaks
from jaxseries._kernels.loops import (
    Reducer,
    entry,
    larger,
    over_rows,
    put,
    reduce_last,
    reduce_pair,
)
from jaxseries._kernels.plan import Plan
from jaxseries._kernels.spectral import BlockProduct

# A method for internal use: the direct sums that "auto" falls back on, with no FFT tried first.
SIGNIFICANT = "significant"


def convolve(
    x: Array, y: Array, *, start: int, length: int, cotangent: bool, method: str, plan: Plan
) -> Array:
    """Returns `length` coefficients of x y from `start` on, for operands of one batch shape.

    If `cotangent` is set, a zero in x cancels an inf or NaN in y, so that a coefficient that
    nothing depends on cannot spoil a gradient.
    """
    first, last = max(start, 0), min(start + length, x.shape[-1] + y.shape[-1] - 1)
    if last <= first:
        return jnp.zeros((*x.shape[:-1], length), x.dtype)
    x, y, count = x[..., :last], y[..., :last], last - first
    if min(x.shape[-1], y.shape[-1]) <= plan.slices:
        out = _shifted_sum(x, y, first, count, cotangent, plan)
    else:
        row = functools.partial(_row, start=first, length=count, cotangent=cotangent)
        out = over_rows(functools.partial(row, method=method, plan=plan), plan, x, y)
    return window(out, start - first, length)


def _term(x: Array, y: Array, i: int, start: int, length: int, times: Reducer) -> Array:
    """Returns `x[i] y[k - i]` for `length` indices k from `start` on, and 0 where k < i.

    Padding the product, not the operand, keeps a NaN from meeting the padding.
    """
    skipped = min(max(i - start, 0), length)
    used = y[..., max(start + skipped - i, 0) : max(start + length - i, 0)]
    return window(times(x[..., i : i + 1], used), -skipped, length)


def _shifted_sum(x: Array, y: Array, start: int, length: int, cotangent: bool, plan: Plan) -> Array:
    """Sums the shifted multiples of the longer operand, in one fused loop."""
    swap = x.shape[-1] > y.shape[-1]
    short, long = (y, x) if swap else (x, y)

    def times(a: Array, b: Array) -> Array:
        return jnp.where((b if swap else a) == 0, 0, a * b) if cotangent else a * b

    def segment(first: int, count: int) -> Array:
        shifts = range(max(first - long.shape[-1] + 1, 0), min(first + count, short.shape[-1]))
        terms = (_term(short, long, i, first, count, times) for i in shifts)
        return functools.reduce(operator.add, terms)

    # On many short rows, segments one vector wide skip the zero half and most of the padding.
    many = plan.cheap_loops and math.prod(x.shape[:-1]) >= plan.lanes
    width = plan.unrolled if many and length <= 2 * plan.slices else length
    end = start + length
    return jnp.concatenate([segment(k, min(width, end - k)) for k in range(start, end, width)], -1)


def _row(
    x: Array, y: Array, *, start: int, length: int, cotangent: bool, method: str, plan: Plan
) -> Array:
    lengths = len(x), len(y), length
    short, long = sorted((x, y), key=len)
    if method == "fft" and min(lengths) > plan.direct[0]:
        return BlockProduct(short, long, start, length, plan).values
    if method == "auto" and min(lengths) > plan.direct[1] and max(lengths) > plan.direct_total:
        out = _certified(short, long, start, length, plan)
        return lax.cond(
            jnp.isfinite(reduce_last(out, lax.add)),
            lambda: out,
            lambda: _spoil(_repair(out, short, long, start, plan), x, y, start, cotangent),
        )
    if method == SIGNIFICANT and max(lengths) > plan.direct_total:
        out = _repair(jnp.full(length, jnp.nan, x.dtype), short, long, start, plan)
    else:
        out = _direct(finite_part(short), finite_part(long), start, length, plan)
    return _spoil(out, x, y, start, cotangent)


def _spoil(out: Array, x: Array, y: Array, start: int, cotangent: bool) -> Array:
    """Puts NaN in the outputs that the operands' non-finite entries reach."""
    k = start + jnp.arange(len(out))

    def extent(mask: Array) -> tuple[Array, Array, Array]:
        count = jnp.arange(len(mask)) + 1
        backwards, forwards = jnp.where(mask, count[::-1], 0), jnp.where(mask, count, 0)
        from_end, stop = reduce_pair(backwards, forwards, larger, larger)
        return stop > 0, len(mask) - from_end, stop - 1

    def reached(v: Array, present: Array | bool, first: Array | int, last: Array | int) -> Array:
        any_bad, first_bad, last_bad = extent(~jnp.isfinite(v))
        return present & any_bad & (k - first >= first_bad) & (k - last <= last_bad)

    support = extent(x != 0) if cotangent else (True, 0, len(x) - 1)
    return jnp.where(reached(x, True, 0, len(y) - 1) | reached(y, *support), jnp.nan, out)


def _direct(x: Array, y: Array, start: int, length: int, plan: Plan) -> Array:
    """Multiplies tile by tile. A NaN may spread to earlier outputs."""
    tile, chunks = plan.tile_for(length), Chunks(x, plan)
    padded = chunks.margins(y, tile)
    starts = start + tile * jnp.arange(ceil_div(length, tile))
    return lax.map(lambda k: chunks.total(padded, k, tile, len(y)), starts).ravel()[:length]


def _certified(x: Array, y: Array, start: int, length: int, plan: Plan) -> Array:
    """Returns an FFT product with NaN in place of every coefficient that is not certified."""
    stride = min(plan.tile // 4, len(x))
    rate = jnp.maximum(certify.growth_rate(x, stride), certify.growth_rate(y, stride))
    head = plan.head

    def tail(blocks: Array, index: Array) -> Array:
        return jnp.where(index < head, 0, blocks)

    def multiply(x: Array, y: Array, length: int) -> Array:
        product = BlockProduct(x, y, start, length, plan, rate, tail)

        # A NaN that meets this padding only sends its tile to the repair.
        late_y, late_x = lax.optimization_barrier(
            [window(v, start - head, length + head) for v in (y, tail(x, jnp.arange(len(x))))]
        )
        pairs = [
            (a[i], late[head - i : head - i + length])
            for a, late in ((x, late_y), (y, late_x))
            for i in range(head)
        ]
        # Fused with their neighbours, these steps would not be vectorized.
        values, shortfall = lax.optimization_barrier((product.values, product.shortfall()))
        values = sum((a * b for a, b in pairs), values)
        least = sum((magnitude(a) * magnitude(b) for a, b in pairs), magnitude(values))
        values = lax.optimization_barrier(jnp.where(shortfall <= least, values, jnp.nan))
        # The first blocks of a decaying series span too many magnitudes: use smaller ones there.
        end = 2 * product.size
        if start == 0 and plan.direct_total < end <= length // 2:
            values = put(values, multiply(x[:end], y[:end], end), 0)
        return values

    values = multiply(x, y, length)
    if start == 0:  # The first sums are too short to pass, and a repair takes long to set up.
        tile = min(plan.tile, length)
        values = put(values, _direct(x[:tile], y[:tile], 0, tile, plan), 0)
    return values


def _repair(values: Array, x: Array, y: Array, start: int, plan: Plan) -> Array:
    """Sums the finite parts directly for every tile of `values` that is not finite."""
    tile, length = plan.tile_for(len(values)), len(values)
    values = fit(values, round_up(length, tile))
    doubtful = reduce_last(~jnp.isfinite(values).reshape(-1, tile), lax.bitwise_or)
    chunks, y = Chunks(finite_part(x), plan), finite_part(y)
    padded, peaks = chunks.margins(y, tile), tile_peaks(y, tile)

    def redo(state: tuple[Array, Array]) -> tuple[Array, Array]:
        values, doubtful = state
        t = jnp.argmax(doubtful)
        exact = chunks.significant(padded, start + t * tile, tile, peaks, entry(doubtful, t))
        return put(values, exact, t * tile), put(doubtful, jnp.zeros(1, bool), t)

    def unfinished(state: tuple[Array, Array]) -> Array:
        return reduce_last(state[1], lax.bitwise_or)

    return lax.while_loop(unfinished, redo, (values, doubtful))[0][:length]

"""A long product that keeps the promise of `method="auto"`, at FFT speed wherever it can.

`estimate` takes one FFT product. If too little of it is certified, it takes up to two more with the
same compiled code. A product of the operands' supports proves which outputs are exactly zero, and
one of their magnitudes gives |x| * |y| itself. Two very sparse operands go to `sparse` instead.
`repaired` sees to the sums that are left: by `sums.bells`, or else directly.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._kernels.fft.certificate import PROMISE, Certifier, Estimate
from jaxseries._kernels.fft.tilt import growth_rate
from jaxseries._kernels.loops import once_if, seldom_repeated
from jaxseries._kernels.plan.settings import Plan
from jaxseries._kernels.product import sparse
from jaxseries._kernels.product.block_fft import BlockProduct, Diagonals
from jaxseries._kernels.reductions import any_marked, counts, reduce_last
from jaxseries._kernels.slices import put, take
from jaxseries._kernels.sums import bells
from jaxseries._kernels.sums.tiles import TiledProduct, tile_for, tile_for_bells, tries_bells
from jaxseries._numbers.arrays import blocks_of, finite_part, fit, indices, magnitude, window
from jaxseries._numbers.lengths import round_up

Carry = TypeVar("Carry")
# What the next pass multiplies. The last two end the passes.
_VALUES, _SUPPORTS, _MAGNITUDES, _DONE, _BY_PAIRS = map(np.int32, range(5))
# So few runs of zeros are quicker to skip in direct sums than to prove by a pass.
_FEW_RUNS = 4
# If fewer outputs than one in so many fail, `repaired` is quicker than another pass.
_RARELY = 1024


class Blocks(Protocol):
    """A product by FFT that can be certified, such as `BlockProduct`."""

    values: Array

    def shortfall(self) -> Array: ...


class Entries(NamedTuple):
    """How to multiply one kind of coefficient: numbers, or matrices.

    Attributes:
      by_fft: gets the arguments of `BlockProduct`.
      times: multiplies two series, of which one has a single term.
      blocks: into how many blocks `by_fft` cuts a product.
    """

    by_fft: Callable[[Array, Array, int, int, Plan, Certifier], Blocks]
    times: Callable[[Array, Array], Array]
    blocks: int


def product(x: Array, y: Array, start: int, length: int, plan: Plan) -> Array:
    """Returns `length` coefficients of x y from `start` on. inf and NaN count as zero."""
    numbers = Entries(BlockProduct, operator.mul, plan.fft.blocks_for_auto)
    return repaired(estimate(x, y, start, length, numbers, plan), x[None], y[None], start, plan)


def estimate(x: Array, y: Array, start: int, length: int, entries: Entries, plan: Plan) -> Estimate:
    """Multiplies finite parts by FFT, in as many passes as are likely to pay."""
    stride = min(plan.solve.near_lags // 2, x.shape[-1])
    envelopes = (v if v.ndim == 1 else magnitude(v).max((0, 1)) for v in (x, y))
    rate = lax.max(*(growth_rate(v, stride) for v in envelopes))
    size = Diagonals.of(x, y, start, length, entries.blocks, plan).size
    certifier = Certifier.of(rate, size, x.dtype, plan)
    pairs = sparse.most_pairs(len(x), start + length, plan) if x.ndim == 1 else 0

    def take_pass(state: tuple[Array, Estimate]) -> tuple[Array, Estimate]:
        kind, (values, shortfall) = state

        def operand(v: Array) -> Array:
            v = finite_part(v)
            return lax.select_n(kind, v, (v != 0).astype(v.dtype), abs(v).astype(v.dtype))

        tilted = certifier._replace(rate=jnp.where(kind == _SUPPORTS, 0, rate))
        new = _one_pass(operand(x), operand(y), start, length, entries, tilted, plan)
        # The product of the supports counts terms. The noise in a count of none is at most this.
        noise = PROMISE[jnp.finfo(x.dtype).bits] * new.shortfall
        zeros = magnitude(new.values) + noise < 0.9
        values = lax.select_n(kind, new.values, jnp.where(zeros, 0, values), values)
        smaller = jnp.where(shortfall < np.inf, lax.min(shortfall, new.shortfall), shortfall)
        shortfall = lax.select_n(kind, new.shortfall, jnp.where(zeros, 0, shortfall), smaller)
        return _next_pass(kind, shortfall, x, y, 2 * size - start, pairs), Estimate(
            values, shortfall
        )

    shape = (*x.shape[:-2], *y.shape[1:-1], length)
    nothing = Estimate(lax.full(shape, 0, x.dtype), lax.full(shape, 0, rate.dtype))
    first = jnp.asarray(_VALUES), nothing
    kind, out = seldom_repeated(lambda state: state[0] < _DONE, take_pass, first)

    def by_pairs(old: Estimate) -> Estimate:
        return Estimate(sparse.product(x, y, start, length), jnp.zeros_like(old.shortfall))

    return once_if(kind == _BY_PAIRS, by_pairs, out) if pairs else out


def _one_pass(
    x: Array, y: Array, start: int, length: int, entries: Entries, certifier: Certifier, plan: Plan
) -> Estimate:
    """Multiplies the operands' heads directly, and all the rest by FFT."""
    head = plan.fft.head
    # Each operand is formed once, with the zeros that its shifts read.
    padded = lax.optimization_barrier(
        [window(v, -head, head + max(v.shape[-1], start + length)) for v in (x, y)]
    )
    x, y = (window(wider, head, v.shape[-1]) for wider, v in zip(padded, (x, y), strict=True))
    rest = entries.by_fft(x, y, start, length, plan, certifier)
    # Fused with their neighbours, these steps would not be vectorized.
    values, shortfall = lax.optimization_barrier((rest.values, rest.shortfall()))
    out = with_heads(Estimate(values, shortfall), padded, start, entries.times, head)

    # The first two blocks of a decaying series span too many magnitudes. Unless `repaired` is
    # quick there, they are done again with smaller blocks.
    end = 2 * Diagonals.of(x, y, start, length, entries.blocks, plan).size
    quick = (
        plan.fft.max_direct_length if plan.device.cheap_loops else 4 * tile_for(length, True, plan)
    )
    if start > 0 or not quick < end <= length // 2 or (x.ndim == 1 and tries_bells(len(x), plan)):
        return out
    first = _one_pass(x[..., :end], y[..., :end], 0, end, entries, certifier, plan)
    return jax.tree.map(lambda old, new: put(old, new, 0), out, first)


def with_heads(
    rest: Estimate,
    padded: Sequence[Array],
    start: int,
    times: Callable[[Array, Array], Array],
    head: int,
) -> Estimate:
    """Adds the terms with the first `head` of either operand to an FFT product of the `rest`.

    The two operands are `padded` with as many zeros before them, and to the end of the outputs.
    """
    (values, shortfall), length = rest, rest.values.shape[-1]
    k = start + indices(values)
    values, shortfall = (jnp.where(k < 2 * head, 0, v) for v in (values, shortfall))

    x_head, y_head = ([window(v, head + i, 1) for i in range(head)] for v in padded)
    x_shifts, y_shifts = (
        [window(v, head + start - i, length) for i in range(head)] for v in padded
    )
    terms = list(map(times, x_head, y_shifts))
    # Those of x's head times y's have been counted.
    terms += [jnp.where(k < head + i, 0, times(x_shifts[i], y_head[i])) for i in range(head)]
    return Estimate.of(sum(terms, values), shortfall - sum(map(magnitude, terms)))


def _next_pass(kind: Array, shortfall: Array, x: Array, y: Array, early: int, pairs: int) -> Array:
    """Returns the next pass that is likely to pay.

    The `early` outputs fail for another reason. So many `pairs` of terms take as long as a pass.
    """

    def census(v: Array) -> tuple[Array, ...]:
        """Counts the runs of terms in v, the terms that are not positive, and all the terms."""
        later = v[..., 1:]
        there = later != 0
        return counts(there & (v[..., :-1] == 0), (later.real < 0) | (later.imag != 0), there)

    def choose() -> Array:
        (x_runs, x_signs, x_terms), (y_runs, y_signs, y_terms) = census(x), census(y)
        has_gaps = (kind == _VALUES) & (
            lax.max(x_runs, y_runs) > _FEW_RUNS * (x.size // x.shape[-1])
        )
        cancels = (kind == _SUPPORTS) & (lax.max(x_signs, y_signs) > 0) & (failed_late > few)
        is_sparse = (x_terms.astype(np.float32) + 1) * (y_terms.astype(np.float32) + 1) < float(
            pairs
        )
        for_gaps = jnp.where(is_sparse, _BY_PAIRS, _SUPPORTS)
        return jnp.where(has_gaps, for_gaps, jnp.where(cancels, _MAGNITUDES, _DONE))

    few = shortfall.size // _RARELY
    failed, failed_late = counts(shortfall > 0, (shortfall > 0) & (indices(shortfall) >= early))
    return lax.cond(failed > few, choose, lambda: _DONE)


def repaired(estimate: Estimate, x: Array, y: Array, start: int, plan: Plan) -> Array:
    """Returns the product of finite parts, summed over rows, from an estimate of it."""
    length = len(estimate.values)
    by_bells = len(x) == 1 and tries_bells(x.shape[-1], plan)
    tile = tile_for_bells(x.shape[-1], plan) if by_bells else tile_for(length, True, plan)

    def repair(estimate: Estimate) -> Array:
        tiled = TiledProduct.of(x, y, start, tile, True, plan, by_bells)
        size = tiled.sums.chunk if by_bells else tile
        estimate = jax.tree.map(lambda v: fit(v, round_up(length, size)), estimate)
        failures = reduce_last((blocks_of(estimate.shortfall, tile) > 0).astype(np.int32), lax.add)
        if by_bells:
            chosen = bells.is_worthwhile(
                blocks_of(failures, size // tile).sum(-1), size, tiled.taps
            )
            estimate = once_if(
                any_marked(chosen), functools.partial(_by_bells, tiled, chosen), estimate
            )

        def directly(offset: Array, live: Array, old: Estimate, _: None) -> tuple[Estimate, None]:
            wanted = (
                old.shortfall if plan.device.rows_in_turn else jnp.where(live, old.shortfall, 0)
            )
            return old._replace(values=tiled.tile(offset, old._replace(shortfall=wanted))), None

        return fit(_redo_blocks(directly, estimate, failures > 0, None).values, length)

    if not plan.device.rows_in_turn:
        return repair(estimate)
    return lax.cond(any_marked(estimate.shortfall > 0), repair, lambda e: e.values, estimate)


def _by_bells(tiled: TiledProduct, chosen: Array, estimate: Estimate) -> Estimate:
    sums = bells.BellSums(tiled.sums, tiled.taps, first=0)

    def redo(
        offset: Array, _: Array, old: Estimate, cache: bells.Cache
    ) -> tuple[Estimate, bells.Cache]:
        cache = sums.advance(cache, tiled.signal, lax.div(tiled.start + offset, sums.size), rows=1)
        return old.or_else(Estimate.of(cache.sums[0], cache.shortfalls[0])), cache

    return _redo_blocks(redo, estimate, chosen, sums.empty)


def _redo_blocks(
    redo: Callable[[Array, Array, Estimate, Carry], tuple[Estimate, Carry]],
    estimate: Estimate,
    chosen: Array,
    carry: Carry,
) -> Estimate:
    """Replaces each chosen block by `redo(offset, live, block, carry)`, in order.

    With rows side by side, one that is done takes further steps, which are not `live`.
    """
    count, size = len(chosen), len(estimate.values) // len(chosen)
    # Behind the barrier, the first search and the later ones are one kernel.
    chosen, before_all = lax.optimization_barrier((chosen, jnp.asarray(count + 1)))

    def following(previous: Array) -> Array:
        """Returns the next chosen block, or 0. Blocks count down to 1 here."""
        left = count - jnp.arange(count)
        return reduce_last(jnp.where(chosen & (left < previous), left, 0), lax.max)

    def step(state: tuple[Array, Estimate, Carry]) -> tuple[Array, Estimate, Carry]:
        left, estimate, carry = state
        offset = (count - lax.max(left, 1)) * size
        old = jax.tree.map(lambda v: take(v, offset, size), estimate)
        new, carry = redo(offset, left > 0, old, carry)
        estimate = jax.tree.map(
            lambda v, a, b: v if a is b else put(v, b, offset), estimate, old, new
        )
        return following(left), estimate, carry

    return lax.while_loop(lambda s: s[0] > 0, step, (following(before_all), estimate, carry))[1]

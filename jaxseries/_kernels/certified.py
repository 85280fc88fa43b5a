"""A long product that keeps the promise of `method="auto"`, at FFT speed wherever it can.

`attempt` takes one FFT product. If too little of it is certified, a product of the operands'
supports proves which outputs are exactly zero, and one of their magnitudes gives |x| * |y| itself.
Two very sparse operands are multiplied term by term instead. `mended` sees to what is left: by FFTs
of small blocks, or else by direct sums.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._kernels import certify, sparse, tilted
from jaxseries._kernels.certify import Estimate
from jaxseries._kernels.chunks import laid_out
from jaxseries._kernels.loops import counts, once_if, put, reduce_last, take
from jaxseries._kernels.plan import Plan
from jaxseries._kernels.spectral import BlockProduct, certificate
from jaxseries._numbers.arrays import (
    blocks_of,
    finite_part,
    fit,
    indices,
    magnitude,
    round_up,
    window,
)

T = TypeVar("T")
# Only the kinds before _DONE are FFT passes: _PAIRS ends their loop too.
_VALUES, _SUPPORTS, _MAGNITUDES, _DONE, _PAIRS = map(np.int32, range(5))
# So few runs of zeros are quicker to skip in direct sums than to prove by a pass.
_FEW_RUNS = 4
# If fewer outputs than one in so many fail, `mended` is quicker than another pass.
_RARELY = 1024


def attempt(
    x: Array,
    y: Array,
    start: int,
    length: int,
    plan: Plan,
    blocks: Callable[..., Any] = BlockProduct,
    times: Callable[[Array, Array], Array] = operator.mul,
) -> Estimate:
    """Multiplies by FFT. For matrices, `blocks` does that, and `times` takes one coefficient."""
    stride, head = min(plan.near // 2, x.shape[-1]), plan.head
    envelopes = (v if v.ndim == 1 else magnitude(v).max((0, 1)) for v in (x, y))
    rate = lax.max(*(certify.growth_rate(v, stride) for v in envelopes))
    lengths = x.shape[-1], y.shape[-1], length
    size = plan.block_for(min(lengths), max(lengths), True)
    cert = certificate(rate, size, x.dtype, plan)
    # A start shorter than this is left to `mended`.
    few = plan.direct_total if plan.cheap_loops else 4 * plan.tile_for(length, skips=True)
    few = length if x.ndim == 1 and plan.tilts(len(x)) else few
    pairs = plan.listed_pairs(len(x), start + length) if x.ndim == 1 else 0

    def multiply(x: Array, y: Array, length: int, rate: Array) -> Estimate:
        # Each operand is formed once, with the zeros that its shifts read.
        sizes = [v.shape[-1] for v in (x, y)]
        x, y = lax.optimization_barrier(
            [window(v, -head, head + max(v.shape[-1], start + length)) for v in (x, y)]
        )
        plain = [window(v, head, size) for v, size in zip((x, y), sizes, strict=True)]
        product = blocks(plain[0], plain[1], start, length, plan, cert._replace(rate=rate))
        # Fused with their neighbours, these steps would not be vectorized.
        values, shortfall = lax.optimization_barrier((product.values, product.shortfall()))
        k = start + indices(values)
        values, shortfall = (jnp.where(k < 2 * head, 0, v) for v in (values, shortfall))
        leads = [[window(v, head + i, 1) for i in range(head)] for v in (x, y)]
        shifts = [[window(v, head + start - i, length) for i in range(head)] for v in (x, y)]
        terms = list(map(times, leads[0], shifts[1]))
        terms += [jnp.where(k < head + i, 0, times(shifts[0][i], leads[1][i])) for i in range(head)]
        out = Estimate.of(sum(terms, values), shortfall - sum(map(magnitude, terms)))
        # The first blocks of a decaying series span too many magnitudes: use smaller ones there.
        end = 2 * product.size
        if start == 0 and few < end <= length // 2:
            first = multiply(plain[0][..., :end], plain[1][..., :end], end, rate)
            return jax.tree.map(lambda old, new: put(old, new, 0), out, first)
        return out

    def take_pass(state: tuple[Any, Estimate]) -> tuple[Array, Estimate]:
        kind, (values, need) = state

        def operand(v: Array) -> Array:
            v = finite_part(v)
            return lax.select_n(kind, v, (v != 0).astype(v.dtype), abs(v).astype(v.dtype))

        new = multiply(operand(x), operand(y), length, jnp.where(kind == _SUPPORTS, 0, rate))
        # A count of terms is whole, and the noise in a count of none is at most this.
        noise = certify.PROMISE[jnp.finfo(x.dtype).bits] * new.need
        zeros = magnitude(new.values) + noise < 0.9
        values = lax.select_n(kind, new.values, jnp.where(zeros, 0, values), values)
        vouched = jnp.where(need < np.inf, lax.min(need, new.need), need)
        need = lax.select_n(kind, new.need, jnp.where(zeros, 0, need), vouched)
        return _next_pass(kind, need, x, y, 2 * size - start, pairs), Estimate(values, need)

    shape = (*x.shape[:-2], *y.shape[1:-1], length)
    blank: Any = _VALUES, Estimate(jnp.zeros(shape, x.dtype), jnp.zeros(shape, rate.dtype))
    with jax.named_scope("at_least_once"):
        kind, estimate = lax.while_loop(lambda state: state[0] < _DONE, take_pass, blank)

    def by_pairs(old: Estimate) -> Estimate:
        return Estimate(sparse.product(x, y, start, length), jnp.zeros_like(old.need))

    return once_if(kind == _PAIRS, by_pairs, estimate) if pairs else estimate


def _next_pass(kind: Array, need: Array, x: Array, y: Array, early: int, pairs: int) -> Array:
    """Returns the next pass that is likely to pay.

    `early` outputs fail for another reason, and so many `pairs` of terms take as long as a pass.
    """

    def shape(v: Array) -> tuple[Array, ...]:
        """Returns how many runs of terms v has, how many that are not positive, and how many."""
        there, later = v[..., 1:] != 0, v[..., 1:]
        return counts(there & (v[..., :-1] == 0), (later.real < 0) | (later.imag != 0), there)

    def choose() -> Array:
        a, b = shape(x), shape(y)
        runs, signs = map(lax.max, a[:2], b[:2])
        cancels = (kind == _SUPPORTS) & (signs > 0) & (late > need.size // _RARELY)
        gapped = (kind < _SUPPORTS) & (runs > _FEW_RUNS * (x.size // x.shape[-1]))
        few = pairs > 0 and lax.mul(*(v[2].astype(np.float32) + 1 for v in (a, b))) < float(pairs)
        proof = jnp.where(few, _PAIRS, _SUPPORTS)
        return jnp.where(gapped, proof, jnp.where(cancels, _MAGNITUDES, _DONE))

    failed, late = counts(need > 0, (need > 0) & (indices(need) >= early))
    return lax.cond(failed > need.size // _RARELY, choose, lambda: _DONE)


def mended(estimate: Estimate, x: Array, y: Array, start: int, plan: Plan) -> Array:
    """Returns the product of finite parts, summed over rows, from an estimate of it."""
    length, rows = len(estimate.values), len(x)
    tilts = rows == 1 and plan.tilts(x.shape[-1])
    tile = plan.tilted_tile(x.shape[-1]) if tilts else plan.tile_for(length, skips=True)

    def mend(estimate: Estimate) -> Array:
        sums, taps, others, peaks, first = laid_out(x, y, start, tile, True, plan, tilts)
        size = sums.chunk if tilts else tile
        estimate = jax.tree.map(lambda v: fit(v, round_up(length, size)), estimate)
        failed = _failures(estimate.need, tile)

        def by_fft(estimate: Estimate, chosen: Array) -> Estimate:
            engine = tilted.Tilted(sums, taps, first=0)

            def redo(at: Array, _: Array, old: Estimate, cache: Any) -> tuple[Estimate, Any]:
                cache = engine.advance(cache, others, peaks, lax.div(first + at, size), rows)
                return old.or_else(Estimate.of(cache.sums[0], cache.shortfalls[0])), cache

            return _redo(redo, estimate, chosen, engine.blank)

        def directly(at: Array, live: Array, old: Estimate, _: None) -> tuple[Estimate, None]:
            todo = old if plan.map_rows else old._replace(need=jnp.where(live, old.need, 0))
            return old._replace(values=sums(taps, others, peaks, first + at, rows, todo)), None

        if tilts:
            chosen = tilted.pays(blocks_of(failed, size // tile).sum(-1), size, taps)
            estimate = once_if(
                reduce_last(chosen, lax.bitwise_or), lambda e: by_fft(e, chosen), estimate
            )
        return fit(_redo(directly, estimate, failed > 0, None).values, length)

    if not plan.map_rows:
        return mend(estimate)
    return lax.cond(counts(estimate.need > 0)[0] > 0, mend, lambda e: e.values, estimate)


def _failures(need: Array, size: int) -> Array:
    return reduce_last((blocks_of(need, size) > 0).astype(np.int32), lax.add)


def _redo(
    redo: Callable[..., tuple[Estimate, T]], estimate: Estimate, chosen: Array, carry: T
) -> Estimate:
    """Replaces each chosen block by `redo(start, live, block, carry)`, in order.

    With rows side by side, one that is done takes further steps, which are not `live`.
    """
    count, size = len(chosen), len(estimate.values) // len(chosen)
    # Behind the barrier, the first search and the later ones are one kernel.
    chosen, before = lax.optimization_barrier((chosen, jnp.asarray(count + 1)))

    def following(previous: Array) -> Array:
        """Blocks count down to 1 here."""
        left = count - jnp.arange(count)
        return reduce_last(jnp.where(chosen & (left < previous), left, 0), lax.max)

    def step(state: tuple[Array, Estimate, T]) -> tuple[Array, Estimate, T]:
        left, estimate, carry = state
        at = (count - lax.max(left, 1)) * size
        old = jax.tree.map(lambda v: take(v, at, size), estimate)
        new, carry = redo(at, left > 0, old, carry)
        estimate = jax.tree.map(lambda v, a, b: v if a is b else put(v, b, at), estimate, old, new)
        return following(left), estimate, carry

    return lax.while_loop(lambda s: s[0] > 0, step, (following(before), estimate, carry))[1]

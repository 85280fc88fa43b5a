"""Products of matrices whose entries are polynomials, with the promise of `method="auto"`."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._kernels import certified, certify, product
from jaxseries._kernels.loops import entry, loop, over_rows, put, take
from jaxseries._kernels.plan import Plan
from jaxseries._kernels.spectral import Transform, delay, pairs
from jaxseries._numbers.arrays import blocks_of, ceil_div, indices, reverse, window
from jaxseries._numbers.linalg import cancelling_einsum

_einsum = functools.partial(jnp.einsum, precision="highest")


def contract(
    x: Array,
    y: Array,
    *,
    axes: tuple[int, ...],
    n: int,
    start: int,
    cotangents: tuple[bool, bool],
    plan: Plan,
) -> Array:
    """Is `product.convolve`, summed over `axes`, which stay. The other axes broadcast."""
    first, last = max(start, 0), min(start + n, x.shape[-1] + y.shape[-1] - 1)
    sizes = lax.broadcast_shapes(x.shape[:-1], y.shape[:-1])
    if last <= first or x.size == 0 or y.size == 0:
        return jnp.zeros([*(1 if a in axes else m for a, m in enumerate(sizes)), n], x.dtype)
    x, y, count = x[..., :last], y[..., :last], last - first
    if x.shape[-1] > y.shape[-1]:
        x, y, cotangents = y, x, cotangents[::-1]
    free = [a for a in range(len(sizes)) if a not in axes]
    batch = [a for a in free if x.shape[a] == y.shape[a]]
    rows, columns = ([a for a in free if a not in batch and v.shape[a] != 1] for v in (x, y))

    def matrices(v: Array, *groups: Sequence[int]) -> Array:
        order = [*batch, *groups[0], *groups[1]]
        v = lax.transpose(v, [*order, *(a for a in range(v.ndim) if a not in order)])
        merged = (math.prod(sizes[a] for a in group) for group in groups)
        return v.reshape(*v.shape[: len(batch)], *merged, v.shape[-1])

    out = _matmul(
        matrices(x, rows, axes), matrices(y, axes, columns), first, count, cotangents, plan
    )
    order = [*batch, *rows, *columns]
    out = out.reshape(*(sizes[a] for a in order), *[1] * len(axes), count)
    out = lax.transpose(out, np.argsort([*order, *axes, len(sizes)]).tolist())
    return window(out, start - first, n)


def _matmul(
    x: Array, y: Array, start: int, length: int, cotangents: tuple[bool, bool], plan: Plan
) -> Array:
    """Multiplies stacks of matrices. x has the shorter entries."""
    *batch, rows, inner, terms = x.shape
    # A symbolic size counts as large.
    i, k, j = (2**10 if jax.export.is_symbolic_dim(m) else m for m in (rows, inner, y.shape[-2]))
    least = min(terms, length)
    if least > plan.direct[0] and i * k * j * least > plan.shared_transforms:
        plan = plan.fitted((*batch, rows, y.shape[-2]), max(y.shape[-1], length))
        plan = dataclasses.replace(plan, blocks=(1, plan.matrix_blocks))
        options = {"start": start, "length": length, "plan": plan}
        return over_rows(_certified, tuple(batch), (x, y), np.array(cotangents), **options)
    # Where the separate products are hardly larger than the operands, there is nothing to share.
    if i * k * j * y.shape[-1] <= 2 * (i * k * terms + k * j * y.shape[-1] + i * j * length):
        shape = *batch, rows, inner, y.shape[-2]
        x, y = x[..., None, :], y[..., None, :, :, :]
        x, y = (jnp.broadcast_to(v, (*shape, v.shape[-1])) for v in (x, y))
        return product.convolve(
            x, y, n=length, method="auto", plan=plan, start=start, cotangents=cotangents
        ).sum(-3)
    if length < terms:
        return _by_outputs(x, y, start, length)
    return window(_by_terms(x, y, cancelling_einsum if any(cotangents) else _einsum), start, length)


def _by_terms(x: Array, y: Array, einsum: Callable[..., Array]) -> Array:
    """Returns the whole product, by one matrix product for each coefficient of x."""
    taps, size = jnp.moveaxis(x, -1, 0), y.shape[-1]

    def add(i: Any, total: Array) -> Array:
        term = einsum("...ik,...kjn->...ijn", entry(taps, i), y)
        return put(total, take(total, i, size) + term, i)

    zeros = jnp.zeros((*x.shape[:-2], y.shape[-2], len(taps) + size - 1), x.dtype)
    return loop(0, len(taps), add, zeros)


def _by_outputs(x: Array, y: Array, start: int, length: int) -> Array:
    """Gives each of a few outputs its own matrix product, as for the gradient in a constant."""
    x, terms = reverse(x), x.shape[-1]
    y = window(y, start - terms + 1, terms + length - 1)

    def coefficient(i: Array) -> Array:
        return cancelling_einsum("...ikn,...kjn->...ij", x, take(y, i, terms))

    return jnp.moveaxis(lax.map(coefficient, jnp.arange(length)), 0, -1)


def _each(in_turn: bool, f: Callable[..., Any], *xs: Any) -> Any:
    return lax.map(lambda v: f(*v), xs) if in_turn else jax.vmap(f)(*xs)


def _certified(
    operands: Sequence[Array], cotangents: Array, start: int, length: int, plan: Plan
) -> Array:
    """Multiplies two matrices by FFT, and sums directly what is not certified."""
    x, y = operands

    def times(a: Array, b: Array) -> Array:
        pattern = "ik,kjn->ijn" if a.shape[-1] == 1 else "ikn,kj->ijn"
        return _einsum(pattern, *(v[..., 0] if v.shape[-1] == 1 else v for v in (a, b)))

    def mend(row: Array, j: Array, entry: certify.Estimate) -> Array:
        return certified.mended(entry, row, take(y, j, 1, 1)[:, 0], start, plan)

    each = functools.partial(_each, plan.map_rows)
    estimate = certified.attempt(x, y, start, length, plan, _BlockProduct, times)
    columns = jnp.arange(y.shape[1])
    values = each(lambda row, v: each(functools.partial(mend, row), columns, v), x, estimate)
    return product.spoil(values, x[:, :, None], y[None], start, cotangents, axes=(1,))


class _BlockProduct:
    """Is a certified `spectral.BlockProduct` for matrices. It transforms each entry once."""

    def __init__(
        self, x: Array, y: Array, start: int, length: int, plan: Plan, cert: certify.Certificate
    ):
        lengths = x.shape[-1], y.shape[-1], length
        self.size = size = plan.block_for(min(lengths), max(lengths), certified=True)
        self._transform = transform = Transform(size, x.dtype, plan, cert)
        first = max(start // size - 1, 0)
        self._window = start - first * size, length
        self._diagonals = np.arange(first, ceil_div(start + length, size))

        def spectra(v: Array, axis: int) -> tuple[Array, Any]:
            """Returns each block's real matrices by frequency, and its measures."""
            blocks = blocks_of(jnp.where(indices(v) < plan.head, 0, v), size)

            def forward(i: Array) -> tuple[Array, Any]:
                values, measures = transform.forward(take(blocks, i, 1, 2)[:, :, 0])
                parts = jnp.concatenate(transform.fourier.parts(values), axis)
                return jnp.moveaxis(parts, -1, 0), measures

            return _each(plan.cheap_loops, forward, jnp.arange(blocks.shape[2]))

        # XLA multiplies real matrices faster. With the imaginary parts below x and beside y, one
        # product holds all four of a complex one.
        (xs, self._x), (ys, self._y) = spectra(x, 0), spectra(y, 1)
        zeros = jnp.zeros((*xs.shape[1:3], ys.shape[3]), xs.dtype)

        def diagonal(k: Array) -> tuple[Array, Array]:
            def add(i: Array, total: Array) -> Array:
                return total + _einsum("fik,fkj->fij", entry(xs, i), entry(ys, k - i))

            total = loop(jnp.maximum(k - len(ys) + 1, 0), jnp.minimum(k + 1, len(xs)), add, zeros)
            (rr, ri), (ir, ii) = (jnp.split(v, 2, 2) for v in jnp.split(total, 2, 1))
            return transform.backward(
                transform.fourier.whole(*(jnp.moveaxis(v, 0, -1) for v in (rr - ii, ri + ir)))
            )

        low, high = lax.map(diagonal, jnp.asarray(self._diagonals))
        self.values = self._joined(low + delay(high))

    def _joined(self, blocks: Array) -> Array:
        return window(jnp.moveaxis(blocks, 0, -2).reshape(*blocks.shape[1:-1], -1), *self._window)

    def shortfall(self) -> Array:
        """Returns `Tilt.shortfall` for each coefficient of each entry."""
        tilt, inner = self._transform.tilt, self._y.shape[1]
        assert tilt is not None
        # The pairs of blocks, over the degree and the inner index together, are on one axis.
        x = self._x.transpose(1, 0, 2, 3).reshape(self._x.shape[1], 1, -1, 4)

        def diagonal(item: tuple[Array, Array]) -> tuple[Array, ...]:
            index, exists = item
            own, before = (
                y[index].transpose(2, 0, 1, 3).reshape(1, y.shape[2], -1, 4)
                for y in (self._y, delay(self._y))
            )
            return tilt.bounds(x, own, before, jnp.repeat(exists, inner))

        error, lower = lax.map(diagonal, pairs(self._diagonals, len(self._x), len(self._y)))
        # The measured errors hold the rounding of a sum over the blocks, not of one so much longer.
        error *= jnp.maximum(jnp.sqrt(jnp.asarray(inner, error.dtype)) / 4, 1)
        return self._joined(tilt.shortfall(error, lower, delay(error)))

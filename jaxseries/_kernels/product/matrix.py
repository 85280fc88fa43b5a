"""Products of matrices whose entries are polynomials, with the promise of `method="auto"`."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxseries._jax.types import PyTree
from jaxseries._kernels.fft.blocks import BlockTransform, Bounds, Spectra
from jaxseries._kernels.fft.certificate import NORMS, Certifier, Estimate
from jaxseries._kernels.loops import loop
from jaxseries._kernels.plan.settings import Plan
from jaxseries._kernels.product import certified, choose, nonfinite
from jaxseries._kernels.product.block_fft import Diagonals, delayed
from jaxseries._kernels.rows import each_row
from jaxseries._kernels.slices import Index, entry, put, take
from jaxseries._numbers.arrays import blocks_of, indices, reverse, window
from jaxseries._numbers.linalg import cancelling_einsum

Result = TypeVar("Result")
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
    """Is `convolve`, summed over `axes`, which stay. The other axes broadcast."""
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
    if least > plan.fft.max_direct_terms_for_fft and i * k * j * least > plan.fft.min_matrix_terms:
        plan = plan.for_one_row((*batch, rows, y.shape[-2]), max(y.shape[-1], length))
        flags = jnp.array(cotangents)
        return each_row(
            _certified, tuple(batch), (x, y), flags, start=start, length=length, plan=plan
        )
    # Where the separate products are hardly larger than the operands, there is nothing to share.
    if i * k * j * y.shape[-1] <= 2 * (i * k * terms + k * j * y.shape[-1] + i * j * length):
        shape = *batch, rows, inner, y.shape[-2]
        x, y = x[..., None, :], y[..., None, :, :, :]
        x, y = (jnp.broadcast_to(v, (*shape, v.shape[-1])) for v in (x, y))
        return choose.convolve(
            x, y, n=length, method="auto", plan=plan, start=start, cotangents=cotangents
        ).sum(-3)
    if length < terms:
        return _by_outputs(x, y, start, length)
    return window(_by_terms(x, y, cancelling_einsum if any(cotangents) else _einsum), start, length)


def _by_terms(x: Array, y: Array, einsum: Callable[..., Array]) -> Array:
    """Returns the whole product, by one matrix product for each coefficient of x."""
    taps, size = jnp.moveaxis(x, -1, 0), y.shape[-1]

    def add(i: Index, total: Array) -> Array:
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


def _mapped(in_turn: bool, f: Callable[..., Result], *xs: PyTree) -> Result:
    """Maps f over the first axis, by a loop or by `vmap`."""
    return lax.map(lambda v: f(*v), xs) if in_turn else jax.vmap(f)(*xs)


def _certified(
    operands: Sequence[Array], cotangents: Array, start: int, length: int, plan: Plan
) -> Array:
    """Multiplies two matrices by FFT, and sums directly what is not certified."""
    x, y = operands

    def times(a: Array, b: Array) -> Array:
        pattern = "ik,kjn->ijn" if a.shape[-1] == 1 else "ikn,kj->ijn"
        return _einsum(pattern, *(v[..., 0] if v.shape[-1] == 1 else v for v in (a, b)))

    def repair(row: Array, j: Array, estimate: Estimate) -> Array:
        return certified.repaired(estimate, row, take(y, j, 1, 1)[:, 0], start, plan)

    def repair_row(row: Array, estimates: Estimate) -> Array:
        columns = jnp.arange(y.shape[1])
        return _mapped(plan.device.rows_in_turn, functools.partial(repair, row), columns, estimates)

    matrices = certified.Entries(_MatrixBlockProduct, times, plan.fft.blocks_for_matrices)
    estimates = certified.estimate(x, y, start, length, matrices, plan)
    values = _mapped(plan.device.rows_in_turn, repair_row, x, estimates)
    return nonfinite.restored(values, x[:, :, None], y[None], start, cotangents, axes=(1,))


class _MatrixBlockProduct:
    """Is a `BlockProduct` with a certifier, for matrices. It transforms each entry once."""

    def __init__(
        self, x: Array, y: Array, start: int, length: int, plan: Plan, certifier: Certifier
    ):
        self._diagonals = Diagonals.of(x, y, start, length, plan.fft.blocks_for_matrices, plan)
        self._transform = transform = BlockTransform(self._diagonals.size, x.dtype, plan, certifier)

        def spectra(v: Array, axis: int) -> Spectra:
            """Returns each block's real matrices by frequency, and its norms."""
            blocks = blocks_of(jnp.where(indices(v) < plan.fft.head, 0, v), transform.size)

            def forward(i: Array) -> Spectra:
                values, norms = transform.forward(take(blocks, i, 1, 2)[:, :, 0])
                parts = jnp.concatenate(transform.fourier.parts(values), axis)
                return Spectra(jnp.moveaxis(parts, -1, 0), norms)

            return _mapped(plan.device.cheap_loops, forward, jnp.arange(blocks.shape[2]))

        # XLA multiplies real matrices faster. With the imaginary parts below x and beside y, one
        # product holds all four of a complex one.
        (xs, self._x_norms), (ys, self._y_norms) = spectra(x, 0), spectra(y, 1)
        zeros = jnp.zeros((*xs.shape[1:3], ys.shape[3]), xs.dtype)

        def diagonal(k: Array) -> tuple[Array, Array]:
            def add(i: Array, total: Array) -> Array:
                return total + _einsum("fik,fkj->fij", entry(xs, i), entry(ys, k - i))

            total = loop(jnp.maximum(k - len(ys) + 1, 0), jnp.minimum(k + 1, len(xs)), add, zeros)
            (rr, ri), (ir, ii) = (jnp.split(v, 2, 2) for v in jnp.split(total, 2, 1))
            real, imaginary = (jnp.moveaxis(v, 0, -1) for v in (rr - ii, ri + ir))
            return transform.backward(transform.fourier.whole(real, imaginary))

        low, high = lax.map(diagonal, jnp.asarray(self._diagonals.numbers))
        self.values = self._diagonals.outputs(low + delayed(high))

    def shortfall(self) -> Array:
        """Returns the shortfall of each coefficient of each entry."""
        x_blocks, rows, inner, _ = self._x_norms.shape
        # The pairs of blocks, over the degree and the inner index together, are on one axis.
        x = self._x_norms.transpose(1, 0, 2, 3).reshape(rows, 1, -1, NORMS)

        def diagonal(partners: tuple[Array, Array]) -> Bounds:
            index, exists = partners
            y, before_y = (
                v[index].transpose(2, 0, 1, 3).reshape(1, v.shape[2], -1, NORMS)
                for v in (self._y_norms, delayed(self._y_norms))
            )
            return self._transform.bounds(x, y, before_y, jnp.repeat(exists, inner))

        error, least, _ = lax.map(diagonal, self._diagonals.partners(x_blocks, len(self._y_norms)))
        # The measured errors hold the rounding of a sum over the blocks, not of one so much longer.
        error *= jnp.maximum(jnp.sqrt(jnp.asarray(inner, error.dtype)) / 4, 1)
        return self._diagonals.outputs(
            self._transform.shortfall(Bounds(error, least), delayed(error))
        )

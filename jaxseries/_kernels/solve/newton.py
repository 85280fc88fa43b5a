"""Solves a long recurrence by Newton's iteration, whose depth is the log of its length.

Write the recurrence as L y = r. The inverse of L is made of products:

| equation | its solution |
|---|---|
| a y = r | g r, where g = 1 / a |
| a y + b z y' = r | h D(w r), where L h = 0, w = 1 / (b h), and D divides term k by k |

The second is the variation of constants. Its w solves the *adjoint* equation z (b w)' = a w, whose
own inverse is w D(h r). Forward substitution finds the start of g, or of h and w. Then each step
doubles their length: it takes the residual of the terms so far, and applies the inverse so far.

Each step multiplies the errors of the last, and on inputs as plain as 1/(1 - z)^3 they explode. So
the result is only an attempt. It passes if its residual is small, and if the inverse maps that
residual to a small correction. Otherwise it takes the correction, and is tested again.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxseries._kernels.fft.certificate import PROMISE, Certifier
from jaxseries._kernels.fft.tilt import growth_rate
from jaxseries._kernels.loops import once_if
from jaxseries._kernels.plan.settings import Plan
from jaxseries._kernels.product import segments
from jaxseries._kernels.product.block_fft import BlockProduct
from jaxseries._kernels.product.choose import convolve
from jaxseries._kernels.reductions import first_marked
from jaxseries._kernels.slices import put, shifted_rows
from jaxseries._kernels.solve import residual
from jaxseries._kernels.solve.equation import Recurrence, diagonal_at
from jaxseries._kernels.solve.refinement import Attempt, refined
from jaxseries._kernels.sums import combs
from jaxseries._numbers.arrays import (
    blocks_of,
    degrees,
    finite_part,
    fit,
    indices,
    magnitude,
    over_degrees,
    select,
    times_degrees,
    times_real,
    window,
    with_constant,
)
from jaxseries._numbers.lengths import ceil_div, next_fft_length
from jaxseries._numbers.scaling import exponent_of, power_of_two

Solver = Callable[[Recurrence], Array]
# Gives `length` coefficients of a product, from `start` on.
_Product = Callable[[Array, Array, int, int], Array]
# A step cuts the terms so far into so many blocks. That keeps the start of a series, which is often
# far larger than the rest, from meeting the start of another in one FFT.
_BLOCKS = 4
# Each squaring doubles the errors, so after more than these the test would fail anyway.
_MOST_HALVINGS = 7


def solve(
    r: Recurrence, constant: Array, most: int, substitute: Solver, method: str, plan: Plan
) -> Attempt:
    """Solves one row.

    Args:
      r: the recurrence.
      constant: the term y[0] that r has folded into its right side.
      most: about how many of the first terms are left to `substitute`.
      substitute: solves a short recurrence safely.
      method: "auto" or "fft".
      plan: of the kernel.
    """
    n = len(r.rhs)
    steps = max((ceil_div(n, most) - 1).bit_length(), 1)
    first = _BLOCKS * next_fft_length(ceil_div(n, _BLOCKS * 2**steps))
    if r.is_varying:
        return _tested(r, _by_variation(r, constant, first, substitute, plan), method, plan)
    # The blocks are finest near degree 0, so the first term of the right side is moved there.
    delay = jnp.maximum(first_marked(r.rhs != 0, n) - 1, 0)
    r = r._replace(rhs=shifted_rows(r.rhs, delay, n))
    attempt = _tested(r, _by_reciprocal(r, first, substitute, plan), method, plan)
    return attempt._replace(y=shifted_rows(attempt.y, -delay, n))


class _Guess(NamedTuple):
    """An untested solution.

    Attributes:
      y: the coefficients.
      first: how many of them came from substitution, and need no test.
      inverse: solves for other right sides, which are zero before that degree.
      certifier: flattens y, and measures the errors of its FFTs.
    """

    y: Array
    first: int
    inverse: Callable[[Array], Array]
    certifier: Certifier


def _by_reciprocal(r: Recurrence, first: int, substitute: Solver, plan: Plan) -> _Guess:
    """Solves a y = r."""
    n, (a,), (lead,) = len(r.rhs), r.taps, r.diagonal
    sides = jnp.stack([r.rhs[:first], fit(a, first) * (-1 / lead)])
    start, g = jax.vmap(lambda rhs: substitute(Recurrence(a[None, :first], r.diagonal, rhs)))(sides)
    g = finite_part(with_constant(g, 1 / lead))
    while (m := len(g)) < n:
        times, more = _product_for(g, plan), min(m, n - m)
        g = jnp.concatenate([g, -times(g, times(g, a[: 2 * m], m, more), 0, more)])
    certifier = _certifier(jnp.stack([g, r.rhs]), plan)

    def inverse(rhs: Array) -> Array:
        return segments.product(g, rhs, first, certifier, plan).values

    return _Guess(put(inverse(finite_part(r.rhs)), start, 0), first, inverse, certifier)


def _by_variation(
    r: Recurrence, constant: Array, first: int, substitute: Solver, plan: Plan
) -> _Guess:
    """Solves a y + b z y' = 0, where y starts with `constant`.

    For exp(x), w is exp(-x), and its products with h cancel by up to e^(2 |x|). So a large `a` is
    halved a few times, which takes square roots of h, and y is h squared back up. The inverse for
    the smaller `a` is then only roughly that of L, but the two differ less as the degree rises.
    """
    n, (a, *b), lead = len(r.rhs), r.taps, r.diagonal[1]
    norm = magnitude(over_degrees(a[:first]) / lead).sum()
    halvings = jnp.clip(exponent_of(norm), 0, _MOST_HALVINGS)

    def smaller_a(is_adjoint: Array | bool) -> Array:
        smaller = times_real(a, power_of_two(-halvings, a.dtype))
        return select(is_adjoint, times_degrees(b[0]) - smaller if b else -smaller, smaller)

    def start(a: Array, constant: Array) -> Array:
        taps, rhs = jnp.stack([a, *b])[:, :first], -constant * fit(a, first)
        return with_constant(substitute(Recurrence(taps, r.diagonal, rhs)), constant)

    constants = jnp.stack([constant, jnp.ones_like(lead), 1 / lead])
    starts = jax.vmap(start)(jnp.stack([a, smaller_a(False), smaller_a(True)]), constants)
    h, w = finite_part(starts[1:])
    while len(h) < n:
        h, w = _doubled_pair(h, w, smaller_a, b, n, plan)
    certifier = _certifier(h[None], plan)

    def times(x: Array, y: Array) -> Array:
        return segments.product(x, y, first, certifier, plan).values

    def square(state: tuple[Array, Array]) -> tuple[Array, Array]:
        left, y = state
        start = convolve(y[:first], y[:first], n=first, method="direct", plan=plan)
        return left - 1, put(times(y, y), start, 0)

    y = constant * lax.while_loop(lambda state: state[0] > 0, square, (halvings, h))[1]
    y = put(y, with_constant(starts[0], 0), 0)
    return _Guess(y, first, lambda rhs: times(h, over_degrees(times(w, rhs))), certifier)


def _doubled_pair(
    h: Array, w: Array, a_of: Callable[[Array], Array], b: list[Array], n: int, plan: Plan
) -> tuple[Array, Array]:
    """Takes one step for h and w. `a_of` gets whether the equation is the adjoint one."""
    m, times = len(h), _product_for(h, plan)
    more = min(m, n - m)

    def both(f: Callable[[Array], Array]) -> Array:
        """Side by side takes fewer launches, but in the last two steps too much memory."""
        flags = jnp.array([False, True])
        return jax.vmap(f)(flags) if 4 * m < n else lax.map(f, flags)

    def extension(is_adjoint: Array) -> Array:
        own, other = select(is_adjoint, w, h), select(is_adjoint, h, w)

        def terms(of_b: Array) -> Array:
            taps = select(of_b, b[0], a_of(is_adjoint))[: 2 * m]
            return times(select(of_b, times_degrees(own), own), taps, m, more)

        sums = both(terms).sum(0) if b else times(own, a_of(is_adjoint)[: 2 * m], m, more)
        return -times(own, over_degrees(times(other, sums, 0, more), m), 0, more)

    new_h, new_w = both(extension)
    return jnp.concatenate([h, new_h]), jnp.concatenate([w, new_w])


def _product_for(x: Array, plan: Plan) -> _Product:
    """Returns the product for the step that doubles x. It flattens growth or decay like x's."""
    certifier = Certifier(_growth_rate(x), None, plan.tiny(x.dtype))

    def times(known: Array, other: Array, start: int, length: int) -> Array:
        blocks = ceil_div(max(len(known), len(other), length) * _BLOCKS, len(x))
        own = plan.changed(fft={"head": 0, "blocks_for_auto": blocks})
        # The constant term may dwarf the rest, so it stays out of the FFT.
        shorter, longer = sorted((with_constant(known, 0), other), key=len)
        rest = BlockProduct(shorter, longer, start, length, own, certifier)
        return known[0] * window(other, start, length) + rest.values

    return times


def _growth_rate(x: Array) -> Array:
    """Estimates the slope of log|x|. It reads every term, as some may be noise in place of 0."""
    stride = ceil_div(len(x), 64)
    return growth_rate(magnitude(blocks_of(x, stride)).max(-1), 1) / stride


def _certifier(rows: Array, plan: Plan) -> Certifier:
    """Returns what flattens the row that grows fastest, in the products of `segments`."""
    size = segments.block_for(rows.shape[-1], plan)
    return Certifier.of(jax.vmap(_growth_rate)(rows).max(), size, rows.dtype, plan)


def _tested(r: Recurrence, guess: _Guess, method: str, plan: Plan) -> Attempt:
    """Tests a guess, and refines it if it fails."""
    y, first, inverse, certifier = guess
    info = jnp.finfo(y.dtype)
    # "auto" allows half of its promise, and leaves the rest for the error in computing a residual.
    bound = PROMISE[info.bits] / 2 if method == "auto" else 512 * float(info.eps)
    zeros = jnp.zeros(y.shape, bool)
    if method == "auto":
        may_be_a_comb = (r.taps[:, 1] == 0).all()
        zeros = once_if(may_be_a_comb, lambda _: combs.unreached(r.taps, r.rhs, plan), zeros)

    def residual_of(y: Array) -> residual.Residual:
        if r.taps.shape[-1] <= plan.fft.max_direct_terms_for_auto:
            return residual.summed_directly(r, y, plan)
        if method == "fft":
            return residual.by_fft(r, y, first, plan)
        return residual.certified_by_fft(r, y, first, zeros, certifier, plan)

    def improve(last: Attempt, tries: Array) -> Attempt:
        found = residual_of(select(zeros, 0, last.y + last.remainder))
        diagonal = diagonal_at(r, indices(y))  # Outside the loop, it would stay in memory.
        if method == "fft":  # Its errors also count against the largest coefficient.
            largest = magnitude(diagonal) * magnitude(finite_part(found.y)).max()
            found = found._replace(sizes=found.sizes + largest)
        # A guess must be well within the bound, since a correction would improve it. After one,
        # the roundings of k steps may add up as a random walk, as they do in substitution.
        tolerance = select(tries == 0, bound / 4, info.dtype.type(bound))
        drift = select(tries == 0, 0, 8 * info.eps * jnp.sqrt(degrees(y.real)))
        is_small = found.allows(found.values, tolerance)
        # The barrier lets the residual leave memory before the correction needs it.
        is_small, rhs = lax.optimization_barrier((is_small, finite_part(found.values)))
        correction = select(zeros | ~jnp.isfinite(found.y), 0, inverse(rhs))
        is_settled = found.allows(diagonal * correction, tolerance + drift)
        return Attempt(found.y, correction, is_small & is_settled)

    return refined(improve, y, jnp.zeros_like(y), plan)

"""The schoolbook step: adds a *span* of consecutive terms to each of a run of outputs."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxseries._kernels.loops import loop
from jaxseries._kernels.plan.settings import Plan
from jaxseries._kernels.slices import Index, take, take_row
from jaxseries._numbers.arrays import blocks_of, fit, reverse
from jaxseries._numbers.lengths import next_power_of_two


def span_for(terms: int, outputs: int, plan: Plan) -> int:
    """Returns how many of so many terms are added in one step."""
    if plan.device.cheap_loops:
        return min(plan.sums.span, terms)

    def fits(span: int) -> bool:
        rows = _matrix_rows(span, outputs)
        return (span // rows + rows) * (outputs + rows) <= plan.device.step_entries

    spans = (2**i for i in range(next_power_of_two(terms).bit_length()))
    return min(max([plan.sums.span, *filter(fits, spans)]), terms)


def _matrix_rows(terms: int, outputs: int) -> int:
    """Returns how many rows the matrix product for a long span has."""
    return min(next_power_of_two(math.sqrt(terms / 2)), next_power_of_two(outputs), 1024)


def hankel(y: Array, rows: int, width: int, step: int, looped: bool = False) -> Array:
    """Returns the matrix `y[step * r + u]`, with zeros past the end of y."""
    row = functools.partial(take, fit(y, step * (rows - 1) + width), length=width)
    return (functools.partial(lax.map, row) if looped else jax.vmap(row))(step * jnp.arange(rows))


@functools.partial(jax.jit, static_argnums=2, inline=True)
def _middle_product(x: Array, y: Array, plan: Plan) -> Array:
    """Returns the coefficients of x y in which every term of x takes part."""
    terms, length = len(x), len(y) - len(x) + 1
    if terms <= plan.sums.span:
        factors = (lax.reshape(lax.slice(x, [i], [i + 1]), ()) for i in range(terms))
        shifted = (lax.slice(y, [i], [i + length]) for i in reversed(range(terms)))
        return functools.reduce(lax.add, map(lax.mul, factors, shifted))
    # Row s of the matrix product sums every count-th term from s on, for outputs shifted by s.
    count = _matrix_rows(terms, length)
    rows = blocks_of(reverse(x), count).T
    windows = hankel(y, rows.shape[1], length + count, count, plan.device.cheap_loops)
    partial = jnp.matmul(rows, windows, precision="highest")
    return blocks_of(partial.ravel(), length + count + 1)[:, :length].sum(0)


class SpanTerms(NamedTuple):
    """The terms `x[row, i] y[row, at + t - i]` of each output t, in spans of i."""

    x: Array
    y: Array
    row: Index
    at: Index
    span: int

    def add_span(self, total: Array, start: Index, plan: Plan) -> Array:
        """Adds the span that starts at this i to the outputs."""
        x, y, row, at, span = self
        recent = take_row(y, row, at - (span - 1) - start, span - 1 + len(total))
        return lax.add(total, _middle_product(take_row(x, row, start, span), recent, plan))

    def add_spans(self, total: Array, first: Index, last: Index, plan: Plan) -> Array:
        """Adds the spans with numbers from `first` up to `last`."""
        return loop(first, last, lambda i, total: self.add_span(total, i * self.span, plan), total)

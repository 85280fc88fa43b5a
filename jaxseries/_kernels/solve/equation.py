"""The one linear recurrence behind division, log, exp and powers.

In it, coefficient k of the solution is a sum over the earlier ones. As in a digital filter, the
factor of y[k - j] is called a *tap*, and j is its *lag*.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxseries._kernels.slices import Index
from jaxseries._numbers.arrays import (
    constant_term,
    degrees,
    finite_part,
    fit,
    times_real,
    with_constant,
)


class Recurrence(NamedTuple):
    """The equations `a y + b z y' = rhs`, one for each coefficient from 1 on.

    `taps[..., 0]` and `rhs[..., 0]` are zero: y[0] is folded into rhs, which keeps a dominant
    constant term out of every FFT.

    Attributes:
      taps: shape (..., 1 or 2, m): a, and b unless it is constant. Finite: a NaN belongs in rhs,
        where it cannot spread back.
      diagonal: shape (..., 1 or 2): a[0], and b[0] unless b is zero.
      rhs: shape (..., n).
    """

    taps: Array
    diagonal: Array
    rhs: Array

    @property
    def is_varying(self) -> bool:
        """Says whether there is a term b z y', which makes the equations vary with the degree."""
        return self.diagonal.shape[-1] == 2


class Extent(NamedTuple):
    """How many rows of a recurrence's taps, and how many lags, are not just padding."""

    rows: Index
    taps: Index


def weigh(rows: Array | Sequence[Array], k: Array | int) -> Array:
    """Returns the factor of y[k], from entries of a and perhaps b on the first axis."""
    return rows[0] if len(rows) == 1 else rows[0] + jnp.asarray(k, rows[0].dtype) * rows[1]


def with_rates(y: Array, start: Index, rows: int) -> Array:
    """Returns what so many rows of taps multiply: y, and z y' if there are two."""
    if rows == 1:
        return y[None]
    return jnp.stack([y, (start + jnp.arange(len(y))).astype(y.dtype) * y])


def diagonal_at(r: Recurrence, k: Index) -> Array:
    """Returns the factor of y[k] in equation k. Equation 0 only says that y[0] is 0."""
    return weigh(r.diagonal, jnp.maximum(k, 1))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Equation:
    """A recurrence in terms of an op's operands, so that it can be formed a piece at a time.

    For many short rows, one more pass through memory would take longer than the solve. Below, x and
    r stand for their multiples by `scale`, and each row starts with `first`:

    | kind | equation |
    |---|---|
    | "quotient" | x y = r |
    | "integral" | x z y' = z r' |
    | "exponential" | y' = x' y, and r has no terms |
    | "power" | x y' = r[0] x' y, where r is not scaled |

    A quotient's or an integral's r may have an `r_scale` of its own, which multiplies the solution.
    `first` and the scales have a last axis of length 1.
    """

    kind: str = dataclasses.field(metadata={"static": True})
    first: Array
    scale: Array
    x: Array
    r: Array
    r_scale: Array | None = None

    @property
    def varying(self) -> bool:
        """Says whether the equation has a term b z y'. An integral is solved for z y' itself."""
        return self.kind in ("exponential", "power")

    def multiplied(self, factor: Array) -> "Equation":
        """Returns the equation whose solution is this one's times a real number."""
        first = times_real(self.first, factor)
        if self.varying:
            return dataclasses.replace(self, first=first)
        r_scale = self.scale if self.r_scale is None else self.r_scale
        return dataclasses.replace(self, first=first, r_scale=times_real(r_scale, factor))

    def squeezed(self) -> "Equation":
        """Returns the form whose `taps` and `rhs` take the batch on the last axes."""
        r = self.r[..., 0] if self.kind == "power" else self.r
        r_scale = None if self.r_scale is None else self.r_scale[..., 0]
        return dataclasses.replace(self, scale=self.scale[..., 0], r=r, r_scale=r_scale)

    def taps(self, k: Index, x: Array) -> list[Array]:
        """Returns the coefficients of degree k of a, and of b unless it is constant, from x's."""
        x = x * self.scale
        if self.kind == "power":
            return [-self.r * (k * x), x]
        return [-k * x] if self.varying else [x]

    def rhs(self, k: Index, r: Array) -> Array:
        """Returns those of the right side, from r's. It has one unless it is `varying`."""
        r = r * (self.scale if self.r_scale is None else self.r_scale)
        return k * r if self.kind == "integral" else r

    def lead(self) -> Array:
        """Returns a[0] or b[0], whichever is not zero."""
        return (
            jnp.ones_like(self.first) if self.kind == "exponential" else fit(self.x, 1) * self.scale
        )

    def formed(self, n: int) -> Recurrence:
        """Returns the whole recurrence."""
        rows, lead = self.taps(degrees(self.x), self.x), constant_term(self.lead())
        if self.kind == "integral":  # Its NaNs have no term y[0] to bring them into rhs.
            rhs = fit(self.rhs(degrees(self.r), self.r), n) + fit(0 * rows[0], n)
        else:
            rhs = -fit(rows[0] * self.first, n)
            rhs += 0 if self.varying else fit(self.rhs(0, self.r), n)
        taps = jnp.stack([with_constant(finite_part(v), 0) for v in rows], -2)
        diagonal = jnp.stack([jnp.zeros_like(lead), lead] if self.varying else [lead], -1)
        return Recurrence(taps, diagonal, with_constant(rhs, 0))

    def result(self, y: Array) -> Array:
        """Returns the series, from the solution of `formed`."""
        if self.kind == "integral":
            y = y / jnp.maximum(degrees(y.real), 1).astype(y.dtype)
        return with_constant(y, constant_term(self.first))

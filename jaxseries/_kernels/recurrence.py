"""The one linear recurrence behind division, exp and powers."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array


class Recurrence(NamedTuple):
    """The equations `a y + b z y' = rhs`, one for each coefficient from 1 on.

    `taps[..., 0]` and `rhs[..., 0]` are zero: callers fold y[0] into rhs, which keeps a dominant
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


def weigh(rows: Array | Sequence[Array], k: Array | int) -> Array:
    """Returns the factor of y[k], from entries of a and perhaps b on the first axis."""
    return rows[0] if len(rows) == 1 else rows[0] + jnp.asarray(k, rows[0].dtype) * rows[1]

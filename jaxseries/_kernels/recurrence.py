"""The one linear recurrence behind division, exp and powers."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Recurrence:
    """The equations `d(k) y[k] = rhs[k] - sum_(j >= 1) (taps[0, j] + k taps[1, j]) y[k - j]`.

    d(k) is `lead`, times max(k, 1) if `graded`. The second row of taps may be absent.
    `taps[:, 0]` and `rhs[0]` are zero: callers fold y[0] into rhs, which keeps a dominant
    constant term out of every FFT.

    Attributes:
      taps: shape (..., 1 or 2, m). Finite: a NaN belongs in rhs, where it cannot spread back.
      lead: shape (...).
      rhs: shape (..., n).
      graded: whether the diagonal grows with k.
    """

    taps: Array
    lead: Array
    rhs: Array
    graded: bool = dataclasses.field(metadata={"static": True})

    def diagonal(self, k: Array | int) -> Array:
        """Returns d(k)."""
        return self.lead * jnp.maximum(k, 1).astype(self.lead.dtype) if self.graded else self.lead


def weigh(sums: Array, k: Array | int) -> Array:
    """Combines the sums for the rows of taps, on the first axis, as equation k does."""
    return sums[0] if len(sums) == 1 else sums[0] + jnp.asarray(k).astype(sums.dtype) * sums[1]
